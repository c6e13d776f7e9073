use std::{
    fmt::{self, Write},
    str::FromStr,
};

use super::InvalidSelector;

/// A field selector: fields that must, or must not, equal given text. The default matches everything.
///
/// Values are escaped when printed, so any text is safe in one. Which fields can be selected is up
/// to the API server.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FieldFilter(Vec<Term>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Term {
    field: String,
    equal: bool,
    value: String,
}

impl FieldFilter {
    /// Matches objects whose `field`, such as `spec.nodeName`, is `value`.
    pub fn equal(field: &str, value: &str) -> Result<Self, InvalidSelector> {
        Self::term(field, true, value.into())
    }

    /// Matches objects whose `field` is not `value`.
    pub fn not_equal(field: &str, value: &str) -> Result<Self, InvalidSelector> {
        Self::term(field, false, value.into())
    }

    /// Matches what both filters match.
    #[must_use]
    pub fn and(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    /// Whether it has no requirement, and so matches everything.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The fields that must equal a value, with that value.
    pub fn equalities(&self) -> impl Iterator<Item = (&str, &str)> {
        self.terms(true)
    }

    /// The fields that must differ from a value, with that value.
    pub fn inequalities(&self) -> impl Iterator<Item = (&str, &str)> {
        self.terms(false)
    }

    fn terms(&self, equal: bool) -> impl Iterator<Item = (&str, &str)> {
        let terms = self.0.iter().filter(move |term| term.equal == equal);
        terms.map(|term| (term.field.as_str(), term.value.as_str()))
    }

    fn term(field: &str, equal: bool, value: String) -> Result<Self, InvalidSelector> {
        let allowed = |c: char| c.is_alphanumeric() || "-_/".contains(c);
        if !field.split('.').all(|part| !part.is_empty() && part.chars().all(allowed)) {
            return Err(InvalidSelector::new(
                field,
                "expected a field path such as `spec.nodeName`",
            ));
        }
        Ok(Self(vec![Term { field: field.into(), equal, value }]))
    }
}

const SPECIAL: [char; 3] = ['\\', ',', '='];

/// Accepts `f=v`, `f==v` and `f!=v`, joined by commas. In a value, `\` escapes `\`, `,` and `=`.
///
/// A space in a value is part of it. So `f = v` is refused, as it is by the server.
impl FromStr for FieldFilter {
    type Err = InvalidSelector;

    fn from_str(text: &str) -> Result<Self, InvalidSelector> {
        let mut escaped = false;
        let terms = text.split(|c| {
            let separates = c == ',' && !escaped;
            escaped = c == '\\' && !escaped;
            separates
        });
        terms.filter(|term| !term.is_empty()).try_fold(Self::default(), |filter, term| {
            let (field, value) = term.split_once('=').ok_or_else(|| {
                InvalidSelector::new(term, "expected `field=value` or `field!=value`")
            })?;
            let (field, equal, value) = match field.strip_suffix('!') {
                Some(field) => (field, false, value),
                None => (field, true, value.strip_prefix('=').unwrap_or(value)),
            };
            if field.ends_with(char::is_whitespace) && value.starts_with(char::is_whitespace) {
                return Err(InvalidSelector::new(term, "remove the spaces around the operator"));
            }
            let value = unescape(value).ok_or_else(|| {
                InvalidSelector::new(term, "`\\`, `,` and `=` each need a `\\` first")
            })?;
            Ok(filter.and(Self::term(field.trim(), equal, value)?))
        })
    }
}

fn unescape(value: &str) -> Option<String> {
    let mut chars = value.chars();
    let mut plain = String::new();
    while let Some(c) = chars.next() {
        plain.push(match c {
            '\\' => chars.next().filter(|next| SPECIAL.contains(next))?,
            '=' => return None,
            c => c,
        });
    }
    Some(plain)
}

/// The text that the API server takes as `fieldSelector`.
impl fmt::Display for FieldFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, Term { field, equal, value }) in self.0.iter().enumerate() {
            let comma = if position == 0 { "" } else { "," };
            write!(f, "{comma}{field}{}", if *equal { "=" } else { "!=" })?;
            for c in value.chars() {
                if SPECIAL.contains(&c) {
                    f.write_char('\\')?;
                }
                f.write_char(c)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_stays_one_value() {
        let filter = FieldFilter::equal("metadata.name", r"=a,b!=c\").unwrap();
        let filter = filter.and(FieldFilter::not_equal("spec.nodeName", "").unwrap());
        assert_eq!(filter.to_string(), r"metadata.name=\=a\,b!\=c\\,spec.nodeName!=");
        assert_eq!(filter.to_string().parse(), Ok(filter));
    }

    #[test]
    fn malformed_text_is_refused() {
        for text in ["a", "=b", "a=b=c", r"a=\b", r"a=b\", "a b=c", "a..b=c", "a = b"] {
            assert!(text.parse::<FieldFilter>().is_err(), "{text}");
        }
    }
}

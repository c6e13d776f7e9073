use std::{collections::BTreeSet, fmt, str::FromStr};

use kube_core::{Expression, Selector};

use super::InvalidSelector;
use crate::{
    Labels,
    names::{is_label_name, is_subdomain},
};

/// A label selector whose keys and values are all valid. The default matches everything.
///
/// Parse one from `kubectl`'s syntax, or convert a `kube` [`Selector`]. A value such as `a,b=c` is
/// refused, where printing a `Selector` would turn it into a second requirement.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LabelFilter(Vec<Expression>);

impl LabelFilter {
    /// Matches objects whose label `key` is `value`.
    pub fn equal(key: &str, value: &str) -> Result<Self, InvalidSelector> {
        Self::checked([Expression::Equal(key.into(), value.into())])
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

    /// The requirements, all of which must hold.
    pub fn requirements(&self) -> &[Expression] {
        &self.0
    }

    /// Whether `labels` meet every requirement.
    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|requirement| match requirement {
            Expression::In(key, set) => labels.get(key).is_some_and(|value| set.contains(value)),
            Expression::NotIn(key, set) => labels.get(key).is_none_or(|value| !set.contains(value)),
            Expression::Equal(key, value) => labels.get(key) == Some(value),
            Expression::NotEqual(key, value) => labels.get(key) != Some(value),
            Expression::Exists(key) => labels.get(key).is_some(),
            Expression::DoesNotExist(key) => labels.get(key).is_none(),
        })
    }

    fn checked(
        requirements: impl IntoIterator<Item = Expression>,
    ) -> Result<Self, InvalidSelector> {
        let requirements: Vec<_> = requirements.into_iter().collect();
        for requirement in &requirements {
            match requirement {
                Expression::In(key, set) | Expression::NotIn(key, set) => {
                    check_key(key)?;
                    if set.is_empty() {
                        return Err(InvalidSelector::new(key, "`in` and `notin` need a value"));
                    }
                    set.iter().try_for_each(|value| check_value(value))?;
                }
                Expression::Equal(key, value) | Expression::NotEqual(key, value) => {
                    check_key(key)?;
                    check_value(value)?;
                }
                Expression::Exists(key) | Expression::DoesNotExist(key) => check_key(key)?,
            }
        }
        Ok(Self(requirements))
    }
}

fn check_key(key: &str) -> Result<(), InvalidSelector> {
    let valid = match key.split_once('/') {
        Some((prefix, name)) => is_subdomain(prefix) && is_label_name(name),
        None => is_label_name(key),
    };
    let rule = "a label key is an optional DNS name and `/`, then 1 to 63 letters, digits, `-`, `_` \
                or `.`, with a letter or digit at each end";
    if valid { Ok(()) } else { Err(InvalidSelector::new(key, rule)) }
}

fn check_value(value: &str) -> Result<(), InvalidSelector> {
    let rule = "a label value is up to 63 letters, digits, `-`, `_` or `.`, with a letter or digit \
                at each end";
    if value.is_empty() || is_label_name(value) {
        Ok(())
    } else {
        Err(InvalidSelector::new(value, rule))
    }
}

impl TryFrom<Selector> for LabelFilter {
    type Error = InvalidSelector;

    fn try_from(selector: Selector) -> Result<Self, InvalidSelector> {
        Self::checked(selector)
    }
}

/// Accepts `k`, `!k`, `k=v`, `k==v`, `k!=v`, `k in (a,b)` and `k notin (a,b)`, joined by commas.
impl FromStr for LabelFilter {
    type Err = InvalidSelector;

    fn from_str(text: &str) -> Result<Self, InvalidSelector> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let mut in_set = false;
        let terms = text.split(|c| {
            in_set = c == '(' || (in_set && c != ')');
            c == ',' && !in_set
        });
        Self::checked(terms.map(|term| parse_term(term.trim())).collect::<Result<Vec<_>, _>>()?)
    }
}

fn parse_term(term: &str) -> Result<Expression, InvalidSelector> {
    let word = |text: &str| text.trim().to_owned();
    if let Some((head, tail)) = term.split_once('(') {
        let set = tail
            .strip_suffix(')')
            .map(|values| values.split(',').map(word).collect::<BTreeSet<_>>());
        return match (&Vec::from_iter(head.split_whitespace())[..], set) {
            ([key, "in"], Some(set)) => Ok(Expression::In(word(key), set)),
            ([key, "notin"], Some(set)) => Ok(Expression::NotIn(word(key), set)),
            _ => Err(InvalidSelector::new(term, "expected `key in (a,b)` or `key notin (a,b)`")),
        };
    }
    Ok(if let Some((key, value)) = term.split_once("!=") {
        Expression::NotEqual(word(key), word(value))
    } else if let Some((key, value)) = term.split_once("==").or_else(|| term.split_once('=')) {
        Expression::Equal(word(key), word(value))
    } else if let Some(key) = term.strip_prefix('!') {
        Expression::DoesNotExist(word(key))
    } else {
        Expression::Exists(word(term))
    })
}

/// The text that the API server takes as `labelSelector`.
impl fmt::Display for LabelFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Selector::from_iter(self.0.iter().cloned()).fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_operator_parses_prints_and_matches() {
        let labels = Labels::from_iter([("example.com/app", "web"), ("blank", "")]);
        for (text, expected) in [
            ("", true),
            ("example.com/app", true),
            ("! example.com/app", false),
            ("example.com/app == web, blank=", true),
            ("example.com/app=web,blank=x", false),
            ("tier!=db", true),
            ("example.com/app in (db, web),!tier", true),
            ("example.com/app notin(db,web)", false),
            ("tier notin (db)", true),
            ("tier in (db)", false),
        ] {
            let filter: LabelFilter = text.parse().unwrap();
            assert_eq!(filter.matches(&labels), expected, "{text}");
            assert_eq!(filter.to_string().parse(), Ok(filter));
        }
    }

    #[test]
    fn malformed_text_is_refused() {
        for text in ["a=b,", "=b", "a in (b", "a in b", "a is (b)", "a=b=c", "a/b/c", "a=b&watch=1"]
        {
            assert!(text.parse::<LabelFilter>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_value_cannot_smuggle_in_a_requirement() {
        let error = LabelFilter::equal("app", "web,admin=true").unwrap_err();
        assert!(error.to_string().contains("web,admin=true"), "{error}");
        assert!(LabelFilter::try_from(Selector::from_iter([("a,b", "c")])).is_err());
    }
}

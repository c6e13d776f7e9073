use std::{cmp::Ordering, collections::BTreeSet, fmt, str::FromStr};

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
pub struct LabelFilter {
    requirements: Vec<Expression>,
    /// In the order of their places.
    comparisons: Vec<Comparison>,
}

/// What `key>bound` or `key<bound` asks beyond the key's existence.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Comparison {
    /// Where its `Exists` is among the requirements.
    place: usize,
    key: String,
    order: Ordering,
    bound: i64,
}

impl LabelFilter {
    /// Matches objects whose label `key` is `value`.
    pub fn equal(key: &str, value: &str) -> Result<Self, InvalidSelector> {
        Self::checked([Expression::Equal(key.into(), value.into())])
    }

    /// Matches what both filters match.
    #[must_use]
    pub fn and(mut self, other: Self) -> Self {
        let offset = self.requirements.len();
        let moved = |it: Comparison| Comparison { place: offset + it.place, ..it };
        self.comparisons.extend(other.comparisons.into_iter().map(moved));
        self.requirements.extend(other.requirements);
        self
    }

    /// Whether it has no requirement, and so matches everything.
    pub fn is_empty(&self) -> bool {
        self.requirements.is_empty()
    }

    /// The requirements, all of which must hold.
    ///
    /// An [`Expression`] cannot say `key>1` or `key<1`. Such a term is here only as the existence of
    /// its key, and the rest of it is in [`comparisons`](Self::comparisons).
    pub fn requirements(&self) -> &[Expression] {
        &self.requirements
    }

    /// The labels that must be 64-bit integers, and greater or less than a bound.
    ///
    /// ```
    /// # use std::cmp::Ordering;
    /// let filter: kubeloop_core::LabelFilter = "shard<8".parse()?;
    /// assert!(filter.comparisons().eq([("shard", Ordering::Less, 8)]));
    /// # Ok::<(), kubeloop_core::InvalidSelector>(())
    /// ```
    pub fn comparisons(&self) -> impl Iterator<Item = (&str, Ordering, i64)> {
        self.comparisons.iter().map(|it| (it.key.as_str(), it.order, it.bound))
    }

    /// Whether `labels` meet every requirement and comparison.
    pub fn matches(&self, labels: &Labels) -> bool {
        let meets = |requirement: &Expression| match requirement {
            Expression::In(key, set) => labels.get(key).is_some_and(|value| set.contains(value)),
            Expression::NotIn(key, set) => labels.get(key).is_none_or(|value| !set.contains(value)),
            Expression::Equal(key, value) => labels.get(key) == Some(value),
            Expression::NotEqual(key, value) => labels.get(key) != Some(value),
            Expression::Exists(key) => labels.get(key).is_some(),
            Expression::DoesNotExist(key) => labels.get(key).is_none(),
        };
        let compares = |(key, order, bound): (&str, Ordering, i64)| {
            let number = labels.get(key).and_then(|value| value.parse::<i64>().ok());
            number.is_some_and(|number| number.cmp(&bound) == order)
        };
        self.requirements.iter().all(meets) && self.comparisons().all(compares)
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
        Ok(Self { requirements, comparisons: Vec::new() })
    }

    fn term(term: &str) -> Result<Self, InvalidSelector> {
        let Some((key, bound)) = term.split_once(['<', '>']) else {
            return Self::checked([parse_expression(term)?]);
        };
        let order =
            if term[key.len()..].starts_with('<') { Ordering::Less } else { Ordering::Greater };
        let (key, bound) = (key.trim(), bound.trim());
        // The bound must also be a label value, and so has no sign.
        let bound = bound.parse().ok().filter(|_| is_label_name(bound)).ok_or_else(|| {
            InvalidSelector::new(term, "`<` and `>` need a whole number from 0 to 2^63 - 1")
        })?;
        let comparisons = vec![Comparison { place: 0, key: key.into(), order, bound }];
        Ok(Self { comparisons, ..Self::checked([Expression::Exists(key.into())])? })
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

/// Accepts `k`, `!k`, `k=v`, `k==v`, `k!=v`, `k in (a,b)`, `k notin (a,b)`, `k>1` and `k<1`, joined
/// by commas.
impl FromStr for LabelFilter {
    type Err = InvalidSelector;

    fn from_str(text: &str) -> Result<Self, InvalidSelector> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let mut in_set = false;
        let mut terms = text.split(|c| {
            in_set = c == '(' || (in_set && c != ')');
            c == ',' && !in_set
        });
        terms.try_fold(Self::default(), |filter, term| Ok(filter.and(Self::term(term.trim())?)))
    }
}

fn parse_expression(term: &str) -> Result<Expression, InvalidSelector> {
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
        let mut comparisons = self.comparisons.iter().peekable();
        for (place, requirement) in self.requirements.iter().enumerate() {
            write!(f, "{}{requirement}", if place == 0 { "" } else { "," })?;
            if let Some(Comparison { order, bound, .. }) =
                comparisons.next_if(|it| it.place == place)
            {
                write!(f, "{}{bound}", if order.is_lt() { '<' } else { '>' })?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_operator_parses_prints_and_matches() {
        let labels = Labels::from_iter([("example.com/app", "web"), ("blank", ""), ("n", "010")]);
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
            ("n > 9, blank, n<11", true),
            ("n>10", false),
            ("n<10", false),
            ("blank<1", false),
            ("tier<1", false),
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
    fn a_comparison_keeps_its_place_and_requires_its_key() {
        let filter: LabelFilter = "a, a>01".parse().unwrap();
        let filter = filter.and("b=c, d<2".parse().unwrap());
        assert_eq!(filter.to_string(), "a,a>1,b=c,d<2");
        assert_eq!(filter.requirements()[3], Expression::Exists("d".into()));
        assert!(filter.comparisons().eq([("a", Ordering::Greater, 1), ("d", Ordering::Less, 2)]));
    }

    #[test]
    fn a_value_cannot_smuggle_in_a_requirement() {
        let error = LabelFilter::equal("app", "web,admin=true").unwrap_err();
        assert!(error.to_string().contains("web,admin=true"), "{error}");
        assert!(LabelFilter::try_from(Selector::from_iter([("a,b", "c")])).is_err());
    }
}

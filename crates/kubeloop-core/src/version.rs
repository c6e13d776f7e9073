use std::{cmp::Ordering, fmt, sync::Arc};

/// An object's or a list's `resourceVersion`.
///
/// Versions of one resource type are ordered when both are decimals without a leading zero, of any
/// length. An aggregated API server may use other text; such versions can only be equal or not.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ResourceVersion(Repr);

#[derive(Clone, PartialEq, Eq, Hash)]
enum Repr {
    /// Every ordered version that fits, so that equal text is equal here too.
    Small(u64),
    Text(Arc<str>),
}

impl ResourceVersion {
    /// Wraps the text that the server sent.
    pub fn new(text: &str) -> Self {
        match text.parse() {
            Ok(number) if is_decimal(text) => Self(Repr::Small(number)),
            _ => Self(Repr::Text(text.into())),
        }
    }

    /// Whether the server sent no version, as for a dry-run create.
    pub fn is_empty(&self) -> bool {
        matches!(&self.0, Repr::Text(text) if text.is_empty())
    }

    /// The order of the two versions, or `None` if either is not a well-formed decimal.
    pub fn compare(&self, other: &Self) -> Option<Ordering> {
        match (&self.0, &other.0) {
            (Repr::Small(a), Repr::Small(b)) => Some(a.cmp(b)),
            (Repr::Small(_), Repr::Text(b)) => is_decimal(b).then_some(Ordering::Less),
            (Repr::Text(a), Repr::Small(_)) => is_decimal(a).then_some(Ordering::Greater),
            (Repr::Text(a), Repr::Text(b)) => {
                (is_decimal(a) && is_decimal(b)).then(|| (a.len(), a).cmp(&(b.len(), b)))
            }
        }
    }
}

fn is_decimal(text: &str) -> bool {
    !text.is_empty() && !text.starts_with('0') && text.bytes().all(|byte| byte.is_ascii_digit())
}

impl From<&str> for ResourceVersion {
    fn from(text: &str) -> Self {
        Self::new(text)
    }
}

impl fmt::Display for ResourceVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Repr::Small(number) => number.fmt(f),
            Repr::Text(text) => text.fmt(f),
        }
    }
}

impl fmt::Debug for ResourceVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_string().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compare(a: &str, b: &str) -> Option<Ordering> {
        ResourceVersion::new(a).compare(&b.into())
    }

    #[test]
    fn decimals_of_any_length_are_ordered() {
        let ascending =
            ["9", "10", "18446744073709551615", "18446744073709551616", "100000000000000000000"];
        for (i, a) in ascending.iter().enumerate() {
            assert_eq!(ResourceVersion::new(a).to_string(), *a);
            for (j, b) in ascending.iter().enumerate() {
                assert_eq!(compare(a, b), Some(i.cmp(&j)), "{a} against {b}");
            }
        }
    }

    #[test]
    fn other_text_is_kept_but_not_ordered() {
        for odd in ["", "0", "007", "+7", "7a"] {
            assert_eq!(ResourceVersion::new(odd).to_string(), odd);
            assert_eq!(
                (compare(odd, "7"), compare("7", odd), compare(odd, odd)),
                (None, None, None)
            );
        }
    }
}

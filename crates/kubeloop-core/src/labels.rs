use std::{fmt, sync::Arc};

/// An object's labels in one shared allocation, sorted by key. Cheap to clone.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Labels(
    /// Keys and values in turn, each as its length, a colon and its text.
    pub(crate) Arc<str>,
);

impl Labels {
    /// The value of the label `key`.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.iter().find(|(name, _)| *name == key).map(|(_, value)| value)
    }

    /// Every key and value, in key order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        let mut rest = &*self.0;
        std::iter::from_fn(move || Some((take(&mut rest)?, take(&mut rest)?)))
    }
}

/// Appends `text` as its length, a colon and itself.
pub(crate) fn push(out: &mut String, text: &str) {
    fn digits(out: &mut String, number: usize) {
        if number >= 10 {
            digits(out, number / 10);
        }
        out.push(char::from(b'0' + (number % 10) as u8));
    }
    digits(out, text.len());
    out.push(':');
    out.push_str(text);
}

/// Takes off the front what [`push`] appended.
pub(crate) fn take<'a>(rest: &mut &'a str) -> Option<&'a str> {
    let colon = rest.bytes().position(|byte| byte == b':')?;
    let length =
        rest.bytes().take(colon).fold(0, |sum, digit| sum * 10 + usize::from(digit - b'0'));
    let (text, tail) = rest[colon + 1..].split_at_checked(length)?;
    *rest = tail;
    Some(text)
}

/// Of several values for one key the last is kept, as in a map.
impl<K: AsRef<str>, V: AsRef<str>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let pairs: Vec<_> = pairs.into_iter().collect();
        if pairs.is_sorted_by(|a, b| a.0.as_ref() < b.0.as_ref()) {
            return pack(&pairs);
        }
        sort_and_pack(pairs.iter().map(|(key, value)| (key.as_ref(), value.as_ref())).collect())
    }
}

/// Not generic, since a sort is much code.
fn sort_and_pack(mut pairs: Vec<(&str, &str)>) -> Labels {
    pairs.reverse();
    pairs.sort_by_key(|(key, _)| *key);
    pairs.dedup_by_key(|(key, _)| *key);
    pack(&pairs)
}

fn pack(sorted: &[(impl AsRef<str>, impl AsRef<str>)]) -> Labels {
    let sizes = sorted.iter().map(|(key, value)| key.as_ref().len() + value.as_ref().len() + 6);
    let mut packed = String::with_capacity(sizes.sum());
    for (key, value) in sorted {
        push(&mut packed, key.as_ref());
        push(&mut packed, value.as_ref());
    }
    Labels(packed.into())
}

impl fmt::Debug for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_survives_and_the_last_duplicate_wins() {
        let labels = Labels::from_iter([("z", "old"), ("3:a", "é:1"), ("empty", ""), ("z", "new")]);
        assert_eq!(Vec::from_iter(labels.iter()), [("3:a", "é:1"), ("empty", ""), ("z", "new")]);
        assert_eq!((labels.get("empty"), labels.get("a")), (Some(""), None));
    }
}

use std::{
    fmt::{self, Write},
    sync::Arc,
};

/// An object's labels in one shared allocation, sorted by key. Cheap to clone.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Labels(
    /// Keys and values in turn, each as its length, a colon and its text.
    Arc<str>,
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

fn take<'a>(rest: &mut &'a str) -> Option<&'a str> {
    let (length, tail) = rest.split_once(':')?;
    let (text, tail) = tail.split_at_checked(length.parse().ok()?)?;
    *rest = tail;
    Some(text)
}

/// Of several values for one key the last is kept, as in a map.
impl<K: AsRef<str>, V: AsRef<str>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut pairs: Vec<_> = pairs.into_iter().collect();
        pairs.reverse();
        pairs.sort_by(|a, b| a.0.as_ref().cmp(b.0.as_ref()));
        pairs.dedup_by(|a, b| a.0.as_ref() == b.0.as_ref());
        let texts = || pairs.iter().flat_map(|(key, value)| [key.as_ref(), value.as_ref()]);
        let mut packed = String::with_capacity(texts().map(|text| text.len() + 3).sum());
        for text in texts() {
            write!(packed, "{}:{text}", text.len()).expect("writing to a String cannot fail");
        }
        Self(packed.into())
    }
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

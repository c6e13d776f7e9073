//! The conditions of a query. The same ones pick its results and decide which changes concern it.

use std::ops::Range;

use kubeloop_core::{LabelFilter, Labels};
use smallvec::SmallVec;

use super::strategy::SelectorOf;
use crate::{
    Value,
    labeled::{Accessors, Subject},
};

/// Conditions that must all hold.
pub(super) struct Filter<V: 'static> {
    /// Those that need no decoding come first.
    conditions: SmallVec<[Condition<V>; 2]>,
    /// The conditions' namespaces and labels, together because every run builds its filters anew.
    text: Vec<u8>,
}

pub(super) enum Condition<V: 'static> {
    Namespace(&'static Accessors<V>, Text),
    Labels(&'static Accessors<V>, Pairs),
    /// Boxed, so as not to make every other condition larger.
    Requirements(&'static Accessors<V>, Box<LabelFilter>),
    Selects {
        selector: SelectorOf<V>,
        labels: Pairs,
        if_empty: bool,
    },
    Test(Box<dyn Fn(&V) -> bool + Send + Sync>),
}

/// Where a string is in a filter's text.
pub(super) struct Text(Range<usize>);

/// Where some labels are in a filter's text: in key order, each key and value after its length.
pub(super) struct Pairs(Range<usize>);

impl Pairs {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<V> Condition<V> {
    fn decodes(&self) -> bool {
        matches!(self, Self::Selects { .. } | Self::Test(_))
    }
}

impl<V> Default for Filter<V> {
    fn default() -> Self {
        Self { conditions: SmallVec::new(), text: Vec::with_capacity(96) }
    }
}

impl<V: Value> Filter<V> {
    pub(super) fn push(&mut self, condition: Condition<V>) {
        match self.conditions.iter().position(Condition::decodes) {
            Some(first) if !condition.decodes() => self.conditions.insert(first, condition),
            _ => self.conditions.push(condition),
        }
    }

    pub(super) fn store_text(&mut self, text: &str) -> Text {
        let start = self.text.len();
        self.text.extend_from_slice(text.as_bytes());
        Text(start..self.text.len())
    }

    /// Of several values for one key the last is kept, as in a map.
    pub(super) fn store_pairs(
        &mut self,
        pairs: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Pairs {
        let stored = self.append(pairs);
        if self.pairs(&stored).is_sorted_by(|a, b| a.0 < b.0) {
            return stored;
        }
        let sorted =
            Labels::from_iter(self.pairs(&stored).map(|pair| (utf8(pair.0), utf8(pair.1))));
        self.text.truncate(stored.0.start);
        self.append(sorted.iter())
    }

    fn append(
        &mut self,
        pairs: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Pairs {
        let start = self.text.len();
        for (key, value) in pairs {
            for text in [key.as_ref(), value.as_ref()] {
                self.text.extend_from_slice(&text.len().to_ne_bytes());
                self.text.extend_from_slice(text.as_bytes());
            }
        }
        Pairs(start..self.text.len())
    }

    pub(super) fn conditions(&self) -> &[Condition<V>] {
        &self.conditions
    }

    pub(super) fn text(&self, text: &Text) -> &[u8] {
        &self.text[text.0.clone()]
    }

    pub(super) fn pairs(&self, pairs: &Pairs) -> impl Iterator<Item = (&[u8], &[u8])> + Clone {
        let mut rest = &self.text[pairs.0.clone()];
        std::iter::from_fn(move || Some((take(&mut rest)?, take(&mut rest)?)))
    }

    /// Whether the values that match may be filed under several terms of one index.
    pub(super) fn has_alternatives(&self) -> bool {
        self.conditions.iter().any(|condition| match condition {
            Condition::Requirements(..) => true,
            Condition::Selects { labels, if_empty, .. } => {
                *if_empty || self.pairs(labels).nth(1).is_some()
            }
            _ => false,
        })
    }

    pub(super) fn matches(&self, subject: &Subject<'_, V>) -> bool {
        self.conditions.iter().all(|condition| self.holds(condition, subject))
    }

    fn holds(&self, condition: &Condition<V>, subject: &Subject<'_, V>) -> bool {
        match condition {
            Condition::Namespace(accessors, name) => {
                subject.namespace(accessors).as_bytes() == self.text(name)
            }
            Condition::Labels(accessors, labels) => self.pairs(labels).all(|(key, value)| {
                subject.label(accessors, utf8(key)).map(str::as_bytes) == Some(value)
            }),
            Condition::Requirements(accessors, requirements) => {
                requirements.matches(&subject.labels(accessors))
            }
            Condition::Selects { selector, labels, if_empty } => {
                match selector.of(subject.value()).filter(|pairs| !pairs.is_empty()) {
                    // Both are in key order, so one pass over the labels will do.
                    Some(pairs) => {
                        let mut labels = self.pairs(labels);
                        let mut pairs = pairs.iter().map(|it| (it.0.as_bytes(), it.1.as_bytes()));
                        pairs.all(|pair| labels.any(|label| label == pair))
                    }
                    None => *if_empty,
                }
            }
            Condition::Test(test) => test(subject.value()),
        }
    }

    /// For a dump. Label values come from objects, so they are shown only on request.
    pub(super) fn describe(&self, values: bool) -> impl Iterator<Item = String> {
        let list = move |labels: &Pairs| {
            let pairs = self.pairs(labels).map(|(key, value)| match values {
                true => format!("{}={}", utf8(key), utf8(value)),
                false => utf8(key).to_owned(),
            });
            Vec::from_iter(pairs).join(",")
        };
        self.conditions.iter().map(move |condition| match condition {
            Condition::Namespace(_, name) => format!("namespace({})", utf8(self.text(name))),
            Condition::Labels(_, labels) => format!("labels({})", list(labels)),
            Condition::Requirements(_, all) if values => format!("matching({all})"),
            Condition::Requirements(..) => "matching".to_owned(),
            Condition::Selects { labels, if_empty: true, .. } => {
                format!("selects({})", list(labels))
            }
            Condition::Selects { labels, .. } => format!("selects_non_empty({})", list(labels)),
            Condition::Test(_) => "filter".to_owned(),
        })
    }
}

#[inline]
fn take<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (length, tail) = rest.split_first_chunk()?;
    let (text, tail) = tail.split_at(usize::from_ne_bytes(*length));
    *rest = tail;
    Some(text)
}

fn utf8(text: &[u8]) -> &str {
    str::from_utf8(text).expect("only whole strings are stored")
}

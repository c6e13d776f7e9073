//! The conditions of a query. The same ones pick its results and decide which changes concern it.

use kubeloop_core::{LabelFilter, Labels};
use smallvec::SmallVec;

use super::route::{Describer, SelectorOf};
use crate::{Value, labeled::Subject};

/// Conditions that must all hold. Those that need no decoding come first.
pub(super) struct Filter<V: 'static>(SmallVec<[Condition<V>; 2]>);

pub(super) enum Condition<V: 'static> {
    Namespace(Describer<V>, Box<str>),
    Labels(Describer<V>, Labels),
    Requirements(Describer<V>, LabelFilter),
    Selects { selector: SelectorOf<V>, labels: Labels, if_empty: bool },
    Test(Box<dyn Fn(&V) -> bool + Send + Sync>),
}

impl<V: Value> Filter<V> {
    pub(super) fn new() -> Self {
        Self(SmallVec::new())
    }

    pub(super) fn push(&mut self, condition: Condition<V>) {
        match condition {
            Condition::Selects { .. } | Condition::Test(_) => self.0.push(condition),
            _ => self.0.insert(0, condition),
        }
    }

    pub(super) fn conditions(&self) -> &[Condition<V>] {
        &self.0
    }

    pub(super) fn matches(&self, subject: &Subject<'_, V>) -> bool {
        self.0.iter().all(|condition| condition.holds(subject))
    }
}

impl<V: Value> Condition<V> {
    fn holds(&self, subject: &Subject<'_, V>) -> bool {
        match self {
            Self::Namespace(describer, name) => subject.namespace(describer.accessors()) == &**name,
            Self::Labels(describer, labels) => labels
                .iter()
                .all(|(key, value)| subject.label(describer.accessors(), key) == Some(value)),
            Self::Requirements(describer, requirements) => {
                requirements.matches(&subject.labels(describer.accessors()))
            }
            Self::Selects { selector, labels, if_empty } => {
                match selector.of(subject.value()).filter(|pairs| !pairs.is_empty()) {
                    // Both are in key order, so one pass over the labels will do.
                    Some(pairs) => {
                        let mut labels = labels.iter();
                        pairs.iter().all(|(key, value)| labels.any(|it| it == (key, value)))
                    }
                    None => *if_empty,
                }
            }
            Self::Test(test) => test(subject.value()),
        }
    }

    /// For a dump. Label values come from objects, so they are shown only on request.
    pub(super) fn describe(&self, values: bool) -> String {
        let list = |labels: &Labels| {
            let pairs = labels.iter().map(|(key, value)| match values {
                true => format!("{key}={value}"),
                false => key.to_owned(),
            });
            Vec::from_iter(pairs).join(",")
        };
        match self {
            Self::Namespace(_, name) => format!("namespace({name})"),
            Self::Labels(_, labels) => format!("labels({})", list(labels)),
            Self::Requirements(_, requirements) if values => format!("matching({requirements})"),
            Self::Requirements(..) => "matching".to_owned(),
            Self::Selects { labels, if_empty: true, .. } => format!("selects({})", list(labels)),
            Self::Selects { labels, .. } => format!("selects_non_empty({})", list(labels)),
            Self::Test(_) => "filter".to_owned(),
        }
    }
}

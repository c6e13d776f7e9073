use std::{cell::OnceCell, collections::BTreeMap, sync::Arc};

use kube_core::Resource;
use kubeloop_core::{Labels, Summary};
use kubeloop_store::{Entry, Index};

use crate::Value;

pub(crate) type LabelMap = BTreeMap<String, String>;

/// A value that can be fetched by namespace and by labels. Every Kubernetes object is one.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be fetched by namespace or labels",
    note = "implement `Labeled` for it, or fetch with `lookup` or `filter`"
)]
pub trait Labeled: Value {
    /// The labels. `None` is the same as an empty map.
    fn label_map(&self) -> Option<&BTreeMap<String, String>>;

    /// The namespace. By default there is none.
    fn namespace_name(&self) -> Option<&str> {
        None
    }
}

impl<T: Resource + Value> Labeled for T {
    fn label_map(&self) -> Option<&LabelMap> {
        self.meta().labels.as_ref()
    }

    fn namespace_name(&self) -> Option<&str> {
        self.meta().namespace.as_deref()
    }
}

/// An index by namespace, which decodes none of an informer's objects. Values without a namespace
/// are filed under the empty string.
pub fn namespace_index<V: Labeled>() -> Index<V, String> {
    Index::of_entries("namespace", |_, entry| {
        [Subject::new(entry).namespace(Accessors::of()).to_owned()]
    })
}

/// [`Labeled`] as a value, for code that also serves types without it.
pub(crate) struct Accessors<V> {
    labels: fn(&V) -> Option<&LabelMap>,
    namespace: fn(&V) -> Option<&str>,
}

impl<V: Labeled> Accessors<V> {
    pub(crate) fn of() -> &'static Self {
        const { &Self { labels: V::label_map, namespace: V::namespace_name } }
    }
}

/// An entry under examination: decoded at most once, and not at all if its summary will do.
pub(crate) struct Subject<'a, V> {
    pub(crate) entry: &'a Entry<V>,
    summary: Option<&'a Summary>,
    value: OnceCell<Arc<V>>,
}

impl<'a, V: Value> Subject<'a, V> {
    pub(crate) fn new(entry: &'a Entry<V>) -> Self {
        Self { entry, summary: entry.summary(), value: OnceCell::new() }
    }

    pub(crate) fn value(&self) -> &V {
        self.value.get_or_init(|| self.entry.value())
    }

    pub(crate) fn into_value(self) -> Arc<V> {
        self.value.into_inner().unwrap_or_else(|| self.entry.value())
    }

    pub(crate) fn namespace(&self, accessors: &Accessors<V>) -> &str {
        let namespace = match self.summary {
            Some(summary) => summary.key().namespace(),
            None => (accessors.namespace)(self.value()),
        };
        namespace.unwrap_or_default()
    }

    pub(crate) fn label(&self, accessors: &Accessors<V>, key: &str) -> Option<&str> {
        match self.summary {
            Some(summary) => summary.labels().get(key),
            None => (accessors.labels)(self.value())?.get(key).map(String::as_str),
        }
    }

    pub(crate) fn for_each_label(&self, accessors: &Accessors<V>, mut f: impl FnMut(&str, &str)) {
        match self.summary {
            Some(summary) => summary.labels().iter().for_each(|(key, value)| f(key, value)),
            None => self.own_labels(accessors).for_each(|(key, value)| f(key, value)),
        }
    }

    pub(crate) fn labels(&self, accessors: &Accessors<V>) -> Labels {
        match self.summary {
            Some(summary) => summary.labels().clone(),
            None => self.own_labels(accessors).collect(),
        }
    }

    fn own_labels(&self, accessors: &Accessors<V>) -> impl Iterator<Item = (&String, &String)> {
        (accessors.labels)(self.value()).into_iter().flatten()
    }
}

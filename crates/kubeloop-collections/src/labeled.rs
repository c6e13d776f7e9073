use std::{
    cell::OnceCell,
    collections::BTreeMap,
    hash::{BuildHasher, Hash},
    sync::{Arc, LazyLock},
};

use foldhash::quality::RandomState;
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

/// The names of a fetch's two indexes. Their function captures nothing, so that all collections
/// share them, and tells which one it serves by the name.
pub(crate) const SCOPED: &str = "fetches in a namespace";
pub(crate) const UNSCOPED: &str = "fetches in all namespaces";

/// [`Labeled`] and its indexes as a value, for code that also serves types without it.
pub(crate) struct Accessors<V> {
    labels: fn(&V) -> Option<&LabelMap>,
    namespace: fn(&V) -> Option<&str>,
    pub(crate) namespace_index: fn() -> Index<V, u64>,
    pub(crate) label_index: fn(scoped: bool) -> Index<V, u64>,
}

impl<V: Labeled> Accessors<V> {
    pub(crate) fn of() -> &'static Self {
        &Self {
            labels: V::label_map,
            namespace: V::namespace_name,
            namespace_index: Self::namespace_index,
            label_index: Self::label_index,
        }
    }

    fn namespace_index() -> Index<V, u64> {
        Index::of_entries(SCOPED, |_, entry| [Subject::new(entry).root(Self::of(), true)])
    }

    fn label_index(scoped: bool) -> Index<V, u64> {
        Index::of_entries(if scoped { SCOPED } else { UNSCOPED }, |name, entry| {
            let mut terms = Vec::new();
            Subject::new(entry).label_terms(Self::of(), name == SCOPED, |term| terms.push(term));
            terms
        })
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

    /// The term of its namespace if `scoped`, or else of the whole collection.
    pub(crate) fn root(&self, accessors: &Accessors<V>, scoped: bool) -> u64 {
        root(scoped.then(|| self.namespace(accessors).as_bytes()))
    }

    pub(crate) fn label_terms(&self, accessors: &Accessors<V>, scoped: bool, f: impl FnMut(u64)) {
        let root = self.root(accessors, scoped);
        match self.summary {
            Some(it) => it.labels().iter().map(|(key, value)| child(root, key, value)).for_each(f),
            None => self.own_labels(accessors).map(|it| child(root, it.0, it.1)).for_each(f),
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

pub(crate) fn hash(value: impl Hash) -> u64 {
    // One seed for the process, because collections share the indexes of a store.
    static STATE: LazyLock<RandomState> = LazyLock::new(RandomState::default);
    STATE.hash_one(value)
}

/// The term of a namespace, or of the whole collection.
#[inline]
pub(crate) fn root(namespace: Option<&[u8]>) -> u64 {
    namespace.map_or(0, hash)
}

/// The term of a label within `parent`.
pub(crate) fn child(parent: u64, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> u64 {
    hash((parent, key.as_ref(), value.as_ref()))
}

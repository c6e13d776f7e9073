mod client;
mod filing;
mod indexes;
mod search;
mod served;
#[cfg(test)]
mod tests;

use std::{fmt, sync::Arc};

use futures::FutureExt;
use kubeloop_core::{FieldFilter, LabelFilter, Object, ObjectKey};
use kubeloop_store::{Entry, Index, Key, Pace, Store};
use search::Term;
use serde::Serialize;

pub use self::{client::Conditions, filing::Filing};

/// Which objects a list returns: those that meet every condition. By default, all of them.
///
/// A cache answers from indexes, which it builds the first time that they are needed, and decodes
/// only what it returns. It starts from the condition that the fewest objects meet, so their order
/// does not matter.
#[must_use]
pub struct Selection<T> {
    pub(crate) namespace: Option<String>,
    labels: LabelFilter,
    fields: FieldFilter,
    /// The conditions on `fields`, as lookups. The flag is false for an inequality.
    field_terms: Vec<(Arc<dyn Term<T>>, bool)>,
    /// Makes the index of a field as the server reads it. Set along with any field.
    served_index: Option<FieldIndex<T>>,
    index_terms: Vec<Arc<dyn Term<T>>>,
    limit: Option<usize>,
}

type FieldIndex<T> = fn(&str) -> Index<T, String>;
type Found<T> = Vec<(ObjectKey, Entry<T>)>;

impl<T: Object> Selection<T> {
    /// Every object.
    pub fn new() -> Self {
        Self {
            namespace: None,
            labels: LabelFilter::default(),
            fields: FieldFilter::default(),
            field_terms: Vec::new(),
            served_index: None,
            index_terms: Vec::new(),
            limit: None,
        }
    }

    /// Only objects in this namespace. A cluster-scoped kind ignores it.
    pub fn namespace(self, namespace: &str) -> Self {
        Self { namespace: Some(namespace.into()), ..self }
    }

    /// Only objects with these labels.
    pub fn labels(self, labels: LabelFilter) -> Self {
        Self { labels: self.labels.and(labels), ..self }
    }

    /// Only objects with these fields.
    ///
    /// To a cache a field is any path into the JSON form of `T`, and one that is absent equals both
    /// the empty string and `false`. Each field that is ever used keeps an index. The server takes
    /// only the few fields that it supports for the kind. For those, a client gives the server's
    /// answer even from its cache.
    pub fn fields(mut self, fields: FieldFilter) -> Self
    where
        T: Serialize,
    {
        let equal = fields.equalities().map(|term| (term, true));
        for ((field, value), wanted) in equal.chain(fields.inequalities().map(|term| (term, false)))
        {
            self.field_terms.push((Arc::new((indexes::field(field), value.to_owned())), wanted));
        }
        Self { fields: self.fields.and(fields), served_index: Some(served::index), ..self }
    }

    /// Only objects that `index` files under `term`.
    pub fn index<I: Key>(mut self, index: &Index<T, I>, term: I) -> Self {
        self.index_terms.push(Arc::new((index.clone(), term)));
        self
    }

    /// At most this many objects, counted after every other condition.
    pub fn limit(self, limit: usize) -> Self {
        Self { limit: Some(limit), ..self }
    }

    /// The selected objects of one snapshot of `store`, in key order.
    ///
    /// This does all its work at once, a first index included. A list through a cache or a client
    /// lets other tasks run meanwhile.
    pub fn select(&self, store: &Store<ObjectKey, T>) -> Vec<Arc<T>> {
        let found = self.search(store, &mut Pace::blocking()).now_or_never();
        found.expect("it never gives way").iter().map(|(_, entry)| entry.value()).collect()
    }

    /// Like [`select`](Self::select), letting other tasks run meanwhile.
    pub(crate) async fn select_in_steps(&self, store: &Store<ObjectKey, T>) -> Vec<Arc<T>> {
        let found = self.entries(store).await;
        let (mut objects, mut pace) = (Vec::with_capacity(found.len()), Pace::default());
        for (_, entry) in found {
            pace.step().await;
            objects.push(entry.value());
        }
        objects
    }

    async fn entries(&self, store: &Store<ObjectKey, T>) -> Found<T> {
        self.build_indexes(store).await;
        self.search(store, &mut Pace::default()).await
    }
}

impl<T: Object> Default for Selection<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Clone for Selection<T> {
    fn clone(&self) -> Self {
        Self {
            namespace: self.namespace.clone(),
            labels: self.labels.clone(),
            fields: self.fields.clone(),
            field_terms: self.field_terms.clone(),
            served_index: self.served_index,
            index_terms: self.index_terms.clone(),
            limit: self.limit,
        }
    }
}

impl<T> fmt::Debug for Selection<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut debug = f.debug_struct("Selection");
        debug.field("namespace", &self.namespace).field("labels", &self.labels);
        debug.field("fields", &self.fields).field("limit", &self.limit).finish_non_exhaustive()
    }
}

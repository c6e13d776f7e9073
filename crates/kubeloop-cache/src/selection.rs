mod client;
mod indexes;
mod served;
#[cfg(test)]
mod tests;

use std::{collections::HashSet, fmt, sync::Arc};

use kube_core::Expression;
use kubeloop_core::{FieldFilter, LabelFilter, Object, ObjectKey};
use kubeloop_store::{Entry, Index, Key, Store};
use serde::Serialize;

pub use self::client::Conditions;

/// Which objects a list returns: those that meet every condition. By default, all of them.
///
/// A cache answers from indexes, which it builds the first time that they are needed, and decodes
/// only what it returns.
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

trait Term<T>: Send + Sync {
    fn lookup(&self, store: &Store<ObjectKey, T>) -> Found<T>;
    fn holds(&self, entry: &Entry<T>) -> bool;
}

impl<T: Object, I: Key> Term<T> for (Index<T, I>, I) {
    fn lookup(&self, store: &Store<ObjectKey, T>) -> Found<T> {
        store.lookup_entries(&self.0, &self.1)
    }

    fn holds(&self, entry: &Entry<T>) -> bool {
        self.0.terms(entry).contains(&self.1)
    }
}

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
    pub fn select(&self, store: &Store<ObjectKey, T>) -> Vec<Arc<T>> {
        self.entries(store).iter().map(|(_, entry)| entry.value()).collect()
    }

    fn entries(&self, store: &Store<ObjectKey, T>) -> Found<T> {
        let indexed = self.index_terms.iter().map(|term| (term, true));
        let fields = self.field_terms.iter().map(|(term, wanted)| (term, *wanted));
        let mut terms = Vec::from_iter(indexed.chain(fields));
        let mut found = match terms.iter().position(|(_, wanted)| *wanted) {
            Some(first) => terms.remove(first).0.lookup(store),
            None => self.candidates(store),
        };
        found.retain(|(key, entry)| {
            self.namespace.as_deref().is_none_or(|namespace| key.namespace() == Some(namespace))
                && (self.labels.is_empty() || self.labels.matches(indexes::summary(entry).labels()))
        });
        for (term, wanted) in terms {
            let filed = HashSet::<_>::from_iter(term.lookup(store).into_iter().map(|(key, _)| key));
            // The index is newer than `found`, so it speaks only for entries that are still stored.
            found.retain(|(key, entry)| {
                let current = store.entry(key).is_some_and(|stored| stored.ptr_eq(entry));
                wanted == if current { filed.contains(key) } else { term.holds(entry) }
            });
        }
        found.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        found.truncate(self.limit.unwrap_or(usize::MAX));
        found
    }

    fn candidates(&self, store: &Store<ObjectKey, T>) -> Found<T> {
        let label = self.labels.requirements().iter().find_map(|requirement| match requirement {
            Expression::Equal(key, value) => Some(indexes::label_term(key, value)),
            _ => None,
        });
        match (label, self.namespace.as_deref()) {
            (Some(term), _) => store.lookup_entries(&indexes::labels(), &term),
            (None, Some(namespace)) => {
                store.lookup_entries(&indexes::namespace(), &indexes::hash(namespace))
            }
            (None, None) => store.entries(),
        }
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

//! Finds what a selection selects: looks up its rarest condition, and tests the others on what that gives.

use std::sync::Arc;

use futures::future::BoxFuture;
use kube_core::Expression;
use kubeloop_core::{Object, ObjectKey};
use kubeloop_store::{Entry, Index, Key, Pace, Snapshot, Store};

use super::{Found, Selection, filing::AnyIndex, indexes};

/// So few candidates are cheaper to test than an index of labels or namespaces is to keep.
const FEW: usize = 32;

/// A condition that is a lookup in an index.
pub(super) trait Term<T>: Send + Sync {
    /// `None` if the store has the index.
    fn build<'a>(&'a self, store: &'a Store<ObjectKey, T>) -> Option<BoxFuture<'a, ()>>;
    fn count(&self, store: &Store<ObjectKey, T>) -> usize;
    fn lookup(&self, store: &Store<ObjectKey, T>) -> Snapshot<ObjectKey, T>;
    fn holds(&self, entry: &Entry<T>) -> bool;
    /// Like `holds`, but the index answers if it can.
    fn is_filed(&self, store: &Store<ObjectKey, T>, key: &ObjectKey, entry: &Entry<T>) -> bool;
    /// The index, and the hash of the term.
    fn erased(&self) -> (Arc<dyn AnyIndex<T>>, u64);
}

impl<T: Object, I: Key> Term<T> for (Index<T, I>, I) {
    fn build<'a>(&'a self, store: &'a Store<ObjectKey, T>) -> Option<BoxFuture<'a, ()>> {
        (!store.has_index(&self.0)).then(|| Box::pin(store.build_index(&self.0)) as _)
    }

    fn count(&self, store: &Store<ObjectKey, T>) -> usize {
        store.count(&self.0, &self.1)
    }

    fn lookup(&self, store: &Store<ObjectKey, T>) -> Snapshot<ObjectKey, T> {
        store.snapshot_under(&self.0, std::slice::from_ref(&self.1))
    }

    fn holds(&self, entry: &Entry<T>) -> bool {
        self.0.terms(entry).contains(&self.1)
    }

    fn is_filed(&self, store: &Store<ObjectKey, T>, key: &ObjectKey, entry: &Entry<T>) -> bool {
        store.is_filed(&self.0, &self.1, key, entry)
    }

    fn erased(&self) -> (Arc<dyn AnyIndex<T>>, u64) {
        (Arc::new(self.0.clone()), indexes::hash(&self.1))
    }
}

/// Where the candidates come from.
enum Start<T> {
    Everything,
    /// By its place among the selection's terms.
    Term(usize),
    /// Any of these hashes, which may collide.
    Hashes(Index<T, u64>, Vec<u64>),
}

impl<T: Object> Selection<T> {
    /// Builds the indexes of the field and index conditions, letting other tasks run.
    pub(super) async fn build_indexes(&self, store: &Store<ObjectKey, T>) {
        for term in self.index_terms.iter().chain(self.field_terms.iter().map(|(term, _)| term)) {
            if let Some(build) = term.build(store) {
                build.await;
            }
        }
    }

    /// The selected entries of one snapshot, in key order.
    pub(super) async fn search(&self, store: &Store<ObjectKey, T>, pace: &mut Pace) -> Found<T> {
        let indexed = self.index_terms.iter().map(|term| (&**term, true));
        let fields = self.field_terms.iter().map(|(term, wanted)| (&**term, *wanted));
        let mut terms = Vec::from_iter(indexed.chain(fields));
        let candidates = match self.rarest(store, &terms, pace).await {
            Start::Everything => store.snapshot(),
            Start::Term(at) => terms.remove(at).0.lookup(store),
            Start::Hashes(index, hashes) => store.snapshot_under(&index, &hashes),
        };
        let mut found = Vec::new();
        for (key, entry) in candidates {
            pace.light_step().await;
            let meets = |(term, wanted): &(&dyn Term<T>, bool)| {
                term.is_filed(store, &key, &entry) == *wanted
            };
            if self.is_in_namespace(&key) && self.has_labels(&entry) && terms.iter().all(meets) {
                found.push((key, entry));
            }
        }
        let mut found = pace.sort_by(found, |a, b| a.0.cmp(&b.0)).await;
        while found.len() > self.limit.unwrap_or(usize::MAX) {
            pace.light_step().await;
            found.pop();
        }
        found
    }

    async fn rarest(
        &self,
        store: &Store<ObjectKey, T>,
        terms: &[(&dyn Term<T>, bool)],
        pace: &mut Pace,
    ) -> Start<T> {
        let (mut start, mut fewest) = (Start::Everything, usize::MAX);
        for (at, (term, wanted)) in terms.iter().enumerate() {
            let count = if *wanted { term.count(store) } else { usize::MAX };
            if count < fewest {
                (start, fewest) = (Start::Term(at), count);
            }
        }
        // The namespace goes first: its index is much the smaller, and may make the other needless.
        let namespace = self.namespace.as_deref().map(|it| vec![indexes::hash(it)]);
        let namespace = namespace.map(|hashes| (indexes::namespace(), hashes));
        let mut labels = self.labels.requirements().iter();
        let mut next = namespace.or_else(|| labels.find_map(label_lookup));
        while let Some((index, hashes)) = next.take_if(|_| fewest > FEW) {
            if !pace.is_blocking() {
                store.build_index(&index).await;
            }
            let count = hashes.iter().map(|hash| store.count(&index, hash)).sum();
            if count < fewest {
                (start, fewest) = (Start::Hashes(index, hashes), count);
            }
            next = labels.find_map(label_lookup);
        }
        start
    }

    pub(super) fn is_in_namespace(&self, key: &ObjectKey) -> bool {
        self.namespace.as_deref().is_none_or(|namespace| key.namespace() == Some(namespace))
    }

    pub(super) fn has_labels(&self, entry: &Entry<T>) -> bool {
        self.labels.is_empty() || self.labels.matches(indexes::summary(entry).labels())
    }
}

/// The labels of which an object needs one to meet `requirement`, if it is of that sort.
pub(super) fn label_lookup<T: Object>(
    requirement: &Expression,
) -> Option<(Index<T, u64>, Vec<u64>)> {
    let hashes = match requirement {
        Expression::Equal(key, value) => vec![indexes::label_term(key, value)],
        Expression::In(key, set) => set.iter().map(|it| indexes::label_term(key, it)).collect(),
        _ => return None,
    };
    Some((indexes::labels(), hashes))
}

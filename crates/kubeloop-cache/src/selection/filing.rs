//! Files selections under terms, so that a changed object finds the few that it may concern.

use std::{any::Any, fmt, sync::Arc};

use kubeloop_core::{Object, ObjectKey, ResourceInfo};
use kubeloop_store::{Entry, Index, Key, Store};

use super::{Selection, indexes, search::label_lookup};

/// One way to give each object some terms, which are hashes. Equal filings give the same terms.
// Hidden: for the record of what each reconcile has listed.
#[doc(hidden)]
pub struct Filing<T>(Vec<Arc<dyn AnyIndex<T>>>);

impl<T: 'static> Filing<T> {
    /// The terms of `entry`, perhaps with repeats. Only a field or a user's index may decode it.
    pub fn terms_of(&self, entry: &Entry<T>) -> Vec<u64> {
        self.0.iter().flat_map(|index| index.hashes(entry)).collect()
    }
}

// Hidden: as `Filing` is.
#[doc(hidden)]
impl<T: Object> Selection<T> {
    /// A filing, and terms of which every entry that [matches](Self::matches_entry) has at least one.
    /// `None` if no condition narrows it down.
    ///
    /// Of several conditions it takes the rarest in those indexes that `store` already has. Failing
    /// that it prefers an index, then a label, a field and the namespace.
    pub fn filed_under(
        &self,
        resource: &ResourceInfo,
        store: Option<&Store<ObjectKey, T>>,
    ) -> Option<(Filing<T>, Vec<u64>)> {
        let of_term = |term: &Arc<dyn super::Term<T>>| {
            let (index, hash) = term.erased();
            let built = store.filter(|store| term.build(store).is_none());
            (built.map(|store| term.count(store)), Filing(vec![index]), vec![hash])
        };
        let of_hashes = |(index, terms): (Index<T, u64>, Vec<u64>)| {
            let built = store.filter(|store| store.has_index(&index));
            let count = built.map(|store| terms.iter().map(|it| store.count(&index, it)).sum());
            (count, Filing(vec![Arc::new(index)]), terms.iter().map(indexes::hash).collect())
        };

        let mut choices = Vec::from_iter(self.index_terms.iter().map(of_term));
        choices.extend(self.labels.requirements().iter().filter_map(label_lookup).map(of_hashes));
        let served = self.as_served(resource);
        for (term, _) in self.field_terms.iter().filter(|(_, wanted)| *wanted) {
            let (mut count, mut filing, hashes) = of_term(term);
            // The server may read the field otherwise, and either reading is a match.
            let others = served.iter().flat_map(|served| &served.field_terms);
            for (other, _) in others.filter(|(_, wanted)| *wanted) {
                let (its_count, its_filing, its_hashes) = of_term(other);
                if its_hashes == hashes {
                    count = count.max(its_count);
                    filing.0.extend(its_filing.0);
                }
            }
            choices.push((count, filing, hashes));
        }
        let namespace = self.namespace.as_deref().filter(|_| resource.is_namespaced());
        choices
            .extend(namespace.map(|it| of_hashes((indexes::namespace(), vec![indexes::hash(it)]))));

        let rarest = choices.into_iter().min_by_key(|(count, ..)| count.unwrap_or(usize::MAX));
        rarest.map(|(_, filing, hashes)| (filing, hashes))
    }
}

/// An [`Index`] with any type of term.
pub(super) trait AnyIndex<T>: Any + Send + Sync {
    fn hashes(&self, entry: &Entry<T>) -> Vec<u64>;
    fn is(&self, other: &dyn AnyIndex<T>) -> bool;
}

impl<T: Object, I: Key> AnyIndex<T> for Index<T, I> {
    fn hashes(&self, entry: &Entry<T>) -> Vec<u64> {
        self.terms(entry).iter().map(indexes::hash).collect()
    }

    fn is(&self, other: &dyn AnyIndex<T>) -> bool {
        (other as &dyn Any).downcast_ref() == Some(self)
    }
}

impl<T: 'static> PartialEq for Filing<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0.len() == other.0.len() && self.0.iter().zip(&other.0).all(|(a, b)| a.is(&**b))
    }
}

impl<T> Clone for Filing<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> fmt::Debug for Filing<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Filing").finish_non_exhaustive()
    }
}

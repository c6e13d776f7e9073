mod builds;
mod filter;
mod query;
mod strategy;
mod tracker;
mod watch;

use std::{borrow::Borrow, cell::RefCell, fmt, hash::Hash, sync::Arc};

use builds::Builds;
pub(crate) use builds::FEW;
use kubeloop_store::{Index, Store, SubscribeOptions};
pub use query::{Ambiguous, Matches, Query};
use smallvec::smallvec;
use strategy::Strategy;
use tracker::Tracker;
pub(crate) use tracker::{Dirty, Links, Slot};
use watch::{Interest, Place};

use crate::{Key, Value, cursor::Intake, labeled::hash};

/// How a function reads other collections, so that it is run again when what it read changes.
///
/// Every fetch is recorded, whether or not it finds anything, and each run's fetches replace those
/// of the run before. To read without depending on the answer, use the [`Store`] directly.
///
/// A fetch never waits. From a store that has not synced it gives nothing; that run's result is
/// thrown away, and the run is repeated when the store syncs. The same goes for the first fetch
/// that needs an index of a big store, which is then built in steps, and in a [`Graph`](crate::Graph)
/// for a first fetch from a store that the round has yet to take in.
///
/// If a fetched value [leaves its store's scope](Store::is_out_of_scope), the run is repeated without
/// it. The outputs that this run loses are removed as out of scope, even if it had other reasons
/// too. They stay so until they are given again, or the run's input is deleted.
pub struct Fetch(RefCell<Tracker>, RefCell<Builds>);

impl Fetch {
    /// A context that belongs to no collection, for calling a function in a unit test.
    pub fn detached() -> Self {
        Self::new(Intake { options: SubscribeOptions::default().backlog_limit(0), graph: None })
    }

    /// The value under `key`.
    pub fn get<K: Key, V: Value>(&self, from: &Store<K, V>, key: &K) -> Option<Arc<V>> {
        let place = Place::of_keys(smallvec![key.clone()]);
        let mut tracker = self.0.borrow_mut();
        let (watch, synced) = tracker.watch(from);
        tracker.record(watch, place, None, Interest::<V>::Values, 1);
        synced.then(|| tracker.typed::<K, V>(watch).readable().get(key))?
    }

    /// A query over the values under `keys`. Without keys it matches nothing.
    pub fn keys<'a, K: Key, V: Value>(
        &'a self,
        from: &'a Store<K, V>,
        keys: impl IntoIterator<Item = K>,
    ) -> Query<'a, K, V> {
        let place = Place::of_keys(keys.into_iter().collect());
        let found = self.read(from, |from| {
            place.keys.iter().filter_map(|key| Some((key.clone(), from.entry(key)?))).collect()
        });
        Query::among(self, from, place, found)
    }

    /// A query over the values that `index` files under `term`.
    ///
    /// An index whose function captures anything must be made once, outside the collection's
    /// function; otherwise every run builds another, in one step, and a warning says so.
    pub fn lookup<'a, K: Key, V: Value, I, Q>(
        &'a self,
        from: &'a Store<K, V>,
        index: &Index<V, I>,
        term: &Q,
    ) -> Query<'a, K, V>
    where
        I: kubeloop_store::Key + Borrow<Q>,
        Q: Eq + Hash + ?Sized,
    {
        let place = Place::new(Strategy::Index(Box::new(index.clone())), smallvec![hash(term)]);
        let found = self.read(from, |from| {
            let is_put_off = self.1.borrow_mut().puts_off(from, index);
            if is_put_off { Vec::new() } else { from.lookup_entries(index, term) }
        });
        Query::among(self, from, place, found)
    }

    /// A query over the whole collection, to be narrowed by namespace, labels or any test.
    pub fn all<'a, K: Key, V: Value>(&'a self, from: &'a Store<K, V>) -> Query<'a, K, V> {
        Query::all(self, from)
    }

    /// Keeps this input's previous outputs instead of this run's, for instance because the input
    /// has become invalid. If it has had no result yet, a non-empty one is used all the same.
    pub fn discard(&self) {
        self.0.borrow_mut().discard();
    }

    pub(crate) fn new(intake: Intake) -> Self {
        Self(RefCell::new(Tracker::new(intake)), RefCell::default())
    }

    pub(crate) fn tracker(&mut self) -> &mut Tracker {
        self.0.get_mut()
    }

    pub(crate) fn builds(&mut self) -> &mut Builds {
        self.1.get_mut()
    }

    /// Subscribes before reading, so that every change after the read is seen.
    fn read<K: Key, V: Value, T>(
        &self,
        from: &Store<K, V>,
        read: impl FnOnce(&Store<K, V>) -> Vec<T>,
    ) -> Vec<T> {
        let mut tracker = self.0.borrow_mut();
        let (watch, synced) = tracker.watch(from);
        if synced { read(tracker.typed(watch).readable()) } else { Vec::new() }
    }
}

impl fmt::Debug for Fetch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fetch").finish_non_exhaustive()
    }
}

use std::sync::Arc;

use foldhash::HashMap;
use metrics::Key;
use parking_lot::RwLock;

/// A macro looks its series up at each use, so threads should seldom share a lock.
const SHARDS: usize = 32;

/// The series of one type of metric.
pub(crate) struct Series<V>([RwLock<HashMap<Key, Arc<V>>>; SHARDS]);

impl<V> Series<V> {
    pub(crate) fn get_or_insert(&self, key: &Key, new: impl FnOnce() -> Arc<V>) -> Arc<V> {
        let shard = self.shard(key);
        let found = shard.read().get(key).cloned();
        found.unwrap_or_else(|| shard.write().entry(key.clone()).or_insert_with(new).clone())
    }

    pub(crate) fn remove(&self, key: &Key) -> bool {
        self.shard(key).write().remove(key).is_some()
    }

    pub(crate) fn remove_if(&self, which: &mut dyn FnMut(&Key) -> bool) {
        self.0.iter().for_each(|shard| shard.write().retain(|key, _| !which(key)));
    }

    /// Holds no lock while the caller works.
    pub(crate) fn all(&self) -> impl Iterator<Item = (Key, Arc<V>)> {
        self.0.iter().flat_map(|shard| shard.read().clone())
    }

    fn shard(&self, key: &Key) -> &RwLock<HashMap<Key, Arc<V>>> {
        &self.0[key.get_hash() as usize % SHARDS]
    }
}

impl<V> Default for Series<V> {
    fn default() -> Self {
        Self(std::array::from_fn(|_| RwLock::default()))
    }
}

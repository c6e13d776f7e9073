//! A map that keeps its pairs side by side.
//!
//! A source holds a pair for every object. A hash table can be half empty, so here its buckets are
//! only positions.

use std::hash::{BuildHasher, Hash};

use foldhash::quality::RandomState;
use hashbrown::{HashTable, hash_table::Entry};

pub(super) struct View<K, V> {
    pairs: Vec<(K, V)>,
    /// The position of each pair.
    table: HashTable<u32>,
    hasher: RandomState,
}

impl<K, V> Default for View<K, V> {
    fn default() -> Self {
        Self { pairs: Vec::new(), table: HashTable::new(), hasher: RandomState::default() }
    }
}

impl<K: Eq + Hash, V> View<K, V> {
    pub(super) fn get(&self, key: &K) -> Option<&V> {
        let is_key = |&at: &u32| self.pairs[at as usize].0 == *key;
        Some(&self.pairs[*self.table.find(self.hasher.hash_one(key), is_key)? as usize].1)
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &K> {
        self.pairs.iter().map(|(key, _)| key)
    }

    pub(super) fn into_pairs(self) -> Vec<(K, V)> {
        self.pairs
    }

    pub(super) fn insert(&mut self, key: K, value: V) {
        let Self { pairs, table, hasher } = self;
        let is_key = |&at: &u32| pairs[at as usize].0 == key;
        match table.entry(hasher.hash_one(&key), is_key, hash_at(hasher, pairs)) {
            Entry::Occupied(found) => pairs[*found.get() as usize].1 = value,
            Entry::Vacant(vacant) => {
                vacant.insert(pairs.len().try_into().expect("a view holds fewer than 2^32 keys"));
                pairs.push((key, value));
            }
        }
    }

    pub(super) fn remove(&mut self, key: &K) -> Option<V> {
        let Self { pairs, table, hasher } = self;
        let found = table.find_entry(hasher.hash_one(key), |&at| pairs[at as usize].0 == *key);
        let (at, _) = found.ok()?.remove();
        let (_, value) = pairs.swap_remove(at as usize);
        if let Some((moved, _)) = pairs.get(at as usize) {
            let last = table.find_mut(hasher.hash_one(moved), |&it| it as usize == pairs.len());
            *last.expect("every pair has a position") = at;
        }
        Some(value)
    }

    pub(super) fn reserve(&mut self, more: usize) {
        self.pairs.reserve(more);
        self.table.reserve(more, hash_at(&self.hasher, &self.pairs));
    }

    /// Gives back memory if most of it is unused.
    pub(super) fn shrink(&mut self) {
        let (len, capacity) = (self.pairs.len(), self.pairs.capacity());
        if capacity > 256 && len < capacity / 8 {
            self.pairs.shrink_to(len * 2);
            self.table.shrink_to(len * 2, hash_at(&self.hasher, &self.pairs));
        }
    }
}

fn hash_at<K: Hash, V>(hasher: &RandomState, pairs: &[(K, V)]) -> impl Fn(&u32) -> u64 {
    |&at| hasher.hash_one(&pairs[at as usize].0)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_is_a_map_and_gives_back_its_memory() {
        let (mut view, mut model) = (View::default(), BTreeMap::new());
        let mut rng = fastrand::Rng::with_seed(1);
        for serial in 0..20_000 {
            let (key, other) = (rng.u16(..1000), rng.u16(..1000));
            if rng.u8(..3) == 0 {
                assert_eq!(view.remove(&key), model.remove(&key));
            } else {
                view.insert(key, serial);
                model.insert(key, serial);
            }
            assert_eq!(view.get(&other), model.get(&other));
        }
        for key in 10..1000 {
            assert_eq!(view.remove(&key), model.remove(&key));
            view.shrink();
        }
        assert!(view.pairs.capacity() <= 256 && view.table.capacity() <= 512);
        assert!(model.iter().all(|(key, value)| view.get(key) == Some(value)));
        assert_eq!(BTreeMap::from_iter(view.into_pairs()), model);
    }
}

//! A map that finds the keys of one group without looking at the others.

use std::hash::{BuildHasher, Hash};

use foldhash::{HashMap, fast::FixedState};
use kubeloop_core::ObjectKey;

use super::{Target, shrink};

/// No group is empty.
pub(super) struct Grouped<K, V>(HashMap<u64, HashMap<K, V>>);

pub(super) trait InGroup: Eq + Hash {
    fn group(&self) -> u64;
}

/// Two namespaces may have the same.
pub(super) fn group_of(kind: usize, namespace: Option<&str>) -> u64 {
    FixedState::default().hash_one((kind, namespace))
}

impl InGroup for Target {
    fn group(&self) -> u64 {
        group_of(self.kind, self.key.namespace())
    }
}

impl InGroup for ObjectKey {
    fn group(&self) -> u64 {
        group_of(super::PRIMARY, self.namespace())
    }
}

/// A watch and a term.
impl InGroup for (usize, u64) {
    fn group(&self) -> u64 {
        self.0 as u64
    }
}

impl<K: InGroup, V> Grouped<K, V> {
    pub(super) fn get(&self, key: &K) -> Option<&V> {
        self.0.get(&key.group())?.get(key)
    }

    pub(super) fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.0.get_mut(&key.group())?.get_mut(key)
    }

    pub(super) fn get_or_insert(&mut self, key: K, new: impl FnOnce() -> V) -> &mut V {
        self.0.entry(key.group()).or_default().entry(key).or_insert_with(new)
    }

    pub(super) fn remove(&mut self, key: &K) -> Option<V> {
        let group = self.0.get_mut(&key.group())?;
        let value = group.remove(key);
        shrink(group);
        if group.is_empty() {
            self.0.remove(&key.group());
            shrink(&mut self.0);
        }
        value
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &K> {
        self.0.values().flat_map(HashMap::keys)
    }

    pub(super) fn keys_in(&self, group: u64) -> impl Iterator<Item = &K> {
        self.0.get(&group).into_iter().flat_map(HashMap::keys)
    }
}

impl<K, V> Default for Grouped<K, V> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

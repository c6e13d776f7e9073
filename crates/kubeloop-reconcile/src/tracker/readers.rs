//! From what was read to the keys that read it.

use std::{collections::hash_map::Entry, hash::Hash};

use foldhash::{HashMap, HashSet};
use kubeloop_core::ObjectKey;

pub(super) struct Readers<T>(HashMap<T, Set>);

/// Most things have one reader, who then takes no allocation.
enum Set {
    One(ObjectKey),
    Many(Box<HashSet<ObjectKey>>),
}

impl<T: Clone + Eq + Hash> Readers<T> {
    pub(super) fn insert(&mut self, read: &T, reader: &ObjectKey) {
        match self.0.get_mut(read) {
            None => _ = self.0.insert(read.clone(), Set::One(reader.clone())),
            Some(Set::Many(all)) => _ = all.insert(reader.clone()),
            Some(Set::One(first)) if first == reader => {}
            Some(Set::One(first)) => {
                let both = HashSet::from_iter([first.clone(), reader.clone()]);
                self.0.insert(read.clone(), Set::Many(Box::new(both)));
            }
        }
    }

    pub(super) fn remove(&mut self, read: &T, reader: &ObjectKey) {
        let Entry::Occupied(mut entry) = self.0.entry(read.clone()) else { return };
        let is_empty = match entry.get_mut() {
            Set::One(only) => only == reader,
            Set::Many(all) => {
                all.remove(reader);
                if all.len() < all.capacity() / 4 {
                    all.shrink_to(all.len() * 2);
                }
                all.is_empty()
            }
        };
        if is_empty {
            entry.remove();
            super::shrink(&mut self.0);
        }
    }

    pub(super) fn of(&self, read: &T) -> impl Iterator<Item = &ObjectKey> {
        let (one, many) = match self.0.get(read) {
            None => (None, None),
            Some(Set::One(only)) => (Some(only), None),
            Some(Set::Many(all)) => (None, Some(&**all)),
        };
        one.into_iter().chain(many.into_iter().flatten())
    }

    pub(super) fn contains(&self, read: &T) -> bool {
        self.0.contains_key(read)
    }

    pub(super) fn reads(&self) -> impl Iterator<Item = &T> {
        self.0.keys()
    }
}

impl<T> Default for Readers<T> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

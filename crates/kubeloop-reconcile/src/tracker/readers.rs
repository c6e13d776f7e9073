//! From what was read to the keys that read it.

use foldhash::HashSet;
use kubeloop_core::ObjectKey;

use super::grouped::{Grouped, InGroup};

pub(super) struct Readers<T>(Grouped<T, Set>);

/// Most things have one reader, who then takes no allocation.
enum Set {
    One(ObjectKey),
    Many(Box<HashSet<ObjectKey>>),
}

impl<T: Clone + InGroup> Readers<T> {
    pub(super) fn insert(&mut self, read: &T, reader: &ObjectKey) {
        let Some(readers) = self.0.get_mut(read) else {
            self.0.get_or_insert(read.clone(), || Set::One(reader.clone()));
            return;
        };
        match readers {
            Set::Many(all) => _ = all.insert(reader.clone()),
            Set::One(first) if first == reader => {}
            Set::One(first) => {
                let both = HashSet::from_iter([first.clone(), reader.clone()]);
                *readers = Set::Many(Box::new(both));
            }
        }
    }

    pub(super) fn remove(&mut self, read: &T, reader: &ObjectKey) {
        let Some(readers) = self.0.get_mut(read) else { return };
        let is_empty = match readers {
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
            self.0.remove(read);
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
        self.0.get(read).is_some()
    }

    pub(super) fn reads(&self) -> impl Iterator<Item = &T> {
        self.0.keys()
    }

    pub(super) fn reads_in(&self, group: u64) -> impl Iterator<Item = &T> {
        self.0.keys_in(group)
    }
}

impl<T> Default for Readers<T> {
    fn default() -> Self {
        Self(Grouped::default())
    }
}

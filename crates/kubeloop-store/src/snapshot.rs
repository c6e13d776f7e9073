use std::{fmt, ops::Range, sync::Arc, vec};

use crate::{
    Entry, Key,
    pace::FEW,
    rows::{Page, Rows, Slot, row_in},
};

/// Some of a store's keys and entries as they were at one instant. However many there are, taking
/// it is quick: the work is done as it is iterated.
pub struct Snapshot<K, V>(Repr<K, V>);

enum Repr<K, V> {
    Copied(vec::IntoIter<(K, Entry<V>)>),
    Some(Vec<Arc<Page<K, V>>>, vec::IntoIter<Slot>),
    All(Vec<Arc<Page<K, V>>>, Range<Slot>),
}

impl<K: Key, V> Snapshot<K, V> {
    pub(crate) fn all(rows: &Rows<K, V>) -> Self {
        Self(Repr::All(rows.pages().to_vec(), 0..rows.end()))
    }

    pub(crate) fn of(rows: &Rows<K, V>, slots: Vec<Slot>) -> Self {
        if slots.len() > FEW {
            return Self(Repr::Some(rows.pages().to_vec(), slots.into_iter()));
        }
        let rows = slots.into_iter().filter_map(|slot| rows.at(slot));
        let copies = Vec::from_iter(rows.map(|row| (row.key.clone(), row.entry.clone())));
        Self(Repr::Copied(copies.into_iter()))
    }
}

impl<K: Key, V> Iterator for Snapshot<K, V> {
    type Item = (K, Entry<V>);

    fn next(&mut self) -> Option<Self::Item> {
        let row = match &mut self.0 {
            Repr::Copied(copies) => return copies.next(),
            Repr::Some(pages, slots) => slots.find_map(|slot| row_in(pages, slot))?,
            Repr::All(pages, slots) => slots.find_map(|slot| row_in(pages, slot))?,
        };
        Some((row.key.clone(), row.entry.clone()))
    }
}

impl<K, V> fmt::Debug for Snapshot<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot").finish_non_exhaustive()
    }
}

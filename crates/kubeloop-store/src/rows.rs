//! The entries of a store, each in a numbered slot.
//!
//! Slots are what indexes hold. They lie in pages that are copied on write, so a snapshot costs one
//! pointer for each page, and can then be read at leisure.

use std::{borrow::Borrow, hash::BuildHasher, hash::Hash, mem, sync::Arc};

use foldhash::quality::RandomState;
use hashbrown::HashTable;

use crate::{Entry, Key};

pub(crate) type Slot = u32;
pub(crate) type Page<K, V> = Vec<Option<Row<K, V>>>;

pub(crate) const PAGE: usize = 128;

pub(crate) struct Rows<K, V> {
    pages: Vec<Arc<Page<K, V>>>,
    /// Repeats each key's hash, so that growing the table reads no key.
    slots: HashTable<(u32, Slot)>,
    free: Vec<Slot>,
    hasher: RandomState,
    writes: u32,
    weight: u64,
}

pub(crate) struct Row<K, V> {
    pub(crate) key: K,
    pub(crate) entry: Entry<V>,
    /// Tells this write to the slot from the others.
    pub(crate) stamp: u32,
    pub(crate) weight: u32,
}

impl<K: Clone, V> Clone for Row<K, V> {
    fn clone(&self) -> Self {
        Self { key: self.key.clone(), entry: self.entry.clone(), ..*self }
    }
}

/// Spreads a hash over both ends of the word, since the table uses the top and the bottom bits.
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

pub(crate) fn row_in<K, V>(pages: &[Arc<Page<K, V>>], slot: Slot) -> Option<&Row<K, V>> {
    pages.get(slot as usize / PAGE)?.get(slot as usize % PAGE)?.as_ref()
}

impl<K, V> Default for Rows<K, V> {
    fn default() -> Self {
        let (pages, slots, free, hasher) = Default::default();
        Self { pages, slots, free, hasher, writes: 0, weight: 0 }
    }
}

/// The clone shares the pages.
impl<K, V> Clone for Rows<K, V> {
    fn clone(&self) -> Self {
        let (pages, slots, free) = (self.pages.clone(), self.slots.clone(), self.free.clone());
        Self { pages, slots, free, hasher: self.hasher.clone(), ..*self }
    }
}

impl<K, V> Rows<K, V> {
    /// Differs after any change.
    pub(crate) fn version(&self) -> u32 {
        self.writes
    }

    pub(crate) fn len(&self) -> usize {
        self.slots.len()
    }

    /// Every slot is below this.
    pub(crate) fn end(&self) -> Slot {
        (self.slots.len() + self.free.len()) as Slot
    }

    pub(crate) fn weight(&self) -> u64 {
        self.weight
    }

    pub(crate) fn pages(&self) -> &[Arc<Page<K, V>>] {
        &self.pages
    }

    pub(crate) fn at(&self, slot: Slot) -> Option<&Row<K, V>> {
        row_in(&self.pages, slot)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Row<K, V>> {
        self.pages.iter().flat_map(|page| page.iter().flatten())
    }

    pub(crate) fn is_sparse(&self) -> bool {
        self.end() > 256 && self.len() < self.end() as usize / 8
    }
}

impl<K: Key, V> Rows<K, V> {
    pub(crate) fn hash<Q: Hash + ?Sized>(&self, key: &Q) -> u32 {
        self.hasher.hash_one(key) as u32
    }

    pub(crate) fn get<Q: Eq + Hash + ?Sized>(&self, key: &Q) -> Option<(Slot, &Row<K, V>)>
    where
        K: Borrow<Q>,
    {
        self.find(self.hash(key), key)
    }

    pub(crate) fn find<Q: Eq + ?Sized>(&self, hash: u32, key: &Q) -> Option<(Slot, &Row<K, V>)>
    where
        K: Borrow<Q>,
    {
        let same_hash = self.slots.iter_hash(widen(hash)).filter(|(other, _)| *other == hash);
        let mut rows = same_hash.filter_map(|&(_, slot)| Some((slot, self.at(slot)?)));
        rows.find(|(_, row)| row.key.borrow() == key)
    }

    /// What `take` makes of each row.
    pub(crate) fn collect<T>(&self, take: impl FnMut(&Row<K, V>) -> T) -> Vec<T> {
        let mut all = Vec::with_capacity(self.len());
        all.extend(self.iter().map(take));
        all
    }

    pub(crate) fn reserve(&mut self, more: usize) {
        self.slots.reserve(more, |&(hash, _)| widen(hash));
    }

    /// Adds a key that is not there.
    pub(crate) fn add(&mut self, hash: u32, key: K, entry: Entry<V>, weight: u32) -> Slot {
        let row = Row { key, entry, stamp: self.stamp(), weight };
        self.place(hash, row)
    }

    fn place(&mut self, hash: u32, row: Row<K, V>) -> Slot {
        self.weight += u64::from(row.weight);
        let slot = self.free.pop().unwrap_or_else(|| self.end());
        assert!(slot < Slot::MAX, "a store holds fewer than 2^32 entries");
        let (page, at) = (slot as usize / PAGE, slot as usize % PAGE);
        if page == self.pages.len() {
            self.pages.push(Arc::new(Vec::with_capacity(if page == 0 { 0 } else { PAGE })));
        }
        match Arc::make_mut(&mut self.pages[page]) {
            page if at == page.len() => page.push(Some(row)),
            page => page[at] = Some(row),
        }
        self.slots.insert_unique(widen(hash), (hash, slot), |&(hash, _)| widen(hash));
        slot
    }

    /// Returns the entry that was there, and its weight.
    pub(crate) fn replace(&mut self, slot: Slot, entry: Entry<V>, weight: u32) -> (Entry<V>, u32) {
        let stamp = self.stamp();
        let row = self.cell(slot).as_mut().expect("the slot is in use");
        row.stamp = stamp;
        let old = (mem::replace(&mut row.entry, entry), mem::replace(&mut row.weight, weight));
        self.weight = self.weight + u64::from(weight) - u64::from(old.1);
        old
    }

    pub(crate) fn remove(&mut self, hash: u32, slot: Slot) -> Row<K, V> {
        let found = self.slots.find_entry(widen(hash), |&(_, other)| other == slot);
        found.expect("the slot is in use").remove();
        self.free.push(slot);
        self.stamp();
        let row = self.cell(slot).take().expect("the slot is in use");
        self.weight -= u64::from(row.weight);
        row
    }

    /// A copy without free slots, and for each of its slots the one that the row has here.
    pub(crate) fn compacted(&self) -> (Self, Vec<Slot>) {
        let mut dense =
            Self { hasher: self.hasher.clone(), writes: self.writes, ..Self::default() };
        dense.stamp();
        let copy = |&(hash, slot): &(u32, Slot)| {
            dense.place(hash, self.at(slot).expect("the slot is in use").clone());
            slot
        };
        let moved = self.slots.iter().map(copy).collect();
        (dense, moved)
    }

    fn cell(&mut self, slot: Slot) -> &mut Option<Row<K, V>> {
        &mut Arc::make_mut(&mut self.pages[slot as usize / PAGE])[slot as usize % PAGE]
    }

    fn stamp(&mut self) -> u32 {
        self.writes = self.writes.wrapping_add(1);
        self.writes
    }
}

//! Which slots are under which terms.

use std::{borrow::Borrow, hash::Hash, mem};

use foldhash::{HashMap, HashSet};

use crate::{Key, rows::Slot};

pub(crate) struct Filing<I> {
    /// No set is empty.
    slots: HashMap<I, HashSet<Slot>>,
    /// By slot. Remembered so that a removal decodes nothing and trusts no function to repeat itself.
    terms: Vec<Box<[I]>>,
}

impl<I> Default for Filing<I> {
    fn default() -> Self {
        Self { slots: HashMap::default(), terms: Vec::new() }
    }
}

impl<I: Key> Filing<I> {
    /// Every slot that has terms is below this.
    pub(super) fn end(&self) -> Slot {
        self.terms.len() as Slot
    }

    /// `moved` has, for each new slot, the old one.
    pub(super) fn renumber(&mut self, moved: &[Slot]) {
        let mut before = mem::take(self).terms;
        for (slot, old) in (0..).zip(moved) {
            if let Some(terms) = before.get_mut(*old as usize) {
                self.set(slot, terms);
            }
        }
    }

    pub(crate) fn slots<Q>(&self, term: &Q) -> impl ExactSizeIterator<Item = Slot>
    where
        I: Borrow<Q>,
        Q: Eq + Hash + ?Sized,
    {
        self.slots.get(term).map(|slots| slots.iter()).unwrap_or_default().copied()
    }

    pub(crate) fn terms(&self, slot: Slot) -> &[I] {
        self.terms.get(slot as usize).map_or(&[], |terms| terms)
    }

    /// Files `slot` under `terms`, and leaves there what is to be dropped.
    pub(super) fn set(&mut self, slot: Slot, terms: &mut Box<[I]>) {
        if self.terms(slot) == &**terms {
            return;
        }
        if self.terms.len() <= slot as usize {
            self.terms.resize_with(slot as usize + 1, Box::default);
        }
        let own = &mut self.terms[slot as usize];
        mem::swap(own, terms);
        for term in &**terms {
            let Some(slots) = self.slots.get_mut(term) else { continue };
            slots.remove(&slot);
            if slots.is_empty() {
                self.slots.remove(term);
            } else if slots.capacity() > 256 && slots.len() < slots.capacity() / 8 {
                slots.shrink_to(slots.len() * 2);
            }
        }
        for term in &**own {
            match self.slots.get_mut(term) {
                Some(slots) => _ = slots.insert(slot),
                None => _ = self.slots.insert(term.clone(), HashSet::from_iter([slot])),
            }
        }
        if self.slots.capacity() > 256 && self.slots.len() < self.slots.capacity() / 8 {
            self.slots.shrink_to(self.slots.len() * 2);
        }
    }
}

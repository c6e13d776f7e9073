//! One index as built over one store.

use std::{
    any::Any,
    borrow::Borrow,
    hash::Hash,
    mem,
    sync::{Arc, Weak},
};

use foldhash::{HashMap, HashSet};

use super::{Definition, Index, Indexed, build::Build};
use crate::{Key, rows::Slot, shared::next_id};

pub(crate) struct Table<V, I> {
    id: u64,
    source: Source<V, I>,
    /// No set is empty.
    slots: HashMap<I, HashSet<Slot>>,
    /// By slot. Remembered so that a removal decodes nothing and trusts no function to repeat itself.
    terms: Vec<Box<[I]>>,
    /// Set while older entries have yet to be filed. The writer files new ones from the start.
    pub(super) build: Option<Arc<Build>>,
}

enum Source<V, I> {
    /// It can be defined again at any time, so the table stays.
    Stateless(Index<V, I>),
    /// Once its owners have dropped it, nobody can ask for this table.
    Owned(Weak<Definition<V, I>>),
}

/// A [`Table`] with any type of term.
pub(crate) trait AnyTable<V>: Any + Send + Sync {
    fn id(&self) -> u64;
    fn is_abandoned(&self) -> bool;
    fn is_built(&self) -> bool;
    fn column(&self) -> Box<dyn AnyColumn<V>>;
    /// Notes whether change `at` would leave `slot` under the terms that it has now.
    fn compare(&self, slot: Slot, column: &mut dyn AnyColumn<V>, at: usize);
    /// Files `slot` as change `at` says. `is_as_compared` if nothing has written to it since `compare`.
    fn file(&mut self, slot: Slot, column: &mut dyn AnyColumn<V>, at: usize, is_as_compared: bool);
    /// `moved` has, for each new slot, the old one.
    fn renumber(&mut self, moved: &[Slot]);
}

/// One table's terms for each change of a batch. Once filed, the terms that those replaced.
struct Column<V, I> {
    table: u64,
    definition: Option<Arc<Definition<V, I>>>,
    /// Each with whether it was found to be what the table has.
    terms: Vec<(Box<[I]>, bool)>,
}

/// A [`Column`] with any type of term.
pub(crate) trait AnyColumn<V>: Any + Send + Sync {
    fn table(&self) -> u64;
    fn len(&self) -> usize;
    /// Runs the user's function for the next change, if that has an entry to store.
    fn push(&mut self, indexed: Option<&Indexed<'_, V>>);
}

impl<V: 'static, I: Key> Table<V, I> {
    pub(super) fn new(index: &Index<V, I>, build: Arc<Build>) -> Self {
        let source = match index.0.stateless {
            Some(_) => Source::Stateless(index.clone()),
            None => Source::Owned(Arc::downgrade(&index.0)),
        };
        let (slots, terms) = Default::default();
        Self { id: next_id(), source, slots, terms, build: Some(build) }
    }

    pub(crate) fn find<'a>(
        tables: &'a [Box<dyn AnyTable<V>>],
        index: &Index<V, I>,
    ) -> Option<&'a Self> {
        let mut typed = tables.iter().filter_map(|table| (&**table as &dyn Any).downcast_ref());
        typed.find(|table: &&Self| table.is_of(index))
    }

    pub(super) fn find_mut<'a>(
        tables: &'a mut [Box<dyn AnyTable<V>>],
        index: &Index<V, I>,
    ) -> Option<&'a mut Self> {
        let mut typed =
            tables.iter_mut().filter_map(|it| (&mut **it as &mut dyn Any).downcast_mut());
        typed.find(|table: &&mut Self| table.is_of(index))
    }

    fn is_of(&self, index: &Index<V, I>) -> bool {
        match &self.source {
            Source::Stateless(own) => own == index,
            Source::Owned(own) => own.as_ptr() == Arc::as_ptr(&index.0),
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

impl<V: 'static, I: Key> AnyTable<V> for Table<V, I> {
    fn id(&self) -> u64 {
        self.id
    }

    fn is_abandoned(&self) -> bool {
        matches!(&self.source, Source::Owned(definition) if definition.strong_count() == 0)
    }

    fn is_built(&self) -> bool {
        self.build.is_none()
    }

    fn column(&self) -> Box<dyn AnyColumn<V>> {
        let definition = match &self.source {
            Source::Stateless(index) => Some(index.0.clone()),
            Source::Owned(weak) => weak.upgrade(),
        };
        Box::new(Column { table: self.id, definition, terms: Vec::new() })
    }

    fn compare(&self, slot: Slot, column: &mut dyn AnyColumn<V>, at: usize) {
        let (terms, is_same) = Column::<V, I>::cell(column, at);
        *is_same = self.is_built() && self.terms(slot) == &**terms;
    }

    fn file(&mut self, slot: Slot, column: &mut dyn AnyColumn<V>, at: usize, is_as_compared: bool) {
        let (terms, is_same) = Column::<V, I>::cell(column, at);
        if !(*is_same && is_as_compared) {
            self.set(slot, terms);
        }
    }

    fn renumber(&mut self, moved: &[Slot]) {
        let mut before = mem::take(&mut self.terms);
        self.slots = HashMap::default();
        for (slot, old) in (0..).zip(moved) {
            if let Some(terms) = before.get_mut(*old as usize) {
                self.set(slot, terms);
            }
        }
    }
}

impl<V: 'static, I: Key> Column<V, I> {
    fn cell(column: &mut dyn AnyColumn<V>, at: usize) -> &mut (Box<[I]>, bool) {
        let column = (column as &mut dyn Any).downcast_mut::<Self>();
        &mut column.expect("this table made the column").terms[at]
    }
}

impl<V: 'static, I: Key> AnyColumn<V> for Column<V, I> {
    fn table(&self) -> u64 {
        self.table
    }

    fn len(&self) -> usize {
        self.terms.len()
    }

    fn push(&mut self, indexed: Option<&Indexed<'_, V>>) {
        let terms = self.definition.as_ref().zip(indexed).map(|(it, indexed)| it.terms_of(indexed));
        self.terms.push((terms.unwrap_or_default().into(), false));
    }
}

//! One index as built over one store.

use std::{
    any::Any,
    mem,
    sync::{Arc, Weak},
};

use super::{Definition, Index, Indexed, build::Build, filing::Filing};
use crate::{
    Key,
    pace::{FEW, MANY},
    rows::Slot,
    shared::next_id,
};

pub(crate) struct Table<V, I> {
    id: u64,
    source: Source<V, I>,
    pub(crate) filing: Filing<I>,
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
    /// If the changes refile a good part of the table, files a few of them in a copy of it. `slots`
    /// has the slot that each writes to. Says whether there was nothing left to do.
    fn draft_some(&self, slots: &[Option<Slot>], column: &mut dyn AnyColumn<V>) -> bool;
    /// Swaps that copy in, if it has all the changes. Nothing may have written since it was begun.
    fn take_draft(&mut self, column: &mut dyn AnyColumn<V>) -> bool;
    /// Files `slot` as change `at` says. `is_as_compared` if nothing has written to it since `compare`.
    fn file(&mut self, slot: Slot, column: &mut dyn AnyColumn<V>, at: usize, is_as_compared: bool);
    /// `moved` has, for each new slot, the old one. A build goes by slots, so it begins again.
    fn renumber(&mut self, moved: &[Slot]);
}

/// One table's terms for each change of a batch. Once filed, the terms that those replaced.
struct Column<V, I> {
    table: u64,
    definition: Option<Arc<Definition<V, I>>>,
    /// Each with whether it was found to be what the table has.
    terms: Vec<(Box<[I]>, bool)>,
    /// How often they were found to differ.
    differences: usize,
    draft: Option<Draft<I>>,
}

/// A copy of a table's filing, with the first changes of a batch.
struct Draft<I> {
    filing: Filing<I>,
    /// The first slot that is still to be copied.
    next_slot: Slot,
    /// The first change that is still to be filed, once all is copied.
    next_change: usize,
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
        Self { id: next_id(), source, filing: Filing::default(), build: Some(build) }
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
        Box::new(Column {
            table: self.id,
            definition,
            terms: Vec::new(),
            differences: 0,
            draft: None,
        })
    }

    fn compare(&self, slot: Slot, column: &mut dyn AnyColumn<V>, at: usize) {
        let column = Column::<V, I>::of(column);
        let (terms, is_same) = &mut column.terms[at];
        *is_same = self.is_built() && self.filing.terms(slot) == &**terms;
        column.differences += usize::from(!*is_same);
    }

    fn draft_some(&self, slots: &[Option<Slot>], column: &mut dyn AnyColumn<V>) -> bool {
        let Column { terms, differences, draft, .. } = Column::<V, I>::of(column);
        let end = self.filing.end();
        // The copy's cost must follow the change too. A build would file in the table behind its back.
        let is_worthwhile = *differences >= MANY.max(end as usize / 8);
        if !is_worthwhile || !self.is_built() || terms.len() != slots.len() {
            return true;
        }
        let new = || Draft { filing: Filing::default(), next_slot: 0, next_change: 0 };
        let Draft { filing, next_slot, next_change } = draft.get_or_insert_with(new);
        if *next_slot < end {
            for slot in (*next_slot..end).take(FEW) {
                filing.set(slot, &mut self.filing.terms(slot).into());
                *next_slot += 1;
            }
            return false;
        }
        let left = *next_change..terms.len();
        for at in left.clone().take(FEW) {
            // A clone, since the column is still needed if another write spoils the copy.
            slots[at].inspect(|slot| filing.set(*slot, &mut terms[at].0.clone()));
            *next_change += 1;
        }
        left.is_empty()
    }

    fn take_draft(&mut self, column: &mut dyn AnyColumn<V>) -> bool {
        let Column { terms, draft, .. } = Column::<V, I>::of(column);
        let complete = draft.as_mut().filter(|draft| draft.next_change == terms.len());
        complete.map(|draft| mem::swap(&mut self.filing, &mut draft.filing)).is_some()
    }

    fn file(&mut self, slot: Slot, column: &mut dyn AnyColumn<V>, at: usize, is_as_compared: bool) {
        let (terms, is_same) = &mut Column::<V, I>::of(column).terms[at];
        if !(*is_same && is_as_compared) {
            self.filing.set(slot, terms);
        }
    }

    fn renumber(&mut self, moved: &[Slot]) {
        self.filing.renumber(moved);
        if let Some(build) = &mut self.build {
            *build = Build::up_to(moved.len() as Slot);
        }
    }
}

impl<V: 'static, I: Key> Column<V, I> {
    fn of(column: &mut dyn AnyColumn<V>) -> &mut Self {
        (column as &mut dyn Any).downcast_mut().expect("this table made the column")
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

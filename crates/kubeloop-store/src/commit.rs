//! Makes a batch of changes as one step, having done beforehand all that can be.
//!
//! Preparing runs the index functions. For a big batch it also makes the changes on a copy of the
//! rows, and of each index that it refiles much of, so that the step itself only swaps those in. If
//! another write comes in between, the copies are of no use and the step makes the changes anew.

use std::{mem, sync::Arc};

use crate::{
    Changes, Entry, Key, Pace,
    backlog::Written,
    index::{AnyColumn, AnyTable, Indexed},
    notice::{Delta, Removal},
    rows::{PAGE, Rows, Slot},
    shared::{Data, Shared},
    writer::Op,
};

/// How often preparing goes back to the first change for a new index. There may be no end of those.
const MAX_PASSES: usize = 8;

/// What has been worked out for the first changes of a batch.
pub(crate) struct Prepared<K, V> {
    draft: Option<Box<Draft<K, V>>>,
    columns: Vec<Box<dyn AnyColumn<V>>>,
    passes: usize,
}

struct Draft<K, V> {
    /// The [version](Rows::version) of the rows that were copied.
    base: u32,
    rows: Rows<K, V>,
    /// For each change so far, the slot that it wrote to.
    slots: Vec<Option<Slot>>,
    effects: Effects<K, V>,
}

/// Whom a write is announced to.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Audience {
    pub(crate) is_empty: bool,
    pub(crate) is_synced: bool,
}

/// What comes of changing the rows.
struct Effects<K, V> {
    audience: Audience,
    delivery: Delivery<K, V>,
    /// Let go of, like `entries`, and kept to be dropped with the lock released.
    keys: Vec<K>,
    entries: Vec<Entry<V>>,
}

/// The changes of one write, to be announced.
pub(crate) struct Delivery<K, V> {
    pub(crate) runs: Vec<FullRun<K, V>>,
    pub(crate) rest: Written<K, V>,
    /// As [`FullRun::kept`], for `rest`.
    kept: u64,
    pub(crate) len: usize,
    /// How many of the changes are touches.
    pub(crate) touches: usize,
    /// Whether one is a removal as out of scope, even if nobody is told of it.
    pub(crate) has_departure: bool,
    pub(crate) weight: u64,
}

/// A page of changes, which the mailboxes share.
pub(crate) struct FullRun<K, V> {
    pub(crate) changes: Arc<Written<K, V>>,
    /// Of the entries that they took out of the store.
    pub(crate) weight: u64,
    /// The weight of those that they added or touched.
    pub(crate) kept: u64,
}

/// What a write lets go of, to be dropped with the lock released.
pub(crate) struct Leftovers<K, V> {
    effects: Effects<K, V>,
    changes: Changes<K, V>,
    rows: Option<Rows<K, V>>,
    tables: Vec<Box<dyn AnyTable<V>>>,
}

impl<K, V> Prepared<K, V> {
    pub(crate) fn new() -> Self {
        Self { draft: None, columns: Vec::new(), passes: 0 }
    }
}

impl<K: Key, V: Send + Sync + 'static> Changes<K, V> {
    /// Makes up to a page of changes on the copy, and says whether it had them all already.
    pub(crate) fn draft_some(&mut self, shared: &Shared<K, V>) -> bool {
        let draft = self.prepared.draft.get_or_insert_with(|| {
            let mut rows = shared.data.read().rows.clone();
            rows.reserve(self.ops.len().saturating_sub(rows.len()));
            let effects = Effects::new(shared.audience(), self.ops.len());
            let slots = Vec::with_capacity(self.ops.len());
            Box::new(Draft { base: rows.version(), rows, slots, effects })
        });
        let left = &self.ops[draft.slots.len()..];
        for (key, op) in left.iter().take(PAGE) {
            draft.slots.push(draft.effects.change(&mut draft.rows, key.clone(), op.clone()));
        }
        left.is_empty()
    }

    /// Runs the index functions for up to a page of changes, and says whether that was all.
    pub(crate) fn index_some(&mut self, shared: &Shared<K, V>) -> bool {
        self.match_columns(&shared.data.read().tables);
        let start = self.filled();
        self.prepared.passes += usize::from(start == 0);
        if self.prepared.passes > MAX_PASSES {
            return true;
        }
        let (mut end, mut pace) = (start, Pace::default());
        while end < self.len().min(start + PAGE) && !pace.is_due() {
            self.fill(end);
            end += 1;
        }

        let data = shared.data.read();
        self.match_columns(&data.tables);
        let Prepared { draft, columns, .. } = &mut self.prepared;
        let slots = draft.as_ref().and_then(|draft| draft.slots.get(start..end));
        for (at, slot) in (start..).zip(slots.unwrap_or_default()) {
            for (table, column) in data.tables.iter().zip(&mut *columns) {
                if let Some(slot) = slot.filter(|_| at < column.len()) {
                    table.compare(slot, &mut **column, at);
                }
            }
        }
        self.filled() == self.len()
    }

    /// Files a few changes in a copy of an index, and says whether none was left.
    pub(crate) fn refile_some(&mut self, shared: &Shared<K, V>) -> bool {
        let data = shared.data.read();
        self.match_columns(&data.tables);
        let Prepared { draft, columns, .. } = &mut self.prepared;
        draft.as_ref().filter(|draft| draft.base == data.rows.version()).is_none_or(|draft| {
            let mut pairs = data.tables.iter().zip(columns);
            pairs.all(|(table, column)| table.draft_some(&draft.slots, &mut **column))
        })
    }

    /// Runs the index functions that have not run yet. `tables` must then stay as they are.
    pub(crate) fn finish_preparing(&mut self, tables: &[Box<dyn AnyTable<V>>]) {
        self.match_columns(tables);
        for at in self.filled()..self.len() {
            self.fill(at);
        }
    }

    /// Leaves one column for each table, in their order. Tables come at the end, and keep their order.
    fn match_columns(&mut self, tables: &[Box<dyn AnyTable<V>>]) {
        let columns = &mut self.prepared.columns;
        columns.retain(|column| tables.iter().any(|table| table.id() == column.table()));
        columns.extend(tables[columns.len()..].iter().map(|table| table.column()));
    }

    /// How many changes have their terms in every column.
    fn filled(&self) -> usize {
        self.prepared.columns.iter().map(|column| column.len()).min().unwrap_or(self.len())
    }

    /// Adds change `at` to the columns that lack it.
    fn fill(&mut self, at: usize) {
        let indexed = match &self.ops[at].1 {
            Op::Insert { entry, .. } => Some(Indexed::new(entry)),
            Op::Remove { .. } | Op::Touch => None,
        };
        let lacking = self.prepared.columns.iter_mut().filter(|column| column.len() == at);
        lacking.for_each(|column| column.push(indexed.as_ref()));
    }

    pub(crate) fn commit(mut self, data: &mut Data<K, V>, audience: Audience) -> Leftovers<K, V> {
        let (Data { rows, tables }, Prepared { draft, columns, .. }) = (data, &mut self.prepared);
        let is_valid = |draft: &mut Box<Draft<K, V>>| {
            (draft.base, draft.slots.len()) == (rows.version(), self.ops.len())
                && draft.effects.audience == audience
        };
        let mut replaced = None;
        let effects = if let Some(draft) = draft.take_if(is_valid) {
            for (table, column) in tables.iter_mut().zip(columns) {
                if table.take_draft(&mut **column) {
                    continue;
                }
                let mut is_written = vec![false; draft.rows.end() as usize];
                for (at, slot) in draft.slots.iter().enumerate() {
                    let Some(slot) = *slot else { continue };
                    let is_first = !mem::replace(&mut is_written[slot as usize], true);
                    table.file(slot, &mut **column, at, is_first);
                }
            }
            replaced = Some(mem::replace(rows, draft.rows));
            draft.effects
        } else {
            rows.reserve(self.ops.len().saturating_sub(rows.len()));
            let mut effects = Effects::new(audience, self.ops.len());
            for (at, (key, op)) in self.ops.drain(..).enumerate() {
                let Some(slot) = effects.change(rows, key, op) else { continue };
                for (table, column) in tables.iter_mut().zip(&mut *columns) {
                    table.file(slot, &mut **column, at, false);
                }
            }
            effects
        };

        let abandoned = tables.extract_if(.., |table| table.is_abandoned()).collect();
        if rows.is_sparse() {
            let (dense, moved) = rows.compacted();
            tables.iter_mut().for_each(|table| table.renumber(&moved));
            let sparse = mem::replace(rows, dense);
            replaced.get_or_insert(sparse);
        }
        Leftovers { effects, changes: self, rows: replaced, tables: abandoned }
    }
}

impl<K: Key, V: 'static> Effects<K, V> {
    fn new(audience: Audience, len: usize) -> Self {
        let rest = Vec::with_capacity(if audience.is_empty { 0 } else { len.min(PAGE) });
        let delivery = Delivery {
            runs: Vec::new(),
            rest,
            kept: 0,
            len: 0,
            touches: 0,
            has_departure: false,
            weight: 0,
        };
        Self { audience, delivery, keys: Vec::new(), entries: Vec::new() }
    }

    /// Makes one change, and returns the slot that it wrote to.
    fn change(&mut self, rows: &mut Rows<K, V>, key: K, op: Op<V>) -> Option<Slot> {
        let hash = rows.hash(&key);
        let slot = rows.find(hash, &key).map(|(slot, _)| slot);
        let is_unheard = self.audience.is_empty;
        match (op, slot) {
            (Op::Insert { entry, initial, .. }, None) => {
                let weight = entry.weight();
                if !is_unheard {
                    self.delivery.kept += u64::from(weight);
                    let add = Delta::Add {
                        new: entry.clone(),
                        initial: initial.unwrap_or(!self.audience.is_synced),
                    };
                    self.delivery.push(key.clone(), add, 0);
                }
                return Some(rows.add(hash, key, entry, weight));
            }
            (Op::Insert { entry: new, quiet, .. }, Some(slot)) => {
                let (old, weight) = rows.replace(slot, new.clone(), new.weight());
                if quiet || is_unheard {
                    self.entries.push(old);
                } else {
                    self.delivery.push(key, Delta::Update { old, new }, weight);
                }
            }
            (Op::Remove { last, why }, Some(slot)) => {
                let row = rows.remove(hash, slot);
                self.keys.push(row.key);
                self.delivery.has_departure |= why == Removal::OutOfScope;
                if is_unheard {
                    self.entries.extend(last.into_iter().chain([row.entry]));
                } else {
                    let weight = row.weight.saturating_add(last.as_ref().map_or(0, Entry::weight));
                    let old = last.unwrap_or_else(|| row.entry.clone());
                    self.delivery.push(key, Delta::Delete { old, stored: row.entry, why }, weight);
                }
            }
            (Op::Remove { last, .. }, None) => self.entries.extend(last),
            (Op::Touch, _) => {
                if let Some(row) = slot.and_then(|slot| rows.at(slot)).filter(|_| !is_unheard) {
                    let (old, new) = (row.entry.clone(), row.entry.clone());
                    self.delivery.kept += u64::from(row.weight);
                    self.delivery.touches += 1;
                    self.delivery.push(key, Delta::Update { old, new }, 0);
                }
                return None;
            }
        }
        slot
    }
}

impl<K, V> Delivery<K, V> {
    fn push(&mut self, key: K, delta: Delta<V>, weight: u32) {
        self.len += 1;
        self.weight += u64::from(weight);
        self.rest.push((key, delta, weight));
        if self.rest.len() == PAGE {
            let run = mem::replace(&mut self.rest, Vec::with_capacity(PAGE));
            let weight = run.iter().map(|(.., weight)| u64::from(*weight)).sum();
            let kept = mem::take(&mut self.kept);
            self.runs.push(FullRun { changes: Arc::new(run), weight, kept });
        }
    }
}

impl<K, V> Leftovers<K, V> {
    pub(crate) fn delivery(&self) -> &Delivery<K, V> {
        &self.effects.delivery
    }

    /// Roughly how many things dropping it frees, if the store has `stored` entries.
    pub(crate) fn len(&self, stored: usize) -> usize {
        let Self { effects, changes, rows, tables } = self;
        let rows = rows.as_ref().or(changes.prepared.draft.as_ref().map(|unused| &unused.rows));
        let rows = rows.map_or(0, Rows::len);
        effects.delivery.len + effects.entries.len() + changes.len() + rows + tables.len() * stored
    }
}

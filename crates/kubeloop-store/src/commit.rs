//! Makes a batch of changes as one step, having done beforehand all that can be.
//!
//! What is slow in a big batch is the index functions, and a cache miss for each key or entry that
//! is hashed, compared, cloned or dropped. Preparing does those, and leaves the step itself to move
//! pointers. Other writes may come in between: a hint counts only if its row has not changed.

use std::{mem, sync::Arc};

use crate::{
    Changes, Entry, Key, Pace,
    backlog::Written,
    index::{AnyColumn, AnyTable, Indexed},
    notice::Delta,
    rows::{PAGE, Rows, Slot},
    shared::{Data, Shared},
    writer::Op,
};

/// How often preparing goes back to the first change for a new index. There may be no end of those.
const MAX_PASSES: usize = 8;

/// What has been worked out for the first changes of a batch.
pub(crate) struct Prepared<K, V> {
    hints: Vec<Hint<K, V>>,
    columns: Vec<Box<dyn AnyColumn<V>>>,
    passes: usize,
}

struct Hint<K, V> {
    hash: u32,
    /// The key's slot, and the stamp that it had.
    found: Option<(Slot, u32)>,
    /// A clone, if the key looked new.
    key: Option<K>,
    /// A clone of the entry to be stored, or else of the one that was found.
    entry: Option<Entry<V>>,
    /// Of the entry that the change brings.
    weight: u32,
}

/// The changes of one write, to be announced.
pub(crate) struct Delivery<K, V> {
    /// Full runs, each with its weight, which the mailboxes share.
    pub(crate) runs: Vec<(Arc<Written<K, V>>, u64)>,
    pub(crate) rest: Written<K, V>,
    pub(crate) len: usize,
    pub(crate) weight: u64,
}

/// What a write lets go of, to be dropped with the lock released.
pub(crate) struct Leftovers<K, V> {
    pub(crate) delivery: Delivery<K, V>,
    keys: Vec<K>,
    entries: Vec<Entry<V>>,
    rows: Option<Rows<K, V>>,
    tables: Vec<Box<dyn AnyTable<V>>>,
    columns: Vec<Box<dyn AnyColumn<V>>>,
}

impl<K, V> Prepared<K, V> {
    pub(crate) fn new() -> Self {
        Self { hints: Vec::new(), columns: Vec::new(), passes: 0 }
    }
}

impl<K: Key, V: Send + Sync + 'static> Changes<K, V> {
    /// Prepares up to a page of changes with no lock held for long, and says whether that was all.
    pub(crate) fn prepare_some(&mut self, shared: &Shared<K, V>) -> bool {
        self.match_columns(&shared.data.read().tables);
        let start = self.filled().min(self.prepared.hints.len());
        self.prepared.passes += usize::from(start == 0);
        if self.prepared.passes > MAX_PASSES {
            return true;
        }
        let (mut end, mut pace) = (start, Pace::default());
        while end < self.len().min(start + PAGE) {
            end += 1;
            if self.fill(end - 1) && pace.is_due() {
                break;
            }
        }

        let data = shared.data.read();
        self.match_columns(&data.tables);
        let Prepared { hints, columns, .. } = &mut self.prepared;
        hints.reserve_exact(self.ops.len() - hints.len());
        for at in start..end {
            if at == hints.len() {
                hints.push(Hint::new(&data.rows, &self.ops[at].0, &self.ops[at].1));
            }
            let Some(slot) = hints[at].slot(&data.rows) else { continue };
            let tables = data.tables.iter().zip(&mut *columns);
            for (table, column) in tables.filter(|(_, column)| at < column.len()) {
                table.compare(slot, &mut **column, at);
            }
        }
        self.filled().min(end) == self.len()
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

    /// Says whether any column lacked change `at`.
    fn fill(&mut self, at: usize) -> bool {
        let indexed = match &self.ops[at].1 {
            Op::Insert { entry, .. } => Some(Indexed::new(entry)),
            Op::Remove { .. } | Op::Touch => None,
        };
        let lacking = self.prepared.columns.iter_mut().filter(|column| column.len() == at);
        lacking.map(|column| column.push(indexed.as_ref())).count() > 0
    }

    pub(crate) fn commit(self, data: &mut Data<K, V>, is_synced: bool) -> Leftovers<K, V> {
        let (Data { rows, tables }, Prepared { hints, columns, .. }) = (data, self.prepared);
        let rest = Vec::with_capacity(self.ops.len().min(PAGE));
        let delivery = Delivery { runs: Vec::new(), rest, len: 0, weight: 0 };
        let (keys, entries) = Default::default();
        let mut out =
            Leftovers { delivery, keys, entries, rows: None, tables: Vec::new(), columns };
        if rows.len() == 0 {
            rows.reserve(self.ops.len());
        }
        let mut hints = hints.into_iter();
        for (at, (key, op)) in self.ops.into_iter().enumerate() {
            let hint = hints.next().unwrap_or_else(|| Hint::bare(rows, &key, &op));
            let hinted = hint.slot(rows);
            let slot = hinted.or_else(|| rows.find(hint.hash, &key).map(|(slot, _)| slot));
            let mut file = |slot| {
                for (table, column) in tables.iter_mut().zip(&mut out.columns) {
                    table.file(slot, &mut **column, at, hinted.is_some());
                }
            };
            let mut copy = hint.entry;
            match (op, slot) {
                (Op::Insert { entry: new, .. }, None) => {
                    let own_key = hint.key.unwrap_or_else(|| key.clone());
                    let own = copy.take().unwrap_or_else(|| new.clone());
                    file(rows.add(hint.hash, own_key, own, hint.weight));
                    out.delivery.push(key, Delta::Add { new, initial: !is_synced }, 0);
                }
                (Op::Insert { entry: new, quiet }, Some(slot)) => {
                    file(slot);
                    let own = copy.take().unwrap_or_else(|| new.clone());
                    let (old, weight) = rows.replace(slot, own, hint.weight);
                    if quiet {
                        out.keys.push(key);
                        out.entries.extend([old, new]);
                    } else {
                        out.delivery.push(key, Delta::Update { old, new }, weight);
                    }
                }
                (Op::Remove { last, missed }, Some(slot)) => {
                    file(slot);
                    let row = rows.remove(hint.hash, slot);
                    let old = last.or_else(|| copy.take_if(|_| hinted.is_some()));
                    let old = old.unwrap_or_else(|| row.entry.clone());
                    let delta = Delta::Delete { old, stored: row.entry, missed };
                    out.delivery.push(key, delta, row.weight.saturating_add(hint.weight));
                    out.keys.push(row.key);
                }
                (Op::Remove { last, .. }, None) => out.entries.extend(last),
                (Op::Touch, Some(slot)) => {
                    let new = rows.at(slot).expect("the slot was just found").entry.clone();
                    let old = copy.take_if(|_| hinted.is_some()).unwrap_or_else(|| new.clone());
                    out.delivery.push(key, Delta::Update { old, new }, 0);
                }
                (Op::Touch, None) => {}
            }
            out.entries.extend(copy);
        }

        out.tables.extend(tables.extract_if(.., |table| table.is_abandoned()));
        // A build goes by slots, so they stay as they are until it is done.
        if rows.is_sparse() && tables.iter().all(|table| table.is_built()) {
            let (dense, moved) = rows.compacted();
            tables.iter_mut().for_each(|table| table.renumber(&moved));
            out.rows = Some(mem::replace(rows, dense));
        }
        out
    }
}

impl<K: Key, V: 'static> Hint<K, V> {
    fn bare(rows: &Rows<K, V>, key: &K, op: &Op<V>) -> Self {
        let weight = match op {
            Op::Insert { entry, .. } | Op::Remove { last: Some(entry), .. } => entry.weight(),
            Op::Remove { .. } | Op::Touch => 0,
        };
        Self { hash: rows.hash(key), found: None, key: None, entry: None, weight }
    }

    /// The slot that was found, unless it has been written to since.
    fn slot(&self, rows: &Rows<K, V>) -> Option<Slot> {
        let (slot, stamp) = self.found?;
        (rows.at(slot)?.stamp == stamp).then_some(slot)
    }

    fn new(rows: &Rows<K, V>, key: &K, op: &Op<V>) -> Self {
        let bare = Self::bare(rows, key, op);
        let row = rows.find(bare.hash, key);
        let (key, entry) = match op {
            Op::Insert { entry, .. } => (row.is_none().then(|| key.clone()), Some(entry.clone())),
            Op::Remove { .. } | Op::Touch => (None, row.map(|(_, row)| row.entry.clone())),
        };
        Self { found: row.map(|(slot, row)| (slot, row.stamp)), key, entry, ..bare }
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
            self.runs.push((Arc::new(run), weight));
        }
    }
}

impl<K, V> Leftovers<K, V> {
    /// Roughly how many things dropping it frees, besides the changes.
    pub(crate) fn abandoned(&self, stored: usize) -> usize {
        self.tables.len() * stored
    }
}

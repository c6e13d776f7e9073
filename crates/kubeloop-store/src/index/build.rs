//! Files a store's entries in a new index, a few at a time.
//!
//! The progress is kept with the table, so any number of callers can share the work, and any of them
//! can give up. No lock of the store is held while the user's function runs.

use std::{ptr, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{runtime::Handle, task::coop::consume_budget, time::Instant};

use super::{Index, Table};
use crate::{
    Key, Pace, SharedPace, Store,
    pace::LONG_STEP,
    rows::{PAGE, Slot},
    shared::Data,
};

const LONG_STALL: Duration = Duration::from_millis(250);

pub(super) struct Build {
    /// The first slot that is still to be filed. Locked throughout a step, and before `data`.
    next: Mutex<Slot>,
    /// What came after the table did has been filed by the writer.
    end: Slot,
    pace: SharedPace,
}

impl Build {
    pub(super) fn up_to(end: Slot) -> Arc<Self> {
        let (next, pace) = Default::default();
        Arc::new(Self { next, end, pace })
    }
}

impl<K: Key, V: Send + Sync + 'static> Store<K, V> {
    /// Builds `index` if need be, letting other tasks run meanwhile. Await it before the first
    /// [`lookup`](Self::lookup) in a big store, which would otherwise hold the thread for the whole pass.
    ///
    /// Callers share the work, and dropping the future loses none of it.
    pub async fn build_index<I: Key>(&self, index: &Index<V, I>) {
        while let Some(build) = self.unfinished(index) {
            build.pace.step().await;
            if self.file_some(index, &build) {
                return;
            }
            // On a paused clock only the budget ends a slice, and a page is worth many of its steps.
            for _ in 0..LONG_STEP {
                consume_budget().await;
            }
        }
    }

    /// Takes one short step towards building `index`, and says whether it is built.
    // Hidden: for collections, whose work is not a future.
    #[doc(hidden)]
    pub fn build_some<I: Key>(&self, index: &Index<V, I>) -> bool {
        self.unfinished(index).is_none_or(|build| self.file_some(index, &build))
    }

    /// Whether `index` is built.
    // Hidden: it only saves the layers above some work.
    #[doc(hidden)]
    pub fn has_index<I: Key>(&self, index: &Index<V, I>) -> bool {
        Table::find(&self.0.shared.data.read().tables, index).is_some_and(|it| it.build.is_none())
    }

    pub(crate) fn build_at_once<I: Key>(&self, index: &Index<V, I>) {
        let start = Instant::now();
        while !self.build_some(index) {}
        let took = start.elapsed();
        if took > LONG_STALL && Handle::try_current().is_ok() {
            tracing::warn!(
                store = self.name(),
                index = index.name(),
                ?took,
                "a first lookup held its thread; if that is in a task, await `Store::build_index` before it"
            );
        }
    }

    /// Adds the table, if there is none.
    fn unfinished<I: Key>(&self, index: &Index<V, I>) -> Option<Arc<Build>> {
        if let Some(table) = Table::find(&self.0.shared.data.read().tables, index) {
            return table.build.clone();
        }
        let mut data = self.0.shared.data.write();
        if let Some(table) = Table::find(&data.tables, index) {
            return table.build.clone();
        }
        let build = Build::up_to(data.rows.end());
        // Also done here, so that tables cannot pile up in a store that is never written.
        let abandoned: Vec<_> = data.tables.extract_if(.., |table| table.is_abandoned()).collect();
        data.tables.push(Box::new(Table::new(index, build.clone())));
        drop(data);
        if !abandoned.is_empty() {
            crate::discard(abandoned, build.end as usize);
        }
        Some(build)
    }

    /// Files up to a page of entries, and says whether that was the last.
    fn file_some<I: Key>(&self, index: &Index<V, I>, build: &Build) -> bool {
        let mut next = build.next.lock();
        let (mut slot, mut found, mut pace) = (*next, Vec::new(), Pace::default());
        let end = build.end.min(slot.saturating_add(PAGE as Slot));
        while slot < end && !pace.is_due() {
            let row =
                self.0.shared.data.read().rows.at(slot).map(|it| (it.stamp, it.entry.clone()));
            found.extend(row.map(|(stamp, entry)| (slot, stamp, index.terms(&entry).into())));
            slot += 1;
        }

        let mut data = self.0.shared.data.write();
        let Data { rows, tables } = &mut *data;
        let table = Table::find_mut(tables, index).expect("a table stays while its index does");
        for (slot, stamp, terms) in &mut found {
            // If not, the writer has filed what took its place, or a compaction has moved it.
            if rows.at(*slot).is_some_and(|row| row.stamp == *stamp) {
                table.filing.set(*slot, terms);
            }
        }
        *next = slot;
        // A compaction may have put another build in its place.
        table.build.take_if(|current| ptr::eq(&**current, build) && slot == build.end);
        table.build.is_none()
    }
}

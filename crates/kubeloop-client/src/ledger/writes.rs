//! The writes to one kind, and when each is forgotten.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use kubeloop_core::ObjectKey;
use kubeloop_informer::Monitor;

use super::{Effect, Expectation, Tick, table::Table};

/// The most objects of one kind that are remembered.
pub(crate) const CAPACITY: usize = 4096;
/// How long a write is remembered in any case, for watches that the client has not come across yet.
const MIN_AGE: Duration = Duration::from_secs(60);
/// How long a write is remembered if some watch never shows it.
const MAX_AGE: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(super) struct Writes {
    /// `None` for a write to any number of objects.
    pub(super) in_flight: BTreeMap<Tick, Option<ObjectKey>>,
    pub(super) table: Table,
    /// Stands for all the expectations that were pushed out before every watch had seen them.
    pub(super) overflow: Option<Arc<Expectation>>,
    /// The informers that might be read from.
    pub(super) readers: Vec<Monitor>,
}

impl Writes {
    pub(super) fn add_reader(&mut self, reader: Monitor) {
        if !self.readers.contains(&reader) {
            self.readers.retain(Monitor::is_running);
            self.readers.push(reader);
        }
    }

    pub(super) fn expectation(
        &self,
        key: &ObjectKey,
    ) -> (Option<Arc<Expectation>>, Option<Arc<Expectation>>) {
        (self.table.get(key).cloned(), self.overflow.clone())
    }

    pub(super) fn record(&mut self, key: ObjectKey, effect: &Effect, began: Tick, tick: Tick) {
        let expected = Expectation::new(self.table.remove(&key).as_deref(), effect, began, tick);
        self.table.insert(key, expected);
        if self.table.len() > CAPACITY
            && let Some((key, oldest)) = self.table.remove_oldest()
            && !oldest.is_seen_by(&self.readers, &key)
        {
            self.forget(&oldest);
        }
    }

    /// Keeps what `expected` demands, but not of which object.
    pub(super) fn forget(&mut self, expected: &Expectation) {
        self.overflow = Some(Arc::new(expected.merged_into(self.overflow.as_deref())));
    }

    /// Forgets what is no longer needed.
    pub(super) fn sweep(&mut self) {
        self.readers.retain(Monitor::is_running);
        self.overflow.take_if(|expected| expected.at.elapsed() >= MAX_AGE);
        let old = self.table.oldest_first().take_while(|(_, it)| it.at.elapsed() >= MIN_AGE);
        let done =
            old.filter(|(key, it)| it.at.elapsed() >= MAX_AGE || it.is_seen_by(&self.readers, key));
        for key in Vec::from_iter(done.map(|(key, _)| key.clone())) {
            self.table.remove(&key);
        }
    }

    pub(super) fn is_used(&self) -> bool {
        self.len() > 0 || self.overflow.is_some() || !self.readers.is_empty()
    }

    pub(super) fn len(&self) -> usize {
        self.table.len() + self.in_flight.len()
    }
}

//! What the members of a join or a merge hold under each key, and what that comes to.

use std::{
    collections::{VecDeque, hash_map},
    mem,
    ops::ControlFlow,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use foldhash::HashMap;
use kubeloop_store::Entry;
use smallvec::SmallVec;

use crate::{
    Key, Value,
    absences::Leaving,
    cursor::Change,
    outlet::{Outlet, Writers},
    outputs::{Outputs, SameKey},
    registry::{Details, Outcome, RunReport, key_text},
    task::{Budget, release_spare},
};

/// A member's rank, and what it holds under some key.
pub(crate) type Holding<M, V> = (M, Entry<V>);

/// Makes one key's output. It never gets an empty slice.
pub(crate) type Function<M, K, V, Out> =
    Box<dyn Fn(&K, &[Holding<M, V>]) -> Option<Entry<Out>> + Send>;

pub(crate) struct Table<M, K, V, Out> {
    pub(super) name: Arc<str>,
    function: Function<M, K, V, Out>,
    rows: HashMap<K, Row<M, V, Out>>,
    /// The keys of the dirty rows, and some whose row has gone.
    dirty: VecDeque<K>,
    /// The keys with an output that have left a member's scope.
    leaving: Leaving<K>,
    outputs: SameKey<K, Out>,
    is_synced: bool,
}

struct Row<M, V, Out> {
    /// In member order.
    holdings: SmallVec<[Holding<M, V>; 1]>,
    output: Option<Entry<Out>>,
    dirty: bool,
    outcome: Outcome,
}

impl<M: Ord + Clone, K: Key, V: Value, Out: Value> Table<M, K, V, Out> {
    pub(crate) fn new(
        name: Arc<str>,
        outputs: SameKey<K, Out>,
        function: Function<M, K, V, Out>,
    ) -> Self {
        let (rows, dirty, leaving) = Default::default();
        Self { name, function, rows, dirty, leaving, outputs, is_synced: false }
    }

    /// Whether it has been published.
    pub(super) fn is_synced(&self) -> bool {
        self.is_synced
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &K> {
        self.rows.keys()
    }

    pub(super) fn set(&mut self, member: &M, (key, entry, departure): Change<K, V>) {
        let mut slot = match self.rows.entry(key) {
            hash_map::Entry::Occupied(slot) => slot,
            hash_map::Entry::Vacant(slot) => slot.insert_entry(Row {
                holdings: SmallVec::new(),
                output: None,
                dirty: false,
                outcome: Outcome::Waiting,
            }),
        };
        let place = slot.get().holdings.binary_search_by(|holding| holding.0.cmp(member));
        if let Some(departure) = departure.filter(|_| place.is_ok() && slot.get().output.is_some())
        {
            self.leaving.note(slot.key().clone(), departure);
        }
        let row = slot.get_mut();
        match (place, entry) {
            (Ok(at), Some(entry)) => row.holdings[at].1 = entry,
            (Ok(at), None) => _ = row.holdings.remove(at),
            (Err(at), Some(entry)) => row.holdings.insert(at, (member.clone(), entry)),
            (Err(_), None) => {}
        }
        // Nothing is kept of what came and went, since it may be long until the next publication.
        if row.holdings.is_empty() && row.output.is_none() {
            slot.remove();
            if self.dirty.len() > 2 * self.rows.len() + 64 {
                let dirty = self.rows.iter().filter(|(_, row)| row.dirty);
                self.dirty = dirty.map(|(key, _)| key.clone()).collect();
            }
        } else if !mem::replace(&mut row.dirty, true) {
            self.dirty.push_back(slot.key().clone());
        }
    }

    /// Recomputes the keys that have been set, and publishes the differences.
    pub(super) fn publish(
        &mut self,
        outlet: &Outlet<K, Out>,
        budget: &mut Budget,
    ) -> ControlFlow<()> {
        while let Some(key) = self.dirty.pop_front() {
            self.recompute(&key);
            budget.spend(Budget::HEAVY)?;
        }
        self.outputs.publish(outlet, budget)?;
        if !mem::replace(&mut self.is_synced, true) {
            outlet.mark_synced();
        }
        release_spare!(self.rows);
        release_spare!(self.dirty);
        ControlFlow::Continue(())
    }

    fn recompute(&mut self, key: &K) {
        let Some(row) = self.rows.get_mut(key).filter(|row| row.dirty) else { return };
        row.dirty = false;
        let departure = self.leaving.take(key);
        if row.holdings.is_empty() {
            self.outputs.set(key, &mut row.output, None, || departure);
            self.rows.remove(key);
            return;
        }
        match catch_unwind(AssertUnwindSafe(|| (self.function)(key, &row.holdings))) {
            Ok(output) => {
                row.outcome = Outcome::Done;
                self.outputs.set(key, &mut row.output, output, || departure);
            }
            Err(_) => {
                row.outcome = Outcome::Panicked;
                let collection = &*self.name;
                tracing::error!(
                    collection,
                    ?key,
                    "the function panicked; this key keeps its value"
                );
            }
        }
    }

    pub(super) fn details(&self) -> Details {
        let runs = self.rows.iter().map(|(key, row)| RunReport {
            input: key_text(key),
            outcome: row.outcome,
            outputs: SameKey::keys(key, &row.output),
            dependencies: Vec::new(),
        });
        Details { runs: runs.collect(), ..Details::default() }
    }
}

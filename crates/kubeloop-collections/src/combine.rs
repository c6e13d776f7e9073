//! Joins and merges: one output per key, from what the members hold under it.

use std::{
    collections::VecDeque,
    mem,
    ops::ControlFlow,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    task::Context,
};

use foldhash::HashMap;
use kubeloop_store::{Entry, Writer};
use smallvec::SmallVec;

use crate::{
    Key, Value,
    cursor::{Continuity, Cursor},
    outputs::{Outputs, SameKey},
    registry::{Details, Inspect, Outcome, RunReport, Sources, key_text},
    task::{Arrivals, Budget, Node, release_spare},
};

/// A member's position, and what it holds under some key.
pub(crate) type Holding<V> = (usize, Entry<V>);

pub(crate) struct Combine<K, V, Out, F> {
    name: Arc<str>,
    members: Vec<Cursor<K, V>>,
    function: F,
    rows: HashMap<K, Row<V, Out>>,
    dirty: VecDeque<K>,
    outputs: SameKey<K, Out>,
    started: bool,
    synced: bool,
}

struct Row<V, Out> {
    /// In member order.
    holdings: SmallVec<[Holding<V>; 1]>,
    output: Option<Entry<Out>>,
    dirty: bool,
    outcome: Outcome,
}

impl<K, V, Out, F> Combine<K, V, Out, F>
where
    K: Key,
    V: Value,
    Out: Value,
    F: Fn(&K, &[Holding<V>]) -> Option<Entry<Out>> + Send + 'static,
{
    /// `function` never gets an empty slice.
    pub(crate) fn new(
        name: Arc<str>,
        members: Vec<Cursor<K, V>>,
        outputs: SameKey<K, Out>,
        function: F,
    ) -> Self {
        let (rows, dirty) = Default::default();
        Self { name, members, function, rows, dirty, outputs, started: false, synced: false }
    }

    fn set(&mut self, member: usize, key: K, entry: Option<Entry<V>>) {
        let row = self.rows.entry(key.clone()).or_insert_with(|| Row {
            holdings: SmallVec::new(),
            output: None,
            dirty: false,
            outcome: Outcome::Waiting,
        });
        match (row.holdings.binary_search_by_key(&member, |holding| holding.0), entry) {
            (Ok(at), Some(entry)) => row.holdings[at].1 = entry,
            (Ok(at), None) => _ = row.holdings.remove(at),
            (Err(at), Some(entry)) => row.holdings.insert(at, (member, entry)),
            (Err(_), None) => {}
        }
        // Nothing is recomputed while a member is unsynced, which may be for ever.
        if !self.synced && row.holdings.is_empty() {
            self.rows.remove(&key);
        } else if self.synced && !mem::replace(&mut row.dirty, true) {
            self.dirty.push_back(key);
        }
    }

    fn recompute(&mut self, key: &K) {
        let row = self.rows.get_mut(key).expect("a dirty key has a row");
        row.dirty = false;
        if row.holdings.is_empty() {
            self.outputs.set(key, &mut row.output, None);
            self.rows.remove(key);
            return;
        }
        match catch_unwind(AssertUnwindSafe(|| (self.function)(key, &row.holdings))) {
            Ok(output) => {
                row.outcome = Outcome::Done;
                self.outputs.set(key, &mut row.output, output);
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
}

impl<K, V, Out, F> Node for Combine<K, V, Out, F>
where
    K: Key,
    V: Value,
    Out: Value,
    F: Fn(&K, &[Holding<V>]) -> Option<Entry<Out>> + Send + 'static,
{
    type Writers = Writer<K, Out>;

    fn take(&mut self, cx: &mut Context<'_>, arrivals: &mut Arrivals) {
        // Without members nothing ever arrives, but one round is needed to sync.
        arrivals.changes |= !mem::replace(&mut self.started, true);
        // At one instant, or a key that is on its way between two members could be seen in neither.
        let taken = Cursor::take_all(&mut self.members, cx, arrivals);
        if self.synced && self.members.iter().any(Cursor::is_lost) {
            // This round publishes nothing, and the next hears of the end again.
            arrivals.ended = None;
        }
        for (member, continuity) in taken.into_iter().enumerate() {
            if continuity == Continuity::Restarted {
                for key in self.members[member].vanished(self.rows.keys()) {
                    self.set(member, key, None);
                }
            }
        }
    }

    fn work(&mut self, budget: &mut Budget, writer: &Writer<K, Out>) -> ControlFlow<()> {
        for member in 0..self.members.len() {
            while let Some(change) = self.members[member].next() {
                self.set(member, change.key, change.new);
                budget.spend(Budget::LIGHT)?;
            }
        }
        if self.members.iter().any(Cursor::is_lost) {
            return ControlFlow::Continue(());
        }
        if !self.synced {
            if !self.members.iter().all(Cursor::is_synced) {
                return ControlFlow::Continue(());
            }
            self.synced = true;
            self.dirty = self.rows.keys().cloned().collect();
        }
        while let Some(key) = self.dirty.pop_front() {
            self.recompute(&key);
            budget.spend(Budget::HEAVY)?;
        }
        self.outputs.publish(writer, budget)?;
        writer.mark_synced();
        release_spare!(self.rows);
        release_spare!(self.dirty);
        ControlFlow::Continue(())
    }
}

impl<K: Key, V: Value, Out: Value, F: Send + 'static> Inspect for Combine<K, V, Out, F> {
    fn sources(&mut self) -> Sources {
        Sources {
            inputs: self.members.iter().map(Cursor::any_store).collect(),
            fetched: Vec::new(),
        }
    }

    fn details(&mut self, _: bool) -> Details {
        let runs = self.rows.iter().map(|(key, row)| RunReport {
            input: key_text(key),
            outcome: row.outcome,
            outputs: SameKey::keys(key, &row.output),
            dependencies: Vec::new(),
        });
        Details { runs: runs.collect(), ..Details::default() }
    }
}

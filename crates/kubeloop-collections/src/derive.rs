//! Runs a function for each value of one input, and again when the value or what it fetched changes.

use std::{
    collections::hash_map,
    mem,
    ops::ControlFlow,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    task::Context,
};

use foldhash::HashMap;
use kubeloop_store::{Entry, Store};
use slab::Slab;

use crate::{
    Fetch, Key, Value,
    cursor::{Continuity, Cursor, Intake},
    fetch::{Dirty, Links, Slot},
    outlet::Writers,
    outputs::Outputs,
    registry::{Details, Inspect, Outcome, RunReport, Sources, key_text},
    task::{Arrivals, Budget, Node, Progress, release_spare},
};

/// After this many times a run builds its own indexes, since it may be naming a new one each time.
const MAX_PUT_OFF: usize = 4;

pub(crate) struct Derive<K, V, O: Outputs<K>, F> {
    name: Arc<str>,
    cursor: Cursor<K, V>,
    /// The input is a placeholder that a singleton runs on, which dumps leave out.
    placeholder: bool,
    function: F,
    fetch: Fetch,
    slots: HashMap<K, Slot>,
    inputs: Slab<Input<K, V, O::Held>>,
    dirty: Dirty,
    /// The input whose run was put off until an index is built, and how often that has happened.
    put_off: Option<(Slot, usize)>,
    outputs: O,
    synced: bool,
}

struct Input<K, V, H> {
    key: K,
    /// As last delivered. It is the source's own entry, so a packed value stays packed.
    entry: Entry<V>,
    links: Links,
    held: H,
    has_result: bool,
    outcome: Outcome,
}

impl<K, V, O, F> Derive<K, V, O, F>
where
    K: Key,
    V: Value,
    O: Outputs<K>,
    F: Fn(&Fetch, &K, &Entry<V>) -> O::Result + Send + 'static,
{
    pub(crate) fn new(
        name: Arc<str>,
        intake: Intake,
        input: &Store<K, V>,
        outputs: O,
        function: F,
    ) -> Self {
        Self {
            name,
            cursor: Cursor::new(input, &intake),
            placeholder: false,
            function,
            fetch: Fetch::new(intake),
            slots: HashMap::default(),
            inputs: Slab::new(),
            dirty: Dirty::default(),
            put_off: None,
            outputs,
            synced: false,
        }
    }

    pub(crate) fn without_input(self) -> Self {
        Self { placeholder: true, ..self }
    }

    fn set(&mut self, key: K, entry: Entry<V>) {
        let slot = match self.slots.entry(key) {
            hash_map::Entry::Occupied(slot) => {
                self.inputs[*slot.get()].entry = entry;
                *slot.get()
            }
            hash_map::Entry::Vacant(vacant) => {
                let slot = self.inputs.insert(Input {
                    key: vacant.key().clone(),
                    entry,
                    links: Links::new(),
                    held: O::Held::default(),
                    has_result: false,
                    outcome: Outcome::Waiting,
                });
                *vacant.insert(slot)
            }
        };
        self.dirty.insert(slot);
    }

    fn remove(&mut self, key: &K) {
        let Some(slot) = self.slots.remove(key) else { return };
        let mut input = self.inputs.remove(slot);
        self.fetch.tracker().forget(&input.links);
        self.outputs.replace(slot, key, &mut input.held, O::Result::default());
    }

    /// Returns how many values the run fetched.
    fn run(&mut self, slot: Slot) -> usize {
        let Some(input) = self.inputs.get_mut(slot) else { return 0 };
        self.fetch.tracker().begin(slot, mem::take(&mut input.links));
        let call = || (self.function)(&self.fetch, &input.key, &input.entry);
        let result = catch_unwind(AssertUnwindSafe(call));
        // Whatever becomes of the result, only a change to what this run read can alter it.
        let run = self.fetch.tracker().finish();
        input.links = run.links;

        input.outcome = match &result {
            _ if run.blocked || self.fetch.builds().are_pending() => Outcome::Waiting,
            Err(_) => Outcome::Panicked,
            Ok(_) if run.discarded => Outcome::Discarded,
            Ok(_) => Outcome::Done,
        };
        match (input.outcome, result) {
            (Outcome::Discarded, Ok(result)) if input.has_result || O::is_empty(&result) => {}
            (Outcome::Done | Outcome::Discarded, Ok(result)) => {
                input.has_result = true;
                self.outputs.replace(slot, &input.key, &mut input.held, result);
            }
            (Outcome::Panicked, _) => tracing::error!(
                collection = &*self.name,
                input = ?input.key,
                "the function panicked; this input keeps its previous outputs"
            ),
            _ => {}
        }
        run.fetched
    }

    /// Runs the inputs that this round concerns, unless or until something that they read is behind.
    fn run_dirty(&mut self, budget: &mut Budget) -> ControlFlow<(), Progress> {
        'catch_up: loop {
            self.fetch.tracker().invalidate(&mut self.dirty, budget)?;
            if self.cursor.is_behind() || self.fetch.tracker().is_behind() {
                return ControlFlow::Continue(Progress::Behind);
            }
            loop {
                self.fetch.builds().finish(budget)?;
                let next = self.put_off.take().or_else(|| Some((self.dirty.pop()?, 0)));
                let Some((slot, times)) = next else {
                    return ControlFlow::Continue(Progress::Done);
                };
                self.fetch.builds().may_put_off = times < MAX_PUT_OFF;
                let fetched = self.run(slot);
                self.fetch.builds().end_run();
                self.put_off = self.fetch.builds().are_pending().then_some((slot, times + 1));
                // A run that waits anyway is repeated when it has what it waits for.
                self.put_off.take_if(|_| self.fetch.tracker().has_met_behind());
                budget.spend(Budget::HEAVY * (1 + fetched))?;
                if self.fetch.tracker().has_met_behind() {
                    continue 'catch_up;
                }
            }
        }
    }
}

impl<K, V, O, F> Node for Derive<K, V, O, F>
where
    K: Key,
    V: Value,
    O: Outputs<K>,
    F: Fn(&Fetch, &K, &Entry<V>) -> O::Result + Send + 'static,
{
    type Writers = O::Writers;

    fn take(&mut self, cx: &mut Context<'_>, arrivals: &mut Arrivals) {
        if self.cursor.take(cx, arrivals) == Continuity::Restarted {
            for key in self.cursor.vanished(self.slots.keys()) {
                self.remove(&key);
            }
        }
        self.fetch.tracker().take(cx, arrivals, &mut self.dirty);
    }

    fn work(&mut self, budget: &mut Budget, writers: &O::Writers) -> ControlFlow<(), Progress> {
        while let Some((key, entry)) = self.cursor.next() {
            match entry {
                Some(entry) => self.set(key, entry),
                None => self.remove(&key),
            }
            budget.spend(Budget::LIGHT)?;
        }
        if !self.cursor.is_synced() {
            let is_behind = self.cursor.is_behind();
            return ControlFlow::Continue(if is_behind {
                Progress::Behind
            } else {
                Progress::Waiting
            });
        }
        let progress = self.run_dirty(budget)?;
        self.outputs.publish(writers, budget)?;
        self.fetch.tracker().sweep();
        release_spare!(self.slots);
        if self.inputs.is_empty() {
            (self.inputs, self.dirty) = Default::default();
        }
        if progress == Progress::Behind {
            return ControlFlow::Continue(progress);
        } else if self.fetch.tracker().is_waiting() {
            return ControlFlow::Continue(Progress::Waiting);
        }
        if !mem::replace(&mut self.synced, true) {
            writers.mark_synced();
        }
        ControlFlow::Continue(Progress::Done)
    }
}

impl<K: Key, V: Value, O: Outputs<K>, F: Send + 'static> Inspect for Derive<K, V, O, F> {
    fn sources(&mut self) -> Sources {
        let inputs = Vec::from_iter((!self.placeholder).then(|| self.cursor.any_store()));
        Sources { inputs, fetched: self.fetch.tracker().stores() }
    }

    fn details(&mut self, values: bool) -> Details {
        let tracker = self.fetch.tracker();
        let runs = self.inputs.iter().map(|(_, input)| RunReport {
            input: key_text(&input.key),
            outcome: input.outcome,
            outputs: O::keys(&input.key, &input.held),
            dependencies: tracker.describe(&input.links, values),
        });
        let runs = runs.collect();
        Details { runs, duplicates: self.outputs.duplicates(), index_entries: tracker.filed() }
    }
}

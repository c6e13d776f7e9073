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
    absences::{Departure, Outside},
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
    outside: Option<Outside<K>>,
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

/// What a run means for the rest of its round.
#[derive(Default)]
struct Ran {
    /// How many values it fetched.
    fetched: usize,
    /// It waits for a store.
    is_blocked: bool,
    /// It may have missed a value whose departure only the next round will tell of.
    is_early: bool,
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
            outside: input.scope(),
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

    fn remove(&mut self, key: &K, departure: Option<Departure>) {
        let Some(slot) = self.slots.remove(key) else { return };
        let mut input = self.inputs.remove(slot);
        self.fetch.tracker().forget(&input.links);
        self.dirty.take_has_left(slot);
        let why = || departure.clone();
        self.outputs.replace(slot, key, &mut input.held, O::Result::default(), &why);
    }

    fn run(&mut self, slot: Slot) -> Ran {
        let Some(input) = self.inputs.get_mut(slot) else { return Ran::default() };
        self.fetch.tracker().begin(slot, mem::take(&mut input.links));
        let call = || (self.function)(&self.fetch, &input.key, &input.entry);
        let result = catch_unwind(AssertUnwindSafe(call));
        // Whatever becomes of the result, only a change to what this run read can alter it.
        let run = self.fetch.tracker().finish();
        input.links = run.links;

        let is_early = input.has_result && self.fetch.tracker().awaits_departures();
        input.outcome = match &result {
            _ if run.blocked || is_early || self.fetch.builds().are_pending() => Outcome::Waiting,
            Err(_) => Outcome::Panicked,
            Ok(_) if run.discarded => Outcome::Discarded,
            Ok(_) => Outcome::Done,
        };
        match (input.outcome, result) {
            (Outcome::Discarded, Ok(result)) if input.has_result || O::is_empty(&result) => {}
            (Outcome::Done | Outcome::Discarded, Ok(result)) => {
                input.has_result = true;
                let (key, has_left) = (&input.key, self.dirty.take_has_left(slot));
                // The stores of one namespace are emptied in any order, so the input may be next.
                let why = || {
                    (has_left || self.outside.as_ref().is_some_and(|is_outside| is_outside(key)))
                        .then(|| self.cursor.departures().until_deleted(key))
                };
                self.outputs.replace(slot, key, &mut input.held, result, &why);
            }
            (Outcome::Panicked, _) => tracing::error!(
                collection = &*self.name,
                input = ?input.key,
                "the function panicked; this input keeps its previous outputs"
            ),
            _ => {}
        }
        Ran { fetched: run.fetched, is_blocked: run.blocked, is_early }
    }

    /// Runs the inputs that this round concerns, unless or until something that they read is behind.
    /// It is [`Progress::Waiting`] if the round must go on into the next, with nothing published.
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
                let Ran { fetched, is_blocked, is_early } = self.run(slot);
                self.fetch.builds().end_run();
                self.put_off = self.fetch.builds().are_pending().then_some((slot, times + 1));
                // A run that waits anyway is repeated when it has what it waits for.
                self.put_off.take_if(|_| is_blocked && self.fetch.tracker().has_met_behind());
                if is_early {
                    self.dirty.insert(slot);
                    return ControlFlow::Continue(Progress::Waiting);
                }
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
            for (key, departure) in self.cursor.vanished(self.slots.keys()) {
                self.remove(&key, departure);
            }
        }
        self.fetch.tracker().take(cx, arrivals, &mut self.dirty);
    }

    fn work(&mut self, budget: &mut Budget, writers: &O::Writers) -> ControlFlow<(), Progress> {
        while let Some((key, entry, departure)) = self.cursor.next() {
            let cost = if departure.is_some() { Budget::HEAVY } else { Budget::LIGHT };
            match entry {
                Some(entry) => self.set(key, entry),
                None => self.remove(&key, departure),
            }
            budget.spend(cost)?;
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
        if progress == Progress::Waiting {
            return ControlFlow::Continue(progress);
        }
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

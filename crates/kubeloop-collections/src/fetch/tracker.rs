//! The dependencies of all the runs of one collection.

use std::{any::Any, collections::VecDeque, mem, ops::ControlFlow, sync::Arc, task::Context};

use foldhash::HashSet;
use kubeloop_store::Store;
use serde_json::Value as Json;
use slab::Slab;
use smallvec::SmallVec;

use super::{
    filter::Filter,
    watch::{AnyWatch, Interest, Place, Watch},
};
use crate::{
    Key, Value,
    cursor::Intake,
    registry::AnyStore,
    task::{Arrivals, Budget},
};

/// A number for one input. It is reused once that input is gone.
pub(crate) type Slot = usize;

/// One input's dependencies, in the order that its latest run fetched them.
pub(crate) type Links = SmallVec<[Link; 1]>;

#[derive(Clone, Copy)]
pub(crate) struct Link {
    watch: usize,
    dependency: usize,
}

pub(crate) struct Tracker {
    intake: Intake,
    /// Each with the ID of its store.
    watches: Slab<(u64, Box<dyn AnyWatch>)>,
    run: Recording,
    /// Since changes were last matched, a run has begun to watch something that is behind.
    has_met_behind: bool,
}

/// What the run in progress has done.
#[derive(Default)]
pub(crate) struct Recording {
    owner: Slot,
    /// The first `recorded` are this run's, and the rest are left from the run before.
    pub(crate) links: Links,
    recorded: usize,
    /// It fetched from a store that has not synced.
    pub(crate) blocked: bool,
    pub(crate) discarded: bool,
    /// How many candidates its fetches had.
    pub(crate) fetched: usize,
}

impl Tracker {
    pub(super) fn new(intake: Intake) -> Self {
        Self { intake, watches: Slab::new(), run: Recording::default(), has_met_behind: false }
    }

    pub(crate) fn begin(&mut self, owner: Slot, links: Links) {
        self.run = Recording { owner, links, ..Recording::default() };
    }

    pub(crate) fn finish(&mut self) -> Recording {
        let mut run = mem::take(&mut self.run);
        self.forget(&run.links[run.recorded..]);
        run.links.truncate(run.recorded);
        run
    }

    pub(crate) fn forget(&mut self, links: &[Link]) {
        for link in links {
            self.watches[link.watch].1.remove(link.dependency);
        }
    }

    pub(super) fn discard(&mut self) {
        self.run.discarded = true;
    }

    /// Subscribes to `store` if need be. Returns the watch's number, and whether it may be read.
    pub(super) fn watch<K: Key, V: Value>(&mut self, store: &Store<K, V>) -> (usize, bool) {
        let known = self.watches.iter().find(|(_, (id, _))| *id == store.id()).map(|(at, _)| at);
        let at = known.unwrap_or_else(|| {
            let watch = Watch::new(store, &self.intake);
            self.has_met_behind |= watch.is_behind();
            self.watches.insert((store.id(), Box::new(watch)))
        });
        (at, self.watches[at].1.is_synced())
    }

    pub(super) fn typed<K: Key, V: Value>(&mut self, watch: usize) -> &mut Watch<K, V> {
        let watch: &mut dyn Any = &mut *self.watches[watch].1;
        watch.downcast_mut().expect("a store's ID determines its types")
    }

    pub(super) fn record<K: Key, V: Value>(
        &mut self,
        watch: usize,
        place: Place<K, V>,
        filter: Option<Arc<Filter<V>>>,
        interest: Interest<V>,
        candidates: usize,
    ) {
        let (owner, at) = (self.run.owner, self.run.recorded);
        let previous = self.run.links.get(at).copied();
        let reusable = previous.filter(|link| link.watch == watch).map(|link| link.dependency);
        let typed = self.typed(watch);
        let link = Link { watch, dependency: typed.put(reusable, owner, place, filter, interest) };
        self.run.blocked |= !typed.is_synced();
        match previous {
            Some(previous) => {
                self.run.links[at] = link;
                if reusable.is_none() {
                    self.forget(&[previous]);
                }
            }
            None => self.run.links.push(link),
        }
        self.run.recorded += 1;
        self.run.fetched += candidates;
    }

    pub(crate) fn take(
        &mut self,
        cx: &mut Context<'_>,
        arrivals: &mut Arrivals,
        dirty: &mut Dirty,
    ) {
        self.watches.iter_mut().for_each(|(_, (_, watch))| watch.take(cx, arrivals, dirty));
    }

    /// Marks the runs that this round's changes concern.
    pub(crate) fn invalidate(&mut self, dirty: &mut Dirty, budget: &mut Budget) -> ControlFlow<()> {
        self.has_met_behind = false;
        self.watches.iter_mut().try_for_each(|(_, (_, watch))| watch.invalidate(dirty, budget))
    }

    /// Unsubscribes from the stores that no run depends on any more.
    pub(crate) fn sweep(&mut self) {
        self.watches.retain(|_, (_, watch)| watch.sweep());
    }

    /// Whether a run waits for a store to sync.
    pub(crate) fn is_waiting(&self) -> bool {
        self.watches.iter().any(|(_, (_, watch))| !watch.is_synced())
    }

    /// Whether a run depends on something that has not reached its graph's round.
    pub(crate) fn is_behind(&mut self) -> bool {
        if self.intake.graph.is_none() {
            return false;
        }
        // One that no run depends on is no reason to wait, and must not be read as it is.
        self.watches.retain(|_, (_, watch)| !watch.is_behind() || watch.sweep());
        self.watches.iter().any(|(_, (_, watch))| watch.is_behind())
    }

    /// Whether something has left a store since this round took that store's changes.
    pub(crate) fn awaits_departures(&self) -> bool {
        self.watches.iter().any(|(_, (_, watch))| watch.awaits_departures())
    }

    pub(crate) fn has_met_behind(&self) -> bool {
        self.has_met_behind
    }

    pub(crate) fn stores(&self) -> Vec<Box<dyn AnyStore>> {
        self.watches.iter().map(|(_, (_, watch))| watch.store()).collect()
    }

    pub(crate) fn describe(&self, links: &[Link], values: bool) -> Vec<Json> {
        let describe = |link: &Link| self.watches[link.watch].1.describe(link.dependency, values);
        links.iter().map(describe).collect()
    }

    pub(crate) fn filed(&self) -> usize {
        self.watches.iter().map(|(_, (_, watch))| watch.filed()).sum()
    }
}

/// The inputs that are due to run, each once, in the order that they became so.
#[derive(Default)]
pub(crate) struct Dirty {
    queue: VecDeque<Slot>,
    queued: Vec<bool>,
    /// The inputs that fetched something which has left, until a run's result is used.
    has_left: HashSet<Slot>,
}

impl Dirty {
    pub(crate) fn contains(&self, slot: Slot) -> bool {
        self.queued.get(slot) == Some(&true)
    }

    pub(crate) fn insert(&mut self, slot: Slot) {
        if slot >= self.queued.len() {
            self.queued.resize(slot + 1, false);
        }
        if !mem::replace(&mut self.queued[slot], true) {
            self.queue.push_back(slot);
        }
    }

    /// Like [`insert`](Self::insert), because a fetched value is removed or changed. `has_left` if it
    /// may be out of scope.
    pub(super) fn invalidate(&mut self, slot: Slot, has_left: bool) {
        self.insert(slot);
        if has_left {
            self.has_left.insert(slot);
        }
    }

    /// Whether something that `slot` fetched has left since the last call.
    pub(crate) fn take_has_left(&mut self, slot: Slot) -> bool {
        !self.has_left.is_empty() && self.has_left.remove(&slot)
    }

    pub(crate) fn pop(&mut self) -> Option<Slot> {
        let slot = self.queue.pop_front()?;
        self.queued[slot] = false;
        Some(slot)
    }
}

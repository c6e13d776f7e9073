//! Everything behind the queue's lock: which keys exist, and what each is waiting for.

use std::{mem, ops::Range};

use hashbrown::{HashTable, hash_table};
use slab::Slab;
use tokio::time::Instant;

use crate::{
    Key, Slot,
    causes::CauseTable,
    metrics::Metrics,
    options::Request,
    order::Order,
    queue::Standing,
    tenants::TenantId,
    timers::{Timer, Timers},
    waiters::{Waiters, Wakeups},
};

/// A queue that has emptied gives back its memory if it has room for more keys than this.
const KEPT_CAPACITY: usize = 4096;

/// In a large index each removal waits for memory. Made together, the waits overlap.
const REMOVAL_BATCH: usize = 32;

pub(crate) struct State<K> {
    /// An entry exists exactly while it is wanted, held or delayed.
    entries: Slab<Entry<K>>,
    /// Repeats each entry's hash, so that growing the table reads no entry.
    index: HashTable<(u32, Slot)>,
    /// What is still in `index` of entries that have gone. Their slots may be in use again.
    removed: Vec<(u32, Slot)>,
    /// The entries that are wanted and not held.
    ready: Order,
    timers: Timers,
    pub(crate) waiters: Waiters,
    pub(crate) metrics: Option<Box<Metrics>>,
    pub(crate) causes: Option<Box<CauseTable>>,
    pub(crate) has_handed_out: bool,
    held: usize,
    shut_down: bool,
}

struct Entry<K> {
    key: K,
    hash: u32,
    /// The adds since the last hand-out, merged. Meaningful only while `wanted`.
    request: Request,
    wanted: bool,
    held: bool,
    delayed: bool,
}

/// What is worked out from a key before the lock is taken.
#[derive(Clone, Copy)]
pub(crate) struct Digest {
    pub(crate) hash: u32,
    /// Zero in a queue without tenants.
    pub(crate) tenant: TenantId,
}

/// Spreads a stored hash over both ends of the word, since the table uses the top and the bottom bits.
#[inline]
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl<K> State<K> {
    pub(crate) fn new(ready: Order, metrics: Option<Box<Metrics>>) -> Self {
        Self {
            entries: Slab::new(),
            index: HashTable::new(),
            removed: Vec::new(),
            ready,
            timers: Timers::default(),
            waiters: Waiters::default(),
            metrics,
            causes: None,
            has_handed_out: false,
            held: 0,
            shut_down: false,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.ready.len()
    }

    pub(crate) fn held(&self) -> usize {
        self.held
    }

    pub(crate) fn is_shut_down(&self) -> bool {
        self.shut_down
    }

    /// Whether it is shut down, and no key is waiting for its tenant's claims to end. Then nobody waits.
    #[inline]
    pub(crate) fn ends_waits(&self) -> bool {
        self.shut_down && self.ready.claimable() == self.ready.len()
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.timers.earliest()
    }

    pub(crate) fn timer(&self, slot: Slot) -> Option<&Timer> {
        self.timers.get(slot)
    }

    /// Turns due timers into adds. Doing so before every operation keeps the order exact without a timer task.
    #[inline]
    pub(crate) fn fire_due_timers(&mut self) {
        if self.timers.is_empty() {
            return;
        }
        let now = Instant::now();
        while let Some((slot, timer)) = self.timers.pop_due(now) {
            self.entries[slot as usize].delayed = false;
            self.want(slot, timer.request, Some(timer.deadline));
        }
    }

    /// Picks the waiters that must look again, given what is ready and what is due next.
    #[inline]
    pub(crate) fn rouse_waiters(&mut self, wakeups: &mut Wakeups) {
        if self.waiters.any_parked() {
            let wanted = if self.ends_waits() { usize::MAX } else { self.ready.claimable() };
            self.waiters.rouse(wanted, self.timers.earliest(), wakeups);
        }
    }

    fn want(&mut self, slot: Slot, request: Request, since: Option<Instant>) {
        if let Some(causes) = &mut self.causes {
            causes.added(slot, request.trigger.as_ref());
        }
        let entry = &mut self.entries[slot as usize];
        let yields = request.yields_to_retry && (!entry.wanted || entry.request.yields_to_retry);
        if !entry.wanted {
            if !entry.held {
                self.ready.push(slot, request.priority);
            }
            if let Some(metrics) = &mut self.metrics {
                metrics.added(slot, request.priority, since);
            }
            entry.wanted = true;
            entry.request = request;
        } else if request.priority > entry.request.priority {
            if !entry.held {
                self.ready.promote(slot, request.priority);
            }
            if let Some(metrics) = &mut self.metrics {
                metrics.promoted(entry.request.priority, request.priority);
            }
            entry.request = request;
        }
        entry.request.yields_to_retry = yields;
    }

    /// Ends a claim. Returns the key if the queue is finished with it, to be dropped outside the lock.
    pub(crate) fn release(&mut self, slot: Slot) -> Option<K> {
        let entry = &mut self.entries[slot as usize];
        entry.held = false;
        self.held -= 1;
        if entry.wanted {
            self.ready.push(slot, entry.request.priority);
        }
        self.ready.release(slot);
        if let Some(metrics) = &mut self.metrics {
            metrics.released(slot);
        }
        self.remove_if_unused(slot)
    }

    /// Removes the timer of a slot that is held.
    pub(crate) fn cancel_timer(&mut self, slot: Slot) -> Option<Timer> {
        mem::take(&mut self.entries[slot as usize].delayed).then(|| self.timers.remove(slot))?
    }

    pub(crate) fn shut_down(&mut self) {
        self.shut_down = true;
        for slot in mem::take(&mut self.timers).into_slots() {
            self.entries[slot as usize].delayed = false;
            self.remove_if_unused(slot);
        }
    }

    fn remove_if_unused(&mut self, slot: Slot) -> Option<K> {
        let entry = &self.entries[slot as usize];
        if entry.wanted || entry.held || entry.delayed {
            return None;
        }
        let Entry { key, hash, .. } = self.entries.remove(slot as usize);
        if let Some(causes) = &mut self.causes {
            causes.removed(slot);
        }
        self.removed.push((hash, slot));
        if self.removed.len() >= REMOVAL_BATCH || self.entries.len() < REMOVAL_BATCH {
            self.unindex_removed();
        }
        if self.entries.is_empty() && self.entries.capacity() > KEPT_CAPACITY {
            self.shrink();
        }
        Some(key)
    }

    fn unindex_removed(&mut self) {
        for gone in self.removed.drain(..) {
            let found = self.index.find_entry(widen(gone.0), |other| *other == gone);
            found.expect("every entry is indexed").remove();
        }
    }

    #[cold]
    fn shrink(&mut self) {
        self.entries = Slab::new();
        self.index = HashTable::new();
        self.timers = Timers::default();
        self.ready.shrink();
        if let Some(causes) = &mut self.causes {
            **causes = CauseTable::default();
        }
        if let Some(metrics) = &mut self.metrics {
            metrics.shrink();
        }
    }

    /// How many keys are remembered, and how many there is room for.
    #[cfg(test)]
    pub(crate) fn footprint(&self) -> (usize, usize) {
        assert_eq!(self.entries.len() + self.removed.len(), self.index.len());
        (self.entries.len(), self.entries.capacity())
    }

    #[cfg(test)]
    pub(crate) fn active_tenants(&self) -> usize {
        match &self.ready {
            Order::Plain(_) => 0,
            Order::InTurns(tenants) => tenants.active(),
        }
    }
}

impl<K: Key> State<K> {
    /// Of the keys in these slots; `None` if no slot from the first of them on can be in use.
    pub(crate) fn standings(&self, slots: Range<usize>) -> Option<Vec<(K, Standing)>> {
        let standing = |slot, entry: &Entry<K>| match self.timer(slot as Slot) {
            _ if entry.held => Some(Standing::Held),
            _ if entry.wanted => Some(Standing::Ready),
            timer => timer.map(|it| Standing::Delayed { until: it.deadline, is_retry: it.charged }),
        };
        let slots = slots.start..slots.end.min(self.entries.capacity());
        let entries = slots.clone().filter_map(|slot| Some((slot, self.entries.get(slot)?)));
        let found = entries.filter_map(|(slot, it)| Some((it.key.clone(), standing(slot, it)?)));
        (!slots.is_empty()).then(|| found.collect())
    }

    pub(crate) fn fire_timers(&mut self, retries_only: bool) -> usize {
        let is_meant =
            |&slot: &Slot| self.timer(slot).is_some_and(|it| it.charged || !retries_only);
        let slots =
            Vec::from_iter(self.entries.iter().map(|(slot, _)| slot as Slot).filter(is_meant));
        for &slot in &slots {
            if let Some(timer) = self.cancel_timer(slot) {
                self.want(slot, timer.request, None);
            }
        }
        slots.len()
    }

    pub(crate) fn add(&mut self, digest: Digest, key: K, request: Request) {
        if !self.shut_down {
            let slot = self.slot_for(digest, key);
            if !(request.yields_to_retry && self.timer(slot).is_some_and(|timer| timer.charged)) {
                self.want(slot, request, None);
            }
        }
    }

    pub(crate) fn add_later(&mut self, digest: Digest, key: K, timer: Timer) {
        if !self.shut_down {
            let slot = self.slot_for(digest, key);
            let entry = &mut self.entries[slot as usize];
            let yields =
                timer.charged && entry.held && entry.wanted && entry.request.yields_to_retry;
            entry.wanted &= !yields;
            entry.delayed = true;
            self.timers.set(slot, timer);
            if let Some(causes) = self.causes.as_mut().filter(|_| yields) {
                causes.withdrawn(slot);
            }
            if let Some(metrics) = &mut self.metrics {
                if yields {
                    metrics.withdrawn(entry.request.priority);
                }
                metrics.delayed();
            }
        }
    }

    pub(crate) fn take(&mut self) -> Option<(Slot, K, Request)> {
        let slot = self.ready.pop()?;
        let entry = &mut self.entries[slot as usize];
        let key = entry.key.clone();
        entry.wanted = false;
        entry.held = true;
        self.held += 1;
        self.has_handed_out = true;
        if let Some(causes) = &mut self.causes {
            causes.taken(slot);
        }
        if let Some(metrics) = &mut self.metrics {
            metrics.taken(slot, entry.request.priority);
        }
        Some((slot, key, mem::take(&mut entry.request)))
    }

    fn slot_for(&mut self, Digest { hash, tenant }: Digest, key: K) -> Slot {
        let is_key = |&(other, slot): &(u32, Slot)| {
            other == hash && self.entries.get(slot as usize).is_some_and(|it| it.key == key)
        };
        match self.index.entry(widen(hash), is_key, |&(hash, _)| widen(hash)) {
            hash_table::Entry::Occupied(found) => found.get().1,
            hash_table::Entry::Vacant(vacant) => {
                assert!(
                    self.entries.len() < Slot::MAX as usize,
                    "a queue holds fewer than 2^32 keys"
                );
                let request = Request::default();
                let entry =
                    Entry { key, hash, request, wanted: false, held: false, delayed: false };
                let slot = self.entries.insert(entry) as Slot;
                vacant.insert((hash, slot));
                self.ready.assign(slot, tenant);
                slot
            }
        }
    }
}

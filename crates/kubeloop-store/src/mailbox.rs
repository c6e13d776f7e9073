//! One subscriber's backlog.

use std::{
    marker, mem,
    num::NonZeroUsize,
    task::{Poll, Waker},
};

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::{
    Batch, Ended, Key, SubscribeOptions, backlog::Backlog, commit::Delivery, notice::Delta,
    rows::Rows,
};

/// An empty backlog gives back its buffer if that has room for more than this many changes.
const IDLE_CAPACITY: usize = 256;

pub(crate) struct Mailbox<K, V>(Mutex<State<K, V>>);

struct State<K, V> {
    changes: Backlog<K, V>,
    /// If only keys are wanted, those that are waiting, each with whether all its changes were routine.
    keys: Option<HashMap<K, bool>>,
    sync: Sync,
    /// Delivered after everything else. Once set, nothing is accepted.
    ended: Option<Ended>,
    limit: usize,
    /// The largest single delivery so far. It is allowed on top of `limit`, so that no
    /// replay, relist or resync of a huge store ends a healthy subscriber.
    allowance: usize,
    byte_limit: u64,
    /// The same for `byte_limit`, or the most that the store has weighed: it costs that to start over.
    byte_allowance: u64,
    waker: Option<Waker>,
    /// The subscriber has taken a batch, and has not yet come back to wait for the next.
    is_at_work: bool,
    /// The store's count of departures when the subscriber last had all its changes.
    departures_taken: u64,
    departures_waiting: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Sync {
    NotYet,
    /// Due once this many of the waiting changes have been taken.
    After(usize),
    Delivered,
}

pub(crate) enum Taken<K, V> {
    Change(K, Delta<V>),
    Synced,
    Ended(Ended),
}

impl<K: Key, V: Send + marker::Sync + 'static> Mailbox<K, V> {
    pub(crate) fn new(replay: Backlog<K, V>, options: &SubscribeOptions, departures: u64) -> Self {
        let (limit, byte_limit) = options.limits();
        Self(Mutex::new(State {
            allowance: replay.len(),
            changes: replay,
            keys: options.keys_only.then(HashMap::default),
            sync: Sync::NotYet,
            ended: None,
            limit,
            byte_limit,
            byte_allowance: 0,
            waker: None,
            is_at_work: false,
            departures_taken: departures,
            departures_waiting: 0,
        }))
    }

    /// Returns whether the mailbox is still open. A backlog past a limit
    /// moves to `discarded`, for the caller to drop once it holds no lock.
    pub(crate) fn deliver(
        &self,
        delivery: &Delivery<K, V>,
        stored: &Rows<K, V>,
        discarded: &mut Vec<Backlog<K, V>>,
    ) -> bool {
        self.update(|state| {
            if state.ended.is_some() {
                return false;
            }
            let before = state.changes.len();
            state.accept(delivery);
            state.departures_waiting += u64::from(delivery.has_departure);
            // A resync comes in steps, which count as one write to the whole store.
            let resync = if delivery.touches == delivery.len { stored.len() } else { 0 };
            state.allowance = state.allowance.max(delivery.len).max(resync);
            state.byte_allowance = state.byte_allowance.max(delivery.weight).max(stored.weight());
            let limit = if state.changes.len() > state.limit.saturating_add(state.allowance) {
                state.limit
            } else if state.changes.weight() > state.byte_limit.saturating_add(state.byte_allowance)
            {
                before
            } else {
                return true;
            };
            state.ended = Some(Ended::Lagged { limit });
            if let Sync::After(1..) = state.sync {
                state.sync = Sync::NotYet;
            }
            (state.keys, state.departures_waiting) = (None, 0);
            discarded.push(state.changes.take(usize::MAX));
            false
        })
    }
}

impl<K: Key, V: Send + marker::Sync + 'static> State<K, V> {
    fn accept(&mut self, delivery: &Delivery<K, V>) {
        for run in &delivery.runs {
            // An entry is weighed by the change that replaces it, unless that leaves only a key.
            let kept = if self.keys.is_some() { run.kept } else { 0 };
            self.changes.push_run(&run.changes, run.weight + kept);
        }
        for (key, delta, weight) in &delivery.rest {
            let Some(waiting) = &mut self.keys else {
                self.changes.push(key.clone(), delta.clone(), *weight);
                continue;
            };
            let is_routine = delta.is_routine();
            if waiting.get(key).is_none_or(|was_routine| *was_routine && !is_routine) {
                waiting.insert(key.clone(), is_routine);
                self.changes.push_key(key.clone(), is_routine);
            }
        }
    }
}

impl<K, V> Mailbox<K, V> {
    pub(crate) fn backlog(&self) -> usize {
        self.0.lock().changes.len()
    }

    pub(crate) fn departures_taken(&self) -> u64 {
        self.0.lock().departures_taken
    }

    pub(crate) fn is_delivering(&self) -> bool {
        let state = self.0.lock();
        state.is_at_work || state.changes.len() > 0
    }

    /// Whether the subscriber has already taken the notice of sync.
    pub(crate) fn has_delivered_sync(&self) -> bool {
        self.0.lock().sync == Sync::Delivered
    }

    pub(crate) fn mark_synced(&self) {
        self.update(|state| {
            if state.sync == Sync::NotYet && state.ended.is_none() {
                state.sync = Sync::After(state.changes.len());
            }
        });
    }

    /// A revocation is noticed late, and often stops the producer, so it takes the place of a stop.
    pub(crate) fn end(&self, reason: Ended) {
        self.update(|state| {
            if matches!(state.ended, None | Some(Ended::Stopped)) {
                state.ended = Some(reason);
            }
        });
    }

    fn update<R>(&self, change: impl FnOnce(&mut State<K, V>) -> R) -> R {
        let mut state = self.0.lock();
        let result = change(&mut state);
        let waker = state.waker.take();
        drop(state);
        if let Some(waker) = waker {
            waker.wake();
        }
        result
    }

    pub(crate) fn take_one(&self, waker: &Waker) -> Poll<Taken<K, V>> {
        let mut spent = Vec::new();
        let mut state = self.0.lock();
        match &mut state.sync {
            Sync::After(0) => {
                state.sync = Sync::Delivered;
                return Poll::Ready(Taken::Synced);
            }
            Sync::After(left) => *left -= 1,
            Sync::NotYet | Sync::Delivered => {}
        }
        match state.changes.pop(&mut spent) {
            Some((key, delta)) => Poll::Ready(Taken::Change(key, delta)),
            None => state.idle(Some(waker)).map(Taken::Ended),
        }
    }

    pub(crate) fn take_batch(
        &self,
        limit: NonZeroUsize,
        waker: Option<&Waker>,
    ) -> Poll<Result<Batch<K, V>, Ended>> {
        self.0.lock().take_batch(limit, waker)
    }

    /// Takes from several distinct mailboxes at one instant. Nothing else locks two at once, and
    /// only its subscriber takes from a mailbox, so the order of the locks does not matter.
    pub(crate) fn take_batches<'a>(
        mailboxes: impl Iterator<Item = (&'a Self, NonZeroUsize)>,
        waker: &Waker,
    ) -> Vec<Poll<Result<Batch<K, V>, Ended>>>
    where
        Self: 'a,
    {
        let locked = Vec::from_iter(mailboxes.map(|(mailbox, limit)| (mailbox.0.lock(), limit)));
        locked.into_iter().map(|(mut state, limit)| state.take_batch(limit, Some(waker))).collect()
    }
}

impl<K, V> State<K, V> {
    fn take_batch(
        &mut self,
        limit: NonZeroUsize,
        waker: Option<&Waker>,
    ) -> Poll<Result<Batch<K, V>, Ended>> {
        let limit = limit.get();
        if let Sync::After(left) = self.sync {
            self.sync = if left > limit { Sync::After(left - limit) } else { Sync::Delivered };
        } else if self.changes.len() == 0 {
            return self.idle(waker).map(Err);
        }
        self.is_at_work |= waker.is_some();
        let synced = self.sync == Sync::Delivered;
        let changes = self.changes.take(limit);
        if self.departures_waiting > 0 && self.changes.len() == 0 {
            self.departures_taken += mem::take(&mut self.departures_waiting);
        }
        match &mut self.keys {
            Some(waiting) if waiting.capacity() > IDLE_CAPACITY => *waiting = HashMap::default(),
            Some(waiting) => waiting.clear(),
            None => {}
        }
        Poll::Ready(Ok(Batch { changes, synced }))
    }

    fn idle(&mut self, waker: Option<&Waker>) -> Poll<Ended> {
        if self.changes.capacity() > IDLE_CAPACITY {
            self.changes.take(usize::MAX);
        }
        if let Some(reason) = &self.ended {
            self.is_at_work = false;
            return Poll::Ready(reason.clone());
        }
        if let Some(waker) = waker {
            self.waker = Some(waker.clone());
            self.is_at_work = false;
        }
        Poll::Pending
    }
}

//! One subscriber's backlog.

use std::{
    collections::VecDeque,
    mem,
    num::NonZeroUsize,
    task::{Poll, Waker},
};

use parking_lot::Mutex;

use crate::{Batch, Ended, notice::Delta};

/// An empty backlog gives back its buffer if that has room for more than this many changes.
const IDLE_CAPACITY: usize = 256;

pub(crate) struct Mailbox<K, V>(Mutex<State<K, V>>);

struct State<K, V> {
    changes: VecDeque<(K, Delta<V>)>,
    sync: Sync,
    /// Delivered after everything else. Once set, nothing is accepted.
    ended: Option<Ended>,
    limit: usize,
    /// The largest single delivery so far. It is allowed on top of `limit`, so that neither a
    /// replay nor a relist of a huge store ends a healthy subscriber.
    allowance: usize,
    waker: Option<Waker>,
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

impl<K, V> Mailbox<K, V> {
    pub(crate) fn new(replay: VecDeque<(K, Delta<V>)>, limit: usize) -> Self {
        let allowance = replay.len();
        let sync = Sync::NotYet;
        Self(Mutex::new(State {
            changes: replay,
            sync,
            ended: None,
            limit,
            allowance,
            waker: None,
        }))
    }

    pub(crate) fn backlog(&self) -> usize {
        self.0.lock().changes.len()
    }

    /// Whether the subscriber has already taken the notice of sync.
    pub(crate) fn has_delivered_sync(&self) -> bool {
        self.0.lock().sync == Sync::Delivered
    }

    /// Returns whether the mailbox is still open. A backlog past its limit moves to `discarded`, for
    /// the caller to drop once it holds no lock.
    pub(crate) fn deliver(
        &self,
        changes: &[(K, Delta<V>)],
        discarded: &mut Vec<VecDeque<(K, Delta<V>)>>,
    ) -> bool
    where
        K: Clone,
    {
        self.update(|state| {
            if state.ended.is_some() {
                return false;
            }
            state.allowance = state.allowance.max(changes.len());
            if state.changes.len() + changes.len() > state.limit.saturating_add(state.allowance) {
                state.ended = Some(Ended::Lagged { limit: state.limit });
                if let Sync::After(1..) = state.sync {
                    state.sync = Sync::NotYet;
                }
                discarded.push(mem::take(&mut state.changes));
                return false;
            }
            state.changes.extend(changes.iter().cloned());
            true
        })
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
        let mut state = self.0.lock();
        match &mut state.sync {
            Sync::After(0) => {
                state.sync = Sync::Delivered;
                return Poll::Ready(Taken::Synced);
            }
            Sync::After(left) => *left -= 1,
            Sync::NotYet | Sync::Delivered => {}
        }
        match state.changes.pop_front() {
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
        } else if self.changes.is_empty() {
            return self.idle(waker).map(Err);
        }
        let synced = self.sync == Sync::Delivered;
        let changes = if self.changes.len() > limit {
            self.changes.drain(..limit).collect()
        } else {
            mem::take(&mut self.changes)
        };
        Poll::Ready(Ok(Batch { changes, synced }))
    }

    fn idle(&mut self, waker: Option<&Waker>) -> Poll<Ended> {
        if self.changes.capacity() > IDLE_CAPACITY {
            self.changes = VecDeque::new();
        }
        if let Some(reason) = &self.ended {
            return Poll::Ready(reason.clone());
        }
        if let Some(waker) = waker {
            self.waker = Some(waker.clone());
        }
        Poll::Pending
    }
}

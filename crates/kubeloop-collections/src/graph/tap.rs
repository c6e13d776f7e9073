//! A graph's subscriptions to its sources, which are all read at one instant.

use std::{
    collections::BTreeMap,
    ptr,
    sync::Arc,
    task::{Context, Poll, Waker},
};

use kubeloop_store::{Batch, Ended, Paused, Store, SubscribeOptions, Subscription};
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::Scope;
use crate::{Key, Value, fetch::FEW};

/// In the order of their stores' IDs, which is the order that every graph pauses stores in.
#[derive(Default)]
pub(super) struct Taps(Mutex<BTreeMap<TapId, Arc<dyn AnyTap>>>);

/// The ID of the store, and the tap's address.
type TapId = (u64, usize);

impl Taps {
    /// Takes what is waiting in every tap, and says whether there was anything.
    ///
    /// Every source is paused before it is read and until all have been, so a change is never taken
    /// without those that came before it, in whichever store.
    pub(super) fn cut(&self, cx: &mut Context<'_>) -> bool {
        let taps = self.0.lock();
        let (mut paused, mut last, mut any) = (SmallVec::<[_; 8]>::new(), None, false);
        for (&(id, _), tap) in &*taps {
            let version = match last {
                Some((last, version)) if last == id => version,
                _ => {
                    let (guard, version) = tap.pause();
                    paused.push(guard);
                    version
                }
            };
            last = Some((id, version));
            any |= tap.poll(cx, version);
        }
        any
    }

    /// Whether every source is known to be still as the cut found it.
    fn are_unmoved(&self) -> bool {
        let taps = self.0.lock();
        // Each new tap asks, so for many of them another cut is cheaper.
        taps.len() <= FEW && taps.values().all(|tap| tap.is_unmoved())
    }
}

trait AnyTap: Send + Sync {
    fn pause(&self) -> (Paused<'_>, u32);
    fn poll(&self, cx: &mut Context<'_>, version: u32) -> bool;
    fn is_unmoved(&self) -> bool;
}

struct Shared<K, V> {
    store: Store<K, V>,
    state: Mutex<State<K, V>>,
}

struct State<K, V> {
    /// `None` once it has ended.
    subscription: Option<Subscription<K, V>>,
    /// Every collection is tried in every round, so this is empty again by the next cut.
    taken: Option<Result<Batch<K, V>, Ended>>,
    /// The store's version at the cut, if this subscription was in that.
    version: Option<u32>,
}

impl<K: Key, V: Value> AnyTap for Shared<K, V> {
    fn pause(&self) -> (Paused<'_>, u32) {
        self.store.pause()
    }

    fn poll(&self, cx: &mut Context<'_>, version: u32) -> bool {
        let mut state = self.state.lock();
        debug_assert!(state.taken.is_none());
        state.version = Some(version);
        let Some(subscription) = &mut state.subscription else { return false };
        let Poll::Ready(mut taken) = subscription.poll_batch(cx) else { return false };
        // The notice of sync survives the loss of the changes after it, and would pass for all of them.
        if taken.as_ref().is_ok_and(|batch| batch.len() == 0)
            && let Poll::Ready(lagged @ Err(Ended::Lagged { .. })) = subscription.poll_batch(cx)
        {
            taken = lagged;
        }
        state.taken = Some(taken);
        true
    }

    fn is_unmoved(&self) -> bool {
        let version = self.state.lock().version;
        version.is_none_or(|version| version == self.store.pause().1)
    }
}

/// One subscription to a source. It joins the cuts when it is first taken from, which is on the task.
pub(super) struct Tap<K, V> {
    scope: Arc<Scope>,
    shared: Arc<Shared<K, V>>,
    has_joined: bool,
    is_behind: bool,
}

impl<K: Key, V: Value> Tap<K, V> {
    pub(super) fn new(scope: Arc<Scope>, store: &Store<K, V>, options: SubscribeOptions) -> Self {
        let subscription = Some(store.subscribe_with(options));
        let state = Mutex::new(State { subscription, taken: None, version: None });
        let shared = Arc::new(Shared { store: store.clone(), state });
        Self { scope, shared, has_joined: false, is_behind: true }
    }

    /// Whether it missed this round's cut.
    pub(super) fn is_behind(&self) -> bool {
        self.is_behind
    }

    /// Lets a new tap into this round after all, if no source has changed since the cut.
    pub(super) fn join_late(&mut self) {
        let (paused, version) = self.shared.pause();
        self.shared.poll(&mut Context::from_waker(Waker::noop()), version);
        drop(paused);
        if !self.scope.taps.are_unmoved() {
            self.shared.state.lock().version = None;
        }
    }

    /// What the cut took.
    pub(super) fn take(&mut self) -> Option<Result<Batch<K, V>, Ended>> {
        if !std::mem::replace(&mut self.has_joined, true) {
            self.scope.taps.0.lock().insert(self.id(), self.shared.clone());
        }
        let mut state = self.shared.state.lock();
        self.is_behind = state.version.is_none();
        if self.is_behind {
            self.scope.ask_for_round();
        }
        let taken = state.taken.take();
        if let Some(Err(_)) = taken {
            state.subscription = None;
        }
        taken
    }

    pub(super) fn subscribe_again(&mut self, options: SubscribeOptions) {
        let subscription = Some(self.shared.store.subscribe_with(options));
        *self.shared.state.lock() = State { subscription, taken: None, version: None };
        self.is_behind = true;
        self.scope.ask_for_round();
    }
}

impl<K, V> Tap<K, V> {
    fn id(&self) -> TapId {
        (self.shared.store.id(), ptr::from_ref(&*self.shared).addr())
    }
}

impl<K, V> Drop for Tap<K, V> {
    fn drop(&mut self) {
        self.scope.taps.0.lock().remove(&self.id());
    }
}

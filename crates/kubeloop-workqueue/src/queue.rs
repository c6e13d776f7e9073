use std::{
    fmt,
    hash::BuildHasher,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::Waker,
    time::Duration,
};

use foldhash::quality::RandomState;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use crate::{
    AddOptions, Builder, Claim, Key, RateLimiter,
    builder::DEFAULT_AGEING,
    limiter,
    metrics::Metrics,
    next::Next,
    order::Order,
    ready::Ready,
    source::Reported,
    state::{Digest, State},
    tenants::TenantOf,
    timers::{Timer, deadline_after},
    waiters::Wakeups,
};

/// A deduplicating queue of keys, with delays and priorities. Clones share one queue.
///
/// Adding never blocks, needs no runtime and never fails, so the queue is bounded only by the
/// number of distinct keys. Each key has at most one place in the queue and, independently, one
/// pending delay: an immediate add runs the key now, and its delay still runs it again later.
pub struct Queue<K> {
    pub(crate) shared: Arc<Shared<K>>,
}

pub(crate) struct Shared<K> {
    state: OwnCacheLine<Mutex<State<K>>>,
    hasher: RandomState,
    tenant_of: Option<Arc<TenantOf<K>>>,
    pub(crate) limiter: Arc<dyn RateLimiter<K>>,
    /// Notified when the last claim is dropped after shutdown.
    pub(crate) drained: Notify,
    pub(crate) gaps: watch::Sender<Reported>,
    /// Whether the state has a table of them, for those who would rather not take the lock.
    pub(crate) keeps_causes: AtomicBool,
    name: Option<String>,
}

/// Keeps writes under the lock from evicting the fields that other cores read without it.
#[repr(align(128))]
struct OwnCacheLine<T>(T);

impl<K> Shared<K> {
    /// The only way to the state: fires due timers first, and wakes whoever is needed afterwards.
    #[inline]
    pub(crate) fn update<R>(&self, change: impl FnOnce(&mut State<K>) -> R) -> R {
        let mut wakeups = Wakeups::new();
        let mut state = self.state.0.lock();
        state.fire_due_timers();
        let result = change(&mut state);
        state.rouse_waiters(&mut wakeups);
        drop(state);
        wakeups.into_iter().for_each(Waker::wake);
        result
    }
}

impl<K: Key> Shared<K> {
    pub(crate) fn add_later(&self, key: K, timer: Timer) {
        let digest = self.digest(&key);
        self.update(|state| state.add_later(digest, key, timer));
    }

    pub(crate) fn add(&self, key: K, options: AddOptions) {
        let AddOptions { request, mut delay, rate_limited } = options;
        if rate_limited {
            let limit = self.limiter.delay(&key);
            delay = if delay.is_zero() { limit } else { delay.min(limit) };
        }
        if delay.is_zero() {
            let digest = self.digest(&key);
            self.update(|state| state.add(digest, key, request));
        } else {
            self.add_later(
                key,
                Timer { deadline: deadline_after(delay), request, charged: rate_limited },
            );
        }
    }

    fn digest(&self, key: &K) -> Digest {
        let tenant = self.tenant_of.as_ref().map_or(0, |tenant_of| tenant_of(key));
        Digest { hash: self.hasher.hash_one(key) as u32, tenant }
    }
}

impl<K: Key> Queue<K> {
    /// An unnamed queue with the defaults of [`Builder`].
    pub fn new() -> Self {
        let order = Order::Plain(Ready::new(DEFAULT_AGEING));
        Self::from_parts(None, Arc::new(limiter::controller_runtime()), order, None)
    }

    /// Starts configuring a queue.
    pub fn builder() -> Builder<K> {
        Builder::new()
    }

    pub(crate) fn from_parts(
        name: Option<String>,
        limiter: Arc<dyn RateLimiter<K>>,
        order: Order,
        tenant_of: Option<Arc<TenantOf<K>>>,
    ) -> Self {
        let shared = Arc::new_cyclic(|shared: &Weak<Shared<K>>| {
            // Even with no recorder, metrics read the clock under the lock and start a task.
            let reported = name.as_deref().filter(|_| cfg!(feature = "metrics"));
            let metrics = reported.map(|name| Metrics::new(name, shared.clone()));
            let state = OwnCacheLine(Mutex::new(State::new(order, metrics)));
            Shared {
                state,
                hasher: RandomState::default(),
                tenant_of,
                limiter,
                drained: Notify::new(),
                gaps: watch::Sender::default(),
                keeps_causes: AtomicBool::new(false),
                name,
            }
        });
        Self { shared }
    }

    /// Adds a key at priority 0, without going through a timer.
    ///
    /// A key that is already queued keeps its place. One that is held joins the back of the queue
    /// when its claim is dropped. After shutdown, every kind of add does nothing.
    pub fn add(&self, key: K) {
        self.add_with(key, AddOptions::new());
    }

    /// Adds a key once `delay` has passed. If the key already has a pending delay, the earlier one wins.
    ///
    /// A delay above 30 years counts as 30 years.
    pub fn add_after(&self, key: K, delay: Duration) {
        self.add_with(key, AddOptions::new().after(delay));
    }

    /// Charges the rate limiter and adds the key after the delay that it gives.
    ///
    /// After a failed run, prefer [`Claim::retry`].
    pub fn add_rate_limited(&self, key: K) {
        self.add_with(key, AddOptions::new().rate_limited());
    }

    /// Adds a key with a priority, a delay or a trigger.
    ///
    /// Raising the priority of a queued key moves it to the back of that priority. Pending delays
    /// merge to the earlier deadline and the higher priority.
    pub fn add_with(&self, key: K, options: AddOptions) {
        self.shared.add(key, options);
    }

    /// Waits for a key and claims it. Returns `None` once the queue is shut down and nothing is ready.
    ///
    /// This is cancel-safe: a key leaves the queue only in the poll that returns it.
    ///
    /// # Panics
    ///
    /// If it must wait for a delay outside a Tokio runtime with timers enabled.
    pub async fn next(&self) -> Option<Claim<K>> {
        // A worker that always finds a key must still let other tasks run.
        tokio::task::coop::consume_budget().await;
        Next::new(self).await
    }

    /// Claims a key if one is ready, and its tenant is below any cap.
    pub fn try_next(&self) -> Option<Claim<K>> {
        self.shared.update(State::take).map(|taken| Claim::new(self, taken))
    }

    /// Resets the key's backoff and frees the limiter's memory of it. A pending delay stays.
    pub fn forget(&self, key: &K) {
        self.shared.limiter.forget(key);
    }

    /// How often the rate limiter has been charged for this key since it was last forgotten.
    pub fn retries(&self, key: &K) -> u32 {
        self.shared.limiter.retries(key)
    }

    /// How many keys are ready. Keys that are delayed or held do not count. Those that wait for their
    /// tenant's [cap](Builder::max_claims_per_tenant) do; all others could be claimed now.
    pub fn len(&self) -> usize {
        self.shared.update(|state| state.len())
    }

    /// Whether no key is [ready](Self::len).
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Refuses further adds and discards pending delays. Keys that are already queued are still
    /// handed out, as are those that were added again while held.
    pub fn shut_down(&self) {
        self.shared.update(State::shut_down);
    }

    /// Whether [`shut_down`](Self::shut_down) or [`drain`](Self::drain) has been called.
    pub fn is_shut_down(&self) -> bool {
        self.shared.update(|state| state.is_shut_down())
    }

    /// Shuts down, then waits until no claim is held. Drop the future to stop waiting.
    ///
    /// It does not wait for queued keys, which nobody may be left to take. To finish those as well,
    /// wait for the workers to receive `None`.
    pub async fn drain(&self) {
        self.shut_down();
        loop {
            let drained = self.shared.drained.notified();
            if self.shared.update(|state| state.held() == 0) {
                return;
            }
            drained.await;
        }
    }
}

/// What a key in a queue is waiting for.
// Hidden: for a manager's snapshot.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Ready,
    Held,
    Delayed { until: tokio::time::Instant, is_retry: bool },
}

impl<K: Key> Queue<K> {
    /// Every key, copied under the lock.
    // Hidden: for a manager's snapshot.
    #[doc(hidden)]
    pub fn standings(&self) -> Vec<(K, Standing)> {
        self.shared.update(|state| state.standings(0..usize::MAX)).unwrap_or_default()
    }

    /// Like `standings`, but it takes the lock for a few keys at a time. So a key that leaves the
    /// queue and comes back meanwhile may be missed, or come twice.
    // Hidden: for a manager's snapshot.
    #[doc(hidden)]
    pub fn standings_in_steps(&self) -> impl Iterator<Item = (K, Standing)> {
        const STEP: usize = 512;
        let step = |first| self.shared.update(|state| state.standings(first..first + STEP));
        (0..).step_by(STEP).map_while(step).flatten()
    }

    /// From now on, keeps what [`Claim::causes`] returns.
    // Hidden: for a manager's history.
    #[doc(hidden)]
    pub fn keep_causes(&self) {
        self.shared.update(|state| _ = state.causes.get_or_insert_default());
        self.shared.keeps_causes.store(true, Relaxed);
    }

    /// Makes delayed keys due now, and counts them.
    // Hidden: for tests on a real server, which cannot pause the clock.
    #[doc(hidden)]
    pub fn skip_delays(&self, retries_only: bool) -> usize {
        self.shared.update(|state| state.fire_timers(retries_only))
    }
}

impl<K> Clone for Queue<K> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone() }
    }
}

impl<K: Key> Default for Queue<K> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K> fmt::Debug for Queue<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (ready, held) = self.shared.update(|state| (state.len(), state.held()));
        f.debug_struct("Queue")
            .field("name", &self.shared.name)
            .field("ready", &ready)
            .field("held", &held)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod model;
#[cfg(test)]
mod tests;

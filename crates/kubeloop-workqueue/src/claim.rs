use std::{fmt, sync::LazyLock};

use tokio::time::Instant;

use crate::{AddOptions, Causes, Key, Queue, Slot, Trigger, options::Request, timers::Timer};

static RETRY: LazyLock<Trigger> = LazyLock::new(|| Trigger::new("retry"));

/// The sole right to work on a key. Dropping it frees the key, also on a panic or cancellation.
///
/// Dropping does not add the key again: if the work failed, call [`retry`](Self::retry) first.
#[must_use = "dropping a claim marks its key as done"]
pub struct Claim<K> {
    queue: Queue<K>,
    slot: Slot,
    key: K,
    request: Request,
    /// When the retry that `cancel_delay` removed was due.
    cancelled_retry: Option<Instant>,
}

impl<K: Key> Claim<K> {
    pub(crate) fn new(queue: &Queue<K>, (slot, key, request): (Slot, K, Request)) -> Self {
        Self { queue: queue.clone(), slot, key, request, cancelled_retry: None }
    }

    /// The key to work on.
    pub fn key(&self) -> &K {
        &self.key
    }

    /// The highest priority among the adds that this run serves.
    pub fn priority(&self) -> i32 {
        self.request.priority
    }

    /// Changes the priority that [`retry`](Self::retry) and [`put_back`](Self::put_back) use.
    pub fn set_priority(&mut self, priority: i32) {
        self.request.priority = priority;
    }

    /// What caused this run: the trigger of the first add that had the highest priority.
    pub fn trigger(&self) -> Option<&Trigger> {
        self.request.trigger.as_ref()
    }

    /// Takes the adds that this run serves, if the queue keeps them.
    // Hidden: for a manager's history.
    #[doc(hidden)]
    pub fn causes(&self) -> Causes {
        let taken = self.queue.shared.update(|it| Some(it.causes.as_mut()?.take_held(self.slot)));
        taken.unwrap_or_default()
    }

    /// Resets the key's backoff. Call it when the work succeeds, or the limiter remembers the key for ever.
    pub fn forget(&self) {
        self.queue.forget(&self.key);
    }

    /// Adds the key again when the rate limiter allows, at this claim's priority and with the trigger `retry`.
    ///
    /// If an earlier retry is not yet due, because a new event made the key run sooner, that retry
    /// stands and the limiter is not charged. Backoff thus grows with the length of an outage, not
    /// with the number of events during it.
    pub fn retry(&self) {
        let shared = &self.queue.shared;
        let trigger = Some(RETRY.clone());
        let request = Request { priority: self.priority(), trigger, yields_to_retry: false };
        let pending = shared
            .update(|state| {
                state.timer(self.slot).filter(|timer| timer.charged).map(|timer| timer.deadline)
            })
            .or(self.cancelled_retry)
            // A retry from before the key was forgotten belongs to an outage that is over.
            .filter(|&deadline| deadline > Instant::now() && self.queue.retries(&self.key) > 0);
        match pending {
            Some(deadline) => {
                shared.add_later(self.key.clone(), Timer { deadline, request, charged: true })
            }
            None => shared
                .add(self.key.clone(), AddOptions { request, ..AddOptions::new().rate_limited() }),
        }
    }

    /// Cancels the key's pending delay, so that this run stands in for the delayed one.
    ///
    /// Call it before the work starts: a delay that is requested afterwards is then kept.
    pub fn cancel_delay(&mut self) {
        if let Some(timer) = self.queue.shared.update(|state| state.cancel_timer(self.slot))
            && timer.charged
        {
            self.cancelled_retry = Some(timer.deadline);
        }
    }

    /// Returns the key, not worked on, to the back of its priority. After shutdown this does nothing, like any add.
    pub fn put_back(self) {
        self.queue.add_with(
            self.key.clone(),
            AddOptions { request: self.request.clone(), ..AddOptions::new() },
        );
    }
}

impl<K> Drop for Claim<K> {
    fn drop(&mut self) {
        let shared = &self.queue.shared;
        let (_key, drained) = shared
            .update(|state| (state.release(self.slot), state.is_shut_down() && state.held() == 0));
        if drained {
            shared.drained.notify_waiters();
        }
    }
}

impl<K: fmt::Debug> fmt::Debug for Claim<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Claim")
            .field("key", &self.key)
            .field("priority", &self.request.priority)
            .field("trigger", &self.request.trigger)
            .finish_non_exhaustive()
    }
}

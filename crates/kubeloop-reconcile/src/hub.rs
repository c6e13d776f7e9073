//! What a controller's watches and its reconciles share.

use std::{
    fmt,
    sync::{Arc, OnceLock, Weak},
};

use foldhash::HashMap;
use kubeloop_core::ObjectKey;
use kubeloop_store::Pace;
use kubeloop_workqueue::{AddOptions, BoxError, Cause, Feed, Source, async_trait};
use metrics::{counter, describe_counter};
use parking_lot::Mutex;

use crate::{
    children::{Deletions, Marks, Memos},
    tracker::{Outcome, PRIMARY, Tracker, shrink},
    watch::AnyWatch,
};

// Hidden: the manager removes its series when a controller stops.
#[doc(hidden)]
pub const SKIPPED_METRIC: &str = "kubeloop_skipped_triggers_total";

pub(crate) struct Hub {
    pub(crate) controller: String,
    pub(crate) marks: Marks,
    pub(crate) tracker: Mutex<Tracker>,
    pub(crate) memos: Mutex<HashMap<ObjectKey, Memos>>,
    pub(crate) deletions: Deletions,
    /// Weak, since each has the hub.
    pub(crate) watches: OnceLock<Vec<Weak<dyn AnyWatch>>>,
    /// Set while the controller runs.
    feed: Mutex<Option<Feed<ObjectKey>>>,
}

/// What a controller remembers of its keys. It is attached to the controller.
// Hidden: no event tells of a slot's departure if the primary kind is stored whole.
#[doc(hidden)]
#[derive(Clone)]
pub struct Memory(pub(crate) Arc<Hub>);

impl Memory {
    /// Forgets the keys that `which` picks. Only another reconcile finds their dependencies again.
    pub async fn forget(&self, which: impl Fn(&ObjectKey) -> bool) {
        let (keys, mut pace) = (self.0.tracker.lock().targets(PRIMARY), Pace::default());
        for key in keys {
            pace.light_step().await;
            if which(&key) {
                self.0.forget(&key);
            }
        }
    }
}

impl fmt::Debug for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Memory").field(&self.0.controller).finish()
    }
}

impl Hub {
    pub(crate) fn new(controller: &str, marks: Marks) -> Self {
        Self {
            controller: controller.into(),
            marks,
            tracker: Mutex::default(),
            memos: Mutex::default(),
            deletions: Deletions::default(),
            watches: OnceLock::new(),
            feed: Mutex::default(),
        }
    }

    pub(crate) fn enqueue(&self, key: ObjectKey, options: AddOptions) {
        let feed = self.feed.lock().clone();
        feed.inspect(|feed| feed.add_with(key, options));
    }

    /// Once for each cause if the queue keeps them, and otherwise once.
    pub(crate) fn enqueue_because(
        &self,
        key: ObjectKey,
        causes: impl Iterator<Item = impl FnOnce() -> Cause>,
    ) {
        let Some(feed) = self.feed.lock().clone() else { return };
        let mut feeds = causes.map_while(|cause| feed.because(cause));
        feeds.next().as_ref().unwrap_or(&feed).add(key.clone());
        feeds.for_each(|feed| feed.add(key.clone()));
    }

    /// Counts the keys that were spared, and returns those to wake.
    pub(crate) fn keys_to_wake(&self, outcome: Outcome) -> Vec<ObjectKey> {
        if outcome.spared > 0 {
            counter!(SKIPPED_METRIC, "controller" => self.controller.clone())
                .increment(outcome.spared);
        }
        outcome.wake
    }

    pub(crate) fn forget(&self, key: &ObjectKey) {
        self.tracker.lock().forget(key);
        let mut memos = self.memos.lock();
        memos.remove(key);
        shrink(&mut memos);
    }
}

/// It lends the hub the queue, and empties the hub when the controller stops.
#[async_trait]
impl Source<ObjectKey> for Hub {
    async fn run(&self, feed: Feed<ObjectKey>) -> Result<(), BoxError> {
        struct Stop<'a>(&'a Hub);

        impl Drop for Stop<'_> {
            fn drop(&mut self) {
                *self.0.feed.lock() = None;
                self.0.tracker.lock().clear();
                *self.0.memos.lock() = HashMap::default();
                self.0.deletions.clear();
            }
        }

        describe_counter!(
            SKIPPED_METRIC,
            "Events that were a reconcile's own writes, and triggered nothing"
        );
        let _stop = Stop(self);
        *self.feed.lock() = Some(feed.clone());
        feed.mark_synced();
        std::future::pending().await
    }

    fn name(&self) -> String {
        "tracked reads".into()
    }
}

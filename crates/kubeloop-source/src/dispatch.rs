//! Takes one change through a source's predicates and enqueuer.

use std::{
    any::Any,
    panic::{AssertUnwindSafe, catch_unwind},
};

use foldhash::HashMap;
use futures::FutureExt;
use kubeloop_core::ObjectKey;
use kubeloop_store::Pace;
use kubeloop_workqueue::{Feed, Gaps, Key};

use crate::{Change, Enqueue, Keys, Predicate, enqueue::Rule};

/// What a source does with its changes, as configured.
pub(crate) struct Pipeline<T, K> {
    pub(crate) predicates: Vec<Predicate<T>>,
    pub(crate) enqueue: Enqueue<T, K>,
    pub(crate) replays: bool,
    /// Hears of this source's gaps in place of the queue.
    pub(crate) on_gap: Option<Box<OnGap>>,
}

type OnGap = dyn Fn(Option<&str>) + Send + Sync;

/// A [`Pipeline`] during one run of its source.
pub(crate) struct Dispatch<'a, T, K> {
    pipeline: &'a Pipeline<T, K>,
    rule: Rule<T, K>,
    feed: &'a Feed<K>,
    /// The objects whose referrers were added since the batch was taken, and at which priority. Those
    /// runs will read all the batch's changes, so a further one to the same object adds nothing.
    referred: HashMap<ObjectKey, i32>,
    pub(crate) pace: Pace,
}

impl<T: Send + Sync + 'static, K: Key> Pipeline<T, K> {
    pub(crate) fn new(enqueue: Enqueue<T, K>) -> Self {
        Self { predicates: Vec::new(), enqueue, replays: true, on_gap: None }
    }

    pub(crate) fn report_gap(&self, feed: &Feed<K>, namespace: Option<&str>) {
        match &self.on_gap {
            Some(handle) => handle(namespace),
            None => feed.report_gap(namespace.filter(|_| self.enqueue.keeps_namespace)),
        }
    }

    pub(crate) async fn begin<'a>(&'a self, feed: &'a Feed<K>) -> Dispatch<'a, T, K> {
        let (rule, (referred, pace)) = (self.enqueue.begin(feed).await, Default::default());
        Dispatch { pipeline: self, rule, feed, referred, pace }
    }
}

impl<T: Send + Sync + 'static, K: Key> Dispatch<'_, T, K> {
    /// Reports the time before a new view as a gap. Returns the later gaps, if they are to be replayed.
    pub(crate) fn start_view(&self) -> Option<Gaps> {
        self.pipeline.report_gap(self.feed, None);
        self.pipeline.replays.then(|| self.feed.gaps())
    }

    /// Says that the changes from here on may be newer than what has been added so far.
    pub(crate) fn start_batch(&mut self) {
        if !self.referred.is_empty() {
            self.referred = HashMap::default();
        }
    }

    pub(crate) fn keeps_namespace(&self) -> bool {
        self.pipeline.enqueue.keeps_namespace
    }

    /// `stored_as` is the value's key in its store. `extra` can add keys besides the enqueuer's.
    pub(crate) async fn send(
        &mut self,
        stored_as: &(dyn Any + Sync),
        change: Change<T>,
        extra: impl FnOnce(&mut Keys<'_, K>),
    ) {
        // A long list is always ready, and would otherwise keep other tasks off this thread.
        self.pace.step().await;
        if !self.pipeline.predicates.iter().all(|predicate| self.passes(predicate, &change)) {
            return;
        }
        let enqueue = async {
            let feed = self.feed.because(|| change.as_cause(stored_as));
            let mut keys = Keys::new(feed.as_ref().unwrap_or(self.feed), stored_as, &change);
            extra(&mut keys);
            match &self.rule {
                Rule::Now(handle) => handle(&change, &mut keys),
                Rule::Later(map) => {
                    for value in Vec::from_iter(change.values().cloned()) {
                        keys.extend(map(value).await);
                    }
                }
                Rule::Referrers { key, find } => {
                    let key = key(&change);
                    if self.referred.get(&key).is_some_and(|added| *added >= keys.priority) {
                        return;
                    }
                    let mut is_referred = false;
                    for referrer in find(key.clone()).await {
                        self.pace.light_step().await;
                        keys.add_with(referrer, keys.options());
                        is_referred = true;
                    }
                    if is_referred && !keys.is_replay {
                        self.referred.insert(key, keys.priority);
                    }
                }
            }
        };
        if AssertUnwindSafe(enqueue).catch_unwind().await.is_err() {
            let (feed, key) = (self.feed, change.label());
            tracing::error!(?feed, key, "an enqueuer panicked; skipping one change");
        }
    }

    /// A predicate that panics passes the change: an extra reconcile is the smaller harm.
    fn passes(&self, predicate: &Predicate<T>, change: &Change<T>) -> bool {
        catch_unwind(AssertUnwindSafe(|| predicate.passes(change))).unwrap_or_else(|_| {
            let (feed, key) = (self.feed, change.label());
            tracing::error!(?feed, key, "a predicate panicked; passing the change");
            true
        })
    }
}

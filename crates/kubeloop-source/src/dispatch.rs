//! Takes one change through a source's predicates and enqueuer.

use std::panic::{AssertUnwindSafe, catch_unwind};

use futures::FutureExt;
use kubeloop_workqueue::{Feed, Gaps, Key};

use crate::{Change, Enqueue, Keys, Predicate, enqueue::Rule};

/// What a source does with its changes, as configured.
pub(crate) struct Pipeline<T, K> {
    pub(crate) predicates: Vec<Predicate<T>>,
    pub(crate) enqueue: Enqueue<T, K>,
    pub(crate) replays: bool,
}

/// A [`Pipeline`] during one run of its source.
pub(crate) struct Dispatch<'a, T, K> {
    pipeline: &'a Pipeline<T, K>,
    rule: Rule<T, K>,
    feed: &'a Feed<K>,
}

impl<T: Send + Sync + 'static, K: Key> Pipeline<T, K> {
    pub(crate) fn new(enqueue: Enqueue<T, K>) -> Self {
        Self { predicates: Vec::new(), enqueue, replays: true }
    }

    pub(crate) async fn begin<'a>(&'a self, feed: &'a Feed<K>) -> Dispatch<'a, T, K> {
        Dispatch { pipeline: self, rule: self.enqueue.begin(feed).await, feed }
    }
}

impl<T: Send + Sync + 'static, K: Key> Dispatch<'_, T, K> {
    /// Reports the time before a new view as a gap. Returns the later gaps, if they are to be replayed.
    pub(crate) fn start_view(&self) -> Option<Gaps> {
        self.feed.report_gap(None);
        self.pipeline.replays.then(|| self.feed.gaps())
    }

    pub(crate) fn keeps_namespace(&self) -> bool {
        self.pipeline.enqueue.keeps_namespace
    }

    /// `extra` can add keys besides the enqueuer's.
    pub(crate) async fn send(&self, change: Change<T>, extra: impl FnOnce(&mut Keys<'_, K>)) {
        // A long list is always ready, and would otherwise keep other tasks off this thread.
        tokio::task::coop::consume_budget().await;
        if !self.pipeline.predicates.iter().all(|predicate| self.passes(predicate, &change)) {
            return;
        }
        let enqueue = async {
            let mut keys = Keys::new(self.feed, &change);
            extra(&mut keys);
            match &self.rule {
                Rule::Now(handle) => handle(&change, &mut keys),
                Rule::Later(map) => {
                    for value in Vec::from_iter(change.values().cloned()) {
                        keys.extend(map(value).await);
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

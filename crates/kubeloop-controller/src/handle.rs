use std::{fmt, sync::Arc, time::Duration};

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use kubeloop_workqueue::{Key, Queue, Source, SourceStatus};
use parking_lot::Mutex;

use crate::{
    Phase, RunError, SourceHandle,
    desks::Desks,
    history::Pulse,
    inbox::{Inbox, When},
    lifecycle::Lifecycle,
    sources::Sources,
    worker::Failures,
};

/// Controls and observes a [`Controller`](crate::Controller) from anywhere, its own reconciles included.
///
/// Enqueueing never blocks. Requests made before the first start are deduplicated and replayed in
/// order, with delays counting from the start. A handle does not keep the controller alive, and once
/// that is dropped, requests are ignored.
#[derive(Clone)]
pub struct Handle<K> {
    pub(crate) shared: Arc<Shared<K>>,
}

/// What outlasts a run.
pub(crate) struct Shared<K> {
    name: Arc<str>,
    pub(crate) inbox: Inbox<K>,
    pub(crate) sources: Arc<Sources<K>>,
    pub(crate) lifecycle: Lifecycle,
    /// For each key whose last run did not succeed, how many in a row did not. The rate limiter's count
    /// will not do: it skips early runs, and need not tell keys apart.
    /// Indexed, so that it can be read in steps.
    pub(crate) failures: Mutex<IndexMap<K, Failures, RandomState>>,
    pub(crate) desks: Desks<K>,
    pub(crate) pulse: Mutex<Option<Pulse>>,
}

impl<K: Key> Handle<K> {
    pub(crate) fn new(name: Arc<str>) -> Self {
        let (inbox, sources, lifecycle) =
            (Inbox::new(), Arc::new(Sources::new()), Lifecycle::default());
        Self {
            shared: Arc::new(Shared {
                name,
                inbox,
                sources,
                lifecycle,
                failures: Mutex::default(),
                desks: Desks::new(),
                pulse: Mutex::default(),
            }),
        }
    }

    /// The controller's name.
    pub fn name(&self) -> &str {
        &self.shared.name
    }

    /// Reconciles `key` as soon as a worker is free. Its backoff is neither applied nor changed.
    pub fn enqueue(&self, key: K) {
        self.shared.inbox.add(key, When::Now);
    }

    /// Reconciles `key` when the rate limiter allows, and advances its backoff.
    pub fn enqueue_rate_limited(&self, key: K) {
        self.shared.inbox.add(key, When::RateLimited);
    }

    /// Reconciles `key` after `delay`; zero means now. Of several pending delays the earliest wins.
    ///
    /// Whether it survives an earlier run depends on [`keep_delays`](crate::Controller::keep_delays).
    pub fn enqueue_after(&self, key: K, delay: Duration) {
        self.shared.inbox.add(key, if delay.is_zero() { When::Now } else { When::After(delay) });
    }

    /// Adds a source, for as long as the returned handle lives.
    ///
    /// Before the start, it joins the sources that must sync first. Afterwards it begins at once, and
    /// the controller neither waits for it nor times it out.
    pub fn add_source(&self, source: impl Source<K>) -> SourceHandle {
        self.shared.sources.add(Arc::new(source))
    }

    /// The condition of each source that has begun, in the order added.
    pub fn sources(&self) -> Vec<SourceStatus> {
        self.shared.sources.running().iter().map(|running| running.status()).collect()
    }

    /// Where the controller is in its life. [`Phase::Running`] means that workers have started.
    pub fn phase(&self) -> Phase {
        self.shared.lifecycle.phase()
    }

    /// The error that ended the latest run, if one did.
    pub fn error(&self) -> Option<RunError> {
        self.shared.lifecycle.latest()?.error()
    }

    /// Waits until the controller has been started and its workers have begun.
    ///
    /// # Errors
    ///
    /// If it fails, or is stopped or dropped, first.
    pub async fn started(&self) -> Result<(), RunError> {
        self.shared.lifecycle.started(self.name()).await
    }

    /// Cancels every [`Context`](crate::Context), starts no further reconcile, and waits until the
    /// running ones have returned and the sources have stopped. Awaiting it in a reconcile would never end.
    ///
    /// If the future of [`run_until`](crate::Controller::run_until) was dropped, this waits until the aborted
    /// reconciles are gone. If that future has yet to begin, it will return at once.
    pub async fn stop(&self) {
        if let Some(state) = self.shared.lifecycle.request_stop() {
            state.stopped().await;
        }
    }

    /// Its queue, once it has been started.
    // Hidden: for a manager's snapshot.
    #[doc(hidden)]
    pub fn queue(&self) -> Option<&Queue<K>> {
        self.shared.inbox.queue()
    }

    /// Enqueues those of its queued, delayed and failing keys that `which` picks. Each that has lost
    /// its permit is then dropped, with its delay and backoff.
    // Hidden: for whoever issues permits.
    #[doc(hidden)]
    pub fn reconsider(&self, which: impl Fn(&K) -> bool) {
        let Some(queue) = self.queue() else { return };
        let mut keys =
            Vec::from_iter(self.shared.failures.lock().keys().filter(|it| which(it)).cloned());
        keys.extend(queue.standings_in_steps().map(|(key, _)| key).filter(&which));
        keys.into_iter().for_each(|key| queue.add(key));
    }

    /// The controller is gone: let go of everything that a handle would otherwise keep alive.
    pub(crate) fn close(&self) {
        self.shared.lifecycle.request_stop();
        self.shared.sources.close();
        self.shared.inbox.close();
    }
}

impl<K> fmt::Debug for Handle<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Shared { name, lifecycle, .. } = &*self.shared;
        f.debug_struct("Handle")
            .field("name", name)
            .field("phase", &lifecycle.phase())
            .finish_non_exhaustive()
    }
}

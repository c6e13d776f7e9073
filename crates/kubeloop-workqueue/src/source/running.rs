use std::{any::Any, panic::AssertUnwindSafe, time::Duration};

use futures::FutureExt;
use tokio::{sync::watch, task::AbortHandle};
use tracing::Instrument;

use super::status::Progress;
use crate::{BoxError, Feed, Key, Queue, Source, SourceStatus, Started, Trigger};

/// Starts `source` on a task of its own, feeding `queue`, and returns at once.
///
/// # Panics
///
/// Outside a Tokio runtime.
pub fn start<K: Key>(source: impl Source<K>, queue: &Queue<K>) -> Running {
    let name = Trigger::new(source.name());
    let waits_without_limit = source.waits_without_limit();
    let progress = watch::Sender::new(Progress::new(name.clone()));
    let feed = Feed { queue: queue.clone(), name, progress: progress.clone() };
    let task = Task { source: Box::new(source), feed, _gone: Gone(progress.clone()) };
    let task = tokio::spawn(task.run().in_current_span()).abort_handle();
    Running { task, progress, waits_without_limit }
}

/// Owns a started source. Dropping it stops the source.
#[derive(Debug)]
#[must_use = "dropping this stops the source"]
pub struct Running {
    task: AbortHandle,
    progress: watch::Sender<Progress>,
    waits_without_limit: bool,
}

impl Running {
    /// Waits until the source syncs, fails or is stopped. If `limit` passes first, stops it.
    ///
    /// Every wait, concurrent or later, gets the same outcome. Waiting is optional, and abandoning
    /// a wait changes nothing. The limit does not apply to a source that
    /// [waits without limit](Source::waits_without_limit).
    pub async fn wait_synced(&self, limit: Duration) -> Started {
        let decided = || self.until(|progress| progress.outcome.clone());
        if !self.waits_without_limit
            && tokio::time::timeout(limit, decided()).await.is_err()
            && self.progress.send_if_modified(|progress| progress.time_out(limit))
        {
            self.task.abort();
        }
        decided().await
    }

    /// The source's condition now.
    pub fn status(&self) -> SourceStatus {
        self.progress.borrow().status.clone()
    }

    /// Whether the source has finished, failed or been stopped, and has been dropped.
    // Hidden: for a controller, which reports its sources that end.
    #[doc(hidden)]
    pub fn has_ended(&self) -> bool {
        self.progress.borrow().gone
    }

    /// Waits until [`has_ended`](Self::has_ended).
    // Hidden for the reason that `has_ended` is.
    #[doc(hidden)]
    pub async fn ended(&self) {
        self.until(|progress| progress.gone.then_some(())).await;
    }

    /// Tells the source to stop, without waiting for it.
    pub fn cancel(&self) {
        self.progress.send_if_modified(Progress::cancel);
        self.task.abort();
    }

    /// Stops the source, and waits until it has been dropped with everything it held.
    pub async fn stop(&self) {
        self.cancel();
        self.ended().await;
    }

    async fn until<T>(&self, check: impl Fn(&Progress) -> Option<T>) -> T {
        let mut progress = self.progress.subscribe();
        loop {
            if let Some(value) = check(&progress.borrow_and_update()) {
                return value;
            }
            progress.changed().await.expect("`self` holds a sender");
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.cancel();
    }
}

struct Task<K> {
    source: Box<dyn Source<K>>,
    feed: Feed<K>,
    /// Last, so that it is dropped after the source, even if the task is never polled.
    _gone: Gone,
}

impl<K: Key> Task<K> {
    async fn run(self) {
        let run = AssertUnwindSafe(async { self.source.run(self.feed.clone()).await });
        match run.catch_unwind().await.unwrap_or_else(|panic| Err(panicked(&*panic))) {
            Ok(()) => self.feed.progress.send_if_modified(Progress::finish),
            Err(error) => {
                tracing::error!(source = %self.feed.name, error = &*error as &dyn std::error::Error, "source failed");
                self.feed.progress.send_if_modified(|progress| progress.fail(error.into()))
            }
        };
    }
}

fn panicked(panic: &(dyn Any + Send)) -> BoxError {
    let message = panic
        .downcast_ref::<&str>()
        .copied()
        .or_else(|| panic.downcast_ref::<String>().map(String::as_str));
    format!("panicked: {}", message.unwrap_or("no message")).into()
}

struct Gone(watch::Sender<Progress>);

impl Drop for Gone {
    fn drop(&mut self) {
        self.0.send_modify(|progress| {
            // Applies only if the runtime dropped the task while shutting down.
            progress.cancel();
            progress.gone = true;
        });
    }
}

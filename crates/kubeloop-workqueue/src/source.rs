//! Things that feed a queue, and running them.

mod gap;
mod running;
mod status;

use std::{
    fmt,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use tokio::sync::watch;

pub(crate) use self::gap::Reported;
use self::status::Progress;
pub use self::{
    gap::{Gap, Gaps},
    running::{Running, start},
    status::{SourceError, SourceState, SourceStatus, Started},
};
use crate::{AddOptions, BoxError, Cause, Key, Queue, Trigger};

/// Something that adds keys to a queue for as long as it is polled.
///
/// ```
/// use std::time::Duration;
///
/// use kubeloop_workqueue::{BoxError, Feed, Queue, Source, Started, async_trait};
///
/// struct Hourly(&'static str);
///
/// #[async_trait]
/// impl Source<&'static str> for Hourly {
///     async fn run(&self, feed: Feed<&'static str>) -> Result<(), BoxError> {
///         feed.mark_synced(); // There is no initial state to wait for.
///         loop {
///             feed.add(self.0);
///             tokio::time::sleep(Duration::from_secs(3600)).await;
///         }
///     }
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() {
/// let queue = Queue::new();
/// let running = kubeloop_workqueue::start(Hourly("backup"), &queue);
/// assert!(matches!(running.wait_synced(Duration::from_secs(120)).await, Started::Synced));
/// assert_eq!(*queue.next().await.unwrap().key(), "backup");
/// running.stop().await;
/// # }
/// ```
#[async_trait::async_trait]
pub trait Source<K>: Send + Sync + 'static {
    /// Feeds the queue until the future is dropped, which is how a source is stopped.
    ///
    /// Call [`Feed::mark_synced`] once the initial keys are added. Returning `Ok` means that there
    /// is nothing more to add, and counts as synced. An error or a panic ends the source for good,
    /// so report what may pass with [`Feed::retrying`] instead.
    ///
    /// It is called anew each time the source is started.
    async fn run(&self, feed: Feed<K>) -> Result<(), BoxError>;

    /// What errors, status and triggers call this source, such as `kind source: apps/v1 Deployment`.
    fn name(&self) -> String {
        std::any::type_name::<Self>().to_owned()
    }

    /// Whether [`Running::wait_synced`] ignores its limit, as suits a source that awaits a CRD's installation.
    fn waits_without_limit(&self) -> bool {
        false
    }
}

macro_rules! forward_source {
    ($pointer:ident) => {
        #[async_trait::async_trait]
        impl<K: Key, S: Source<K> + ?Sized> Source<K> for $pointer<S> {
            async fn run(&self, feed: Feed<K>) -> Result<(), BoxError> {
                (**self).run(feed).await
            }

            fn name(&self) -> String {
                (**self).name()
            }

            fn waits_without_limit(&self) -> bool {
                (**self).waits_without_limit()
            }
        }
    };
}

forward_source!(Arc);
forward_source!(Box);

/// A source's connection to its queue and to whoever waits for it.
#[derive(Clone)]
pub struct Feed<K> {
    queue: Queue<K>,
    name: Trigger,
    progress: watch::Sender<Progress>,
}

impl<K: Key> Feed<K> {
    /// Adds a key at once, with the source's name as its trigger.
    pub fn add(&self, key: K) {
        self.add_with(key, AddOptions::new());
    }

    /// Adds a key, with the source's name as its trigger unless `options` has one.
    pub fn add_with(&self, key: K, mut options: AddOptions) {
        options.request.trigger.get_or_insert_with(|| self.name.clone());
        self.queue.add_with(key, options);
    }

    /// This feed with a cause for its adds, if the queue keeps causes.
    // Hidden: as for `Cause`.
    #[doc(hidden)]
    pub fn because(&self, cause: impl FnOnce() -> Cause) -> Option<Self> {
        let is_kept = self.queue.shared.keeps_causes.load(Relaxed);
        is_kept.then(|| Self { name: self.name.because(cause()), ..self.clone() })
    }

    /// Reports the ID of the store whose changes it now adds.
    // Hidden: for a manager's snapshot, which shows what feeds what.
    #[doc(hidden)]
    pub fn follows(&self, store: u64) {
        self.progress.send_modify(|progress| progress.status.store = Some(store));
    }

    /// The queue itself. Adds made directly do not carry the source's name.
    pub fn queue(&self) -> &Queue<K> {
        &self.queue
    }

    /// Reports that every initial key has been added. It implies [`recovered`](Self::recovered), and may be repeated.
    pub fn mark_synced(&self) {
        self.progress.send_if_modified(Progress::mark_synced);
    }

    /// Reports that the source is failing but keeps trying, before or after it has synced.
    ///
    /// The error shows in the [status](Running::status) and in a timeout. Logging it is up to the source.
    pub fn retrying(&self, error: impl Into<BoxError>) {
        let error = error.into().into();
        self.progress.send_if_modified(|progress| progress.retrying(error));
    }

    /// Reports that the failure given to [`retrying`](Self::retrying) is over.
    pub fn recovered(&self) {
        self.progress.send_if_modified(Progress::recovered);
    }

    /// Reports that this source may have missed changes, and cannot tell which keys they concerned.
    /// The sources that follow [`gaps`](Self::gaps) then add their keys again.
    ///
    /// `part` narrows that to one group of keys: for Kubernetes objects, a namespace. Nothing happens
    /// if the queue has yet to hand out a key, since no work can have seen what the source missed.
    pub fn report_gap(&self, part: Option<&str>) {
        let shared = &self.queue.shared;
        if shared.update(|state| state.has_handed_out) {
            shared.gaps.send_modify(|reported| reported.add(part));
        }
    }

    /// The gaps that any source of this queue reports from now on, this one included.
    pub fn gaps(&self) -> Gaps {
        Gaps::new(self.queue.shared.gaps.subscribe())
    }
}

impl<K> fmt::Debug for Feed<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Feed")
            .field("source", &self.name.as_str())
            .field("queue", &self.queue)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests;

//! A controller's sources, which can be added and removed at any time.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, Weak},
    time::Duration,
};

use kubeloop_workqueue::{Key, Queue, Running, Source, SourceStatus, Started};
use parking_lot::Mutex;
use tokio::{runtime, sync::watch};

pub(crate) struct Sources<K>(Mutex<Registry<K>>);

struct Registry<K> {
    entries: BTreeMap<u64, Entry<K>>,
    next_id: u64,
    stage: Stage<K>,
    /// Signals that a source was added or removed.
    membership: watch::Sender<()>,
}

enum Stage<K> {
    Idle,
    Feeding(Queue<K>, runtime::Handle),
    Closed,
}

struct Entry<K> {
    /// `None` once the controller is gone. Its last status stays readable.
    source: Option<Arc<dyn Source<K>>>,
    /// Its latest start. Dropping the sender tells waiters that there will be none.
    running: watch::Sender<Option<Arc<Running>>>,
}

impl<K: Key> Entry<K> {
    fn start(&self, queue: &Queue<K>) -> Option<Arc<Running>> {
        let running = Arc::new(kubeloop_workqueue::start(self.source.clone()?, queue));
        self.running.send_replace(Some(running.clone()));
        Some(running)
    }

    fn running(&self) -> Option<Arc<Running>> {
        self.running.borrow().clone()
    }
}

impl<K: Key> Sources<K> {
    pub(crate) fn new() -> Self {
        let (entries, membership) = Default::default();
        Self(Mutex::new(Registry { entries, next_id: 0, stage: Stage::Idle, membership }))
    }

    pub(crate) fn membership(&self) -> watch::Receiver<()> {
        self.0.lock().membership.subscribe()
    }

    pub(crate) fn add(self: &Arc<Self>, source: Arc<dyn Source<K>>) -> SourceHandle {
        let (sender, running) = watch::channel(None);
        let entry = Entry { source: Some(source), running: sender };
        let mut registry = self.0.lock();
        let id = registry.next_id;
        registry.next_id += 1;
        if let Stage::Feeding(queue, runtime) = &registry.stage {
            let _in_runtime = runtime.enter();
            entry.start(queue);
        }
        if !matches!(registry.stage, Stage::Closed) {
            registry.entries.insert(id, entry);
            registry.membership.send_replace(());
        }
        SourceHandle { id, owner: Arc::<Self>::downgrade(self), running, detached: false }
    }

    /// Starts every source, and from now on each new one as it is added.
    pub(crate) fn start(&self, queue: &Queue<K>) -> Vec<Arc<Running>> {
        let mut registry = self.0.lock();
        if matches!(registry.stage, Stage::Idle) {
            registry.stage = Stage::Feeding(queue.clone(), runtime::Handle::current());
        }
        registry.entries.values().filter_map(|entry| entry.start(queue)).collect()
    }

    pub(crate) fn running(&self) -> Vec<Arc<Running>> {
        self.0.lock().entries.values().filter_map(Entry::running).collect()
    }

    /// Tells every source to stop, and returns them to be waited for.
    pub(crate) fn cancel(&self) -> Vec<Arc<Running>> {
        let mut registry = self.0.lock();
        if matches!(registry.stage, Stage::Feeding(..)) {
            registry.stage = Stage::Idle;
        }
        registry
            .entries
            .values()
            .filter_map(Entry::running)
            .inspect(|running| running.cancel())
            .collect()
    }

    pub(crate) fn close(&self) {
        let mut registry = self.0.lock();
        registry.stage = Stage::Closed;
        let sources: Vec<_> =
            registry.entries.values_mut().map(|entry| entry.source.take()).collect();
        registry
            .entries
            .retain(|_, entry| entry.running().inspect(|running| running.cancel()).is_some());
        // A source may own a `SourceHandle`, which takes the lock when dropped.
        drop(registry);
        drop(sources);
    }
}

/// [`Sources`], whatever its key type.
trait Owner: Send + Sync {
    fn remove(&self, id: u64);
}

impl<K: Key> Owner for Sources<K> {
    fn remove(&self, id: u64) {
        let mut registry = self.0.lock();
        let entry = registry.entries.remove(&id);
        registry.membership.send_replace(());
        drop(registry);
        if let Some(running) = entry.and_then(|entry| entry.running()) {
            running.cancel();
        }
    }
}

/// A source that was [added](crate::Handle::add_source) to a controller. Dropping this stops and removes it.
#[must_use = "dropping this removes the source; call `detach` to keep it"]
pub struct SourceHandle {
    id: u64,
    owner: Weak<dyn Owner>,
    running: watch::Receiver<Option<Arc<Running>>>,
    detached: bool,
}

impl SourceHandle {
    /// Waits for the controller to begin the source, and then as [`Running::wait_synced`] does: a source
    /// that has not synced within `limit` of that is stopped.
    pub async fn wait_synced(&self, limit: Duration) -> Started {
        let running = self
            .running
            .clone()
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|running| running.clone());
        match running {
            Some(running) => running.wait_synced(limit).await,
            None => Started::Cancelled,
        }
    }

    /// The source's condition; `None` until it has begun.
    pub fn status(&self) -> Option<SourceStatus> {
        self.running.borrow().as_ref().map(|running| running.status())
    }

    /// Removes the source, and waits until it has been dropped with everything it held.
    pub async fn stop(&self) {
        self.remove();
        let running = self.running.borrow().clone();
        if let Some(running) = running {
            running.stop().await;
        }
    }

    /// Leaves the source in place for the rest of the controller's life.
    pub fn detach(mut self) {
        self.detached = true;
    }

    fn remove(&self) {
        if let Some(owner) = self.owner.upgrade() {
            owner.remove(self.id);
        }
    }
}

impl Drop for SourceHandle {
    fn drop(&mut self) {
        if !self.detached {
            self.remove();
        }
    }
}

impl fmt::Debug for SourceHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SourceHandle").field("status", &self.status()).finish_non_exhaustive()
    }
}

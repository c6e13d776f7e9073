//! A set of namespaces that changes, and the order in which one leaves it.

mod feed;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use futures::FutureExt;
use kubeloop_core::is_namespace_name;
use tokio::{sync::watch, time::timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::feed::Feed;
use crate::InvalidSetting;

/// How often to warn of a leave that is still waiting for reconciles.
const SLOW_LEAVE: Duration = Duration::from_secs(30);

/// The namespaces that a cache watches, if they come and go. Empty means none. Cheap to clone.
///
/// By default each namespace gets one watch for each kind, so a Role in it is enough. When one leaves, stores
/// drop its objects as [out of scope](kubeloop_store::Changes::remove_out_of_scope), not as deleted.
#[derive(Clone)]
pub struct NamespaceSet(Arc<Inner>);

struct Inner {
    state: watch::Sender<Members>,
    feed: Feed,
    has_cluster_wide_watch: AtomicBool,
}

#[derive(Default)]
pub(crate) struct Members {
    pub(crate) is_synced: bool,
    /// Goes up when one joins.
    pub(crate) version: u64,
    wanted: BTreeSet<String>,
    /// Those that are leaving too. One that is wanted again joins anew when it has left.
    pub(crate) all: BTreeMap<String, Arc<Member>>,
}

/// One namespace, from a join to the end of the next leave.
#[derive(Debug, Default)]
pub(crate) struct Member {
    /// Cancelled when the leave begins.
    pub(crate) revoked: CancellationToken,
    runs: TaskTracker,
    /// Cancelled once no reconcile is running.
    pub(crate) released: CancellationToken,
    /// The informers that may hold its objects.
    pub(crate) stores: TaskTracker,
    gone: CancellationToken,
}

impl NamespaceSet {
    /// A set that begins with `names`, and changes by [`insert`](Self::insert) and [`remove`](Self::remove).
    ///
    /// # Errors
    /// If one is no namespace name.
    pub fn new(names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, InvalidSetting> {
        let set = Self::empty();
        names.into_iter().try_for_each(|name| set.insert(name.as_ref()))?;
        Ok(set)
    }

    /// Like [`new`](Self::new), with no namespace yet.
    pub fn empty() -> Self {
        let set = Self::unsynced(Feed::default());
        set.0.state.send_modify(|state| state.is_synced = true);
        set
    }

    fn unsynced(feed: Feed) -> Self {
        Self(Arc::new(Inner {
            state: watch::Sender::default(),
            feed,
            has_cluster_wide_watch: false.into(),
        }))
    }

    /// Opens one cluster-wide watch for each kind, in place of one for each namespace and kind. It
    /// needs cluster-wide `list` and `watch`. Objects of other namespaces are dropped before they
    /// are decoded, and a join lists only its own namespace. Off by default.
    ///
    /// It applies to all clones of the set, and to the informers that start afterwards.
    #[must_use]
    pub fn cluster_wide_watch(self, enabled: bool) -> Self {
        self.0.has_cluster_wide_watch.store(enabled, SeqCst);
        self
    }

    // Hidden: for the check of permissions at an operator's start.
    #[doc(hidden)]
    pub fn has_cluster_wide_watch(&self) -> bool {
        self.0.has_cluster_wide_watch.load(SeqCst)
    }

    /// Adds a namespace, and returns at once. If it is still leaving, it joins when it has left.
    /// In a set that follows a selector or a store, their next change undoes this.
    ///
    /// # Errors
    /// If it is no namespace name.
    pub fn insert(&self, name: &str) -> Result<(), InvalidSetting> {
        if !is_namespace_name(name) {
            return Err(InvalidSetting::Namespace(name.into()));
        }
        self.0.state.send_if_modified(|state| state.wanted.insert(name.into()) && state.join(name));
        Ok(())
    }

    /// Makes a namespace leave, at once. The future waits until its reconciles have been cancelled and
    /// have returned, and its objects have left the informers' stores. So do not await it in one of those.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn remove(&self, name: &str) -> impl Future<Output = ()> + Send + use<> {
        let mut gone = None;
        self.0.state.send_if_modified(|state| {
            self.begin_leave(state, name);
            gone = state.all.get(name).map(|member| member.gone.clone());
            false
        });
        async move {
            if let Some(gone) = gone {
                gone.cancelled().await;
            }
        }
    }

    /// The namespaces in it, in order.
    pub fn names(&self) -> Vec<String> {
        self.0.state.borrow().wanted.iter().cloned().collect()
    }

    /// Whether a namespace is in it. It is not once its leave has begun.
    pub fn contains(&self, name: &str) -> bool {
        self.0.state.borrow().wanted.contains(name)
    }

    /// Keeps a namespace's objects in the stores while the guard lives. The token is cancelled when it
    /// begins to leave. `None` if it is not in the set, or its last leave has yet to end.
    // Hidden: for a controller's permits.
    #[doc(hidden)]
    pub fn hold(&self, name: &str) -> Option<(CancellationToken, impl Send + Sync + use<>)> {
        // A leave begins under the same lock, so it either waits for this guard or is seen here.
        let state = self.0.state.borrow();
        let member = state.all.get(name).filter(|member| !member.revoked.is_cancelled())?;
        Some((member.revoked.clone(), member.runs.token()))
    }

    pub(crate) fn subscribe(&self) -> watch::Receiver<Members> {
        self.0.state.subscribe()
    }

    pub(crate) fn version(&self) -> u64 {
        self.0.state.borrow().version
    }

    /// Makes it equal to `names`, which are valid.
    fn replace(&self, names: BTreeSet<String>) {
        self.0.state.send_if_modified(|state| {
            for name in Vec::from_iter(state.wanted.difference(&names).cloned()) {
                self.begin_leave(state, &name);
            }
            let mut has_changed = !std::mem::replace(&mut state.is_synced, true);
            for name in &names {
                has_changed |= state.join(name);
            }
            state.wanted = names;
            has_changed
        });
    }

    fn begin_leave(&self, state: &mut Members, name: &str) {
        state.wanted.remove(name);
        if let Some(member) = state.all.get(name).filter(|it| !it.revoked.is_cancelled()) {
            member.revoked.cancel();
            tokio::spawn(self.clone().leave(name.into(), member.clone()).boxed());
        }
    }

    async fn leave(self, namespace: String, member: Arc<Member>) {
        member.runs.close();
        while timeout(SLOW_LEAVE, member.runs.wait()).await.is_err() {
            let running = member.runs.len();
            tracing::warn!(
                namespace,
                running,
                "the namespace cannot leave until its reconciles return"
            );
        }
        member.released.cancel();
        member.stores.close();
        member.stores.wait().await;
        tracing::info!(namespace, "the namespace has left");
        self.0.state.send_if_modified(|state| {
            state.all.remove(&namespace);
            state.wanted.contains(&namespace) && state.join(&namespace)
        });
        member.gone.cancel();
    }
}

impl Members {
    fn join(&mut self, namespace: &str) -> bool {
        let is_new = !self.all.contains_key(namespace);
        if is_new {
            tracing::info!(namespace, "the namespace has joined");
            self.all.insert(namespace.into(), Arc::default());
            self.version += 1;
        }
        is_new
    }
}

impl fmt::Debug for NamespaceSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("NamespaceSet").field(&self.names()).finish()
    }
}

// So that a configuration that has one is too. No panic leaves its state half changed.
impl std::panic::UnwindSafe for NamespaceSet {}
impl std::panic::RefUnwindSafe for NamespaceSet {}

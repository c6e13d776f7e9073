use std::{fmt, future::pending, sync::Arc, time::Duration};

use futures::{TryStreamExt, stream::FuturesUnordered};
use kube_client::Client;
use kubeloop_core::{
    GroupVersionKind, KindOf, Object, ObjectKey, ResourceInfo, TypedObject, describe_kind,
};
use kubeloop_store::Store;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{
    Builder, Monitor, NamespaceSet, State, Status, SyncError, WatchHandle,
    reflector::Current,
    watch::{Plan, find_named},
};

/// A store of one kind, and the watches that keep it equal to the server. Cheap to clone.
pub struct Informer<T> {
    pub(crate) store: Store<ObjectKey, T>,
    pub(crate) shared: Arc<Shared>,
}

#[derive(Debug)]
pub(crate) struct Shared {
    pub(crate) gvk: GroupVersionKind,
    pub(crate) watches: Watches,
    pub(crate) is_sharded: bool,
    pub(crate) variant: String,
    /// `None` if someone else writes the store.
    pub(crate) stop: Option<CancellationToken>,
}

#[derive(Debug)]
pub(crate) enum Watches {
    /// Never empty.
    Fixed(Arc<[WatchHandle]>),
    Of {
        set: NamespaceSet,
        resource: ResourceInfo,
        current: watch::Receiver<Current>,
    },
}

impl<T: Object> Informer<T> {
    /// Configures an informer for the kind that `T` names.
    pub fn builder(client: Client) -> Builder<T>
    where
        T: TypedObject,
    {
        Self::builder_for(client, KindOf::new())
    }

    /// Configures an informer for a kind chosen at run time.
    pub fn builder_for(client: Client, kind: KindOf<T>) -> Builder<T> {
        Builder::new(client, kind)
    }

    /// Presents a store that you write yourself as an informer, as a test's own `Cache` might.
    ///
    /// It covers every namespace and is synced when the store is. Its status never changes and has
    /// no applied version, and [`stop`](Self::stop) does nothing.
    pub fn from_store(kind: &KindOf<T>, store: Store<ObjectKey, T>) -> Self {
        let (_, status) = watch::channel(Status { state: State::Watching, ..Status::default() });
        let plan = Arc::new(Plan { is_first: true, ..Plan::default() });
        let watch = WatchHandle { plan, status, transitions: watch::channel(()).1 };
        let shared = Shared {
            gvk: kind.gvk().clone(),
            watches: Watches::Fixed([watch].into()),
            is_sharded: false,
            variant: String::new(),
            stop: None,
        };
        Self { store, shared: Arc::new(shared) }
    }

    /// What the store would hold for an object fetched some other way: the object after the
    /// transform, or `None` if the filter rejects it or no watch covers it. Selectors are the
    /// server's to check, and the store does not change.
    pub fn admit(&self, object: T) -> Option<T> {
        let key = ObjectKey::of(&object);
        self.watches().iter().find(|watch| watch.covers(&key))?.admit(object)
    }

    /// A handle for any type of object that does not keep the informer running.
    pub fn monitor(&self) -> Monitor {
        Monitor::new(self)
    }
}

impl<T> Informer<T> {
    /// The objects. The handle keeps the informer running, as does each subscription to it.
    pub fn store(&self) -> Store<ObjectKey, T> {
        self.store.clone()
    }

    /// The kind.
    pub fn gvk(&self) -> &GroupVersionKind {
        &self.shared.gvk
    }

    /// The watches that it has now. With an empty [`NamespaceSet`] there are none.
    pub fn watches(&self) -> Arc<[WatchHandle]> {
        self.shared.watches()
    }

    /// The status of its watch. Of several, this is the one in the worst state, with the undecodable
    /// objects of them all.
    pub fn status(&self) -> Status {
        self.shared.status()
    }

    /// Waits until every watch has stored its first list, for at most `limit`.
    ///
    /// With a [`NamespaceSet`], it does not wait for a namespace that is forbidden or has joined later.
    /// To wait through any failure, use [`Store::synced`].
    ///
    /// # Errors
    /// At the limit, or as soon as the server refuses a watch that has not synced, as for a missing
    /// permission or CRD. The informer keeps trying either way.
    pub async fn wait_synced(&self, limit: Duration) -> Result<(), SyncError> {
        self.wait_synced_in(|watch| !watch.is_of_set(), limit).await
    }

    /// Like [`wait_synced`](Self::wait_synced), for only the watches that `needed` picks.
    ///
    /// # Errors
    /// As for `wait_synced`.
    pub async fn wait_synced_in(
        &self,
        needed: impl Fn(&WatchHandle) -> bool,
        limit: Duration,
    ) -> Result<(), SyncError> {
        if let Watches::Of { set, current, .. } = &self.shared.watches {
            return Box::pin(self.wait_for_members(set, current.clone(), needed, limit)).await;
        } else if self.store.is_synced() {
            return Ok(());
        }
        let all = self.watches();
        let watches: Vec<_> = all.iter().filter(|watch| needed(watch)).collect();
        let lists: FuturesUnordered<_> = watches.iter().copied().map(first_list).collect();
        tokio::select! {
            biased;
            result = self.store.synced() => result.map_err(SyncError::Ended),
            result = lists.try_collect() => result,
            () = tokio::time::sleep(limit) => {
                let waiting = watches.iter().map(|watch| watch.status()).filter(|it| !it.synced);
                let source = waiting.filter_map(|status| status.last_error).next();
                Err(SyncError::TimedOut { kind: describe_kind(self.gvk()), limit, source })
            }
        }
    }

    async fn wait_for_members(
        &self,
        set: &NamespaceSet,
        mut current: watch::Receiver<Current>,
        needed: impl Fn(&WatchHandle) -> bool,
        limit: Duration,
    ) -> Result<(), SyncError> {
        let (version, selector) = (set.version(), set.selector().map(|it| it.watches()));
        let (selector, deadline) = (selector.unwrap_or_default(), tokio::time::sleep(limit));
        let mut deadline = std::pin::pin!(deadline);
        let timed_out = || {
            let watches = self.watches();
            let all = selector.iter().chain(&*watches).map(WatchHandle::status);
            let source = all.filter(|it| !it.synced).find_map(|status| status.last_error);
            Err(SyncError::TimedOut { kind: describe_kind(self.gvk()), limit, source })
        };
        let caught_up = async {
            if let Some(watch) = selector.first() {
                first_list(watch).await?;
            }
            self.store.synced().await.map_err(SyncError::Ended)?;
            _ = current.wait_for(|current| current.version >= version).await;
            Ok::<_, SyncError>(())
        };
        tokio::select! {
            biased;
            result = caught_up => result?,
            reason = self.store.ended() => return Err(SyncError::Ended(reason)),
            () = &mut deadline => return timed_out(),
        }
        let all = self.watches();
        let watches = all.iter().filter(|it| needed(it) && !it.with_status(Status::is_synced));
        let lists: FuturesUnordered<_> = watches.map(first_list).collect();
        tokio::select! {
            biased;
            result = lists.try_collect() => result,
            reason = self.store.ended() => Err(SyncError::Ended(reason)),
            () = deadline => timed_out(),
        }
    }

    /// A handle whose subscriptions end when `revoked` is cancelled; see [`Store::until`].
    #[must_use]
    pub fn until(&self, revoked: CancellationToken) -> Self {
        Self { store: self.store.until(revoked), shared: self.shared.clone() }
    }

    /// Stops the informer for every holder, and waits until its requests have been dropped.
    /// The store keeps its last state.
    pub async fn stop(&self) {
        if let Some(stop) = &self.shared.stop {
            stop.cancel();
            self.store.downgrade().ended().await;
        }
    }
}

// Hidden: for the sources and permits that treat each namespace on its own.
#[doc(hidden)]
impl<T> Informer<T> {
    /// The set that its namespaces come from, if they change.
    pub fn namespace_set(&self) -> Option<&NamespaceSet> {
        self.shared.set()
    }

    /// Whether each of its watches is of one namespace.
    pub fn is_by_namespace(&self) -> bool {
        match &self.shared.watches {
            // The one for all other namespaces would come first.
            Watches::Fixed(all) => all[0].namespace().is_some() && !all[0].plan.by_name,
            Watches::Of { .. } => true,
        }
    }

    /// The watch of just this namespace.
    pub fn watch_of(&self, namespace: &str) -> Option<WatchHandle> {
        find_named(&self.watches(), namespace).cloned()
    }

    /// How the kind was served at the start, if it follows a set, which may have no watch to ask.
    pub fn resource_at_start(&self) -> Option<&ResourceInfo> {
        match &self.shared.watches {
            Watches::Fixed(_) => None,
            Watches::Of { resource, .. } => Some(resource),
        }
    }

    /// Its watches, once they are no longer `known`.
    pub async fn watches_after(&self, known: &Arc<[WatchHandle]>) -> Arc<[WatchHandle]> {
        let Watches::Of { current, .. } = &self.shared.watches else { return pending().await };
        let mut current = current.clone();
        let changed = current.wait_for(|now| !Arc::ptr_eq(&now.watches, known));
        let changed = changed.await.map(|now| now.watches.clone()).ok();
        match changed {
            Some(watches) => watches,
            None => pending().await,
        }
    }
}

/// Never completes for a watch that stops first: the store's end reports that.
async fn first_list(watch: &WatchHandle) -> Result<(), SyncError> {
    match watch.wait_for(|status| status.synced || status.refusal().is_some()).await {
        Some(status) => status.refusal().cloned().map(SyncError::Refused).map_or(Ok(()), Err),
        None if watch.has_left() => Ok(()),
        None => pending().await,
    }
}

impl Shared {
    pub(crate) fn watches(&self) -> Arc<[WatchHandle]> {
        match &self.watches {
            Watches::Fixed(watches) => watches.clone(),
            Watches::Of { current, .. } => current.borrow().watches.clone(),
        }
    }

    pub(crate) fn set(&self) -> Option<&NamespaceSet> {
        match &self.watches {
            Watches::Fixed(_) => None,
            Watches::Of { set, .. } => Some(set),
        }
    }

    pub(crate) fn status(&self) -> Status {
        let badness = |status: &Status| (status.state == State::Failing, !status.synced);
        let watches = self.watches();
        let statuses = watches.iter().map(WatchHandle::status);
        let merged = statuses.reduce(|a, b| {
            let (mut worse, other) = if badness(&b) > badness(&a) { (b, a) } else { (a, b) };
            worse.synced &= other.synced;
            if !other.orphaning.is_empty() {
                Arc::make_mut(&mut worse.orphaning).extend((*other.orphaning).clone());
            }
            if !other.undecodable.is_empty() {
                Arc::make_mut(&mut worse.undecodable).extend((*other.undecodable).clone());
            }
            worse
        });
        // An empty set has nothing to wait for.
        let synced = self.set().is_some_and(|set| set.subscribe().borrow().is_synced);
        let state = if synced { State::Watching } else { State::Starting };
        merged.unwrap_or_else(|| Status { state, synced, ..Status::default() })
    }
}

impl<T> Clone for Informer<T> {
    fn clone(&self) -> Self {
        Self { store: self.store.clone(), shared: self.shared.clone() }
    }
}

impl<T> fmt::Debug for Informer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Informer").field("store", &self.store).finish_non_exhaustive()
    }
}

use std::{
    any::{Any, type_name},
    fmt,
    sync::Arc,
    time::Duration,
};

use futures::{
    FutureExt,
    future::{BoxFuture, join_all},
};
use kubeloop_core::{GroupVersionKind, Object, ObjectKey, Slots, Summary, describe_kind};
use kubeloop_store::{Ended, Store, WeakStore};
use serde_json::Value;

use crate::{
    Informer, NamespaceSet, Status, SyncError, WatchHandle, informer::Shared, served_json,
};

/// An informer of any type, seen from outside: for health checks, metrics and registries.
/// It does not keep the informer running.
#[derive(Clone)]
pub struct Monitor {
    shared: Arc<Shared>,
    store: Arc<dyn AnyStore>,
    store_id: u64,
    type_name: &'static str,
}

trait AnyStore: Any + Send + Sync {
    /// The number of objects and the longest backlog, while it is running.
    fn sizes(&self) -> Option<(usize, usize)>;
    fn summary(&self, key: &ObjectKey) -> Option<Summary>;
    fn keys(&self) -> Vec<ObjectKey>;
    fn is_delivering(&self) -> bool;
    fn served_json(&self, object: &Summary) -> Option<Value>;
    fn is_running(&self) -> bool;
    fn has_ended(&self) -> bool;
    fn ended(&self) -> BoxFuture<'_, Ended>;
}

fn running<T>(store: &WeakStore<ObjectKey, T>) -> Option<Store<ObjectKey, T>> {
    store.upgrade().filter(|store| store.end_reason().is_none())
}

impl<T: Object> AnyStore for WeakStore<ObjectKey, T> {
    fn sizes(&self) -> Option<(usize, usize)> {
        running(self).map(|store| (store.len(), store.backlog()))
    }

    fn summary(&self, key: &ObjectKey) -> Option<Summary> {
        running(self)?.entry(key)?.summary().cloned()
    }

    fn served_json(&self, object: &Summary) -> Option<Value> {
        let entry = running(self).filter(|_| !T::metadata_api())?.entry(object.key())?;
        let stored: &Summary = entry.summary()?;
        let same =
            (stored.uid(), stored.resource_version()) == (object.uid(), object.resource_version());
        same.then(|| served_json(&entry))?
    }

    fn keys(&self) -> Vec<ObjectKey> {
        running(self).map(|store| store.keys()).unwrap_or_default()
    }

    fn is_delivering(&self) -> bool {
        running(self).is_some_and(|store| store.is_delivering())
    }

    fn is_running(&self) -> bool {
        running(self).is_some()
    }

    fn has_ended(&self) -> bool {
        WeakStore::has_ended(self)
    }

    fn ended(&self) -> BoxFuture<'_, Ended> {
        Box::pin(WeakStore::ended(self))
    }
}

impl Monitor {
    pub(crate) fn new<T: Object>(informer: &Informer<T>) -> Self {
        let store = Arc::new(informer.store.downgrade());
        let store_id = informer.store.id();
        Self { shared: informer.shared.clone(), store, store_id, type_name: type_name::<T>() }
    }

    /// The informer, if it is running and holds objects of type `T`.
    pub fn upgrade<T: Object>(&self) -> Option<Informer<T>> {
        let store = running((&*self.store as &dyn Any).downcast_ref()?)?;
        (!self.is_stopping()).then(|| Informer { store, shared: self.shared.clone() })
    }

    /// Whether it is a monitor of `informer`.
    // Hidden: for cached reads, which would otherwise allocate a monitor to compare with.
    #[doc(hidden)]
    pub fn is_of<T>(&self, informer: &Informer<T>) -> bool {
        Arc::ptr_eq(&self.shared, &informer.shared)
    }

    /// The kind.
    pub fn gvk(&self) -> &GroupVersionKind {
        &self.shared.gvk
    }

    /// The Rust type of its objects, which tells apart informers of one kind.
    pub fn type_name(&self) -> &'static str {
        self.type_name
    }

    /// What tells it from a cache's other informers of its kind and type; empty for the shared one.
    // Hidden: for a manager's metrics.
    #[doc(hidden)]
    pub fn variant(&self) -> &str {
        &self.shared.variant
    }

    /// The [ID](Store::id) of its store.
    // Hidden: for a manager's snapshot, which shows what feeds what.
    #[doc(hidden)]
    pub fn store_id(&self) -> u64 {
        self.store_id
    }

    /// Whether it is in use and has not been told to stop.
    pub fn is_running(&self) -> bool {
        !self.is_stopping() && self.store.is_running()
    }

    /// Whether it has finished stopping.
    pub fn has_stopped(&self) -> bool {
        self.store.has_ended()
    }

    /// See [`Informer::watches`].
    pub fn watches(&self) -> Arc<[WatchHandle]> {
        self.shared.watches()
    }

    /// The set that its namespaces come from, if they change.
    // Hidden: for a cache and a manager's snapshot.
    #[doc(hidden)]
    pub fn namespace_set(&self) -> Option<&NamespaceSet> {
        self.shared.set()
    }

    /// See [`Informer::status`].
    pub fn status(&self) -> Status {
        self.shared.status()
    }

    /// How many objects it holds; 0 once it has stopped.
    pub fn objects(&self) -> usize {
        self.store.sizes().map_or(0, |(objects, _)| objects)
    }

    /// How many changes are waiting for its slowest subscriber.
    pub fn backlog(&self) -> usize {
        self.store.sizes().map_or(0, |(_, backlog)| backlog)
    }

    /// The keys of the objects that it holds.
    // Hidden: for the test kit, which must know when an operator is idle.
    #[doc(hidden)]
    pub fn keys(&self) -> Vec<ObjectKey> {
        self.store.keys()
    }

    /// Whether a subscriber has yet to deal with a change.
    // Hidden: as for `keys`.
    #[doc(hidden)]
    pub fn is_delivering(&self) -> bool {
        self.store.is_delivering()
    }

    /// The version of one object that it holds, if it is running.
    pub fn summary(&self, key: &ObjectKey) -> Option<Summary> {
        self.store.summary(key)
    }

    /// That version of the object as the server sent it, if it is held whole and packed.
    // Hidden: the client needs it to agree with the server, and packing is no promise.
    #[doc(hidden)]
    pub fn served_json(&self, object: &Summary) -> Option<Value> {
        self.store.served_json(object)
    }

    /// Tells the informer to stop, at once. The future waits until it has.
    pub fn stop(&self) -> impl Future<Output = ()> + Send + '_ {
        let stop = self.shared.stop.as_ref().inspect(|stop| stop.cancel());
        async move {
            if stop.is_some() {
                self.stopped().await;
            }
        }
    }

    /// Waits until the informer has stopped, for whatever reason.
    pub async fn stopped(&self) {
        self.store.ended().await;
    }

    fn is_stopping(&self) -> bool {
        self.shared.stop.as_ref().is_some_and(|stop| stop.is_cancelled())
    }
}

// Hidden: for a sharded manager, and for the readers of its cache.
#[doc(hidden)]
impl Monitor {
    /// Whether it stores only the objects of some slots.
    pub fn is_sharded(&self) -> bool {
        self.shared.is_sharded
    }

    /// Makes its watches [stale](WatchHandle::is_stale) until they have all that was written before
    /// now. A sharded one lists again, and announces every object of `slots` as an initial add. Any
    /// other catches up with the server's present version, unless it `must_list`.
    pub fn claimed(&self, slots: Slots, must_list: bool) {
        if self.shared.stop.is_some() {
            self.watches().iter().for_each(|watch| {
                watch.plan.freshness.claimed(slots, must_list || self.is_sharded())
            });
        }
    }

    /// Has those stale watches that `needed` picks list again, and waits until they have. It does not
    /// wait for one that has yet to sync or has lost its kind, nor for one forbidden namespace of several.
    ///
    /// # Errors
    /// At the limit.
    pub async fn wait_fresh(
        &self,
        needed: impl Fn(&WatchHandle) -> bool,
        limit: Duration,
    ) -> Result<(), SyncError> {
        let all = self.watches();
        let stale = || all.iter().filter(|watch| watch.is_stale() && needed(watch));
        let is_exempt = |status: &Status| {
            let is_one_of_several = all.len() > 1 || self.shared.set().is_some();
            !status.is_synced() || status.is_void() || (status.is_forbidden() && is_one_of_several)
        };
        let waits = Vec::from_iter(
            stale()
                .map(|watch| async {
                    let claim = watch.plan.freshness.hurry();
                    tokio::select! {
                        _ = watch.plan.freshness.until(|claims| claims.met >= claim) => {}
                        _ = watch.wait_for_transition(&is_exempt) => {}
                    }
                })
                .map(FutureExt::boxed),
        );
        tokio::time::timeout(limit, join_all(waits)).await.map(drop).map_err(|_| {
            let source = stale().find_map(|watch| watch.status().failure().cloned());
            SyncError::TimedOut { kind: describe_kind(self.gvk()), limit, source }
        })
    }
}

/// Equal monitors watch the same informer.
impl PartialEq for Monitor {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.shared, &other.shared)
    }
}

impl Eq for Monitor {}

impl fmt::Debug for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut debug = f.debug_struct("Monitor");
        debug.field("gvk", self.gvk()).field("type", &self.type_name).finish_non_exhaustive()
    }
}

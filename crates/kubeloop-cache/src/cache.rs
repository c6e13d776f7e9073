use std::{any::TypeId, sync::Arc, time::Duration};

use async_trait::async_trait;
use kubeloop_core::{GroupVersionKind, KindOf, Object, ObjectKey, ResourceInfo, TypedObject};
use kubeloop_informer::{Informer, Monitor, WatchHandle};

use crate::{Acquired, Error, Intent, Reader, Request, Selection};

/// A source of informers. Implement it, with [`#[async_trait]`](macro@crate::async_trait), to put a
/// cache of your own behind sources, clients and managers; read from one through [`CacheExt`].
#[async_trait]
pub trait Cache: Send + Sync + 'static {
    /// Finds or starts the informer that `request` names, without waiting for it to sync.
    async fn acquire(&self, request: Request) -> Result<Acquired, Error>;

    /// Finds out how the server serves a kind.
    async fn resolve(&self, gvk: &GroupVersionKind) -> Result<ResourceInfo, Error>;

    /// Stops every informer of a kind and waits until they have stopped. Their subscriptions end,
    /// with no delete events, and the next request starts afresh. An absent kind is fine.
    async fn remove(&self, gvk: &GroupVersionKind) {
        _ = gvk;
    }

    /// Waits until the informers that are running now have all synced, and fails as soon as one
    /// cannot, or at the limit. Nothing else waits for more than the one informer that it needs.
    async fn wait_synced(&self, limit: Duration) -> Result<(), Error> {
        _ = limit;
        Ok(())
    }

    /// The running informers of one kind, or of all.
    fn informers(&self, gvk: Option<&GroupVersionKind>) -> Vec<Monitor> {
        _ = gvk;
        Vec::new()
    }

    /// The namespaces that it watches a kind in, if that is namespaced; `None` for all, or if it cannot
    /// say. It asks no server.
    fn namespaces(&self, gvk: &GroupVersionKind) -> Option<Vec<String>> {
        _ = gvk;
        None
    }

    /// Whether objects of a kind keep their `managedFields` here, so that a client can give the same
    /// from the server. By default, whether a running informer of the kind keeps them.
    fn keeps_managed_fields(&self, gvk: &GroupVersionKind) -> bool {
        let keeps = |it: &Monitor| it.watches().iter().any(WatchHandle::keeps_managed_fields);
        self.informers(Some(gvk)).iter().any(keeps)
    }

    /// Whether the shared informer of a kind and type is known to have a selector or a transform.
    // Hidden: a controller's children then need an informer of their own.
    #[doc(hidden)]
    fn narrows(&self, _gvk: &GroupVersionKind, _object_type: TypeId) -> bool {
        false
    }
}

#[async_trait]
impl<C: Cache + ?Sized> Cache for Arc<C> {
    async fn acquire(&self, request: Request) -> Result<Acquired, Error> {
        (**self).acquire(request).await
    }

    async fn resolve(&self, gvk: &GroupVersionKind) -> Result<ResourceInfo, Error> {
        (**self).resolve(gvk).await
    }

    async fn remove(&self, gvk: &GroupVersionKind) {
        (**self).remove(gvk).await;
    }

    async fn wait_synced(&self, limit: Duration) -> Result<(), Error> {
        (**self).wait_synced(limit).await
    }

    fn informers(&self, gvk: Option<&GroupVersionKind>) -> Vec<Monitor> {
        (**self).informers(gvk)
    }

    fn namespaces(&self, gvk: &GroupVersionKind) -> Option<Vec<String>> {
        (**self).namespaces(gvk)
    }

    fn keeps_managed_fields(&self, gvk: &GroupVersionKind) -> bool {
        (**self).keeps_managed_fields(gvk)
    }

    fn narrows(&self, gvk: &GroupVersionKind, object_type: TypeId) -> bool {
        (**self).narrows(gvk, object_type)
    }
}

/// Typed access to any [`Cache`]. It is implemented for them all.
pub trait CacheExt: Cache {
    /// The shared informer for `kind`, started if need be and perhaps not yet synced. It runs as long
    /// as someone holds it, its store or a subscription.
    fn informer<T: Object>(
        &self,
        kind: &KindOf<T>,
    ) -> impl Future<Output = Result<Informer<T>, Error>> + Send {
        async move { self.acquire(Request::new(kind, Intent::Watch)).await?.informer() }
    }

    /// Reads objects of a kind chosen at run time.
    fn of<T: Object>(&self, kind: &KindOf<T>) -> Reader<'_, Self, T> {
        Reader::new(self, kind.clone())
    }

    /// See [`Reader::get`].
    fn get<T: TypedObject>(
        &self,
        key: &ObjectKey,
    ) -> impl Future<Output = Result<Option<Arc<T>>, Error>> + Send {
        async move { self.of(&KindOf::new()).get(key).await }
    }

    /// See [`Reader::list`].
    fn list<T: TypedObject>(
        &self,
        selection: &Selection<T>,
    ) -> impl Future<Output = Result<Vec<Arc<T>>, Error>> + Send {
        async move { self.of(&KindOf::new()).list(selection).await }
    }
}

impl<C: Cache + ?Sized> CacheExt for C {}

use std::{any::TypeId, collections::HashMap, fmt, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::{TryStreamExt, stream::FuturesUnordered};
use kubeloop_cache::{Acquired, Cache, Error, Intent, Request};
use kubeloop_core::{GroupVersionKind, ResourceInfo};
use kubeloop_informer::Monitor;
use parking_lot::RwLock;
use tokio_util::sync::CancellationToken;

/// A fallback cache and a map from kinds to delegates. Clones share their routes.
///
/// A client on top of it reads a delegated kind from its delegate, starting the informer there if
/// need be, and every other kind as it would from the fallback alone.
#[derive(Clone)]
pub struct RoutedCache(Arc<Inner>);

struct Inner {
    fallback: Arc<dyn Cache>,
    routes: RwLock<Routes>,
}

#[derive(Default)]
struct Routes {
    delegates: HashMap<GroupVersionKind, Arc<dyn Cache>>,
    /// For each kind that has been watched since its route last changed: cancelled at the next change.
    watched: HashMap<GroupVersionKind, CancellationToken>,
}

impl RoutedCache {
    /// A cache with no routes yet.
    pub fn new(fallback: impl Cache) -> Self {
        Self(Arc::new(Inner { fallback: Arc::new(fallback), routes: RwLock::default() }))
    }

    /// Sends exactly this group, version and kind to `delegate`, replacing any earlier route.
    /// One delegate may serve several kinds. It must not lead back to this cache.
    pub fn route(&self, gvk: GroupVersionKind, delegate: impl Cache) {
        let mut routes = self.0.routes.write();
        let watched = routes.watched.remove(&gvk);
        let _replaced = routes.delegates.insert(gvk, Arc::new(delegate));
        drop(routes);
        watched.inspect(CancellationToken::cancel);
    }

    /// Sends the kind to the fallback again, and says whether it had a route.
    pub fn unroute(&self, gvk: &GroupVersionKind) -> bool {
        let mut routes = self.0.routes.write();
        let Some(_removed) = routes.delegates.remove(gvk) else { return false };
        let watched = routes.watched.remove(gvk);
        drop(routes);
        watched.inspect(CancellationToken::cancel);
        true
    }

    fn pick(&self, gvk: &GroupVersionKind) -> Arc<dyn Cache> {
        self.0.routes.read().delegates.get(gvk).unwrap_or(&self.0.fallback).clone()
    }

    fn all(&self) -> Vec<Arc<dyn Cache>> {
        self.0.routes.read().delegates.values().chain([&self.0.fallback]).cloned().collect()
    }

    /// The token that ends a watch obtained from `cache`: already cancelled if the route has moved on.
    fn revocation(&self, gvk: GroupVersionKind, cache: &Arc<dyn Cache>) -> CancellationToken {
        let mut routes = self.0.routes.write();
        if Arc::ptr_eq(routes.delegates.get(&gvk).unwrap_or(&self.0.fallback), cache) {
            return routes.watched.entry(gvk).or_default().clone();
        }
        let revoked = CancellationToken::new();
        revoked.cancel();
        revoked
    }
}

#[async_trait]
impl Cache for RoutedCache {
    async fn acquire(&self, request: Request) -> Result<Acquired, Error> {
        let cache = self.pick(request.gvk());
        match request.intent() {
            Intent::Watch => {
                let gvk = request.gvk().clone();
                let acquired = cache.acquire(request).await?;
                Ok(acquired.until(self.revocation(gvk, &cache)))
            }
            // A route says that the kind is to be cached, so it is no surprise to start it.
            Intent::Peek if !Arc::ptr_eq(&cache, &self.0.fallback) => {
                cache.acquire(request.with_intent(Intent::Read)).await
            }
            _ => cache.acquire(request).await,
        }
    }

    async fn resolve(&self, gvk: &GroupVersionKind) -> Result<ResourceInfo, Error> {
        self.pick(gvk).resolve(gvk).await
    }

    async fn remove(&self, gvk: &GroupVersionKind) {
        self.pick(gvk).remove(gvk).await;
    }

    async fn wait_synced(&self, limit: Duration) -> Result<(), Error> {
        // Unlike `try_join_all`, this reports a failure at once however many caches there are.
        let caches = self.all();
        caches
            .iter()
            .map(|cache| cache.wait_synced(limit))
            .collect::<FuturesUnordered<_>>()
            .try_collect()
            .await
    }

    fn informers(&self, gvk: Option<&GroupVersionKind>) -> Vec<Monitor> {
        if let Some(gvk) = gvk {
            return self.pick(gvk).informers(Some(gvk));
        }
        let mut distinct = Vec::new();
        for monitor in self.all().iter().flat_map(|cache| cache.informers(None)) {
            if !distinct.contains(&monitor) {
                distinct.push(monitor);
            }
        }
        distinct
    }

    fn namespaces(&self, gvk: &GroupVersionKind) -> Option<Vec<String>> {
        self.pick(gvk).namespaces(gvk)
    }

    fn keeps_managed_fields(&self, gvk: &GroupVersionKind) -> bool {
        self.pick(gvk).keeps_managed_fields(gvk)
    }

    fn narrows(&self, gvk: &GroupVersionKind, object_type: TypeId) -> bool {
        self.pick(gvk).narrows(gvk, object_type)
    }
}

impl fmt::Debug for RoutedCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let routes = self.0.routes.read();
        f.debug_struct("RoutedCache").field("routes", &routes.delegates.keys()).finish()
    }
}

//! A cache for one controller alone.

use std::{collections::HashMap, sync::Arc};

use kubeloop_cache::{Cache, InformerCache};
use kubeloop_core::GroupVersionKind;
use kubeloop_routed_cache::RoutedCache;
use parking_lot::Mutex;

/// Holds the kinds that the controller watches, and leaves the rest to the shared cache.
pub(crate) struct Private {
    pub(crate) own: InformerCache,
    pub(crate) routed: RoutedCache,
    /// How many [`Route`]s each kind has.
    routes: Mutex<HashMap<GroupVersionKind, usize>>,
}

impl Private {
    pub(crate) fn new(own: InformerCache, shared: Arc<dyn Cache>) -> Arc<Self> {
        Arc::new(Self { own, routed: RoutedCache::new(shared), routes: Mutex::default() })
    }

    pub(crate) fn route(self: &Arc<Self>, gvk: &GroupVersionKind) -> Route {
        let mut routes = self.routes.lock();
        let count = routes.entry(gvk.clone()).or_default();
        *count += 1;
        if *count == 1 {
            self.routed.route(gvk.clone(), self.own.clone());
        }
        Route { cache: self.clone(), gvk: gvk.clone() }
    }
}

/// Keeps a kind in the private cache.
pub(crate) struct Route {
    cache: Arc<Private>,
    gvk: GroupVersionKind,
}

impl Drop for Route {
    fn drop(&mut self) {
        let mut routes = self.cache.routes.lock();
        let Some(count) = routes.get_mut(&self.gvk) else { return };
        *count -= 1;
        if *count == 0 {
            routes.remove(&self.gvk);
            self.cache.routed.unroute(&self.gvk);
            // A read may have pinned them. The call stops each; its future would only wait.
            for informer in self.cache.own.informers(Some(&self.gvk)) {
                drop(informer.stop());
            }
        }
    }
}

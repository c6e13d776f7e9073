//! A cache for one controller alone.

use std::{collections::HashMap, sync::Arc};

use kubeloop_cache::{Cache, InformerCache};
use kubeloop_core::GroupVersionKind;
use kubeloop_routed_cache::RoutedCache;
use parking_lot::Mutex;

/// Holds the kinds that the controller watches, and leaves the rest to the shared cache.
pub(crate) struct PrivateCache {
    pub(crate) own: InformerCache,
    pub(crate) routed: RoutedCache,
    /// How many [`Reservation`]s each kind has.
    reservations: Mutex<HashMap<GroupVersionKind, usize>>,
}

impl PrivateCache {
    pub(crate) fn new(own: InformerCache, shared: Arc<dyn Cache>) -> Arc<Self> {
        Arc::new(Self { own, routed: RoutedCache::new(shared), reservations: Mutex::default() })
    }

    pub(crate) fn reserve(self: &Arc<Self>, gvk: &GroupVersionKind) -> Reservation {
        let mut reservations = self.reservations.lock();
        let count = reservations.entry(gvk.clone()).or_default();
        *count += 1;
        if *count == 1 {
            self.routed.route(gvk.clone(), self.own.clone());
        }
        Reservation { cache: self.clone(), gvk: gvk.clone() }
    }
}

/// Keeps a kind in the private cache.
pub(crate) struct Reservation {
    cache: Arc<PrivateCache>,
    gvk: GroupVersionKind,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut reservations = self.cache.reservations.lock();
        let Some(count) = reservations.get_mut(&self.gvk) else { return };
        *count -= 1;
        if *count == 0 {
            reservations.remove(&self.gvk);
            self.cache.routed.unroute(&self.gvk);
            // A read may have pinned them. The call stops each; its future would only wait.
            for informer in self.cache.own.informers(Some(&self.gvk)) {
                drop(informer.stop());
            }
        }
    }
}

//! Two views of a cache, for the informers that hold only children or only metadata.

use std::{sync::Arc, time::Duration};

use kubeloop_cache::{Acquired, Cache, Error, Request, Variant, async_trait};
use kubeloop_core::{GroupVersionKind, ResourceInfo};
use kubeloop_informer::Monitor;

pub(crate) struct Variants {
    pub(crate) cache: Arc<dyn Cache>,
    pub(crate) variant: Arc<Variant>,
    /// Whether the shared informer goes first, if it is running. Otherwise it is never used.
    pub(crate) is_fallback: bool,
}

#[async_trait]
impl Cache for Variants {
    async fn acquire(&self, request: Request) -> Result<Acquired, Error> {
        if self.is_fallback {
            match self.cache.acquire(request.clone()).await {
                Err(Error::NotCached { .. }) => {}
                answer => return answer,
            }
        }
        self.cache.acquire(request.with_variant(self.variant.clone())).await
    }

    async fn resolve(&self, gvk: &GroupVersionKind) -> Result<ResourceInfo, Error> {
        self.cache.resolve(gvk).await
    }

    async fn remove(&self, gvk: &GroupVersionKind) {
        self.cache.remove(gvk).await;
    }

    async fn wait_synced(&self, limit: Duration) -> Result<(), Error> {
        self.cache.wait_synced(limit).await
    }

    fn informers(&self, gvk: Option<&GroupVersionKind>) -> Vec<Monitor> {
        self.cache.informers(gvk)
    }

    fn namespaces(&self, gvk: &GroupVersionKind) -> Option<Vec<String>> {
        self.cache.namespaces(gvk)
    }

    fn keeps_managed_fields(&self, gvk: &GroupVersionKind) -> bool {
        self.cache.keeps_managed_fields(gvk)
    }
}

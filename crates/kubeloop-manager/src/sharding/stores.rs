//! Decides which of a sharded controller's kinds are stored whole, and which only for its slots.

use std::{
    any::TypeId,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use kubeloop_cache::{Acquired, Cache, Error, Intent, Request, async_trait};
use kubeloop_core::{GroupVersionKind, ResourceInfo, describe_kind};
use kubeloop_informer::{Monitor, Share, Sieve};
use kubeloop_shard::Layout;
use parking_lot::Mutex;

use super::Sharding;

/// What a controller needs of a kind.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    Primary,
    /// The objects that its primaries control.
    Owned,
    /// Its children, some of which cannot refer to their owner.
    Managed,
    /// Any that its primaries may depend on. By namespace, those are the ones beside them.
    Other,
    Whole,
}

/// One controller's view of a cache. Until it is [divided](Self::divide), it changes nothing.
pub(crate) struct Stores {
    cache: Arc<dyn Cache>,
    primary: GroupVersionKind,
    roles: Mutex<Vec<(GroupVersionKind, Role)>>,
    sharding: OnceLock<Arc<Sharding>>,
    has_sharded_primary: AtomicBool,
    has_raw_source: AtomicBool,
}

impl Stores {
    pub(crate) fn new(cache: Arc<dyn Cache>, primary: &GroupVersionKind) -> Arc<Self> {
        Arc::new(Self {
            cache,
            primary: primary.clone(),
            roles: Mutex::new(vec![(primary.clone(), Role::Primary)]),
            sharding: OnceLock::new(),
            has_sharded_primary: false.into(),
            has_raw_source: false.into(),
        })
    }

    pub(crate) fn add(&self, gvk: &GroupVersionKind, role: Role) {
        self.roles.lock().push((gvk.clone(), role));
    }

    pub(crate) fn replace(&self, old: Role, new: Role) {
        self.roles.lock().iter_mut().filter(|it| it.1 == old).for_each(|it| it.1 = new);
    }

    pub(crate) fn add_raw_source(&self) {
        self.has_raw_source.store(true, SeqCst);
    }

    pub(super) fn divide(&self, sharding: Arc<Sharding>) {
        self.sharding.get_or_init(|| sharding);
    }

    /// Whether the keys of a slot that arrives come as events, so that no source need repeat itself.
    pub(super) fn announce_new_slots(&self) -> bool {
        self.has_sharded_primary.load(SeqCst) && !self.has_raw_source.load(SeqCst)
    }

    /// `None` for the whole kind.
    async fn sieve(&self, gvk: &GroupVersionKind, layout: Layout) -> Result<Option<Sieve>, Error> {
        let roles =
            Vec::from_iter(self.roles.lock().iter().filter(|it| it.0 == *gvk).map(|it| it.1));
        let only = roles.first().copied().filter(|first| roles.iter().all(|role| role == first));
        let may_go_by_namespace = layout == Layout::Namespace
            && !roles.iter().any(|role| matches!(role, Role::Managed | Role::Whole));
        match only {
            Some(Role::Primary) => return Ok(Some(Sieve::Key)),
            Some(Role::Owned | Role::Managed) => {}
            _ if may_go_by_namespace => {}
            _ => return Ok(None),
        }
        let is_namespaced = match self.cache.resolve(&self.primary).await {
            Err(error) if error.is_not_served() => {
                let kind = describe_kind(gvk);
                tracing::info!(
                    kind,
                    "storing the whole kind, since the primary kind is not served yet"
                );
                return Ok(None);
            }
            primary => primary?.is_namespaced(),
        };
        if may_go_by_namespace && is_namespaced && self.cache.resolve(gvk).await?.is_namespaced() {
            return Ok(Some(Sieve::Key));
        }
        let children = only.filter(|role| matches!(role, Role::Owned | Role::Managed));
        Ok(children
            .map(|role| Sieve::Controller { is_namespaced, keeps_others: role == Role::Managed }))
    }
}

#[async_trait]
impl Cache for Stores {
    async fn acquire(&self, mut request: Request) -> Result<Acquired, Error> {
        let Some(sharding) = self.sharding.get().filter(|_| request.intent() == Intent::Watch)
        else {
            return self.cache.acquire(request).await;
        };
        let (layout, is_primary) = (sharding.layout, *request.gvk() == self.primary);
        if let Some(sieve) = self.sieve(request.gvk(), layout).await? {
            request = request.with_share(Share { layout, sieve, held: sharding.held.subscribe() });
        }
        let acquired = self.cache.acquire(request).await?;
        if is_primary {
            self.has_sharded_primary.store(acquired.monitor().is_sharded(), SeqCst);
        }
        sharding.register(acquired.monitor());
        Ok(acquired)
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

    fn narrows(&self, gvk: &GroupVersionKind, object_type: TypeId) -> bool {
        self.cache.narrows(gvk, object_type)
    }
}

use std::{
    any::TypeId,
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use async_trait::async_trait;
use foldhash::{HashMap, HashSet};
use futures::{FutureExt, TryStreamExt, future::join_all, stream::FuturesUnordered};
use kube_client::Client;
use kubeloop_core::{GroupVersionKind, ResourceInfo, describe_kind};
use kubeloop_informer::{Monitor, NamespaceSet, Settings, Share, Status};
use kubeloop_wire::Discovery;
use parking_lot::RwLock;
use tokio_util::task::AbortOnDropHandle;

use crate::{Acquired, Builder, Cache, Error, Intent, Request, request::AnyKind};

/// One shared informer per kind and Rust type, started on first use. Cheap to clone.
///
/// Dropping the last clone stops the informers that only reads kept running.
#[derive(Clone)]
pub struct InformerCache(Arc<Inner>);

struct Inner {
    config: Builder,
    /// Locked for writing only when an informer starts, stops or is pinned.
    state: RwLock<State>,
}

#[derive(Default)]
struct State {
    /// The informers of a share come after the whole ones.
    slots: HashMap<GroupVersionKind, Vec<Slot>>,
    /// The kinds for which a read has started a whole informer beside a share.
    warned: HashSet<GroupVersionKind>,
    stopped: bool,
}

/// An informer that may since have stopped.
struct Slot {
    kind: Arc<dyn AnyKind>,
    variant: Option<String>,
    share: Option<Share>,
    monitor: Monitor,
    resource: ResourceInfo,
    pin: Option<AbortOnDropHandle<()>>,
    /// Whether it was ever acquired to be watched.
    is_watched: AtomicBool,
}

impl InformerCache {
    /// Configures a cache. By default it watches all namespaces.
    pub fn builder(client: Client) -> Builder {
        Builder::new(client)
    }

    pub(crate) fn new(config: Builder) -> Self {
        Self(Arc::new(Inner { config, state: RwLock::default() }))
    }

    /// A new, empty cache with the same namespaces, selectors and settings.
    #[must_use]
    pub fn fork(&self) -> Self {
        Self::new(self.0.config.clone())
    }

    /// The discovery cache that it uses.
    pub fn discovery(&self) -> &Discovery {
        &self.0.config.discovery
    }

    /// The set that a kind's namespaces come from, if it is namespaced.
    // Hidden: for the check of permissions at an operator's start.
    #[doc(hidden)]
    pub fn namespace_set_of(&self, gvk: &GroupVersionKind) -> Option<NamespaceSet> {
        self.0.config.namespace_set_of(gvk)
    }

    /// The informers that only reads have used.
    // Hidden: a read waits for freshness by itself, so a sharded manager's claim need not.
    #[doc(hidden)]
    pub fn only_read(&self) -> Vec<Monitor> {
        let state = self.0.state.read();
        let slots = state.slots.values().flatten().filter(|slot| !slot.is_watched.load(SeqCst));
        slots.map(|slot| slot.monitor.clone()).collect()
    }

    /// Stops every informer, whoever holds it, and waits until they have stopped.
    /// From then on every request fails with [`Error::Stopped`].
    pub async fn stop(&self) {
        let monitors: Vec<_> = {
            let mut state = self.0.state.write();
            state.stopped = true;
            state.slots.values().flatten().map(|slot| slot.monitor.clone()).collect()
        };
        self.retire(&monitors).await;
    }

    /// The slots stay until the end, so that a second caller waits for them too.
    async fn retire(&self, monitors: &[Monitor]) {
        join_all(Vec::from_iter(monitors.iter().map(|it| it.stop().boxed()))).await;
        self.0.state.write().sweep();
    }
}

impl State {
    /// Like [`find`](Self::find), unless the informer has yet to be pinned.
    fn peek(&self, request: &Request, pin: bool) -> Result<Option<Acquired>, Error> {
        if self.stopped {
            return Err(Error::Stopped);
        }
        let slots = self.slots.get(request.gvk()).into_iter().flatten();
        let same = slots.filter(|slot| slot.answers(request));
        let same = same.inspect(|slot| slot.note(request));
        Ok(same.filter(|slot| !pin || slot.is_pinned()).find_map(Slot::upgrade))
    }

    fn find(&mut self, request: &Request, pin: bool) -> Result<Option<Acquired>, Error> {
        if self.stopped {
            return Err(Error::Stopped);
        }
        let slots = self.slots.get_mut(request.gvk()).into_iter().flatten();
        let same = slots.filter(|slot| slot.answers(request));
        Ok(same.inspect(|slot| slot.note(request)).find_map(|slot| slot.acquire(pin)))
    }

    /// Whether this is a read of a kind that a sharded controller watches a share of.
    fn reads_beside_share(&self, request: &Request) -> bool {
        let mut slots = self.slots.get(request.gvk()).into_iter().flatten();
        request.intent() == Intent::Read
            && slots.any(|it| it.share.is_some() && it.is_like(request) && it.monitor.is_running())
    }

    fn sweep(&mut self) {
        self.slots.retain(|_, slots| {
            slots.retain(|slot| !slot.monitor.has_stopped());
            !slots.is_empty()
        });
    }
}

impl Slot {
    fn answers(&self, request: &Request) -> bool {
        self.is_like(request) && request.takes(self.share.as_ref())
    }

    fn is_like(&self, request: &Request) -> bool {
        self.kind.object_type() == request.kind().object_type()
            && self.variant.as_ref() == request.variant().map(|it| &it.name)
    }

    fn note(&self, request: &Request) {
        if request.intent() == Intent::Watch {
            self.is_watched.store(true, SeqCst);
        }
    }

    fn upgrade(&self) -> Option<Acquired> {
        let served = |status: &Status| status.resource().cloned();
        let resource = self.monitor.watches().first().and_then(|watch| watch.with_status(served));
        let resource = resource.as_ref().unwrap_or(&self.resource);
        if resource.is_namespaced() != self.resource.is_namespaced() {
            // Its CRD came back with the other scope, which calls for other watches.
            drop(self.monitor.stop());
        }
        self.kind.upgrade(&self.monitor, resource)
    }

    fn acquire(&mut self, pin: bool) -> Option<Acquired> {
        let acquired = self.upgrade()?;
        if pin && !self.is_pinned() {
            self.pin = Some(AbortOnDropHandle::new(tokio::spawn(hold(acquired.clone()).boxed())));
        }
        Some(acquired)
    }

    fn is_pinned(&self) -> bool {
        self.pin.as_ref().is_some_and(|pin| !pin.is_finished())
    }
}

/// Keeps an informer running for later reads. One that the server refuses outright is let go, so a
/// single forbidden read does not leave a failing watch behind, and the next read asks afresh.
async fn hold(acquired: Acquired) {
    let monitor = acquired.monitor();
    if monitor.namespace_set().is_some() {
        // Other namespaces may join.
        return monitor.stopped().await;
    }
    let decided = |status: &Status| status.is_synced() || status.refusal().is_some();
    let outcomes = join_all(monitor.watches().iter().map(|watch| watch.wait_for(decided))).await;
    if outcomes.iter().flatten().any(Status::is_synced) {
        monitor.stopped().await;
    }
}

#[async_trait]
impl Cache for InformerCache {
    async fn acquire(&self, request: Request) -> Result<Acquired, Error> {
        let pin = request.intent() == Intent::Read && !self.0.config.strict;
        if let Some(found) = self.0.state.read().peek(&request, pin)? {
            return Ok(found);
        }
        // A share counts as watched, so that sharding breaks no read of a strict cache.
        let pin = pin || self.0.state.read().reads_beside_share(&request);
        if !pin && request.intent() != Intent::Watch {
            return Err(request.not_cached());
        }
        if let Some(found) = self.0.state.write().find(&request, pin)? {
            return Ok(found);
        }
        let resource = self.resolve(request.gvk()).await?;

        let mut state = self.0.state.write();
        if let Some(found) = state.find(&request, pin)? {
            return Ok(found);
        }
        state.sweep();
        let (variant, share) = (request.variant(), request.share().cloned());
        let started =
            request.kind().start(&self.0.config, resource.clone(), variant, share.clone())?;
        if state.reads_beside_share(&request) && state.warned.insert(request.gvk().clone()) {
            tracing::warn!(
                kind = describe_kind(request.gvk()),
                "a read from the cache makes this replica store the whole kind beside its share; \
                 read through the client instead"
            );
        }
        let mut slot = Slot {
            kind: request.kind().clone(),
            variant: variant.map(|it| it.name.clone()),
            share,
            monitor: started.monitor(),
            resource,
            pin: None,
            is_watched: (request.intent() == Intent::Watch).into(),
        };
        slot.acquire(pin);
        let slots = state.slots.entry(request.gvk().clone()).or_default();
        slots.push(slot);
        slots.sort_by_key(|slot| slot.share.is_some());
        Ok(started)
    }

    async fn resolve(&self, gvk: &GroupVersionKind) -> Result<ResourceInfo, Error> {
        Ok(self.discovery().resolve(gvk).await?)
    }

    async fn remove(&self, gvk: &GroupVersionKind) {
        let monitors: Vec<_> = {
            let state = self.0.state.read();
            state.slots.get(gvk).into_iter().flatten().map(|slot| slot.monitor.clone()).collect()
        };
        self.retire(&monitors).await;
    }

    async fn wait_synced(&self, limit: Duration) -> Result<(), Error> {
        let running: Vec<_> = {
            let state = self.0.state.read();
            if state.stopped {
                return Err(Error::Stopped);
            }
            state.slots.values().flatten().filter_map(Slot::upgrade).collect()
        };
        running
            .iter()
            .map(|it| it.wait_synced(limit))
            .collect::<FuturesUnordered<_>>()
            .try_collect()
            .await
    }

    fn informers(&self, gvk: Option<&GroupVersionKind>) -> Vec<Monitor> {
        let state = self.0.state.read();
        let slots: &mut dyn Iterator<Item = &Vec<Slot>> = match gvk {
            Some(gvk) => &mut state.slots.get(gvk).into_iter(),
            None => &mut state.slots.values(),
        };
        slots.flatten().map(|slot| slot.monitor.clone()).filter(Monitor::is_running).collect()
    }

    fn namespaces(&self, gvk: &GroupVersionKind) -> Option<Vec<String>> {
        self.0.config.named_namespaces(gvk)
    }

    fn keeps_managed_fields(&self, gvk: &GroupVersionKind) -> bool {
        self.0.config.settings(gvk).is_some_and(Settings::keeps_managed_fields)
    }

    fn narrows(&self, gvk: &GroupVersionKind, object_type: TypeId) -> bool {
        self.0.config.narrows(gvk, object_type)
    }
}

impl fmt::Debug for InformerCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InformerCache").field("informers", &self.informers(None)).finish()
    }
}

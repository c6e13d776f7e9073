use std::{fmt, sync::Arc, time::Duration};

use async_trait::async_trait;
use foldhash::HashMap;
use futures::{TryStreamExt, future::join_all, stream::FuturesUnordered};
use kube_client::Client;
use kubeloop_core::{GroupVersionKind, ResourceInfo};
use kubeloop_informer::{Monitor, Settings, Status, WatchHandle};
use kubeloop_wire::Discovery;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::{Acquired, Builder, Cache, Error, Intent, Request, request::AnyKind};

/// One shared informer per kind and Rust type, started on first use. Cheap to clone.
///
/// Dropping the last clone stops the informers that only reads kept running.
#[derive(Clone)]
pub struct InformerCache(Arc<Inner>);

struct Inner {
    config: Builder,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    slots: HashMap<GroupVersionKind, Vec<Slot>>,
    stopped: bool,
}

/// An informer that may since have stopped.
struct Slot {
    kind: Arc<dyn AnyKind>,
    variant: Option<String>,
    monitor: Monitor,
    resource: ResourceInfo,
    pin: Option<AbortOnDropHandle<()>>,
}

impl InformerCache {
    /// Configures a cache. By default it watches all namespaces.
    pub fn builder(client: Client) -> Builder {
        Builder::new(client)
    }

    pub(crate) fn new(config: Builder) -> Self {
        Self(Arc::new(Inner { config, state: Mutex::default() }))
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

    /// Stops every informer, whoever holds it, and waits until they have stopped.
    /// From then on every request fails with [`Error::Stopped`].
    pub async fn stop(&self) {
        let monitors: Vec<_> = {
            let mut state = self.0.state.lock();
            state.stopped = true;
            state.slots.values().flatten().map(|slot| slot.monitor.clone()).collect()
        };
        self.retire(&monitors).await;
    }

    /// The slots stay until the end, so that a second caller waits for them too.
    async fn retire(&self, monitors: &[Monitor]) {
        join_all(monitors.iter().map(Monitor::stop)).await;
        self.0.state.lock().sweep();
    }
}

impl State {
    fn find(&mut self, request: &Request, pin: bool) -> Result<Option<Acquired>, Error> {
        if self.stopped {
            return Err(Error::Stopped);
        }
        let slots = self.slots.get_mut(request.gvk()).into_iter().flatten();
        let mut same = slots.filter(|slot| {
            slot.kind.object_type() == request.kind().object_type()
                && slot.variant.as_ref() == request.variant().map(|it| &it.name)
        });
        Ok(same.find_map(|slot| slot.acquire(pin)))
    }

    fn sweep(&mut self) {
        self.slots.retain(|_, slots| {
            slots.retain(|slot| !slot.monitor.has_stopped());
            !slots.is_empty()
        });
    }
}

impl Slot {
    fn acquire(&mut self, pin: bool) -> Option<Acquired> {
        let status = self.monitor.watches().first().map(WatchHandle::status);
        let resource = status.as_ref().and_then(Status::resource).unwrap_or(&self.resource);
        if resource.is_namespaced() != self.resource.is_namespaced() {
            // Its CRD came back with the other scope, which calls for other watches.
            drop(self.monitor.stop());
        }
        let acquired = self.kind.upgrade(&self.monitor, resource)?;
        if pin && self.pin.as_ref().is_none_or(AbortOnDropHandle::is_finished) {
            self.pin = Some(AbortOnDropHandle::new(tokio::spawn(hold(acquired.clone()))));
        }
        Some(acquired)
    }
}

/// Keeps an informer running for later reads. One that the server refuses outright is let go, so a
/// single forbidden read does not leave a failing watch behind, and the next read asks afresh.
async fn hold(acquired: Acquired) {
    let monitor = acquired.monitor();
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
        if let Some(found) = self.0.state.lock().find(&request, pin)? {
            return Ok(found);
        }
        if !pin && request.intent() != Intent::Watch {
            return Err(request.not_cached());
        }
        let resource = self.resolve(request.gvk()).await?;

        let mut state = self.0.state.lock();
        if let Some(found) = state.find(&request, pin)? {
            return Ok(found);
        }
        state.sweep();
        let (variant, scope) =
            request.variant().map(|it| (it.name.clone(), it.scope.clone())).unzip();
        let started =
            request.kind().start(&self.0.config, resource.clone(), &scope.unwrap_or_default())?;
        let mut slot = Slot {
            kind: request.kind().clone(),
            variant,
            monitor: started.monitor(),
            resource,
            pin: None,
        };
        slot.acquire(pin);
        state.slots.entry(request.gvk().clone()).or_default().push(slot);
        Ok(started)
    }

    async fn resolve(&self, gvk: &GroupVersionKind) -> Result<ResourceInfo, Error> {
        Ok(self.discovery().resolve(gvk).await?)
    }

    async fn remove(&self, gvk: &GroupVersionKind) {
        let monitors: Vec<_> = {
            let state = self.0.state.lock();
            state.slots.get(gvk).into_iter().flatten().map(|slot| slot.monitor.clone()).collect()
        };
        self.retire(&monitors).await;
    }

    async fn wait_synced(&self, limit: Duration) -> Result<(), Error> {
        let running: Vec<_> = {
            let mut state = self.0.state.lock();
            if state.stopped {
                return Err(Error::Stopped);
            }
            state.slots.values_mut().flatten().filter_map(|slot| slot.acquire(false)).collect()
        };
        running
            .iter()
            .map(|it| it.wait_synced(limit))
            .collect::<FuturesUnordered<_>>()
            .try_collect()
            .await
    }

    fn informers(&self, gvk: Option<&GroupVersionKind>) -> Vec<Monitor> {
        let state = self.0.state.lock();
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
}

impl fmt::Debug for InformerCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InformerCache").field("informers", &self.informers(None)).finish()
    }
}

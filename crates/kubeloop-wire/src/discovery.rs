//! Which resource serves a kind.

mod documents;

use crate::{
    Error,
    error::{Action, Cause},
};
use documents::{Catalog, Server};
use futures::StreamExt;
use kube_client::Client;
use kube_core::GroupVersionKind;
use kubeloop_core::ResourceInfo;
use parking_lot::Mutex;
use std::{collections::HashMap, fmt, sync::Arc, time::Duration};
use tokio::time::Instant;

const MAX_AGE: Duration = Duration::from_secs(600);
/// How long an old answer is used again after the server could not confirm it.
const REPRIEVE: Duration = Duration::from_secs(60);
const MIN_REFRESH_GAP: Duration = Duration::from_millis(250);
const MAX_DOCUMENT_BYTES: usize = 16 << 20;
const CONCURRENT_REQUESTS: usize = 8;

/// Finds the resource that serves a kind, by asking the server. Clones share one cache.
///
/// - A kind that was found is remembered for 10 minutes, and for longer while the server cannot
///   be asked.
/// - A kind is reported absent only on the strength of a request sent after the call began, so a
///   CRD is found as soon as the server lists it. Concurrent misses share one refresh, and
///   refreshes start at least 250 ms apart.
/// - Of several resources with one kind, it takes the one that stores the objects.
/// - If an aggregated API is down, its kinds are unknown rather than absent, and no other kind is
///   affected.
/// - Each request is one attempt with a deadline of 30 s.
/// - A document over 16 MiB is refused, as is one that takes twice that once it is decoded.
#[derive(Clone)]
pub struct Discovery(Arc<Shared>);

struct Shared {
    server: Server,
    state: Mutex<State>,
    /// Held for the length of a refresh. Holds the earliest start of the next.
    turn: tokio::sync::Mutex<Option<Instant>>,
}

#[derive(Default)]
struct State {
    known: HashMap<GroupVersionKind, Known>,
    latest: Option<Refresh>,
    /// How many refreshes have started, which is also the serial of the last.
    started: u64,
    /// Refreshes up to this serial started before an invalidation, so are not worth remembering.
    outdated: u64,
}

struct Known {
    resource: ResourceInfo,
    /// When the server was last asked, whether or not it answered.
    asked: Instant,
    until: Instant,
}

#[derive(Clone)]
struct Refresh {
    serial: u64,
    at: Instant,
    catalog: Result<Arc<Catalog>, Error>,
}

impl Discovery {
    /// Starts with an empty cache, and sends nothing until it is asked.
    pub fn new(client: Client) -> Self {
        Self::with_max_document_bytes(client, MAX_DOCUMENT_BYTES)
    }

    /// Like [`new`](Self::new), with another limit on a document than 16 MiB, which is enough for
    /// more than 10,000 resources.
    pub fn with_max_document_bytes(client: Client, max_document_bytes: usize) -> Self {
        let server = Server { client, max_document_bytes };
        Self(Arc::new(Shared { server, state: Mutex::default(), turn: Default::default() }))
    }

    /// The resource that serves `gvk`.
    ///
    /// # Errors
    ///
    /// If [`Error::is_not_served`], the server has no such kind. After any other error it is unknown
    /// whether it has.
    pub async fn resolve(&self, gvk: &GroupVersionKind) -> Result<ResourceInfo, Error> {
        self.resolve_within(gvk, MAX_AGE).await
    }

    /// Like [`Self::resolve`] for the kind of `resource`, from an answer that is younger than
    /// `max_age`. Call it when something suggests that a CRD has come back with another scope or
    /// plural. While the server cannot be asked, the last answer stands.
    ///
    /// # Errors
    ///
    /// As for `resolve`.
    // Hidden: for the informer and the client, which see the signs.
    #[doc(hidden)]
    pub async fn revalidate(
        &self,
        resource: &ResourceInfo,
        max_age: Duration,
    ) -> Result<ResourceInfo, Error> {
        if resource.is_fixed() {
            return Ok(resource.clone());
        }
        self.resolve_within(resource.gvk(), max_age.min(MAX_AGE)).await
    }

    async fn resolve_within(
        &self,
        gvk: &GroupVersionKind,
        max_age: Duration,
    ) -> Result<ResourceInfo, Error> {
        let now = Instant::now();
        let (cached, started) = {
            let state = self.0.state.lock();
            let is_fresh = |known: &&Known| now < known.until && now - known.asked < max_age;
            if let Some(known) = state.known.get(gvk).filter(is_fresh) {
                return Ok(known.resource.clone());
            }
            let usable =
                |refresh: &Refresh| refresh.serial > state.outdated && now - refresh.at < max_age;
            (state.latest.clone().filter(usable), state.started)
        };
        if let Some(refresh) = cached
            && let Ok(catalog) = &refresh.catalog
            && let Some(resource) = catalog.find_loaded(gvk)
        {
            return Ok(self.remember(resource, &refresh));
        }

        let refresh = self.refresh_after(started).await;
        let found = match &refresh.catalog {
            Ok(catalog) => catalog.find(&self.0.server, gvk).await,
            Err(error) => Err(error.clone()),
        };
        match found {
            Ok(Some(resource)) => Ok(self.remember(resource, &refresh)),
            Ok(None) => {
                self.0.state.lock().known.remove(gvk);
                let action = Action::new(format!("find the resource for {}", gvk.kind));
                Err(action.failed(Cause::NotServed(gvk.clone())))
            }
            Err(error) => {
                let mut state = self.0.state.lock();
                let known = state.known.get_mut(gvk).ok_or(error)?;
                known.asked = Instant::now();
                known.until = known.until.max(known.asked + REPRIEVE);
                Ok(known.resource.clone())
            }
        }
    }

    /// Makes the next [`Self::resolve`] of `gvk` ask the server. Call it when a request for the
    /// resource fails with [`Error::is_not_served`].
    pub fn invalidate(&self, gvk: &GroupVersionKind) {
        let mut state = self.0.state.lock();
        state.known.remove(gvk);
        state.outdated = state.started;
    }

    /// Asks the server for everything that it serves now.
    ///
    /// # Errors
    ///
    /// The list of API groups could not be read. A failure of one group is in [`Served::unknown`].
    pub async fn served(&self) -> Result<Served, Error> {
        let started = self.0.state.lock().started;
        let catalog = self.refresh_after(started).await.catalog?;
        let loads: Vec<_> = catalog
            .versions()
            .iter()
            .map(|version| async { (version.api_version(), version.load(&self.0.server).await) })
            .collect();
        let mut loads = futures::stream::iter(loads).buffered(CONCURRENT_REQUESTS);
        let mut served = Served { resources: Vec::new(), unknown: Vec::new() };
        while let Some((api_version, outcome)) = loads.next().await {
            match outcome {
                Ok(resources) => served.resources.extend_from_slice(resources),
                Err(error) => served.unknown.push((api_version, error)),
            }
        }
        Ok(served)
    }

    /// The outcome of a refresh that started later than the one numbered `serial`.
    async fn refresh_after(&self, serial: u64) -> Refresh {
        let mut turn = self.0.turn.lock().await;
        let shared = self.0.state.lock().latest.clone().filter(|latest| latest.serial > serial);
        if let Some(refresh) = shared {
            return refresh;
        }
        if let Some(earliest) = *turn {
            tokio::time::sleep_until(earliest).await;
        }
        let now = Instant::now();
        *turn = Some(now + MIN_REFRESH_GAP);
        let serial = {
            let mut state = self.0.state.lock();
            state.started += 1;
            state.started
        };
        let catalog = Catalog::fetch(&self.0.server).await.map(Arc::new);
        let refresh = Refresh { serial, at: now, catalog };
        self.0.state.lock().latest = Some(refresh.clone());
        refresh
    }

    fn remember(&self, resource: ResourceInfo, source: &Refresh) -> ResourceInfo {
        let mut state = self.0.state.lock();
        if source.serial > state.outdated {
            let (asked, until) = (source.at, source.at + MAX_AGE);
            let known = Known { resource: resource.clone(), asked, until };
            state.known.insert(resource.gvk().clone(), known);
        }
        resource
    }
}

impl fmt::Debug for Discovery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let known = self.0.state.lock().known.len();
        f.debug_struct("Discovery").field("known", &known).finish_non_exhaustive()
    }
}

/// Everything that a server serves.
#[derive(Clone, Debug)]
pub struct Served {
    resources: Vec<ResourceInfo>,
    unknown: Vec<(String, Error)>,
}

impl Served {
    /// Every resource in every version, in the server's order of preference; no subresources.
    pub fn resources(&self) -> &[ResourceInfo] {
        &self.resources
    }

    /// The API versions, such as `metrics.k8s.io/v1beta1`, whose resources could not be learnt.
    pub fn unknown(&self) -> impl Iterator<Item = (&str, &Error)> {
        self.unknown.iter().map(|(api_version, error)| (api_version.as_str(), error))
    }
}

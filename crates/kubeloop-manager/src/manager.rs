use std::{
    collections::HashMap,
    fmt,
    net::SocketAddr,
    sync::{Arc, Weak},
    time::Duration,
};

use kubeloop_cache::{Cache, InformerCache, NamespaceSet};
use kubeloop_client::Client;
use kubeloop_collections::Registry;
use kubeloop_controller as controller;
use kubeloop_core::{Declaration, GroupVersionKind, KindOf, TypedObject};
use kubeloop_exporter::MetricsRegistry;
use kubeloop_informer::Monitor;
use kubeloop_leader::{Elector, Leadership};
use kubeloop_serve::{Listener, Response, Routes};
use kubeloop_source::IfMissing;
use parking_lot::Mutex;

use crate::{
    call::Call,
    engine_state,
    error::Error,
    inspection::WebhooksReport,
    metrics_page,
    private_cache::PrivateCache,
    probes::{Probe, Probes},
    requests::StopDeadline,
    sharding::Sharding,
    supervisor::Supervisor,
    task::Task,
};

/// Runs controllers and tasks over one cache and one client. Cheap to clone.
#[derive(Clone)]
pub struct Manager {
    pub(crate) core: Arc<Core>,
    // The rest is what a view changes.
    cache: Arc<dyn Cache>,
    client: Client,
    pub(crate) private: Option<Arc<PrivateCache>>,
    pub(crate) controller_name: Option<Arc<str>>,
}

/// What a manager and its views share.
pub(crate) struct Core {
    pub(crate) name: String,
    pub(crate) settings: Settings,
    pub(crate) informers: InformerCache,
    /// The set of `namespace_selector`, whose watch stops with the cache.
    pub(crate) selected: Option<NamespaceSet>,
    pub(crate) server_client: Client,
    pub(crate) leadership: Option<Leadership>,
    pub(crate) sharding: Option<Arc<Sharding>>,
    /// What no job has declared, such as the Lease.
    pub(crate) declared: Mutex<Vec<Declaration>>,
    pub(crate) probe_site: Option<Site>,
    pub(crate) metrics_site: Option<Site>,
    pub(crate) probes: Probes,
    pub(crate) supervisor: Arc<Supervisor>,
    pub(crate) engine: Arc<Mutex<engine_state::State>>,
    pub(crate) stop_deadline: Arc<StopDeadline>,
    /// The caches given to `with_cache`, for metrics.
    pub(crate) views: Mutex<Vec<Weak<dyn Cache>>>,
    pub(crate) collections: Registry,
    pub(crate) webhooks: Mutex<Option<Arc<ReportWebhooks>>>,
    /// Here until the manager is run, and from then on the reason why it cannot be.
    pub(crate) startup: Mutex<Result<Startup, Error>>,
}

/// What the label of an engine controller's own cache begins with.
const PRIVATE: &str = "private/";

type ReportWebhooks = dyn Fn() -> WebhooksReport + Send + Sync;

/// The defaults for controllers that the manager builds.
pub(crate) struct Settings {
    pub(crate) sync_timeout: Duration,
    pub(crate) if_missing: IfMissing,
    pub(crate) workers: Option<usize>,
    pub(crate) workers_by_kind: HashMap<GroupVersionKind, usize>,
}

/// What is served at one address.
#[derive(Clone)]
pub(crate) struct Site {
    /// The builder method that gave the address.
    pub(crate) setting: &'static str,
    pub(crate) addr: SocketAddr,
    pub(crate) routes: Routes,
}

/// What a manager's one run uses up.
pub(crate) struct Startup {
    pub(crate) elector: Option<Elector>,
    /// Present with an elector.
    pub(crate) group: Option<Group>,
    pub(crate) servers: Vec<(Site, Listener)>,
}

/// How a replica stands to the shard group of its Lease.
pub(crate) enum Group {
    Member(Box<kubeloop_shard::Member>),
    /// It may have to recall the group's slots before it leads.
    Outside(Box<kubeloop_shard::Builder>),
}

impl Manager {
    pub(crate) fn new(core: Core, client: Client) -> Self {
        let cache = Arc::new(core.informers.clone());
        Self { core: Arc::new(core), cache, client, private: None, controller_name: None }
    }

    /// The name given at construction.
    pub fn name(&self) -> &str {
        &self.core.name
    }

    /// How long its work has to return at a stop.
    pub fn grace_period(&self) -> Duration {
        self.core.supervisor.grace_period
    }

    /// The client, which reads watched kinds from the cache and sees its own writes.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// A client for the handlers of a server, such as a webhook's. It reads from the same cache.
    ///
    /// Its requests never wait behind those of [`client`](Self::client), which may be writes that are
    /// waiting for that very handler, and a stop does not cut them short. It has default settings,
    /// and does not wait for the cache to show the other client's writes.
    pub fn server_client(&self) -> Client {
        self.core.server_client.with_cache(self.cache.clone())
    }

    /// The cache. It can be used before the manager runs, and stops when the manager does.
    pub fn cache(&self) -> Arc<dyn Cache> {
        self.cache.clone()
    }

    /// A view whose client and controllers use another cache, usually a
    /// [`RoutedCache`](kubeloop_routed_cache::RoutedCache) that falls back on [`cache`](Self::cache).
    /// Everything else is this manager's, the record of its client's writes included. So the cache
    /// must be of the same cluster.
    #[must_use]
    pub fn with_cache(&self, cache: impl Cache) -> Self {
        let view = self.view(Arc::new(cache), None);
        let mut views = self.core.views.lock();
        views.retain(|cache| cache.strong_count() > 0);
        views.push(Arc::downgrade(&view.cache));
        view
    }

    /// Adds a [`Controller`](controller::Controller) or a [`Task`], before the manager runs or while it does.
    ///
    /// # Errors
    ///
    /// If its name is taken, one of its settings is invalid, or the manager is stopping.
    pub fn add(&self, task: impl Into<Task>) -> Result<(), Error> {
        self.core.supervisor.add_task(task.into().divided(self.core.sharding.as_ref()))
    }

    /// What the manager, and each controller and task that has not ended, has declared that it does.
    ///
    /// A controller from the builder declares what its watches and children need. Nothing is
    /// enforced, and no server is asked; see [`offline`](Self::offline).
    pub fn declarations(&self) -> Vec<Declaration> {
        let (own, jobs) = (self.core.declared.lock().clone(), self.core.supervisor.jobs());
        own.into_iter().chain(jobs.iter().flat_map(|job| job.declarations.clone())).collect()
    }

    /// Declares what belongs to no one controller, such as a webhook's reads, or what the engine
    /// will start.
    pub fn declare(&self, declaration: Declaration) {
        self.core.declared.lock().push(declaration);
    }

    /// Like [`declare`](Self::declare), in the client's terms and in the cache's namespaces.
    pub fn calls<T: TypedObject>(&self, calls: impl IntoIterator<Item = Call>) {
        let kind = KindOf::<T>::new();
        let all = calls.into_iter().flat_map(|call| call.declarations(&*self.cache, &kind));
        all.for_each(|declaration| self.declare(declaration));
    }

    /// Adds a check to `/healthz`. It fails if it returns an error, panics or takes over 5 s; the
    /// reason is logged, and not served.
    ///
    /// # Errors
    ///
    /// If the name is taken, or has other characters than letters, digits, dots, dashes and underscores.
    pub fn health_check<F, Fut>(&self, name: &str, check: F) -> Result<(), Error>
    where
        F: Fn() -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<(), controller::Error>> + Send + 'static,
    {
        self.core.probes.add(Probe::Health, name, check)
    }

    /// Adds a check to `/readyz`, which already has one for each controller.
    ///
    /// # Errors
    ///
    /// As for [`health_check`](Self::health_check).
    pub fn ready_check<F, Fut>(&self, name: &str, check: F) -> Result<(), Error>
    where
        F: Fn() -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<(), controller::Error>> + Send + 'static,
    {
        self.core.probes.add(Probe::Ready, name, check)
    }

    /// Adds a check to `/readyz` for a server that a Service must reach, such as a webhook's.
    ///
    /// The controllers and the election then no longer count towards `/readyz`: a watch may need
    /// that server in order to sync, and one that fails must not take every replica out of the
    /// Service. They are still listed by `?verbose`, and can each be asked by name.
    ///
    /// # Errors
    ///
    /// As for [`health_check`](Self::health_check).
    pub fn serving_check<F, Fut>(&self, name: &str, check: F) -> Result<(), Error>
    where
        F: Fn() -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<(), controller::Error>> + Send + 'static,
    {
        self.ready_check(name, check).map(|()| self.core.probes.note_serving())
    }

    /// Where the probes are served, with the port that was bound.
    pub fn probe_addr(&self) -> Option<SocketAddr> {
        self.core.probe_site.as_ref().map(|site| site.addr)
    }

    /// The routes at that address, to add your own to. The paths below `/healthz` and `/readyz` are taken.
    pub fn probe_routes(&self) -> Option<Routes> {
        self.core.probe_site.as_ref().map(|site| site.routes.clone())
    }

    /// Where the metrics are served, with the port that was bound.
    pub fn metrics_addr(&self) -> Option<SocketAddr> {
        self.core.metrics_site.as_ref().map(|site| site.addr)
    }

    /// The routes at that address, to add your own to.
    pub fn metrics_routes(&self) -> Option<Routes> {
        self.core.metrics_site.as_ref().map(|site| site.routes.clone())
    }

    /// A function that renders `/metrics`, for a server of your own. Like the builder's
    /// `metrics_addr`, asking for it installs the process's recorder.
    ///
    /// # Errors
    ///
    /// If another recorder is installed.
    // Hidden: for protected metrics.
    #[doc(hidden)]
    pub fn metrics_page(
        &self,
    ) -> Result<impl Fn() -> Response + Clone + Send + Sync + use<>, Error> {
        if !matches!(*self.core.startup.lock(), Err(Error::Offline)) {
            MetricsRegistry::global().install().map_err(|_| Error::ForeignRecorder)?;
        }
        let core = Arc::downgrade(&self.core);
        Ok(move || {
            metrics_page::render(&core.upgrade().map(|it| it.informers()).unwrap_or_default())
        })
    }

    /// The set that a kind's namespaces come from, if it is namespaced.
    // Hidden: for the check of permissions at an operator's start.
    #[doc(hidden)]
    pub fn namespace_set_of(&self, gvk: &GroupVersionKind) -> Option<NamespaceSet> {
        self.core.informers.namespace_set_of(gvk)
    }

    /// This replica's standing in the election, if there is one.
    pub fn leadership(&self) -> Option<Leadership> {
        self.core.leadership.clone()
    }

    /// The slots that this replica holds, if it is [sharded](crate::Builder::sharding).
    // Hidden: for the debug page, which draws them.
    #[doc(hidden)]
    pub fn slots(&self) -> Option<kubeloop_shard::Slots> {
        self.core.sharding.as_ref().map(|it| it.shard.held())
    }

    /// Makes the manager stop, as a signal does. It does not wait: [`run`](Self::run) returns when all is done.
    pub fn shut_down(&self) {
        self.core.supervisor.stopping.cancel();
    }

    /// Completes once the stop has begun, for whatever reason. A task's own token can come later.
    pub fn stopping(&self) -> impl Future<Output = ()> + Send + use<> {
        self.core.supervisor.stopping.clone().cancelled_owned()
    }

    /// A function that gives this manager for as long as anyone else has it.
    // Hidden: for the debug page, whose task would otherwise keep a manager that never runs, and its port.
    #[doc(hidden)]
    pub fn downgrade(&self) -> impl Fn() -> Option<Self> + Send + Sync + use<> {
        let (core, cache, client) = (Arc::downgrade(&self.core), self.cache(), self.client());
        move || {
            let (core, cache, client) = (core.upgrade()?, cache.clone(), client.clone());
            Some(Self { core, cache, client, private: None, controller_name: None })
        }
    }

    pub(crate) fn view(&self, cache: Arc<dyn Cache>, private: Option<Arc<PrivateCache>>) -> Self {
        Self { client: self.client.with_cache(cache.clone()), cache, private, ..self.clone() }
    }
}

impl Settings {
    pub(crate) fn workers_for(&self, gvk: &GroupVersionKind) -> Option<usize> {
        self.workers_by_kind.get(gvk).copied().or(self.workers)
    }
}

impl Core {
    /// The informers that sharded work can reach, which the engine's private ones are not.
    pub(crate) fn public_informers(&self) -> Vec<Monitor> {
        let all = self.informers().into_iter();
        all.filter(|(label, _)| !label.starts_with(PRIVATE)).map(|(_, it)| it).collect()
    }

    /// Every running informer once, with a label for the cache that has it.
    pub(crate) fn informers(&self) -> Vec<(String, Monitor)> {
        let mut found = Vec::<(String, Monitor)>::new();
        let mut add = |label: &str, informers: Vec<Monitor>| {
            found.extend(informers.into_iter().map(|informer| (label.to_owned(), informer)));
        };
        add("shared", self.informers.informers(None));
        for (name, instance) in self.engine.lock().controllers.iter() {
            if let Some(private) = &instance.private {
                add(&format!("{PRIVATE}{name}"), private.own.informers(None));
            }
        }
        let views = Vec::from_iter(self.views.lock().iter().filter_map(Weak::upgrade));
        for (position, cache) in views.iter().enumerate() {
            for informer in cache.informers(None) {
                if found.iter().all(|(_, known)| *known != informer) {
                    found.push((format!("view/{position}"), informer));
                }
            }
        }
        let selectors = found.iter().filter_map(|(_, it)| it.namespace_set()?.selector());
        let mut distinct = Vec::new();
        for selector in selectors.filter(Monitor::is_running) {
            if !distinct.contains(&selector) {
                distinct.push(selector);
            }
        }
        let labelled = distinct.into_iter().enumerate();
        found.extend(labelled.map(|(position, it)| (format!("namespaces/{position}"), it)));
        found
    }
}

impl fmt::Debug for Manager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Manager").field("name", &self.name()).finish_non_exhaustive()
    }
}

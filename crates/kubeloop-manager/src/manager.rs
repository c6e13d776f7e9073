use std::{
    fmt,
    net::SocketAddr,
    sync::{Arc, Weak},
};

use kubeloop_cache::{Cache, InformerCache};
use kubeloop_client::Client;
use kubeloop_controller as controller;
use kubeloop_core::{GroupVersionKind, KindOf, Object, TypedObject};
use kubeloop_informer::Monitor;
use kubeloop_leader::Leadership;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Builder, Caching, ControllerBuilder, Engine, Error, Task,
    builder::Settings,
    mandate::Mandate,
    private::{Private, Route},
    probes::{Probe, Probes},
    run::Run,
    signals::Signals,
    stop_deadline::StopDeadline,
    supervisor::Supervisor,
};

/// Runs controllers and tasks over one cache and one client. Cheap to clone.
#[derive(Clone)]
pub struct Manager {
    pub(crate) core: Arc<Core>,
    // The rest is what a view changes.
    cache: Arc<dyn Cache>,
    client: Client,
    private: Option<Arc<Private>>,
    controller_name: Option<Arc<str>>,
}

/// What a manager and its views share.
pub(crate) struct Core {
    pub(crate) name: String,
    pub(crate) settings: Settings,
    pub(crate) informers: InformerCache,
    pub(crate) leadership: Option<Leadership>,
    pub(crate) probe_addr: Option<SocketAddr>,
    pub(crate) metrics_addr: Option<SocketAddr>,
    pub(crate) probes: Probes,
    pub(crate) supervisor: Arc<Supervisor>,
    pub(crate) stop_deadline: Arc<StopDeadline>,
    /// The caches given to `with_cache`, for metrics.
    pub(crate) views: Mutex<Vec<Weak<dyn Cache>>>,
    /// Here until the manager is run.
    pub(crate) run: Mutex<Option<Run>>,
}

impl Manager {
    /// Configures a manager. `name` is the field manager of its client's writes.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime, like making a `kube_client::Client`.
    pub fn builder(name: &str, kube: kube_client::Client) -> Builder {
        Builder::new(name, kube)
    }

    pub(crate) fn new(core: Core, client: Client) -> Self {
        let cache = Arc::new(core.informers.clone());
        Self { core: Arc::new(core), cache, client, private: None, controller_name: None }
    }

    /// The name given at construction.
    pub fn name(&self) -> &str {
        &self.core.name
    }

    /// The client, which reads watched kinds from the cache and sees its own writes.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// The cache. It can be used before the manager runs, and stops when the manager does.
    pub fn cache(&self) -> Arc<dyn Cache> {
        self.cache.clone()
    }

    /// A view whose client and controllers use another cache, usually a
    /// [`RoutedCache`](kubeloop_routed_cache::RoutedCache) that falls back on [`cache`](Self::cache).
    /// Everything else is this manager's, the record of its client's writes included.
    #[must_use]
    pub fn with_cache(&self, cache: impl Cache) -> Self {
        let view = self.view(Arc::new(cache), None);
        let mut views = self.core.views.lock();
        views.retain(|cache| cache.strong_count() > 0);
        views.push(Arc::downgrade(&view.cache));
        view
    }

    /// Builds a controller for the kind that `P` names. `PartialObjectMeta<K>` watches only metadata.
    pub fn controller<P: TypedObject>(&self) -> ControllerBuilder<P> {
        self.controller_for(KindOf::new())
    }

    /// Builds a controller for a kind chosen at run time.
    pub fn controller_for<P: Object>(&self, kind: KindOf<P>) -> ControllerBuilder<P> {
        ControllerBuilder::new(self.clone(), kind)
    }

    /// Adds a [`Controller`](controller::Controller) or a [`Task`], before the manager runs or while it does.
    ///
    /// # Errors
    ///
    /// If its name is taken, one of its settings is invalid, or the manager is stopping.
    pub fn add(&self, task: impl Into<Task>) -> Result<(), Error> {
        self.core.supervisor.add(task.into(), None).map(drop)
    }

    /// The engine, for controllers that come and go.
    pub fn engine(&self) -> Engine {
        Engine::new(self.clone())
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

    /// Where the probes are served, with the port that was bound.
    pub fn probe_addr(&self) -> Option<SocketAddr> {
        self.core.probe_addr
    }

    /// Where the metrics are served, with the port that was bound.
    pub fn metrics_addr(&self) -> Option<SocketAddr> {
        self.core.metrics_addr
    }

    /// This replica's standing in the election, if there is one.
    pub fn leadership(&self) -> Option<Leadership> {
        self.core.leadership.clone()
    }

    /// Runs [until](Self::run_until) SIGTERM or SIGINT. A second signal, while it is still stopping,
    /// ends the process at once with status 1.
    ///
    /// # Errors
    ///
    /// As for [`run_until`](Self::run_until).
    pub async fn run(&self) -> Result<(), Error> {
        let mut signals = Signals::listen().map_err(|error| Error::Signals(error.into()))?;
        let manager = self.clone();
        let _signals = AbortOnDropHandle::new(tokio::spawn(async move {
            signals.next().await;
            manager.shut_down();
            signals.next().await;
            tracing::error!("received a second signal; exiting at once");
            std::process::exit(1);
        }));
        self.run_until(std::future::pending()).await
    }

    /// Runs until `stop` completes, and then stops in order: work that runs on every replica, the
    /// leader's work, the cache, the servers, and the election. It installs no signal handler.
    ///
    /// Dropping the future aborts all work at its next `await`, and leaves the Lease to expire.
    ///
    /// # Errors
    ///
    /// If a controller or a task fails, the Lease is lost before the stop, work outlasts the grace period,
    /// or the manager has been run before. Of several errors it returns the first.
    pub async fn run_until(&self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let run = self.core.run.lock().take().ok_or(Error::AlreadyRun)?;
        run.drive(self, stop).await
    }

    /// Makes the manager stop, as a signal does. It does not wait: [`run`](Self::run) returns when all is done.
    pub fn shut_down(&self) {
        self.core.supervisor.stopping.cancel();
    }

    fn view(&self, cache: Arc<dyn Cache>, private: Option<Arc<Private>>) -> Self {
        Self { client: self.client.with_cache(cache.clone()), cache, private, ..self.clone() }
    }

    /// The view from which the engine's controller of this name is built.
    pub(crate) fn view_for(&self, name: &str, caching: Caching) -> Self {
        let view = match caching {
            Caching::Shared => self.view(self.cache(), None),
            Caching::Private => {
                let private = Private::new(self.core.informers.fork(), self.cache());
                self.view(Arc::new(private.routed.clone()), Some(private))
            }
        };
        Self { controller_name: Some(name.into()), ..view }
    }

    pub(crate) fn controller_name(&self) -> Option<&str> {
        self.controller_name.as_deref()
    }

    pub(crate) fn private(&self) -> Option<Arc<Private>> {
        self.private.clone()
    }

    /// Keeps a kind in this view's private cache, if it has one.
    pub(crate) fn route(&self, gvk: &GroupVersionKind) -> Option<Route> {
        self.private.as_ref().map(|private| private.route(gvk))
    }

    pub(crate) fn mandate(&self) -> Arc<Mandate> {
        self.core.supervisor.mandate.clone()
    }
}

impl Core {
    /// Every running informer once, with a label for the cache that has it.
    pub(crate) fn informers(&self) -> Vec<(String, Monitor)> {
        let mut found = Vec::<(String, Monitor)>::new();
        let mut add = |label: &str, informers: Vec<Monitor>| {
            found.extend(informers.into_iter().map(|informer| (label.to_owned(), informer)));
        };
        add("shared", self.informers.informers(None));
        for job in self.supervisor.jobs() {
            if let Some(private) = job.dynamic.as_ref().and_then(|it| it.private.as_ref()) {
                add(&format!("private/{}", job.name), private.own.informers(None));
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
        found
    }
}

impl fmt::Debug for Manager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Manager").field("name", &self.name()).finish_non_exhaustive()
    }
}

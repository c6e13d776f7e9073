use std::{collections::HashMap, fmt, io, net::SocketAddr, sync::Arc, time::Duration};

use kube_client::client::Body;
use kubeloop_cache::{InformerCache, NamespaceSet};
use kubeloop_client::Client;
use kubeloop_controller::history::History;
use kubeloop_core::{Declaration, GroupVersionKind, LabelFilter, ResourceInfo};
use kubeloop_leader::{Builder as ElectorBuilder, Elector};
use kubeloop_serve::{Listener, Routes};
use kubeloop_shard::{Layout, Member};
use kubeloop_source::IfMissing;
use kubeloop_workqueue::limiter::TokenBucket;

use crate::{
    error::Error,
    manager::{Core, Group, Manager, Settings, Site, Startup},
    metrics_page,
    probes::Probes,
    requests::{
        DEFAULT_MAX_REQUESTS, LIMIT, RequestLayer, RequestLimit, RequestRate, StopDeadline,
    },
    sharding::Sharding,
    supervisor::Supervisor,
};

type SelectNamespaces =
    dyn FnOnce(kube_client::Client, kubeloop_informer::Settings) -> NamespaceSet + Send;

/// Configures a [`Manager`].
#[must_use]
pub struct Builder {
    name: String,
    /// For the elector and the servers' handlers, which have deadlines of their own.
    kube: kube_client::Client,
    stop_deadline: Arc<StopDeadline>,
    request_limit: Arc<RequestLimit>,
    max_requests: usize,
    /// Each second, and in a burst.
    request_rate: Option<(f64, u32)>,
    cache: kubeloop_cache::Builder,
    client: kubeloop_client::Builder,
    namespace_selector: Option<Box<SelectNamespaces>>,
    cluster_wide_watch: bool,
    lease: Option<String>,
    elector: Box<dyn FnOnce(ElectorBuilder) -> ElectorBuilder + Send>,
    is_sharded: bool,
    layout: Layout,
    settle_period: Option<Duration>,
    warm_standby: bool,
    grace_period: Duration,
    probe_addr: Option<SocketAddr>,
    metrics_addr: Option<SocketAddr>,
    history_bytes: usize,
    settings: Settings,
    is_offline: bool,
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

    /// Configures a manager that is only to be [described](Self::declarations). It needs no cluster
    /// and no kubeconfig, binds no port and installs no recorder. It cannot be run, and its client's
    /// requests fail. `namespace` stands for the one that it would run in, where its Lease goes by default.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn offline(name: &str, namespace: &str) -> Builder {
        let refuse = |_| async {
            Err::<http::Response<Body>, _>(io::Error::other("the manager is offline"))
        };
        let kube = kube_client::Client::new(tower::service_fn(refuse), namespace);
        Builder { is_offline: true, ..Builder::new(name, kube) }
    }
}

impl Builder {
    fn new(name: &str, kube: kube_client::Client) -> Self {
        let stop_deadline = Arc::<StopDeadline>::default();
        let request_limit = Arc::new(RequestLimit::new());
        let layer =
            RequestLayer { stop: Some(stop_deadline.clone()), limit: Some(request_limit.clone()) };
        let limited = layer.wrap(kube.clone());
        let stop = stop_deadline.clone();
        Self {
            name: name.into(),
            cache: InformerCache::builder(limited.clone()),
            client: Client::builder(name, limited).retry_until(move || stop.passed(LIMIT)),
            kube: RequestLayer::default().wrap(kube),
            stop_deadline,
            request_limit,
            max_requests: DEFAULT_MAX_REQUESTS,
            request_rate: None,
            namespace_selector: None,
            cluster_wide_watch: false,
            lease: None,
            elector: Box::new(|elector| elector),
            is_sharded: false,
            layout: Layout::default(),
            settle_period: None,
            warm_standby: false,
            grace_period: Duration::from_secs(30),
            probe_addr: None,
            metrics_addr: None,
            history_bytes: 0,
            settings: Settings {
                sync_timeout: Duration::from_secs(120),
                if_missing: IfMissing::default(),
                workers: None,
                workers_by_kind: HashMap::new(),
            },
            is_offline: false,
        }
    }

    /// Configures the cache: its namespaces, selectors and transforms. By default it watches all namespaces.
    pub fn cache(
        self,
        adjust: impl FnOnce(kubeloop_cache::Builder) -> kubeloop_cache::Builder,
    ) -> Self {
        Self { cache: adjust(self.cache), ..self }
    }

    /// Watches the Namespaces that have these labels as they come and go, in place of the cache's
    /// default namespaces. It declares `list` and `watch` on Namespaces, and that watch has the
    /// cache's settings. For any other [`NamespaceSet`], configure the [`cache`](Self::cache).
    #[inline] // So that only a program that calls it compiles the informer of Namespaces.
    pub fn namespace_selector(self, labels: LabelFilter) -> Self {
        let select = Box::new(|kube, settings| NamespaceSet::selected_with(kube, labels, settings));
        Self { namespace_selector: Some(select), ..self }
    }

    /// Gives the set of [`namespace_selector`](Self::namespace_selector) a
    /// [cluster-wide watch](NamespaceSet::cluster_wide_watch). Without a selector, as in a run
    /// without `--namespace-selector`, it has no effect, and `build` logs that.
    pub fn cluster_wide_watch(self, enabled: bool) -> Self {
        Self { cluster_wide_watch: enabled, ..self }
    }

    /// Configures the client. Its cache and discovery are always the manager's.
    pub fn client(
        self,
        adjust: impl FnOnce(kubeloop_client::Builder) -> kubeloop_client::Builder,
    ) -> Self {
        Self { client: adjust(self.client), ..self }
    }

    /// Runs controllers and tasks only while this replica holds the Lease of this name. With `None`,
    /// the default, there is no election and every replica leads.
    pub fn leader_election<'a>(self, lease: impl Into<Option<&'a str>>) -> Self {
        Self { lease: lease.into().map(str::to_owned), ..self }
    }

    /// Configures the election, if there is one: the Lease's namespace, the timings and the identity.
    pub fn elector(
        self,
        adjust: impl FnOnce(ElectorBuilder) -> ElectorBuilder + Send + 'static,
    ) -> Self {
        let earlier = self.elector;
        Self { elector: Box::new(|elector| adjust(earlier(elector))), ..self }
    }

    /// Whether the replicas divide the keys of the controllers from [`Manager::controller`] among
    /// themselves, so that each reconciles and stores only its share. Off by default.
    ///
    /// Other work still runs on the leader, so this also turns on [`leader_election`](Self::leader_election),
    /// by default with the manager's name. The group's Leases have that Lease's namespace and timings,
    /// and names that begin with its name, which can then have at most 63 characters.
    pub fn sharding(self, is_sharded: bool) -> Self {
        Self { is_sharded, ..self }
    }

    /// How keys are divided with [`sharding`](Self::sharding); by [`Layout::Key`] by default.
    ///
    /// With [`Layout::Namespace`], a controller of a namespaced kind watches its other namespaced kinds
    /// only in its own replica's namespaces, unless they are [`unsharded`](crate::WatchBuilder::unsharded).
    pub fn shard_layout(self, layout: Layout) -> Self {
        Self { layout, ..self }
    }

    /// How long the replicas must stay the same before slots are taken from one that is running them;
    /// 10 s by default, and at most an hour.
    pub fn shard_settle_period(self, period: Duration) -> Self {
        Self { settle_period: Some(period), ..self }
    }

    /// Whether a replica that does not lead still watches and fills its queues, so that it can take
    /// over without listing first. Off by default: a standby then holds no objects.
    pub fn warm_standby(self, warm_standby: bool) -> Self {
        Self { warm_standby, ..self }
    }

    /// How long all work together has to return once the manager stops; 30 s by default. What is left
    /// is aborted, and that is an error. Zero aborts at once with no error, and `Duration::MAX` never does.
    ///
    /// Meanwhile a request of the manager's client has at most 3 s, and so have its retries after a 429.
    pub fn grace_period(self, grace_period: Duration) -> Self {
        Self { grace_period, ..self }
    }

    /// How many requests the manager's client and cache may have in flight; 512 by default. Each
    /// takes a connection. Others wait their turn, within their own deadlines. Watches and requests
    /// for Leases never wait and are not counted. `usize::MAX` lifts the limit.
    pub fn max_requests(self, max_requests: usize) -> Self {
        Self { max_requests, ..self }
    }

    /// Limits the manager's client and cache to `per_second` requests, after a burst of `burst`, like
    /// client-go's `QPS` and `Burst`. By default there is no limit but the API server's own.
    ///
    /// Requests wait in order, within their own deadlines, and one that gives up delays no other.
    /// Watches and requests for Leases never wait and are not counted.
    pub fn request_rate(self, per_second: f64, burst: u32) -> Self {
        Self { request_rate: Some((per_second, burst)), ..self }
    }

    /// Serves `/healthz` and `/readyz` at this address, over plain HTTP. Port 0 picks a free one.
    pub fn probe_addr(self, addr: impl Into<Option<SocketAddr>>) -> Self {
        Self { probe_addr: addr.into(), ..self }
    }

    /// Serves `/metrics` at this address, over plain HTTP. Port 0 picks a free one.
    ///
    /// It installs the process's recorder for the `metrics` crate, so your own metrics are served too.
    pub fn metrics_addr(self, addr: impl Into<Option<SocketAddr>>) -> Self {
        Self { metrics_addr: addr.into(), ..self }
    }

    /// Keeps each key's latest runs for [`Manager::inspect_key`], in this much memory for all
    /// controllers together. The default of 0 keeps none.
    ///
    /// When it is full, the keys that ran longest ago are forgotten. Failing keys may keep half of it.
    pub fn history_bytes(self, history_bytes: usize) -> Self {
        Self { history_bytes, ..self }
    }

    /// How long each watch of a controller has to sync; 2 min by default.
    pub fn sync_timeout(mut self, timeout: Duration) -> Self {
        self.settings.sync_timeout = timeout;
        self
    }

    /// What each controller does while a kind that it watches is not served, unless it says otherwise.
    /// By default it fails at its sync timeout.
    pub fn if_missing(mut self, if_missing: IfMissing) -> Self {
        self.settings.if_missing = if_missing;
        self
    }

    /// How many reconciles each controller may run at once, unless it or its kind says otherwise.
    pub fn workers(mut self, workers: usize) -> Self {
        self.settings.workers = Some(workers);
        self
    }

    /// Like [`workers`](Self::workers), for the controllers whose primary kind is `gvk`.
    pub fn workers_for(mut self, gvk: GroupVersionKind, workers: usize) -> Self {
        self.settings.workers_by_kind.insert(gvk, workers);
        self
    }

    /// Checks the settings and binds the servers' ports. Nothing is sent or served before [`Manager::run`].
    ///
    /// # Errors
    ///
    /// If a setting is invalid or a port cannot be bound. The message names the setting.
    pub fn build(self) -> Result<Manager, Error> {
        self.validate()?;
        let bucket =
            self.request_rate.map(|(per_second, burst)| TokenBucket::new(per_second, burst));
        let bucket = bucket.transpose().map_err(|_| Error::Setting {
            setting: "request_rate",
            requirement: "have a finite rate and a burst, both above zero",
        })?;
        self.request_limit.set(self.max_requests, bucket.map(RequestRate::new));
        if self.cluster_wide_watch && self.namespace_selector.is_none() {
            tracing::warn!(
                "`cluster_wide_watch` has no effect without a namespace selector; for a \
                 `NamespaceSet` of your own, call its `cluster_wide_watch`"
            );
        }
        let gvk = GroupVersionKind::gvk("", "v1", "Namespace");
        let selected = self.namespace_selector.map(|select| {
            // Building the cache validates them.
            let settings = self.cache.settings(&gvk).cloned().unwrap_or_default();
            select(self.kube.clone(), settings).cluster_wide_watch(self.cluster_wide_watch)
        });
        let cache =
            selected.iter().cloned().fold(self.cache, kubeloop_cache::Builder::namespace_set);
        let informers = cache.build()?;
        let selector = selected.as_ref().map(|_| {
            let namespaces = ResourceInfo::cluster(gvk, "namespaces");
            Declaration::of_resource(namespaces, &["list", "watch"]).needed_by("namespace selector")
        });
        let client = self.client.cache(informers.clone()).discovery(informers.discovery().clone());
        let client = client.build().map_err(|error| Error::Client(error.into()))?;
        let server_client = Client::builder(&self.name, self.kube.clone());
        let server_client = server_client.discovery(informers.discovery().clone()).build();
        let server_client = server_client.map_err(|error| Error::Client(error.into()))?;
        let lease = self.lease.or_else(|| self.is_sharded.then(|| self.name.clone()));
        let election = lease.as_deref().map(|lease| {
            let elector = (self.elector)(
                Elector::builder(lease, self.kube.clone()).field_manager(&self.name),
            );
            let group =
                Member::builder(lease, self.kube).like(elector.clone()).field_manager(&self.name);
            let group = group.leader_lease(lease).layout(self.layout);
            let group =
                self.settle_period.into_iter().fold(group, kubeloop_shard::Builder::settle_period);
            if !self.is_sharded {
                return Ok((elector.build()?, Group::Outside(group.into())));
            }
            let member = group.build()?;
            let elector = elector.identity(member.election_identity()).sharded().build()?;
            Ok::<_, Error>((elector, Group::Member(member.into())))
        });
        let (elector, group) = election.transpose()?.unzip();
        let (sharding, group_leases) = match &group {
            Some(Group::Member(member)) => (
                Some(Sharding::new(member.shard(), self.layout, self.stop_deadline.clone())),
                member.declarations(),
            ),
            _ => (None, Vec::new()),
        };
        let lease = elector.as_ref().zip(lease).map(|(elector, name)| {
            let gvk = GroupVersionKind::gvk("coordination.k8s.io", "v1", "Lease");
            let leases = ResourceInfo::namespaced(gvk, "leases");
            let lease = Declaration::of_resource(leases, &["get", "create", "update"]);
            lease.namespace(elector.namespace()).on_object(&name).needed_by("leader election")
        });

        let stopping = self.stop_deadline.stopping.clone();
        let history = (self.history_bytes > 0).then(|| History::new(self.history_bytes));
        let supervisor = Supervisor::new(stopping, self.grace_period, self.warm_standby, history);
        let leadership = elector.as_ref().map(Elector::leadership);
        let probes = Probes::new(supervisor.clone(), leadership.clone())
            .of_member(sharding.as_ref().map(|it| it.shard.clone()));
        let mut servers = Vec::new();
        let mut site = |setting, addr: Option<SocketAddr>, routes| {
            let Some(mut site) = addr.map(|addr| Site { setting, addr, routes }) else {
                return Ok(None);
            };
            if !self.is_offline {
                let failed = |error: io::Error| Error::Listen {
                    setting,
                    addr: site.addr,
                    error: error.into(),
                };
                let server = Listener::bind(site.addr).map_err(failed)?;
                site.addr = server.addr();
                servers.push((site.clone(), server));
            }
            Ok::<_, Error>(Some(site))
        };
        let probe_site = site("probe_addr", self.probe_addr, probes.routes())?;
        let metrics_site = site("metrics_addr", self.metrics_addr, Routes::new())?;
        metrics_page::set_buckets();
        let startup = if self.is_offline {
            Err(Error::Offline)
        } else {
            Ok(Startup { elector, group, servers })
        };
        let core = Core {
            name: self.name,
            settings: self.settings,
            informers,
            server_client,
            leadership,
            declared: Vec::from_iter(lease.into_iter().chain(group_leases).chain(selector)).into(),
            sharding,
            selected,
            probe_site,
            metrics_site,
            probes,
            supervisor,
            engine: Arc::default(),
            stop_deadline: self.stop_deadline,
            views: Default::default(),
            collections: Default::default(),
            webhooks: Default::default(),
            startup: startup.into(),
        };
        let manager = Manager::new(core, client);
        if let Some(routes) = manager.metrics_routes() {
            let page = manager.metrics_page()?;
            routes.get("/metrics", move |_| std::future::ready(page())).expect("the route is new");
        }
        Ok(manager)
    }

    fn validate(&self) -> Result<(), Error> {
        let Settings { sync_timeout, workers, workers_by_kind, .. } = &self.settings;
        let checks = [
            (!sync_timeout.is_zero(), "sync_timeout", "be above zero"),
            (self.max_requests > 0, "max_requests", "be above zero"),
            (*workers != Some(0), "workers", "be above zero"),
            (workers_by_kind.values().all(|&workers| workers > 0), "workers_for", "be above zero"),
        ];
        match checks.into_iter().find(|(valid, ..)| !valid) {
            Some((_, setting, requirement)) => Err(Error::Setting { setting, requirement }),
            None => Ok(()),
        }
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut debug = f.debug_struct("Builder");
        debug.field("name", &self.name).field("lease", &self.lease).finish_non_exhaustive()
    }
}

//! One replica of the operator, written as a user would, but keeping a journal.

mod observe;
mod reconcile;
mod report;
mod webhooks;

use std::{
    cell::Cell,
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use anyhow::{Context as _, Result};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kubeloop::{
    cache::Config, informer::Settings, manager, prelude::*, retry::Backoff,
    workqueue::limiter::Exponential,
};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::{EnvFilter, filter::LevelFilter};

use crate::{
    clock::{self, Time},
    journal::{Entry, Ports},
    kinds::{Gadget, Input, LEASE, NAMESPACE, Order, Output, Report},
    layout::TENANT_LABEL,
    options::Options,
    timing::*,
};

const ANY_PORT: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

thread_local! {
    /// When this worker thread last woke.
    static WOKE: Cell<Time> = const { Cell::new(Duration::ZERO) };
}

pub(crate) fn main(number: usize, options: Options) -> Result<()> {
    let filter = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into());
    tracing_subscriber::fmt()
        .with_env_filter(filter.from_env_lossy())
        .with_writer(std::io::stderr)
        .init();
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime.worker_threads(2).enable_all().on_thread_unpark(|| WOKE.set(clock::now()));
    runtime.build()?.block_on(async {
        tokio::select! {
            outcome = serve(number, options) => outcome,
            outcome = observe::levels() => outcome,
        }
    })
}

/// A real operator exits when it loses the Lease. This one starts over in the same process, where
/// anything that a manager leaves behind adds up.
async fn serve(number: usize, options: Options) -> Result<()> {
    let kube = kube::Client::try_default().await?;
    let mut terminate = signal(SignalKind::terminate())?;
    loop {
        Entry::Manager.record();
        let manager = build(number, options, kube.clone())?;
        let mut terminated = false;
        let stop = async { terminated = terminate.recv().await.is_some() };
        let outcome = tokio::select! {
            outcome = manager.run_until(stop) => outcome,
            never = observe::stores(manager.cache()) => match never {},
        };
        match outcome {
            Ok(()) => return Ok(()),
            Err(manager::Error::Lost(_) | manager::Error::Shard(_)) if terminated => return Ok(()),
            Err(lost @ (manager::Error::Lost(_) | manager::Error::Shard(_))) => {
                tracing::warn!(%lost, "starting over")
            }
            Err(error) => return Err(error.into()),
        }
    }
}

fn build(number: usize, options: Options, kube: kube::Client) -> Result<Manager> {
    let backoff = Backoff::new(WATCH_BACKOFF.first, WATCH_BACKOFF.cap)?;
    // So little is kept decoded that most reads unpack.
    let settings =
        Settings::default().backoff(backoff).idle_timeout(IDLE_TIMEOUT).decoded_budget(4096);
    let manager = Manager::builder("soak", kube.clone())
        .cache(|cache| {
            let home = || Config::new().namespace(NAMESPACE).settings(settings.clone());
            let tenants = settings.clone().idle_timeout(TENANT_IDLE_TIMEOUT);
            let cache = cache.defaults(Config::new().settings(tenants));
            cache.kind::<Order>(home()).kind::<Gadget>(home()).kind::<ConfigMap>(home())
        })
        .namespace_selector(TENANT_LABEL.parse()?)
        .cluster_wide_watch(options.has_cluster_wide_watch())
        .sharding(options.sharded)
        .shard_settle_period(SHARD_SETTLE_PERIOD)
        // On a busy machine, more would keep the server from answering renewals in time.
        .workers(4)
        .probe_addr(ANY_PORT)
        .leader_election(LEASE)
        .elector(move |elector| {
            elector
                .namespace(NAMESPACE)
                .identity(format!("replica-{number}"))
                .lease_duration(LEASE_DURATION)
                .renew_deadline(RENEW_DEADLINE)
                .retry_period(RETRY_PERIOD)
        })
        .warm_standby(true)
        .build()?;
    let probes = manager.probe_addr().context("no address for probes")?.port();
    Entry::Listening(Ports { webhooks: webhooks::serve(&manager, kube)?, probes }).record();

    let client = manager.client();
    let orders = manager
        .controller::<Order>()
        .unsharded()
        .if_missing(IfMissing::Wait)
        .owns::<ConfigMap>()
        .references::<Gadget>(|order| vec![reconcile::gadget_key(order)])
        .reconcile(move |order, cx| reconcile::order(order, cx, client.clone()));
    let client = manager.client();
    let orphans = manager
        .controller::<ConfigMap>()
        .unsharded()
        .if_missing(IfMissing::Wait)
        .references::<Order>(|child| Vec::from_iter(reconcile::owner_key(child)))
        .reconcile(move |child, _| reconcile::orphan(child, client.clone()));
    let reports = manager
        .controller::<Report>()
        .if_missing(IfMissing::Wait)
        .reads::<Input>()
        .reads_on_demand::<Secret>()
        .manages::<Output>()
        .reconcile_with(report::reconcile);
    for controller in [orders, orphans, reports] {
        let limiter = Exponential::new(RECONCILE_BACKOFF.first, RECONCILE_BACKOFF.cap)?;
        let controller = controller.rate_limiter(limiter).timeout(RECONCILE_TIMEOUT);
        manager.add(controller.timeout_grace(Duration::from_secs(1)))?;
    }
    Ok(manager)
}

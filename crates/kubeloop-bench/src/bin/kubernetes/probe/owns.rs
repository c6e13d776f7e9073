//! A controller for ReplicaSets that owns Pods, and whose reconcile only reads its ReplicaSet.
//! `go/owns.go` does the same.

use std::{
    future::ready,
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::Pod};
use kube_client::Api;
use kube_core::PartialObjectMeta;
use kube_runtime::{Controller, WatchStreamExt, controller, watcher};
use kubeloop::prelude::*;
use kubeloop_bench::process;
use tokio::{
    sync::{Semaphore, SetOnce},
    time::sleep,
};

use super::{Figures, Library, PROBE_TIMEOUT, SETTLE, Stopwatch, connect, figures, start};
use crate::replay;

#[derive(clap::Args)]
pub(crate) struct Args {
    library: Library,
    /// Then asks a replay server for this many updates
    #[arg(long, default_value_t = 0)]
    updates: usize,
}

pub(super) struct Progress {
    /// Set when the owner of every Pod in the first list has been queued.
    pub(super) queued: SetOnce<()>,
    reconciles: AtomicUsize,
    /// Gets a permit for each reconcile of the replay's marker.
    marker: Semaphore,
}

impl Progress {
    pub(super) fn new() -> Arc<Self> {
        Arc::new(Self { queued: SetOnce::new(), reconciles: 0.into(), marker: Semaphore::new(0) })
    }

    fn reconciled(&self, set: &ReplicaSet) {
        self.reconciles.fetch_add(1, Relaxed);
        if set.metadata.namespace.as_deref().is_some_and(replay::is_marker) {
            self.marker.add_permits(1);
        }
    }

    /// Waits until no more reconciles come, and returns how many there were.
    pub(super) async fn settled(&self) -> usize {
        loop {
            let before = self.reconciles.load(Relaxed);
            sleep(SETTLE).await;
            if before > 0 && self.reconciles.load(Relaxed) == before {
                return before;
            }
        }
    }
}

pub(super) async fn run(args: Args) -> Result<Figures> {
    let (client, progress) = (connect::client().await?, Progress::new());

    let stopwatch = Stopwatch::start()?;
    let pods: Box<dyn Fn() -> usize + Send> = match args.library {
        Library::Kubeloop => {
            let manager = kubeloop(client.clone(), progress.clone())?;
            progress.queued.wait().await;
            let store = manager.cache().informer(&KindOf::<Pod>::new()).await?.store();
            Box::new(move || store.len())
        }
        Library::KubeRuntime => {
            let listed = kube_runtime(client.clone(), progress.clone());
            progress.queued.wait().await;
            Box::new(move || listed.load(Relaxed))
        }
    };
    let (wall, cpu) = stopwatch.read()?;
    let objects = pods();
    ensure!(objects > 0, "there are no Pods");
    let reconciles = progress.settled().await;
    let mut out = figures([
        ("objects", objects as f64),
        ("wall", wall),
        ("cpu", cpu),
        ("steady", process::rss()? as f64),
    ]);

    if args.updates > 0 {
        let marked = progress.marker.forget_permits(usize::MAX);
        ensure!(marked > 0, "the marker was not reconciled; updates need a replay server");
        let stopwatch = Stopwatch::start()?;
        connect::ask_for_updates(&client, args.updates).await?;
        progress.marker.acquire().await?.forget();
        let ((wall, cpu), count) = (stopwatch.read()?, args.updates as f64);
        out.extend(figures([
            ("update_rate", count / wall),
            ("update_cpu", cpu / count),
            ("update_reconciles", (progress.reconciles.load(Relaxed) - reconciles) as f64 / count),
            ("update_peak", process::peak_rss()? as f64),
        ]));
    }
    Ok(out)
}

/// A controller starts once its sources have queued their first lists.
pub(super) fn kubeloop(client: kube_client::Client, progress: Arc<Progress>) -> Result<Manager> {
    // A million Pods, or a profiler, can take longer than the default allows.
    let manager = Manager::builder("owns", client).sync_timeout(PROBE_TIMEOUT).build()?;
    manager.add(manager.controller::<ReplicaSet>().owns::<Pod>().reconcile(move |set, _| {
        _ = progress.queued.set(());
        progress.reconciled(&set);
        ready(Ok(Action::done()))
    }))?;
    start(&manager);
    Ok(manager)
}

/// Returns the count of listed Pods.
fn kube_runtime(client: kube_client::Client, progress: Arc<Progress>) -> Arc<AtomicUsize> {
    let config = watcher::Config::default().streaming_lists();
    let listed = Arc::new(AtomicUsize::new(0));
    // The stream that `Controller::owns` makes, which does not say when its list has ended.
    let pods = watcher(Api::<PartialObjectMeta<Pod>>::all(client.clone()), config.clone());
    let pods = pods.inspect_ok({
        let (progress, listed) = (progress.clone(), listed.clone());
        move |event| match event {
            watcher::Event::InitApply(_) => _ = listed.fetch_add(1, Relaxed),
            watcher::Event::InitDone => _ = progress.queued.set(()),
            _ => {}
        }
    });
    let results = Controller::new(Api::<ReplicaSet>::all(client), config)
        .owns_stream(pods.touched_objects())
        .with_config(controller::Config::default().concurrency(16))
        .run(
            |set, progress| {
                progress.reconciled(&set);
                ready(io::Result::Ok(controller::Action::await_change()))
            },
            |_, _, _| controller::Action::await_change(),
            progress,
        );
    tokio::spawn(results.count());
    listed
}

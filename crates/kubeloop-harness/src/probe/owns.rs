//! A controller for ReplicaSets that owns Pods, and whose reconcile only reads its ReplicaSet.
//! `go/owns.go` does the same.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use anyhow::{Result, ensure};
use k8s_openapi::api::apps::v1::ReplicaSet;
use kube_client::Client;
use tokio::{
    sync::{Semaphore, SetOnce},
    time::sleep,
};

use super::{Figures, SETTLE, Stopwatch, figures};
use crate::{connect, process};

/// The copy of a replay server's objects that holds its marker. A namespace starts with its copy's number.
pub const MARKER: u8 = 99;

/// Runs a controller for ReplicaSets that owns Pods
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Then asks a replay server for this many updates
    #[arg(long, default_value_t = 0)]
    updates: usize,
}

/// What a controller reports as it goes.
#[derive(Debug)]
pub struct Progress {
    /// Set when the owner of every Pod in the first list has been queued.
    pub queued: SetOnce<()>,
    reconciles: AtomicUsize,
    /// Gets a permit for each reconcile of the replay's marker.
    marker: Semaphore,
}

impl Progress {
    /// Nothing has happened yet.
    pub fn new() -> Arc<Self> {
        Arc::new(Self { queued: SetOnce::new(), reconciles: 0.into(), marker: Semaphore::new(0) })
    }

    /// Counts a reconcile.
    pub fn reconciled(&self, set: &ReplicaSet) {
        self.reconciles.fetch_add(1, Relaxed);
        if set.metadata.namespace.as_deref().is_some_and(is_marker) {
            self.marker.add_permits(1);
        }
    }

    /// Waits until no more reconciles come, and returns how many there were.
    pub async fn settled(&self) -> usize {
        loop {
            let before = self.reconciles.load(Relaxed);
            sleep(SETTLE).await;
            if before > 0 && self.reconciles.load(Relaxed) == before {
                return before;
            }
        }
    }
}

/// Measures the controller that `queue` starts. That returns the count of Pods, once their owners are queued.
pub async fn measure<F: Future<Output = Result<usize>>>(
    args: Args,
    queue: impl FnOnce(Client, Arc<Progress>) -> F,
) -> Result<Figures> {
    let (client, progress) = (connect::client().await?, Progress::new());

    let stopwatch = Stopwatch::start()?;
    let objects = queue(client.clone(), progress.clone()).await?;
    let (wall, cpu) = stopwatch.read()?;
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

/// Whether this is the namespace of the marker.
fn is_marker(namespace: &str) -> bool {
    namespace.get(..2).and_then(|copy| copy.parse().ok()) == Some(MARKER)
}

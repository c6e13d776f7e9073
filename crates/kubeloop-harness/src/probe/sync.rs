//! The life of a cache: its first list, a stream of updates, a relist. `go/sync.go` does the same.

use anyhow::{Result, ensure};
use kube_client::Client;
use tokio::{sync::watch, time::sleep};
use tokio_util::sync::CancellationToken;

use super::{Figures, SETTLE, Stopwatch, figures};
use crate::{connect, process};

/// Fills a cache, with a subscriber attached
#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Args {
    /// What the cache holds
    pub set: Set,
    /// Stops as soon as the cache has synced
    #[arg(long)]
    brief: bool,
    /// Then asks a replay server for this many updates
    #[arg(long, default_value_t = 0)]
    pub updates: usize,
    /// Then makes the watch expire
    #[arg(long)]
    pub relist: bool,
}

/// A data set.
#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Set {
    /// Whole Pods
    Pods,
    /// The Pods' metadata
    Metadata,
    /// Custom resources
    Widgets,
    /// Random Secrets
    Secrets,
}

/// What a cache reports as it goes.
#[derive(Debug, Default)]
pub struct Progress {
    /// How many lists have been stored.
    pub lists: usize,
    /// How many objects the last one had.
    pub objects: usize,
    /// Whether the subscriber has had the first list.
    pub delivered: bool,
    /// Whether it has had all of the updates.
    updated: bool,
}

/// Measures the cache that `start` starts.
pub async fn measure(
    args: Args,
    start: impl FnOnce(Client, watch::Sender<Progress>) -> Result<()>,
) -> Result<Figures> {
    let expire = CancellationToken::new();
    let client = connect::expiring(expire.clone()).await?;
    let (sender, mut progress) = watch::channel(Progress::default());
    let before = process::rss()?;

    let stopwatch = Stopwatch::start()?;
    start(client.clone(), sender)?;
    let objects = progress.wait_for(|it| it.lists > 0).await?.objects;
    let (wall, cpu) = stopwatch.read()?;
    ensure!(objects > 0, "the cache is empty");
    if args.brief {
        return Ok(figures([("objects", objects as f64), ("wall", wall), ("cpu", cpu)]));
    }
    progress.wait_for(|it| it.delivered).await?;
    let (delivered_wall, delivered_cpu) = stopwatch.read()?;
    sleep(SETTLE).await;
    let steady = process::rss()?;
    let mut out = figures([
        ("objects", objects as f64),
        ("wall", wall),
        ("cpu", cpu),
        ("delivered_wall", delivered_wall),
        ("delivered_cpu", delivered_cpu),
        ("peak", process::peak_rss()? as f64),
        ("steady", steady as f64),
        ("grown", steady.saturating_sub(before) as f64),
    ]);

    if args.updates > 0 {
        let stopwatch = Stopwatch::start()?;
        connect::ask_for_updates(&client, args.updates).await?;
        progress.wait_for(|it| it.updated).await?;
        let ((wall, cpu), count) = (stopwatch.read()?, args.updates as f64);
        out.extend(figures([
            ("update_rate", count / wall),
            ("update_cpu", cpu / count),
            ("update_peak", process::peak_rss()? as f64),
        ]));
    }
    if args.relist {
        process::reset_peak()?;
        expire.cancel();
        progress.wait_for(|it| it.lists > 1).await?;
        sleep(SETTLE).await;
        out.insert("relist_peak".into(), process::peak_rss()? as f64);
    }
    Ok(out)
}

/// Takes one update off those that are `left`.
pub fn count_update(left: &mut usize, progress: &watch::Sender<Progress>) {
    *left = left.saturating_sub(1);
    if *left == 0 {
        progress.send_modify(|it| it.updated = true);
    }
}

//! Adds, claims, forgets and releases distinct keys. `go/queue.go` does the same.

use anyhow::{Result, ensure};
use kubeloop_bench::process;
use kubeloop_core::ObjectKey;
use kubeloop_workqueue::Queue;
use tokio::task::JoinSet;

use super::{Figures, Stopwatch, figures};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[arg(long)]
    keys: usize,
    #[arg(long, default_value_t = 1)]
    workers: usize,
    /// Adds every key before the workers start
    #[arg(long)]
    prefill: bool,
}

pub(super) fn key(n: usize) -> ObjectKey {
    let namespace = format!("namespace-{:02}", n % 50);
    ObjectKey::namespaced(&namespace, &format!("deployment-5d8f7c9b6-{n:07}"))
}

pub(super) async fn run(args: Args) -> Result<Figures> {
    let keys: Vec<_> = (0..args.keys).map(key).collect();
    let queue = Queue::new();
    let produce = || keys.iter().for_each(|key| queue.add(key.clone()));
    let before = process::rss()?;

    let stopwatch = Stopwatch::start()?;
    if args.prefill {
        produce();
    }
    let mut workers = JoinSet::new();
    for _ in 0..args.workers {
        let queue = queue.clone();
        workers.spawn(async move {
            let mut done = 0;
            while let Some(claim) = queue.next().await {
                claim.forget();
                done += 1;
            }
            done
        });
    }
    if !args.prefill {
        produce();
    }
    queue.shut_down();
    let done: usize = workers.join_all().await.into_iter().sum();
    let (wall, cpu) = stopwatch.read()?;

    ensure!(done == keys.len(), "{done} of {} keys came out", keys.len());
    let grown = process::peak_rss()?.saturating_sub(before) as f64;
    let objects = done as f64;
    Ok(figures([
        ("objects", objects),
        ("rate", objects / wall),
        ("wall", wall),
        ("cpu", cpu),
        ("grown", grown),
    ]))
}

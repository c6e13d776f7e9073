//! kubeloop's queue and reconcile loop, which need no server.

use anyhow::{Result, ensure};
use clap::Parser;
use kubeloop_controller::{Action, Controller};
use kubeloop_core::ObjectKey;
use kubeloop_harness::{
    probe::{
        self, Figures, Stopwatch, figures,
        latency::{self, Trigger},
    },
    process,
};
use kubeloop_store::Store;
use kubeloop_workqueue::Queue;
use tokio::{sync::mpsc::UnboundedSender, task::JoinSet, time::Instant};

#[derive(Parser)]
enum Probe {
    /// Passes distinct keys through a queue
    Queue(Args),
    /// Triggers an idle controller
    Latency,
}

#[derive(clap::Args)]
struct Args {
    #[arg(long)]
    keys: usize,
    #[arg(long, default_value_t = 1)]
    workers: usize,
    /// Adds every key before the workers start
    #[arg(long)]
    prefill: bool,
}

#[tokio::main]
async fn main() -> Result<()> {
    match Probe::parse() {
        Probe::Queue(args) => probe::finish(&queue(args).await?),
        Probe::Latency => probe::run(latency::measure(idle_controller)).await,
    }
}

fn key(n: usize) -> ObjectKey {
    let (namespace, name) = probe::names(n);
    ObjectKey::namespaced(&namespace, &name)
}

/// Adds, claims, forgets and releases distinct keys. `go/queue.go` does the same.
async fn queue(args: Args) -> Result<Figures> {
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

/// The trigger is a write to the controller's store.
async fn idle_controller(started: UnboundedSender<Instant>) -> Result<Trigger> {
    let (writer, store) = Store::new("objects");
    writer.mark_synced();
    let controller = Controller::for_store("idle", store, move |_, _, _| {
        let sent = started.send(Instant::now());
        async move { Ok(sent.map(|()| Action::done())?) }
    });
    controller.start().await?;
    let key = key(0);
    Ok(Box::new(move || {
        let _running = &controller;
        writer.insert(key.clone(), ());
    }))
}

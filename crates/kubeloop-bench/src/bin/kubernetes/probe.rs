//! Single measurements. Each has a process to itself, and prints its figures as one line of JSON.
//!
//! Those that need a server take it from `KUBECONFIG`. Figures are in seconds and bytes.

mod connect;
pub(crate) mod floor;
mod get;
mod latency;
mod queue;
mod sync;

use std::collections::BTreeMap;

use anyhow::Result;
use kubeloop_bench::process;
use tokio::time::Instant;

pub(crate) type Figures = BTreeMap<String, f64>;

#[derive(clap::Subcommand)]
pub(crate) enum Probe {
    /// Fills a cache, with a subscriber attached
    Sync(sync::Args),
    /// Reads a streaming list of Pods and throws it away
    Floor,
    /// Reads Pods from a full cache
    Get,
    /// Passes distinct keys through a queue
    Queue(queue::Args),
    /// Triggers an idle controller
    Latency { library: Library },
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Library {
    Kubeloop,
    KubeRuntime,
}

impl Probe {
    pub(crate) async fn run(self) -> Result<Figures> {
        // As a task, which is where a real program's work runs.
        let task = match self {
            Self::Sync(args) => tokio::spawn(sync::run(args)),
            Self::Floor => tokio::spawn(floor::run()),
            Self::Get => tokio::spawn(get::run()),
            Self::Queue(args) => return queue::run(args).await,
            Self::Latency { library } => tokio::spawn(latency::run(library)),
        };
        task.await?
    }
}

fn figures<const N: usize>(pairs: [(&str, f64); N]) -> Figures {
    pairs.into_iter().map(|(name, value)| (name.into(), value)).collect()
}

struct Stopwatch(Instant, f64);

impl Stopwatch {
    fn start() -> Result<Self> {
        let cpu = process::cpu()?.as_secs_f64();
        Ok(Self(Instant::now(), cpu))
    }

    /// Wall time and CPU time.
    fn read(&self) -> Result<(f64, f64)> {
        Ok((self.0.elapsed().as_secs_f64(), process::cpu()?.as_secs_f64() - self.1))
    }
}

pub(crate) fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

//! Single measurements. Each has a process to itself, and prints its figures as one line of JSON.
//!
//! Those that need a server take it from `KUBECONFIG`. Figures are in seconds and bytes.

mod connect;
pub(crate) mod floor;
mod get;
mod latency;
mod operator;
mod owns;
mod queue;
mod stall;
mod sync;

use std::{collections::BTreeMap, future::pending, time::Duration};

use anyhow::Result;
use kubeloop::manager::Manager;
use kubeloop_bench::process;
use tokio::time::Instant;

pub(crate) type Figures = BTreeMap<String, f64>;

pub(crate) const PROBE_TIMEOUT: Duration = Duration::from_secs(600);
/// How long the process is left alone before its memory is read.
const SETTLE: Duration = Duration::from_millis(200);

#[derive(clap::Subcommand)]
pub(crate) enum Probe {
    /// Fills a cache, with a subscriber attached
    Sync(sync::Args),
    /// Runs a controller for ReplicaSets that owns Pods
    Owns(owns::Args),
    /// Reconciles the WebApps of one namespace, and prints its figures for each line of input
    Operator(operator::Args),
    /// Times the longest stalls of a runtime thread, against a replay server
    Stall,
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
            Self::Owns(args) => tokio::spawn(owns::run(args)),
            Self::Operator(args) => tokio::spawn(operator::run(args)),
            Self::Stall => tokio::task::spawn_blocking(stall::run),
            Self::Floor => tokio::spawn(floor::run()),
            Self::Get => tokio::spawn(get::run()),
            Self::Queue(args) => return queue::run(args).await,
            Self::Latency { library } => tokio::spawn(latency::run(library)),
        };
        task.await?
    }
}

/// Runs `manager` in the background. If it fails, so does the probe.
fn start(manager: &Manager) {
    let manager = manager.clone();
    tokio::spawn(async move {
        if let Err(error) = manager.run_until(pending()).await {
            eprintln!("Error: {:?}", anyhow::Error::from(error));
            std::process::exit(1);
        }
    });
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

fn median(values: Vec<f64>) -> f64 {
    quartiles(values)[1]
}

/// The lower quartile, the median and the upper quartile, each between the two nearest values.
pub(crate) fn quartiles(mut values: Vec<f64>) -> [f64; 3] {
    values.sort_by(f64::total_cmp);
    [0.25, 0.5, 0.75].map(|share| {
        let rank = share * (values.len() - 1) as f64;
        let (below, above) = (values[rank.floor() as usize], values[rank.ceil() as usize]);
        below + (above - below) * rank.fract()
    })
}

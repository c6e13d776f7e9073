//! Single measurements. Each has a process to itself, and prints its figures as one line of JSON.
//!
//! Those that need a server take it from `KUBECONFIG`. Figures are in seconds and bytes.

pub mod floor;
pub mod latency;
pub mod operator;
pub mod owns;
pub mod sync;

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use tokio::time::Instant;

use crate::process;

/// What a probe has measured, by name.
pub type Figures = BTreeMap<String, f64>;

/// How long a probe may take.
pub const PROBE_TIMEOUT: Duration = Duration::from_secs(600);
/// How long the process is left alone before its memory is read.
pub const SETTLE: Duration = Duration::from_millis(200);

/// Runs `probe` as a task, which is where a real program's work runs, and prints its figures.
pub async fn run(probe: impl Future<Output = Result<Figures>> + Send + 'static) -> Result<()> {
    finish(&tokio::spawn(probe).await??)
}

/// Prints `figures` and ends the process.
pub fn finish(figures: &Figures) -> Result<()> {
    println!("{}", serde_json::to_string(figures)?);
    // Freeing a large cache takes seconds that nobody measures.
    std::process::exit(0)
}

/// The namespace and the name of the `n`th object that exists only as a key.
pub fn names(n: usize) -> (String, String) {
    (format!("namespace-{:02}", n % 50), format!("deployment-5d8f7c9b6-{n:07}"))
}

/// Figures from their names and values.
pub fn figures<const N: usize>(pairs: [(&str, f64); N]) -> Figures {
    pairs.into_iter().map(|(name, value)| (name.into(), value)).collect()
}

/// Measures wall time and the CPU time of the process.
#[derive(Debug)]
pub struct Stopwatch(Instant, f64);

impl Stopwatch {
    /// Starts now.
    pub fn start() -> Result<Self> {
        let cpu = process::cpu()?.as_secs_f64();
        Ok(Self(Instant::now(), cpu))
    }

    /// Wall time and CPU time.
    pub fn read(&self) -> Result<(f64, f64)> {
        Ok((self.0.elapsed().as_secs_f64(), process::cpu()?.as_secs_f64() - self.1))
    }
}

/// The middle value.
pub fn median(values: Vec<f64>) -> f64 {
    quartiles(values)[1]
}

/// The lower quartile, the median and the upper quartile, each between the two nearest values.
pub fn quartiles(mut values: Vec<f64>) -> [f64; 3] {
    values.sort_by(f64::total_cmp);
    [0.25, 0.5, 0.75].map(|share| {
        let rank = share * (values.len() - 1) as f64;
        let (below, above) = (values[rank.floor() as usize], values[rank.ceil() as usize]);
        below + (above - below) * rank.fract()
    })
}

//! kube-runtime's side of the benchmarks.

mod latency;
mod operator;
mod owns;
mod sync;

use anyhow::Result;
use clap::Parser;
use kubeloop_harness::probe;

#[derive(Parser)]
enum Probe {
    Sync(probe::sync::Args),
    Owns(probe::owns::Args),
    Operator(probe::operator::Args),
    /// Triggers an idle controller
    Latency,
}

#[tokio::main]
async fn main() -> Result<()> {
    match Probe::parse() {
        Probe::Sync(args) => probe::run(sync::run(args)).await,
        Probe::Owns(args) => probe::run(probe::owns::measure(args, owns::queue)).await,
        Probe::Operator(args) => {
            let start = |client, namespace| {
                tokio::spawn(operator::run(client, namespace));
                Ok(())
            };
            probe::run(probe::operator::measure(args, start)).await
        }
        Probe::Latency => probe::run(probe::latency::measure(latency::start)).await,
    }
}

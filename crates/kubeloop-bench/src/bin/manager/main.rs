//! The probes that run kubeloop's manager.

mod get;
mod operator;
mod owns;
mod stall;

use std::future::pending;

use anyhow::Result;
use clap::Parser;
use kubeloop::manager::Manager;
use kubeloop_harness::probe;

#[derive(Parser)]
enum Probe {
    Owns(probe::owns::Args),
    Operator(probe::operator::Args),
    /// Times the longest stalls of a runtime thread, against a replay server
    Stall,
    /// Reads Pods from a full cache
    Get,
}

#[tokio::main]
async fn main() -> Result<()> {
    match Probe::parse() {
        Probe::Owns(args) => probe::run(probe::owns::measure(args, owns::queue)).await,
        Probe::Operator(args) => probe::run(probe::operator::measure(args, operator::start)).await,
        Probe::Stall => probe::finish(&tokio::task::spawn_blocking(stall::run).await??),
        Probe::Get => probe::run(get::run()).await,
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

//! Measures informers, queues and controllers beside kube-runtime's and client-go's.
//!
//! `docs/reference/performance.md` describes the method. Run it with `cargo xtask bench`.

mod cases;
mod data;
mod driver;
mod replay;
mod report;
mod servers;
mod suite;

use anyhow::Result;
use clap::Parser;
use kubeloop_harness::probe::{self, floor};

#[derive(Parser)]
enum Command {
    /// Runs every probe in turn, several times, and prints medians and quartiles
    Run(suite::Args),
    /// Starts servers and prints their kubeconfigs, for running a probe under a profiler
    Serve {
        #[command(flatten)]
        args: servers::Args,
        #[arg(value_name = "SERVER", default_values = ["real", "replay", "scaled-replay"])]
        wanted: Vec<servers::Server>,
    },
    /// Reads a streaming list of Pods and throws it away
    Floor,
}

#[tokio::main]
async fn main() -> Result<()> {
    match Command::parse() {
        Command::Run(args) => suite::run(&args).await,
        Command::Serve { args, wanted } => servers::serve(&args, &wanted).await,
        Command::Floor => probe::run(floor::run()).await,
    }
}

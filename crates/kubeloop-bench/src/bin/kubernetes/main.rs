//! Measures informers, queues and controllers beside kube-runtime's and client-go's.
//!
//! `docs/performance.md` describes the method. Run it with `cargo xtask bench`.

mod data;
mod probe;
mod protobuf;
mod replay;
mod report;
mod servers;
mod suite;

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
enum Command {
    /// Runs every probe in turn, several times, and prints the medians
    Run(suite::Args),
    /// Starts the servers and prints their kubeconfigs, for running a probe under a profiler
    Serve(servers::Args),
    #[command(flatten)]
    Probe(probe::Probe),
}

#[tokio::main]
async fn main() -> Result<()> {
    match Command::parse() {
        Command::Run(args) => suite::run(&args).await,
        Command::Serve(args) => servers::serve(&args).await,
        Command::Probe(probe) => {
            println!("{}", serde_json::to_string(&probe.run().await?)?);
            // Freeing a large cache takes seconds that nobody measures.
            std::process::exit(0)
        }
    }
}

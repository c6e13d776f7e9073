//! Runs replicas of an operator against a real control plane while faults are injected, and checks
//! what they do. `docs/reference/reliability.md` describes it. It needs Linux, for `/proc`.
//!
//! One binary plays both parts. Only [`replica`] uses the library: the driver knows a replica by its
//! [`journal`], by its requests, and by the server's state, which it reads with plain `kube`.

mod check;
mod clock;
mod faults;
mod fleet;
mod journal;
mod kinds;
mod replica;
mod run;
mod server;
mod timing;
mod workload;

use std::{process::ExitCode, time::Duration};

use clap::Parser;

/// Runs an operator under faults and checks its invariants.
#[derive(Parser)]
#[command(bin_name = "cargo xtask soak")]
struct Args {
    /// How long to run, not counting set-up
    #[arg(long, default_value_t = 300, value_parser = clap::value_parser!(u64).range(1..=86_400))]
    seconds: u64,
    /// Chooses the workload and the faults; random by default
    #[arg(long)]
    seed: Option<u64>,
    /// Be the replica with this number, rather than the driver
    #[arg(long, hide = true)]
    replica: Option<usize>,
}

fn main() -> anyhow::Result<ExitCode> {
    let args = Args::parse();
    if let Some(number) = args.replica {
        return replica::main(number).map(|()| ExitCode::SUCCESS);
    }
    let seed = args.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    println!("To repeat: cargo xtask soak --seconds {} --seed {seed}", args.seconds);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let clean = runtime.block_on(run::soak(seed, Duration::from_secs(args.seconds)))?;
    Ok(if clean { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

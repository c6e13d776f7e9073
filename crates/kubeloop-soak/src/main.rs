//! Runs replicas of an operator against a real control plane while faults are injected, and checks
//! what they do. `docs/contributing/soak.md` describes it. It needs Linux, for `/proc`.
//!
//! One binary plays both parts. Only [`replica`] uses the library: the driver knows a replica by its
//! [`journal`], by its requests, and by the server's state, which it reads with plain `kube`.

mod admission;
mod check;
mod clock;
mod faults;
mod fleet;
mod journal;
mod kinds;
mod layout;
mod options;
mod replica;
mod run;
mod server;
mod service;
mod tenants;
mod timing;
mod workload;

use std::process::ExitCode;

use clap::Parser;

use crate::options::Options;

fn main() -> anyhow::Result<ExitCode> {
    let options = Options::parse();
    if let Some(number) = options.replica {
        return replica::main(number, options).map(|()| ExitCode::SUCCESS);
    }
    println!("To repeat: cargo xtask soak {options}");
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let clean = runtime.block_on(run::soak(options))?;
    Ok(if clean { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

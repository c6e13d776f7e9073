//! The repository's own commands, one module each. Run them with `cargo xtask`.

mod ci;
mod deny;
mod install;
mod layers;
mod protobuf_table;
mod shell;
mod workspace;

use std::{path::PathBuf, process::ExitCode};

use clap::Parser;

#[derive(Parser)]
#[command(name = "cargo xtask", bin_name = "cargo xtask", about = "Develops and checks kubeloop")]
enum Command {
    /// Runs every check and test
    Ci(ci::Args),
    /// Installs etcd, kube-apiserver and their companions, unless they can be found
    Install(install::Args),
    /// Checks that each crate depends only on what its floor allows
    Layers,
    /// Regenerates the table that protobuf is decoded by
    ProtobufTable {
        /// A `k8s.io` folder with the Go modules `api`, `apimachinery` and their siblings
        dir: PathBuf,
    },
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Ci(args) => ci::run(&args),
        Command::Install(args) => install::run(&args),
        Command::Layers => layers::run(),
        Command::ProtobufTable { dir } => protobuf_table::run(&dir),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

//! The repository's own commands, one module each. Run them with `cargo xtask`.

mod alone;
mod bench;
mod build_time;
mod ci;
mod consumer;
mod deny;
mod docs_rs;
mod earliest;
mod front_pages;
#[cfg(test)]
mod frozen;
mod fuzz;
mod go;
mod install;
mod layers;
#[cfg(test)]
mod manual;
mod package;
mod pins;
mod programs;
mod protobuf_table;
mod revision;
mod scripts;
mod semver;
mod shell;
mod tool;
mod workspace;

use std::{path::PathBuf, process::ExitCode};

use clap::Parser;

#[derive(Parser)]
#[command(name = "cargo xtask", bin_name = "cargo xtask", about = "Develops and checks kubeloop")]
enum Command {
    /// Checks each package with only its own features
    Alone,
    /// Measures kubeloop beside kube-runtime and client-go
    Bench(bench::Args),
    /// Compares a cold build of a revision's front page against that revision and the checkout
    BuildTime {
        /// A git tag, branch or commit
        #[arg(value_name = "REV")]
        revision: String,
    },
    /// Runs every check and test
    Ci(ci::Args),
    /// Builds and tests an operator outside the checkout, from the packages and from git
    Consumer,
    /// Shows two operators at work on a real control plane
    #[command(disable_help_flag = true)]
    Demo(programs::Args),
    /// Checks the dependencies' advisories, licences and sources
    Deny,
    /// Documents each published crate from its package, as docs.rs does
    DocsRs,
    /// Checks the earliest versions of the dependencies, and of Kubernetes
    Earliest,
    /// Checks each published crate's front page as a project of its own
    FrontPages {
        /// Only these crates
        #[arg(value_name = "CRATE")]
        crates: Vec<String>,
    },
    /// Fuzzes the parsers of responses and selectors
    Fuzz(fuzz::Args),
    /// Checks the benchmarks' Go code
    Go,
    /// Installs etcd, kube-apiserver and their companions, unless they can be found
    Install(install::Args),
    /// Checks that each crate depends only on what its layer allows
    Layers,
    /// Packages the published crates, and checks that each package is complete
    Package,
    /// Regenerates the table that protobuf is decoded by
    ProtobufTable {
        /// A `k8s.io` folder with the Go modules `api`, `apimachinery` and their siblings
        dir: PathBuf,
    },
    /// Lints the shell scripts and the workflows
    Scripts,
    /// Checks that the public API has not broken since a revision
    Semver {
        /// A git tag, branch or commit
        #[arg(value_name = "REV")]
        revision: String,
    },
    /// Runs an operator under faults and checks its invariants
    #[command(disable_help_flag = true)]
    Soak(programs::Args),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Alone => alone::run(),
        Command::Bench(args) => bench::run(args),
        Command::BuildTime { revision } => build_time::run(&revision),
        Command::Ci(args) => ci::run(&args),
        Command::Consumer => consumer::run(),
        Command::Demo(args) => programs::run("demo", &args),
        Command::Deny => deny::run(),
        Command::DocsRs => docs_rs::run(),
        Command::Earliest => earliest::run(),
        Command::FrontPages { crates } => front_pages::run(&crates),
        Command::Fuzz(args) => fuzz::run(&args),
        Command::Go => go::check(),
        Command::Install(args) => install::run(&args),
        Command::Layers => layers::run(),
        Command::Package => package::run(),
        Command::ProtobufTable { dir } => protobuf_table::run(&dir),
        Command::Scripts => scripts::run(),
        Command::Semver { revision } => semver::run(&revision),
        Command::Soak(args) => programs::run("soak", &args),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

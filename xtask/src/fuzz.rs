//! Runs the targets of `kubeloop-fuzz` under cargo-fuzz, installing it if need be.

use std::{fs, path::Path, process::Command};

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::{
    shell,
    tool::{Origin, Tool},
    workspace::Workspace,
};

const TOOL: Tool = Tool { name: "cargo-fuzz", version: "0.13.2", origin: Origin::Cargo };

/// The longest input in bytes, the seconds after which one counts as a hang, and the process's
/// memory. The targets check tighter bounds on memory themselves.
const LIMITS: [&str; 3] = ["-max_len=16384", "-timeout=10", "-rss_limit_mb=1024"];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// What to fuzz; by default each in turn
    target: Option<Target>,
    /// How long to run each target
    #[arg(long, value_name = "N", default_value_t = 600, value_parser = clap::value_parser!(i32).range(1..))]
    seconds: i32,
}

#[derive(Clone, Copy, ValueEnum)]
enum Target {
    Protobuf,
    Json,
    Selectors,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let (tool, folder) = (TOOL.path()?, Workspace::load()?.target.join("fuzz"));
    let targets = args.target.as_ref().map_or(Target::value_variants(), std::slice::from_ref);
    for target in targets.iter().filter_map(Target::to_possible_value) {
        let name = target.get_name();
        fuzz(&tool, &folder, name, args.seconds)
            .with_context(|| format!("fuzzing {name} failed"))?;
    }
    Ok(())
}

/// Builds in `folder`, and keeps there the inputs that the next run goes on from.
fn fuzz(tool: &Path, folder: &Path, name: &str, seconds: i32) -> Result<()> {
    let corpus = folder.join("corpus").join(name);
    fs::create_dir_all(&corpus).with_context(|| format!("could not make {}", corpus.display()))?;
    let package = shell::root().join("crates/kubeloop-fuzz");
    let mut command = Command::new(tool);
    command.current_dir(&package).env("KUBELOOP_FUZZ_CORPUS", &corpus);
    // A sanitizer needs a nightly compiler, and looks for faults that only unsafe code can have.
    command.args(["run", "--sanitizer=none", "--fuzz-dir"]).arg(&package);
    command.arg("--target-dir").arg(folder).arg(name).arg(&corpus).arg("--").args(LIMITS);
    shell::run(command.arg(format!("-max_total_time={seconds}")).arg("-print_final_stats=1"))
}

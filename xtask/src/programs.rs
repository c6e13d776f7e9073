//! Builds and runs the workspace's own programs, which need Kubernetes crates and so are not part
//! of xtask.

use std::{ffi::OsString, process::Command};

use anyhow::{Context, Result};

use crate::{install, shell};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Passed on; try --help
    #[arg(allow_hyphen_values = true)]
    args: Vec<OsString>,
}

pub(crate) fn run(program: &str, args: &Args) -> Result<()> {
    shell::run(command(program)?.args(&args.args))
}

/// `demo` or `soak`, freshly built and with a control plane installed.
pub(crate) fn command(program: &str) -> Result<Command> {
    install::ensure()?;
    // The same packages and features as in `ci`, so that the two share their dependencies' builds.
    build(
        &format!("{} --bin {program} --example webapp --example admission", crate::ci::RUNNABLE),
        program,
    )
}

/// Builds `targets`, of which `program` is one.
pub(crate) fn build(targets: &str, program: &str) -> Result<Command> {
    let messages = format!("build {targets} --message-format json-render-diagnostics");
    let messages = shell::read(&mut shell::cargo(&messages))?;
    let executable = messages.lines().find_map(|line| {
        let message: serde_json::Value = serde_json::from_str(line).ok()?;
        let path = message["executable"].as_str()?;
        (message["target"]["name"] == program).then(|| Command::new(path))
    });
    executable.with_context(|| format!("cargo built no `{program}`"))
}

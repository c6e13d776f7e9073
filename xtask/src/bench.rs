//! Builds and runs the benchmarks.

use std::{ffi::OsString, path::PathBuf, process::Command};

use anyhow::{Context, Result};

use crate::{ci, go, install, programs, shell};

/// The suite, and the probes that it finds beside itself.
const TARGETS: &str = "--release --package kubeloop-bench --package kubeloop-harness --all-features \
    --bin suite --bin kube-runtime --bin informer --bin manager --bin queue --bin collections";
const SHARDS: &str =
    "--release --package kubeloop-bench --package kubeloop-harness --all-features --bin shards";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Measures sharded replicas instead; --webapps is then 10000 by default
    #[arg(long, conflicts_with_all = ["json", "save", "pods", "rounds", "slow_rounds", "only", "skip"])]
    shards: bool,
    /// Prints JSON, with the figures of every round
    #[arg(long)]
    json: bool,
    /// Also writes that JSON to this file
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// How many Pods the server holds [default: 20000]
    #[arg(long, value_name = "N")]
    pods: Option<OsString>,
    /// How many WebApps an operator reconciles [default: 2000]
    #[arg(long, value_name = "N")]
    webapps: Option<OsString>,
    /// How often each timed probe runs [default: 7]
    #[arg(long, value_name = "N")]
    rounds: Option<OsString>,
    /// Limits the rounds of the slowest probes: the scaled replay's, and kube-runtime's on Pods
    #[arg(long, value_name = "N")]
    slow_rounds: Option<OsString>,
    /// Runs only the probes whose name contains this; can be repeated
    #[arg(long, value_name = "TEXT")]
    only: Vec<OsString>,
    /// Leaves out the probes whose name contains this; can be repeated
    #[arg(long, value_name = "TEXT")]
    skip: Vec<OsString>,
}

pub(crate) fn run(args: Args) -> Result<()> {
    install::ensure()?;
    if args.shards {
        let mut command = programs::build(SHARDS, "shards")?;
        command.args(args.webapps.into_iter().flat_map(|count| ["--webapps".into(), count]));
        return shell::run(command.env("TEST_ASSET_ETCD", etcd()?));
    }
    let folder = install::tools()?.with_file_name("bench");
    let client_go = go::build(&folder)?;

    let mut command = programs::build(TARGETS, "suite")?;
    command.arg("run");
    command.env("TEST_ASSET_ETCD", etcd()?);
    command.arg("--data").arg(&folder).args(args.json.then_some("--json"));
    for (name, values) in [
        ("--client-go", Vec::from_iter(client_go.map(Into::into))),
        ("--save", Vec::from_iter(args.save.map(std::path::absolute).transpose()?.map(Into::into))),
        ("--pods", Vec::from_iter(args.pods)),
        ("--webapps", Vec::from_iter(args.webapps)),
        ("--rounds", Vec::from_iter(args.rounds)),
        ("--slow-rounds", Vec::from_iter(args.slow_rounds)),
        ("--only", args.only),
        ("--skip", args.skip),
    ] {
        for value in values {
            command.arg(name).arg(value);
        }
    }
    shell::run(&mut command)
}

/// An etcd on which the API server gives streaming lists.
fn etcd() -> Result<PathBuf> {
    let installed = std::path::absolute(install::find("etcd")?)?;
    if !ci::etcd_version(&installed)?.starts_with("3.4.") {
        return Ok(installed);
    }
    let folder = install::tools()?.join("etcd-3.5");
    shell::run(Command::new("bash").arg(shell::root().join(".ci/install-etcd-3.5")).arg(&folder))
        .context("streaming lists need etcd 3.5.13 or later; point TEST_ASSET_ETCD at one")?;
    Ok(folder.join("etcd"))
}

//! Runs every check and test, the quick ones first.
//!
//! Compiling k8s-openapi is most of a cold run, and happens again for each set of features that it
//! or its dependencies are given. So all steps but the last two select the same packages and features,
//! with dev-dependencies on, and share two builds: one for checking and one for running.

use std::{
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

use crate::{
    alone, consumer, deny, docs_rs, go, install, layers, package, programs, shell,
    workspace::Workspace,
};

const EVERYTHING: &str = "--workspace --all-features";
/// The benchmarks have no tests and take long to compile, so they are only checked.
pub(crate) const RUNNABLE: &str =
    "--workspace --all-features --exclude kubeloop-bench --exclude kubeloop-harness";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Runs the integration tests again with this etcd binary, which must be another version
    #[arg(long, value_name = "PATH")]
    also_etcd: Vec<PathBuf>,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let mut steps = Steps::default();
    let outcome = run_steps(args, &mut steps);
    steps.summarise();
    outcome
}

fn run_steps(args: &Args, steps: &mut Steps) -> Result<()> {
    let cargo = |args: String| shell::run(&mut shell::cargo(&args));
    let test = |targets: &str| shell::cargo(&format!("test {RUNNABLE} --no-fail-fast {targets}"));

    steps.run("install", install::ensure)?;
    let etcds = etcds(args)?;
    steps.run("rustfmt", || {
        // The consumer's operator is no member of the workspace.
        let consumer = consumer::FILES.map(|file| format!("xtask/consumer/{file}")).join(" ");
        cargo(format!("fmt --all --check -- {consumer}"))
    })?;
    // This and the integration tests can fail for want of a conda, which the other steps do not need.
    let mut put_off = steps.run("Go", go::check);
    let workspace = Workspace::load()?;
    steps.run("layers", || layers::check(&workspace))?;
    steps.run("cargo-deny", deny::run)?;
    steps.run("packages", || package::check(&workspace))?;
    steps.run("clippy", || cargo(format!("clippy {EVERYTHING} --all-targets -- -D warnings")))?;
    steps.run("rustdoc", || {
        // `--examples` turns the dev-dependencies on.
        let mut doc = shell::cargo(&format!("doc {EVERYTHING} --no-deps --lib --examples"));
        shell::run(doc.env("RUSTDOCFLAGS", "-D warnings"))
    })?;
    // This also builds the examples, which the integration tests run.
    steps.run("build tests", || shell::run(&mut test("--no-run")))?;
    steps.run("unit tests", || shell::run(&mut test("--lib --bins")))?;
    steps.run("doc tests", || shell::run(&mut test("--doc")))?;
    for (version, etcd) in &etcds {
        let name = format!("integration tests, etcd {version}");
        let tests = || shell::run(test("--test integration").env("TEST_ASSET_ETCD", etcd));
        put_off = put_off.and(steps.run(&name, tests));
    }
    steps.run("demo", || shell::run(&mut programs::command("demo")?))?;
    // The soak reads `/proc`.
    if let Some((version, etcd)) = etcds.last().filter(|_| cfg!(target_os = "linux")) {
        steps.run(&format!("short soak, etcd {version}"), || {
            let mut soak = programs::command("soak")?;
            shell::run(soak.args(["--seconds=45", "--seed=1"]).env("TEST_ASSET_ETCD", etcd))
        })?;
    }
    steps.run("each package alone", || alone::check(&workspace))?;
    steps.run("docs.rs", || docs_rs::check(&workspace))?;
    put_off
}

/// Each etcd to test with, and its version.
fn etcds(args: &Args) -> Result<Vec<(String, PathBuf)>> {
    let mut etcds = Vec::<(String, PathBuf)>::new();
    for path in std::iter::once(&install::find("etcd")?).chain(&args.also_etcd) {
        // Tests run in another folder.
        let path = std::path::absolute(path)?;
        let version = etcd_version(&path)?;
        ensure!(
            etcds.iter().all(|(other, _)| *other != version),
            "etcd {version} would be tested twice"
        );
        etcds.push((version, path));
    }
    Ok(etcds)
}

pub(crate) fn etcd_version(path: &Path) -> Result<String> {
    let output = shell::read(Command::new(path).arg("--version"))?;
    let version = output.lines().find_map(|line| line.strip_prefix("etcd Version: "));
    version.map(String::from).with_context(|| format!("{} is not etcd", path.display()))
}

/// The steps so far, with how long each took and whether it passed.
#[derive(Default)]
struct Steps(Vec<(String, Duration, bool)>);

impl Steps {
    fn run(&mut self, name: &str, step: impl FnOnce() -> Result<()>) -> Result<()> {
        eprintln!("\n==> {name}");
        #[expect(clippy::disallowed_methods, reason = "there is no tokio clock here")]
        let start = Instant::now();
        let outcome = step().with_context(|| format!("{name} failed"));
        let took = start.elapsed();
        eprintln!("<== {name}: {:.1} s", took.as_secs_f64());
        self.0.push((name.into(), took, outcome.is_ok()));
        outcome
    }

    fn summarise(&self) {
        eprintln!();
        for (name, took, passed) in &self.0 {
            eprintln!(
                "{:>8.1} s  {name}{}",
                took.as_secs_f64(),
                if *passed { "" } else { " (FAILED)" }
            );
        }
        eprintln!(
            "{:>8.1} s  in all",
            self.0.iter().map(|(_, took, _)| took.as_secs_f64()).sum::<f64>()
        );
    }
}

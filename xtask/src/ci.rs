//! Runs every check and test: the quick ones first, and then the lints beside the tests.
//!
//! Compiling k8s-openapi is most of a cold run, and happens again for each set of features that it
//! or its dependencies are given. So all steps but `alone` and `docs_rs` select the same packages and
//! features, with dev-dependencies on, and share two builds: one for checking and one for running.

mod steps;

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
    thread,
};

use anyhow::{Context, Result, ensure};
use steps::Steps;

use crate::{consumer, deny, go, install, layers, package, programs, shell, workspace::Workspace};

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
    let steps = Steps::new();
    let outcome = run_steps(args, &steps);
    steps.summarise();
    outcome
}

fn run_steps(args: &Args, steps: &Steps) -> Result<()> {
    steps.run("install", install::ensure)?;
    let (etcds, xtask) = (etcds(args)?, env::current_exe()?);
    steps.run("rustfmt", || {
        // The template is no member of the workspace.
        let template = format!("{}/src/main.rs", consumer::TEMPLATE);
        shell::run(&mut shell::cargo(&format!("fmt --all --check -- {template}")))
    })?;
    // This and the integration tests can fail for want of a conda, which the other steps do not need.
    let go = steps.run_and_go_on("Go", go::check);
    let workspace = Workspace::load()?;
    steps.run("layers", || layers::check(&workspace))?;
    steps.run("cargo-deny", deny::run)?;
    steps.run("packages", || package::check(&workspace))?;

    // Each leaves cores idle: a big crate compiles on one, and the tests mostly wait.
    thread::scope(|scope| {
        let lints = scope.spawn(|| lint(steps, &workspace, &xtask));
        let tests = test(steps, &etcds);
        tests.and(lints.join().expect("the lints do not panic")).and(go)
    })
}

fn lint(steps: &Steps, workspace: &Workspace, xtask: &Path) -> Result<()> {
    // cargo lets one command at a time build in a folder.
    let target = workspace.target.join("lints");
    let run = |name: &str, command: &mut Command| {
        steps.run(name, || shell::run_aside(command.env("CARGO_TARGET_DIR", &target)))
    };
    run("clippy", &mut shell::cargo(&format!("clippy {EVERYTHING} --all-targets -- -D warnings")))?;
    // `--examples` turns the dev-dependencies on.
    let mut doc = shell::cargo(&format!("doc {EVERYTHING} --no-deps --lib --examples"));
    run("rustdoc", doc.env("RUSTDOCFLAGS", "-D warnings"))?;
    for (name, command) in [("each package alone", "alone"), ("docs.rs", "docs-rs")] {
        // By now tests may be running, and some of those have deadlines.
        run(name, Command::new("nice").args(["-n", "19"]).arg(xtask).arg(command))?;
    }
    Ok(())
}

fn test(steps: &Steps, etcds: &[(String, PathBuf)]) -> Result<()> {
    let test = |targets: &str| shell::cargo(&format!("test {RUNNABLE} --no-fail-fast {targets}"));
    // This also builds the examples, which the integration tests run.
    steps.run("build tests", || shell::run(&mut test("--no-run")))?;
    steps.run("unit tests", || shell::run(&mut test("--lib --bins")))?;
    steps.run("doc tests", || shell::run(&mut test("--doc")))?;
    let mut put_off = Ok(());
    for (version, etcd) in etcds {
        let name = format!("integration tests, etcd {version}");
        let tests = || shell::run(test("--test integration").env("TEST_ASSET_ETCD", etcd));
        put_off = put_off.and(steps.run_and_go_on(&name, tests));
    }
    if shell::which("chromedriver").is_some() {
        let browser = || shell::run(&mut test("--test integration -- --ignored inspect::"));
        put_off = put_off.and(steps.run_and_go_on("browser test", browser));
    } else {
        steps.skip("browser test", "found no browser; put Chromium's chromedriver on PATH");
    }
    steps.run("demo", || shell::run(&mut programs::command("demo")?))?;
    // The soak reads `/proc`.
    if let Some((version, etcd)) = etcds.last().filter(|_| cfg!(target_os = "linux")) {
        for (name, args) in [
            ("short soak", "--seconds=45 --seed=1"),
            ("sharded soak", "--seconds=30 --seed=3 --objects=48 --sharded"),
        ] {
            steps.run(&format!("{name}, etcd {version}"), || {
                let mut soak = programs::command("soak")?;
                shell::run(soak.args(args.split(' ')).env("TEST_ASSET_ETCD", etcd))
            })?;
        }
    }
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

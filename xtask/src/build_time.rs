//! Compares how long a program that uses nothing new takes to build from cold: the front page of an
//! earlier revision, against that revision and against the checkout.

use std::{fs, path::Path, process::Command, time::Instant};

use anyhow::{Context, Result};

use crate::{front_pages::FrontPage, revision, shell};

const FACADE: &str = "crates/kubeloop";

/// Cargo compiles a path dependency incrementally, which is slower from cold. A user's copy of kubeloop
/// comes from a registry or from git, and is not.
const AS_RELEASED: &str = "\n[profile.dev.package.\"*\"]\nincremental = false\n";

#[derive(Default)]
struct Seconds {
    wall: f64,
    cpu: f64,
}

pub(crate) fn run(revision: &str) -> Result<()> {
    let work = tempfile::tempdir()?;
    let sources = revision::unpack(&revision::commit(revision)?, work.path())?;
    let page = FrontPage::read(&sources.join(FACADE))?;

    let sides = [(revision, &*sources), ("the checkout", shell::root())];
    let mut means: [Seconds; 2] = Default::default();
    // In this order, a steady drift in the machine's speed favours neither.
    for side in [0, 1, 1, 0] {
        let (name, sources) = sides[side];
        eprintln!("==> against {name}");
        let took = build(&page, sources, tempfile::tempdir()?.path())?;
        eprintln!("{:.1} s, and {:.1} s of CPU", took.wall, took.cpu);
        means[side].wall += took.wall / 2.0;
        means[side].cpu += took.cpu / 2.0;
    }
    let [old, new] = means;

    println!("{:>9} {:>9}", "wall", "CPU");
    println!("{:>7.1} s {:>7.1} s  {revision}", old.wall, old.cpu);
    println!("{:>7.1} s {:>7.1} s  the checkout", new.wall, new.cpu);
    println!("{:>9.2} {:>9.2}  ratio", new.wall / old.wall, new.cpu / old.cpu);
    Ok(())
}

fn build(page: &FrontPage, sources: &Path, project: &Path) -> Result<Seconds> {
    let cargo = |args| shell::cargo_outside(args, project, &project.join("target"));
    page.write(project, "program", AS_RELEASED)?;
    // Both builds get the same versions of other people's crates.
    fs::copy(shell::root().join("Cargo.lock"), project.join("Cargo.lock"))?;
    shell::run(cargo("add --quiet kubeloop --path").arg(sources.join(FACADE)))?;
    shell::run(&mut cargo("fetch --quiet"))?;
    // A wrapper may be a cache.
    time(cargo("build --quiet --offline").env("RUSTC_WRAPPER", "").env_remove("CARGO_INCREMENTAL"))
}

/// Runs `command` in a shell, since the standard library cannot ask for a child's CPU time.
#[expect(clippy::disallowed_methods, reason = "xtask has no tokio, and measures real time")]
fn time(command: &Command) -> Result<Seconds> {
    let mut timed = Command::new("sh");
    timed
        .args(["-c", r#""$@" && times"#, "sh"])
        .arg(command.get_program())
        .args(command.get_args());
    timed.current_dir(command.get_current_dir().unwrap_or(shell::root()));
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => timed.env(name, value),
            None => timed.env_remove(name),
        };
    }
    let start = Instant::now();
    let printed = shell::read(timed.env("LC_ALL", "C"))?;
    let cpu = children_cpu(&printed).with_context(|| format!("`times` printed {printed:?}"))?;
    Ok(Seconds { wall: start.elapsed().as_secs_f64(), cpu })
}

/// The last line of `times` has the user and the system time of the shell's children.
fn children_cpu(times: &str) -> Option<f64> {
    let seconds = |time: &str| {
        let (minutes, seconds) = time.strip_suffix('s')?.split_once('m')?;
        Some(minutes.parse::<f64>().ok()? * 60.0 + seconds.parse::<f64>().ok()?)
    };
    times.lines().last()?.split(' ').map(seconds).sum()
}

#[test]
fn the_cpu_time_is_the_childrens_user_and_system_time() {
    assert_eq!(children_cpu("0m0.010s 0m0.002s\n2m3.500s 0m10.250s\n"), Some(133.75));
    assert_eq!(children_cpu("something else"), None);
}

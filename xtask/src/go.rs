//! Checks and builds the client-go side of the benchmarks.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use crate::{
    install::{self, conda::Conda},
    shell,
};

const FOLDER: &str = "crates/kubeloop-bench/go";
const VERSION: &str = "1.26.3";

pub(crate) fn check() -> Result<()> {
    let unformatted =
        shell::read(Command::new(gofmt()?).arg("-l").arg(shell::root().join(FOLDER)))?;
    ensure!(unformatted.is_empty(), "run `gofmt -w` on:\n{unformatted}");
    if can_build("`go vet` is NOT run") { shell::run(&mut go("vet .")) } else { Ok(()) }
}

/// Builds the program in `folder`, if there is what it takes.
pub(crate) fn build(folder: &Path) -> Result<Option<PathBuf>> {
    if !can_build("client-go is NOT measured") {
        return Ok(None);
    }
    let program = folder.join("client-go");
    shell::run(go("build -o").arg(&program))?;
    Ok(Some(program))
}

fn can_build(otherwise: &str) -> bool {
    let lack = match go("list k8s.io/client-go/rest").output() {
        Ok(output) if output.status.success() => return true,
        Ok(_) => "client-go's sources are not in GOPATH",
        Err(_) => "Go is not on PATH",
    };
    eprintln!("warning: {lack}, so {otherwise}; see docs/contributing/benchmarks.md");
    false
}

fn go(args: &str) -> Command {
    let mut command = Command::new("go");
    command.current_dir(shell::root().join(FOLDER)).env("GO111MODULE", "off").args(args.split(' '));
    command
}

/// The one on `PATH`, or else the pinned version in the user's cache folder.
fn gofmt() -> Result<PathBuf> {
    if let Some(path) = shell::which("gofmt") {
        return Ok(path);
    }
    let (tools, release) = (install::tools()?, format!("gofmt-{VERSION}"));
    let binary = tools.join(&release).join("gofmt");
    install::fill(
        &tools,
        || !binary.is_file(),
        |folder| {
            let conda = Conda::find().context("install Go, or micromamba")?;
            conda.install(&[&format!("go-nocgo={VERSION}")], &["gofmt"], folder)?;
            Ok(release)
        },
    )?;
    Ok(binary)
}

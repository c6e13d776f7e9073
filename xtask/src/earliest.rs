//! Checks that the earliest versions which the manifests allow are enough: of each direct dependency,
//! and of Kubernetes.

use std::{fs, os::unix::fs::symlink, path::Path};

use anyhow::{Context, Result};

use crate::{shell, workspace::Workspace};

pub(crate) fn run() -> Result<()> {
    let workspace = Workspace::load()?;
    let version = workspace.earliest_kubernetes.as_deref();
    let version = version.context("k8s-openapi's feature `earliest` names no version")?;

    // In a copy, so that `Cargo.lock` stays as it is.
    let copy = tempfile::tempdir()?;
    copy_sources(copy.path())?;
    let cargo = |args: &str| {
        let mut cargo = shell::cargo(args);
        // A folder of its own, so that the other checks need not compile k8s-openapi again.
        cargo.current_dir(copy.path()).env("CARGO_TARGET_DIR", workspace.target.join("earliest"));
        cargo
    };
    let advice = "if a dependency is too old, raise its version in Cargo.toml";

    eprintln!("Checking everything with the earliest version of each direct dependency");
    let mut resolve = cargo("generate-lockfile --quiet -Zdirect-minimal-versions");
    shell::run(resolve.env("RUSTC_BOOTSTRAP", "1")).context(advice)?;
    shell::run(&mut cargo("check --locked --keep-going --workspace --all-features --all-targets"))
        .context(advice)?;

    eprintln!("Checking the libraries for Kubernetes {version}");
    let mut clippy = cargo("clippy --locked --lib --no-default-features");
    clippy.env(shell::KUBERNETES_VERSION, version);
    for member in workspace.published() {
        clippy.args(["--package", &member.name]);
        let chooses_no_version = |feature: &&String| !matches!(&***feature, "default" | "latest");
        for feature in member.features.keys().filter(chooses_no_version) {
            clippy.arg(format!("--features={}/{feature}", member.name));
        }
    }
    shell::run(clippy.args(["--", "-D", "warnings"]))
}

fn copy_sources(folder: &Path) -> Result<()> {
    for file in shell::files()? {
        let copy = folder.join(file.strip_prefix(shell::root())?);
        fs::create_dir_all(copy.parent().unwrap_or(folder))?;
        let copied = if file.is_symlink() {
            fs::read_link(&file).and_then(|target| symlink(target, copy))
        } else {
            // Unlike `fs::copy` on macOS, this gives a new date, by which cargo knows to look again.
            fs::read(&file).and_then(|content| fs::write(copy, content))
        };
        copied.with_context(|| format!("could not copy {}", file.display()))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_copy_has_the_sources_behind_a_link_to_a_folder() {
        let copy = tempfile::tempdir().unwrap();
        copy_sources(copy.path()).unwrap();
        let linked = "xtask/src/install/installer/program.rs";
        let read = |root: &Path| fs::read(root.join(linked)).unwrap();
        assert_eq!(read(copy.path()), read(shell::root()));
    }
}

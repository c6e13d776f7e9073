//! Checks that code written against an earlier revision still compiles.

use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::{
    shell,
    tool::{Origin, Tool},
    workspace::Workspace,
};

const TOOL: Tool = Tool { name: "cargo-semver-checks", version: "0.51.0", origin: Origin::Cargo };

pub(crate) fn run(revision: &str) -> Result<()> {
    let mut parse = shell::git("rev-parse --verify --quiet --end-of-options");
    let commit = shell::read(parse.arg(format!("{revision}^{{commit}}")))
        .with_context(|| format!("{revision:?} is not a commit of this repository"))?;
    let commit = commit.trim();

    // The tool can compare only the crates that both revisions have.
    let crates = published_at(commit)?;
    let workspace = Workspace::load()?;
    for name in &crates {
        let is_kept = workspace.published().any(|member| member.name == *name);
        ensure!(is_kept, "{name} is published at {revision}, and is not any more");
    }

    let mut check = Command::new(TOOL.path()?);
    check.current_dir(shell::root()).args(["semver-checks", "--all-features"]);
    // Otherwise a new version number would excuse any break.
    check.args(["--release-type", "minor", "--baseline-rev", commit]);
    shell::run(check.args(crates.iter().flat_map(|name| ["--package", name])))
}

/// A folder under `crates/` has its crate's name.
fn published_at(commit: &str) -> Result<Vec<String>> {
    let folders =
        shell::read(&mut shell::git(&format!("ls-tree -d --name-only {commit} crates/")))?;
    let mut crates = Vec::new();
    for folder in folders.lines() {
        let manifest =
            shell::read(shell::git("show").arg(format!("{commit}:{folder}/Cargo.toml")))?;
        if !manifest.lines().any(|line| line.starts_with("publish = false")) {
            crates.push(folder.trim_start_matches("crates/").to_owned());
        }
    }
    ensure!(!crates.is_empty(), "{commit} has no published crate to compare with");
    Ok(crates)
}

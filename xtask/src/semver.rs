//! Checks that code written against an earlier revision still compiles.
//!
//! Left to itself, cargo-semver-checks compiles k8s-openapi twice for each crate. So it is handed
//! rustdoc's JSON, made for all crates at once. It does not read manifests then, and never sees an item
//! that is re-exported from another crate, so features and re-exports are compared here.

mod features;
mod generics;
mod reexports;

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::{
    revision, shell,
    tool::{Origin, Tool},
    workspace::{Package, Workspace},
};

const TOOL: Tool = Tool { name: "cargo-semver-checks", version: "0.51.0", origin: Origin::Cargo };
/// What the tool would ask of rustdoc.
const RUSTDOC_FLAGS: &str = "-Zunstable-options --output-format=json --document-private-items \
                             --document-hidden-items --cap-lints=allow";
const METADATA: &str = "metadata.json";

pub(crate) fn run(revision: &str) -> Result<()> {
    let commit = revision::commit(revision)?;
    let tool = TOOL.path()?;

    let current = Workspace::load()?;
    let target = current.target.join("semver");
    fs::create_dir_all(&target)?;
    // Both sides build in this folder, and a second run would mix them up.
    let lock = File::create(target.join("lock"))?;
    lock.lock()?;

    let old_docs = document_commit(&commit, &target)
        .with_context(|| format!("could not document {revision}"))?;
    let baseline = Workspace::parse(&fs::read_to_string(old_docs.join(METADATA))?)?;
    let new_docs = document(shell::root(), &current, &target)?;

    let mut breaks = Vec::new();
    for old in baseline.published() {
        let name = &old.name;
        let Some(new) = current.published().find(|new| new.name == *name) else {
            breaks.push(format!("{name}: is not published any more"));
            continue;
        };
        let (old_json, new_json) = (old_docs.join(json_name(old)), new_docs.join(json_name(new)));
        let mut found = features::breaks(&old.features, &new.features);
        found.extend(reexports::breaks(&read(&old_json)?, &read(&new_json)?)?);

        if let Some(adjusted) = generics::adjust(name, read(&new_json)?) {
            fs::write(&new_json, adjusted.to_string())?;
        }

        let mut check = Command::new(&tool);
        // Otherwise a new version number would excuse any break.
        check.args(["semver-checks", "--release-type", "minor", "--package", name]);
        check.arg("--baseline-rustdoc").arg(old_json).arg("--current-rustdoc").arg(new_json);
        if !check.status().with_context(|| format!("could not run {}", tool.display()))?.success() {
            found.push(format!("fails {}; see above", TOOL.name));
        }
        breaks.extend(found.iter().map(|it| format!("{name}: {it}")));
    }
    ensure!(breaks.is_empty(), "the API has broken since {revision}:\n  {}", breaks.join("\n  "));
    eprintln!("Found no break in {} crates since {revision}", baseline.published().count());
    Ok(())
}

/// A folder with the JSON and the workspace's metadata at `commit`, which is kept for later runs.
fn document_commit(commit: &str, target: &Path) -> Result<PathBuf> {
    // The JSON's format changes with the toolchain.
    let toolchain = shell::read(&mut shell::cargo("--version"))?;
    let toolchain = toolchain.split(' ').nth(1).context("cargo gave no version")?;
    let kept = target.join(format!("{commit}-{toolchain}"));
    if kept.is_dir() {
        return Ok(kept);
    }

    let work = tempfile::tempdir()?;
    let sources = revision::unpack(commit, work.path())?;
    let metadata = Workspace::metadata(&sources)?;
    let workspace = Workspace::parse(&metadata)?;
    let docs = document(&sources, &workspace, target)?;
    fs::write(docs.join(METADATA), metadata)?;
    fs::rename(docs, &kept)?;
    Ok(kept)
}

/// A folder with the JSON of each published crate in `sources`.
fn document(sources: &Path, workspace: &Workspace, target: &Path) -> Result<PathBuf> {
    let packages: Vec<_> = workspace.published().flat_map(|it| ["--package", &it.name]).collect();
    ensure!(!packages.is_empty(), "there is no published crate");
    let cargo = |args: &str| {
        let mut cargo = shell::cargo(args);
        cargo.current_dir(sources).env("CARGO_TARGET_DIR", target).env("CARGO_INCREMENTAL", "0");
        cargo
    };
    // cargo would take one side's build of a crate for the other's, as it goes by names and dates.
    shell::run(cargo("clean --quiet").args(&packages))?;
    shell::run(&mut cargo("clean --quiet --doc"))?;

    let mut doc = cargo("doc --lib --no-deps --all-features");
    shell::run(doc.args(&packages).env("RUSTC_BOOTSTRAP", "1").env("RUSTDOCFLAGS", RUSTDOC_FLAGS))?;
    Ok(target.join("doc"))
}

fn json_name(package: &Package) -> String {
    format!("{}.json", package.name.replace('-', "_"))
}

fn read(json: &Path) -> Result<Value> {
    let unreadable = || format!("could not read {}", json.display());
    serde_json::from_slice(&fs::read(json).with_context(unreadable)?).with_context(unreadable)
}

//! Documents each published crate as docs.rs does: from its package, alone, with the settings in
//! its `package.metadata.docs.rs` and none from this repository.

use std::fs;

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::{package, pins, shell, workspace::Workspace};

/// The settings that are in use. Any other is refused, since it would not be tested.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Settings {
    all_features: bool,
    #[serde(default)]
    cargo_args: Vec<String>,
}

pub(crate) fn run() -> Result<()> {
    let workspace = &Workspace::load()?;
    let work = tempfile::tempdir()?;
    let packages = work.path();
    package::unpack(workspace, packages)?;
    let pins = workspace.members.iter().filter(|member| member.name == pins::PACKAGE);
    package::extract(workspace, &Vec::from_iter(pins), packages)?;
    // With the repository's profile, versions and pins, this reuses the dependencies that `alone` built.
    let manifest =
        "[workspace]\nresolver = \"3\"\nmembers = [\"*\"]\n[profile.dev]\ndebug = false\n";
    fs::write(
        packages.join("Cargo.toml"),
        manifest.to_owned() + &package::patches(workspace, "."),
    )?;
    fs::copy(shell::root().join("Cargo.lock"), packages.join("Cargo.lock"))?;

    for member in Workspace::parse(&Workspace::metadata(packages)?)?.published() {
        let name = &member.name;
        let settings =
            Settings::deserialize(&member.metadata["docs"]["rs"]).with_context(|| {
                format!("{name} needs a `[package.metadata.docs.rs]` like that of kubeloop-core")
            })?;
        let selected = pins::selecting(workspace, member);
        let mut rustdoc = shell::cargo(&format!("doc --no-deps --lib {selected}"));
        rustdoc.args(settings.all_features.then_some("--all-features")).args(settings.cargo_args);
        rustdoc.env("RUSTDOCFLAGS", "--cfg docsrs -D warnings").current_dir(packages);
        rustdoc.env("CARGO_TARGET_DIR", &workspace.target).env("CARGO_INCREMENTAL", "0");
        shell::run(rustdoc.env_remove(shell::KUBERNETES_VERSION))
            .with_context(|| format!("docs.rs could not build {name}"))?;
    }
    Ok(())
}

//! Packages the published crates, and checks that each package is complete.

use std::{fs::File, path::Path};

use anyhow::{Context, Result, ensure};
use flate2::read::GzDecoder;

use crate::{
    shell,
    workspace::{Package, Workspace},
};

pub(crate) fn run() -> Result<()> {
    check(&Workspace::load()?)
}

pub(crate) fn check(workspace: &Workspace) -> Result<()> {
    unpack(workspace, tempfile::tempdir()?.path())
}

/// Leaves the contents of each package in `folder/NAME-VERSION`.
pub(crate) fn unpack(workspace: &Workspace, folder: &Path) -> Result<()> {
    extract(workspace, &Vec::from_iter(workspace.published()), folder)?;
    for member in workspace.published() {
        let (name, release) = (&member.name, member.release());
        let read = |file: &str| std::fs::read(folder.join(&release).join(file)).ok();
        ensure!(
            read("LICENSE") == Some(std::fs::read(shell::root().join("LICENSE"))?),
            "{name} lacks the licence; run `ln -s ../../LICENSE crates/{name}/`"
        );
        ensure!(read("README.md").is_some(), "{name} needs `readme.workspace = true`");
        ensure!(member.description.is_some(), "{name} needs a `description`");
        ensure!(member.license.is_some(), "{name} needs `license.workspace = true`");
    }
    Ok(())
}

/// Like [`unpack`], for any members and with no checks.
pub(crate) fn extract(workspace: &Workspace, members: &[&Package], folder: &Path) -> Result<()> {
    let mut package = shell::cargo("package --quiet --no-verify --allow-dirty");
    package.args(members.iter().flat_map(|member| ["--package", &member.name]));
    shell::run(&mut package)?;

    for release in members.iter().map(|member| member.release()) {
        let archive = workspace.target.join(format!("package/{release}.crate"));
        File::open(&archive)
            .and_then(|file| {
                let mut archive = tar::Archive::new(GzDecoder::new(file));
                // Every package has the same old date, so cargo would take an earlier build as fresh.
                archive.set_preserve_mtime(false);
                archive.unpack(folder)
            })
            .with_context(|| format!("could not unpack {}", archive.display()))?;
    }
    Ok(())
}

/// The part of a manifest that makes cargo use the packages that were unpacked to `folder`.
pub(crate) fn patches(workspace: &Workspace, folder: &str) -> String {
    let patches = workspace.published().map(|member| {
        format!("{} = {{ path = \"{folder}/{}\" }}\n", member.name, member.release())
    });
    format!("\n[patch.crates-io]\n{}", String::from_iter(patches))
}

//! Installs the control plane's binaries where `kubeloop-envtest` finds them.

mod archive;
pub(crate) mod conda;
// A link to the file that envtest compiles. Unlike a `#[path]`, a link survives `cargo package`.
mod search;
#[cfg(test)]
mod tests;

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow};
use conda::Conda;
use search::Search;

const MINOR: &str = "1.34";
const CONDA_VERSION: &str = "1.34.3";
const INDEX: &str =
    "https://raw.githubusercontent.com/kubernetes-sigs/controller-tools/HEAD/envtest-releases.yaml";
const REQUIRED: [&str; 3] = ["etcd", "kube-apiserver", "kubectl"];
/// The release archives lack this one.
const CONTROLLER_MANAGER: &str = "kube-controller-manager";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Uses the upstream release archives, even if conda is on PATH
    #[arg(long)]
    archive: bool,
    /// The index of those archives
    #[arg(long, value_name = "URL", default_value = INDEX)]
    index: String,
}

enum Source<'a> {
    Conda(Conda),
    Archive { index: &'a str },
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let conda = Conda::find().filter(|_| !args.archive);
    ensure_from(&conda.map_or(Source::Archive { index: &args.index }, Source::Conda))?;
    for path in REQUIRED.into_iter().chain([CONTROLLER_MANAGER]).filter_map(|name| find(name).ok())
    {
        println!("{}", path.display());
    }
    Ok(())
}

/// Installs the binaries unless they can be found. Every command that starts a server calls this.
pub(crate) fn ensure() -> Result<()> {
    ensure_from(&Conda::find().map_or(Source::Archive { index: INDEX }, Source::Conda))
}

/// The binary that `kubeloop-envtest` would use.
pub(crate) fn find(name: &str) -> Result<PathBuf> {
    Search::from_environment(None)
        .find(name)
        .map_err(|tried| anyhow!("found no {name} in {tried:?}"))
}

/// The folder for downloaded tools other than the control plane's.
pub(crate) fn tools() -> Result<PathBuf> {
    Ok(store()?.with_file_name("tools"))
}

fn store() -> Result<PathBuf> {
    search::own_store().context("this user has no cache folder; set HOME")
}

fn ensure_from(source: &Source) -> Result<()> {
    install(&Search::from_environment(None), &store()?, source)
}

fn install(search: &Search, store: &Path, source: &Source) -> Result<()> {
    let missing = |name: &str| search.find(name).is_err();
    for name in REQUIRED.into_iter().filter(|name| search.pinned(name).is_some()) {
        search.find(name).map_err(|tried| {
            anyhow!("KUBEBUILDER_ASSETS or a TEST_ASSET variable names {tried:?}, which is not a file; correct or unset it")
        })?;
    }
    let gains_controller_manager =
        matches!(source, Source::Conda(_)) && search.pinned(CONTROLLER_MANAGER).is_none();
    let needed = || {
        REQUIRED.into_iter().any(missing)
            || (gains_controller_manager && missing(CONTROLLER_MANAGER))
    };

    if needed() {
        fill(store, needed, |folder| match source {
            Source::Conda(conda) => {
                let packages = ["kubernetes-server", "kubernetes-client"]
                    .map(|name| format!("{name}={CONDA_VERSION}"));
                let binaries = [&REQUIRED[..], &[CONTROLLER_MANAGER]].concat();
                conda
                    .install(&[&packages[0], &packages[1], "etcd=3.4"], &binaries, folder)
                    .context("conda failed; `cargo xtask install --archive` does without it")?;
                Ok(format!("{CONDA_VERSION}-{}", search::platform()))
            }
            Source::Archive { index } => archive::install(index, folder),
        })?;
    }
    if missing(CONTROLLER_MANAGER) {
        eprintln!(
            "warning: found no {CONTROLLER_MANAGER}, so the tests that need it will fail; \
             install micromamba, or set TEST_ASSET_KUBE_CONTROLLER_MANAGER"
        );
    }
    Ok(())
}

/// Adds a folder to `store`, whole or not at all, if it is still `needed` once it is this process's
/// turn. `make` fills an empty folder and returns the name for it.
pub(crate) fn fill(
    store: &Path,
    needed: impl Fn() -> bool,
    make: impl FnOnce(&Path) -> Result<String>,
) -> Result<()> {
    let unwritable = || format!("could not write to {}", store.display());
    fs::create_dir_all(store).with_context(unwritable)?;
    let lock = File::create(store.join(".lock")).with_context(unwritable)?;
    lock.lock().with_context(unwritable)?;
    if !needed() {
        return Ok(());
    }

    // A fixed name, so that the next run clears up after an interrupted one.
    let work = store.join(".incomplete");
    let folder = work.join("bin");
    remove(&work).and_then(|()| fs::create_dir_all(&folder)).with_context(unwritable)?;
    let outcome = make(&folder).and_then(|name| {
        let target = store.join(name);
        remove(&target).and_then(|()| fs::rename(&folder, &target)).with_context(unwritable)?;
        eprintln!("Installed {}", target.display());
        Ok(())
    });
    outcome.and(remove(&work).with_context(unwritable))
}

fn remove(folder: &Path) -> std::io::Result<()> {
    if folder.exists() { fs::remove_dir_all(folder) } else { Ok(()) }
}

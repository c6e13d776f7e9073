//! Finds the control plane's binaries, and installs them in the user's cache folder.
//!
//! The library, its command and the repository's `xtask` each compile this folder, so it uses no
//! Kubernetes crate and nothing else of this one.

mod archive;
pub(crate) mod conda;
mod program;
pub(crate) mod search;
pub(crate) mod store;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use conda::Conda;
use program::say;
use search::Search;

const MINOR: &str = "1.34";
const CONDA_VERSION: &str = "1.34.3";
const INDEX: &str =
    "https://raw.githubusercontent.com/kubernetes-sigs/controller-tools/HEAD/envtest-releases.yaml";
pub(crate) const REQUIRED: [&str; 3] = ["etcd", "kube-apiserver", "kubectl"];
/// The release archives lack this one.
pub(crate) const CONTROLLER_MANAGER: &str = "kube-controller-manager";
pub(crate) const CONTROLLER_MANAGER_ADVICE: &str = "point TEST_ASSET_KUBE_CONTROLLER_MANAGER at \
    one, or run the install command on x86-64 Linux with micromamba, mamba or conda on PATH";
const ALL: [&str; 4] = [REQUIRED[0], REQUIRED[1], REQUIRED[2], CONTROLLER_MANAGER];

#[derive(Default)]
pub(crate) struct Options {
    /// Leaves conda alone.
    pub(crate) archive: bool,
    /// Wins over `KUBELOOP_ENVTEST_INDEX`.
    pub(crate) index: Option<String>,
    /// Asks conda even if only the controller manager is missing. Only the install command does,
    /// or a conda that cannot give one would be asked again before every test run.
    pub(crate) complete: bool,
}

/// Installs the binaries unless they can be found, and returns their paths, etcd's first.
pub(crate) fn install(search: &Search, options: &Options) -> Result<Vec<PathBuf>> {
    for name in REQUIRED {
        if let Some((variable, path)) = search.pinned(name).filter(|(_, path)| !path.is_file()) {
            return Err(anyhow!("found no {name} at {path:?}; correct or unset {variable}"));
        }
    }
    let conda = Conda::find().filter(|_| !options.archive);
    let unusable = || REQUIRED.iter().any(|name| search.lacks(name));
    let incomplete = || search.lacks(CONTROLLER_MANAGER);

    if unusable() {
        let index = search.variable("KUBELOOP_ENVTEST_INDEX");
        let index = index.as_deref().map_or(INDEX.into(), Path::to_string_lossy);
        let index = options.index.as_deref().unwrap_or(&index);
        store::fill(&own_store()?, unusable, |folder| from_either(conda.as_ref(), index, folder))?;
    } else if let Some(conda) = conda.filter(|_| options.complete && incomplete())
        && let Err(error) = store::fill(&own_store()?, incomplete, |into| from_conda(&conda, into))
    {
        say(format_args!("warning: {error:#}; keeping the binaries that are there"));
    }
    if search.find(CONTROLLER_MANAGER).is_err() {
        say(format_args!(
            "warning: found no {CONTROLLER_MANAGER}, so only tests that start one will fail; \
             {CONTROLLER_MANAGER_ADVICE}"
        ));
    }
    Ok(ALL.iter().filter_map(|name| search.find(name).ok()).collect())
}

pub(crate) fn own_store() -> Result<PathBuf> {
    search::own_store().context("this user has no cache folder; set HOME")
}

fn from_either(conda: Option<&Conda>, index: &str, folder: &Path) -> Result<String> {
    let Some(conda) = conda else { return archive::install(index, folder) };
    from_conda(conda, folder).or_else(|error| {
        say(format_args!("warning: {error:#}; using the upstream archive instead"));
        archive::install(index, folder)
            .with_context(|| format!("{error:#}, and the upstream archive failed too"))
    })
}

fn from_conda(conda: &Conda, folder: &Path) -> Result<String> {
    let [server, client] =
        ["kubernetes-server", "kubernetes-client"].map(|name| format!("{name}={CONDA_VERSION}"));
    conda.install(&[&server, &client, "etcd=3.4"], &ALL, folder)?;
    Ok(format!("{CONDA_VERSION}-{}", search::platform()))
}

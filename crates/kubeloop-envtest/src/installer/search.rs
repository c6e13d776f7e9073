//! Where the binaries are looked for.

use std::{
    env::consts::{ARCH, OS},
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
};

/// Everything outside the program that decides where to look.
#[derive(Clone, Default)]
pub(crate) struct Search {
    pub(crate) variables: Vec<(OsString, OsString)>,
    pub(crate) configured: Option<PathBuf>,
    /// Folders that hold one `VERSION-OS-ARCH` folder per release.
    pub(crate) stores: Vec<PathBuf>,
}

impl Search {
    pub(crate) fn from_environment(configured: Option<PathBuf>) -> Self {
        let setup_envtest =
            if OS == "macos" { "io.kubebuilder.envtest/k8s" } else { "kubebuilder-envtest/k8s" };
        let stores = [own_store(), dirs::data_dir().map(|data| data.join(setup_envtest))];
        Self {
            variables: std::env::vars_os().collect(),
            configured,
            stores: stores.into_iter().flatten().collect(),
        }
    }

    /// The binary's path, or every path that was tried.
    pub(crate) fn find(&self, name: &str) -> Result<PathBuf, Vec<PathBuf>> {
        let candidates = self.candidates(name);
        // A bare name would be run from `PATH`, and a relative one from a command's own folder.
        let found = candidates.iter().find(|path| path.is_file());
        found.and_then(|path| std::path::absolute(path).ok()).ok_or(candidates)
    }

    /// Whether the binary is missing, and would be found once installed.
    pub(crate) fn lacks(&self, name: &str) -> bool {
        self.pinned(name).is_none() && self.find(name).is_err()
    }

    /// The variable that says where the binary is, and that path. It is final: a typo must not
    /// silently test another version.
    pub(crate) fn pinned(&self, name: &str) -> Option<(String, PathBuf)> {
        const FOLDER: &str = "KUBEBUILDER_ASSETS";
        let own = format!("TEST_ASSET_{}", name.to_uppercase().replace('-', "_"));
        match self.variable(&own) {
            Some(path) => Some((own, path)),
            None => Some((FOLDER.into(), self.variable(FOLDER)?.join(name))),
        }
    }

    fn candidates(&self, name: &str) -> Vec<PathBuf> {
        if let Some((_, path)) = self.pinned(name) {
            return vec![path];
        }
        let releases = self.stores.iter().flat_map(|store| newest_first(store));
        let folders = self
            .configured
            .clone()
            .into_iter()
            .chain(releases)
            .chain(["/usr/local/kubebuilder/bin".into()]);
        folders.map(|folder| folder.join(name)).collect()
    }

    pub(crate) fn variable(&self, name: &str) -> Option<PathBuf> {
        self.variables
            .iter()
            .find(|(key, value)| key == name && !value.is_empty())
            .map(|(_, value)| value.into())
    }
}

/// The store that the installer fills.
pub(super) fn own_store() -> Option<PathBuf> {
    dirs::cache_dir().map(|cache| cache.join("kubeloop/envtest"))
}

/// This machine in Go's words, such as `linux-amd64`.
pub(crate) fn platform() -> String {
    let os = if OS == "macos" { "darwin" } else { OS };
    let arch = match ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "powerpc64" => "ppc64le",
        other => other,
    };
    format!("{os}-{arch}")
}

fn newest_first(store: &Path) -> Vec<PathBuf> {
    let suffix = format!("-{}", platform());
    let version = |path: &Path| -> Option<Vec<u32>> {
        path.file_name()?
            .to_str()?
            .strip_suffix(&suffix)?
            .split('.')
            .map(|part| part.parse().ok())
            .collect()
    };
    let folders = fs::read_dir(store).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut releases: Vec<_> = folders.filter_map(|path| Some((version(&path)?, path))).collect();
    releases.sort();
    releases.into_iter().rev().map(|(_, path)| path).collect()
}

//! Where the binaries are looked for. The repository's installer compiles this file too, so that
//! the two cannot disagree; it may use only `std` and `dirs`.

use std::{
    env::consts::{ARCH, OS},
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
};

/// Everything outside the program that decides where to look.
#[derive(Debug, Default)]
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
        candidates.iter().find(|path| path.is_file()).cloned().ok_or(candidates)
    }

    /// The path that a variable names. It is final: a typo must not silently test another version.
    pub(crate) fn pinned(&self, name: &str) -> Option<PathBuf> {
        let own = self.variable(&format!("TEST_ASSET_{}", name.to_uppercase().replace('-', "_")));
        own.or_else(|| Some(self.variable("KUBEBUILDER_ASSETS")?.join(name)))
    }

    fn candidates(&self, name: &str) -> Vec<PathBuf> {
        if let Some(path) = self.pinned(name) {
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

/// The store that `cargo xtask install` fills.
pub(crate) fn own_store() -> Option<PathBuf> {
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

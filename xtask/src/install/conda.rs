//! Takes self-contained programs from conda-forge.

use std::{
    fs, io,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use crate::shell;

/// micromamba, mamba or conda.
pub(crate) struct Conda(pub(super) PathBuf);

impl Conda {
    pub(crate) fn find() -> Option<Self> {
        ["micromamba", "mamba", "conda"].into_iter().find_map(shell::which).map(Self)
    }

    /// Copies `binaries` out of `packages` into `folder`, and keeps nothing else.
    pub(crate) fn install(
        &self,
        packages: &[&str],
        binaries: &[&str],
        folder: &Path,
    ) -> Result<()> {
        eprintln!("Installing {} with {}", packages.join(", "), self.0.display());
        let work = tempfile::tempdir_in(folder)?;
        let prefix = work.path().join("environment");
        let mut command = Command::new(&self.0);
        command.args([
            "create",
            "--yes",
            "--override-channels",
            "--channel",
            "conda-forge",
            "--prefix",
        ]);
        shell::run(command.arg(&prefix).args(packages).stdout(io::stderr()))?;
        for binary in binaries {
            fs::copy(prefix.join("bin").join(binary), folder.join(binary))
                .with_context(|| format!("could not take {binary} from conda-forge's packages"))?;
        }
        Ok(())
    }
}

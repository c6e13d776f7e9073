//! Takes self-contained programs from conda-forge.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use super::program::{run, say};

/// micromamba, mamba or conda.
pub(crate) struct Conda(pub(crate) PathBuf);

impl Conda {
    pub(crate) fn find() -> Option<Self> {
        let folders: Vec<_> = env::split_paths(&env::var_os("PATH")?).collect();
        let mut paths = ["micromamba", "mamba", "conda"]
            .into_iter()
            .flat_map(|name| folders.iter().map(move |folder| folder.join(name)));
        paths.find(|path| path.is_file()).map(Self)
    }

    /// Copies `binaries` out of `packages` into `folder`, all of them or none, and keeps nothing else.
    pub(crate) fn install(
        &self,
        packages: &[&str],
        binaries: &[&str],
        folder: &Path,
    ) -> Result<()> {
        let wanted = packages.join(", ");
        say(format_args!("Installing {wanted} with {}", self.0.display()));
        let work = tempfile::tempdir_in(folder)?;
        let prefix = work.path().join("environment");
        let mut command = Command::new(&self.0);
        command.args(["create", "--yes", "--override-channels", "--channel", "conda-forge"]);
        run(command.arg("--prefix").arg(&prefix).args(packages))
            .with_context(|| format!("could not get {wanted} from conda-forge"))?;
        for binary in binaries {
            let source = prefix.join("bin").join(binary);
            ensure!(source.is_file(), "conda-forge's packages have no {binary}");
            // Not moved: it may be a link into conda's own cache.
            fs::copy(source, work.path().join(binary))
                .with_context(|| format!("could not copy {binary}"))?;
        }
        for binary in binaries {
            fs::rename(work.path().join(binary), folder.join(binary))?;
        }
        Ok(())
    }
}

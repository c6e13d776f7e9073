use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use crate::{
    error::{Context, Result},
    process::Watchdog,
};

/// A private temporary folder that is removed when dropped, or when this process dies.
#[derive(Debug)]
pub(crate) struct Folder {
    path: PathBuf,
    pub(crate) remover: Watchdog,
}

impl Folder {
    pub(crate) fn new() -> Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix("envtest-")
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir()
            .step("create a temporary folder")?;
        // The second try is for a dying server that wrote a file during the first.
        let script = r#"rm -rf -- "$1" || { sleep 1; rm -rf -- "$1"; }"#;
        let remover = Watchdog::spawn(script, Some(folder.path())).step("run /bin/sh")?;
        Ok(Self { path: folder.keep(), remover })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// A path in the folder, ending in `name`, that was not handed out before.
    pub(crate) fn fresh(&self, name: &str) -> PathBuf {
        self.path.join(format!("{}-{name}", uuid::Uuid::new_v4().simple()))
    }

    /// A new folder inside it, with these files.
    pub(crate) fn write_folder(&self, name: &str, files: &[(&str, &str)]) -> Result<PathBuf> {
        let path = self.fresh(name);
        let write = |(name, contents): &(&str, &str)| fs::write(path.join(name), contents);
        let written = fs::create_dir(&path).and_then(|()| files.iter().try_for_each(write));
        written.step(format_args!("write {}", path.display()))?;
        Ok(path)
    }

    pub(crate) fn write(&self, name: &str, contents: &str) -> Result<PathBuf> {
        let path = self.fresh(name);
        fs::write(&path, contents).step(format_args!("write {}", path.display()))?;
        Ok(path)
    }
}

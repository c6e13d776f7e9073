//! An earlier state of the repository.

use std::{
    fs::File,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use crate::shell;

/// The hash of the commit that a tag, a branch or a short hash names.
pub(crate) fn commit(revision: &str) -> Result<String> {
    let mut parse = shell::git("rev-parse --verify --quiet --end-of-options");
    let commit = shell::read(parse.arg(format!("{revision}^{{commit}}")))
        .with_context(|| format!("{revision:?} is not a commit of this repository"))?;
    Ok(commit.trim().into())
}

/// A new folder in `work`, with the files of `commit`.
pub(crate) fn unpack(commit: &str, work: &Path) -> Result<PathBuf> {
    let (archive, sources) = (work.join("sources.tar"), work.join("sources"));
    shell::run(shell::git("archive --output").arg(&archive).arg(commit))?;
    tar::Archive::new(File::open(archive)?).unpack(&sources)?;
    Ok(sources)
}

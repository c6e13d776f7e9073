//! Programs that the checks use, installed on first need.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail};

use crate::{
    install::{self, conda::Conda},
    shell,
};

pub(crate) struct Tool {
    pub(crate) name: &'static str,
    pub(crate) version: &'static str,
    pub(crate) origin: Origin,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Origin {
    Conda,
    Cargo,
    /// conda-forge's build if a conda can get it, since compiling takes minutes.
    Either,
}

impl Tool {
    /// The one on `PATH`, or else the pinned version in the user's cache folder.
    pub(crate) fn path(&self) -> Result<PathBuf> {
        let Self { name, version, .. } = *self;
        if let Some(path) = shell::which(name) {
            return Ok(path);
        }
        let (tools, release) = (install::tools()?, format!("{name}-{version}"));
        let binary = tools.join(&release).join(name);
        install::fill(
            &tools,
            || !binary.is_file(),
            |folder| self.fetch(Conda::find(), shell::cargo(""), folder).map(|()| release),
        )?;
        Ok(binary)
    }

    fn fetch(&self, conda: Option<Conda>, mut cargo: Command, folder: &Path) -> Result<()> {
        let Self { name, version, origin } = *self;
        let from_conda =
            |conda: Conda| conda.install(&[&format!("{name}={version}")], &[name], folder);
        match (origin, conda) {
            (Origin::Conda, None) => bail!("install {name}, or micromamba"),
            (Origin::Conda, Some(conda)) => {
                return from_conda(conda).with_context(|| format!("put {name} on PATH yourself"));
            }
            (Origin::Either, Some(conda)) => match from_conda(conda) {
                Ok(()) => return Ok(()),
                Err(error) => eprintln!("warning: {error:#}; compiling {name} instead"),
            },
            (Origin::Either, None) | (Origin::Cargo, _) => {}
        }
        cargo.args(["install", "--locked", &format!("{name}@{version}"), "--root"]);
        shell::run(cargo.arg(folder))?;
        Ok(fs::rename(folder.join("bin").join(name), folder.join(name))?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fetch_with_a_failing_conda(origin: Origin) -> Result<String> {
        let folder = tempfile::tempdir()?;
        let mut cargo = Command::new("sh");
        cargo.args(["-c", r#"mkdir "$4/bin" && printf %s "$2" >"$4/bin/lint""#]);
        let tool = Tool { name: "lint", version: "1.2.3", origin };
        tool.fetch(Some(Conda("false".into())), cargo, folder.path())?;
        Ok(fs::read_to_string(folder.path().join("lint"))?)
    }

    #[test]
    fn a_tool_that_conda_cannot_give_is_compiled_if_it_can_be() {
        assert_eq!(fetch_with_a_failing_conda(Origin::Either).unwrap(), "lint@1.2.3");
        let message = format!("{:#}", fetch_with_a_failing_conda(Origin::Conda).unwrap_err());
        assert!(
            message.contains("put lint on PATH") && message.contains("conda-forge"),
            "{message}"
        );
    }
}

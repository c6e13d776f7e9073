//! Programs that the checks use, installed on first need.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};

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
    /// conda-forge's build if there is a conda, since compiling takes minutes.
    Either,
}

impl Tool {
    /// The one on `PATH`, or else the pinned version in the user's cache folder.
    pub(crate) fn path(&self) -> Result<PathBuf> {
        let Self { name, version, origin } = *self;
        if let Some(path) = shell::which(name) {
            return Ok(path);
        }
        let (tools, release) = (install::tools()?, format!("{name}-{version}"));
        let binary = tools.join(&release).join(name);
        install::fill(
            &tools,
            || !binary.is_file(),
            |folder| {
                let conda = Conda::find().filter(|_| origin != Origin::Cargo);
                if conda.is_some() || origin == Origin::Conda {
                    let conda = conda.with_context(|| format!("install {name}, or micromamba"))?;
                    conda.install(&[&format!("{name}={version}")], &[name], folder)?;
                } else {
                    let install = format!("install --locked {name}@{version} --root");
                    shell::run(shell::cargo(&install).arg(folder))?;
                    fs::rename(folder.join("bin").join(name), folder.join(name))?;
                }
                Ok(release)
            },
        )?;
        Ok(binary)
    }
}

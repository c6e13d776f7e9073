//! Checks that the program on each crate's front page builds with only the dependencies that the page
//! lists. A doc test cannot, since it sees all of the crate's own.

#[cfg(test)]
mod tests;

use std::{fs, path::Path};

use anyhow::{Context, Result, bail, ensure};

use crate::{package, shell, workspace::Workspace};

/// The first two blocks of a crate's documentation.
pub(crate) struct FrontPage {
    dependencies: String,
    program: String,
}

impl FrontPage {
    /// That of the crate in `folder`.
    pub(crate) fn read(folder: &Path) -> Result<Self> {
        let path = folder.join("src/lib.rs");
        let source = fs::read_to_string(&path)
            .with_context(|| format!("could not read {}", path.display()))?;
        // An example that needs a feature opens its block with an attribute.
        let source =
            source.replace(r#"#![cfg_attr(feature = "operator", doc = "```no_run")]"#, "//! ```");
        let lines = source.lines().filter_map(|line| line.strip_prefix("//!"));
        let page = Vec::from_iter(lines.map(|it| it.strip_prefix(' ').unwrap_or(it))).join("\n");
        let mut blocks = page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n'));
        let (Some(Some(("toml", dependencies))), Some(Some((_, program)))) =
            (blocks.next(), blocks.next())
        else {
            bail!("{} needs a `toml` block and then an example", path.display());
        };
        Ok(Self { dependencies: dependencies.into(), program: program.into() })
    }

    /// Makes `project` a package of its own, with `patches` at the end of its manifest.
    pub(crate) fn write(&self, project: &Path, name: &str, patches: &str) -> Result<()> {
        let package = format!("[package]\nname = \"{name}\"\nedition = \"2024\"\n\n[workspace]\n");
        // A crate for tests lists dev-dependencies, which an example has and a binary does not.
        let is_for_tests = self.dependencies.contains("[dev-dependencies]");
        let folder = project.join(if is_for_tests { "examples" } else { "src" });
        fs::create_dir_all(&folder)?;
        fs::write(
            project.join("Cargo.toml"),
            format!("{package}\n{}{patches}", self.dependencies),
        )?;
        Ok(fs::write(folder.join("main.rs"), &self.program)?)
    }
}

/// Checks the pages of `crates`, or of all that are published.
pub(crate) fn run(crates: &[String]) -> Result<()> {
    let workspace = Workspace::load()?;
    for name in crates {
        ensure!(workspace.published().any(|it| it.name == *name), "{name} is no published crate");
    }
    let work = tempfile::tempdir()?;
    package::unpack(&workspace, &work.path().join("packages"))?;
    check(&workspace, work.path(), crates)
}

/// Like [`run`], with the packages already unpacked to `work/packages`.
pub(crate) fn check(workspace: &Workspace, work: &Path, crates: &[String]) -> Result<()> {
    let patches = package::patches(workspace, "../packages");
    let mut failed = Vec::new();
    for member in workspace.published().filter(|it| crates.is_empty() || crates.contains(&it.name))
    {
        eprintln!("\n==> the front page of {}", member.name);
        let name = format!("{}-front-page", member.name);
        let project = work.join(&name);
        FrontPage::read(&work.join("packages").join(member.release()))?
            .write(&project, &name, &patches)?;
        // Quiet, or cargo would warn of each patch that this page has no use for.
        let (check, target) =
            ("check --quiet --bins --examples", workspace.target.join("consumer"));
        let mut cargo = shell::cargo_outside(check, &project, &target);
        if shell::run(&mut cargo).is_err() {
            failed.push(&*member.name);
        }
    }
    ensure!(failed.is_empty(), "these front pages do not build alone: {}", failed.join(", "));
    Ok(())
}

//! Uses kubeloop as another project would: builds the operator in `xtask/consumer` outside the
//! checkout, from the packages and from git, and runs its test against a real control plane.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use serde_json::json;

use crate::{install, package, shell, workspace::Workspace};

pub(crate) const FILES: [&str; 3] = ["src/lib.rs", "src/main.rs", "tests/operator.rs"];

pub(crate) fn run() -> Result<()> {
    install::ensure()?;
    let workspace = Workspace::load()?;
    let work = tempfile::tempdir()?;

    eprintln!("\n==> from the packages");
    package::unpack(&workspace, &work.path().join("packages"))?;
    let patches = package::patches(&workspace, "../packages");
    let version = format!("\"{}\"", env!("CARGO_PKG_VERSION"));
    test(&workspace, &work.path().join("from-packages"), &version, &patches)
        .context("the operator failed with the packages")?;

    eprintln!("\n==> from git, at HEAD");
    let commit = shell::read(&mut shell::git("rev-parse HEAD"))?;
    let git =
        format!("{{ git = {}, rev = {} }}", json!(file_url(shell::root())), json!(commit.trim()));
    test(&workspace, &work.path().join("from-git"), &git, "")
        .context("the operator failed with the last commit")
}

/// `source` is the manifest's value for each kubeloop dependency.
fn test(workspace: &Workspace, project: &Path, source: &str, patches: &str) -> Result<()> {
    let template = shell::root().join("xtask/consumer");
    for folder in ["src", "tests"] {
        fs::create_dir_all(project.join(folder))?;
    }
    for file in FILES {
        fs::write(project.join(file), fs::read(template.join(file))?)?;
    }
    let manifest = fs::read_to_string(template.join("Cargo.toml.in"))?;
    fs::write(project.join("Cargo.toml"), manifest.replace("@SOURCE@", source) + patches)?;

    let mut test = shell::cargo("test --test operator --target-dir");
    // Shared by both builds and kept, so that other people's crates are compiled once.
    test.arg(workspace.target.join("consumer"));
    // Only this repository sets the variable, so the operator must build without it.
    shell::run(test.current_dir(project).env_remove(shell::KUBERNETES_VERSION))
}

fn file_url(path: &Path) -> String {
    let encoded = path.as_os_str().as_encoded_bytes().iter().map(|&byte| {
        let is_plain = byte.is_ascii_alphanumeric() || b"/-._".contains(&byte);
        if is_plain { char::from(byte).to_string() } else { format!("%{byte:02X}") }
    });
    format!("file://{}", encoded.collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_checkout_path_stays_a_path_in_the_url() {
        assert_eq!(file_url(Path::new("/my code/é#1?")), "file:///my%20code/%C3%A9%231%3F");
    }
}

//! Uses kubeloop as another project would: copies the template out of the checkout, tests it from the
//! packages and from git, and builds it as its Dockerfile does. It also checks the front pages.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::{front_pages, install, package, shell, workspace::Workspace};

pub(crate) const TEMPLATE: &str = "docs/template";
const FILES: [&str; 3] = ["Cargo.toml", "src/main.rs", ".cargo/config.toml"];
const DOCKER_BUILD: &str = "build --release --locked";

pub(crate) fn run() -> Result<()> {
    install::ensure()?;
    let workspace = Workspace::load()?;
    let work = tempfile::tempdir()?;
    // Shared by the builds and kept, so that other people's crates are compiled once.
    let target = workspace.target.join("consumer");
    let cargo = |project: &Path, args: &str| shell::cargo_outside(args, project, &target);

    eprintln!("\n==> from the packages");
    package::unpack(&workspace, &work.path().join("packages"))?;
    let project = work.path().join("from-packages");
    copy(&project, &package::patches(&workspace, "../packages"))?;
    shell::run(&mut cargo(&project, "test")).context("the template failed with the packages")?;
    front_pages::check(&workspace, work.path(), &[])?;

    eprintln!("\n==> from git, at HEAD");
    let commit = shell::read(&mut shell::git("rev-parse HEAD"))?;
    let git =
        format!("{{ git = {}, rev = {} }}", json!(file_url(shell::root())), json!(commit.trim()));
    let project = work.path().join("from-git");
    copy(&project, &format!("\n[patch.crates-io]\nkubeloop = {git}\nkubeloop-testkit = {git}\n"))?;
    shell::run(&mut cargo(&project, "test")).context("the template failed with the last commit")?;

    eprintln!("\n==> as the Dockerfile builds it");
    shell::run(&mut cargo(&project, DOCKER_BUILD))?;
    let mut manifests =
        std::process::Command::new(workspace.target.join("consumer/release/operator"));
    let printed =
        shell::read(manifests.env_clear().args(["manifests", "-n", "a", "--image", "b"]))?;
    ensure!(printed.contains("kind: Deployment"), "`manifests` printed no Deployment");
    Ok(())
}

fn copy(project: &Path, patches: &str) -> Result<()> {
    for file in FILES {
        let (text, path) = (read(file)?, project.join(file));
        fs::create_dir_all(path.parent().context("it has no folder")?)?;
        fs::write(path, if file == "Cargo.toml" { text + patches } else { text })?;
    }
    Ok(())
}

fn read(file: &str) -> Result<String> {
    Ok(fs::read_to_string(shell::root().join(TEMPLATE).join(file))?)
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
    fn the_template_is_small_and_its_parts_agree() {
        assert!(read("src/main.rs").unwrap().lines().count() <= 100);
        assert!(read("Dockerfile").unwrap().contains(&format!("cargo {DOCKER_BUILD} ")));
        let generated = read("Cargo.toml.liquid").unwrap().replace("{{project-name}}", "greeter");
        assert_eq!(generated, read("Cargo.toml").unwrap());
    }

    #[test]
    fn any_checkout_path_stays_a_path_in_the_url() {
        assert_eq!(file_url(Path::new("/my code/é#1?")), "file:///my%20code/%C3%A9%231%3F");
    }
}

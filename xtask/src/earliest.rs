//! Checks the libraries against the earliest Kubernetes version that k8s-openapi offers.

use anyhow::{Context, Result};

use crate::{shell, workspace::Workspace};

pub(crate) fn run() -> Result<()> {
    let workspace = Workspace::load()?;
    let version = workspace.earliest_kubernetes.as_deref();
    let version = version.context("k8s-openapi's feature `earliest` names no version")?;
    eprintln!("Checking the libraries for Kubernetes {version}");

    let mut clippy = shell::cargo("clippy --lib --no-default-features --target-dir");
    // A folder of its own, so that the other checks need not compile k8s-openapi again.
    clippy.arg(workspace.target.join("earliest")).env(shell::KUBERNETES_VERSION, version);
    for member in workspace.published() {
        clippy.args(["--package", &member.name]);
        let chooses_no_version = |feature: &&String| !matches!(&***feature, "default" | "latest");
        for feature in member.features.keys().filter(chooses_no_version) {
            clippy.arg(format!("--features={}/{feature}", member.name));
        }
    }
    shell::run(clippy.args(["--", "-D", "warnings"]))
}

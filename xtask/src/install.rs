//! Installs the control plane's binaries where `kubeloop-envtest` finds them.

// A link to envtest's own folder, since that crate takes minutes to build. Unlike a `#[path]`, a
// link survives `cargo package`.
mod installer;

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use installer::{Options, search::Search};
pub(crate) use installer::{conda, store::fill};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Uses the upstream release archives, even if conda is on PATH
    #[arg(long)]
    archive: bool,
    /// The index of those archives [default: KUBELOOP_ENVTEST_INDEX, or upstream's]
    #[arg(long, value_name = "URL")]
    index: Option<String>,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let options = Options { archive: args.archive, index: args.index.clone(), complete: true };
    for path in installer::install(&Search::from_environment(None), &options)? {
        println!("{}", path.display());
    }
    Ok(())
}

/// Installs the binaries unless they can be found. Every command that starts a server calls this.
pub(crate) fn ensure() -> Result<()> {
    installer::install(&Search::from_environment(None), &Options::default()).map(drop)
}

/// The binary that `kubeloop-envtest` would use.
pub(crate) fn find(name: &str) -> Result<PathBuf> {
    Search::from_environment(None)
        .find(name)
        .map_err(|tried| anyhow!("found no {name} in {tried:?}"))
}

/// The folder for downloaded tools other than the control plane's.
pub(crate) fn tools() -> Result<PathBuf> {
    Ok(installer::own_store()?.with_file_name("tools"))
}

#[cfg(test)]
mod tests {
    use std::{env, fs, process::Command};

    use super::*;

    /// Runs twice: as the test, and as a copy on a made-up machine.
    #[test]
    fn other_commands_leave_conda_alone_when_only_the_controller_manager_is_missing() {
        const COPY: &str = "KUBELOOP_TEST_ENSURES";
        if env::var_os(COPY).is_some() {
            return ensure().unwrap();
        }
        let home = tempfile::tempdir().unwrap();
        let conda = home.path().join("conda");
        // It cannot be run, so asking it shows in the log and does nothing else.
        fs::write(&conda, "").unwrap();
        let mut copy = Command::new(env::current_exe().unwrap());
        copy.arg("other_commands_leave_conda_alone").env_clear().env(COPY, "1");
        copy.env("HOME", home.path()).env("PATH", home.path());
        for binary in ["ETCD", "KUBE_APISERVER", "KUBECTL"] {
            copy.env(format!("TEST_ASSET_{binary}"), &conda);
        }
        let output = copy.output().unwrap();
        let log = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.success() && log.contains("found no kube-controller-manager"),
            "{log}"
        );
        assert!(!log.contains("Installing"), "{log}");
    }
}

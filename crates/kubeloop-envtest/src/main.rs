//! Installs the binaries that the library of the same name runs.

mod installer;

use std::process::ExitCode;

use installer::{Options, search::Search};

const USAGE: &str = "\
Usage: kubeloop-envtest install [--archive]

Installs etcd, kube-apiserver and kubectl in the user's cache folder, unless they can be found, and
prints their paths. It uses micromamba, mamba or conda, which also give kube-controller-manager. If
there is none, or it fails, it uses the upstream envtest archive.

  --archive               Use the archive, even if a conda is on PATH
  KUBELOOP_ENVTEST_INDEX  The URL of a mirror of the archives' index";

fn main() -> ExitCode {
    let args: Vec<_> = std::env::args_os().skip(1).collect();
    let archive = match args.iter().map(|arg| arg.to_str()).collect::<Vec<_>>()[..] {
        [Some("install")] => false,
        [Some("install"), Some("--archive")] => true,
        [.., Some("--help" | "-h")] => {
            println!("{USAGE}");
            return ExitCode::SUCCESS;
        }
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    let options = Options { archive, index: None, complete: true };
    match installer::install(&Search::from_environment(None), &options) {
        Ok(paths) => {
            paths.iter().for_each(|path| println!("{}", path.display()));
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

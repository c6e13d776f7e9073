//! Installing at the first test. Each case runs copies of the test binary on a made-up machine, whose
//! conda is a script.

use std::{fs, path::PathBuf, process::Command};

use futures::future::{join, join_all, pending};
use kubeloop_envtest::Error;
use serde_json::json;
use tempfile::TempDir;

use crate::support::{Example, eventually, own_plane};

const COPY: &str = "KUBELOOP_TEST_INSTALLS";
const OPT_IN: &str = "KUBELOOP_ENVTEST_INSTALL";
/// What a start gives once it has found and run conda's etcd, which exits at once.
const STARTED: &str = "etcd ran";

/// Gives its binaries only once a copy has made `go`, which takes a runtime that is not blocked.
const CONDA: &str = r#"#!/bin/sh
echo >>"$HOME/calls"
until [ -e "$HOME/go" ]; do sleep 0.05; done
[ -e "$HOME/broken" ] && exit 1
mkdir -p "$7/bin" && cd "$7/bin" || exit 1
for name in etcd kube-apiserver kubectl kube-controller-manager; do
  printf '#!/bin/sh\nexit 42\n' >$name && chmod +x $name
done
"#;

struct Machine(TempDir);

impl Machine {
    fn new() -> Self {
        let machine = Self(tempfile::tempdir().unwrap());
        // Written by another process: a thread that forks while this one writes would make it "busy".
        let mut write = Command::new("sh");
        write.args(["-c", r#"printf %s "$1" >"$0" && chmod +x "$0""#]);
        assert!(write.arg(machine.file("micromamba")).arg(CONDA).status().unwrap().success());
        machine
    }

    fn file(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn conda_calls(&self) -> usize {
        fs::read_to_string(self.file("calls")).unwrap_or_default().lines().count()
    }

    /// Runs a copy with this value of the opt-in, and returns the outcome that all its starts had.
    async fn start(&self, opt_in: &str) -> String {
        let home = self.0.path();
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", "envtest::install::only_the_opt_in_installs", "--nocapture"]);
        command.env_clear().env(COPY, "1").env(OPT_IN, opt_in).env("HOME", home);
        command.env("PATH", format!("{}:/usr/bin:/bin", home.display()));
        // A scheme that curl is told to refuse.
        command.env("KUBELOOP_ENVTEST_INDEX", "file:///no-index");
        let mut copy = Example::spawn("the copy", &mut command);
        loop {
            let line = copy.next_line().await.expect("a report");
            if let Ok(outcomes) = serde_json::from_str::<Vec<String>>(&line) {
                assert!(outcomes.iter().all(|outcome| *outcome == outcomes[0]), "{outcomes:#?}");
                return outcomes[0].clone();
            }
        }
    }
}

/// Starts several control planes at once, on a runtime with one thread.
async fn be_the_copy() {
    let home = PathBuf::from(std::env::var_os("HOME").unwrap());
    let starts = join_all((0..4).map(async |_| match own_plane().start().await.unwrap_err() {
        Error::Exited { status, .. } if status.code() == Some(42) => STARTED.into(),
        error => format!("{error:?}"),
    }));
    let release = async {
        eventually("conda to start", async || home.join("calls").exists()).await;
        fs::write(home.join("go"), "").unwrap();
        pending().await
    };
    let outcomes = tokio::select! {
        biased;
        outcomes = starts => outcomes,
        never = release => never,
    };
    println!("\n{}", json!(outcomes));
}

/// Runs as a test, and as every test's copy.
#[tokio::test]
async fn only_the_opt_in_installs() {
    if std::env::var_os(COPY).is_some() {
        return be_the_copy().await;
    }
    let machine = Machine::new();
    for off in ["", "0"] {
        let outcome = machine.start(off).await;
        assert!(outcome.contains("KUBELOOP_ENVTEST_INSTALL=1"), "{outcome}");
        assert!(outcome.contains("kubeloop-envtest install"), "{outcome}");
    }
    let outcome = machine.start("please").await;
    assert_eq!(outcome, r#"KUBELOOP_ENVTEST_INSTALL is "please", not 1, 0 or archive"#);
    let outcome = machine.start("archive").await;
    assert!(outcome.contains("could not download file:///no-index"), "{outcome}");
    assert_eq!(machine.conda_calls(), 0);
}

#[tokio::test]
async fn many_processes_and_starts_share_one_installation() {
    let machine = Machine::new();
    assert_eq!(join_all((0..4).map(|_| machine.start("1"))).await, [STARTED; 4]);
    assert_eq!(machine.start("").await, STARTED);
    assert_eq!(machine.conda_calls(), 1);
}

#[tokio::test]
async fn a_failed_installation_is_tried_once_in_each_process() {
    let machine = Machine::new();
    fs::write(machine.file("broken"), "").unwrap();
    let (first, second) = join(machine.start("1"), machine.start("1")).await;
    assert!(first.contains("conda-forge") && first.contains("no-index"), "{first}");
    assert_eq!((first, machine.conda_calls()), (second, 2));
}

use std::{
    os::unix::process::ExitStatusExt,
    path::Path,
    process::{Command, Stdio},
    time::Duration,
};

use kubeloop_envtest::{Error, Process, Signal};
use serde_json::json;

use crate::support::{Example, PATIENCE, eventually, own_plane};

/// Whether a process is running. An orphan may stay a zombie where nothing reaps it.
fn is_running(id: impl ToString) -> bool {
    let output = Command::new("ps").args(["-o", "stat=", "-p", &id.to_string()]).output().unwrap();
    output.stdout.trim_ascii().first().is_some_and(|state| *state != b'Z')
}

#[tokio::test]
async fn a_failed_start_shows_the_last_log_lines() {
    let error = own_plane().api_server_arg("--no-such-flag").start().await.unwrap_err();
    assert!(matches!(error, Error::Exited { name: "kube-apiserver", .. }), "{error}");
    assert!(error.to_string().contains("unknown flag: --no-such-flag"), "{error}");

    let error = own_plane().etcd_arg("--no-such-flag").start().await.unwrap_err();
    assert!(matches!(error, Error::Exited { name: "etcd", .. }), "{error}");
    assert!(error.to_string().contains("-no-such-flag"), "{error}");
}

#[tokio::test]
async fn a_start_that_takes_too_long_says_what_to_raise() {
    let error = own_plane().start_timeout(Duration::from_millis(1)).start().await.unwrap_err();
    assert!(error.to_string().contains("KUBEBUILDER_CONTROLPLANE_START_TIMEOUT"), "{error}");
}

/// Runs twice: as the test, and as the copy of the test binary that the test kills.
#[tokio::test]
async fn nothing_outlives_a_killed_test() {
    const VICTIM: &str = "KUBELOOP_TEST_VICTIM";
    if std::env::var_os(VICTIM).is_some() {
        let plane = own_plane().start().await.unwrap();
        let ids = [plane.etcd().id().await, plane.api_server().id().await];
        println!("\n{}", json!({ "ids": ids, "folder": plane.kubeconfig().parent() }));
        tokio::time::sleep(PATIENCE).await;
        panic!("nobody killed this process");
    }

    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", "envtest::processes::nothing_outlives_a_killed_test", "--nocapture"]);
    // That the copy starts at all shows that an ambient kubeconfig is ignored.
    command.env(VICTIM, "1").env("KUBECONFIG", "/nonexistent").env("ETCD_DATA_DIR", "/nonexistent");
    let mut victim = Example::spawn("the victim", &mut command);
    let report: serde_json::Value = loop {
        if let Ok(report) = serde_json::from_str(&victim.next_line().await.expect("a report")) {
            break report;
        }
    };
    let (ids, folder) =
        (report["ids"].as_array().unwrap(), Path::new(report["folder"].as_str().unwrap()));
    assert!(ids.iter().all(is_running) && folder.exists());

    victim.signal(Signal::Kill);
    eventually("the servers to end", async || !ids.iter().any(is_running)).await;
    eventually("the folder to go", async || !folder.exists()).await;
}

#[tokio::test]
async fn a_process_outlives_its_thread_and_takes_its_descendants_with_it() {
    let script = "sleep 600 & echo $!; wait";
    let spawn = move || Example::spawn("sh", Command::new("sh").args(["-c", script]));
    let mut shell = std::thread::spawn(spawn).join().unwrap();
    let descendant = shell.next().await;
    assert!(is_running(&descendant));
    drop(shell);
    eventually("the descendant to end", async || !is_running(&descendant)).await;
}

#[tokio::test]
async fn a_process_that_ignores_sigterm_is_killed() {
    let mut command = Command::new("sh");
    command.args(["-c", "trap '' TERM; echo; sleep 600"]).stdout(Stdio::piped());
    let mut process = Process::spawn(&mut command).unwrap();
    std::io::Read::read_exact(&mut process.take_stdout().unwrap(), &mut [0]).unwrap();
    assert_eq!(process.stop(Duration::from_millis(50)).await.unwrap().signal(), Some(9));
}

/// Runs as the test, and as three copies of the test binary that race for one control plane.
#[tokio::test]
async fn a_shared_plane_outlives_its_starter_and_ends_after_its_last_user() {
    const KEY: &str = "KUBELOOP_TEST_SHARED_KEY";
    let join = async |key: &str| own_plane().etcd_arg(key).shared(true).start().await.unwrap();
    if let Ok(key) = std::env::var(KEY) {
        let plane = join(&key).await;
        println!("\n{}", json!({ "folder": plane.api_server().log_file().parent() }));
        tokio::time::sleep(PATIENCE).await;
        panic!("nobody killed this process");
    }

    let key = format!("--initial-cluster-token={}", fastrand::u64(..));
    let name =
        "envtest::processes::a_shared_plane_outlives_its_starter_and_ends_after_its_last_user";
    let mut users = [(); 3].map(|()| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        Example::spawn("a user", command.args(["--exact", name, "--nocapture"]).env(KEY, &key))
    });
    let mut folders = Vec::new();
    for user in &mut users {
        folders.push(loop {
            let line = user.next_line().await.expect("a report");
            if let Ok(report) = line.parse::<serde_json::Value>() {
                break std::path::PathBuf::from(report["folder"].as_str().unwrap());
            }
        });
    }
    let plane = join(&key).await;
    assert!(folders.iter().all(|it| Some(&**it) == plane.api_server().log_file().parent()));
    let mode = std::os::unix::fs::MetadataExt::mode(&folders[0].metadata().unwrap());
    assert_eq!(mode & 0o077, 0, "only its owner can read the credentials");

    for user in &mut users {
        user.signal(Signal::Kill);
        user.exited().await;
    }
    // Longer than a plane outlives its last user.
    tokio::time::sleep(Duration::from_secs(11)).await;
    let user = plane.add_user("late", []).await.unwrap();
    user.client().apiserver_version().await.unwrap();
    let client = plane.client();
    drop((plane, user));
    let is_gone = async || !folders[0].exists() && client.apiserver_version().await.is_err();
    eventually("the plane to end", is_gone).await;
}

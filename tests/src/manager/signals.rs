use std::{env, process::Command, time::Duration};

use kubeloop::prelude::*;
use kubeloop_envtest::Signal;

use crate::support::{Example, shared_plane};

const NAME: &str = "manager::signals::one_signal_stops_the_work_and_a_second_ends_the_process";
const ROLE: &str = "KUBELOOP_TEST_IS_CHILD";

/// Signals reach a whole process, so the test runs itself as a child.
#[tokio::test(flavor = "multi_thread")]
async fn one_signal_stops_the_work_and_a_second_ends_the_process() {
    if env::var_os(ROLE).is_some() {
        return never_finish_stopping().await;
    }
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([NAME, "--exact", "--nocapture"]).env(ROLE, "1");
    let mut child = Example::spawn("child", command.env("KUBECONFIG", shared_plane().kubeconfig()));
    child.logged("working").await;
    child.signal(Signal::Interrupt);
    child.logged("asked to stop").await;
    child.signal(Signal::Terminate);
    assert_eq!(child.exited().await.code(), Some(1));
}

async fn never_finish_stopping() {
    let kube = kube_client::Client::try_default().await.unwrap();
    let manager = Manager::builder("test", kube).grace_period(Duration::MAX).build().unwrap();
    let task = Task::new("stubborn", async |stop| {
        eprintln!("working");
        stop.cancelled().await;
        eprintln!("asked to stop");
        std::future::pending().await
    });
    manager.add(task).unwrap();
    manager.run().await.unwrap();
}

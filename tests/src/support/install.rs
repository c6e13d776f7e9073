//! Installs an example as a user would: `manifests`, and `kubectl apply`.

use std::{
    io::Write,
    process::{Command, Stdio},
};

use kubeloop_envtest::{ControlPlane, User};

use super::{Example, eventually, own_plane};

/// A control plane that checks what OpenShift does about owner references.
pub(crate) async fn strict_plane() -> ControlPlane {
    let enforced = "--enable-admission-plugins=OwnerReferencesPermissionEnforcement";
    // Otherwise the server would dial a webhook's cluster IP, which is on the real network here.
    let by_endpoints = "--enable-aggregator-routing=true";
    own_plane().api_server_arg(enforced).api_server_arg(by_endpoints).start().await.unwrap()
}

/// All that an example prints, with no cluster to ask.
pub(crate) async fn printed(example: &str, args: &[&str]) -> String {
    let (mut printer, mut text) =
        (Example::start(example, "/nonexistent".as_ref(), args), String::new());
    while let Some(line) = printer.next_line().await {
        text += &(line + "\n");
    }
    assert!(printer.exited().await.success());
    text
}

/// Runs `kubectl`, for which a warning is an error too, and gives its output.
pub(crate) fn kubectl(plane: &ControlPlane, args: &[&str], input: &str) -> String {
    let (mut kubectl, cache) =
        (Command::new(plane.kubectl().unwrap()), tempfile::tempdir().unwrap());
    kubectl.env_clear().env("KUBECONFIG", plane.kubeconfig()).env("HOME", cache.path());
    kubectl.arg("--warnings-as-errors").args(args);
    let mut child = kubectl
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Installs it in the namespace `default`, and gives its ServiceAccount. `args` end with `manifests`
/// or its options.
pub(crate) async fn install_example(plane: &ControlPlane, example: &str, args: &[&str]) -> User {
    let manifests = printed(example, &[args, &["--namespace=default", "--image=a"]].concat()).await;
    kubectl(
        plane,
        &["apply", "--server-side", "--force-conflicts", "--validate=strict", "-f-"],
        &manifests,
    );
    let name = format!("system:serviceaccount:default:{example}");
    let user = plane.add_user(&name, []).await.unwrap();
    let may_watch = async || {
        let review = serde_json::json!({ "spec": { "namespace": "default" } }).to_string();
        let request = http::Request::post("/apis/authorization.k8s.io/v1/selfsubjectrulesreviews");
        let rules = user
            .client()
            .request_text(
                request.header("content-type", "application/json").body(review.into()).unwrap(),
            )
            .await;
        rules.unwrap().contains("\"watch\"")
    };
    eventually("its roles", may_watch).await;
    user
}

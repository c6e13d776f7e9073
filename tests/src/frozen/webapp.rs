//! The `webapp` example keeps a Deployment for each `WebApp`, and rolls it when its Secret changes.

use std::process::Command;

use k8s_openapi::{
    api::{apps::v1::Deployment, core::v1::Secret, events::v1::Event},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube_client::{
    ResourceExt,
    api::{Patch, PatchParams},
};
use kubeloop_envtest::ControlPlane;
use serde_json::{Value, json};

use super::{Objects, example, is_held};
use crate::support::{Env, Example, eventually, eventually_eq, own_plane};

pub(super) async fn check(release: &str) {
    let plane = own_plane().start().await.unwrap();
    install(&plane, release).await;
    let user = plane.add_user("system:serviceaccount:default:webapp", []).await.unwrap();
    let mut operator =
        Example::start(&example("webapp", release), user.kubeconfig(), &["--leader-elect"]);

    let env = Env::on(&plane).await;
    let (apps, deployments) = (Objects::new(&env, "WebApp"), env.api::<Deployment>());
    // The Deployment's image, replicas and Secret version, and the reason in an up-to-date status.
    let expect = async |expected: Value| {
        eventually_eq("the Deployment and the status", expected, async || {
            let spec = &json!(deployments.get_opt("a").await.unwrap())["spec"];
            let app = json!(apps.api.get("a").await.unwrap());
            let is_current = app["status"]["observedGeneration"] == app["metadata"]["generation"];
            json!([
                spec["template"]["spec"]["containers"][0]["image"],
                spec["replicas"],
                spec["template"]["metadata"]["annotations"]["example.com/secret-version"],
                is_current.then_some(&app["status"]["conditions"][0]["reason"]),
            ])
        })
        .await;
    };

    apps.put("a", json!({"image": "one", "replicas": 2})).await;
    expect(json!(["one", 2, null, "DeploymentUpToDate"])).await;
    let app = apps.api.get("a").await.unwrap();
    assert_eq!(app.finalizers(), ["example.com/cleanup"]);
    let deployment = deployments.get("a").await.unwrap();
    assert_eq!(Some(&deployment.owner_references()[0].uid), app.metadata.uid.as_ref());
    eventually_eq("the Events", json!(["Created"]), async || {
        let events = env.api::<Event>().list(&Default::default()).await.unwrap();
        Value::from_iter(events.into_iter().map(|event| event.reason))
    })
    .await;

    apps.put("a", json!({"image": "two", "replicas": 0, "secretName": "tls"})).await;
    expect(json!(["two", 0, null, "SecretMissing"])).await;
    for value in ["first", "second"] {
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "tls"}, "stringData": {"key": value}});
        let (params, patch) = (PatchParams::apply("test"), Patch::Apply(secret));
        let secret = env.api::<Secret>().patch("tls", &params, &patch).await.unwrap();
        expect(json!(["two", 0, secret.resource_version(), "DeploymentUpToDate"])).await;
    }

    apps.put("a", json!({"image": "two", "replicas": 1})).await;
    expect(json!(["two", 1, null, "DeploymentUpToDate"])).await;
    deployments.delete("a", &Default::default()).await.unwrap();
    expect(json!(["two", 1, null, "DeploymentUpToDate"])).await;

    // No garbage collector runs here, so only the finalizer can remove the Deployment.
    apps.api.delete("a", &Default::default()).await.unwrap();
    eventually("the WebApp to go", async || apps.api.get_opt("a").await.unwrap().is_none()).await;
    assert_eq!(deployments.get_opt("a").await.unwrap(), None);

    assert!(is_held(&env, "webapp").await);
    operator.terminate().await;
    assert!(!is_held(&env, "webapp").await);
}

/// Creates the release's roles, and the CRD that its program prints.
async fn install(plane: &ControlPlane, release: &str) {
    let manifest = format!("{}/frozen/{release}/webapp/webapp.yaml", env!("CARGO_MANIFEST_DIR"));
    let home = tempfile::tempdir().unwrap();
    let mut kubectl = Command::new(plane.kubectl().unwrap());
    kubectl.env_clear().env("HOME", home.path()).env("KUBECONFIG", plane.kubeconfig());
    let output = kubectl.args(["create", "-f", &manifest]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    let mut printer =
        Example::start(&example("webapp", release), plane.kubeconfig(), &["--print-crd"]);
    let crd: CustomResourceDefinition = serde_json::from_value(printer.next().await).unwrap();
    assert!(printer.exited().await.success());
    plane.install_crds([crd]).await.unwrap();
}

//! The README's operator keeps a ConfigMap for each `Greeting`.

use k8s_openapi::{
    api::core::v1::ConfigMap,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube_client::{ResourceExt, api::Patch};
use kubeloop_envtest::Permission;
use serde_json::json;

use super::{Objects, example, is_held};
use crate::support::{Env, Example, eventually_eq, own_plane};

pub(super) async fn check(release: &str) {
    let plane = own_plane().start().await.unwrap();
    plane.install_crds([crd()]).await.unwrap();
    let permissions = [
        Permission::new("example.com", "greetings", &["get", "list", "watch"]),
        Permission::new("", "configmaps", &["get", "list", "watch", "create", "patch"]),
        Permission::new("coordination.k8s.io", "leases", &["get", "create", "update"]),
    ];
    let user = plane.add_user("greeter", permissions).await.unwrap();
    let mut operator = Example::start(&example("readme", release), user.kubeconfig(), &[]);

    let env = Env::on(&plane).await;
    let (greetings, configs) = (Objects::new(&env, "Greeting"), env.api::<ConfigMap>());
    let greeting = greetings.put("a", json!({"to": "world"})).await;
    let expect = async |text: &str| {
        eventually_eq("the text and the owner", json!([text, greeting.uid()]), async || {
            let config = json!(configs.get_opt("a").await.unwrap());
            json!([config["data"]["text"], config["metadata"]["ownerReferences"][0]["uid"]])
        })
        .await;
    };
    expect("Hello, world").await;

    greetings.put("a", json!({"to": "again"})).await;
    expect("Hello, again").await;

    let tamper = Patch::Merge(json!({"data": {"text": "Goodbye"}}));
    configs.patch("a", &Default::default(), &tamper).await.unwrap();
    expect("Hello, again").await;

    configs.delete("a", &Default::default()).await.unwrap();
    expect("Hello, again").await;

    assert!(is_held(&env, "greeter").await);
    operator.terminate().await;
    assert!(!is_held(&env, "greeter").await);
}

/// The program cannot print its own.
fn crd() -> CustomResourceDefinition {
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}});
    let names = json!({"kind": "Greeting", "plural": "greetings"});
    serde_json::from_value(json!({
        "metadata": {"name": "greetings.example.com"},
        "spec": {"group": "example.com", "scope": "Namespaced", "names": names, "versions": [version]},
    }))
    .unwrap()
}

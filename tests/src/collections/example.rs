//! The `service_endpoints` example, which watches every namespace.

use k8s_openapi::api::core::v1::{Pod, Service};
use kube_client::api::{DeleteParams, Patch, PatchParams};
use serde_json::{Value, json};

use crate::support::{Env, Example, shared_plane};

async fn put_service(env: &Env, name: &str, selector: Value) {
    let spec = json!({ "clusterIP": "None", "selector": selector });
    let service = json!({ "apiVersion": "v1", "kind": "Service", "metadata": { "name": name }, "spec": spec });
    let params = PatchParams::apply("test");
    env.api::<Service>().patch(name, &params, &Patch::Apply(service)).await.unwrap();
}

async fn put_pod(env: &Env, name: &str, labels: Value) {
    let pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": { "name": name, "labels": labels },
        "spec": { "containers": [{ "name": "main", "image": "none" }] },
    });
    env.api::<Pod>().patch(name, &PatchParams::apply("test"), &Patch::Apply(pod)).await.unwrap();
}

async fn set_address(env: &Env, name: &str, ip: &str) {
    let patch = Patch::Merge(json!({ "status": { "podIP": ip, "podIPs": [{ "ip": ip }] } }));
    env.api::<Pod>().patch_status(name, &PatchParams::default(), &patch).await.unwrap();
}

/// Asserts the next line that is not about another test's namespace.
async fn expect(example: &mut Example, env: &Env, event: &str, key: &str, ip: Option<&str>) {
    let prefix = format!("{}/", env.namespace);
    let line = loop {
        let line = example.next().await;
        if line["key"].as_str().is_none_or(|key| key.starts_with(&prefix)) {
            break line;
        }
    };
    let mut expected = json!({ "event": event });
    if !key.is_empty() {
        expected["key"] = json!(prefix + key);
    }
    if let Some(ip) = ip {
        expected["ip"] = json!(ip);
    }
    assert_eq!(line, expected);
}

#[tokio::test]
async fn endpoints_follow_services_and_pods_and_nothing_else() {
    let (env, elsewhere) = (&Env::new().await, &Env::new().await);
    put_service(env, "web", json!({ "app": "web" })).await;
    put_service(env, "no-selector", json!({})).await;
    for (env, name) in [(env, "web-0"), (elsewhere, "stranger")] {
        put_pod(env, name, json!({ "app": "web" })).await;
        set_address(env, name, "192.0.2.7").await;
    }
    put_pod(env, "web-1", json!({ "app": "web", "track": "canary" })).await;

    let example = &mut Example::start("service_endpoints", shared_plane().kubeconfig(), &[]);
    expect(example, env, "add", "web/web-0", Some("192.0.2.7")).await;
    expect(example, env, "synced", "", None).await;

    // Each change that must print nothing is followed, on the same watch, by one that must.
    put_pod(env, "web-0", json!({ "app": "web", "extra": "label" })).await;
    set_address(env, "web-0", "192.0.2.8").await;
    expect(example, env, "update", "web/web-0", Some("192.0.2.8")).await;
    set_address(env, "web-1", "192.0.2.9").await;
    expect(example, env, "add", "web/web-1", Some("192.0.2.9")).await;

    put_service(env, "web", json!({ "app": "web", "track": "canary" })).await;
    expect(example, env, "delete", "web/web-0", None).await;
    put_pod(env, "web-0", json!({ "app": "web", "track": "canary" })).await;
    expect(example, env, "add", "web/web-0", Some("192.0.2.8")).await;

    env.api::<Pod>().delete("web-1", &DeleteParams::default().grace_period(0)).await.unwrap();
    expect(example, env, "delete", "web/web-1", None).await;
    env.api::<Service>().delete("web", &DeleteParams::default()).await.unwrap();
    expect(example, env, "delete", "web/web-0", None).await;
    example.terminate().await;
}

//! Webhooks, called by the real API server.

mod admission;
mod certificates;
mod example;
mod metrics;
mod rotation;

use k8s_openapi::api::core::v1::Secret;
use kube_client::{Api, Error, api::Patch, core::Status};
use kubeloop::webhook::Webhooks;
use kubeloop_envtest::Permission;
use serde_json::{Value, json};

/// What the API server said.
#[track_caller]
fn refusal<T>(result: Result<T, Error>) -> Status {
    match result {
        Err(Error::Api(status)) => *status,
        Err(error) => panic!("no answer: {error:?}"),
        Ok(_) => panic!("it was admitted"),
    }
}

/// What the guide lists for self-managed certificates in the namespace `default`.
fn certificate_permissions(secret: &str, configuration: &str, crd: &str) -> Vec<Permission> {
    let by_name = |group: &str, resources: &[&str], name: &str| {
        Permission::from(k8s_openapi::api::rbac::v1::PolicyRule {
            api_groups: Some(vec![group.into()]),
            resources: Some(resources.iter().map(|&it| it.into()).collect()),
            resource_names: Some(vec![name.into()]),
            verbs: ["get", "list", "watch", "patch"].map(Into::into).into(),
            ..Default::default()
        })
    };
    let configurations = ["mutatingwebhookconfigurations", "validatingwebhookconfigurations"];
    vec![
        Permission::new("", "secrets", &["create"]).namespace("default"),
        by_name("", &["secrets"], secret).namespace("default"),
        by_name("admissionregistration.k8s.io", &configurations, configuration),
        by_name("apiextensions.k8s.io", &["customresourcedefinitions"], crd),
    ]
}

/// Sends JSON, so that no kind's serde code is compiled again for it.
async fn send(
    client: &kube_client::Client,
    method: &str,
    path: &str,
    body: &Value,
) -> Result<Value, Error> {
    let (method, content_type) = match method {
        "APPLY" => ("PATCH", "application/apply-patch+yaml"),
        "PATCH" if body.is_array() => ("PATCH", "application/json-patch+json"),
        "PATCH" => ("PATCH", "application/merge-patch+json"),
        _ => (method, "application/json"),
    };
    let request =
        http::Request::builder().method(method).uri(path).header("content-type", content_type);
    let body = if body.is_null() { Vec::new() } else { body.to_string().into() };
    client.request(request.body(body).unwrap()).await
}

async fn read(client: &kube_client::Client, path: &str) -> Result<Value, Error> {
    send(client, "GET", path, &Value::Null).await
}

/// Applies a cluster-scoped object, as an installer would.
async fn install(client: &kube_client::Client, object: &Value) {
    let text = |value: &Value| value.as_str().unwrap().to_lowercase();
    let [version, kind, name] =
        [&object["apiVersion"], &object["kind"], &object["metadata"]["name"]].map(text);
    let path = format!("/apis/{version}/{kind}s/{name}?fieldManager=installer&force=true");
    send(client, "APPLY", &path, object).await.unwrap();
}

async fn install_all(client: &kube_client::Client, webhooks: &Webhooks) {
    let objects =
        [json!(webhooks.mutating_configuration()), json!(webhooks.validating_configuration())];
    for object in webhooks.crds().iter().map(|crd| json!(crd)).chain(objects) {
        install(client, &object).await;
    }
}

/// An entry of a Secret, as text. It is empty if there is none.
async fn entry(secrets: &Api<Secret>, name: &str, key: &str) -> String {
    let value = secrets.get_opt(name).await.unwrap().and_then(|it| it.data?.remove(key));
    String::from_utf8(value.unwrap_or_default().0).unwrap()
}

async fn blank(secrets: &Api<Secret>, name: &str, key: &str) {
    let patch = Patch::Merge(json!({ "data": { key: "" } }));
    secrets.patch(name, &Default::default(), &patch).await.unwrap();
}

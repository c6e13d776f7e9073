//! Something to see on the debug page.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::{Secret, Service};
use kube::{
    Api, Client,
    api::{DynamicObject, Patch, PatchParams},
};
use serde_json::json;

const SECRET: &str = "database";

pub(crate) async fn set(apps: &Api<DynamicObject>, client: Client) -> Result<()> {
    let params = PatchParams::apply("demo");
    // Someone else's, so that the WebApp of this name cannot have its own.
    let taken = json!({"apiVersion": "v1", "kind": "Service", "spec": {"ports": [{"port": 80}]}});
    Api::<Service>::default_namespaced(client).patch("blog", &params, &Patch::Apply(taken)).await?;
    for (name, image, secret) in [
        ("blog", "ghost:5", None),
        ("cart", "nginx:1.28", Some(SECRET)),
        ("checkout", "nginx:1.28", Some(SECRET)),
        ("docs", "nginx:1.28", None),
        ("search", "", None),
        ("wiki", "nginx:1.28", Some("missing")),
    ] {
        let spec = json!({"image": image, "replicas": 2, "secretName": secret, "expose": true});
        let app = json!({"apiVersion": "example.com/v1", "kind": "WebApp", "spec": spec});
        apps.patch(name, &params, &Patch::Apply(app)).await?;
    }
    Ok(())
}

/// Returns only with an error.
pub(crate) async fn rotate_secret(client: Client) -> Result<()> {
    let (secrets, params) = (Api::<Secret>::default_namespaced(client), PatchParams::apply("demo"));
    for round in 0_u64.. {
        let data = json!({"password": round.to_string()});
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "stringData": data});
        secrets.patch(SECRET, &params, &Patch::Apply(secret)).await?;
        tokio::time::sleep(Duration::from_secs(4)).await;
    }
    Ok(())
}

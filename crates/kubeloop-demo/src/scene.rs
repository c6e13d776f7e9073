//! Something to see on the debug page.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::{Secret, Service};
use kube::{
    Api, Client, Config,
    api::{DynamicObject, Patch, PatchParams},
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::PATIENCE;

const SECRET: &str = "database";

pub(crate) async fn set(apps: &Api<DynamicObject>, client: Client) -> Result<()> {
    let params = PatchParams::apply("demo");
    // Someone else's, so that the WebApp of this name cannot have its own.
    let taken = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "blog"}, "spec": {"ports": [{"port": 80}]}});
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
        let app = json!({"apiVersion": "example.com/v1", "kind": "WebApp", "metadata": {"name": name}, "spec": spec});
        apps.patch(name, &params, &Patch::Apply(app)).await?;
    }
    Ok(())
}

/// Waits until the page blames just the two that cannot work, and prints why.
pub(crate) async fn expect_failures(page: SocketAddr) -> Result<()> {
    let client = Client::try_from(Config::new(format!("http://{page}").parse()?))?;
    let start = Instant::now();
    loop {
        let request = http::Request::get("/state.json?state=failing").body(Vec::new())?;
        let failing: Value = client.request(request).await?;
        let keys = failing["keys"].as_array().into_iter().flatten();
        let keys =
            Vec::from_iter(keys.filter_map(|it| it["key"].as_str().zip(it["error"].as_str())));
        if let [("default/blog", _), ("default/search", _)] = keys[..] {
            keys.iter()
                .for_each(|(key, error)| println!("   ok, the debug page says of {key}: {error}"));
            return Ok(());
        }
        ensure!(start.elapsed() < PATIENCE, "the debug page has {failing}");
        sleep(Duration::from_millis(50)).await;
    }
}

/// Returns only with an error.
pub(crate) async fn rotate_secret(client: Client) -> Result<()> {
    let (secrets, params) = (Api::<Secret>::default_namespaced(client), PatchParams::apply("demo"));
    for round in 0_u64.. {
        let data = json!({"password": round.to_string()});
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": SECRET}, "stringData": data});
        secrets.patch(SECRET, &params, &Patch::Apply(secret)).await?;
        sleep(Duration::from_secs(4)).await;
    }
    Ok(())
}

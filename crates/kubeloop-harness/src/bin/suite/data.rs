//! The data sets, and a control plane that holds them.

mod pods;
mod text;
pub(crate) mod widgets;

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use fastrand::Rng;
use futures::{StreamExt, TryStreamExt, stream};
use http::{Method, Request, StatusCode, header};
use http_body_util::BodyExt;
use kube_client::Client;
use kubeloop_envtest::ControlPlane;
use serde_json::{Value, json};

/// There are this many times fewer Widgets and Secrets than Pods.
const OTHERS_DIVISOR: u64 = 4;
const SECRET_BYTES: usize = 2048;
pub(crate) const CONCURRENT_WRITES: usize = 8;

/// One object: where to create it, and the status that is reported for it afterwards.
struct Item {
    collection: String,
    object: Value,
    status: Option<Value>,
}

/// Starts a control plane on the data in `folder`, which the first run creates. The same number of
/// Pods always gives the same data.
pub(crate) async fn start(folder: &Path, pods: u64) -> Result<ControlPlane> {
    let builder = ControlPlane::builder().data_folder(folder.join("etcd"));
    let plane = builder.start_timeout(Duration::from_secs(600)).start().await?;
    let complete = folder.join("complete");
    if !complete.exists() {
        plane.install_crds([widgets::definition()?]).await?;
        load(&plane.client(), pods).await?;
        std::fs::write(complete, "")?;
    }
    // These are few, and a folder may have been filled without them.
    let cluster = pods::Cluster::new(&text::namespaces(), pods);
    create(&plane.client(), "ReplicaSets", cluster.replica_sets(), |n, rng| {
        cluster.replica_set(n, rng)
    })
    .await?;
    Ok(plane)
}

async fn load(client: &Client, pods: u64) -> Result<()> {
    let namespaces = text::namespaces();
    let cluster = pods::Cluster::new(&namespaces, pods);
    let namespace = |n: u64| &namespaces[n as usize % namespaces.len()];
    let others = pods / OTHERS_DIVISOR;

    create(client, "Namespaces", namespaces.len() as u64, |n, _| Item {
        collection: "/api/v1/namespaces".into(),
        object: json!({ "metadata": { "name": namespace(n) } }),
        status: None,
    })
    .await?;
    create(client, "Pods", pods, |_, rng| cluster.pod(rng)).await?;
    create(client, "Widgets", others, |n, rng| widgets::widget(rng, namespace(n))).await?;
    create(client, "Secrets", others, |n, rng| secret(rng, namespace(n))).await
}

fn secret(rng: &mut Rng, namespace: &str) -> Item {
    let mut key = [0; SECRET_BYTES];
    rng.fill(&mut key);
    Item {
        collection: format!("/api/v1/namespaces/{namespace}/secrets"),
        object: json!({
            "metadata": { "name": text::suffix(rng, 20), "labels": { "id": text::hex(rng, 16) } },
            "data": { "key": BASE64_STANDARD.encode(key) },
        }),
        status: None,
    }
}

/// Writes as the real components do, so that the server records the usual `managedFields`.
async fn create(
    client: &Client,
    what: &str,
    count: u64,
    make: impl Fn(u64, &mut Rng) -> Item,
) -> Result<()> {
    let make = &make;
    let writes = stream::iter(0..count).map(|n| async move {
        if n % 2000 == 1999 {
            eprintln!("Creating {what}: {} of {count}", n + 1);
        }
        let Item { collection, object, status } = make(n, &mut Rng::with_seed(n));
        let path = format!("{collection}?fieldManager=kube-controller-manager");
        write(client, Method::POST, &path, &object).await?;
        let Some(status) = status else { return Ok(()) };
        let name = object["metadata"]["name"].as_str().context("an object has no name")?;
        let path = format!("{collection}/{name}/status?fieldManager=kubelet");
        write(client, Method::PATCH, &path, &json!({ "status": status })).await
    });
    writes.buffer_unordered(CONCURRENT_WRITES).try_collect().await
}

async fn write(client: &Client, method: Method, path: &str, body: &Value) -> Result<()> {
    let creates = method == Method::POST;
    let request = Request::builder()
        .method(method)
        .uri(format!("{path}&fieldValidation=Ignore"))
        .header(
            header::CONTENT_TYPE,
            if creates { "application/json" } else { "application/merge-patch+json" },
        )
        .header(header::ACCEPT, "application/vnd.kubernetes.protobuf, application/json")
        .body(serde_json::to_vec(body)?.into())?;
    let response = client.send(request).await?;
    let status = response.status();
    let answer = response.into_body().collect().await?.to_bytes();
    // An interrupted load has left some of the objects.
    let exists = creates && status == StatusCode::CONFLICT;
    ensure!(status.is_success() || exists, "{path}: {status}: {}", answer.escape_ascii());
    Ok(())
}

//! Derives each Service's endpoints from the Pods that it selects, and prints every change to them
//! as JSON lines.
//!
//! ```sh
//! cargo run --example service_endpoints
//! ```

mod support;

use futures::StreamExt;
use k8s_openapi::api::core::v1::{Pod, Service};
use kubeloop::{collections::collection, prelude::*};
use serde_json::{Value, json};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    support::init_logging();
    support::until_signal(run()).await
}

async fn run() -> anyhow::Result<()> {
    let client = kube::Client::try_default().await?;
    let services = Informer::<Service>::builder(client.clone()).start()?.store();
    let pods = Informer::<Pod>::builder(client).start()?.store();

    let endpoints = collection("endpoints").flat_map(&services, move |cx, key, service| {
        let selector = service.spec.as_ref().and_then(|spec| spec.selector.as_ref());
        let Some(selector) = selector.filter(|labels| !labels.is_empty()) else {
            return Vec::new();
        };
        // Only the address is fetched, so other changes to a Pod do not run this again.
        let addresses = cx.all(&pods).namespace(key.namespace()).labels(selector).project(address);
        let endpoints = addresses.into_iter();
        endpoints.filter_map(|(pod, ip)| Some((format!("{key}/{}", pod.name()), ip?))).collect()
    });

    let mut notices = endpoints.subscribe();
    while let Some(notice) = notices.next().await {
        match notice {
            Notice::Change(key, event) => support::print(describe(&key, &event))?,
            Notice::Synced => support::print(json!({"event": "synced"}))?,
            Notice::Ended(reason) => return Err(reason.into()),
            _ => {}
        }
    }
    Ok(())
}

fn address(pod: &Pod) -> Option<String> {
    pod.status.as_ref()?.pod_ip.clone().filter(|ip| !ip.is_empty())
}

fn describe(key: &str, event: &Event<String>) -> Value {
    let ip = event.latest().as_str();
    match event {
        Event::Add { .. } => json!({"event": "add", "key": key, "ip": ip}),
        Event::Update { .. } => json!({"event": "update", "key": key, "ip": ip}),
        Event::Delete { .. } => json!({"event": "delete", "key": key}),
    }
}

//! A node agent. It prints each Pod with the labels of its Namespace and Node, as JSON lines, and
//! prints it again when the labels or annotations of either change.
//!
//! ```sh
//! cargo run --example pod_metadata -- --node worker-1
//! ```

mod support;

use std::collections::BTreeMap;

use clap::Parser;
use futures::StreamExt;
use k8s_openapi::api::core::v1::{Namespace, Node, Pod};
use kube::core::PartialObjectMeta;
use kubeloop::{
    core::Object,
    pod_updater::{PodUpdater, Scheduled},
    prelude::*,
};
use serde_json::json;

#[derive(Parser)]
struct Args {
    /// Watch only this Node and its Pods.
    #[arg(long)]
    node: Option<String>,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    support::init_logging();
    support::until_signal(run(Args::parse())).await
}

async fn run(args: Args) -> anyhow::Result<()> {
    let client = kube::Client::try_default().await?;
    let namespaces = Informer::<PartialObjectMeta<Namespace>>::builder(client.clone());
    let mut nodes = Informer::<PartialObjectMeta<Node>>::builder(client.clone());
    let mut pods = Informer::<Pod>::builder(client);
    if let Some(name) = &args.node {
        (nodes, pods) = (nodes.node(name), pods.node(name));
    }
    let (namespaces, nodes) = (namespaces.start()?.store(), nodes.start()?.store());
    let pods = pods.start()?.store();

    // Otherwise the first Pods would be printed without their parents' labels, and then again.
    tokio::try_join!(namespaces.synced(), nodes.synced())?;

    let updated = PodUpdater::new(&pods).namespaces(&namespaces).nodes(&nodes).start();
    let mut notices = updated.subscribe();
    while let Some(notice) = notices.next().await {
        match notice {
            Notice::Change(key, event) => support::print(match event.after() {
                Some(pod) => json!({
                    "event": "pod",
                    "key": key,
                    "uid": pod.uid(),
                    "namespaceLabels": labels(&namespaces, key.namespace()),
                    "nodeLabels": labels(&nodes, pod.node_name()),
                }),
                None => json!({"event": "gone", "key": key, "uid": event.latest().uid()}),
            })?,
            Notice::Ended(reason) => return Err(reason.into()),
            _ => {}
        }
    }
    Ok(())
}

fn labels(parents: &Store<ObjectKey, impl Object>, name: Option<&str>) -> BTreeMap<String, String> {
    let parent = name.and_then(|name| parents.get(&ObjectKey::cluster(name)));
    parent.map(|parent| parent.labels().clone()).unwrap_or_default()
}

//! Prints every change to the objects of any kind, as JSON lines.
//!
//! ```sh
//! cargo run --example watch -- apps/v1 Deployment --namespace shop --selector app=web
//! ```

mod support;

use clap::Parser;
use futures::StreamExt;
use kube::core::{DynamicObject, GroupVersion};
use kubeloop::{core::LabelFilter, prelude::*};
use serde_json::{Value, json};

#[derive(Parser)]
struct Args {
    /// Such as `v1` or `apps/v1`.
    api_version: GroupVersion,
    /// Such as `Deployment`.
    kind: String,
    /// Watch only this namespace.
    #[arg(long)]
    namespace: Option<String>,
    /// Watch only objects with these labels.
    #[arg(long)]
    selector: Option<LabelFilter>,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    support::init_logging();
    support::until_signal(watch(Args::parse())).await
}

async fn watch(args: Args) -> anyhow::Result<()> {
    let kind = KindOf::<DynamicObject>::dynamic(args.api_version.with_kind(&args.kind));
    let mut informer = Informer::builder_for(kube::Client::try_default().await?, kind)
        .labels(args.selector.unwrap_or_default());
    if let Some(namespace) = &args.namespace {
        informer = informer.namespace(namespace);
    }

    let mut notices = informer.start()?.store().subscribe();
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

fn describe(key: &ObjectKey, event: &Event<DynamicObject>) -> Value {
    let (uid, version) = (event.latest().uid(), event.latest().resource_version());
    match event {
        Event::Add { .. } => {
            json!({"event": "add", "key": key, "uid": uid, "resourceVersion": version})
        }
        Event::Update { .. } => {
            json!({"event": "update", "key": key, "uid": uid, "resourceVersion": version})
        }
        Event::Delete { final_state_unknown: unknown, .. } => {
            json!({"event": "delete", "key": key, "uid": uid, "finalStateUnknown": unknown})
        }
    }
}

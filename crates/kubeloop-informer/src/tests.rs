//! The informer against a simulated server, on a paused clock.

mod cluster_wide;
mod histories;
mod logs;
mod objects;
mod packing;
mod protobuf;
mod relists;
mod server;
mod slots;
mod timing;

use std::{borrow::Cow, cell::Cell, time::Duration};

use futures::{FutureExt, StreamExt};
use kube_core::{NamespaceResourceScope, ObjectMeta, Resource};
use kubeloop_core::ObjectKey;
use kubeloop_store::{Event, Notice, Subscription};
use serde::{Deserialize, Deserializer};
use server::{Cut, Fault, Server, Verb};
use tokio::time::sleep;

use crate::*;

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);

/// A slim struct. A negative size cannot be decoded.
#[derive(Debug, Deserialize, PartialEq)]
struct Thing {
    metadata: ObjectMeta,
    #[serde(deserialize_with = "counted")]
    size: u32,
}

thread_local!(static DECODES: Cell<usize> = const { Cell::new(0) });
thread_local! {
    /// How many stored keys have been looked for in a list.
    pub(crate) static KEYS_SEARCHED: Cell<usize> = const { Cell::new(0) };
}

fn counted<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    DECODES.set(DECODES.get() + 1);
    u32::deserialize(deserializer)
}

impl Resource for Thing {
    type DynamicType = ();
    type Scope = NamespaceResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        "Thing".into()
    }
    fn group((): &()) -> Cow<'_, str> {
        "example.com".into()
    }
    fn version((): &()) -> Cow<'_, str> {
        "v1".into()
    }
    fn plural((): &()) -> Cow<'_, str> {
        "not-to-be-trusted".into()
    }
    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }
    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

fn key(text: &str) -> ObjectKey {
    let (namespace, name) = text.split_once('/').unwrap_or(("ns", text));
    ObjectKey::namespaced(namespace, name)
}

fn builder(server: &Server) -> Builder<Thing> {
    Informer::builder(server.client())
}

/// Starts an informer, and subscribes once it has synced.
async fn synced(builder: Builder<Thing>) -> (Informer<Thing>, Subscription<ObjectKey, Thing>) {
    let informer = builder.start().unwrap();
    informer.wait_synced(60 * MINUTE).await.unwrap();
    let options = kubeloop_store::SubscribeOptions::default().replay(false);
    let mut subscription = informer.store().subscribe_with(options);
    assert_eq!(subscription.next().await, Some(Notice::Synced));
    (informer, subscription)
}

fn drain(subscription: &mut Subscription<ObjectKey, Thing>) -> Vec<Notice<ObjectKey, Thing>> {
    let next = || tokio::task::unconstrained(subscription.next()).now_or_never().flatten();
    std::iter::from_fn(next).collect()
}

/// What has arrived after `wait`, as in `+a=1 a=2 -a=2 ?b=3`: add, update, delete, missed delete.
async fn after(wait: Duration, subscription: &mut Subscription<ObjectKey, Thing>) -> String {
    sleep(wait).await;
    let words = drain(subscription).into_iter().map(|notice| {
        let Notice::Change(key, event) = notice else { return format!("{notice:?}") };
        let sign = match event {
            Event::Add { .. } => "+",
            Event::Update { .. } => "",
            Event::Delete { final_state_unknown: false, .. } => "-",
            Event::Delete { .. } => "?",
        };
        format!("{sign}{}={}", key.name(), event.latest().size)
    });
    Vec::from_iter(words).join(" ")
}

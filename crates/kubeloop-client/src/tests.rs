//! The client against a scripted server, on a paused clock.

mod consistency;
mod costs;
mod fallbacks;
mod observed;
mod recorder;
mod requests;
mod server;

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::ConfigMap;
use kubeloop_cache::{CacheExt, InformerCache, Selection};
use kubeloop_core::{KindOf, ObjectKey};
use kubeloop_informer::{Informer, Scope};
use serde_json::{Value, json};
use server::Server;
use tokio::time::{Instant, sleep};

use crate::*;

const SECOND: Duration = Duration::from_secs(1);

fn key(name: &str) -> ObjectKey {
    ObjectKey::namespaced("ns", name)
}

fn object(name: &str, version: impl ToString) -> Value {
    let version = version.to_string();
    let metadata =
        json!({ "namespace": "ns", "name": name, "uid": name, "resourceVersion": version });
    json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata })
}

async fn touch(client: &Client, name: &str) -> Result<ConfigMap, Error> {
    client.patch(&key(name), Patch::merge(json!({}))).await
}

/// Compiles only if a reconcile that uses every operation can move between threads.
fn _futures_are_send(client: Client, informer: Informer<ConfigMap>, object: Arc<ConfigMap>) {
    tokio::spawn(async move {
        let key = ObjectKey::of(&*object);
        client.get::<ConfigMap>(&key).await?;
        client.get_from(&informer, &key).await?;
        client.list::<ConfigMap>(&Selection::new()).await?;
        client.update(&client.create(&*object).await?).await?;
        client.patch::<ConfigMap>(&key, Patch::merge(().into())).await?;
        let applied = client.apply(&*object).await?;
        client.modify_status(&applied, |it| it.data = None).await?;
        client.create_or_update(ConfigMap::default(), |_| Ok(())).await?;
        client.delete::<ConfigMap>(&key).await?;
        if let Lifecycle::Deleting(cleanup) = client.finalizer(&object, "a/b").await? {
            cleanup.finish().await?;
        }
        client.recorder().stop().await;
        Ok::<_, Error>(())
    });
}

//! Caches against the real server.

mod conformance;
mod lifetimes;
mod scoping;

use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use kube_client::api::{Patch, PatchParams};
use kubeloop::prelude::*;

use crate::support::{Env, config_map};

/// Creates or updates a ConfigMap with the label `app`.
async fn put(env: &Env, name: &str, app: &str, value: &str) {
    let mut map = config_map(name, value);
    map.labels_mut().insert("app".into(), app.into());
    let params = PatchParams::apply("test").force();
    env.api::<ConfigMap>().patch(name, &params, &Patch::Apply(map)).await.unwrap();
}

fn key(env: &Env, name: &str) -> ObjectKey {
    ObjectKey::namespaced(&env.namespace, name)
}

fn value(map: &ConfigMap) -> Option<String> {
    map.data.as_ref()?.get("value").cloned()
}

/// Sorted, because two tests' namespaces have no fixed order.
fn names(maps: Vec<Arc<ConfigMap>>) -> Vec<String> {
    let mut names: Vec<_> = maps.iter().map(|map| map.name_any()).collect();
    names.sort();
    names
}

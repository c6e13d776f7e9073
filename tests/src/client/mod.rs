//! The client, through a proxy that shows its requests and holds back its events.

mod actions;
mod consistency;
mod edits;
mod helpers;
mod kinds;
mod reads;
mod routes;
mod writes;

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube_core::ResourceExt;
use kubeloop::{
    cache::{CacheExt, Config, InformerCache, Selection},
    client::{Client, Deleted, Error, Patch},
    core::{KindOf, Object, ObjectKey},
    informer::{Informer, Scope, State},
};
use kubeloop_envtest::proxy::{Fault, Proxy, Rule, Select, Verb};
use serde_json::{Value, json};

use crate::support::*;

struct Rig {
    env: Env,
    proxy: Proxy,
    cache: InformerCache,
    client: Client,
}

impl Rig {
    /// Its cache has the test's namespace, and its client waits only briefly for that.
    async fn new() -> Self {
        Self::with(Scope::new(), Duration::from_millis(50)).await
    }

    async fn with(scope: Scope, cache_wait: Duration) -> Self {
        let (env, proxy) = (Env::new().await, shared_plane().proxy().unwrap());
        let config = Config::new().namespace(&env.namespace).scope(scope);
        let cache = InformerCache::builder(proxy.client()).defaults(config).build().unwrap();
        let builder = Client::builder("rig", proxy.client()).discovery(cache.discovery().clone());
        let client = builder.cache(cache.clone()).cache_wait(cache_wait).build().unwrap();
        Self { env, proxy, cache, client }
    }

    /// Its client waits for the cache longer than [`within`] does.
    async fn patient(scope: Scope) -> Self {
        Self::with(scope, 2 * PATIENCE).await
    }

    async fn watch<T: Object<DynamicType = ()>>(&self) -> Informer<T> {
        let informer = self.cache.informer(&KindOf::new()).await.unwrap();
        // After an ordinary list the watch is one more request, which no test should count.
        eventually_eq("the watch", State::Watching, async || informer.status().state()).await;
        self.proxy.clear_requests();
        informer
    }

    fn hold(&self) -> Rule {
        self.proxy.hold_events(&Select::watches())
    }

    fn key(&self, name: &str) -> ObjectKey {
        ObjectKey::namespaced(&self.env.namespace, name)
    }

    fn all<T: Object>(&self) -> Selection<T> {
        Selection::new().namespace(&self.env.namespace)
    }

    /// An object in the test's namespace, not created yet.
    fn object<T: Object>(&self, name: &str, mut fields: Value) -> T {
        fields["metadata"]["name"] = name.into();
        fields["metadata"]["namespace"] = self.env.namespace.clone().into();
        serde_json::from_value(fields).unwrap()
    }

    fn map(&self, name: &str, value: &str) -> ConfigMap {
        self.object(name, json!({ "data": { "value": value } }))
    }

    fn pod(&self, name: &str, mut fields: Value) -> Pod {
        fields["spec"]["containers"] = json!([{ "name": "c", "image": "i" }]);
        self.object(name, fields)
    }

    async fn value(&self, name: &str) -> Option<String> {
        let found = within("a get", self.client.get::<ConfigMap>(&self.key(name))).await;
        found.unwrap().map(|map| map.data.as_ref().unwrap()["value"].clone())
    }

    async fn names<T: Object<DynamicType = ()>>(&self, selection: Selection<T>) -> Vec<String> {
        let listed = within("a list", self.client.list(&selection)).await.unwrap();
        listed.iter().map(|object| object.name_any()).collect()
    }

    fn count(&self, select: Select) -> usize {
        self.proxy.requests(&select).len()
    }

    fn live_reads(&self) -> usize {
        self.count(Select::verb(Verb::Get).or(Select::verb(Verb::List)))
    }
}

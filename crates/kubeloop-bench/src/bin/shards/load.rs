//! The objects that the replicas are given.

use std::{collections::BTreeMap, ops::Range};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube_client::{
    Api, Client,
    api::{ObjectMeta, Patch, PatchParams},
};
use kubeloop::{
    core::ObjectKey,
    shard::{Layout, Slot},
};
use kubeloop_harness::webapps::WebApp;
use serde_json::json;

const IN_FLIGHT: usize = 16;

pub(crate) struct Load {
    client: Client,
    namespace: &'static str,
}

impl Load {
    pub(crate) async fn new(client: Client, namespace: &'static str) -> Result<Self> {
        let object = Namespace { metadata: named(namespace), ..Namespace::default() };
        Api::all(client.clone()).create(&Default::default(), &object).await?;
        Ok(Self { client, namespace })
    }

    /// Creates or changes these WebApps.
    pub(crate) async fn apply(&self, apps: Range<usize>, replicas: i32) -> Result<()> {
        let api = Api::<WebApp>::namespaced(self.client.clone(), self.namespace);
        let apply = async |app| {
            let (name, params) = (app_name(app), PatchParams::apply("bench"));
            let spec = json!({ "image": "nginx:1.27", "replicas": replicas });
            let object = json!({
                "apiVersion": "example.com/v1", "kind": "WebApp", "metadata": named(&name), "spec": spec,
            });

            api.patch(&name, &params, &Patch::Apply(object)).await.map(drop)
        };
        Ok(stream::iter(apps).map(Ok).try_for_each_concurrent(IN_FLIGHT, apply).await?)
    }

    /// One ConfigMap in each slot.
    pub(crate) async fn create_probes(&self) -> Result<()> {
        let mut names = BTreeMap::new();
        for name in (0..).map(|serial| format!("probe-{serial}")) {
            names.insert(self.slot(&name), name);
            if names.len() == 256 {
                break;
            }
        }
        let api = Api::namespaced(self.client.clone(), self.namespace);
        for name in names.values() {
            let probe = ConfigMap { metadata: named(name), ..ConfigMap::default() };
            api.create(&Default::default(), &probe).await?;
        }
        Ok(())
    }

    pub(crate) fn slot_of_app(&self, app: usize) -> Slot {
        self.slot(&app_name(app))
    }

    fn slot(&self, name: &str) -> Slot {
        Layout::Key.slot(&ObjectKey::namespaced(self.namespace, name))
    }
}

fn app_name(app: usize) -> String {
    format!("app-{app}")
}

fn named(name: &str) -> ObjectMeta {
    ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() }
}

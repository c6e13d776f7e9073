//! Untyped access to Reports and the objects around them, with every permission, past the proxies.

mod snapshot;

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube::{
    Api, Client, ResourceExt,
    api::{
        ApiResource, DeleteParams, DynamicObject, ListParams, Patch, PatchParams, Preconditions,
    },
};
use serde_json::{Value, json};

pub(crate) use self::snapshot::{Snapshot, is_foreign, owner_uid};
use crate::{
    clock,
    kinds::{Input, Output, Report},
    layout::{self, SHARED, TENANT_LABEL, TENANTS},
};

pub(crate) struct Tenants(Client);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Report,
    Input,
    Output,
    Secret,
}

impl Kind {
    pub(crate) fn resource(self) -> ApiResource {
        match self {
            Self::Report => ApiResource::erase::<Report>(&()),
            Self::Input => ApiResource::erase::<Input>(&()),
            Self::Output => ApiResource::erase::<Output>(&()),
            Self::Secret => ApiResource::erase::<Secret>(&()),
        }
    }
}

impl Tenants {
    pub(crate) async fn create(client: Client) -> Result<Self> {
        let tenants = Self(client);
        for namespace in TENANTS.into_iter().chain([SHARED]) {
            tenants.label(namespace, true).await?;
        }
        Ok(tenants)
    }

    pub(crate) async fn label(&self, namespace: &str, is_served: bool) -> Result<()> {
        let labels = if is_served { json!({ TENANT_LABEL: "true" }) } else { json!({}) };
        let object = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace, "labels": labels}});
        let (api, params) = (Api::<Namespace>::all(self.0.clone()), PatchParams::apply("workload"));
        api.patch(namespace, &params, &Patch::Apply(object)).await?;
        Ok(())
    }

    fn api<'a>(&self, kind: Kind, key: &'a str) -> (Api<DynamicObject>, &'a str) {
        let (namespace, name) = layout::split(key);
        (Api::namespaced_with(self.0.clone(), namespace, &kind.resource()), name)
    }

    pub(crate) async fn get(&self, kind: Kind, key: &str) -> Result<Option<DynamicObject>> {
        let (api, name) = self.api(kind, key);
        Ok(api.get_opt(name).await?)
    }

    /// Fails if the name is taken.
    pub(crate) async fn post(&self, kind: Kind, key: &str, object: Value) -> Result<DynamicObject> {
        let (api, name) = self.api(kind, key);
        let object = complete(kind, name, object);
        Ok(api.create(&Default::default(), &serde_json::from_value(object)?).await?)
    }

    pub(crate) async fn put(&self, kind: Kind, key: &str, object: Value) -> Result<()> {
        let ((api, name), params) = (self.api(kind, key), PatchParams::apply("workload").force());
        api.patch(name, &params, &Patch::Apply(complete(kind, name, object))).await?;
        Ok(())
    }

    pub(crate) async fn edit(&self, kind: Kind, key: &str, patch: Value) -> Result<DynamicObject> {
        let (api, name) = self.api(kind, key);
        Ok(api.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await?)
    }

    /// Says whether there was such an object.
    pub(crate) async fn delete(&self, kind: Kind, key: &str, uid: Option<String>) -> Result<bool> {
        let (api, name) = self.api(kind, key);
        let same = Preconditions { uid, resource_version: None };
        match api.delete(name, &DeleteParams::default().preconditions(same)).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(false),
            outcome => Ok(outcome.map(|_| true)?),
        }
    }

    pub(crate) async fn snapshot(&self) -> Result<Snapshot> {
        let began = clock::now();
        let served = ListParams::default().labels(TENANT_LABEL);
        let served = Api::<Namespace>::all(self.0.clone()).list_metadata(&served).await?;
        Ok(Snapshot {
            began,
            served: served.iter().map(ResourceExt::name_any).collect(),
            // Before their owners, so that a child whose owner is missing has outlived it.
            outputs: self.list(Kind::Output).await?,
            reports: self.list(Kind::Report).await?,
            inputs: self.list(Kind::Input).await?,
            secrets: self.list(Kind::Secret).await?,
        })
    }

    async fn list(&self, kind: Kind) -> Result<BTreeMap<String, DynamicObject>> {
        let api = Api::<DynamicObject>::all_with(self.0.clone(), &kind.resource());
        let key = |it: &DynamicObject| {
            format!("{}/{}", it.namespace().unwrap_or_default(), it.name_any())
        };
        Ok(api.list(&ListParams::default()).await?.into_iter().map(|it| (key(&it), it)).collect())
    }
}

fn complete(kind: Kind, name: &str, mut object: Value) -> Value {
    object["metadata"]["name"] = name.into();
    let resource = kind.resource();
    (object["apiVersion"], object["kind"]) = (resource.api_version.into(), resource.kind.into());
    object
}

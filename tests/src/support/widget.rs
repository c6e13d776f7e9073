//! A small namespaced custom resource with a status subresource.

use k8s_openapi::{
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    apimachinery::pkg::apis::meta::v1::Condition,
};
use kube_client::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};
use kube_derive::CustomResource;
use kubeloop_envtest::ControlPlane;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::OnceCell;

use super::{Env, shared_plane, unique};

const SHARED_GROUP: &str = "test.example.com";

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[kube(group = "test.example.com", version = "v1", kind = "Widget", namespaced)]
#[kube(
    status = "WidgetStatus",
    schema = "disabled",
    derive = "PartialEq",
    crates(kube_core = "::kube_core")
)]
#[serde(rename_all = "camelCase")]
pub(crate) struct WidgetSpec {
    /// The server accepts negative sizes, which makes an object that cannot be decoded.
    pub(crate) size: u32,
    /// The name of some other object.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) reference: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct WidgetStatus {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) observed_generation: Option<i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) note: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) conditions: Vec<Condition>,
}

impl Widget {
    pub(crate) fn sized(name: &str, size: u32) -> Self {
        Self::new(name, WidgetSpec { size, reference: None })
    }
}

/// Widgets in some API group. [`Widget`] decodes those of any group, but names only the shared one.
#[derive(Clone, Debug)]
pub(crate) struct WidgetKind {
    pub(crate) group: String,
}

impl WidgetKind {
    /// The group of [`Widget`], installed on the shared control plane. Never change or delete it.
    pub(crate) async fn shared() -> Self {
        static INSTALLED: OnceCell<()> = OnceCell::const_new();
        let kind = Self::typed();
        INSTALLED.get_or_init(|| kind.install(shared_plane())).await;
        kind
    }

    /// The group of [`Widget`], to install on a test's own control plane.
    pub(crate) fn typed() -> Self {
        Self { group: SHARED_GROUP.into() }
    }

    /// A group that no other test uses, not installed yet.
    pub(crate) fn fresh() -> Self {
        Self { group: format!("{}.example.com", unique("group")) }
    }

    pub(crate) async fn install(&self, plane: &ControlPlane) {
        plane.install_crds([self.crd()]).await.unwrap();
    }

    /// Installs or updates the CRD, with `change` done to its `spec`.
    pub(crate) async fn install_with(&self, change: impl FnOnce(&mut serde_json::Value)) {
        let mut crd = json!(self.crd());
        change(&mut crd["spec"]);
        let crd: CustomResourceDefinition = serde_json::from_value(crd).unwrap();
        shared_plane().install_crds([crd]).await.unwrap();
    }

    pub(crate) async fn uninstall(&self, plane: &ControlPlane) {
        plane.uninstall_crd(&self.crd_name()).await.unwrap();
    }

    pub(crate) fn gvk(&self) -> GroupVersionKind {
        GroupVersionKind::gvk(&self.group, "v1", "Widget")
    }

    pub(crate) fn resource(&self) -> ApiResource {
        ApiResource::from_gvk_with_plural(&self.gvk(), "widgets")
    }

    /// Direct, untyped access in the test's namespace.
    pub(crate) fn api(&self, env: &Env) -> Api<DynamicObject> {
        Api::namespaced_with(env.client.clone(), &env.namespace, &self.resource())
    }

    /// Creates or updates a Widget. A negative `size` makes one that [`Widget`] cannot decode.
    pub(crate) async fn put(&self, env: &Env, name: &str, size: i64) -> DynamicObject {
        let object =
            DynamicObject::new(name, &self.resource()).data(json!({ "spec": { "size": size } }));
        let params = kube_client::api::PatchParams::apply("test").force();
        self.api(env).patch(name, &params, &kube_client::api::Patch::Apply(object)).await.unwrap()
    }

    pub(crate) fn crd_name(&self) -> String {
        format!("widgets.{}", self.group)
    }

    pub(crate) fn crd(&self) -> CustomResourceDefinition {
        let spec = json!({
            "type": "object",
            "properties": { "size": { "type": "integer" }, "reference": { "type": "string" } },
        });
        let status = json!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true });
        let schema = json!({ "type": "object", "properties": { "spec": spec, "status": status } });
        let version = json!({
            "name": "v1",
            "served": true,
            "storage": true,
            "subresources": { "status": {} },
            "schema": { "openAPIV3Schema": schema },
        });
        serde_json::from_value(json!({
            "metadata": { "name": self.crd_name() },
            "spec": {
                "group": self.group,
                "scope": "Namespaced",
                "names": { "kind": "Widget", "plural": "widgets" },
                "versions": [version],
            },
        }))
        .unwrap()
    }
}

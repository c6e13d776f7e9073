//! The control plane, and the objects that the demo writes and reads there.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Secret, Service},
};
pub(crate) use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition as Crd;
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams},
};
use kubeloop_envtest::ControlPlane;
use serde_json::{Value, json};

pub(crate) const SECRET: &str = "database";

pub(crate) struct Cluster {
    pub(crate) plane: ControlPlane,
    pub(crate) deployments: Api<Deployment>,
    pub(crate) services: Api<Service>,
    apps: Api<DynamicObject>,
}

impl Cluster {
    pub(crate) async fn start() -> Result<Self> {
        // Otherwise the server would dial a webhook's cluster IP, which is on the real network here.
        let by_endpoints = "--enable-aggregator-routing=true";
        let plane = ControlPlane::builder().api_server_arg(by_endpoints).start().await?;
        let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("example.com", "v1", "WebApp"));
        Ok(Self {
            deployments: Api::default_namespaced(plane.client()),
            services: Api::default_namespaced(plane.client()),
            apps: Api::default_namespaced_with(plane.client(), &kind),
            plane,
        })
    }

    pub(crate) async fn apply_app(&self, name: &str, spec: &Value) -> Result<()> {
        let app = json!({"apiVersion": "example.com/v1", "kind": "WebApp", "metadata": {"name": name}, "spec": spec});
        self.apps.patch(name, &PatchParams::apply("demo"), &Patch::Apply(app)).await?;
        Ok(())
    }

    /// Returns the Secret's new resourceVersion.
    pub(crate) async fn apply_secret(&self, password: &str) -> Result<String> {
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": SECRET}, "stringData": {"password": password}});
        let secrets = Api::<Secret>::default_namespaced(self.plane.client());
        let secret =
            secrets.patch(SECRET, &PatchParams::apply("demo"), &Patch::Apply(secret)).await?;
        secret.resource_version().context("the Secret has no version")
    }

    /// The WebApp's Deployment, if that matches its spec and its status says so.
    pub(crate) async fn up_to_date(&self, name: &str) -> Result<Deployment> {
        let app = self.apps.get(name).await?;
        let deployment = self.deployments.get(name).await?;
        let (wanted, spec) = (&app.data["spec"], json!(deployment.spec));
        let found = (&spec["template"]["spec"]["containers"][0]["image"], &spec["replicas"]);
        ensure!(
            found == (&wanted["image"], &wanted["replicas"]),
            "{name}'s Deployment has {found:?}"
        );
        let observed = &app.data["status"]["observedGeneration"];
        ensure!(*observed == json!(app.metadata.generation), "{name} has observed {observed}");
        Ok(deployment)
    }
}

//! Webhooks for `Backend`, which has two versions, and a sidecar injector for Pods.
//!
//! ```sh
//! admission() { cargo run --example admission --features operator,webhook -- "$@"; }
//! local="--webhook-addr 127.0.0.1:9443 --webhook-url https://127.0.0.1:9443"
//! admission $local manifests --namespace default --only webhooks | kubectl apply --server-side -f -
//! admission $local
//! ```

use std::{process::ExitCode, sync::Arc};

use k8s_openapi::api::core::v1::Pod;
use kube::{CustomResource, core::ObjectMeta};
use kubeloop::{
    controller::Error,
    manager::Call,
    operator::Operator,
    prelude::*,
    webhook::{
        BoxError, Conversion, EditableMetadata, FieldErrors, Hook, Operation, Rejection, Review,
    },
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

mod v1 {
    use super::*;

    #[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
    #[kube(group = "example.com", version = "v1", kind = "Backend", namespaced, status = "Status")]
    pub(crate) struct BackendSpec {
        /// `host` or `host:port`.
        pub(crate) address: String,
    }
}

mod v2 {
    use super::*;

    #[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
    #[kube(group = "example.com", version = "v2", kind = "Backend", namespaced, status = "Status")]
    pub(crate) struct BackendSpec {
        pub(crate) host: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub(crate) port: Option<u16>,
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Status {
    observed_generation: Option<i64>,
}

/// What does not end in a port is all host, so no address is refused and none is changed.
fn to_v2(backend: v1::Backend, _: &mut EditableMetadata) -> Result<v2::Backend, BoxError> {
    let address = backend.spec.address;
    let split = address.rsplit_once(':').and_then(|(host, text)| {
        let port = text.parse::<u16>().ok().filter(|port| port.to_string() == text)?;
        Some(v2::BackendSpec { host: host.into(), port: Some(port) })
    });
    let spec = split.unwrap_or(v2::BackendSpec { host: address, port: None });
    Ok(v2::Backend { metadata: backend.metadata, spec, status: backend.status })
}

/// A host that seems to end in a port comes back whole, since the mutator always gives it one.
fn to_v1(backend: v2::Backend, _: &mut EditableMetadata) -> Result<v1::Backend, BoxError> {
    let v2::BackendSpec { host, port } = backend.spec;
    let spec = v1::BackendSpec { address: port.map_or(host.clone(), |it| format!("{host}:{it}")) };
    Ok(v1::Backend { metadata: backend.metadata, spec, status: backend.status })
}

async fn default_port(
    mut backend: v2::Backend,
    _: Review<v2::Backend>,
) -> Result<v2::Backend, Rejection> {
    backend.spec.port.get_or_insert(80);
    Ok(backend)
}

async fn check_host(backend: v2::Backend, review: Review<v2::Backend>) -> Result<(), Rejection> {
    let mut errors = FieldErrors::new();
    if backend.spec.host.is_empty() {
        errors.invalid("spec.host", "must not be empty");
    }
    // A stored object that no longer decodes may be repaired.
    if matches!(review.old(), Some(Ok(old)) if old.spec.host != backend.spec.host) {
        errors.invalid("spec.host", "cannot be changed");
    }
    errors.finish()
}

/// Just what the injector needs of a Pod. Everything else in it survives.
#[derive(kube::Resource, Serialize, Deserialize)]
#[resource(inherit = Pod)]
struct SlimPod {
    metadata: ObjectMeta,
    spec: SlimSpec,
}

#[derive(Serialize, Deserialize)]
struct SlimSpec {
    containers: Vec<SlimContainer>,
}

#[derive(Serialize, Deserialize)]
struct SlimContainer {
    name: String,
    image: Option<String>,
}

async fn inject(mut pod: SlimPod, _: Review<SlimPod>) -> Result<SlimPod, Rejection> {
    let containers = &mut pod.spec.containers;
    if containers.iter().all(|container| container.name != "sidecar") {
        containers
            .insert(0, SlimContainer { name: "sidecar".into(), image: Some("sidecar:1".into()) });
    }
    Ok(pod)
}

async fn reconcile(backend: Arc<v1::Backend>, client: Client) -> Result<Action, Error> {
    let observed_generation = backend.meta().generation;
    let report = |backend: &mut v1::Backend| backend.status = Some(Status { observed_generation });
    client.modify_status(&backend, report).await?;
    Ok(Action::done())
}

pub(crate) fn operator() -> Operator {
    let operator = Operator::new("admission", |manager| {
        let backends =
            manager.controller::<v1::Backend>().calls::<v1::Backend>([Call::ModifyStatus]);
        Ok(manager.add(backends.reconcile_with(reconcile))?)
    });
    operator.about("Checks and converts Backends, and gives Pods a sidecar").webhooks(
        |webhooks, _| {
            // A Pod's containers cannot be changed later.
            let injector = Hook::mutator(inject).operations([Operation::Create]);
            Ok(webhooks
                .conversion(Conversion::<v2::Backend>::hub().spoke(to_v2, to_v1))
                .hook(Hook::mutator(default_port))
                .hook(Hook::validator(check_host))
                .hook(injector.labels("example.com/inject=true".parse()?)))
        },
    )
}

#[tokio::main]
async fn main() -> ExitCode {
    operator().main().await
}

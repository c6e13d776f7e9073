//! Webhooks for `Backend`, which has two versions, and a sidecar injector for Pods.
//!
//! ```sh
//! admission() { cargo run --example admission --features webhook -- --webhook-url https://127.0.0.1:9443 "$@"; }
//! admission --print-crd --print-webhooks | kubectl apply --server-side -f -
//! admission --webhook-addr 127.0.0.1:9443
//! ```

#[expect(dead_code, reason = "the manager handles signals")]
mod support;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use clap::Parser;
use k8s_openapi::api::core::v1::Pod;
use kube::{CustomResource, core::ObjectMeta};
use kubeloop::{
    controller::Error,
    prelude::*,
    webhook::{
        BoxError, Conversion, FieldErrors, Hook, Metadata, Rejection, Review, SelfManaged,
        WebhookServer, Webhooks,
    },
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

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
fn to_v2(backend: v1::Backend, _: &mut Metadata) -> Result<v2::Backend, BoxError> {
    let address = backend.spec.address;
    let split = address.rsplit_once(':').and_then(|(host, text)| {
        let port = text.parse::<u16>().ok().filter(|port| port.to_string() == text)?;
        Some(v2::BackendSpec { host: host.into(), port: Some(port) })
    });
    let spec = split.unwrap_or(v2::BackendSpec { host: address, port: None });
    Ok(v2::Backend { metadata: backend.metadata, spec, status: backend.status })
}

/// A host that seems to end in a port comes back whole, since the mutator always gives it one.
fn to_v1(backend: v2::Backend, _: &mut Metadata) -> Result<v1::Backend, BoxError> {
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

fn webhooks(namespace: &str, url: Option<&str>) -> anyhow::Result<Webhooks> {
    // A Pod's containers cannot be changed later.
    let injector = Hook::mutator(inject).operations([kubeloop::webhook::Operation::Create]);
    let webhooks = Webhooks::builder("admission", namespace)
        .url(url)
        .conversion(Conversion::<v2::Backend>::hub().spoke(to_v2, to_v1))
        .hook(Hook::mutator(default_port))
        .hook(Hook::validator(check_host))
        .hook(injector.labels("example.com/inject=true".parse()?));
    Ok(webhooks.build()?)
}

async fn reconcile(backend: Arc<v1::Backend>, client: Client) -> Result<Action, Error> {
    let observed_generation = backend.meta().generation;
    let report = |backend: &mut v1::Backend| backend.status = Some(Status { observed_generation });
    client.modify_status(&backend, report).await?;
    Ok(Action::done())
}

#[derive(Parser)]
struct Args {
    /// Print the CustomResourceDefinition and exit.
    #[arg(long)]
    print_crd: bool,
    /// Print the webhook configurations and exit.
    #[arg(long)]
    print_webhooks: bool,
    /// The namespace to print them for. A run uses the Pod's, or else the kubeconfig's.
    #[arg(long, default_value = "default")]
    namespace: String,
    /// Reconcile only while holding the Lease `admission`. Every replica serves the webhooks.
    #[arg(long)]
    leader_elect: bool,
    /// Serve `/healthz` and `/readyz` here.
    #[arg(long)]
    probe_addr: Option<SocketAddr>,
    /// Serve `/metrics` here.
    #[arg(long)]
    metrics_addr: Option<SocketAddr>,
    /// Serve the webhooks here, with self-managed certificates.
    #[arg(long)]
    webhook_addr: Option<SocketAddr>,
    /// Where the API server reaches them, in place of the Service `admission-webhook`.
    #[arg(long)]
    webhook_url: Option<String>,
    /// How long to keep serving them after a stop begins.
    #[arg(long, value_name = "SECONDS", default_value_t = 5)]
    webhook_drain: u64,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    support::init_logging();
    let args = Args::parse();
    if args.print_crd || args.print_webhooks {
        let webhooks = webhooks(&args.namespace, args.webhook_url.as_deref())?;
        if args.print_crd {
            webhooks.crds().iter().try_for_each(|crd| support::print(json!(crd)))?;
        }
        if args.print_webhooks {
            support::print(json!(webhooks.mutating_configuration()))?;
            support::print(json!(webhooks.validating_configuration()))?;
        }
        return Ok(());
    }

    let kube = kube::Client::try_default().await?;
    let manager = Manager::builder("admission", kube.clone())
        .leader_election(args.leader_elect.then_some("admission"))
        .probe_addr(args.probe_addr)
        .metrics_addr(args.metrics_addr)
        .build()?;
    if let Some(addr) = args.webhook_addr {
        let webhooks = webhooks(kube.default_namespace(), args.webhook_url.as_deref())?;
        let certificates = SelfManaged::new(kube, &webhooks).build()?;
        let server = WebhookServer::bind(addr, &webhooks, certificates)?;
        manager.serve_webhooks(server.drain(Duration::from_secs(args.webhook_drain)))?;
    }
    let backends = manager.controller::<v1::Backend>().if_missing(IfMissing::Wait);
    manager.add(backends.reconcile_with(reconcile))?;
    Ok(manager.run().await?)
}

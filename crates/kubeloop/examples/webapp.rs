//! An operator that keeps a Deployment and a Service for each `WebApp`, and rolls the Deployment when
//! its Secret changes.
//!
//! ```sh
//! cargo run --example webapp -- --print-crd | kubectl apply --server-side -f -
//! cargo run --example webapp -- --leader-elect --probe-addr 127.0.0.1:8081
//! ```

#[expect(dead_code, reason = "the manager handles signals")]
mod support;

use std::{net::SocketAddr, sync::Arc};

use clap::Parser;
use k8s_openapi::{
    api::{
        apps::v1::Deployment,
        core::v1::{Secret, Service},
    },
    apimachinery::pkg::apis::meta::v1::Condition,
};
use kube::{CustomResource, CustomResourceExt, core::PartialObjectMeta};
use kubeloop::{controller::Error, prelude::*};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{from_value, json};

/// Only a Secret's version matters, so its data never reaches this process.
type SecretMeta = PartialObjectMeta<Secret>;

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "WebApp", namespaced)]
#[kube(status = "WebAppStatus")]
#[serde(rename_all = "camelCase")]
struct WebAppSpec {
    image: String,
    replicas: u32,
    secret_name: Option<String>,
    expose: Option<bool>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct WebAppStatus {
    observed_generation: Option<i64>,
    conditions: Vec<Condition>,
}

#[derive(Parser)]
struct Args {
    /// Print the CustomResourceDefinition and exit.
    #[arg(long)]
    print_crd: bool,
    /// Work only while holding the Lease `default/webapp`.
    #[arg(long)]
    leader_elect: bool,
    /// Serve `/healthz` and `/readyz` here.
    #[arg(long)]
    probe_addr: Option<SocketAddr>,
    /// Serve `/metrics` here.
    #[arg(long)]
    metrics_addr: Option<SocketAddr>,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    support::init_logging();
    let args = Args::parse();
    if args.print_crd {
        return Ok(support::print(json!(WebApp::crd()))?);
    }

    let manager = Manager::builder("webapp", kube::Client::try_default().await?)
        .leader_election(args.leader_elect.then_some("webapp"))
        .elector(|elector| elector.namespace("default"))
        .probe_addr(args.probe_addr)
        .metrics_addr(args.metrics_addr)
        .build()?;
    let webapps = manager.controller::<WebApp>().if_missing(IfMissing::Wait).reads::<SecretMeta>();
    manager.add(webapps.manages::<Deployment>().manages::<Service>().reconcile_with(reconcile))?;
    Ok(manager.run().await?)
}

async fn reconcile(app: Arc<WebApp>, client: Client) -> Result<Action, Error> {
    let app = match client.finalizer(&app, "example.com/cleanup").await? {
        Lifecycle::Live(app) => app,
        Lifecycle::Deleting(cleanup) => {
            client.children(&app).prune().await?;
            cleanup.finish().await?;
            return Ok(Action::done());
        }
        Lifecycle::Released => return Ok(Action::done()),
    };
    let secret = match app.spec.secret_name.as_deref() {
        None | Some("") => None,
        // No Secret can have such a name, and the client refuses to ask for it.
        Some(name) if name.starts_with('.') || name.contains('/') => Some(None),
        Some(name) => Some(client.get::<SecretMeta>(&ObjectKey::of(&app).sibling(name)).await?),
    };

    let children = client.children(&app);
    let version = secret.iter().flatten().find_map(|secret| secret.resource_version());
    if children.apply(deployment(&app, version).map_err(Error::terminal)?).await?.was_created() {
        client.recorder().normal(&app, "Created", "Created the Deployment");
    }
    if app.spec.expose == Some(true) {
        children.apply(service(&app)?).await?;
    }
    children.prune().await?;

    let generation = app.meta().generation;
    let reconciled = match secret {
        Some(None) => NewCondition::new("Reconciled", false, "SecretMissing"),
        _ => NewCondition::new("Reconciled", true, "DeploymentUpToDate"),
    };
    let report = |app: &mut WebApp| {
        let status = app.status.get_or_insert_default();
        status.observed_generation = generation;
        status.conditions.set_condition(reconciled.clone().observed_generation(generation));
    };
    client.modify_status(&app, report).await?;
    Ok(Action::done())
}

/// The selector uses the UID, since a name can be too long for a label.
fn deployment(app: &WebApp, secret_version: Option<String>) -> serde_json::Result<Deployment> {
    let labels = json!({"example.com/webapp": app.uid()});
    let annotations = secret_version.map(|it| json!({"example.com/secret-version": it}));
    from_value(json!({
        "metadata": {"name": app.name_any()},
        "spec": {
            "replicas": app.spec.replicas,
            "selector": {"matchLabels": labels},
            "template": {
                "metadata": {"labels": labels, "annotations": annotations},
                "spec": {"containers": [{"name": "app", "image": app.spec.image}]},
            },
        },
    }))
}

fn service(app: &WebApp) -> serde_json::Result<Service> {
    from_value(json!({
        "metadata": {"name": app.name_any()},
        "spec": {"selector": {"example.com/webapp": app.uid()}, "ports": [{"port": 80}]},
    }))
}

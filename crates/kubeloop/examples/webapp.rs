//! An operator that keeps a Deployment for each `WebApp`, and rolls it when its Secret changes.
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
    api::{apps::v1::Deployment, core::v1::Secret},
    apimachinery::pkg::apis::meta::v1::Condition,
};
use kube::{
    CustomResource, CustomResourceExt,
    api::{DeleteParams, Preconditions},
    core::PartialObjectMeta,
};
use kubeloop::{
    client::Error::{AlreadyControlled, NotControlled},
    controller::Error,
    prelude::*,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

const FINALIZER: &str = "example.com/cleanup";
const SECRET_VERSION: &str = "example.com/secret-version";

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
    let client = manager.client();
    manager.add(
        manager
            .controller::<WebApp>()
            .if_missing(IfMissing::Wait)
            // Unlike `owns`, this also hears when someone else's Deployment gives up the name.
            .references::<Deployment>(|app| vec![ObjectKey::of(app)])
            .references::<SecretMeta>(|app| Vec::from_iter(secret_key(app)))
            .reconcile(move |app, _cx| reconcile(app, client.clone())),
    )?;
    Ok(manager.run().await?)
}

fn secret_key(app: &WebApp) -> Option<ObjectKey> {
    Some(ObjectKey::of(app).sibling(app.spec.secret_name.as_deref().filter(|it| !it.is_empty())?))
}

async fn reconcile(app: Arc<WebApp>, client: Client) -> Result<Action, Error> {
    let key = ObjectKey::of(&app);
    let app = match client.finalizer(&app, FINALIZER).await? {
        Lifecycle::Live(app) => app,
        Lifecycle::Deleting(cleanup) => {
            let orphans = cleanup.object().finalizers().iter().any(|it| it == "orphan");
            let deployment = client.get::<Deployment>(&key).await?;
            if let Some(ours) = deployment.filter(|it| !orphans && it.is_controlled_by(&app)) {
                // Only as it was read: the cache may not show yet that it has been orphaned.
                let same =
                    Preconditions { uid: ours.uid(), resource_version: ours.resource_version() };
                let params = DeleteParams::background().preconditions(same);
                client.delete_with::<Deployment>(&key, &params).await?;
            }
            cleanup.finish().await?;
            return Ok(Action::done());
        }
        Lifecycle::Released => return Ok(Action::done()),
    };

    let secret = match secret_key(&app) {
        // No Secret can have such a name, and the client refuses to ask for it.
        Some(key) if key.name().starts_with('.') || key.name().contains('/') => Some(None),
        Some(key) => Some(client.get::<SecretMeta>(&key).await?),
        None => None,
    };
    let version = secret.iter().flatten().find_map(|secret| secret.resource_version());
    let replicas = i32::try_from(app.spec.replicas).map_err(Error::terminal)?;
    let mut new = new_deployment(&app)?;
    new.set_controller(&*app)?;
    let deployment = client.create_or_update(new, |deployment| {
        let spec = &mut deployment.spec;
        spec.replicas = Some(replicas);
        let containers = &mut spec.template.spec.get_or_insert_default().containers;
        let ours = containers.iter().position(|it| it.name == "app").unwrap_or(0);
        if let Some(container) = containers.get_mut(ours) {
            container.image = Some(app.spec.image.clone());
        }
        let annotations = &mut spec.template.metadata.get_or_insert_default().annotations;
        match version.clone() {
            Some(it) => annotations.get_or_insert_default().insert(SECRET_VERSION.into(), it),
            None => annotations.as_mut().and_then(|all| all.remove(SECRET_VERSION)),
        };
        deployment.check_controller(&app)
    });
    let deployment = deployment.await.map_err(|error| {
        let is_taken = matches!(error, AlreadyControlled { .. } | NotControlled { .. });
        if is_taken || error.is_invalid() { Error::terminal(error) } else { error.into() }
    })?;
    if deployment.was_created() {
        client.recorder().normal(&app, "Created", format!("Created the Deployment {key}"));
    }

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

/// The parts that are set only once. The selector uses the UID, since a name can be too long for a label.
fn new_deployment(app: &WebApp) -> serde_json::Result<Deployment> {
    let labels = json!({"example.com/webapp": app.uid()});
    serde_json::from_value(json!({
        "metadata": {"namespace": app.namespace(), "name": app.name_any()},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "app"}]}},
        },
    }))
}

//! An operator that keeps a Deployment and a Service for each `WebApp`, and rolls the Deployment when
//! its Secret changes.
//!
//! ```sh
//! webapp() { cargo run --example webapp --features operator -- "$@"; }
//! webapp --print-crd | kubectl apply --server-side -f -
//! webapp --leader-elect --probe-addr 127.0.0.1:8081
//! webapp --leader-elect manifests --namespace webapp --image example.com/webapp:1
//! ```

use std::{process::ExitCode, sync::Arc};

use k8s_openapi::{
    api::{
        apps::v1::Deployment,
        core::v1::{Secret, Service},
    },
    apimachinery::pkg::apis::meta::v1::Condition,
};
use kube::{CustomResource, KubeSchema, core::PartialObjectMeta};
use kubeloop::{controller::Error, manager::Call, operator::Operator, prelude::*};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{from_value, json};

/// Only a Secret's version matters, so its data never reaches this process.
type SecretMeta = PartialObjectMeta<Secret>;

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "WebApp", namespaced)]
#[kube(status = "WebAppStatus")]
#[serde(rename_all = "camelCase")]
pub(crate) struct WebAppSpec {
    image: String,
    replicas: u32,
    secret_name: Option<String>,
    expose: Option<bool>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct WebAppStatus {
    observed_generation: Option<i64>,
    // Otherwise the list is atomic, and two appliers overwrite each other's conditions.
    #[serde(default)]
    #[x_kube(merge_strategy = ListMerge::Map(vec!["type".into()]))]
    conditions: Vec<Condition>,
}

#[tokio::main]
async fn main() -> ExitCode {
    operator().main().await
}

pub(crate) fn operator() -> Operator {
    let operator = Operator::new("webapp", |manager| {
        let webapps = manager
            .controller::<WebApp>()
            .calls::<WebApp>([Call::Finalizer, Call::ModifyStatus, Call::RecordEvent])
            .reads::<SecretMeta>()
            .manages::<Deployment>()
            .manages::<Service>();
        Ok(manager.add(webapps.reconcile_with(reconcile))?)
    });
    operator.about("Keeps a Deployment and a Service for each WebApp").crd::<WebApp>()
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

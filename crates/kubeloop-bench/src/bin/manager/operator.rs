//! The operator on kubeloop, written as the `webapp` example is.

use std::sync::Arc;

use k8s_openapi::api::apps::v1::Deployment;
use kubeloop::{cache::Config, controller::Error, prelude::*};
use kubeloop_harness::{
    probe::operator::{SecretMeta, count_reconcile, new_deployment, set_spec},
    webapps::{FINALIZER, WebApp},
};

pub(super) fn start(kube: kube_client::Client, namespace: String) -> anyhow::Result<()> {
    let scope = Config::new().namespace(&namespace);
    let manager = Manager::builder("webapp", kube).cache(|cache| cache.defaults(scope)).build()?;
    let webapps = manager.controller::<WebApp>().reads::<SecretMeta>().manages::<Deployment>();
    manager.add(webapps.reconcile_with(reconcile))?;
    super::start(&manager);
    Ok(())
}

fn secret_key(app: &WebApp) -> Option<ObjectKey> {
    Some(ObjectKey::of(app).sibling(app.spec.secret_name.as_deref()?))
}

async fn reconcile(app: Arc<WebApp>, client: Client) -> Result<Action, Error> {
    count_reconcile();
    // The benchmark deletes nothing.
    let Lifecycle::Live(app) = client.finalizer(&app, FINALIZER).await? else {
        return Ok(Action::done());
    };

    let secret = match secret_key(&app) {
        Some(key) => Some(client.get::<SecretMeta>(&key).await?),
        None => None,
    };
    let version = secret.iter().flatten().find_map(|secret| secret.resource_version());
    let (children, mut deployment) = (client.children(&app), new_deployment(&app));
    set_spec(&mut deployment, &app, version);
    if children.apply(deployment).await?.was_created() {
        let note = format!("Created the Deployment {}", app.name_any());
        client.recorder().normal(&app, "Created", note);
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

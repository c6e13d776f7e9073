//! The work of the `webapp` example, in a process of its own. `go/operator.go` does the same.
//!
//! The suite's driver gives it the work, and asks for its figures with a line of input.

use std::{
    io,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use anyhow::Result;
use k8s_openapi::{
    api::{
        apps::v1::{Deployment, DeploymentSpec},
        core::v1::{Container, PodSpec, PodTemplateSpec, Secret},
    },
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kube_client::Client;
use kube_core::{ObjectMeta, PartialObjectMeta, ResourceExt};

use super::{Figures, figures};
use crate::{
    connect, process,
    webapps::{SECRET_VERSION, WebApp},
};

/// All that an operator reads of a Secret.
pub type SecretMeta = PartialObjectMeta<Secret>;

static RECONCILES: AtomicU64 = AtomicU64::new(0);
static REQUESTS: AtomicU64 = AtomicU64::new(0);

/// Reconciles the WebApps of one namespace, and prints its figures for each line of input
#[derive(Debug, clap::Args)]
pub struct Args {
    #[arg(long)]
    namespace: String,
}

/// Runs the operator that `start` starts on a namespace, until the input ends.
pub async fn measure(
    args: Args,
    start: impl FnOnce(Client, String) -> Result<()>,
) -> Result<Figures> {
    let client = connect::counting(|| _ = REQUESTS.fetch_add(1, Relaxed)).await?;
    start(client, args.namespace)?;
    let answers = tokio::task::spawn_blocking(|| {
        for line in io::stdin().lines() {
            line?;
            println!("{}", serde_json::to_string(&used()?)?);
        }
        used()
    });
    answers.await?
}

/// Since the process began.
fn used() -> Result<Figures> {
    Ok(figures([
        ("reconciles", RECONCILES.load(Relaxed) as f64),
        ("requests", REQUESTS.load(Relaxed) as f64),
        ("cpu", process::cpu()?.as_secs_f64()),
        ("peak", process::peak_rss()? as f64),
    ]))
}

/// Every reconcile calls this.
pub fn count_reconcile() {
    RECONCILES.fetch_add(1, Relaxed);
}

/// The parts that are set only once, but for the owner.
pub fn new_deployment(app: &WebApp) -> Deployment {
    let labels = Some([("example.com/webapp".into(), app.uid().unwrap_or_default())].into());
    let containers = vec![Container { name: "app".into(), ..Default::default() }];
    Deployment {
        metadata: ObjectMeta {
            namespace: app.namespace(),
            name: Some(app.name_any()),
            ..Default::default()
        },
        spec: DeploymentSpec {
            selector: LabelSelector { match_labels: labels.clone(), ..Default::default() },
            template: PodTemplateSpec {
                metadata: Some(ObjectMeta { labels, ..Default::default() }),
                spec: Some(PodSpec { containers, ..Default::default() }),
            },
            ..Default::default()
        },
        status: None,
    }
}

/// The parts that follow the WebApp and its Secret.
pub fn set_spec(deployment: &mut Deployment, app: &WebApp, secret_version: Option<String>) {
    let spec = &mut deployment.spec;
    spec.replicas = Some(app.spec.replicas);
    if let Some(container) = spec.template.spec.get_or_insert_default().containers.first_mut() {
        container.image = Some(app.spec.image.clone());
    }
    let annotations = &mut spec.template.metadata.get_or_insert_default().annotations;
    match secret_version {
        Some(it) => annotations.get_or_insert_default().insert(SECRET_VERSION.into(), it),
        None => annotations.as_mut().and_then(|all| all.remove(SECRET_VERSION)),
    };
}

//! One operator's WebApps, in a namespace of their own, and the check of what it has made of them.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Namespace, Secret},
    events::v1::Event,
};
use kube_client::{
    Api, Client, ResourceExt,
    api::{ListParams, Patch, PatchParams, PostParams},
};
use kube_core::{ObjectMeta, PartialObjectMeta};
use kubeloop_harness::webapps::{FINALIZER, SECRET_VERSION, WebApp, WebAppSpec};
use serde_json::json;

use crate::data::CONCURRENT_WRITES;

const WEBAPPS_PER_SECRET: usize = 100;
const IMAGES: [&str; 2] = ["registry.example.com/app:1.0", "registry.example.com/app:1.1"];
/// The label that says which round's share a WebApp is in.
const ROUND: &str = "round";

pub(super) struct Work {
    pub(super) namespace: String,
    pub(super) objects: usize,
    pub(super) rounds: usize,
    client: Client,
    apps: Api<WebApp>,
    /// The version of each Secret, by its name.
    secrets: HashMap<String, Option<String>>,
}

impl Work {
    /// Creates the namespace and the Secrets.
    pub(super) async fn prepare(client: Client, objects: usize, rounds: usize) -> Result<Self> {
        ensure!(objects >= rounds, "each round needs a WebApp; raise --webapps");
        let params = &PostParams::default();
        let metadata = ObjectMeta { generate_name: Some("webapps-".into()), ..Default::default() };
        let namespace = Namespace { metadata, ..Default::default() };
        let namespace = Api::all(client.clone()).create(params, &namespace).await?.name_any();

        let (api, mut secrets) = (Api::namespaced(client.clone(), &namespace), HashMap::new());
        for name in (0..objects).step_by(WEBAPPS_PER_SECRET).map(secret_name) {
            let metadata = ObjectMeta { name: Some(name.clone()), ..Default::default() };
            let secret = api.create(params, &Secret { metadata, ..Default::default() }).await?;
            secrets.insert(name, secret.resource_version());
        }
        let apps = Api::namespaced(client.clone(), &namespace);
        Ok(Self { namespace, objects, rounds, client, apps, secrets })
    }

    /// Creates one round's share, and returns its size.
    pub(super) async fn create(&self, round: usize) -> Result<usize> {
        self.each(round, async |n, name| {
            let secret_name = Some(secret_name(n));
            let spec = WebAppSpec { image: IMAGES[0].into(), replicas: 2, secret_name };
            let mut app = WebApp::new(&name, spec);
            app.labels_mut().insert(ROUND.into(), round.to_string());
            self.apps.create(&PostParams::default(), &app).await
        })
        .await
    }

    /// Gives one round's share another image, and returns its size.
    pub(super) async fn edit(&self, round: usize) -> Result<usize> {
        let patch = Patch::Merge(json!({ "spec": { "image": IMAGES[1] } }));
        let params = PatchParams::default();
        self.each(round, async |_, name| self.apps.patch(&name, &params, &patch).await).await
    }

    async fn each(
        &self,
        round: usize,
        write: impl AsyncFn(usize, String) -> kube_client::Result<WebApp>,
    ) -> Result<usize> {
        let share = (round..self.objects).step_by(self.rounds);
        let writes = stream::iter(share.clone()).map(|n| write(n, format!("app-{n:05}")));
        writes.buffer_unordered(CONCURRENT_WRITES).map_ok(drop).try_collect::<()>().await?;
        Ok(share.len())
    }

    /// Whether one round's share has its status, which a reconcile writes last.
    pub(super) async fn is_done(&self, round: usize) -> Result<bool> {
        let share = ListParams::default().labels(&format!("{ROUND}={round}"));
        Ok(self.apps.list(&share).await?.iter().all(has_status))
    }

    /// Fails unless every WebApp has its finalizer, its status, its Deployment and its Event.
    pub(super) async fn check(&self) -> Result<()> {
        let Self { client, namespace, objects, .. } = self;
        let deployments = Api::<Deployment>::namespaced(client.clone(), namespace);
        let events = Api::<PartialObjectMeta<Event>>::namespaced(client.clone(), namespace);
        let all = &ListParams::default();
        let (apps, deployments, events) =
            tokio::try_join!(self.apps.list(all), deployments.list(all), events.list(all))?;

        // Both lists are in the order of their names.
        let pairs = apps.iter().zip(&deployments);
        let right = pairs.filter(|(app, it)| self.is_reconciled(app, it) == Some(true)).count();
        ensure!(right == *objects, "only {right} of {objects} WebApps are as they should be");
        let events = events.items.len();
        ensure!(events >= *objects, "there are only {events} Events for {objects} WebApps");
        Ok(())
    }

    fn is_reconciled(&self, app: &WebApp, deployment: &Deployment) -> Option<bool> {
        let template = &deployment.spec.template;
        let version = template.metadata.as_ref()?.annotations.as_ref()?.get(SECRET_VERSION);
        Some(
            app.finalizers().iter().any(|it| it == FINALIZER)
                && has_status(app)
                && deployment.owner_references().first()?.uid == app.uid()?
                && deployment.spec.replicas == Some(app.spec.replicas)
                && *template.spec.as_ref()?.containers.first()?.image.as_ref()? == app.spec.image
                && version == self.secrets.get(app.spec.secret_name.as_ref()?)?.as_ref(),
        )
    }
}

fn has_status(app: &WebApp) -> bool {
    app.status.as_ref().is_some_and(|status| {
        status.observed_generation == app.metadata.generation
            && status.conditions.iter().any(|it| it.type_ == "Reconciled" && it.status == "True")
    })
}

fn secret_name(n: usize) -> String {
    format!("secret-{}", n / WEBAPPS_PER_SECRET)
}

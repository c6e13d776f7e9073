//! Tracked reads and children.

mod bad_input;
mod chaos;
mod children;
mod counts;
mod cron_job;
mod primary;
mod pruning;
mod reads;

use std::sync::Arc;

use k8s_openapi::api::{core::v1::ConfigMap, events::v1::Event};
use kube_client::api::{Patch as KubePatch, PatchParams};
use kubeloop::{controller::Error, manager::ControllerBuilder, prelude::*};
use kubeloop_envtest::proxy::{Select, Verb};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{
    manager::{Rig, Running},
    support::*,
};

/// The annotation and the finalizer of the controller that [`Operator`] runs.
const RECORD: &str = "children.kubeloop/test.widget";

/// A controller of Widgets in a namespace of its own, whose reconciles are logged.
struct Operator {
    rig: Rig,
    runs: Arc<Mutex<Vec<Run>>>,
}

/// The name of a reconcile's object, and its error if it failed.
type Run = (String, Option<String>);

impl Operator {
    async fn new() -> Self {
        WidgetKind::shared().await;
        Self { rig: Rig::new().await, runs: Arc::default() }
    }

    fn start<F, Fut>(
        &self,
        declare: impl FnOnce(ControllerBuilder<Widget>) -> ControllerBuilder<Widget>,
        reconcile: F,
    ) -> Running
    where
        F: Fn(Arc<Widget>, Client) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<(), Error>> + Send,
    {
        self.start_with(self.rig.builder().build().unwrap(), declare, reconcile)
    }

    fn start_with<F, Fut>(
        &self,
        manager: Manager,
        declare: impl FnOnce(ControllerBuilder<Widget>) -> ControllerBuilder<Widget>,
        reconcile: F,
    ) -> Running
    where
        F: Fn(Arc<Widget>, Client) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<(), Error>> + Send,
    {
        let (runs, reconcile) = (self.runs.clone(), Arc::new(reconcile));
        let controller = declare(manager.controller()).reconcile_with(move |widget, client| {
            let (runs, reconcile) = (runs.clone(), reconcile.clone());
            async move {
                let name = widget.name_any();
                let result = reconcile(widget, client).await;
                runs.lock().push((name, result.as_ref().err().map(Error::to_string)));
                result.map(|()| Action::done())
            }
        });
        manager.add(controller).unwrap();
        Running::new(&manager)
    }

    async fn put(&self, name: &str, size: i64) {
        WidgetKind::typed().put(&self.rig.env, name, size).await;
    }

    async fn widget(&self, name: &str) -> Option<Widget> {
        self.rig.env.api().get_opt(name).await.unwrap()
    }

    async fn edit_widget(&self, name: &str, patch: Value) {
        let api = WidgetKind::typed().api(&self.rig.env);
        api.patch(name, &PatchParams::default(), &KubePatch::Merge(patch)).await.unwrap();
    }

    async fn map(&self, name: &str) -> Option<ConfigMap> {
        self.rig.env.api().get_opt(name).await.unwrap()
    }

    async fn edit_map(&self, name: &str, patch: Value) -> ConfigMap {
        let api = self.rig.env.api();
        api.patch(name, &PatchParams::default(), &KubePatch::Merge(patch)).await.unwrap()
    }

    async fn expect_map(&self, name: &str, value: Option<&str>) {
        let read = async || json!(self.map(name).await)["data"]["value"].clone();
        eventually_eq(&format!("the ConfigMap {name}"), json!(value), read).await;
    }

    /// Waits for a reconcile of `name`, and takes the names of all so far.
    async fn ran(&self, name: &str) -> Vec<String> {
        let has_run = async || self.runs.lock().iter().any(|(it, _)| it == name);
        eventually(&format!("a reconcile of {name}"), has_run).await;
        self.runs.lock().drain(..).map(|(name, _)| name).collect()
    }

    /// Waits for a reconcile of `name` that fails with `part` in its error, and returns that.
    async fn failed(&self, name: &str, part: &str) -> String {
        let find = async || {
            let runs = self.runs.lock();
            let mut errors = runs.iter().filter(|it| it.0 == name).filter_map(|it| it.1.clone());
            errors.find(|error| error.contains(part))
        };
        eventually_some(&format!("{name} to fail with {part:?}"), find).await
    }

    /// Waits for a Warning Event about `name`, and returns its note.
    async fn warning(&self, name: &str, reason: &str) -> String {
        let is_it = |event: &Event| {
            (event.type_.as_deref(), event.reason.as_deref()) == (Some("Warning"), Some(reason))
                && event.regarding.as_ref().is_some_and(|it| it.name.as_deref() == Some(name))
        };
        let find = async || self.events().await.into_iter().find(is_it)?.note;
        eventually_some(&format!("the Event {reason} for {name}"), find).await
    }

    async fn events(&self) -> Vec<Event> {
        self.rig.env.api().list(&Default::default()).await.unwrap().items
    }

    /// The requests for objects since the last call, watches apart, as `PATCH configmaps/a`.
    fn requests(&self) -> Vec<String> {
        let select = Select::all().when(|it| it.verb() != Verb::Watch && it.resource().is_some());
        let describe = |it: &kubeloop_envtest::proxy::Request| {
            let parts = [it.resource(), it.name(), it.subresource()];
            format!("{} {}", it.method(), Vec::from_iter(parts.into_iter().flatten()).join("/"))
        };
        let requests = self.rig.proxy.requests(&select).iter().map(describe).collect();
        self.rig.proxy.clear_requests();
        requests
    }
}

fn object<T: serde::de::DeserializeOwned>(json: Value) -> T {
    serde_json::from_value(json).unwrap()
}

fn deployment(name: &str, app: &str, image: &str) -> k8s_openapi::api::apps::v1::Deployment {
    let resources = json!({"requests": {"cpu": "0.5"}});
    object(json!({
        "metadata": {"name": name},
        "spec": {
            "selector": {"matchLabels": {"app": app}},
            "template": {
                "metadata": {"labels": {"app": app}},
                "spec": {"containers": [{"name": "app", "image": image, "resources": resources}]},
            },
        },
    }))
}

/// Keeps one ConfigMap of the Widget's name, which holds its size.
async fn one_map(widget: Arc<Widget>, client: Client) -> Result<(), Error> {
    let children = client.children(&widget);
    children.apply(config_map(&widget.name_any(), &widget.spec.size.to_string())).await?;
    children.prune().await?;
    Ok(())
}

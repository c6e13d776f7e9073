//! The operator on kube-runtime. It caches what it reads and ignores its own status writes, which
//! takes an unstable feature; a plain `Controller` would ask the server in every reconcile.

use std::{sync::Arc, time::Duration};

use futures::{Stream, StreamExt};
use k8s_openapi::{
    NamespaceResourceScope,
    api::apps::v1::Deployment,
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
    jiff::Timestamp,
};
use kube_client::{
    Api, Client, Error, Resource, ResourceExt,
    api::{Patch, PatchParams, PostParams},
};
use kube_runtime::{
    Controller, Predicate, WatchStreamExt,
    controller::{Action, Config},
    events::{Event, EventType, Recorder},
    finalizer, predicates,
    reflector::{self, ObjectRef, Store},
    watcher,
};
use kubeloop_harness::{
    probe::operator::{SecretMeta, count_reconcile, new_deployment, set_spec},
    webapps::{FINALIZER, WebApp, WebAppStatus},
};
use serde::de::DeserializeOwned;
use serde_json::json;

struct Context {
    namespace: String,
    app_api: Api<WebApp>,
    deployment_api: Api<Deployment>,
    deployments: Store<Deployment>,
    secrets: Store<SecretMeta>,
    recorder: Recorder,
}

pub(super) async fn run(client: Client, namespace: String) {
    let (apps, app_changes) = cached::<WebApp>(&client, &namespace);
    let (deployments, deployment_changes) = cached(&client, &namespace);
    let (secrets, secret_changes) = cached(&client, &namespace);
    let context = Context {
        app_api: Api::namespaced(client.clone(), &namespace),
        deployment_api: Api::namespaced(client.clone(), &namespace),
        recorder: Recorder::new(client, "webapp".into()),
        namespace,
        deployments,
        secrets,
    };
    let changed = predicates::generation.combine(predicates::finalizers);
    Controller::for_stream(app_changes.predicate_filter(changed, Default::default()), apps.clone())
        .owns_stream(deployment_changes)
        .watches_stream(secret_changes, move |secret| {
            let users = apps.state().into_iter();
            let users = users.filter(move |app| app.spec.secret_name == secret.metadata.name);
            users.map(|app| ObjectRef::from_obj(&*app))
        })
        .with_config(Config::default().concurrency(16))
        .run(reconcile, |_, _, _| Action::requeue(Duration::from_millis(100)), Arc::new(context))
        .count()
        .await;
}

fn cached<T>(
    client: &Client,
    namespace: &str,
) -> (Store<T>, impl Stream<Item = watcher::Result<T>> + Send + use<T>)
where
    T: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
    T: Clone + std::fmt::Debug + DeserializeOwned + Send + Sync + 'static,
{
    let (store, writer) = reflector::store();
    let api = Api::<T>::namespaced(client.clone(), namespace);
    let events = watcher(api, watcher::Config::default().streaming_lists());
    let events = events.modify(|object| object.meta_mut().managed_fields = None);
    (store, events.default_backoff().reflect(writer).touched_objects())
}

async fn reconcile(app: Arc<WebApp>, cx: Arc<Context>) -> Result<Action, finalizer::Error<Error>> {
    count_reconcile();
    let work = |event| async {
        match event {
            finalizer::Event::Apply(app) => apply(&app, &cx).await,
            // The benchmark deletes nothing.
            finalizer::Event::Cleanup(_) => Ok(Action::await_change()),
        }
    };
    finalizer(&cx.app_api, FINALIZER, app, work).await
}

async fn apply(app: &WebApp, cx: &Context) -> Result<Action, Error> {
    cx.secrets.wait_until_ready().await.map_err(|error| Error::Service(error.into()))?;
    cx.deployments.wait_until_ready().await.map_err(|error| Error::Service(error.into()))?;
    let secret = app.spec.secret_name.as_deref();
    let secret = secret.map(|name| cx.secrets.get(&ObjectRef::new(name).within(&cx.namespace)));
    keep_deployment(app, secret.iter().flatten().find_map(|it| it.resource_version()), cx).await?;

    let (holds, reason) = match secret {
        Some(None) => ("False", "SecretMissing"),
        _ => ("True", "DeploymentUpToDate"),
    };
    let same = app.status.iter().flat_map(|it| &it.conditions).find(|it| it.status == holds);
    let since = same.map_or_else(|| Time(Timestamp::now()), |it| it.last_transition_time.clone());
    let reconciled = Condition {
        type_: "Reconciled".into(),
        status: holds.into(),
        reason: reason.into(),
        message: String::new(),
        observed_generation: app.metadata.generation,
        last_transition_time: since,
    };
    let status =
        WebAppStatus { observed_generation: app.metadata.generation, conditions: vec![reconciled] };
    if app.status.as_ref() != Some(&status) {
        let patch = Patch::Merge(json!({ "status": status }));
        cx.app_api.patch_status(&app.name_any(), &PatchParams::default(), &patch).await?;
    }
    Ok(Action::await_change())
}

async fn keep_deployment(app: &WebApp, version: Option<String>, cx: &Context) -> Result<(), Error> {
    let name = app.name_any();
    let Some(old) = cx.deployments.get(&ObjectRef::new(&name).within(&cx.namespace)) else {
        let mut new = new_deployment(app);
        new.owner_references_mut().extend(app.controller_owner_ref(&()));
        set_spec(&mut new, app, version);
        cx.deployment_api.create(&PostParams::default(), &new).await?;
        let event = Event {
            type_: EventType::Normal,
            reason: "Created".into(),
            note: Some(format!("Created the Deployment {name}")),
            action: "Created".into(),
            secondary: None,
        };
        return cx.recorder.publish(&event, &app.object_ref(&())).await;
    };
    let controller = old.owner_references().iter().find(|it| it.controller == Some(true));
    if controller.map(|it| &it.uid) != app.metadata.uid.as_ref() {
        return Err(Error::Service("the Deployment is someone else's".into()));
    }
    let mut new = Deployment::clone(&old);
    set_spec(&mut new, app, version);
    if new.spec != old.spec {
        cx.deployment_api.replace(&name, &PostParams::default(), &new).await?;
    }
    Ok(())
}

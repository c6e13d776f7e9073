//! Runs one controller, on a cache of its own, for each CRD labelled `example.com/managed=true`.
//! Each marks the objects of its kind with the annotation `example.com/seen`.
//!
//! ```sh
//! cargo run --example crd_engine
//! kubectl label crd widgets.example.com example.com/managed=true
//! ```

#[expect(dead_code, reason = "the manager handles signals")]
mod support;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition as Crd;
use kubeloop::{
    cache::Config,
    controller::{Controller, Error},
    informer::Scope,
    manager::Caching,
    prelude::*,
    source::Metadata,
};
use serde_json::json;

const SEEN: &str = "example.com/seen";

/// The kind that each CRD's controller was started for.
type Started = Mutex<HashMap<String, GroupVersionKind>>;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    support::init_logging();
    let managed = Config::new().scope(Scope::new().labels("example.com/managed=true".parse()?));
    let manager = Manager::builder("crd-engine", kube::Client::try_default().await?)
        .cache(|cache| cache.kind::<Crd>(managed))
        .build()?;

    let (handle, started) = (manager.clone(), Arc::new(Started::default()));
    // The engine runs on the leader, so what drives it must too, even with sharding.
    let crds = manager.controller::<Crd>().unsharded();
    manager.add(crds.reconcile_key(move |key, _| follow(key, handle.clone(), started.clone())))?;
    Ok(manager.run().await?)
}

/// Starts, stops or restarts the controller for one CRD.
async fn follow(key: ObjectKey, manager: Manager, started: Arc<Started>) -> Result<Action, Error> {
    let (name, engine) = (key.name(), manager.engine());
    let wanted = manager.cache().get::<Crd>(&key).await?.and_then(|crd| served_kind(&crd));
    let current = started.lock().unwrap().get(name).cloned();
    if wanted == current {
        return Ok(Action::done());
    }
    if current.is_some() {
        engine.stop(name).await;
        started.lock().unwrap().remove(name);
        support::print(json!({"event": "stopped", "crd": name}))?;
    }
    if let Some(gvk) = wanted {
        // Discovery lists a kind a moment after its CRD is established.
        if manager.cache().resolve(&gvk).await.is_err_and(|error| error.is_not_served()) {
            return Ok(Action::requeue());
        }
        engine
            .start(name, Caching::Private, |view| annotator(view, KindOf::dynamic(gvk.clone())))?;
        started.lock().unwrap().insert(name.into(), gvk);
        support::print(json!({"event": "started", "crd": name}))?;
    }
    Ok(Action::done())
}

/// A version that an established CRD serves: the stored one, if it can be.
fn served_kind(crd: &Crd) -> Option<GroupVersionKind> {
    let conditions = crd.status.as_ref()?.conditions.as_ref()?;
    conditions.iter().find(|it| it.type_ == "Established" && it.status == "True")?;
    let version = crd.spec.versions.iter().filter(|it| it.served).max_by_key(|it| it.storage)?;
    Some(GroupVersionKind::gvk(&crd.spec.group, &version.name, &crd.spec.names.kind))
}

fn annotator(manager: &Manager, kind: KindOf<Metadata>) -> Controller<ObjectKey> {
    let objects = manager.client().of(&kind);
    manager.controller_for(kind).if_missing(IfMissing::Wait).reconcile(move |object, _| {
        let objects = objects.clone();
        async move {
            if object.annotations().get(SEEN).is_none_or(|seen| seen != "true") {
                let patch = Patch::merge(json!({"metadata": {"annotations": {SEEN: "true"}}}));
                objects.patch(&ObjectKey::of(&*object), patch).await?;
            }
            Ok(Action::done())
        }
    })
}

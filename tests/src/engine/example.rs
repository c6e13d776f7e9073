use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube_client::{Api, ResourceExt, api::Patch};
use kubeloop_envtest::proxy::{Fault, Select};
use serde_json::{Value, json};

use super::until_open_watches;
use crate::{
    manager::Rig,
    support::{Example, WidgetKind, eventually, shared_plane},
};

#[tokio::test]
async fn crd_engine_follows_labels_versions_and_deletions() {
    let (rig, widgets, unmanaged) = (Rig::new().await, WidgetKind::fresh(), WidgetKind::fresh());
    let (env, name) = (&rig.env, widgets.crd_name());
    let mut example = Example::start("crd_engine", rig.proxy.kubeconfig(), &[]);
    let event = |event| json!({"event": event, "crd": name});
    let crds = Api::<CustomResourceDefinition>::all(env.client.clone());
    let patch = async |patch: Value| {
        crds.patch(&name, &Default::default(), &Patch::Merge(patch)).await.unwrap();
    };
    let label = async |value: Value| {
        patch(json!({"metadata": {"labels": {"example.com/managed": value}}})).await;
    };
    let is_seen = async |kind: &WidgetKind, name| {
        let object = kind.api(env).get(name).await.unwrap();
        object.annotations().get("example.com/seen").is_some_and(|seen| seen == "true")
    };
    let watches = Select::all().group(&widgets.group);

    unmanaged.install(shared_plane()).await;
    unmanaged.put(env, "ignored", 1).await;
    let mut crd = widgets.crd();
    crd.labels_mut().insert("example.com/managed".into(), "true".into());
    shared_plane().install_crds([crd]).await.unwrap();
    assert_eq!(example.next().await, event("started"));
    widgets.put(env, "first", 1).await;
    eventually("the annotation", async || is_seen(&widgets, "first").await).await;

    label(Value::Null).await;
    assert_eq!(example.next().await, event("stopped"));
    until_open_watches(&rig, &watches, 0).await;
    widgets.put(env, "second", 1).await;
    label(json!("true")).await;
    assert_eq!(example.next().await, event("started"));
    eventually("the annotation", async || is_seen(&widgets, "second").await).await;
    assert_eq!(rig.proxy.requests(&Select::writes()).len(), 2);

    let mut versions = [0, 1].map(|_| widgets.crd().spec.versions.remove(0));
    (versions[0].storage, versions[1].name) = (false, "v2".into());
    patch(json!({"spec": {"versions": versions}})).await;
    assert_eq!([example.next().await, example.next().await], [event("stopped"), event("started")]);
    until_open_watches(&rig, &watches.clone().when(|it| it.path().contains("/v2/")), 1).await;

    widgets.uninstall(shared_plane()).await;
    assert_eq!(example.next().await, event("stopped"));
    until_open_watches(&rig, &watches, 0).await;
    assert!(!is_seen(&unmanaged, "ignored").await);

    // It exits cleanly even in the middle of a patch that is never answered.
    let _silence = rig.proxy.inject(&Select::writes(), Fault::silence());
    let managed = Patch::Merge(json!({"metadata": {"labels": {"example.com/managed": "true"}}}));
    crds.patch(&unmanaged.crd_name(), &Default::default(), &managed).await.unwrap();
    let patches = Select::writes().group(&unmanaged.group);
    eventually("the patch", async || !rig.proxy.requests(&patches).is_empty()).await;
    example.terminate().await;
}

//! Kinds that come back changed or store nothing, and the meanings of 404.

use k8s_openapi::api::{
    authorization::v1::SubjectAccessReview,
    core::v1::{Binding, Namespace},
};
use kube_client::Api;
use kube_core::DynamicObject;
use kubeloop::client::{Lifecycle, Objects};
use kubeloop_envtest::proxy::Failure;

use super::*;
use crate::informer::quick;

fn touch() -> Patch {
    Patch::merge(json!({ "spec": { "size": 2 } }))
}

/// A client that has used the kind, and so has its present form in mind.
async fn acquainted(rig: &Rig, kind: &WidgetKind) -> Objects<DynamicObject> {
    let client = Client::builder("old", rig.env.client.clone()).build().unwrap();
    let widgets = client.of(&KindOf::dynamic(kind.gvk()));
    assert_eq!(widgets.get(&rig.key("w")).await.unwrap(), None);
    widgets
}

#[tokio::test(flavor = "multi_thread")]
async fn a_kind_that_comes_back_cluster_scoped_is_written_at_once() {
    let (rig, kind) = (Rig::new().await, WidgetKind::fresh());
    kind.install(shared_plane()).await;
    let (first, second) = (acquainted(&rig, &kind).await, acquainted(&rig, &kind).await);
    let watched = rig.client.of(&KindOf::<DynamicObject>::dynamic(kind.gvk()));
    let informer = rig.cache.informer(&KindOf::<DynamicObject>::dynamic(kind.gvk())).await.unwrap();
    informer.wait_synced(PATIENCE).await.unwrap();
    let _hold = rig.hold();

    kind.uninstall(shared_plane()).await;
    kind.install_with(|spec| spec["scope"] = "Cluster".into()).await;
    let widget = DynamicObject::new("w", &kind.resource());
    let api = Api::all_with(rig.env.client.clone(), &kind.resource());
    api.create(&Default::default(), &widget).await.unwrap();

    first.patch(&ObjectKey::cluster("w"), touch()).await.unwrap();
    second.patch(&rig.key("w"), touch()).await.unwrap();
    assert!(watched.get(&ObjectKey::cluster("w")).await.unwrap().is_some());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_kind_that_comes_back_namespaced_is_listed_in_one_namespace_only() {
    let (rig, other, kind) = (Rig::new().await, Env::new().await, WidgetKind::fresh());
    kind.install_with(|spec| spec["scope"] = "Cluster".into()).await;
    let (lister, getter) = (acquainted(&rig, &kind).await, acquainted(&rig, &kind).await);
    kind.uninstall(shared_plane()).await;
    kind.install(shared_plane()).await;
    kind.put(&rig.env, "w", 1).await;
    kind.put(&other, "far", 1).await;

    assert_eq!(lister.list(&rig.all()).await.unwrap().len(), 1);
    assert!(getter.get(&rig.key("w")).await.unwrap().is_some());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_watch_that_was_emptied_with_its_kind_is_not_believed_until_it_lists_again() {
    let (rig, kind) = (Rig::new().await, WidgetKind::fresh());
    kind.install(shared_plane()).await;
    kind.put(&rig.env, "w", 1).await;
    let cache =
        InformerCache::builder(rig.proxy.client()).defaults(Config::new().settings(quick()));
    let (cache, dynamic) = (cache.build().unwrap(), KindOf::<DynamicObject>::dynamic(kind.gvk()));
    let informer = cache.informer(&dynamic).await.unwrap();
    informer.wait_synced(PATIENCE).await.unwrap();
    kind.uninstall(shared_plane()).await;
    eventually("the store's end", async || informer.status().applied_version().is_none()).await;

    let busy = rig.proxy.inject(&Select::lists(), Fault::fail(Failure::new(429)));
    kind.install(shared_plane()).await;
    kind.put(&rig.env, "w", 1).await;
    eventually_eq("the failure", Some(429), async || informer.status().failure()?.code()).await;
    let client = Client::builder("rig", rig.env.client.clone()).cache(cache.clone());
    let (client, key) = (client.build().unwrap(), rig.key("w"));
    assert!(client.of(&dynamic).get(&key).await.unwrap().is_some());
    assert!(client.get_from(&informer, &key).await.unwrap().is_some());
    assert_eq!(client.of(&dynamic).list(&rig.all()).await.unwrap().len(), 1);
    assert_eq!(cache.of(&dynamic).get(&key).await.unwrap_err().code(), Some(429));

    drop(busy);
    eventually("the list", async || cache.of(&dynamic).get(&key).await.is_ok()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_kind_that_is_not_stored_gives_its_answer_or_success() {
    let rig = Rig::patient(Scope::new()).await;
    let question = json!({ "user": "nobody", "resourceAttributes": { "resource": "secrets" } });
    let review: SubjectAccessReview = serde_json::from_value(json!({ "spec": question })).unwrap();
    assert!(!rig.client.create(&review).await.unwrap().status.unwrap().allowed);

    rig.client.create(&rig.pod("p", json!({}))).await.unwrap();
    let (_informer, hold) = (rig.watch::<Pod>().await, rig.hold());
    let binding: Binding = rig.object("p", json!({ "target": { "name": "n" } }));
    assert_eq!(rig.client.create(&binding).await.unwrap(), binding);
    let key = rig.key("p");
    let mut read = std::pin::pin!(rig.client.get::<Pod>(&key));
    assert!(futures::poll!(&mut read).is_pending(), "the cache has the Pod without its node");
    drop(hold);
    let pod = within("the Pod", read).await.unwrap().unwrap();
    assert_eq!(json!(*pod)["spec"]["nodeName"], "n");
}

/// Removes the test's namespace, and leaves its contents.
pub(super) async fn force_remove_namespace(env: &Env) {
    let api = Api::<Namespace>::all(env.client.clone());
    api.delete(&env.namespace, &Default::default()).await.unwrap();
    let mut namespace = api.get(&env.namespace).await.unwrap();
    namespace.spec = None;
    api.replace_subresource("finalize", &env.namespace, &Default::default(), &namespace)
        .await
        .unwrap();
    let dry_run = kube_client::api::PostParams { dry_run: true, field_manager: None };
    eventually("admission to miss the namespace", async || {
        let created = env.api::<ConfigMap>().create(&dry_run, &config_map("probe", "1")).await;
        matches!(created, Err(kube_client::Error::Api(status)) if status.code == 404)
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_object_that_outlives_its_namespace_is_not_taken_for_gone() {
    const NAME: &str = "example.com/mine";
    let rig = Rig::new().await;
    let live = Arc::new(rig.env.put_config_map("live", "1").await);
    let held = json!({ "metadata": { "finalizers": [NAME] } });
    rig.client.create::<ConfigMap>(&rig.object("held", held)).await.unwrap();
    rig.client.delete::<ConfigMap>(&rig.key("held")).await.unwrap();
    force_remove_namespace(&rig.env).await;

    let error = rig.client.finalizer(&live, NAME).await.unwrap_err();
    assert!(
        error.to_string().contains(&format!("namespaces \"{}\"", rig.env.namespace)),
        "{error}"
    );
    let held = rig.client.get::<ConfigMap>(&rig.key("held")).await.unwrap().unwrap();
    let Ok(Lifecycle::Deleting(cleanup)) = rig.client.finalizer(&held, NAME).await else {
        panic!()
    };
    cleanup.finish().await.unwrap_err();

    rig.proxy.clear_requests();
    rig.client.create_or_update(rig.map("live", "1"), |it| it.data = None).await.unwrap_err();
    assert_eq!(rig.count(Select::writes()), 1, "that was no race");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_missing_subresource_is_blamed_on_neither_the_kind_nor_the_object() {
    let (rig, kind) = (Rig::new().await, WidgetKind::fresh());
    kind.install_with(|spec| spec["versions"][0]["subresources"] = json!({})).await;
    let widgets = rig.client.of(&KindOf::<DynamicObject>::dynamic(kind.gvk()));
    let widget = Arc::new(kind.put(&rig.env, "a", 1).await);
    rig.env.put_config_map("a", "1").await;

    for error in [
        rig.client.patch_status::<ConfigMap>(&rig.key("a"), touch()).await.unwrap_err(),
        widgets.patch_status(&rig.key("a"), touch()).await.unwrap_err(),
        widgets
            .modify_status(&widget, |it| it.data["status"] = json!({ "a": 1 }))
            .await
            .unwrap_err(),
    ] {
        assert!(error.to_string().contains("has no subresource \"status\""), "{error}");
        assert_eq!(
            (error.is_not_found(), error.is_not_served(), error.code()),
            (false, false, Some(404))
        );
    }
    assert!(widgets.patch_status(&rig.key("b"), touch()).await.unwrap_err().is_not_found());
    assert!(
        rig.client.patch_status::<Pod>(&rig.key("b"), touch()).await.unwrap_err().is_not_found()
    );
    kind.uninstall(shared_plane()).await;
    eventually("the kind to go", async || {
        widgets.patch_status(&rig.key("a"), touch()).await.unwrap_err().is_not_served()
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_webhook_that_refuses_with_404_has_deleted_nothing() {
    let rig = Rig::new().await;
    rig.env.put_config_map("a", "1").await;
    let message = "admission webhook \"x.example.com\" denied the request: no such backup";
    let denial =
        json!({ "status": "Failure", "message": message, "details": { "name": "backup" } });
    let denial = http::Response::builder().status(404).body(denial.to_string()).unwrap();
    let _rule = rig.proxy.inject(&Select::writes(), Fault::respond(denial));
    let error = rig.client.delete::<ConfigMap>(&rig.key("a")).await.unwrap_err();
    assert!(!error.is_not_found() && !error.is_not_served());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_list_whose_pages_go_round_in_a_circle_ends() {
    let rig = Rig::new().await;
    let leading = |from: Option<&'static str>, to: &str| {
        let page = json!({ "metadata": { "continue": to }, "items": [] }).to_string();
        let select = Select::lists().when(move |it| it.query("continue").as_deref() == from);
        rig.proxy.inject(&select, Fault::respond(http::Response::new(page)))
    };
    let _rules = [leading(None, "a"), leading(Some("a"), "b"), leading(Some("b"), "a")];
    let error = within("the list", rig.client.list::<ConfigMap>(&rig.all())).await.unwrap_err();
    assert!(error.to_string().contains("do not end"), "{error}");
}

//! Subresources, evictions and collections; and what a write says of itself.

use k8s_openapi::api::{
    apps::v1::Deployment,
    authentication::v1::TokenRequest,
    core::v1::{Node, ServiceAccount},
    events::v1::Event,
    policy::v1::PodDisruptionBudget,
};
use kube_core::{DynamicObject, PartialObjectMeta};
use kubeloop::{
    client::{ConditionsExt, ControlledExt, Evicted, NewCondition},
    store::Index,
};
use kubeloop_envtest::proxy::Failure;

use super::*;

/// Asserts that `read` waits for the events that `hold` keeps back, and then asks the server nothing.
async fn after_release<T>(
    rig: &Rig,
    hold: Rule,
    read: impl Future<Output = Result<T, Error>>,
) -> T {
    rig.proxy.clear_requests();
    let mut read = std::pin::pin!(read);
    assert!(futures::poll!(&mut read).is_pending(), "the cache answered from before the write");
    drop(hold);
    let found = within("the read", read).await.unwrap();
    assert_eq!(rig.live_reads(), 0);
    found
}

async fn running_pod(rig: &Rig, name: &str) -> Pod {
    let fields = json!({ "metadata": { "labels": { "app": name } }, "spec": { "nodeName": "n" } });
    rig.client.create(&rig.pod(name, fields)).await.unwrap();
    let status =
        json!({ "phase": "Running", "conditions": [{ "type": "Ready", "status": "True" }] });
    rig.client
        .patch_status(&rig.key(name), Patch::merge(json!({ "status": status })))
        .await
        .unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_scale_is_read_and_written_and_the_cache_sees_it() {
    let rig = Rig::patient(Scope::new()).await;
    let (client, key, labels) = (&rig.client, rig.key("d"), json!({ "a": "b" }));
    let template = json!({ "metadata": { "labels": labels }, "spec": rig.pod("", json!({})).spec });
    let spec = json!({ "selector": { "matchLabels": labels }, "template": template });
    client.create::<Deployment>(&rig.object("d", json!({ "spec": spec }))).await.unwrap();
    let (_informer, hold) = (rig.watch::<Deployment>().await, rig.hold());

    let scaled = client.scale::<Deployment>(&key, 3).await.unwrap();
    assert_eq!((json!(scaled.spec), rig.count(Select::all())), (json!({ "replicas": 3 }), 1));
    let cached = after_release(&rig, hold, client.get::<Deployment>(&key)).await;
    assert_eq!(json!(*cached.unwrap())["spec"]["replicas"], 3);
    assert_eq!(client.scale::<Deployment>(&key, 3).await.unwrap().changed(), Some(false));

    let scales = client.subresource::<PartialObjectMeta<Deployment>>("scale");
    let mut scale = client.get_scale::<Deployment>(&key).await.unwrap().unwrap();
    scale.spec.as_mut().unwrap().replicas = Some(4);
    assert_eq!(scales.update(&key, &scale).await.unwrap().changed(), Some(true));
    assert!(scales.update(&key, &scale).await.unwrap_err().is_conflict());
    let apply =
        json!({ "apiVersion": "autoscaling/v1", "kind": "Scale", "spec": { "replicas": 5 } });
    assert_eq!(
        scales.patch::<Value>(&key, Patch::apply(apply)).await.unwrap()["spec"]["replicas"],
        5
    );

    assert_eq!(client.get_scale::<Deployment>(&rig.key("absent")).await.unwrap(), None);
    assert!(client.scale::<Deployment>(&key, -1).await.unwrap_err().is_invalid());
    let kind = WidgetKind::shared().await;
    kind.put(&rig.env, "d", 1).await;
    let error = client.of(&KindOf::<DynamicObject>::dynamic(kind.gvk())).get_scale(&key).await;
    assert!(matches!(error, Err(Error::NoSubresource { .. })), "{error:?}");
    assert!(error.unwrap_err().to_string().contains("CRD"));
    let error = client.scale::<ServiceAccount>(&key, 1).await.unwrap_err().to_string();
    assert_eq!(error, r#"v1 ServiceAccount has no subresource "scale", so it cannot be scaled"#);
}

#[tokio::test(flavor = "multi_thread")]
async fn any_subresource_can_be_read_or_posted_to() {
    let rig = Rig::new().await;
    let (client, key) = (&rig.client, rig.key("a"));
    client.create::<ServiceAccount>(&rig.object("a", json!({}))).await.unwrap();
    let tokens = client.subresource::<ServiceAccount>("token");
    let granted: Value = tokens.create(&key, &TokenRequest::default()).await.unwrap();
    let token = granted["status"]["token"].as_str().unwrap();
    let error = tokens.create::<Vec<u8>>(&key, &TokenRequest::default()).await.unwrap_err();
    assert!(matches!(error, Error::Decode { .. }) && !format!("{error:?}").contains(&token[..20]));

    client.create(&rig.pod("a", json!({}))).await.unwrap();
    let log = client.subresource::<Pod>("log");
    assert_eq!(log.get_bytes(&key).await.unwrap(), Some(Vec::new()), "it has no node yet");
    let error = log.parameter("container", "x&container=c").get_bytes(&key).await.unwrap_err();
    assert!(error.to_string().contains("x&container=c is not valid"), "{error}");
    running_pod(&rig, "lost").await;
    let log = client.subresource::<Pod>("log");
    assert!(log.get_bytes(&rig.key("lost")).await.is_err(), "it is the Node that is missing");
    assert_eq!(log.get_bytes(&rig.key("absent")).await.unwrap(), None);
    let unknown = client.subresource::<Pod>("../a").get::<Pod>(&key).await;
    assert_eq!(unknown.unwrap_err().code(), None);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_eviction_takes_that_very_pod_and_the_cache_sees_it() {
    let rig = Rig::patient(Scope::new()).await;
    let (client, key) = (&rig.client, rig.key("p"));
    let old = client.create(&rig.pod("p", json!({}))).await.unwrap();
    let (_informer, hold) = (rig.watch::<Pod>().await, rig.hold());
    assert_eq!(client.evict(&old).await.unwrap(), Evicted::Accepted);
    assert_eq!(after_release(&rig, hold, client.get::<Pod>(&key)).await, None);
    assert_eq!(client.evict(&old).await.unwrap(), Evicted::Already);

    let new = Arc::new(running_pod(&rig, "p").await);
    assert_eq!(client.evict(&old).await.unwrap(), Evicted::Already);
    assert_eq!(client.dry_run().evict(&new).await.unwrap(), Evicted::Accepted);
    assert_eq!(client.live().get(&key).await.unwrap(), Some(new.clone()));
    assert_eq!(client.get(&key).await.unwrap(), Some(new.clone()));

    let hold = rig.hold();
    assert_eq!(client.evict(&new).await.unwrap(), Evicted::Accepted);
    let leaving = after_release(&rig, hold, client.get::<Pod>(&key)).await.unwrap();
    assert!(leaving.metadata.deletion_timestamp.is_some());

    let (other, brief) =
        (running_pod(&rig, "q").await, kube_core::params::DeleteParams::default().grace_period(7));
    assert_eq!(client.evict_with(&other, &brief).await.unwrap(), Evicted::Accepted);
    let leaving = client.live().get::<Pod>(&rig.key("q")).await.unwrap().unwrap();
    assert_eq!(leaving.metadata.deletion_grace_period_seconds, Some(7));

    assert!(matches!(client.evict(&rig.pod("p", json!({}))).await, Err(Error::Usage { .. })));
    let map = rig.env.put_config_map("p", "1").await;
    assert!(matches!(client.evict(&map).await, Err(Error::Usage { .. })));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_budgets_refusal_returns_at_once_and_throttling_is_retried() {
    let rig = Rig::new().await;
    let pod = running_pod(&rig, "p").await;
    let spec = json!({ "minAvailable": 1, "selector": { "matchLabels": { "app": "p" } } });
    let budget: PodDisruptionBudget = rig.object("guard", json!({ "spec": spec }));
    rig.client.create(&budget).await.unwrap();
    let status = |allowed: u8| {
        let status = json!({ "observedGeneration": 1, "disruptionsAllowed": allowed });
        Patch::merge(json!({ "status": status }))
    };
    let refuses = async || {
        rig.proxy.clear_requests();
        let Ok(Evicted::Refused { reason, .. }) = rig.client.evict(&pod).await else { panic!() };
        assert!(reason.contains("guard"), "{reason}");
        assert_eq!(rig.count(Select::writes()), 1);
    };
    // Until the budget has a status, the server also asks for a wait of 10 s.
    refuses().await;
    rig.client.patch_status::<PodDisruptionBudget>(&rig.key("guard"), status(0)).await.unwrap();
    refuses().await;

    rig.client.patch_status::<PodDisruptionBudget>(&rig.key("guard"), status(1)).await.unwrap();
    let mut predecessor = pod.clone();
    predecessor.metadata.uid = Some("earlier".into());
    assert_eq!(rig.client.evict(&predecessor).await.unwrap(), Evicted::Already);
    let _busy = rig.proxy.inject(&Select::writes(), Fault::fail(Failure::new(429)).times(2));
    assert_eq!(rig.client.evict(&pod).await.unwrap(), Evicted::Accepted);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_collection_is_deleted_and_the_cache_sees_what_went_and_what_stays() {
    let rig = Rig::patient(Scope::new()).await;
    let client = &rig.client;
    let labels = json!({ "batch": "old" });
    let creates = (0..600).map(|n| {
        let finalizers = Vec::from_iter((n == 0).then_some("example.com/hold"));
        let fields = json!({ "metadata": { "labels": labels, "finalizers": finalizers } });
        let map: ConfigMap = rig.object(&format!("m{n:03}"), fields);
        async move { client.create(&map).await.unwrap() }
    });
    use futures::StreamExt;
    futures::stream::iter(creates).buffer_unordered(8).count().await;
    rig.env.put_config_map("other", "1").await;
    let old = rig.all::<ConfigMap>().labels("batch=old".parse().unwrap());
    assert_eq!(client.dry_run().delete_collection(&old).await.unwrap().len(), 600);

    let (_informer, hold) = (rig.watch::<ConfigMap>().await, rig.hold());
    let deleted = client.delete_collection(&old).await.unwrap();
    assert_eq!((deleted.len(), &deleted[0]), (600, &rig.key("m000")));
    let left = after_release(&rig, hold, client.list::<ConfigMap>(&rig.all())).await;
    let left = left.iter().map(|it| (it.name_any(), it.metadata.deletion_timestamp.is_some()));
    assert_eq!(Vec::from_iter(left), [("m000".into(), true), ("other".into(), false)]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_collection_is_never_deleted_more_widely_than_it_was_selected() {
    let rig = Rig::new().await;
    rig.env.put_config_map("a", "1").await;
    let none = Index::new("none", |_: &ConfigMap| None::<u8>);
    for selection in [Selection::new(), rig.all().limit(0), rig.all().index(&none, 1)] {
        let refused = rig.client.delete_collection(&selection).await;
        assert!(matches!(refused, Err(Error::Usage { .. })), "{selection:?}");
    }
    let nodes = rig.client.dry_run().delete_collection(&rig.all::<Node>()).await;
    assert!(matches!(nodes, Err(Error::Usage { .. })));
    assert_eq!(rig.count(Select::writes()), 0);
    let (_informer, _hold) = (rig.watch::<ConfigMap>().await, rig.hold());
    let by_data = rig.all::<ConfigMap>().fields("data.value=2".parse().unwrap());
    assert!(rig.client.delete_collection(&by_data).await.unwrap_err().is_bad_selector());
    let old = rig.client.get::<ConfigMap>(&rig.key("a")).await.unwrap().unwrap();
    assert_eq!(rig.live_reads(), 0, "an outright refusal leaves no doubt");

    let _lost = rig.proxy.inject(&Select::writes(), Fault::lose_response());
    rig.client.delete_collection::<ConfigMap>(&rig.all()).await.unwrap_err();
    assert_eq!(rig.value("a").await, None);
    assert!(rig.client.modify(&old, |_| ()).await.unwrap_err().is_not_found());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_says_whether_it_changed_anything_if_that_can_be_known() {
    let rig = Rig::new().await;
    let apply = async |map: &ConfigMap| rig.client.apply(map).await.unwrap();
    assert_eq!(apply(&rig.map("a", "1")).await.changed(), Some(true));
    let same = apply(&rig.map("a", "1")).await;
    assert_eq!(same.changed(), Some(false));
    let newer = apply(&ConfigMap { data: rig.map("a", "2").data, ..(**same).clone() }).await;
    assert_eq!(newer.changed(), Some(true));

    // The same request gets a new version back, though it changes nothing.
    let label = kube_client::api::Patch::Merge(json!({ "metadata": { "labels": { "a": "b" } } }));
    rig.env.api::<ConfigMap>().patch("a", &Default::default(), &label).await.unwrap();
    let unknown = apply(&rig.map("a", "2")).await;
    assert_eq!(unknown.changed(), None);

    let clear = async |client: &Client, map: &Arc<ConfigMap>| {
        client.modify(map, |it| it.data = None).await.unwrap()
    };
    let unknown = unknown.into_object();
    assert_eq!(clear(&rig.client.dry_run(), &unknown).await.changed(), None);
    assert_eq!(clear(&rig.client, &unknown).await.changed(), Some(true));
    assert_eq!(clear(&rig.client, &unknown).await.changed(), Some(false));

    let widget = Arc::new(WidgetKind::shared().await.put(&rig.env, "w", 1).await);
    let widgets = rig.client.of(&KindOf::dynamic(WidgetKind::typed().gvk()));
    let pruned = widgets.modify(&widget, |it| it.data["spec"]["unknown"] = 1.into()).await.unwrap();
    assert_eq!((pruned.was_skipped(), pruned.changed()), (false, Some(false)));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_missing_namespace_is_told_from_a_missing_object() {
    let rig = Rig::new().await;
    let touch =
        async |name| rig.client.patch::<ConfigMap>(&rig.key(name), Patch::merge(json!({}))).await;
    rig.env.put_config_map("a", "1").await;
    kinds::force_remove_namespace(&rig.env).await;
    assert!(touch("a").await.unwrap_err().is_missing_namespace());
    assert!(!touch("b").await.unwrap_err().is_missing_namespace());
    assert_eq!(rig.client.delete::<ConfigMap>(&rig.key("a")).await.unwrap(), Deleted::Now);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_edit_can_fail_in_its_own_way_or_end_in_a_condition_and_wrappers_pass_for_objects() {
    #[derive(Debug)]
    enum Mine {
        Refused,
        Client,
    }
    impl From<Error> for Mine {
        fn from(_: Error) -> Self {
            Self::Client
        }
    }
    let (rig, kind) = (Rig::new().await, WidgetKind::shared().await);
    let client = &rig.client;
    kind.put(&rig.env, "w", 1).await;
    let widget = client.get::<Widget>(&rig.key("w")).await.unwrap().unwrap();
    let refused = client.try_modify_status(&widget, |_| Err(Mine::Refused)).await;
    assert!(matches!(refused, Err(Mine::Refused)));
    let refused = client.try_create_or_update(rig.map("a", "1"), |_| Err(Mine::Refused)).await;
    assert!(matches!(refused, Err(Mine::Refused)) && rig.count(Select::writes()) == 0);
    let invalid = client.try_create_or_update(rig.map("A", "1"), |_| Ok::<_, Mine>(())).await;
    assert!(matches!(invalid, Err(Mine::Client)));

    let ready = NewCondition::new("Ready", true, "Checked");
    let edit =
        |it: &mut Widget| it.status.get_or_insert_default().conditions.set_condition(ready.clone());
    let written = client.modify_status(&widget, edit).await.unwrap();
    assert_eq!([ObjectKey::of(&widget), ObjectKey::of(&written)], [rig.key("w"), rig.key("w")]);
    let mut child = rig.map("child", "1");
    child.set_controller(&**written).unwrap();
    assert!(child.is_controlled_by(&widget));

    client.recorder().normal(&*written, "Checked", "");
    client.recorder().flush().await;
    let events = rig.env.api::<Event>().list(&Default::default()).await.unwrap().items;
    assert_eq!(events[0].managed_fields()[0].manager.as_deref(), Some("rig"));
}

use k8s_openapi::api::core::v1::{Namespace, Pod, ServiceAccount};
use kube_core::PartialObjectMeta;
use kubeloop::{client::Lifecycle, informer::Transform};

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn the_next_run_sees_both_status_writes_and_its_one_generated_child() {
    WidgetKind::shared().await;
    // Once with a cache that catches up, and once with one that never does.
    for stalled in [false, true] {
        let rig = if stalled { Rig::new().await } else { Rig::patient(Scope::new()).await };
        let (client, key) = (&rig.client, rig.key("w"));
        client.create::<Widget>(&rig.object("w", json!({ "spec": { "size": 1 } }))).await.unwrap();
        let (widgets, _children) = (rig.watch::<Widget>().await, rig.watch::<ConfigMap>().await);
        let _delay = rig.proxy.delay_events(&Select::watches(), Duration::from_millis(500));
        let _hold = stalled.then(|| rig.hold());

        let mut seen = Vec::new();
        for _ in 0..3 {
            let widget = client.get_from(&widgets, &key).await.unwrap().unwrap();
            let children = rig.names::<ConfigMap>(rig.all()).await;
            seen.push((widget.status.clone().and_then(|status| status.note), children.len()));
            if children.is_empty() {
                let note = |text: &'static str| {
                    move |it: &mut Widget| {
                        it.status.get_or_insert_default().note = Some(text.into())
                    }
                };
                let widget = client.modify_status(&widget, note("creating")).await.unwrap();
                let child = rig.object("", json!({ "metadata": { "generateName": "child-" } }));
                client.create::<ConfigMap>(&child).await.unwrap();
                client.modify_status(&widget, note("created")).await.unwrap();
            }
        }
        let settled = (Some("created".to_owned()), 1);
        assert_eq!(seen, [(None, 0), settled.clone(), settled]);
        assert_eq!(rig.count(Select::writes()), 3);
        assert_eq!(rig.live_reads() > 0, stalled);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pod_seen_as_metadata_is_seen_in_full_though_that_watch_lags() {
    let rig = Rig::new().await;
    let (full, slim) = (rig.watch::<Pod>().await, rig.watch::<PartialObjectMeta<Pod>>().await);
    let (api, key) = (rig.env.api::<Pod>(), rig.key("p"));
    let hold = || {
        rig.proxy.hold_events(&Select::watches().when(|request| {
            !request.headers()["accept"].to_str().unwrap().contains("PartialObjectMetadata")
        }))
    };
    let get = async || rig.client.get::<Pod>(&key).await.unwrap();

    let held = hold();
    let pod = rig.object("p", json!({ "spec": { "containers": [{ "name": "c", "image": "i" }] } }));
    api.create(&Default::default(), &pod).await.unwrap();
    eventually("the metadata", async || slim.store().len() == 1).await;
    assert!(get().await.is_some() && full.store().is_empty());
    assert_eq!(rig.names::<Pod>(rig.all()).await, ["p"]);

    drop(held);
    eventually("the Pod", async || full.store().len() == 1).await;
    rig.proxy.clear_requests();
    assert!(get().await.is_some());
    assert_eq!((rig.names::<Pod>(rig.all()).await.len(), rig.live_reads()), (1, 0));

    let _held = hold();
    let label = kube_client::api::Patch::Merge(json!({ "metadata": { "labels": { "a": "b" } } }));
    api.patch("p", &Default::default(), &label).await.unwrap();
    eventually("the label", async || !slim.store().get(&key).unwrap().labels().is_empty()).await;
    assert_eq!(get().await.unwrap().labels()["a"], "b");

    api.delete("p", &Default::default()).await.unwrap();
    eventually("the deletion", async || slim.store().is_empty()).await;
    assert!(get().await.is_none() && full.store().len() == 1);
    assert!(rig.names::<Pod>(rig.all()).await.is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn every_form_of_deletion_is_seen_from_the_cache() {
    let rig = Rig::patient(Scope::new()).await;
    let client = &rig.client;
    let held = json!({ "metadata": { "finalizers": ["example.com/hold"] } });
    let map = client.create::<ConfigMap>(&rig.object("held", held)).await.unwrap();
    client.create(&rig.map("plain", "1")).await.unwrap();
    rig.env.put_config_map("raced", "1").await;
    client.create::<ServiceAccount>(&rig.object("account", json!({}))).await.unwrap();
    let _watches = (rig.watch::<ConfigMap>().await, rig.watch::<ServiceAccount>().await);
    let _delay = rig.proxy.delay_events(&Select::watches(), Duration::from_millis(300));
    let delete = async |name| client.delete::<ConfigMap>(&rig.key(name)).await.unwrap();

    // The server answers with a Status.
    assert_eq!(delete("plain").await, Deleted::Now);
    assert_eq!(rig.value("plain").await, None);
    // With the object.
    assert_eq!(client.delete::<ServiceAccount>(&rig.key("account")).await.unwrap(), Deleted::Now);
    assert!(rig.names::<ServiceAccount>(rig.all()).await.is_empty());
    // With a 404, for an object that the cache still has.
    rig.env.api::<ConfigMap>().delete("raced", &Default::default()).await.unwrap();
    assert_eq!(delete("raced").await, Deleted::Already);
    assert_eq!(rig.value("raced").await, None);
    // With the object still there; and then, as its last finalizer goes, with its old version.
    assert_eq!(delete("held").await, Deleted::Pending);
    let map = client.get::<ConfigMap>(&ObjectKey::of(&map)).await.unwrap().unwrap();
    let Ok(Lifecycle::Deleting(cleanup)) = client.finalizer(&map, "example.com/hold").await else {
        panic!("the cache has not seen the deletion begin");
    };
    cleanup.finish().await.unwrap();
    assert!(rig.names::<ConfigMap>(rig.all()).await.is_empty());
    assert_eq!(rig.live_reads(), 0);

    // A Namespace is held by finalizers outside its metadata.
    let namespace = ObjectKey::cluster(&rig.env.namespace);
    assert_eq!(client.delete::<Namespace>(&namespace).await.unwrap(), Deleted::Pending);
}

#[tokio::test(flavor = "multi_thread")]
async fn reads_agree_with_a_clean_up_that_someone_else_had_finished() {
    let rig = Rig::new().await;
    let (client, api) = (&rig.client, rig.env.api::<ConfigMap>());
    let cases = [("gone", json!(null)), ("replaced", json!(null)), ("held", json!(["b.io/b"]))];
    for (name, _) in &cases {
        let held = json!({ "metadata": { "finalizers": ["a.io/a", "b.io/b"] } });
        api.create(&Default::default(), &rig.object(name, held)).await.unwrap();
        api.delete(name, &Default::default()).await.unwrap();
    }
    let _watch = rig.watch::<ConfigMap>().await;
    let _hold = rig.hold();

    for (name, others) in cases {
        let read = async || client.get::<ConfigMap>(&rig.key(name)).await.unwrap();
        let stale = read().await.unwrap();
        let release =
            kube_client::api::Patch::Merge(json!({ "metadata": { "finalizers": others } }));
        api.patch(name, &Default::default(), &release).await.unwrap();
        if name == "replaced" {
            rig.env.put_config_map(name, "new").await;
        }
        let Ok(Lifecycle::Deleting(cleanup)) = client.finalizer(&stale, "a.io/a").await else {
            panic!("the cache has not seen the deletion begin");
        };
        cleanup.finish().await.unwrap();
        let on_the_server = api.get_opt(name).await.unwrap().and_then(|it| it.resource_version());
        assert_eq!(read().await.and_then(|it| it.resource_version()), on_the_server, "{name}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_namespace_released_through_its_metadata_is_seen_to_go() {
    let rig = Rig::new().await;
    let (client, key) = (&rig.client, ObjectKey::cluster(&unique("doomed")));
    let metadata = json!({ "name": key.name(), "finalizers": ["example.com/hold"] });
    let namespace = serde_json::from_value(json!({ "metadata": metadata })).unwrap();
    client.create::<Namespace>(&namespace).await.unwrap();
    client.delete::<Namespace>(&key).await.unwrap();
    let api = kube_client::Api::<Namespace>::all(rig.env.client.clone());
    let emptied = Namespace { spec: None, ..api.get(key.name()).await.unwrap() };
    api.replace_subresource("finalize", key.name(), &Default::default(), &emptied).await.unwrap();

    let cache = InformerCache::builder(rig.proxy.client()).build().unwrap();
    let informer = cache.informer(&KindOf::<PartialObjectMeta<Namespace>>::new()).await.unwrap();
    informer.wait_synced(PATIENCE).await.unwrap();
    let (client, _hold) = (client.with_cache(cache), rig.hold());
    let release = Patch::merge(json!({ "metadata": { "finalizers": null } }));
    client.patch::<PartialObjectMeta<Namespace>>(&key, release).await.unwrap();
    assert!(api.get_opt(key.name()).await.unwrap().is_none());
    assert!(client.get::<PartialObjectMeta<Namespace>>(&key).await.unwrap().is_none());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_relist_that_skips_the_events_ends_the_wait() {
    let rig = Rig::patient(Scope::new()).await;
    rig.env.put_config_map("old", "1").await;
    let informer = rig.watch::<ConfigMap>().await;
    eventually_eq("the watches", 1, async || rig.proxy.open_watches(&Select::watches())).await;
    let hold = rig.hold();
    rig.client.create(&rig.map("new", "1")).await.unwrap();
    rig.client.delete::<ConfigMap>(&rig.key("old")).await.unwrap();
    rig.proxy.force_relist(&Select::watches());
    drop(hold);
    assert_eq!(rig.names::<ConfigMap>(rig.all()).await, ["new"]);
    assert!(informer.store().get(&rig.key("new")).is_some());
}

#[tokio::test(flavor = "multi_thread")]
async fn writes_that_no_event_will_show_cause_no_wait() {
    let rig = Rig::patient(Scope::new().labels("app=web".parse().unwrap())).await;
    let (client, elsewhere) = (&rig.client, Env::new().await);
    let web = json!({ "metadata": { "labels": { "app": "web" } }, "data": { "value": "1" } });
    let inside = client.create::<ConfigMap>(&rig.object("inside", web.clone())).await.unwrap();
    let informer = rig.watch::<ConfigMap>().await;
    let _hold = rig.hold();

    client.update(&inside).await.unwrap();
    client.create(&rig.map("unlabelled", "1")).await.unwrap();
    let mut foreign: ConfigMap = rig.object("inside", web.clone());
    foreign.metadata.namespace = Some(elsewhere.namespace.clone());
    client.create(&foreign).await.unwrap();
    let dry = client.dry_run();
    dry.create::<ConfigMap>(&rig.object("dry", web)).await.unwrap();
    dry.apply(&rig.map("inside", "2")).await.unwrap();
    dry.delete::<ConfigMap>(&rig.key("inside")).await.unwrap();

    let selected = rig.all::<ConfigMap>().labels("app=web".parse().unwrap());
    assert_eq!(rig.names(selected.clone()).await, ["inside"]);
    assert_eq!(rig.value("inside").await.unwrap(), "1");
    let primary = within("a read", client.get_from(&informer, &rig.key("unlabelled"))).await;
    assert_eq!((primary.unwrap(), rig.live_reads()), (None, 0));
    assert_eq!(client.live().list(&selected).await.unwrap(), [Arc::new(inside)]);
}

#[tokio::test(flavor = "multi_thread")]
async fn each_namespaces_watch_is_awaited_on_its_own() {
    let (rig, other) = (Rig::patient(Scope::new()).await, Env::new().await);
    let config = Config::new().namespace(&rig.env.namespace).namespace(&other.namespace);
    let cache = InformerCache::builder(rig.proxy.client()).defaults(config).build().unwrap();
    let informer = cache.informer(&KindOf::<ConfigMap>::new()).await.unwrap();
    informer.wait_synced(PATIENCE).await.unwrap();
    let hold = rig.proxy.hold_events(&Select::watches().namespace(&rig.env.namespace));

    // Written through one client and read through its variant, while the other watch runs ahead.
    rig.client.create(&rig.map("mine", "1")).await.unwrap();
    other.put_config_map("later", "1").await;
    eventually("the later write", async || informer.store().len() == 1).await;
    let (client, key) = (rig.client.with_cache(cache), rig.key("mine"));
    let theirs = Selection::<ConfigMap>::new().namespace(&other.namespace);
    assert_eq!(within("a list", client.list(&theirs)).await.unwrap().len(), 1);
    let mut get = std::pin::pin!(client.get::<ConfigMap>(&key));
    assert!(futures::poll!(&mut get).is_pending());
    drop(hold);
    assert!(within("a get", get).await.unwrap().is_some());
    assert_eq!(rig.count(Select::verb(Verb::Get)), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_create_whose_answer_was_lost_is_still_listed() {
    let rig = Rig::patient(Scope::new()).await;
    let (_informer, _hold) = (rig.watch::<ConfigMap>().await, rig.hold());
    let _lost = rig.proxy.inject(&Select::writes(), Fault::lose_response());
    let child = rig.object("", json!({ "metadata": { "generateName": "child-" } }));
    assert_eq!(rig.client.create::<ConfigMap>(&child).await.unwrap_err().code(), None);
    assert_eq!(rig.names::<ConfigMap>(rig.all()).await.len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_list_fetches_only_the_objects_whose_writes_were_not_answered() {
    let rig = Rig::patient(Scope::new()).await;
    let _informer = rig.watch::<ConfigMap>().await;
    for name in ["a", "b", "c"] {
        rig.client.create(&rig.map(name, "old")).await.unwrap();
    }
    assert_eq!(rig.names::<ConfigMap>(rig.all()).await.len(), 3);
    let (_hold, _lost) = (rig.hold(), rig.proxy.inject(&Select::writes(), Fault::lose_response()));
    let patch = Patch::merge(json!({ "data": { "value": "new" } }));
    rig.client.patch::<ConfigMap>(&rig.key("b"), patch).await.unwrap_err();
    let metadata = json!({ "generateName": "d-", "labels": { "owner": "o7" } });
    let child = rig.object("", json!({ "metadata": metadata, "data": { "value": "child" } }));
    rig.client.create::<ConfigMap>(&child).await.unwrap_err();

    let listed = within("a list", rig.client.list::<ConfigMap>(&rig.all())).await.unwrap();
    let values = listed.iter().map(|map| &map.data.as_ref().unwrap()["value"]);
    assert_eq!(Vec::from_iter(values), ["old", "new", "old", "child"]);
    let lists = rig.proxy.requests(&Select::verb(Verb::List));
    let mut selectors = Vec::from_iter(lists.iter().map(|list| {
        ["fieldSelector", "labelSelector"].map(|it| list.query(it).unwrap_or_default()).concat()
    }));
    selectors.sort();
    assert_eq!(selectors, ["metadata.name=b", "owner=o7"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lagging_primary_keeps_its_informers_selector_and_transform() {
    let mark = Transform::metadata(|it| it.generation = Some(7));
    let scope = Scope::new().labels("app=web".parse().unwrap()).transform(mark);
    let rig = Rig::with(scope, Duration::ZERO).await;
    let (informer, hold) = (rig.watch::<ConfigMap>().await, rig.hold());
    let (client, key) = (&rig.client, rig.key("a"));
    let label = |app| json!({ "metadata": { "labels": { "app": app } } });

    client.create::<ConfigMap>(&rig.object("a", label("web"))).await.unwrap();
    let primary = client.get_from(&informer, &key).await.unwrap().unwrap();
    assert_eq!(primary.metadata.generation, Some(7));
    drop(hold);
    eventually("the object", async || informer.store().len() == 1).await;
    let _hold = rig.hold();
    client.patch::<ConfigMap>(&key, Patch::merge(label("other"))).await.unwrap();
    assert_eq!(client.get_from(&informer, &key).await.unwrap(), None);
    assert_eq!(rig.count(Select::verb(Verb::Get)), 0);

    let outside = client.get_from(&informer, &ObjectKey::namespaced("default", "a")).await;
    assert!(outside.unwrap_err().is_outside_namespaces());
}

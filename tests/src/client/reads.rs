use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube_core::{DynamicObject, PartialObjectMeta};
use kubeloop::{core::LabelFilter, informer::Transform, routed_cache::RoutedCache, store::Index};
use kubeloop_envtest::Permission;

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn only_watched_or_delegated_kinds_are_read_from_a_cache() {
    let rig = Rig::patient(Scope::new()).await;
    rig.env.put_config_map("a", "1").await;
    let read = async |client: &Client| {
        rig.proxy.clear_requests();
        assert!(client.get::<ConfigMap>(&rig.key("a")).await.unwrap().is_some());
        assert!(client.get::<ConfigMap>(&rig.key("b")).await.unwrap().is_none());
        assert_eq!(client.list::<ConfigMap>(&rig.all()).await.unwrap().len(), 1);
        rig.live_reads()
    };
    assert_eq!((read(&rig.client).await, rig.count(Select::watches())), (3, 0));

    let (routed, private) = (RoutedCache::new(rig.cache.clone()), rig.cache.fork());
    let view = rig.client.with_cache(routed.clone());
    routed.route(KindOf::<ConfigMap>::new().gvk().clone(), private);
    view.get::<ConfigMap>(&rig.key("a")).await.unwrap();
    assert_eq!((read(&view).await, read(&rig.client).await), (0, 3));
    routed.unroute(KindOf::<ConfigMap>::new().gvk());
    assert_eq!(read(&view).await, 3);

    let _informer = rig.watch::<ConfigMap>().await;
    assert_eq!((read(&view).await, read(&rig.client).await), (0, 0));
    assert_eq!(read(&rig.client.live()).await, 3);
    rig.cache.stop().await;
    assert_eq!(read(&rig.client).await, 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn what_a_watch_leaves_out_or_changes_is_read_from_the_server() {
    let labels = Scope::new().labels("app=web".parse().unwrap());
    let fields = Scope::new().fields("metadata.name=b".parse().unwrap());
    let emptied = Scope::new().transform(Transform::object(|it: &mut ConfigMap| it.data = None));
    for scope in [labels, fields, emptied] {
        let rig = Rig::patient(scope).await;
        rig.env.put_config_map("a", "1").await;
        let _informer = rig.watch::<ConfigMap>().await;
        assert_eq!(rig.value("a").await.unwrap(), "1");
        assert!(rig.client.list::<ConfigMap>(&rig.all()).await.unwrap()[0].data.is_some());
    }

    let (rig, other) = (Rig::new().await, Env::new().await);
    let _informer = rig.watch::<ConfigMap>().await;
    let far = ObjectKey::of(&other.put_config_map("far", "1").await);
    assert!(rig.client.get::<ConfigMap>(&far).await.unwrap().is_some());
    let everywhere = Selection::<ConfigMap>::new().fields("metadata.name=far".parse().unwrap());
    assert_eq!(rig.names(everywhere).await, ["far"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_selection_gives_the_same_from_the_cache_and_from_the_server() {
    let rig = Rig::new().await;
    let _informer = rig.watch::<ConfigMap>().await;
    let odd = Index::new("odd", |it: &ConfigMap| vec![it.name_any().len() % 2]);
    let selection = rig.all().fields("data.value!=x".parse().unwrap()).index(&odd, 1).limit(2);
    let hold = rig.hold();
    for (name, value) in [("a", "x"), ("bb", "1"), ("c", "1"), ("d", "1"), ("e", "1")] {
        rig.client.create(&rig.map(name, value)).await.unwrap();
    }
    assert_eq!(rig.names(selection.clone()).await, ["c", "d"]);
    drop(hold);
    eventually("a cached list", async || {
        rig.proxy.clear_requests();
        assert_eq!(rig.names(selection.clone()).await, ["c", "d"]);
        rig.live_reads() == 0
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_watch_of_metadata_answers_only_for_fields_in_the_metadata() {
    let rig = Rig::patient(Scope::new()).await;
    let spec = json!({ "nodeName": "n", "containers": [{ "name": "c", "image": "i" }] });
    rig.client.create::<Pod>(&rig.object("p", json!({ "spec": spec }))).await.unwrap();
    let _informer = rig.watch::<PartialObjectMeta<Pod>>().await;
    let by = |fields: &str| rig.all::<PartialObjectMeta<Pod>>().fields(fields.parse().unwrap());

    assert_eq!(rig.names(by("metadata.name=p")).await, ["p"]);
    assert_eq!(rig.live_reads(), 0);
    assert_eq!(rig.names(by("spec.nodeName=n")).await, ["p"]);
    assert!(rig.names(by("spec.nodeName!=n")).await.is_empty());
    assert!(rig.client.list(&by("spec.hostname=h")).await.unwrap_err().is_bad_selector());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_primary_whose_kind_has_gone_is_absent_and_no_error() {
    let (rig, kind) = (Rig::new().await, WidgetKind::fresh());
    kind.install(shared_plane()).await;
    let informer = rig.cache.informer(&KindOf::<DynamicObject>::dynamic(kind.gvk())).await.unwrap();
    informer.wait_synced(PATIENCE).await.unwrap();
    kind.uninstall(shared_plane()).await;
    eventually("the watch to fail", async || {
        informer.status().failure().is_some_and(|failure| failure.is_not_served())
    })
    .await;
    assert_eq!(rig.client.get_from(&informer, &rig.key("w")).await.unwrap(), None);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_undecodable_object_is_an_error_for_itself_alone() {
    let (rig, kind) = (Rig::new().await, WidgetKind::shared().await);
    kind.put(&rig.env, "bad", 1).await;
    kind.put(&rig.env, "good", 1).await;
    let informer = rig.watch::<Widget>().await;
    kind.put(&rig.env, "bad", -1).await;
    eventually("the fault", async || !informer.status().undecodable().is_empty()).await;

    let error = rig.client.get::<Widget>(&rig.key("bad")).await.unwrap_err();
    assert!(matches!(&error, Error::Decode { source, .. } if source.path() == "spec.size"));
    assert_eq!(rig.client.live().list::<Widget>(&rig.all()).await.unwrap().len(), 1);
    let primary = rig.client.get_from(&informer, &rig.key("bad")).await.unwrap();
    assert_eq!(primary.unwrap().spec.size, 1);
}

fn classes(error: Error) -> String {
    let classes = [
        ("not-found", error.is_not_found()),
        ("not-served", error.is_not_served()),
        ("outside", error.is_outside_namespaces()),
        ("forbidden", error.is_forbidden()),
        ("selector", error.is_bad_selector()),
    ];
    Vec::from_iter(classes.iter().filter(|class| class.1).map(|class| class.0)).join(" ")
}

#[tokio::test(flavor = "multi_thread")]
async fn each_kind_of_bad_read_has_its_own_error() {
    let rig = Rig::new().await;
    let (key, far) = (rig.key("a"), ObjectKey::namespaced("default", "a"));
    let permission = Permission::new("", "configmaps", &["*"]).namespace(&rig.env.namespace);
    let user = shared_plane().add_user(&unique("user"), [permission]).await.unwrap();
    let limited = Client::builder("user", user.client()).cache(rig.cache.clone()).build().unwrap();
    let _informer = rig.watch::<ConfigMap>().await;
    assert_eq!(classes(limited.get::<Secret>(&key).await.unwrap_err()), "forbidden");
    assert_eq!(classes(limited.get::<ConfigMap>(&far).await.unwrap_err()), "outside forbidden");

    let confined = Client::builder("user", user.client()).namespace(&rig.env.namespace);
    let confined = confined.build().unwrap();
    assert_eq!(classes(confined.get::<ConfigMap>(&far).await.unwrap_err()), "outside");
    assert_eq!(classes(confined.delete::<ConfigMap>(&far).await.unwrap_err()), "outside");
    assert!(confined.list::<ConfigMap>(&Selection::new()).await.unwrap().is_empty());

    assert_eq!(classes("a in (".parse::<LabelFilter>().unwrap_err().into()), "selector");
    let unsupported = rig.all::<Secret>().fields("data.a=b".parse().unwrap());
    assert_eq!(classes(rig.client.list(&unsupported).await.unwrap_err()), "selector");
    let patched = rig.client.patch::<ConfigMap>(&key, Patch::merge(json!({}))).await;
    assert_eq!(classes(patched.unwrap_err()), "not-found");

    let kind = WidgetKind::fresh();
    let widgets = rig.client.of(&KindOf::<DynamicObject>::dynamic(kind.gvk()));
    assert_eq!(classes(widgets.get(&key).await.unwrap_err()), "not-served");
    kind.install(shared_plane()).await;
    assert!(widgets.get(&key).await.unwrap().is_none());
    kind.uninstall(shared_plane()).await;
    let error = eventually_some("the kind to go", async || widgets.get(&key).await.err()).await;
    assert_eq!(classes(error), "not-served");
}

#[tokio::test(flavor = "multi_thread")]
async fn names_stay_data() {
    let rig = Rig::new().await;
    rig.env.put_config_map("a", "1").await;
    for name in ["a?dryRun=All", "a#b", "a b"] {
        assert_eq!(rig.client.delete::<ConfigMap>(&rig.key(name)).await.unwrap(), Deleted::Already);
    }
    rig.proxy.clear_requests();
    let keys = ["", "..", "a/status"].map(|name| rig.key(name));
    for key in keys.iter().chain([&ObjectKey::cluster("a"), &ObjectKey::namespaced("..", "a")]) {
        assert_eq!(rig.client.delete::<ConfigMap>(key).await.unwrap_err().code(), None);
        assert_eq!(rig.client.get::<ConfigMap>(key).await.unwrap_err().code(), None);
    }
    assert_eq!(rig.count(Select::all()), 0);
    assert_eq!(rig.value("a").await.unwrap(), "1");
    let own = rig.client.get::<Namespace>(&rig.key(&rig.env.namespace)).await;
    assert!(own.unwrap().is_some(), "a cluster-scoped kind ignores the namespace");
}

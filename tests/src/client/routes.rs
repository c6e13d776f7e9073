//! One question has one answer, from the cache or from the server.

use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{Event, Namespace, Node, ReplicationController, Secret, Service},
};
use kube_core::{DynamicObject, ObjectMeta};
use kubeloop::informer::Settings;
use serde::{Deserialize, Serialize};

use super::*;

/// Asserts that both routes select `expected` by `fields`, and returns the cached route's requests.
async fn check<T: Object + Serialize>(
    rig: &Rig,
    kind: &KindOf<T>,
    fields: &str,
    expected: &[&str],
) -> usize {
    let selection = rig.all::<T>().fields(fields.parse().unwrap());
    let names = async |client: &Client| {
        let found = client.of(kind).list(&selection).await.unwrap();
        Vec::from_iter(found.iter().map(|it| it.name_any()))
    };
    assert_eq!(names(&rig.client.live()).await, expected, "{fields}, from the server");
    let informer = rig.cache.informer(kind).await.unwrap();
    informer.wait_synced(PATIENCE).await.unwrap();
    rig.proxy.clear_requests();
    assert_eq!(names(&rig.client).await, expected, "{fields}, from the cache");
    rig.live_reads()
}

#[derive(Clone, Debug, Serialize, Deserialize, kube_derive::Resource)]
#[resource(inherit = Pod, crates(kube_core = "::kube_core"))]
struct Slim {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: SlimSpec,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct SlimSpec {
    paused: bool,
}

#[tokio::test(flavor = "multi_thread")]
async fn a_custom_resource_is_selected_as_the_server_would() {
    let (rig, kind) = (Rig::patient(Scope::new()).await, WidgetKind::fresh());
    kind.install_with(|spec| {
        let version = &mut spec["versions"][0];
        version["selectableFields"] =
            json!([{ "jsonPath": ".spec.paused" }, { "jsonPath": ".spec.size" }]);
        let fields = &mut version["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"];
        fields["paused"] = json!({ "type": "boolean" });
        fields["hidden"] = json!({ "type": "boolean" });
    })
    .await;
    let (dynamic, slim) =
        (KindOf::<DynamicObject>::dynamic(kind.gvk()), KindOf::<Slim>::dynamic(kind.gvk()));
    for (name, spec) in [("no", json!({ "paused": false })), ("unset", json!({ "size": 3 }))] {
        rig.client.of(&dynamic).create(&rig.object(name, json!({ "spec": spec }))).await.unwrap();
    }

    assert_eq!(check(&rig, &dynamic, "spec.size=3", &["unset"]).await, 0);
    assert_eq!(check(&rig, &dynamic, "spec.paused=false", &["no"]).await, 1, "is it selectable?");
    assert_eq!(check(&rig, &dynamic, "spec.paused!=false", &["unset"]).await, 0);
    check(&rig, &slim, "spec.paused=false", &["no"]).await;
    check(&rig, &slim, "spec.paused=", &["unset"]).await;
    check(&rig, &slim, "spec.size=3", &["unset"]).await;

    // By a field that the server does not know, an absent value is still `false`.
    let informer = rig.cache.informer(&dynamic).await.unwrap();
    let hidden = rig.all().fields("spec.hidden=false".parse().unwrap());
    for requests in [1, 0] {
        informer.wait_synced(PATIENCE).await.unwrap();
        rig.proxy.clear_requests();
        assert_eq!(rig.client.of(&dynamic).list(&hidden).await.unwrap().len(), 2);
        assert_eq!(rig.live_reads(), requests);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_built_in_kind_is_selected_by_the_servers_own_rules_without_a_request() {
    let rig = Rig::patient(Scope::new()).await;
    let client = &rig.client;
    client.create(&rig.pod("free", json!({}))).await.unwrap();
    let placed = json!({ "spec": { "nodeName": "n", "hostNetwork": true } });
    client.create(&rig.pod("placed", placed)).await.unwrap();
    let labels = json!({ "a": "b" });
    let mut template = json!(rig.pod("", json!({ "spec": { "restartPolicy": "Never" } })));
    template["metadata"] = json!({ "labels": labels });
    client
        .create::<Job>(&rig.object("j", json!({ "spec": { "template": template } })))
        .await
        .unwrap();
    template["spec"]["restartPolicy"] = "Always".into();
    let spec = json!({ "template": template, "selector": labels });
    client
        .create::<ReplicationController>(&rig.object("r", json!({ "spec": spec })))
        .await
        .unwrap();
    let involved = json!({ "namespace": rig.env.namespace, "name": "free" });
    for (name, mut event) in [
        ("new", json!({ "reportingComponent": "me" })),
        ("old", json!({ "source": { "component": "me" } })),
    ] {
        event["involvedObject"] = involved.clone();
        client.create::<Event>(&rig.object(name, event)).await.unwrap();
    }
    let node = rig.env.namespace.as_str();
    client.create::<Node>(&rig.object(node, json!({}))).await.unwrap();
    let of_node = |field| format!("metadata.name={node},{field}");

    let pods = KindOf::<Pod>::new();
    let requests = [
        check(&rig, &pods, "spec.hostNetwork=false", &["free"]).await,
        check(&rig, &pods, "spec.hostNetwork=", &[]).await,
        check(&rig, &pods, "spec.nodeName=false", &[]).await,
        check(&rig, &pods, "spec.nodeName=,status.phase=Pending", &["free"]).await,
        check(&rig, &pods, "spec.host=n", &["placed"]).await,
        check(&rig, &KindOf::<Slim>::new(), "spec.nodeName=n", &["placed"]).await,
        check(&rig, &KindOf::<Job>::new(), "status.successful=0", &["j"]).await,
        check(&rig, &KindOf::<ReplicationController>::new(), "status.replicas=0", &["r"]).await,
        check(&rig, &KindOf::<Event>::new(), "source=me", &["new", "old"]).await,
        check(&rig, &KindOf::<Node>::new(), &of_node("spec.unschedulable=false"), &[node]).await,
        check(&rig, &KindOf::<Node>::new(), &of_node("spec.unschedulable="), &[]).await,
    ];
    assert_eq!(requests, [0; 11]);

    // The server knows each of the other fields that the cache takes it to know.
    let unset = |prefix: &str, names: &str| {
        Vec::from_iter(names.split(' ').map(|name| format!("{prefix}{name}!=x"))).join(",")
    };
    let fields = unset("spec.", "restartPolicy schedulerName serviceAccountName");
    check(
        &rig,
        &pods,
        &format!("{fields},status.podIP=,status.nominatedNodeName="),
        &["free", "placed"],
    )
    .await;
    let fields =
        unset("involvedObject.", "apiVersion fieldPath kind name namespace resourceVersion uid");
    check(
        &rig,
        &KindOf::<Event>::new(),
        &format!("{fields},reason=,type=,reportingComponent=me"),
        &["new"],
    )
    .await;
    check(&rig, &KindOf::<Secret>::new(), "type=Opaque", &[]).await;
    check(&rig, &KindOf::<Service>::new(), &unset("spec.", "clusterIP type"), &[]).await;
    check(&rig, &KindOf::<Namespace>::new(), &of_node("status.phase=Active"), &[node]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn managed_fields_come_by_every_route_or_by_none() {
    for keep in [false, true] {
        let (rig, settings) = (Rig::new().await, Settings::default().keep_managed_fields(keep));
        let config = Config::new().namespace(&rig.env.namespace).settings(settings);
        let cache = InformerCache::builder(rig.proxy.client()).kind::<ConfigMap>(config);
        let cache = cache.build().unwrap();
        let (client, key) = (rig.client.with_cache(cache.clone()), rig.key("a"));
        let created = Arc::new(client.create(&rig.map("a", "1")).await.unwrap());
        let informer = cache.informer(&KindOf::<ConfigMap>::new()).await.unwrap();
        informer.wait_synced(PATIENCE).await.unwrap();
        let cached = informer.store().get(&key).unwrap();
        assert_eq!(cached.metadata.managed_fields.is_some(), keep);
        assert_eq!(created, cached);
        assert_eq!(client.live().get(&key).await.unwrap().as_ref(), Some(&cached));
        assert_eq!(client.live().list::<ConfigMap>(&rig.all()).await.unwrap(), [cached]);

        let _hold = rig.hold();
        let newer = client.modify(&created, |it| it.data = None).await.unwrap().into_object();
        assert_eq!(client.get_from(&informer, &key).await.unwrap(), Some(newer));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_name_that_no_object_can_have_is_absent_by_both_routes() {
    let rig = Rig::new().await;
    let _informer = rig.watch::<ConfigMap>().await;
    for client in [rig.client.clone(), rig.client.live()] {
        assert_eq!(client.get::<ConfigMap>(&rig.key("100%")).await.unwrap(), None);
    }
}

//! Every form of object, and every way of narrowing a watch.

use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod};
use kube_client::{Api, api::ObjectMeta};
use kube_core::{DynamicObject, PartialObjectMeta};
use kubeloop::{
    core::{FieldFilter, KindOf, Object, ObjectKey},
    informer::{Builder, Informer, State},
    prelude::ResourceExt,
};
use kubeloop_envtest::proxy::Select;
use serde::Deserialize;
use serde_json::json;

use super::{Events, quick};
use crate::support::{Env, WidgetKind, eventually, eventually_eq, shared_plane, unique};

/// A Pod with one field.
#[derive(Clone, Debug, Deserialize, kube_derive::Resource)]
#[resource(inherit = Pod, crates(kube_core = "::kube_core"))]
struct Placement {
    metadata: ObjectMeta,
    spec: PlacementSpec,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct PlacementSpec {
    node_name: String,
}

async fn create_pod(env: &Env, name: &str, node: &str, app: &str) -> Pod {
    let pod = json!({
        "metadata": { "name": name, "labels": { "app": app } },
        "spec": { "nodeName": node, "containers": [{ "name": "c", "image": "i" }] },
    });
    env.api().create(&Default::default(), &serde_json::from_value(pod).unwrap()).await.unwrap()
}

async fn relabel(env: &Env, name: &str, app: &str) {
    let patch = json!({ "metadata": { "labels": { "app": app } } });
    let patch = kube_client::api::Patch::Merge(patch);
    env.api::<Pod>().patch(name, &Default::default(), &patch).await.unwrap();
}

fn builder<T: Object<DynamicType = ()>>(env: &Env) -> Builder<T> {
    Informer::builder(env.client.clone()).namespace(&env.namespace)
}

async fn only<T: Object>(builder: Builder<T>) -> std::sync::Arc<T> {
    let informer = builder.start().unwrap();
    assert_eq!(Events::of(&informer).initial().await.len(), 1);
    informer.store().values().remove(0)
}

#[tokio::test]
async fn a_pod_can_be_read_typed_dynamic_as_metadata_and_as_a_slim_struct() {
    let env = Env::new().await;
    let full = create_pod(&env, "web", "n1", "web").await;
    let mut pod = full.clone();
    assert!(pod.metadata.managed_fields.take().is_some());

    for protobuf in [true, false] {
        for streaming in [true, false] {
            let settings = || quick().protobuf(protobuf).streaming_lists(streaming);
            assert_eq!(*only(builder::<Pod>(&env).settings(settings())).await, pod);
            let kept = builder::<Pod>(&env).settings(settings().keep_managed_fields(true));
            assert_eq!(*only(kept).await, full);
            let metadata = only(builder::<PartialObjectMeta<Pod>>(&env).settings(settings())).await;
            assert_eq!(metadata.metadata, pod.metadata);
            let slim = only(builder::<Placement>(&env).settings(settings())).await;
            assert_eq!(slim.spec.node_name, "n1");

            let kind = KindOf::<DynamicObject>::dynamic(KindOf::<Pod>::new().gvk().clone());
            let dynamic = Informer::builder_for(env.client.clone(), kind);
            let dynamic = only(dynamic.namespace(&env.namespace).settings(settings())).await;
            let types = dynamic.types.as_ref().unwrap();
            assert_eq!((&*types.api_version, &*types.kind), ("v1", "Pod"));
            assert_eq!(dynamic.data["spec"]["nodeName"], "n1");
        }
    }
}

#[tokio::test]
async fn protobuf_is_asked_for_unless_it_is_turned_off() {
    let env = Env::new().await;
    create_pod(&env, "web", "n1", "web").await;
    for protobuf in [true, false] {
        let proxy = shared_plane().proxy().unwrap();
        let builder = Informer::<Pod>::builder(proxy.client()).namespace(&env.namespace);
        only(builder.settings(quick().protobuf(protobuf))).await;
        let last = proxy.requests(&Select::lists()).pop().unwrap();
        assert_eq!(last.headers()["accept"].to_str().unwrap().contains("protobuf"), protobuf);
    }
}

#[tokio::test]
async fn leaving_a_selector_is_a_delete_and_entering_it_an_add() {
    let env = Env::new().await;
    create_pod(&env, "a", "n1", "web").await;
    create_pod(&env, "b", "n1", "db").await;
    let by_server = builder::<Pod>(&env).labels("app in (web, api)".parse().unwrap());
    let by_server = by_server.labels("!absent".parse().unwrap());
    let by_client = builder::<Pod>(&env).filter(|pod| pod.labels()["app"] != "db");
    let mut both = [by_server, by_client].map(|builder| Events::of(&builder.start().unwrap()));
    for events in &mut both {
        assert_eq!(events.initial().await, ["a"]);
    }
    relabel(&env, "a", "db").await;
    relabel(&env, "b", "api").await;
    for events in &mut both {
        events.expect("delete a").await;
        events.expect("add b").await;
    }
}

#[tokio::test]
async fn a_node_narrows_pods_and_nodes() {
    let (env, node) = (Env::new().await, unique("node"));
    create_pod(&env, "here", &node, "web").await;
    create_pod(&env, "there", "elsewhere", "web").await;
    for name in [node.clone(), unique("node")] {
        let object = serde_json::from_value(json!({ "metadata": { "name": name } })).unwrap();
        Api::<Node>::all(env.client.clone()).create(&Default::default(), &object).await.unwrap();
    }
    assert_eq!(only(builder::<Pod>(&env).node(&node)).await.name_any(), "here");
    assert_eq!(only(builder::<Node>(&env).node(&node)).await.name_any(), node);
}

#[tokio::test]
async fn text_in_a_selector_stays_data() {
    let env = Env::new().await;
    env.put_config_map("a", "1").await;
    for text in ["a,metadata.name!=x", "a&limit=1#", "a\\", "a=b c/../%2F\n"] {
        let fields = FieldFilter::not_equal("metadata.name", text).unwrap();
        assert_eq!(only(builder::<ConfigMap>(&env).fields(fields)).await.name_any(), "a");
        let fields = FieldFilter::equal("metadata.name", text).unwrap();
        let informer = builder::<ConfigMap>(&env).fields(fields).start().unwrap();
        // The server refuses to look up a name that no object can have.
        match informer.wait_synced(crate::support::PATIENCE).await {
            Ok(()) => assert!(informer.store().is_empty(), "{text}"),
            Err(_) => assert_eq!(informer.status().refusal().unwrap().code(), Some(400), "{text}"),
        }
    }
}

#[tokio::test]
async fn readers_and_subscribers_see_only_what_a_transform_leaves() {
    let env = Env::new().await;
    env.put_config_map("a", "1").await;
    let informer = builder::<ConfigMap>(&env).transform(|map| map.data = None).start().unwrap();
    let mut events = Events::of(&informer);
    events.initial().await;
    env.put_config_map("a", "2").await;
    assert_eq!(events.expect("update a").await.latest().data, None);
    let key = ObjectKey::namespaced(&env.namespace, "a");
    assert_eq!(informer.store().get(&key).unwrap().data, None);
}

#[tokio::test]
async fn a_kind_that_comes_and_goes_is_followed_by_one_informer() {
    let (env, kind) = (Env::new().await, WidgetKind::fresh());
    let builder = Informer::builder_for(env.client.clone(), KindOf::dynamic(kind.gvk()));
    let informer: Informer<DynamicObject> = builder.settings(quick()).start().unwrap();
    let mut events = Events::of(&informer);
    let error = informer.wait_synced(crate::support::PATIENCE).await.unwrap_err().to_string();
    assert!(error.contains(&kind.group) && error.contains("CustomResourceDefinition"), "{error}");

    for _ in 0..2 {
        kind.install(shared_plane()).await;
        eventually_eq("the state", State::Watching, async || informer.status().state()).await;
        kind.put(&env, "a", 1).await;
        eventually("the object", async || informer.store().len() == 1).await;
        kind.uninstall(shared_plane()).await;
        let gone = async || informer.status().failure().is_some_and(|it| it.is_not_served());
        eventually("the kind to be missed", gone).await;
        eventually("an empty store", async || informer.store().is_empty()).await;
    }
    assert!(events.initial().await.is_empty());
}

#[tokio::test]
async fn stopping_or_dropping_an_informer_closes_its_watch() {
    let (env, proxy) = (Env::new().await, shared_plane().proxy().unwrap());
    let open = async || proxy.open_watches(&Select::all());
    for explicit in [true, false] {
        let builder = Informer::<ConfigMap>::builder(proxy.client()).namespace(&env.namespace);
        let informer = builder.start().unwrap();
        eventually("the sync", async || informer.store().is_synced()).await;
        eventually_eq("open watches", 1, open).await;
        let _kept = explicit.then(|| informer.clone());
        if explicit {
            informer.stop().await;
            assert_eq!(informer.status().state(), State::Stopped);
        }
        drop(informer);
        eventually_eq("open watches", 0, open).await;
    }
}

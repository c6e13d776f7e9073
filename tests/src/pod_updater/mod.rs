//! The Pod updater on real informers, through the `pod_metadata` example.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{Namespace, Node, Pod};
use kube_client::{
    Api, ResourceExt,
    api::{DeleteParams, Patch, PatchParams},
};
use kubeloop_envtest::proxy::Select;
use serde_json::{Value, json};

use crate::support::{Env, Example, shared_plane, unique};

async fn put_node(env: &Env, name: &str, zone: &str) {
    let metadata = json!({ "name": name, "labels": { "zone": zone } });
    let node = Patch::Apply(json!({ "apiVersion": "v1", "kind": "Node", "metadata": metadata }));
    let nodes = Api::<Node>::all(env.client.clone());
    nodes.patch(name, &PatchParams::apply("test"), &node).await.unwrap();
}

async fn patch_namespace(env: &Env, metadata: Value) {
    let patch = Patch::Merge(json!({ "metadata": metadata }));
    let namespaces = Api::<Namespace>::all(env.client.clone());
    namespaces.patch(&env.namespace, &PatchParams::default(), &patch).await.unwrap();
}

/// Returns the Pod's UID.
async fn create_pod(env: &Env, name: &str, node: Option<&str>) -> String {
    let spec = json!({ "nodeName": node, "containers": [{ "name": "main", "image": "none" }] });
    let pod = serde_json::from_value(json!({ "metadata": { "name": name }, "spec": spec }));
    env.api::<Pod>().create(&Default::default(), &pod.unwrap()).await.unwrap().uid().unwrap()
}

async fn delete_pod(env: &Env, name: &str) {
    env.api::<Pod>().delete(name, &DeleteParams::default().grace_period(0)).await.unwrap();
}

/// Reads `count` lines, which must be about as many Pods and have `value` at `pointer`.
async fn expect_each_once(example: &mut Example, count: usize, pointer: &str, value: &str) {
    let mut keys = BTreeSet::new();
    for _ in 0..count {
        let line = example.next().await;
        assert_eq!(line.pointer(pointer), Some(&json!(value)), "{line}");
        assert!(keys.insert(line["key"].to_string()), "announced twice: {line}");
    }
}

#[tokio::test]
async fn heartbeats_announce_nothing_and_each_relabelling_announces_each_pod_once() {
    let (envs, node) = (&[Env::new().await, Env::new().await], &unique("node"));
    let env = &envs[0];
    put_node(env, node, "old").await;
    create_pod(env, "elsewhere", Some("another-node")).await;
    stream::iter(0..100)
        .for_each_concurrent(8, async |n| {
            create_pod(&envs[n % 2], &format!("pod-{n}"), Some(node)).await;
        })
        .await;
    let example =
        &mut Example::start("pod_metadata", shared_plane().kubeconfig(), &["--node", node]);
    expect_each_once(example, 100, "/nodeLabels/zone", "old").await;

    let nodes = Api::<Node>::all(env.client.clone());
    for beat in 0..50 {
        let patch =
            Patch::Merge(json!({ "status": { "nodeInfo": { "bootID": beat.to_string() } } }));
        nodes.patch_status(node, &PatchParams::default(), &patch).await.unwrap();
    }
    put_node(env, node, "new").await;
    expect_each_once(example, 100, "/nodeLabels/zone", "new").await;

    for env in envs {
        patch_namespace(env, json!({ "labels": { "team": "new" } })).await;
    }
    expect_each_once(example, 100, "/namespaceLabels/team", "new").await;

    // Any announcement too many would come before this Pod.
    let uid = create_pod(env, "last", Some(node)).await;
    assert_eq!(example.next().await["uid"], uid);
    example.terminate().await;
}

#[tokio::test]
async fn a_pod_is_announced_for_a_late_node_and_for_annotations_but_not_once_gone() {
    let (env, node) = (&Env::new().await, &unique("node"));
    let proxy = shared_plane().proxy().unwrap();
    let uid = create_pod(env, "web-0", Some(node)).await;
    let key = format!("{}/web-0", env.namespace);
    let announced = |node_labels: Value| {
        json!({
            "event": "pod",
            "key": key,
            "uid": uid,
            "namespaceLabels": { "kubernetes.io/metadata.name": env.namespace },
            "nodeLabels": node_labels,
        })
    };

    let example = &mut Example::start("pod_metadata", proxy.kubeconfig(), &["--node", node]);
    assert_eq!(example.next().await, announced(json!({})));
    put_node(env, node, "z1").await;
    assert_eq!(example.next().await, announced(json!({ "zone": "z1" })));
    patch_namespace(env, json!({ "annotations": { "note": "1" } })).await;
    assert_eq!(example.next().await, announced(json!({ "zone": "z1" })));

    // The Node changes first, but the news of it comes only after the Pod has gone.
    let held = proxy.hold_events(&Select::watches().resource("nodes"));
    put_node(env, node, "z2").await;
    delete_pod(env, "web-0").await;
    let lines = example.until(json!({ "event": "gone" })).await;
    assert_eq!(lines.last(), Some(&json!({ "event": "gone", "key": key, "uid": uid })));
    let witness = create_pod(env, "witness", Some(node)).await;
    assert_eq!(example.next().await["uid"], witness);
    drop(held);
    let line = example.next().await;
    assert_eq!((&line["uid"], &line["nodeLabels"]["zone"]), (&json!(witness), &json!("z2")));

    example.terminate().await;
    assert_eq!(example.next_line().await, None);
    for (resource, field) in [("pods", "spec.nodeName"), ("nodes", "metadata.name")] {
        let requests = proxy.requests(&Select::all().resource(resource));
        let selectors = BTreeSet::from_iter(requests.iter().map(|it| it.query("fieldSelector")));
        assert_eq!(selectors, [Some(format!("{field}={node}"))].into());
    }
}

#[tokio::test]
async fn without_a_node_every_pod_is_announced_even_if_unscheduled() {
    let env = &Env::new().await;
    let uid = create_pod(env, "pending", None).await;
    let example = &mut Example::start("pod_metadata", shared_plane().kubeconfig(), &[]);
    let first = example.until(json!({ "uid": uid })).await.pop().unwrap();
    assert_eq!(first["nodeLabels"], json!({}));
    patch_namespace(env, json!({ "labels": { "team": "a" } })).await;
    let second = example.until(json!({ "uid": uid })).await.pop().unwrap();
    assert_eq!(second["namespaceLabels"]["team"], "a");
    example.terminate().await;
}

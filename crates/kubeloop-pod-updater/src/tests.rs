use std::{
    any::Any,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use kube_core::DynamicObject;
use kubeloop_core::{Details, ObjectKey, Summary};
use kubeloop_store::{Access, Changes, Ended, Entry, Event, Record, Store, Subscription, Writer};
use serde_json::{Value, json};

use crate::PodUpdater;

type Objects = Store<ObjectKey, DynamicObject>;

/// An object held as an informer holds it, which counts how often it is decoded.
struct Packed(DynamicObject, Summary, Arc<AtomicUsize>);

impl Record<DynamicObject> for Packed {
    fn read(self: Arc<Self>, _: Access) -> Arc<DynamicObject> {
        self.2.fetch_add(1, Ordering::Relaxed);
        Arc::new(self.0.clone())
    }

    fn summary(&self) -> Option<&dyn Any> {
        Some(&self.1)
    }
}

struct Kind {
    writer: Writer<ObjectKey, DynamicObject>,
    store: Objects,
    decodes: Arc<AtomicUsize>,
}

impl Kind {
    fn new() -> Self {
        let (writer, store) = Store::new("objects");
        Self { writer, store, decodes: Arc::default() }
    }

    fn put(&self, object: Value) {
        let object: DynamicObject = serde_json::from_value(object).unwrap();
        let (key, summary) = (ObjectKey::of(&object), Summary::of(&object));
        // Some with details and some without, so that both ways of comparing them are tested.
        let summary = match key.name() {
            "x" | "a" => summary.with_details(Details::of(&object.metadata)),
            _ => summary,
        };
        let mut changes = Changes::new();
        let record = Packed(object, summary, self.decodes.clone());
        changes.insert(key, Entry::from_record(Arc::new(record)));
        self.writer.apply(changes);
    }

    fn label(&self, name: &str, value: &str) {
        self.put(json!({ "metadata": { "name": name, "labels": { "team": value } } }));
    }

    fn pod(&self, namespace: &str, name: &str, node: Option<&str>, version: u32) {
        let version = version.to_string();
        let metadata = json!({ "namespace": namespace, "name": name, "resourceVersion": version });
        self.put(json!({ "metadata": metadata, "spec": { "nodeName": node } }));
    }

    fn take_decodes(&self) -> usize {
        self.decodes.swap(0, Ordering::Relaxed)
    }
}

/// Pods `a/1` and `b/1` on Node `x`, and `a/2` on Node `y`, with all their parents.
fn cluster() -> [Kind; 3] {
    let [pods, namespaces, nodes] = [(); 3].map(|()| Kind::new());
    for (namespace, name, node) in [("a", "1", "x"), ("b", "1", "x"), ("a", "2", "y")] {
        pods.pod(namespace, name, Some(node), 1);
        namespaces.label(namespace, "old");
        nodes.label(node, "old");
    }
    [&pods, &namespaces, &nodes].iter().for_each(|kind| kind.writer.mark_synced());
    [pods, namespaces, nodes]
}

struct Log(Subscription<ObjectKey, DynamicObject>);

impl Log {
    async fn of(updater: PodUpdater<DynamicObject>) -> Self {
        let mut log = Self(updater.start().subscribe());
        assert_eq!(log.take().await, "+a/1@1 +a/2@1 +b/1@1");
        log
    }

    async fn of_all([pods, namespaces, nodes]: &[Kind; 3]) -> Self {
        Self::of(PodUpdater::new(&pods.store).namespaces(&namespaces.store).nodes(&nodes.store))
            .await
    }

    /// Once the updater is idle, its events by key: `+` add, `~` update, `-` delete, `?` missed.
    async fn take(&mut self) -> String {
        settle().await;
        let mut events = Vec::from_iter(self.0.try_batch().into_iter().flatten().flatten());
        events.sort_by(|a, b| a.0.cmp(&b.0));
        let words = events.iter().map(|(key, event)| {
            let sign = match event {
                Event::Add { .. } => '+',
                Event::Update { .. } => '~',
                Event::Delete { final_state_unknown: false, .. } => '-',
                Event::Delete { .. } => '?',
            };
            format!("{sign}{key}@{}", event.latest().metadata.resource_version.as_ref().unwrap())
        });
        Vec::from_iter(words).join(" ")
    }
}

/// A paused clock advances only when every task is idle.
async fn settle() {
    tokio::time::sleep(Duration::from_secs(1)).await;
}

#[tokio::test(start_paused = true)]
async fn only_labels_and_annotations_announce_a_parents_pods() {
    let kinds = cluster();
    let (mut log, [_, namespaces, nodes]) = (Log::of_all(&kinds).await, &kinds);
    for (parents, name, pods) in [(namespaces, "a", "~a/1@1 ~a/2@1"), (nodes, "x", "~a/1@1 ~b/1@1")]
    {
        for (mut object, expected) in [
            (json!({ "metadata": {} }), pods),
            (json!({ "metadata": { "labels": {}, "annotations": {} } }), ""),
            (json!({ "metadata": { "finalizers": ["f"] }, "spec": { "a": 1 }, "status": {} }), ""),
            (json!({ "metadata": { "annotations": { "k": "v" } } }), pods),
            (json!({ "metadata": { "labels": { "k": "v" } } }), pods),
        ] {
            object["metadata"]["name"] = json!(name);
            parents.put(object.clone());
            assert_eq!(log.take().await, expected, "{object}");
        }
        parents.writer.remove(ObjectKey::cluster(name));
        assert_eq!(log.take().await, "");
        parents.label(name, "back");
        assert_eq!(log.take().await, pods);
    }
}

#[tokio::test(start_paused = true)]
async fn heartbeats_neither_announce_nor_hide_changes_made_back_to_back() {
    let kinds = cluster();
    let (mut log, [pods, namespaces, nodes]) = (Log::of_all(&kinds).await, &kinds);
    (0..100).for_each(|n| pods.pod("c", &n.to_string(), Some("z"), 1));
    nodes.label("z", "old");
    log.take().await;
    let metadata = json!({ "name": "z", "labels": { "team": "old" } });
    (0..50).for_each(|n| nodes.put(json!({ "metadata": metadata, "status": { "beat": n } })));
    assert_eq!(log.take().await, "");
    nodes.label("z", "new");
    nodes.label("y", "old");
    let announced = log.take().await;
    assert_eq!((announced.matches("~c/").count(), announced.split(' ').count()), (100, 100));
    namespaces.label("a", "new");
    namespaces.label("b", "new");
    assert_eq!(log.take().await, "~a/1@1 ~a/2@1 ~b/1@1");
}

#[tokio::test(start_paused = true)]
async fn an_announcement_is_never_stale_and_never_follows_a_delete() {
    let kinds = cluster();
    let (mut log, [pods, namespaces, _]) = (Log::of_all(&kinds).await, &kinds);
    pods.pod("a", "1", Some("x"), 2);
    pods.writer.remove(ObjectKey::namespaced("a", "2"));
    namespaces.label("a", "new");
    assert_eq!(log.take().await, "~a/1@1 ~a/1@2 ~a/2@1 -a/2@1");
    namespaces.label("a", "newer");
    assert_eq!(log.take().await, "~a/1@2");
}

#[tokio::test(start_paused = true)]
async fn a_pod_follows_the_node_that_it_is_scheduled_on() {
    let kinds = cluster();
    let (mut log, [pods, _, nodes]) = (Log::of_all(&kinds).await, &kinds);
    pods.pod("c", "1", None, 1);
    pods.pod("c", "1", Some("y"), 2);
    pods.writer.remove(ObjectKey::namespaced("a", "2"));
    pods.pod("a", "2", Some("x"), 3);
    log.take().await;
    nodes.label("y", "new");
    assert_eq!(log.take().await, "~c/1@2");
}

#[tokio::test(start_paused = true)]
async fn either_kind_of_parent_can_be_followed_alone() {
    let [pods, namespaces, nodes] = cluster();
    let mut by_namespace =
        Log::of(PodUpdater::new(&pods.store).namespaces(&namespaces.store)).await;
    let mut by_node = Log::of(PodUpdater::new(&pods.store).nodes(&nodes.store)).await;
    namespaces.label("b", "new");
    nodes.label("y", "new");
    assert_eq!([by_namespace.take().await, by_node.take().await], ["~b/1@1", "~a/2@1"]);
}

#[tokio::test(start_paused = true)]
async fn deletes_keep_their_final_value_and_their_flag() {
    let kinds = cluster();
    let mut log = Log::of_all(&kinds).await;
    let last = json!({ "metadata": { "resourceVersion": "9" } });
    let last: DynamicObject = serde_json::from_value(last).unwrap();
    let mut changes = Changes::new();
    changes.remove_as(ObjectKey::namespaced("a", "1"), last.into());
    changes.remove_missed(ObjectKey::namespaced("a", "2"));
    kinds[0].writer.apply(changes);
    assert_eq!(log.take().await, "-a/1@9 ?a/2@1");
}

#[tokio::test(start_paused = true)]
async fn scheduled_pods_and_childless_parents_are_not_decoded() {
    let kinds = cluster();
    let (_log, [pods, namespaces, nodes]) = (Log::of_all(&kinds).await, &kinds);
    pods.take_decodes();
    nodes.label("idle", "old");
    nodes.label("idle", "new");
    namespaces.label("a", "new");
    pods.pod("a", "1", Some("x"), 2);
    pods.writer.remove(ObjectKey::namespaced("a", "2"));
    settle().await;
    assert_eq!((pods.take_decodes(), nodes.take_decodes()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_parent_is_compared_by_its_summary() {
    let kinds = cluster();
    let (mut log, [.., nodes]) = (Log::of_all(&kinds).await, &kinds);
    nodes.take_decodes();
    nodes.label("x", "old");
    assert_eq!(log.take().await, "");
    let metadata = json!({ "name": "x", "labels": { "team": "old" }, "annotations": { "k": "" } });
    nodes.put(json!({ "metadata": metadata }));
    assert_eq!((&*log.take().await, nodes.take_decodes()), ("~a/1@1 ~b/1@1", 0));
}

#[tokio::test(start_paused = true)]
async fn pods_flow_before_their_parents_sync_but_the_store_syncs_after() {
    let ([pods, ..], namespaces) = (cluster(), Kind::new());
    let mut log = Log::of(PodUpdater::new(&pods.store).namespaces(&namespaces.store)).await;
    assert!(!log.0.store().is_synced());
    namespaces.label("b", "late");
    namespaces.writer.mark_synced();
    assert_eq!((log.take().await.as_str(), log.0.store().is_synced()), ("~b/1@1", true));
}

#[tokio::test(start_paused = true)]
async fn the_updater_ends_with_a_source_or_with_its_last_handle() {
    let kinds = cluster();
    let dropped = Log::of_all(&kinds).await.0.store().downgrade();
    assert_eq!(dropped.ended().await, Ended::Stopped);
    assert!(kinds.iter().all(|kind| kind.store.subscriptions() == 0));

    let mut log = Log::of_all(&kinds).await;
    let [pods, _namespaces, nodes] = kinds;
    nodes.label("y", "last");
    nodes.writer.end(Ended::Revoked);
    assert_eq!(log.take().await, "~a/2@1");
    assert_eq!((log.0.store().ended().await, pods.store.subscriptions()), (Ended::Revoked, 0));
}

#[tokio::test(start_paused = true)]
async fn an_updater_that_is_behind_takes_the_memory_that_its_store_allows() {
    for (allowed, keeps_up) in [(8 << 20, false), (64 << 20, true)] {
        let (writer, pods) = Store::new("pods");
        writer.mark_synced();
        let updated = PodUpdater::new(&pods.with_backlog_bytes(allowed)).start();
        // Its task gets no turn meanwhile.
        let memory = allocation_counter::measure(|| {
            for n in 0..500 {
                let mut changes = Changes::new();
                let key = ObjectKey::namespaced("a", &(n % 10).to_string());
                changes.insert(key, Entry::with_weight(vec![0_u8; 100_000], 100_000));
                writer.apply(changes);
            }
        });
        assert!(memory.bytes_max < allowed as u64 + (3 << 20), "{memory:?}");
        tokio::time::sleep(Duration::from_secs(1)).await;
        match updated.end_reason() {
            None => assert!(keeps_up && updated.len() == 10),
            Some(reason) => assert!(!keeps_up && matches!(reason, Ended::Lagged { .. })),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn its_store_has_the_scope_of_the_pods() {
    let [pods, ..] = cluster();
    pods.writer.limit_scope(|key| key.namespace() == Some("left"));
    let store = PodUpdater::new(&pods.store).start();
    let is_outside =
        |namespace, name| store.is_out_of_scope(&ObjectKey::namespaced(namespace, name));
    assert!(is_outside("a", "1"), "it has yet to be copied");
    settle().await;
    assert!(is_outside("left", "1"));
    assert!(!is_outside("a", "1") && !is_outside("a", "deleted"));
}

use kube_core::{DynamicObject, ObjectMeta};
use metrics_exporter_prometheus::PrometheusBuilder;
use tokio::time::{sleep, timeout};

use super::*;

type Pods = Store<u32, DynamicObject>;

fn pod(uid: &str, state: &str) -> DynamicObject {
    let metadata = ObjectMeta { uid: Some(uid.into()), ..ObjectMeta::default() };
    DynamicObject { types: None, metadata, data: state.into() }
}

fn pods() -> (Writer<u32, DynamicObject>, Pods) {
    let (writer, store) = Store::new("pods");
    writer.mark_synced();
    (writer, store)
}

/// What the view holds after so many milliseconds more.
async fn after(millis: u64, view: &Store<Uid, DynamicObject>) -> String {
    sleep(Duration::from_millis(millis)).await;
    let describe = |(uid, pod): (Uid, Entry<DynamicObject>)| {
        format!("{uid}={}", pod.value().data.as_str().unwrap())
    };
    let mut all = Vec::from_iter(view.entries().into_iter().map(describe));
    all.sort();
    all.join(" ")
}

#[tokio::test(start_paused = true)]
async fn a_deleted_object_stays_in_its_final_state_beside_the_one_that_takes_its_name() {
    let (writer, pods) = pods();
    writer.insert(1, pod("a", "running"));
    writer.insert(2, pod("", "without a UID"));
    let view = ByUid::new(&pods).start();
    let mut changes = Changes::new();
    changes.remove_as(1, pod("a", "done").into());
    writer.apply(changes);
    writer.insert(1, pod("b", "running"));
    assert_eq!(after(30_000, &view).await, "a=done b=running");

    // With no delete in between, as a collection announces it.
    writer.insert(1, pod("c", "running"));
    assert_eq!(after(29_999, &view).await, "a=done b=running c=running");
    assert_eq!(after(2, &view).await, "b=running c=running");
    assert_eq!(after(30_000, &view).await, "c=running");
    writer.end(Ended::Revoked);
    assert_eq!(view.ended().await, Ended::Revoked);
}

#[tokio::test(start_paused = true)]
async fn an_object_that_comes_back_or_moves_is_not_deleted() {
    let (writer, pods) = pods();
    let view = ByUid::new(&pods).start();
    writer.insert(1, pod("back", "1"));
    writer.insert(2, pod("moved", "1"));
    writer.insert(3, pod("moved", "2"));
    writer.remove(1);
    writer.remove(2);
    assert_eq!(after(50_000, &view).await, "back=1 moved=2");
    writer.insert(1, pod("back", "2"));
    assert_eq!(after(100_000, &view).await, "back=2 moved=2");
    writer.remove(1);
    assert_eq!(after(59_999, &view).await, "back=2 moved=2");
    assert_eq!(after(2, &view).await, "moved=2");
}

#[tokio::test(start_paused = true)]
async fn the_limit_takes_the_earliest_deletions_and_no_live_object() {
    let (writer, pods) = pods();
    let view = ByUid::new(&pods).grace_period(Duration::MAX).max_deleted(2).start();
    (0..6).for_each(|n| writer.insert(n, pod(&n.to_string(), "x")));
    [5, 0, 4, 1].into_iter().for_each(|n| writer.remove(n));
    assert_eq!(after(1_000_000, &view).await, "1=x 2=x 3=x 4=x");
}

#[tokio::test(start_paused = true)]
async fn only_early_removals_are_counted_and_the_count_starts_at_zero() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _guard = metrics::set_default_local_recorder(&recorder);
    let assert_count = |count: u32| {
        let line = format!(r#"kubeloop_deleted_objects_evicted_total{{store="pods"}} {count}"#);
        let page = recorder.handle().render();
        assert!(page.lines().any(|other| other == line), "no `{line}` in:\n{page}");
    };
    let (writer, pods) = pods();
    let view = ByUid::new(&pods).max_deleted(2).start();
    (0..5).for_each(|n| writer.insert(n, pod(&n.to_string(), "x")));
    after(1, &view).await;
    assert_count(0);
    (0..5).for_each(|n| writer.remove(n));
    assert_eq!(after(1, &view).await, "3=x 4=x");
    assert_count(3);
    assert_eq!(after(60_000, &view).await, "");
    assert_count(3);
}

#[tokio::test(start_paused = true)]
async fn a_deletion_in_a_discarded_backlog_still_gets_its_grace_period() {
    let (writer, pods) = pods();
    let view = ByUid::new(&pods.with_backlog_bytes(0)).start();
    writer.insert(1, pod("a", "x"));
    writer.insert(2, pod("b", "x"));
    assert_eq!(after(1, &view).await, "a=x b=x");
    writer.remove(1);
    writer.insert(1, pod("missed", "x"));
    writer.remove(1);
    (0..1000).for_each(|n| writer.insert(2, pod("b", &n.to_string())));
    assert_eq!(after(59_999, &view).await, "a=x b=999");
    assert_eq!(after(2, &view).await, "b=999");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn thousands_of_reused_names_leave_the_live_objects_and_the_latest_deletions() {
    let (writer, pods) = pods();
    let view = ByUid::new(&pods).grace_period(Duration::MAX).max_deleted(5000).start();
    let mut changes = view.subscribe();
    for n in 0..20_000 {
        writer.remove(n % 100);
        writer.insert(n % 100, pod(&n.to_string(), "x"));
    }
    while view.entry("19999").is_none() {
        timeout(Duration::from_secs(120), changes.next_batch()).await.unwrap().unwrap();
        assert!(view.len() <= 5100);
    }
    assert_eq!(view.len(), 5100);
    assert!((14_900..20_000).all(|n| view.entry(n.to_string().as_str()).is_some()));
}

#[tokio::test(start_paused = true)]
async fn an_object_that_leaves_the_scope_is_not_announced_as_deleted() {
    let (writer, pods) = pods();
    writer.insert(1, pod("left", "running"));
    writer.insert(2, pod("deleted", "running"));
    let view = ByUid::new(&pods).start();
    let mut changes = Changes::new();
    changes.remove_out_of_scope(1);
    changes.remove(2);
    writer.apply(changes);
    assert_eq!(after(60_001, &view).await, "");
    assert!(view.is_out_of_scope(&"left".into()) && !view.is_out_of_scope(&"deleted".into()));
}

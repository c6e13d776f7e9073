//! One source's gap makes the queue's other sources add their keys again.

use kubeloop_routed_cache::RoutedCache;

use super::*;

on_both_runtimes!(
    a_late_source_wakes_what_passes_as_an_initial_add_at_low_priority,
    nothing_is_repeated_before_a_key_has_been_handed_out,
    new_content_at_the_same_version_is_no_resync
);

fn nothing() -> Enqueue<ConfigMap> {
    Enqueue::with(|_, _| {})
}

async fn a_late_source_wakes_what_passes_as_an_initial_add_at_low_priority() {
    let owners = Fake::with([object("a"), object("rejected")]);
    let source = owners.source(Enqueue::object()).predicate(Predicate::generation_changed());
    let source = source.predicate(Predicate::object(|it: &ConfigMap| it.name_any() == "a"));
    let (queue, _owners) = synced(source).await;
    drain(&queue).await;

    let children = Fake::with([]);
    let _children = start(children.source(nothing()), &queue);
    assert_keys(drain(&queue).await, &[("a", LOW)]);
    assert_keys(drain(&queue).await, &[]);
}

async fn nothing_is_repeated_before_a_key_has_been_handed_out() {
    let (owners, children) = (Fake::with([object("a")]), Fake::with([]));
    let (queue, _owners) = synced(owners.source(Enqueue::map(target))).await;
    let _children = start(children.source(nothing()), &queue);
    settle().await;
    assert_eq!(owners.decodes.load(Relaxed), 1);
}

#[tokio::test(start_paused = true)]
async fn a_new_route_a_new_informer_and_a_missing_optional_kind_are_gaps() {
    let (owners, children) = (Fake::with([object("a")]), Fake::with([]));
    let (queue, _owners) = synced(StoreSource::keys(owners.store(), |key| [key.clone()])).await;
    let cache = RoutedCache::new(Fake::with([]));
    let source = Kind::new(cache.clone(), KindOf::new(), nothing()).if_missing(IfMissing::Empty);
    let _children = start(source, &queue);
    drain(&queue).await;

    cache.route(KindOf::<ConfigMap>::new().gvk().clone(), children.clone());
    assert_keys(drain(&queue).await, &[("a", LOW)]);

    children.fail(Some(not_served().await));
    *children.view.lock() = Store::new("second");
    children.mark_synced();
    assert_keys(drain(&queue).await, &[("a", LOW)]);
    sleep(secs(60)).await;
    assert_keys(drain(&queue).await, &[]);

    children.fail(None);
    sleep(secs(10)).await;
    assert_keys(drain(&queue).await, &[("a", LOW)]);
    assert_eq!(owners.decodes.load(Relaxed), 0);
}

#[tokio::test(start_paused = true)]
async fn so_is_a_discarded_backlog() {
    let (owners, children) = (Fake::with([object("a")]), Fake::with([]));
    let (queue, _owners) = synced(owners.source(Enqueue::object())).await;
    let _children = start(StoreSource::new(children.store(), nothing()).backlog_limit(3), &queue);
    drain(&queue).await;

    (0..20).for_each(|_| children.put(object("brief")));
    children.delete("brief");
    assert_keys(drain(&queue).await, &[("a", LOW)]);
}

#[tokio::test(start_paused = true)]
async fn a_fresh_change_does_not_wait_for_thousands_of_repeated_ones() {
    let owners = Fake::with((0..5000).map(|n| object(&n.to_string())));
    let slow = Enqueue::map_async(async |object: Arc<ConfigMap>| {
        sleep(Duration::from_millis(10)).await;
        [ObjectKey::of(&*object)]
    });
    let (queue, _owners) = synced(owners.source(slow)).await;
    drain(&queue).await;

    let _children = start(Fake::with([]).source(nothing()), &queue);
    sleep(secs(1)).await;
    owners.put(object("fresh"));
    sleep(secs(1)).await;
    assert_eq!(*queue.try_next().unwrap().key(), key("fresh"));
    sleep(secs(60)).await;
    assert_eq!(queue.len(), 5000);
}

async fn new_content_at_the_same_version_is_no_resync() {
    let cache = Fake::with([pointer("a", "same")]);
    let source = cache.source(Enqueue::object());
    let (queue, _running) =
        synced(source.predicate(Predicate::changed(|it: &ConfigMap| it.immutable))).await;
    drain(&queue).await;

    let value = ConfigMap { immutable: Some(true), ..pointer("a", "same") };
    let packed = Packed { summary: Summary::of(&value), value, decodes: Arc::default() };
    cache.apply(|changes| changes.insert(key("a"), Entry::from_record(Arc::new(packed))));
    assert_keys(drain(&queue).await, &[("a", 0)]);
}

/// As when another kind's informer is the first to let go of a namespace.
#[tokio::test(start_paused = true)]
async fn what_is_out_of_scope_is_not_repeated() {
    let owners = Fake::with([object("leaving"), object("staying")]);
    let (queue, _owners) = synced(owners.source(Enqueue::object())).await;
    drain(&queue).await;

    owners.view.lock().0.limit_scope(|key| key.name() == "leaving");
    let _children = start(Fake::with([]).source(nothing()), &queue);
    assert_keys(drain(&queue).await, &[("staying", LOW)]);
}

#[tokio::test(start_paused = true)]
async fn a_value_without_a_summary_is_not_enqueued_when_it_leaves() {
    let (writer, store) = Store::new("derived");
    ["deleted", "leaving"].into_iter().for_each(|name| writer.insert(key(name), 1));
    writer.mark_synced();
    let (queue, _running) = synced(StoreSource::keys(store, |key| [key.clone()])).await;
    drain(&queue).await;

    let mut changes = Changes::new();
    changes.remove(key("deleted"));
    changes.remove_out_of_scope(key("leaving"));
    writer.apply(changes);
    assert_keys(drain(&queue).await, &[("deleted", 0)]);
}

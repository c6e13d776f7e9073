//! Moving from one informer to another.

use std::collections::BTreeMap;

use kubeloop_routed_cache::RoutedCache;

use super::*;

on_both_runtimes!(
    a_route_change_enqueues_for_both_views_whatever_the_change_predicates,
    the_old_view_is_read_until_the_new_one_has_synced_and_its_last_changes_count,
    a_route_change_frees_a_source_that_is_waiting_for_sync,
    a_stopped_informer_is_replaced_even_by_a_missing_optional_kind,
    reconciling_each_key_converges_through_any_mix_of_writes_and_route_changes
);

fn maps() -> GroupVersionKind {
    KindOf::<ConfigMap>::new().gvk().clone()
}

async fn a_route_change_enqueues_for_both_views_whatever_the_change_predicates() {
    let old = Fake::with([pointer("gone", "g"), pointer("kept", "k"), pointer("reused", "r1")]);
    let mut reused = pointer("reused", "r2");
    reused.metadata.uid = Some("another".into());
    let new = Fake::with([pointer("kept", "k"), pointer("fresh", "f"), reused]);
    let cache = RoutedCache::new(old.clone());
    let source = Kind::new(cache.clone(), KindOf::new(), Enqueue::map(target));
    let (queue, running) = synced(source.predicate(Predicate::generation_changed())).await;
    drain(&queue).await;

    cache.route(maps(), new.clone());
    assert_keys(drain(&queue).await, &[("f", LOW), ("g", 0), ("k", LOW), ("r1", 0), ("r2", LOW)]);
    assert!(running.status().is_ready());
    assert_eq!(old.store().subscriptions(), 0);

    old.put(pointer("unseen", "u"));
    new.put(pointer("seen", "s"));
    assert_keys(drain(&queue).await, &[("s", 0)]);
}

async fn the_old_view_is_read_until_the_new_one_has_synced_and_its_last_changes_count() {
    let (old, new) = (Fake::with([object("a"), object("deleted-late")]), Fake::unsynced());
    let cache = RoutedCache::new(old.clone());
    let source = Kind::<ConfigMap>::new(cache.clone(), KindOf::new(), Enqueue::object());
    let held = source.held();
    let (queue, running) = synced(source).await;
    drain(&queue).await;

    cache.route(maps(), new.clone());
    settle().await;
    old.delete("deleted-late");
    old.put(object("added-late"));
    new.put(object("b"));
    assert_keys(drain(&queue).await, &[]);
    assert!(held.get(&key("a")).is_some() && held.get(&key("b")).is_none());
    assert_eq!(running.status().state(), SourceState::Retrying);

    new.mark_synced();
    assert_keys(
        drain(&queue).await,
        &[("a", 0), ("added-late", 0), ("b", LOW), ("deleted-late", 0)],
    );
    assert!(held.get(&key("a")).is_none() && held.get(&key("b")).is_some());
}

async fn a_route_change_frees_a_source_that_is_waiting_for_sync() {
    let cache = RoutedCache::new(Fake::unsynced());
    let queue = Queue::new();
    let _running =
        start(Kind::<ConfigMap>::new(cache.clone(), KindOf::new(), Enqueue::object()), &queue);
    settle().await;
    cache.route(maps(), Fake::with([object("a")]));
    assert_keys(drain(&queue).await, &[("a", LOW)]);
}

async fn a_stopped_informer_is_replaced_even_by_a_missing_optional_kind() {
    let cache = Fake::with([pointer("a", "before")]);
    let (queue, running) =
        synced(cache.source(Enqueue::map(target)).if_missing(IfMissing::Empty)).await;
    drain(&queue).await;

    *cache.view.lock() = Store::new("second");
    cache.put(pointer("a", "after"));
    cache.mark_synced();
    assert_keys(drain(&queue).await, &[("after", 0), ("before", 0)]);

    cache.fail(Some(not_served().await));
    *cache.view.lock() = Store::new("third");
    assert_keys(drain(&queue).await, &[("after", 0)]);
    assert!(running.status().is_ready());
}

#[tokio::test(start_paused = true)]
async fn a_store_source_that_falls_behind_loses_no_deletion() {
    let cache = Fake::with([pointer("a", "1"), pointer("b", "2")]);
    let source = StoreSource::new(cache.store(), Enqueue::map(target)).backlog_limit(3);
    let (queue, _running) = synced(source).await;
    drain(&queue).await;

    cache.delete("a");
    (0..20).for_each(|_| cache.put(pointer("b", "3")));
    assert_eq!(cache.store().subscriptions(), 0);
    assert_keys(drain(&queue).await, &[("1", 0), ("2", 0), ("3", 0)]);
}

/// A reconciler that copies what it reads must end up with the current view.
async fn reconciling_each_key_converges_through_any_mix_of_writes_and_route_changes() {
    for seed in 0..50 {
        let mut random = fastrand::Rng::with_seed(seed);
        let views = [Fake::with([]), Fake::with([]), Fake::with([])];
        let cache = RoutedCache::new(views[0].clone());
        let source = Kind::<ConfigMap>::new(cache.clone(), KindOf::new(), Enqueue::object());
        let source = if is_threaded() { source.poll_interval(Duration::ZERO) } else { source };
        let held = source.held();
        let (queue, running) = synced(source).await;
        let (mut copies, mut current) = (BTreeMap::new(), 0);
        for step in 0..=100 {
            let (pick, name) = (random.usize(..3), random.u8(..6).to_string());
            match if step == 100 { 0 } else { random.u8(..8) } {
                0 => {
                    settle().await;
                    // Routes that change amid several requests in a row make the source pause.
                    while is_threaded() && !running.status().is_ready() {
                        settle().await;
                    }
                    for (key, _) in drain(&queue).await {
                        match held.get(&key) {
                            Some(object) => copies.insert(key, object),
                            None => copies.remove(&key),
                        };
                    }
                    let stored = views[current].store().entries().into_iter();
                    let stored = stored.map(|(key, entry)| (key, entry.value()));
                    assert_eq!(copies, stored.collect(), "seed {seed}, step {step}");
                }
                1 => {
                    current = pick;
                    cache.route(maps(), views[pick].clone());
                }
                2 => tokio::task::yield_now().await,
                3 | 4 => views[pick].delete(&name),
                _ => views[pick].put(pointer(&name, &step.to_string())),
            }
        }
    }
}

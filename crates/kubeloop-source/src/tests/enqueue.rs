use k8s_openapi::{
    api::{apps::v1::Deployment, core::v1::Node},
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};

use super::*;

on_both_runtimes!(
    object_keys_need_no_decoding_and_only_fresh_changes_have_normal_priority,
    label_and_version_predicates_decode_nothing_and_the_others_each_version_once,
    maps_run_on_the_old_object_and_then_the_new,
    one_change_adds_a_key_once_even_if_a_worker_takes_it_meanwhile,
    owners_match_by_group_and_kind_and_a_malformed_one_hides_no_other,
    references_follow_the_referring_objects_and_decode_only_what_changed_among_them,
    a_panic_affects_one_change
);

/// Each owner is an `apiVersion`, a kind, a name and whether it is the controller.
fn child(name: &str, owners: &[(&str, &str, &str, bool)]) -> ConfigMap {
    let mut child = object(name);
    child.owner_references_mut().extend(owners.iter().map(|it| OwnerReference {
        api_version: it.0.into(),
        kind: it.1.into(),
        name: it.2.into(),
        controller: Some(it.3),
        ..OwnerReference::default()
    }));
    child
}

fn deployments(cache: &Arc<Fake>, which: Owners) -> Enqueue<ConfigMap> {
    Enqueue::owner(cache.clone(), &KindOf::<Deployment>::new(), which)
}

async fn object_keys_need_no_decoding_and_only_fresh_changes_have_normal_priority() {
    let cache = Fake::with(["deleted", "edited", "resynced"].map(object));
    let (queue, _running) = synced(cache.source(Enqueue::object())).await;
    assert_keys(drain(&queue).await, &[("deleted", LOW), ("edited", LOW), ("resynced", LOW)]);

    cache.put(object("added"));
    cache.delete("deleted");
    cache.put(object("edited"));
    cache.resync("resynced");
    assert_keys(
        drain(&queue).await,
        &[("added", 0), ("deleted", 0), ("edited", 0), ("resynced", LOW)],
    );
    assert_eq!(cache.decodes.load(Relaxed), 0);
}

async fn label_and_version_predicates_decode_nothing_and_the_others_each_version_once() {
    let cache = Fake::with([]);
    let cheap = cache
        .source(Enqueue::object())
        .predicate(Predicate::labels("to".parse().unwrap()).for_kind())
        .predicate(Predicate::labels_changed().and(Predicate::resource_version_changed()));
    let (queue, _cheap) = synced(cheap).await;
    cache.put(pointer("a", "1"));
    drain(&queue).await;
    cache.put(pointer("a", "2"));
    assert_keys(drain(&queue).await, &[("a", 0)]);
    assert_eq!(cache.decodes.load(Relaxed), 0);

    let costly = cache
        .source(Enqueue::map(target))
        .predicate(Predicate::changed(target))
        .predicate(Predicate::on_update(|_, _| true).for_kind());
    let (_, _costly) = synced(costly).await;
    assert_eq!(cache.decodes.swap(0, Relaxed), 1);
    cache.put(pointer("a", "3"));
    settle().await;
    assert_eq!(cache.decodes.load(Relaxed), 2);
}

async fn maps_run_on_the_old_object_and_then_the_new() {
    let later = Enqueue::map_async(async |object: Arc<ConfigMap>| target(&object));
    for enqueue in [Enqueue::map(target), later] {
        let cache = Fake::with([pointer("a", "z")]);
        let (queue, _running) = synced(cache.source(enqueue)).await;
        drain(&queue).await;
        cache.put(pointer("a", "y"));
        settle().await;
        let order = [(); 2].map(|()| queue.try_next().unwrap().key().clone());
        assert_eq!(order, [key("z"), key("y")]);
        cache.delete("a");
        assert_keys(drain(&queue).await, &[("y", 0)]);
    }
}

async fn one_change_adds_a_key_once_even_if_a_worker_takes_it_meanwhile() {
    let cache = Fake::with([object("a")]);
    let enqueue = Enqueue::with(|_, keys| {
        keys.extend([1, 2]);
        while keys.queue().try_next().is_some() {}
        keys.extend([1, 2, 3]);
    });
    let (queue, _running) = synced(cache.source(enqueue)).await;
    assert_eq!(drain(&queue).await, [(3, LOW)]);
}

#[tokio::test(start_paused = true)]
async fn a_closure_inherits_the_priority_and_may_change_it() {
    let cache = Fake::with([object("a")]);
    let enqueue = Enqueue::with(|_, keys| {
        keys.add_with("later", keys.options().after(secs(5)));
        keys.add_with("urgent", keys.options().priority(7));
    });
    let (queue, _running) = synced(cache.source(enqueue)).await;
    assert_eq!(drain(&queue).await, [("urgent", 7)]);
    sleep(secs(5)).await;
    assert_eq!(drain(&queue).await, [("later", LOW)]);
}

async fn owners_match_by_group_and_kind_and_a_malformed_one_hides_no_other() {
    let mixed = [
        ("apps/v1/extra", "Deployment", "malformed", false),
        ("other/v1", "Deployment", "other-group", false),
        ("v1", "Deployment", "core-group", false),
        ("apps/v1beta2", "Deployment", "old-version", false),
        ("apps/v1", "Deployment", "boss", true),
    ];
    let foreign =
        [("apps/v1", "StatefulSet", "set", true), ("apps/v1", "Deployment", "second", true)];
    let cache = Fake::with([child("a", &mixed), child("b", &foreign), object("orphan")]);
    let (queue, _all) = synced(cache.source(deployments(&cache, Owners::All))).await;
    assert_keys(drain(&queue).await, &[("boss", LOW), ("old-version", LOW), ("second", LOW)]);

    let (queue, _one) = synced(cache.source(deployments(&cache, Owners::Controller))).await;
    assert_keys(drain(&queue).await, &[("boss", LOW)]);
    cache.put(child("a", &[("apps/v1", "Deployment", "heir", true)]));
    assert_keys(drain(&queue).await, &[("boss", 0), ("heir", 0)]);
}

#[tokio::test(start_paused = true)]
async fn a_cluster_scoped_owner_has_no_namespace_and_is_held_back_while_its_kind_is_missing() {
    let cache = Fake::with([child("a", &[("v1", "Node", "n1", false)])]);
    let discovery = Fake::with([]);
    discovery.fail(Some(not_served().await));
    let nodes = Enqueue::owner(discovery.clone(), &KindOf::<Node>::new(), Owners::All);
    let (queue, running) = synced(cache.source(nodes)).await;
    cache.delete("a");
    sleep(secs(25)).await;
    assert!(queue.is_empty() && running.status().is_ready());

    discovery.fail(None);
    sleep(secs(10)).await;
    cache.put(child("b", &[("v1", "Node", "n2", false)]));
    assert_eq!(drain(&queue).await, ["n1", "n2"].map(|name| (ObjectKey::cluster(name), 0)));
}

#[tokio::test(start_paused = true)]
async fn a_failed_owner_lookup_is_retried_before_sync_and_none_outlives_the_source() {
    let (cache, discovery) = (Fake::with([]), Fake::with([]));
    discovery.fail(Some(other("no discovery")));
    let running = start(cache.source(deployments(&discovery, Owners::All)), &Queue::new());
    sleep(secs(15)).await;
    assert!(running.status().to_string().ends_with("retrying: no discovery"));

    discovery.fail(Some(not_served().await));
    assert!(matches!(running.wait_synced(LIMIT).await, Started::Synced));
    running.stop().await;
    settle().await;
    assert_eq!(Arc::strong_count(&discovery), 1);
}

async fn references_follow_the_referring_objects_and_decode_only_what_changed_among_them() {
    let apps = Fake::with([pointer("a", "tls"), pointer("b", "tls"), pointer("c", "db")]);
    let secrets = Fake::with([object("db")]);
    let primary = apps.source(Enqueue::object());
    let (queue, _secrets) =
        synced(secrets.source(Enqueue::references(&primary.held(), target))).await;
    let (_, _apps) = synced(primary).await;

    secrets.put(object("tls"));
    secrets.put(object("unused"));
    assert_keys(drain(&queue).await, &[("a", 0), ("b", 0)]);

    apps.put(pointer("b", "db"));
    secrets.delete("db");
    assert_keys(drain(&queue).await, &[("b", 0), ("c", 0)]);
    assert_eq!((apps.decodes.load(Relaxed), secrets.decodes.load(Relaxed)), (4, 0));
}

async fn a_panic_affects_one_change() {
    let cache = Fake::with(["bad-map", "bad-test", "good"].map(object));
    let fussy = Enqueue::map(|object: &ConfigMap| {
        assert_ne!(object.name_any(), "bad-map");
        [ObjectKey::of(object)]
    });
    let source = cache.source(fussy).predicate(Predicate::object(|object: &ConfigMap| {
        assert_ne!(object.name_any(), "bad-test");
        true
    }));
    let (queue, running) = synced(source).await;
    assert_keys(drain(&queue).await, &[("bad-test", LOW), ("good", LOW)]);
    assert!(running.status().is_ready());
}

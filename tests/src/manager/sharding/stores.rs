//! What each replica stores, and what its reads give.

use std::collections::BTreeSet;

use futures::future::join_all;
use k8s_openapi::api::core::v1::Secret;
use kube_client::api::ObjectMeta;
use kubeloop::{cache::NamespaceSet, shard::Slot};
use kubeloop_envtest::proxy::Select;

use super::*;

fn secret(name: &str) -> Secret {
    Secret {
        metadata: ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() },
        ..Secret::default()
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn children_move_with_their_owner_and_nothing_is_pruned_or_taken_for_deleted() {
    let (env, proxy, widgets) =
        (group("key").await, shared_plane().proxy().unwrap(), WidgetKind::shared().await);
    let names = Vec::from_iter((0..40).map(|n| format!("widget-{n}")));
    join_all(names.iter().map(|name| widgets.put(&env, name, 1))).await;
    env.api().create(&Default::default(), &secret("unowned")).await.unwrap();
    let (missing, touched) =
        (Arc::new(Mutex::new(Vec::new())), Arc::new(Mutex::new(BTreeSet::new())));
    // Each run's replica and key, and whether that replica held the key's slot.
    let runs = Arc::new(Mutex::new(BTreeSet::<(&str, String, bool)>::new()));
    let until_all_ran_on = async |replica: &str| {
        let count = async || runs.lock().iter().filter(|it| it.0 == replica && it.2).count();
        eventually_eq("its runs", names.len(), count).await;
    };
    let start = |replica: &'static str| {
        let manager = sharded(&env, proxy.client()).build().unwrap();
        let tracked = manager.controller::<Widget>().manages::<ConfigMap>().manages::<Secret>();
        let tracked = tracked.reconcile_with(async |widget, client| {
            let children = client.children(&widget);
            children.apply(config_map(&format!("{}-map", widget.name_any()), "0")).await?;
            children.apply(secret(&format!("{}-secret", widget.name_any()))).await?;
            children.prune().await?;
            Ok(Action::done())
        });
        manager.add(tracked).unwrap();
        let (client, missing, touched) = (manager.client(), missing.clone(), touched.clone());
        let wired = manager.controller::<Widget>().name("wired").owns::<Secret>();
        let (runs, own) = (runs.clone(), manager.clone());
        let wired = wired.reconcile_key(move |key, _| {
            let is_held = slots(&own).contains(Layout::Key.slot(&key));
            runs.lock().insert((replica, key.name().to_owned(), is_held));
            let (client, missing, touched) = (client.clone(), missing.clone(), touched.clone());
            async move {
                if client.get::<Widget>(&key).await?.is_none() {
                    missing.lock().push(key.name().to_owned());
                }
                let child =
                    client.get::<Secret>(&key.sibling(&format!("{}-secret", key.name()))).await?;
                touched.lock().extend(child.and_then(|it| it.labels().get("touched").cloned()));
                Ok(Action::done())
            }
        });
        manager.add(wired).unwrap();
        (Running::new(&manager), manager)
    };
    let until_stored = async |manager: &Manager| {
        let own = names.iter().filter(|name| holds(manager, &env, name)).count();
        let counts = async || ["Widget", "ConfigMap", "Secret"].map(|kind| stored(manager, kind));
        eventually_eq("its objects", [own, own, 2 * own], counts).await;
    };
    let (leaving, first) = start("first");
    until_balanced(&[&first]).await;
    until_stored(&first).await;
    until_all_ran_on("first").await;
    let (running, second) = start("second");
    until_balanced(&[&first, &second]).await;
    until_stored(&first).await;
    until_stored(&second).await;

    let (client, key) = (first.client(), |name: &str| ObjectKey::namespaced(&env.namespace, name));
    let own = names.iter().find(|name| holds(&first, &env, name)).unwrap();
    let other = names.iter().find(|name| holds(&second, &env, name)).unwrap();
    let beyond = || -> u64 {
        let reads = first.inspect().server_reads.into_iter();
        reads
            .filter(|it| it.reason == "shard" && it.kind.ends_with("Widget"))
            .map(|it| it.count)
            .sum()
    };
    let before = beyond();
    assert!(client.get::<Widget>(&key(own)).await.unwrap().is_some());
    assert!(client.get::<Widget>(&key(other)).await.unwrap().is_some());
    assert!(client.get::<Secret>(&key("unowned")).await.unwrap().is_some());
    let all = Selection::<Widget>::new().namespace(&env.namespace);
    assert_eq!(client.list(&all).await.unwrap().len(), names.len());
    assert_eq!(beyond(), before + 2);
    assert_eq!(first.cache().list(&all).await.unwrap().len(), names.len());

    // The child of a key that has moved wakes it on its new holder.
    let (maps, child) = (env.api::<ConfigMap>(), format!("{other}-map"));
    maps.delete(&child, &Default::default()).await.unwrap();
    eventually("the child", async || maps.get_opt(&child).await.unwrap().is_some()).await;
    let touch = KubePatch::Merge(json!({ "metadata": { "labels": { "touched": "yes" } } }));
    env.api::<Secret>()
        .patch(&format!("{other}-secret"), &PatchParams::default(), &touch)
        .await
        .unwrap();
    eventually("the owner", async || touched.lock().contains("yes")).await;

    leaving.stop().await;
    until_balanced(&[&second]).await;
    until_stored(&second).await;
    until_all_ran_on("second").await;
    running.stop().await;
    let strays = Vec::from_iter(runs.lock().iter().filter(|it| !it.2).cloned());
    assert!(strays.is_empty(), "runs for keys that had left: {strays:?}");
    assert_eq!(*missing.lock(), [""; 0]);
    let deletions = proxy.requests(&Select::all().method(http::Method::DELETE));
    assert!(deletions.iter().all(|it| it.resource() == Some("leases")));
}

#[tokio::test]
async fn a_tracked_read_that_another_replica_may_hold_is_polled() {
    let env = group("key").await;
    let names = create(&env, "map", 10).await;
    let manager = sharded(&env, env.client.clone()).build().unwrap();
    let controller = manager.controller::<ConfigMap>().reconcile_with(async |map, client| {
        client.get::<ConfigMap>(&ObjectKey::of(&map).sibling("map-0")).await?;
        Ok(Action::done())
    });
    manager.add(controller).unwrap();
    let running = Running::new(&manager);
    let slot = |name| Slot::of(&format!("{}/{name}", env.namespace));
    let apart = names.iter().filter(|name| slot(*name) != slot(&names[0])).count();
    eventually_eq("the polls", apart, async || manager.inspect().controllers[0].delayed).await;
    running.stop().await;
}

#[tokio::test]
async fn a_kind_with_two_roles_is_whole_and_its_keys_are_still_divided_and_filtered() {
    let (env, work) = (group("key").await, Work::default());
    let count = create(&env, "long", 20).await.len();
    create(&env, "ignored", 20).await;
    let start = || {
        let (manager, name, work) =
            (sharded(&env, env.client.clone()).build().unwrap(), unique("replica"), work.clone());
        let replica = name.clone();
        let wanted = Predicate::object(|map: &ConfigMap| map.name_any().starts_with("long"));
        let controller = manager
            .controller::<ConfigMap>()
            .predicate(wanted)
            .watches::<ConfigMap>(|_, _| Vec::new());
        let controller = controller.reconcile(move |map, cx| {
            let run = work.begin(&replica, &map);
            async move {
                cx.cancelled().await;
                drop(run);
                Ok(Action::done())
            }
        });
        manager.add(controller.workers(64)).unwrap();
        Replica { name, running: Running::new(&manager), manager }
    };
    let (first, second) = (start(), start());
    work.until_divided(&env, &[&first, &second], count).await;
    assert_eq!(stored(&second.manager, "ConfigMap"), 2 * count);
    first.running.stop().await;
    work.until_all_run_on(&second, count).await;
    second.running.stop().await;
    assert_eq!(work.read(BTreeMap::len), count);
}

#[tokio::test(flavor = "multi_thread")]
async fn by_namespace_a_replica_stores_and_lists_only_its_namespaces_unless_a_kind_is_whole() {
    let (env, widgets) = (group("namespace").await, WidgetKind::shared().await);
    // Of two replicas, the first keeps the lower slots.
    let mut tenants = BTreeMap::new();
    while tenants.len() < 2 {
        let tenant = Env::new().await;
        tenants.insert(Slot::of(&tenant.namespace).number() / 128, tenant);
    }
    for tenant in tenants.values() {
        create(tenant, "map", 3).await;
        widgets.put(tenant, "shared", 1).await;
        tenant.api().create(&Default::default(), &secret("token")).await.unwrap();
    }
    let seen = Arc::new(Mutex::new(BTreeMap::new()));
    let start = || {
        let set = NamespaceSet::new(tenants.values().map(|it| &*it.namespace)).unwrap();
        let manager = sharded(&env, env.client.clone()).cache(|it| it.namespace_set(set));
        let (manager, seen) =
            (manager.shard_layout(Layout::Namespace).build().unwrap(), seen.clone());
        let controller = manager.controller::<ConfigMap>().reads::<Secret>();
        let controller = controller.watch(KindOf::<Widget>::new()).unsharded().read();
        let controller = controller.reconcile_with(move |map, client| {
            let seen = seen.clone();
            async move {
                let secrets = client
                    .list::<Secret>(&Selection::new().namespace(&map.namespace().unwrap()))
                    .await?;
                seen.lock().insert(ObjectKey::of(&map), secrets.len());
                Ok(Action::done())
            }
        });
        manager.add(controller).unwrap();
        (Running::new(&manager), manager)
    };
    let (first_run, first) = start();
    until_balanced(&[&first]).await;
    let (second_run, second) = start();
    until_balanced(&[&first, &second]).await;
    for manager in [&first, &second] {
        let counts = async || ["ConfigMap", "Secret", "Widget"].map(|kind| stored(manager, kind));
        eventually_eq("its objects", [3, 1, 2], counts).await;
    }
    for tenant in tenants.values() {
        tenant.api().create(&Default::default(), &secret("another")).await.unwrap();
    }
    eventually_eq("the lists", vec![2; 6], async || Vec::from_iter(seen.lock().values().copied()))
        .await;
    assert!(second.inspect().server_reads.iter().all(|it| it.reason != "shard"));
    let elsewhere = Selection::<Secret>::new().namespace(&tenants[&0].namespace);
    assert_eq!(second.client().list(&elsewhere).await.unwrap().len(), 2);
    tokio::join!(first_run.stop(), second_run.stop());
}

#[tokio::test]
async fn a_read_from_the_cache_beside_a_share_is_whole_and_warns_once_even_if_it_is_strict() {
    for is_strict in [false, true] {
        let (env, (log, _guard)) = (group("key").await, Log::capture());
        let count = create(&env, "map", 3).await.len();
        let builder = sharded(&env, env.client.clone()).cache(|it| it.strict(is_strict));
        let Replica { manager, running, .. } = Work::default().start(builder);
        until_balanced(&[&manager]).await;
        let cache = manager.cache();
        for _ in 0..2 {
            assert_eq!(cache.list(&Selection::<ConfigMap>::new()).await.unwrap().len(), count);
            let all = cache.informers(None);
            all.iter().find(|it| !it.is_sharded()).unwrap().stop().await;
        }
        assert_eq!(cache.list(&Selection::<Secret>::new()).await.is_err(), is_strict);
        assert_eq!(log.lines_with(&["beside its share"]), 1);
        running.stop().await;
    }
}

#[tokio::test]
async fn a_get_is_answered_by_whichever_share_of_the_kind_has_the_object() {
    let (env, widgets) = (group("key").await, WidgetKind::shared().await);
    let names = Vec::from_iter((0..40).map(|n| format!("widget-{n}")));
    join_all(names.iter().map(|name| widgets.put(&env, name, 1))).await;
    let maps = create(&env, "map", 40).await;
    let start = || {
        let manager = sharded(&env, env.client.clone()).build().unwrap();
        let owner = manager.controller::<Widget>().owns::<ConfigMap>();
        manager.add(owner.reconcile(async |_, _| Ok(Action::done()))).unwrap();
        manager.add(Work::default().controller(&manager, "any")).unwrap();
        (Running::new(&manager), manager)
    };
    let api = env.api::<ConfigMap>();
    for name in &names {
        let mut child = config_map(&format!("{name}-map"), "0");
        let owner = env.api::<Widget>().get(name).await.unwrap();
        child.metadata.owner_references = owner.controller_owner_ref(&()).map(|it| vec![it]);
        api.create(&Default::default(), &child).await.unwrap();
    }
    let ((first_run, first), (second_run, second)) = (start(), start());
    until_balanced(&[&first, &second]).await;

    let is_own = |name: &&String| holds(&first, &env, name);
    let children = names.iter().filter(is_own).map(|name| format!("{name}-map"));
    let wanted = Vec::from_iter(children.chain(maps.iter().filter(is_own).cloned()));
    let asked = || first.inspect().server_reads.iter().map(|it| it.count).sum::<u64>();
    // The shares may still be listing.
    eventually_eq("the reads from the server", 0, async || {
        let before = asked();
        for name in &wanted {
            let key = ObjectKey::namespaced(&env.namespace, name);
            assert!(first.client().get::<ConfigMap>(&key).await.unwrap().is_some());
        }
        asked() - before
    })
    .await;
    tokio::join!(first_run.stop(), second_run.stop());
}

#[tokio::test]
async fn with_a_whole_primary_what_a_key_has_read_is_let_go_with_its_slot_and_found_again() {
    let env = group("key").await;
    let names = create(&env, "map", 20).await;
    for name in &names {
        env.api().create(&Default::default(), &secret(name)).await.unwrap();
    }
    let manager = sharded(&env, env.client.clone()).build().unwrap();
    let read = Arc::new(Mutex::new(BTreeMap::new()));
    let controller = manager.controller::<ConfigMap>().reads_on_demand::<Secret>();
    let (controller, log) =
        (controller.watch(KindOf::<ConfigMap>::new()).unsharded().read(), read.clone());
    let controller = controller.reconcile_with(move |map, client| {
        let log = log.clone();
        async move {
            let secret = client.get::<Secret>(&ObjectKey::of(&map)).await?.unwrap();
            log.lock().insert(map.name_any(), Arc::downgrade(&secret));
            Ok(Action::done())
        }
    });
    manager.add(controller).unwrap();
    let running = Running::new(&manager);
    let kept = async || read.lock().values().filter(|it| it.strong_count() > 0).count();
    eventually_eq("the Secrets in memory", names.len(), kept).await;

    let other = Work::default().start(sharded(&env, env.client.clone()));
    until_balanced(&[&manager, &other.manager]).await;
    let own = names.iter().filter(|name| holds(&manager, &env, name)).count();
    eventually_eq("the Secrets in memory", own, kept).await;
    other.running.stop().await;
    eventually_eq("the Secrets in memory", names.len(), kept).await;
    running.stop().await;
}

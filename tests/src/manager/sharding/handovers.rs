//! Slots that move between replicas.

use std::{collections::BTreeSet, future::pending};

use k8s_openapi::api::core::v1::{Secret, ServiceAccount};
use kubeloop::{
    cache::Config,
    informer::Settings,
    manager::{Caching, Error},
    shard::Slot,
};
use kubeloop_envtest::proxy::{Failure, Fault, Select};
use tokio::time::Instant;

use super::{super::until_ready, *};

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn thousands_of_keys_neither_overlap_nor_get_lost_as_replicas_join_leave_and_die() {
    const COUNT: usize = 2030;
    let (env, work) = (group("key").await, Work::default());
    let names = create(&env, "map", 2000).await;
    create(&env, "long", 30).await;
    let start = || work.start(sharded(&env, env.client.clone()));
    let first = start();
    work.until_divided(&env, &[&first], COUNT).await;

    let mut written = BTreeMap::new();
    let churn = async {
        for (serial, name) in (1..).zip(names[..200].iter().cycle()) {
            env.put_config_map(name, &serial.to_string()).await;
            written.insert(name, serial);
            sleep(Duration::from_millis(20)).await;
        }
    };
    let changes = async {
        let (second, third) = (start(), start());
        work.until_divided(&env, &[&first, &second, &third], COUNT).await;
        for it in [&first, &second, &third] {
            let own =
                work.read(|keys| keys.values().filter(|last| last.replica == it.name).count());
            assert!((COUNT / 4..COUNT / 2).contains(&own), "{own}");
            eventually_eq("its objects", own, async || stored(&it.manager, "ConfigMap")).await;
        }
        first.running.stop().await;
        work.until_divided(&env, &[&second, &third], COUNT).await;
        second.running.1.abort();
        work.until_divided(&env, &[&third], COUNT).await;
        third
    };
    let last = tokio::select! { last = changes => last, () = churn => unreachable!() };
    let has_all = |keys: &BTreeMap<String, LastRun>| {
        written.iter().all(|(name, &it)| keys[*name].value >= it)
    };
    eventually("the last changes", async || work.read(has_all)).await;
    last.running.stop().await;
}

#[tokio::test]
async fn a_new_holder_whose_watches_lag_reads_what_was_written_before_the_handover() {
    let (env, proxy) = (group("key").await, shared_plane().proxy().unwrap());
    let put_secret = async |name: &str, value: &str| {
        let metadata = json!({ "name": name, "labels": { "value": value } });
        let secret =
            KubePatch::Apply(json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata }));
        env.api::<Secret>().patch(name, &PatchParams::apply("test"), &secret).await.unwrap();
    };
    put_secret("token", "0").await;
    let names = create(&env, "map", 40).await;
    let old = Work::default().start(sharded(&env, env.client.clone()));
    // Held events would hold up a streaming list too.
    let plain = Config::new()
        .namespace(&env.namespace)
        .settings(Settings::default().streaming_lists(false));
    let new = sharded(&env, proxy.client()).cache(|it| it.defaults(plain)).build().unwrap();
    let seen = Arc::new(Mutex::new(BTreeMap::<String, BTreeSet<_>>::new()));
    let log = seen.clone();
    let controller =
        new.controller::<ConfigMap>().reads::<Secret>().reconcile_with(move |map, client| {
            let log = log.clone();
            async move {
                let secret =
                    client.get::<Secret>(&ObjectKey::of(&map).sibling("token")).await?.unwrap();
                let listed = client
                    .list::<Secret>(&Selection::new().namespace(&map.namespace().unwrap()))
                    .await?;
                let view = (value(&map), secret.labels()["value"].clone(), listed.len());
                log.lock().entry(map.name_any()).or_default().insert(view);
                Ok(Action::done())
            }
        });
    new.add(controller).unwrap();
    let (cache, key) = (new.cache(), |name: &str| ObjectKey::namespaced(&env.namespace, name));
    cache.get::<ConfigMap>(&key("late")).await.unwrap();
    let running = Running::new(&new);
    until_balanced(&[&old.manager, &new]).await;
    let moving = Vec::from_iter(names.iter().filter(|name| holds(&old.manager, &env, name)));
    eventually_eq("its keys", names.len() - moving.len(), async || seen.lock().len()).await;

    let lagging =
        Select::watches().resource("secrets").or(Select::watches().resource("configmaps"));
    let lag = proxy.hold_events(&lagging);
    put_secret("token", "1").await;
    put_secret("other", "1").await;
    env.put_config_map("late", "1").await;
    for name in &moving {
        env.put_config_map(name, "1").await;
    }
    old.running.stop().await;
    eventually_eq("all keys", names.len() + 1, async || seen.lock().len()).await;
    assert!(!moving.is_empty());
    for name in moving {
        assert_eq!(seen.lock()[name], BTreeSet::from([(1, "1".to_owned(), 2)]));
    }
    assert!(new.inspect().server_reads.iter().any(|it| it.reason == "handover"));
    assert!(cache.get::<ConfigMap>(&key("late")).await.unwrap().is_some());
    eventually("fresh watches", async || new.inspect().watches.iter().all(|it| !it.is_stale)).await;
    drop(lag);
    running.stop().await;
}

#[tokio::test]
async fn a_slot_waits_a_lease_duration_after_an_unanswered_write_or_an_aborted_reconcile() {
    let pause = async |is_aborted: bool| {
        let (env, proxy) = (group("key").await, shared_plane().proxy().unwrap());
        let _lost = proxy.inject(&Select::writes().resource("configmaps"), Fault::lose_response());
        let count = create(&env, "map", 30).await.len();
        let first = sharded(&env, proxy.client()).build().unwrap();
        let (client, faults) = (first.client(), Arc::new(Mutex::new(BTreeMap::new())));
        let noted = faults.clone();
        let controller = first.controller::<ConfigMap>().reconcile(move |map, cx| {
            let (client, noted) = (client.clone(), noted.clone());
            async move {
                noted.lock().entry(map.name_any()).or_insert(None);
                cx.cancelled().await;
                noted.lock().entry(map.name_any()).or_default().get_or_insert(Instant::now());
                if is_aborted {
                    pending::<()>().await;
                }
                client
                    .of(&KindOf::<ConfigMap>::new())
                    .patch(&ObjectKey::of(&map), Patch::merge(json!({})))
                    .await?;
                Ok(Action::done())
            }
        });
        let limit = Duration::from_secs(if is_aborted { 1 } else { 3600 });
        first
            .add(controller.workers(count).timeout(limit).timeout_grace(Duration::from_millis(1)))
            .unwrap();
        let running = Running::new(&first);
        eventually_eq("the reconciles", count, async || faults.lock().len()).await;

        let work = Work::default();
        let second = work.start(sharded(&env, env.client.clone()));
        let moved = async || work.read(|keys| keys.keys().next().cloned());
        let name = eventually_some("a key to move", moved).await;
        let pause = faults.lock()[&name].unwrap().elapsed();
        running.1.abort();
        second.running.stop().await;
        pause
    };
    let (unanswered, aborted) = tokio::join!(pause(false), pause(true));
    assert!(unanswered.min(aborted) >= LEASE_DURATION, "{unanswered:?} {aborted:?}");
}

#[tokio::test]
async fn the_slots_of_work_that_is_aborted_at_a_stop_are_left_to_expire() {
    let (env, work) = (group("key").await, Work::default());
    let count = create(&env, "long", 5).await.len();
    let replica = work.start(sharded(&env, env.client.clone()).grace_period(WRAP_UP / 10));
    work.until_all_run_on(&replica, count).await;
    let busy =
        Slots::from_iter((0..count).map(|n| Slot::of(&format!("{}/long-{n}", env.namespace))));
    replica.manager.shut_down();
    assert!(matches!(replica.running.ended().await, Err(Error::Overran { .. })));
    let lease = env.api::<Lease>().get(TABLE).await.unwrap();
    let table: serde_json::Value = lease.annotations()["kubeloop/slots"].parse().unwrap();
    let entry = table["members"].as_object().unwrap().values().next().unwrap();
    assert_eq!(Slots::parse(entry["slots"].as_str().unwrap()).unwrap() & busy, busy);
}

#[tokio::test]
async fn a_replica_that_cannot_list_afresh_releases_its_slots_and_fails() {
    let (env, work, proxy) = (group("key").await, Work::default(), shared_plane().proxy().unwrap());
    let count = create(&env, "long", 20).await.len();
    let first = work.start(sharded(&env, env.client.clone()));
    let second = work.start(sharded(&env, proxy.client()).sync_timeout(Duration::from_secs(10)));
    work.until_divided(&env, &[&first, &second], count).await;
    let own = work.read(|keys| keys.values().filter(|it| it.replica == second.name).count());

    let _broken =
        proxy.inject(&Select::all().resource("configmaps"), Fault::fail(Failure::new(500)));
    first.running.stop().await;
    eventually_eq("its slots", 256, async || slots(&second.manager).len()).await;
    assert_eq!(work.running() as usize, own);
    assert!(matches!(second.running.ended().await, Err(Error::Handover(_))));
    let leases = env.api::<Lease>().list(&Default::default()).await.unwrap().items;
    assert_eq!(Vec::from_iter(leases.iter().map(Lease::name_any)), ["test", TABLE]);
    // A member that has left may still be marked, with no slots.
    let table: serde_json::Value = leases[1].annotations()["kubeloop/slots"].parse().unwrap();
    let mut entries = table["members"].as_object().unwrap().values();
    assert!(entries.all(|it| it["slots"] == "" && it["leaving"] == true), "{table}");
}

#[tokio::test]
async fn other_keys_go_by_their_text_and_unsharded_controllers_stay_on_the_leader() {
    let env = group("key").await;
    let names = create(&env, "map", 30).await;
    let ran = Arc::new(Mutex::new(BTreeMap::<_, BTreeSet<String>>::new()));
    let start = async |replica: usize| {
        let manager = sharded(&env, env.client.clone()).build().unwrap();
        let note = |controller: &'static str| {
            let ran = ran.clone();
            move |name: &str| {
                ran.lock().entry((controller, replica)).or_default().insert(name.into());
                async { Ok(Action::done()) }
            }
        };
        let (whole, by_text) = (note("whole"), note("text"));
        let unsharded = manager.controller::<ConfigMap>().unsharded();
        manager.add(unsharded.reconcile_key(move |key, _| whole(key.name()))).unwrap();
        let store = manager.cache().informer(&KindOf::<ConfigMap>::new()).await.unwrap().store();
        let own = Controller::for_store("text", store, move |key, _, _| by_text(key.name()));
        manager.add(Task::sharded(own, |key| key.name().to_uppercase())).unwrap();
        let running = Running::new(&manager);
        until_ready(&manager).await;
        (manager, running)
    };
    let ran_on =
        |controller, replica| ran.lock().get(&(controller, replica)).cloned().unwrap_or_default();
    let all = BTreeSet::from_iter(names);
    let (leader, leading) = start(0).await;
    eventually_eq("its keys", all.clone(), async || ran_on("whole", 0)).await;
    eventually_eq("its keys", all.clone(), async || ran_on("text", 0)).await;
    let (other, running) = start(1).await;
    until_balanced(&[&leader, &other]).await;
    let is_its = |name: &&String| slots(&other).contains(Slot::of(&name.to_uppercase()));
    let share = BTreeSet::from_iter(all.iter().filter(is_its).cloned());
    eventually_eq("its share", share, async || ran_on("text", 1)).await;
    assert!(ran_on("whole", 1).is_empty());

    leading.stop().await;
    eventually_eq("its keys", all.clone(), async || ran_on("whole", 1)).await;
    eventually_eq("its keys", all, async || ran_on("text", 1)).await;
    running.stop().await;
}

#[tokio::test]
async fn a_claim_does_not_wait_for_the_engines_private_informers_or_those_that_only_reads_use() {
    let (env, proxy) = (group("key").await, shared_plane().proxy().unwrap());
    let count = create(&env, "map", 30).await.len();
    let manager = sharded(&env, proxy.client()).build().unwrap();
    let ran = Arc::new(Mutex::new(BTreeSet::new()));
    let (cache, log) = (manager.cache(), ran.clone());
    let store = cache.informer(&KindOf::<ConfigMap>::new()).await.unwrap().store();
    let own = Controller::for_store("text", store, move |key, _, _| {
        log.lock().insert(key.name().to_owned());
        async { Ok(Action::done()) }
    });
    cache.list(&Selection::<Secret>::new()).await.unwrap();
    let accounts = |view: &Manager| {
        view.controller::<ServiceAccount>().reconcile(async |_, _| Ok(Action::done()))
    };
    manager.engine().start("accounts", Caching::Private, accounts).unwrap();
    let running = Running::new(&manager);
    within("the engine", manager.engine().handle("accounts").unwrap().started()).await.unwrap();

    let unrelated = Select::all().resource("secrets").or(Select::all().resource("serviceaccounts"));
    let _broken = proxy.inject(&unrelated, Fault::fail(Failure::new(500)));
    // The first claim follows this.
    manager.add(Task::sharded(own, |key| key.name().into())).unwrap();
    eventually_eq("its keys", count, async || ran.lock().len()).await;
    running.stop().await;
}

#[tokio::test]
async fn a_first_start_and_a_handover_log_no_trouble_and_a_lost_table_does() {
    let (env, work) = (Env::new().await, Work::default());
    let (log, _guard) = Log::capture_from(tracing::Level::INFO);
    create(&env, "map", 10).await;
    let first = work.start(sharded(&env, env.client.clone()));
    work.until_divided(&env, &[&first], 10).await;
    let second = work.start(sharded(&env, env.client.clone()));
    work.until_divided(&env, &[&first, &second], 10).await;
    first.running.stop().await;
    work.until_divided(&env, &[&second], 10).await;
    for word in ["WARN", "ERROR", "a gap"] {
        assert_eq!(log.find(&[word]), [""; 0]);
    }

    env.api::<Lease>().delete(TABLE, &Default::default()).await.unwrap();
    eventually("a warning", async || log.lines_with(&["WARN", "slot table"]) > 0).await;
    second.running.stop().await;
}

//! Namespaces behind one cluster-wide watch for each kind.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
};

use kubeloop_envtest::proxy::Cut;

use super::*;

fn watches() -> Select {
    Select::watches().resource("configmaps")
}

fn version(map: &ConfigMap) -> u64 {
    map.resource_version().unwrap().parse().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_selector_opens_one_watch_for_each_kind() {
    let (a, b, outside) = tokio::join!(Env::new(), Env::new(), Env::new());
    let (proxy, team) = (shared_plane().proxy().unwrap(), unique("team"));
    let builder = Manager::builder("test", proxy.client()).cluster_wide_watch(true);
    let manager = builder.namespace_selector(format!("team={team}").parse().unwrap());
    let (manager, seen) = (manager.build().unwrap(), Seen::default());
    let controller = manager.controller::<ConfigMap>().owns::<Secret>();
    manager.add(controller.reconcile(seen.recorder()).workers(1)).unwrap();
    let running = Running::new(&manager);
    // A join is a gap, after which a key may be reconciled twice.
    let (reconciled, mut expected) =
        (async || BTreeSet::from_iter(seen.0.lock().clone()), BTreeSet::new());
    for (env, listed, watched) in [(&a, "a-listed", "a-watched"), (&b, "b-listed", "b-watched")] {
        env.put_config_map(listed, "1").await;
        label(env, &env.namespace, Some(&team)).await;
        expected.insert(listed.to_owned());
        eventually_eq("the keys", expected.clone(), reconciled).await;
        outside.put_config_map("outside", &env.namespace).await;
        env.put_config_map(watched, "1").await;
        expected.insert(watched.to_owned());
        eventually_eq("the keys", expected.clone(), reconciled).await;
        assert_eq!(state(&manager, env), Some(NamespaceState::Active));
    }
    for resource in ["configmaps", "secrets"] {
        let watches = Select::watches().resource(resource);
        eventually_eq("the watches", 1, async || proxy.open_watches(&watches)).await;
        assert!(proxy.requests(&watches).iter().all(|it| it.namespace().is_none()));
    }

    label(&a, &a.namespace, None).await;
    eventually_eq("the objects", 2, async || stored(&manager)).await;
    label(&b, &b.namespace, None).await;
    eventually_eq("the watches", 0, async || proxy.open_watches(&watches())).await;
    running.stop().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn joins_and_leaves_under_steady_writes_lose_nothing() {
    const EACH: usize = 500;
    let all: Vec<Env> = stream::iter(0..4).then(|_| Env::new()).collect().await;
    let (steady, proxy) = (&all[0], shared_plane().proxy().unwrap());
    let fill = stream::iter(0..EACH * all.len()).for_each_concurrent(16, async |n| {
        let map = config_map(&format!("map-{}", n % EACH), "0");
        all[n / EACH].api().create(&Default::default(), &map).await.unwrap();
    });
    fill.await;
    let set = NamespaceSet::new([&*steady.namespace]).unwrap().cluster_wide_watch(true);
    let cache = InformerCache::builder(proxy.client()).namespace_set(set.clone()).build().unwrap();
    let store = cache.informer(&KindOf::<ConfigMap>::new()).await.unwrap().store();
    within("the sync", store.synced()).await.unwrap();

    // Each write adds one to its object's count, so a lost or a stale event breaks the sequence.
    let count = |map: &ConfigMap| map.labels().get("count").map_or(0, |it| it.parse().unwrap());
    let (mut notices, is_done) = (store.subscribe(), AtomicBool::new(false));
    let write = async |env: &Env| {
        for n in (0usize..).take_while(|_| !is_done.load(SeqCst)) {
            let labels = json!({ "count": (n / 5 + 1).to_string() });
            let patch = KubePatch::Merge(json!({ "metadata": { "labels": labels } }));
            let name = format!("map-{}", n % 5);
            env.api::<ConfigMap>().patch(&name, &PatchParams::default(), &patch).await.unwrap();
        }
    };
    let churn = async {
        for round in 0..4 {
            for env in &all[1..] {
                set.remove(&env.namespace).await;
                set.insert(&env.namespace).unwrap();
            }
            if round == 2 {
                eventually("a cut", async || proxy.cut_watches(&watches(), Cut::Abrupt) > 0).await;
            }
            for env in &all {
                let read = async || store.get(&key(env, "map-0")).map(|it| count(&it));
                let first: usize = eventually_some("the list", read).await;
                eventually("more writes", async || read().await > Some(first + 1)).await;
            }
        }
        is_done.store(true, SeqCst);
    };
    tokio::join!(futures::future::join_all(all.iter().map(write)), churn);

    let mut served = BTreeMap::new();
    for env in &all {
        let maps = env.api::<ConfigMap>().list(&Default::default()).await.unwrap();
        served.extend(maps.iter().map(|it| (ObjectKey::of(it), (version(it), count(it)))));
    }
    let mut known = BTreeMap::new();
    while known != served {
        let Notice::Change(key, event) = within("a change", notices.next()).await.unwrap() else {
            continue;
        };
        let Some(map) = event.after() else {
            assert!(event.is_out_of_scope() && key.namespace() != Some(&steady.namespace));
            known.remove(&key);
            continue;
        };
        if let Some((_, before)) = known.insert(key.clone(), (version(map), count(map))) {
            assert_eq!(count(map), before + 1, "{key}");
        }
    }
    assert_eq!(proxy.open_watches(&watches()), 1);
    assert!(proxy.requests(&watches()).iter().all(|it| it.namespace().is_none()));

    let expire = async || proxy.force_relist(&watches()) > 0;
    eventually("a 410", expire).await;
    for env in &all {
        env.put_config_map("late", "1").await;
    }
    eventually_eq("the objects", served.len() + all.len(), async || store.len()).await;
    eventually_eq("the watches", 1, async || proxy.open_watches(&watches())).await;
}

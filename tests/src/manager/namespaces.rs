//! Namespaces that come and go, or are forbidden.

use std::{collections::BTreeSet, pin::pin, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, stream};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
use kube_client::{
    Api,
    api::{Patch as KubePatch, PatchParams},
};
use kubeloop::{
    cache::{self, InformerCache, NamespaceSet},
    controller::Controller,
    inspect::DebugPage,
    manager::{Builder, inspection::NamespaceState},
    prelude::*,
    source::KindStore,
};
use kubeloop_envtest::Permission;
use parking_lot::Mutex;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    sync::Semaphore,
};

use super::{Running, Seen, any_port, get, until_ready};
use crate::support::*;

fn key(env: &Env, name: &str) -> ObjectKey {
    ObjectKey::namespaced(&env.namespace, name)
}

fn following(env: &Env, set: &NamespaceSet) -> Builder {
    Manager::builder("test", env.client.clone()).cache(|cache| cache.namespace_set(set.clone()))
}

fn stored(manager: &Manager) -> usize {
    let kind = KindOf::<ConfigMap>::new();
    manager.cache().informers(Some(kind.gvk())).iter().map(|it| it.objects()).sum()
}

fn state(manager: &Manager, env: &Env) -> Option<NamespaceState> {
    let mut all = manager.inspect().namespaces.into_iter();
    all.find(|it| it.name == env.namespace).map(|it| it.state)
}

async fn label(env: &Env, namespace: &str, team: Option<&str>) {
    let patch = KubePatch::Merge(json!({ "metadata": { "labels": { "team": team } } }));
    let namespaces = Api::<Namespace>::all(env.client.clone());
    namespaces.patch(namespace, &PatchParams::default(), &patch).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leave_cancels_and_awaits_runs_before_it_empties_stores_and_is_no_deletion() {
    let (a, b) = tokio::join!(Env::new(), Env::new());
    for name in ["slow", "later", "broken"] {
        a.put_config_map(name, "1").await;
    }
    let set = NamespaceSet::new([&*a.namespace, &*b.namespace]).unwrap();
    let manager = following(&a, &set).build().unwrap();
    let (seen, finish) = (Seen::default(), Arc::new(Semaphore::new(0)));
    let shared = (seen.clone(), finish.clone());
    let controller = manager.controller::<ConfigMap>().reconcile_key(move |key, cx| {
        let (seen, finish) = shared.clone();
        async move {
            seen.note(key.name().into());
            if key.name() == "slow" && finish.available_permits() == 0 {
                cx.cancelled().await;
                seen.note("cancelled".into());
                drop(finish.acquire().await);
            }
            match key.name() {
                "broken" => Err(kubeloop::controller::Error::terminal("it is broken")),
                _ => Ok(Action::requeue_after(Duration::from_secs(3600))),
            }
        }
    });
    manager.add(controller).unwrap();
    let running = Running::new(&manager);
    let counts = async || {
        let it = manager.inspect().controllers.remove(0);
        (it.running, it.waiting, it.delayed, it.failing)
    };
    eventually_eq("the keys", (1, 0, 1, 1), counts).await;

    let mut left = pin!(set.remove(&a.namespace));
    seen.until("cancelled").await;
    a.put_config_map("late", "1").await;
    eventually_eq("the objects", 4, async || stored(&manager)).await;
    b.put_config_map("elsewhere", "1").await;
    assert_eq!(seen.until("elsewhere").await, ["elsewhere"]);
    assert_eq!(state(&manager, &a), Some(NamespaceState::Leaving));
    assert!(left.as_mut().now_or_never().is_none());

    finish.add_permits(1);
    within("the leave", left).await;
    assert_eq!((stored(&manager), state(&manager, &a)), (1, None));
    eventually_eq("the keys", (0, 0, 1, 0), counts).await;
    assert!(seen.is_empty());
    assert!(manager.client().get::<ConfigMap>(&key(&a, "later")).await.unwrap().is_some());

    set.insert(&a.namespace).unwrap();
    eventually_eq("the keys", (0, 0, 4, 1), counts).await;
    running.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn stores_say_that_objects_are_out_of_scope_and_reads_never_miss_falsely() {
    let (a, b) = tokio::join!(Env::new(), Env::new());
    a.put_config_map("web", "1").await;
    let set = NamespaceSet::new([]).unwrap();
    let cache = InformerCache::builder(a.client.clone()).namespace_set(set.clone());
    let cache = cache.build().unwrap();
    assert!(cache.list::<ConfigMap>(&Selection::new()).await.unwrap().is_empty());

    let copy = KindStore::builder(cache.clone(), KindOf::<ConfigMap>::new()).start().store();
    let seen = Seen::default();
    let log = seen.clone();
    let controller = Controller::for_store("copy", copy.clone(), move |key, value, _| {
        log.note(format!("{} {}", key.name(), value.is_some()));
        async { Ok(Action::done()) }
    });
    let controller = controller.workers(1);
    controller.start().await.unwrap();
    set.insert(&a.namespace).unwrap();
    set.insert(&b.namespace).unwrap();
    let web = key(&a, "web");
    assert!(cache.get::<ConfigMap>(&web).await.unwrap().is_some());
    seen.until("web true").await;

    let mut notices = copy.subscribe();
    set.remove(&a.namespace).await;
    let outside = cache.get::<ConfigMap>(&web).await;
    assert!(matches!(outside, Err(cache::Error::OutsideNamespaces { .. })), "{outside:?}");
    loop {
        match within("the removal", notices.next()).await.unwrap() {
            Notice::Change(_, event) if event.after().is_none() => {
                break assert!(event.is_out_of_scope());
            }
            _ => {}
        }
    }
    b.put_config_map("real", "1").await;
    assert!(!seen.until("real true").await.contains(&"web false".into()));
    b.api::<ConfigMap>().delete("real", &Default::default()).await.unwrap();
    seen.until("real false").await;

    let client = Client::builder("test", a.client.clone()).cache(cache).build().unwrap();
    let here = Selection::<ConfigMap>::new().namespace(&a.namespace);
    let reader = tokio::spawn(async move {
        for _ in 0..100 {
            assert!(client.get::<ConfigMap>(&web).await.unwrap().is_some());
            assert_eq!(client.list(&here).await.unwrap().len(), 1);
            tokio::task::yield_now().await;
        }
    });
    while !reader.is_finished() {
        set.insert(&a.namespace).unwrap();
        a.api::<ConfigMap>().get("web").await.unwrap();
        set.remove(&a.namespace).await;
    }
    reader.await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leave_wakes_keys_elsewhere_that_read_from_it() {
    let (a, b) = tokio::join!(Env::new(), Env::new());
    a.put_config_map("present", "1").await;
    let set = NamespaceSet::new([&*a.namespace, &*b.namespace]).unwrap();
    let (manager, seen) = (following(&a, &set).build().unwrap(), Seen::default());
    let shared = (seen.clone(), a.namespace.clone());
    let controller = manager.controller::<ConfigMap>().reconcile_with(move |map, client| {
        let (seen, other) = shared.clone();
        async move {
            if let Some(name) = map.name_any().strip_prefix("reads-") {
                let found = client.get::<ConfigMap>(&ObjectKey::namespaced(&other, name)).await?;
                seen.note(format!("{name} {}", found.is_some()));
            }
            Ok(Action::done())
        }
    });
    manager.add(controller).unwrap();
    let running = Running::new(&manager);
    for (name, result) in [("reads-present", "present true"), ("reads-absent", "absent false")] {
        b.put_config_map(name, "1").await;
        seen.until(result).await;
    }
    set.remove(&a.namespace).await;
    let results = async || BTreeSet::from_iter(seen.0.lock().clone());
    let expected = BTreeSet::from(["absent false", "present true"].map(String::from));
    eventually_eq("the reads", expected, results).await;
    running.stop().await;
}

/// With Roles alone. In `denied`, only the second kind is forbidden.
async fn a_forbidden_namespace_holds_up_only_its_own_keys(is_fixed: bool) {
    let (allowed, denied) = tokio::join!(Env::new(), Env::new());
    let read = |resource, env: &Env| {
        Permission::new("", resource, &["get", "list", "watch"]).namespace(&env.namespace)
    };
    let granted =
        [read("configmaps", &allowed), read("secrets", &allowed), read("configmaps", &denied)];
    let user = shared_plane().add_user(&unique("tenant"), granted).await.unwrap();
    denied.put_config_map("waiting", "1").await;
    let names = [&*allowed.namespace, &*denied.namespace];
    let builder = Manager::builder("test", user.client()).cache(|cache| match is_fixed {
        true => cache.namespaces(names),
        false => cache.namespace_set(NamespaceSet::new(names).unwrap()),
    });
    let (manager, seen) = (builder.probe_addr(any_port()).build().unwrap(), Seen::default());
    let controller = manager.controller::<ConfigMap>().owns::<Secret>();
    manager.add(controller.reconcile(seen.recorder()).workers(1)).unwrap();
    let page = DebugPage::bind(any_port()).unwrap();
    let addr = page.addr();
    manager.add(page.task(&manager)).unwrap();
    let running = Running::new(&manager);

    until_ready(&manager).await;
    for name in ["first", "second"] {
        allowed.put_config_map(name, "1").await;
        assert_eq!(seen.until(name).await, [name]);
    }
    let report = manager.inspect().namespaces.into_iter().find(|it| it.name == denied.namespace);
    let report = report.unwrap();
    assert_eq!(report.state, NamespaceState::Forbidden);
    assert_eq!(report.waiting_for, ["v1 Secret"]);
    assert_eq!(get(manager.probe_addr(), "/readyz").await.0, 200);

    let (mut stream, mut html) = (TcpStream::connect(addr).await.unwrap(), String::new());
    let request = b"GET / HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n";
    stream.write_all(request).await.unwrap();
    stream.read_to_string(&mut html).await.unwrap();
    assert!(html.contains("<h2>Namespaces</h2>") && html.contains(">forbidden<"), "{html}");

    user.grant([read("secrets", &denied)]).await.unwrap();
    seen.until("waiting").await;
    running.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_forbidden_namespace_of_a_set_holds_up_only_its_own_keys() {
    a_forbidden_namespace_holds_up_only_its_own_keys(false).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_forbidden_namespace_of_a_fixed_list_holds_up_only_its_own_keys() {
    a_forbidden_namespace_holds_up_only_its_own_keys(true).await;
}

#[tokio::test]
async fn a_leave_warns_of_the_finalizers_that_stay() {
    let (env, (log, _guard)) = (Env::new().await, Log::capture());
    env.put_config_map("plain", "1").await;
    let mut held = config_map("held", "1");
    held.metadata.finalizers = Some(vec!["example.com/keep".into()]);
    env.api().create(&Default::default(), &held).await.unwrap();
    let set = NamespaceSet::new([&*env.namespace]).unwrap();
    let cache = following(&env, &set).build().unwrap().cache();
    assert_eq!(cache.list::<ConfigMap>(&Selection::new()).await.unwrap().len(), 2);
    set.remove(&env.namespace).await;
    assert_eq!(log.lines_with(&["finalizers", &env.namespace, "=1"]), 1);
}

#[tokio::test]
async fn a_selector_that_may_not_list_namespaces_says_so() {
    let user = shared_plane().add_user(&unique("blind"), []).await.unwrap();
    let builder = Manager::builder("test", user.client());
    let manager = builder.namespace_selector("team=none".parse().unwrap()).build().unwrap();
    let error = manager.cache().list::<ConfigMap>(&Selection::new()).await.unwrap_err();
    assert!(error.is_forbidden() && error.to_string().contains("namespaces"), "{error}");

    manager.add(manager.controller::<ConfigMap>().reconcile(Seen::default().recorder())).unwrap();
    let running = Running::new(&manager);
    eventually("the source to name the cause", async || {
        let mut sources = manager.inspect().controllers.remove(0).sources.into_iter();
        sources.any(|it| it.error.is_some_and(|error| error.contains("namespaces")))
    })
    .await;
    running.stop().await;
}

/// `KUBELOOP_NAMESPACES` raises their number.
#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn a_selector_follows_labels_and_children_survive_a_leave() {
    const EACH: usize = 10;
    let count = std::env::var("KUBELOOP_NAMESPACES").map_or(6, |it| it.parse().unwrap());
    let (admin, team) = (Env::new().await, unique("team"));
    let selector = format!("team={team}").parse().unwrap();
    let builder = Manager::builder("test", admin.client.clone()).namespace_selector(selector);
    let manager = builder.probe_addr(any_port()).metrics_addr(any_port()).build().unwrap();
    let done = Arc::new(Mutex::new(BTreeSet::new()));
    let log = done.clone();
    // It passes no add, so only a join's initial objects can start a reconcile.
    let initial_only = Predicate::new(|_| false);
    let controller = manager.controller::<ConfigMap>().manages::<Secret>().predicate(initial_only);
    let controller = controller.reconcile_with(move |map, client| {
        let log = log.clone();
        async move {
            let (children, mut secret) = (client.children(&map), Secret::default());
            if map.name_any() == "map-0" {
                secret.metadata.name = Some("child".into());
                children.apply(secret).await?;
                children.prune().await?;
            }
            log.lock().insert(ObjectKey::of(&map));
            Ok(Action::done())
        }
    });
    manager.add(controller).unwrap();
    let running = Running::new(&manager);
    until_ready(&manager).await;

    let create = async |_| {
        let env = Env::on(shared_plane()).await;
        for n in 0..EACH {
            env.put_config_map(&format!("map-{n}"), "1").await;
        }
        label(&admin, &env.namespace, Some(&team)).await;
        env.namespace
    };
    let all: Vec<String> = stream::iter(0..count).map(create).buffered(8).collect().await;
    eventually_eq("the keys", count * EACH, async || done.lock().len()).await;
    let child = async |namespace: &str| {
        Api::<Secret>::namespaced(admin.client.clone(), namespace).get("child").await.unwrap().uid()
    };
    let (leaving, uid) = (&all[..count / 2], child(&all[0]).await);

    for namespace in leaving {
        label(&admin, namespace, None).await;
    }
    let staying = count - leaving.len();
    eventually_eq("the objects", staying * EACH, async || stored(&manager)).await;
    let line = format!("kubeloop_namespaces{{state=\"active\"}} {staying}\n");
    eventually(&line, async || get(manager.metrics_addr(), "/metrics").await.1.contains(&line))
        .await;

    done.lock().clear();
    for namespace in leaving {
        for team in [Some(&*team), None, Some(&*team)] {
            label(&admin, namespace, team).await;
        }
    }
    let rejoined = async || {
        let has_left = |key: &&ObjectKey| leaving.iter().any(|it| key.namespace() == Some(it));
        done.lock().iter().filter(has_left).count()
    };
    eventually_eq("the keys that came back", leaving.len() * EACH, rejoined).await;
    eventually_eq("the objects", count * EACH, async || stored(&manager)).await;
    assert_eq!(child(&all[0]).await, uid);
    running.stop().await;
}

//! Namespaces that come and go, or are forbidden.

mod cluster_wide;

use std::{collections::BTreeSet, pin::pin, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, stream};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
use kube_client::{
    Api,
    api::{Patch as KubePatch, PatchParams},
};
use kubeloop::{
    cache::{self, Config, InformerCache, NamespaceSet},
    collections::collection,
    controller::Controller,
    informer::Scope,
    inspect::DebugPage,
    manager::{Builder, inspection::NamespaceState},
    prelude::*,
    routed_cache::RoutedCache,
    source::{ChangeType, KindStore},
};
use kubeloop_envtest::{
    Permission,
    proxy::{Failure, Fault, Select},
};
use parking_lot::Mutex;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    sync::Semaphore,
};

use super::{Running, Seen, add_page, any_port, get, until_ready};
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
    let set = NamespaceSet::empty();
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
    assert!(!copy.is_out_of_scope(&web));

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
    for (name, finalizer) in [("held", "example.com/keep"), ("theirs", "kubernetes.io/protection")]
    {
        let mut held = config_map(name, "1");
        held.metadata.finalizers = Some(vec![finalizer.into()]);
        env.api().create(&Default::default(), &held).await.unwrap();
    }
    let set = NamespaceSet::new([&*env.namespace]).unwrap();
    let cache = following(&env, &set).build().unwrap().cache();
    assert_eq!(cache.list::<ConfigMap>(&Selection::new()).await.unwrap().len(), 3);
    set.remove(&env.namespace).await;
    assert_eq!(log.lines_with(&["example.com/keep", &env.namespace, "=1"]), 1);
    assert_eq!(log.lines_with(&["finalizers"]), 1);
}

#[tokio::test]
async fn a_selector_that_may_not_list_namespaces_says_so() {
    let user = shared_plane().add_user(&unique("blind"), []).await.unwrap();
    let builder = Manager::builder("test", user.client());
    let manager = builder.namespace_selector("team=none".parse().unwrap()).build().unwrap();
    let error = manager.cache().list::<ConfigMap>(&Selection::new()).await.unwrap_err();
    assert!(error.is_forbidden() && error.to_string().contains("namespaces"), "{error}");

    manager.add(manager.controller::<ConfigMap>().reconcile(Seen::default().recorder())).unwrap();
    let page = add_page(&manager);
    let running = Running::new(&manager);
    eventually("the source to name the cause", async || {
        let mut sources = manager.inspect().controllers.remove(0).sources.into_iter();
        let is_named =
            |it: &str| it.contains("the namespace selector") && it.contains("namespaces");
        sources.any(|it| it.error.as_deref().is_some_and(is_named))
    })
    .await;
    let html = get(page, "/").await.1;
    assert!(
        html.contains("its watch has failed") && !html.contains("keeps trying to follow"),
        "{html}"
    );
    running.stop().await;
}

/// `KUBELOOP_NAMESPACES` raises their number.
#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn a_selector_follows_labels_and_a_join_starts_every_key() {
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
    let leaving = &all[..count / 2];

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
    running.stop().await;
}

/// The cache no longer shows the children, so only the owner's record can lead to them.
#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_scoped_owner_keeps_and_prunes_children_whose_namespace_has_left() {
    let (home, away) = tokio::join!(Env::new(), Env::new());
    label(&home, &home.namespace, Some("kept.unwanted")).await;
    let set = NamespaceSet::new([&*away.namespace]).unwrap();
    let only_home = format!("metadata.name={}", home.namespace).parse().unwrap();
    let owners = Config::new().scope(Scope::new().fields(only_home));
    let manager = following(&home, &set).cache(|cache| cache.kind::<Namespace>(owners));
    let (manager, seen) = (manager.build().unwrap(), Seen::default());
    let shared = (seen.clone(), away.namespace.clone());
    let controller = manager.controller::<Namespace>().manages::<Secret>();
    let controller = controller.reconcile_with(move |owner, client| {
        let (seen, namespace) = shared.clone();
        async move {
            let (children, names) = (client.children(&owner), &owner.labels()["team"]);
            for name in names.split('.') {
                let mut secret = Secret::default();
                secret.metadata.name = Some(name.into());
                secret.metadata.namespace = Some(namespace.clone());
                children.apply(secret).await?;
            }
            children.prune().await?;
            seen.note(names.clone());
            Ok(Action::done())
        }
    });
    manager.add(controller).unwrap();
    let running = Running::new(&manager);
    let children = async || {
        let all = away.api::<Secret>().list(&Default::default()).await.unwrap();
        Vec::from_iter(all.iter().map(|it| (it.name_any(), it.uid())))
    };
    seen.until("kept.unwanted").await;
    let before = children().await;
    assert_eq!(before.len(), 2);

    set.remove(&away.namespace).await;
    label(&home, &home.namespace, Some("unwanted.kept")).await;
    seen.until("unwanted.kept").await;
    assert_eq!(children().await, before);
    label(&home, &home.namespace, Some("kept")).await;
    seen.until("kept").await;
    assert_eq!(children().await, before[..1]);
    running.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_controller_on_a_collection_does_not_clean_up_after_a_leave() {
    let (a, b) = tokio::join!(Env::new(), Env::new());
    tokio::join!(a.put_config_map("leaving", "1"), b.put_config_map("deleted", "1"));
    let set = NamespaceSet::new([&*a.namespace, &*b.namespace]).unwrap();
    let cache = following(&a, &set).build().unwrap().cache();
    let informer = cache.informer(&KindOf::<ConfigMap>::new()).await.unwrap();
    let data = collection("data").map(&informer.store(), |_, _, map| map.data.clone());
    let seen = Seen::default();
    let log = seen.clone();
    let controller = Controller::for_store("data", data.clone(), move |key, value, _| {
        log.note(format!("{} {}", key.name(), value.is_some()));
        async { Ok(Action::done()) }
    });
    let controller = controller.workers(1);
    controller.start().await.unwrap();
    eventually_eq("the reconciles", 2, async || seen.0.lock().len()).await;

    set.remove(&a.namespace).await;
    eventually_eq("the values", 1, async || data.len()).await;
    b.api::<ConfigMap>().delete("deleted", &Default::default()).await.unwrap();
    assert_eq!(seen.until("deleted false").await[2..], ["deleted false"]);
}

#[tokio::test]
async fn a_read_that_a_leave_overtakes_is_no_miss() {
    let (env, proxy) = (Env::new().await, shared_plane().proxy().unwrap());
    env.put_config_map("web", "1").await;
    let maps = |is_by_name| {
        let all = Select::all().resource("configmaps");
        all.when(move |it| it.query("fieldSelector").is_some_and(|it| !it.is_empty()) == is_by_name)
    };
    // So that the read has to ask the server.
    let _unlisted = proxy.inject(&maps(false), Fault::fail(Failure::new(403)));
    let held = proxy.inject(&maps(true), Fault::hold_response());
    let set = NamespaceSet::new([&*env.namespace]).unwrap();
    let cache = InformerCache::builder(proxy.client()).namespace_set(set.clone()).build().unwrap();
    let informer = cache.informer(&KindOf::<ConfigMap>::new()).await.unwrap();
    within("the sync", informer.store().synced()).await.unwrap();

    let (client, web) =
        (Client::builder("test", proxy.client()).build().unwrap(), key(&env, "web"));
    let leave = async {
        eventually("the request", async || held.hits() == 1).await;
        set.remove(&env.namespace).await;
        drop(held);
    };
    assert!(tokio::join!(client.get_from(&informer, &web), leave).0.unwrap().is_some());
}

#[tokio::test]
async fn a_set_keeps_the_scopes_of_namespaces() {
    let (a, b) = tokio::join!(Env::new(), Env::new());
    for name in ["named", "other", "neither"] {
        tokio::join!(a.put_config_map(name, "1"), b.put_config_map(name, "1"));
    }
    let only = |name| Scope::new().fields(format!("metadata.name={name}").parse().unwrap());
    let defaults = Config::new().namespace_with(&a.namespace, only("named"));
    let defaults = defaults.other_namespaces(only("other"));
    let builder = InformerCache::builder(a.client.clone()).defaults(defaults);
    let set = NamespaceSet::new([&*a.namespace, &*b.namespace]).unwrap();
    let own = Config::new().namespace_set(set.clone());
    for builder in [builder.clone().namespace_set(set), builder.kind::<ConfigMap>(own)] {
        let all = builder.build().unwrap().list::<ConfigMap>(&Selection::new()).await.unwrap();
        let keys = BTreeSet::from_iter(all.iter().map(ObjectKey::of));
        assert_eq!(keys, BTreeSet::from([key(&a, "named"), key(&b, "other")]));
    }
}

/// A client that may only get in `denied`.
async fn tenant(allowed: &Env, denied: &Env) -> kube_client::Client {
    let granted = ["configmaps", "secrets"].into_iter().flat_map(|resource| {
        let grant =
            |verbs, env: &Env| Permission::new("", resource, verbs).namespace(&env.namespace);
        [grant(&["get", "list", "watch"], allowed), grant(&["get"], denied)]
    });
    shared_plane().add_user(&unique("tenant"), Vec::from_iter(granted)).await.unwrap().client()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_forbidden_namespace_of_a_fixed_list_makes_no_add_initial_and_no_object_deleted() {
    let (allowed, denied) = tokio::join!(Env::new(), Env::new());
    denied.put_config_map("hidden", "1").await;
    allowed.put_config_map("old", "1").await;
    let cache = |client| {
        let builder = InformerCache::builder(client);
        builder.namespaces([&*allowed.namespace, &*denied.namespace]).build().unwrap()
    };
    let routed = RoutedCache::new(cache(allowed.client.clone()));
    let manager = Manager::builder("test", allowed.client.clone()).build().unwrap();
    let (manager, seen) = (manager.with_cache(routed.clone()), Seen::default());
    let log = seen.clone();
    let note = Predicate::<ConfigMap>::new(move |change| {
        let what = match change.change_type() {
            ChangeType::Add if change.is_initial() => "listed",
            ChangeType::Add => "created",
            ChangeType::Delete if change.is_out_of_scope() => "left",
            _ => "changed",
        };
        log.note(format!("{} {what}", change.key().name()));
        true
    });
    let controller = manager.controller::<ConfigMap>().predicate(note);
    manager.add(controller.reconcile(Seen::default().recorder())).unwrap();
    let running = Running::new(&manager);
    let about = async |name: &str| {
        let find = async || seen.0.lock().iter().find(|it| it.starts_with(name)).cloned();
        eventually_some(name, find).await
    };
    assert_eq!([about("old").await, about("hidden").await], ["old listed", "hidden listed"]);
    seen.0.lock().clear();

    let kind = KindOf::<ConfigMap>::new();
    routed.route(kind.gvk().clone(), cache(tenant(&allowed, &denied).await));
    assert_eq!(about("hidden").await, "hidden left");
    allowed.put_config_map("new", "1").await;
    assert_eq!(about("new").await, "new created");
    running.stop().await;
}

#[tokio::test]
async fn a_read_in_a_namespace_that_cannot_be_listed_is_polled() {
    let ((allowed, denied), (log, _guard)) = (tokio::join!(Env::new(), Env::new()), Log::capture());
    for name in ["gets", "gets-on-demand", "lists"] {
        allowed.put_config_map(name, "1").await;
    }
    let set = NamespaceSet::new([&*allowed.namespace, &*denied.namespace]).unwrap();
    let manager = Manager::builder("test", tenant(&allowed, &denied).await);
    let manager = manager.cache(|cache| cache.namespace_set(set)).build().unwrap();
    let other = key(&denied, "other");
    let controller = manager.controller::<ConfigMap>().reads_on_demand::<Secret>();
    let controller = controller.reconcile_with(move |map, client| {
        let other = other.clone();
        async move {
            let there = Selection::<ConfigMap>::new().namespace(other.namespace().unwrap());
            match &*map.name_any() {
                "gets" => _ = client.get::<ConfigMap>(&other).await?,
                "gets-on-demand" => _ = client.get::<Secret>(&other).await?,
                _ => _ = client.list(&there).await,
            }
            Ok(Action::done())
        }
    });
    manager.add(controller).unwrap();
    let running = Running::new(&manager);
    let counts = async || manager.inspect().controllers.first().map(|it| (it.delayed, it.failing));
    eventually_eq("the keys", Some((3, 0)), counts).await;
    assert_eq!(log.lines_with(&["no watch can see", "allow `list`"]), 2);
    running.stop().await;
}

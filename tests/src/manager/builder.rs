use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use k8s_openapi::api::core::v1::{ConfigMap, Secret, ServiceAccount};
use kube_core::{DynamicObject, PartialObjectMeta};
use kubeloop::{
    cache::{Config, InformerCache},
    informer::Scope,
    prelude::*,
    routed_cache::RoutedCache,
    source::{Channel, Metadata},
};
use kubeloop_envtest::proxy::{Select, Verb};
use serde_json::json;

use super::{Rig, Running, Seen};
use crate::support::{Env, Widget, WidgetKind, config_map, eventually, within};

#[tokio::test(flavor = "multi_thread")]
async fn each_kind_of_watch_reaches_just_the_objects_that_it_concerns() {
    let (rig, seen, widgets) = (Rig::new().await, Seen::default(), WidgetKind::shared().await);
    let (env, manager) = (&rig.env, rig.builder().build().unwrap());
    let owner = widgets.put(env, "a", 1).await;
    widgets.put(env, "b", 2).await;
    widgets.put(env, "c", 3).await;
    let (outside, keys) = tokio::sync::mpsc::channel(2);
    let controller = manager
        .controller::<Widget>()
        .owns::<ConfigMap>()
        .references::<PartialObjectMeta<Secret>>(|widget| {
            vec![ObjectKey::of(widget).sibling(&format!("for-{}", widget.name_any()))]
        })
        .watches::<ServiceAccount>(|_, widgets| {
            let large = widgets.entries().into_iter().filter(|(_, it)| it.value().spec.size > 2);
            large.map(|(key, _)| key).collect()
        })
        .source(Channel::new("outside", keys).source(Enqueue::map(|key: &ObjectKey| [key.clone()])))
        .reconcile(seen.recorder())
        .workers(1);
    assert_eq!(controller.name(), "widget");
    manager.add(controller).unwrap();
    let running = Running::new(&manager);
    eventually("the first reconciles", async || seen.0.lock().len() == 3).await;
    seen.0.lock().clear();

    // A mere owner comes first on the same watch, and is passed over.
    for (name, owner_name, controls) in [("shared", "b", false), ("child", "a", true)] {
        let mut child = config_map(name, "1");
        let mut reference = owner.owner_ref(&widgets.resource()).unwrap();
        (reference.name, reference.controller) = (owner_name.into(), Some(controls));
        child.metadata.owner_references = Some(vec![reference]);
        env.api().create(&Default::default(), &child).await.unwrap();
    }
    assert_eq!(seen.until("a").await, ["a"]);
    rig.create_secret("for-nobody").await;
    rig.create_secret("for-b").await;
    assert_eq!(seen.until("b").await, ["b"]);
    let account = serde_json::from_value(json!({"metadata": {"name": "any"}})).unwrap();
    env.api::<ServiceAccount>().create(&Default::default(), &account).await.unwrap();
    assert_eq!(seen.until("c").await, ["c"]);
    outside.send(rig.key("absent")).await.unwrap();
    outside.send(rig.key("a")).await.unwrap();
    assert_eq!(seen.until("a").await, ["a"]);

    running.stop().await;
    eventually("the watches to close", async || rig.proxy.open_watches(&Select::all()) == 0).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn predicates_and_options_apply_to_kinds_chosen_at_run_time() {
    let (rig, seen, widgets) = (Rig::new().await, Seen::default(), WidgetKind::shared().await);
    let (env, manager) = (&rig.env, rig.builder().build().unwrap());
    let same_name = || Enqueue::map(|it: &DynamicObject| [ObjectKey::of(it)]);
    let controller = manager
        .controller_for(KindOf::<Metadata>::dynamic(widgets.gvk()))
        .predicate(Predicate::object(|_| false))
        .watch(KindOf::dynamic(GroupVersionKind::gvk("", "v1", "ConfigMap")))
        .predicate(Predicate::object(|it: &DynamicObject| it.data["data"]["value"] == "go"))
        .enqueue(same_name())
        .watch(KindOf::dynamic(WidgetKind::fresh().gvk()))
        .if_missing(IfMissing::Empty)
        .enqueue(same_name())
        .global_predicate(Predicate::object(|it: &Metadata| it.name_any() != "global"))
        .reconcile(seen.recorder())
        .workers(1);
    let handle = controller.handle();
    manager.add(controller).unwrap();
    for name in ["own", "global", "passes"] {
        widgets.put(env, name, 1).await;
    }
    let running = Running::new(&manager);
    within("the start", handle.started()).await.unwrap();

    for (name, value) in [("own", "stay"), ("global", "go"), ("passes", "go")] {
        env.put_config_map(name, value).await;
    }
    assert_eq!(seen.until("passes").await, ["passes"]);
    running.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reconcile_sees_the_last_ones_write_although_the_watch_lags() {
    let (rig, seen) = (Rig::new().await, Seen::default());
    rig.env.put_config_map("counter", "0").await;
    let manager =
        rig.builder().client(|it| it.cache_wait(Duration::from_millis(20))).build().unwrap();
    let (client, log, go) =
        (manager.client(), seen.clone(), tokio::sync::watch::Sender::new(false));
    let gate = go.subscribe();
    let controller = manager.controller::<ConfigMap>().reconcile(move |counter, _| {
        let (client, log) = (client.clone(), log.clone());
        async move {
            let value: u32 = counter.data.as_ref().unwrap()["value"].parse()?;
            log.note(value.to_string());
            if value == 3 {
                return Ok(Action::done());
            }
            let next = Patch::merge(json!({"data": {"value": (value + 1).to_string()}}));
            client.patch::<ConfigMap>(&ObjectKey::of(&*counter), next).await?;
            Ok(Action::requeue_after(Duration::ZERO))
        }
    });
    let handle = controller.handle();
    manager.add(controller.gate(move || *gate.borrow())).unwrap();
    let running = Running::new(&manager);
    within("the start", handle.started()).await.unwrap();

    let _lag = rig.proxy.hold_events(&Select::watches());
    go.send_replace(true);
    assert_eq!(seen.until("3").await, ["0", "1", "2", "3"]);
    running.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn only_the_key_form_runs_for_an_object_that_has_left_the_cache() {
    let (rig, objects, keys) = (Rig::new().await, Seen::default(), Seen::default());
    let selected = Config::new().scope(Scope::new().labels("!skip".parse().unwrap()));
    let manager = rig.builder().cache(|it| it.kind::<ConfigMap>(selected)).build().unwrap();
    let by_object = manager.controller::<ConfigMap>().reconcile(objects.recorder());
    by_object.handle().enqueue(ObjectKey::namespaced("elsewhere", "stranger"));
    let failures = Arc::new(AtomicUsize::new(0));
    let count = failures.clone();
    // The classifier is asked about every error.
    let by_object = by_object.conflicts(move |_| count.fetch_add(1, SeqCst) == usize::MAX);
    manager.add(by_object.workers(1)).unwrap();
    let log = keys.clone();
    let by_key = manager.controller::<ConfigMap>().name("keys").reconcile_key(move |key, _| {
        log.note(key.name().into());
        async { Ok(Action::done()) }
    });
    manager.add(by_key).unwrap();
    rig.env.put_config_map("leaver", "1").await;
    let running = Running::new(&manager);
    tokio::join!(objects.until("leaver"), keys.until("leaver"));

    let skip = Patch::merge(json!({"metadata": {"labels": {"skip": ""}}}));
    manager.client().patch::<ConfigMap>(&rig.key("leaver"), skip).await.unwrap();
    keys.until("leaver").await;
    rig.env.put_config_map("later", "1").await;
    assert_eq!(objects.until("later").await, ["later"]);
    assert_eq!(failures.load(SeqCst), 0);
    running.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_routed_view_watches_and_reads_a_delegated_kind_in_its_delegate() {
    let (rig, elsewhere, seen) = (Rig::new().await, Env::new().await, Seen::default());
    let manager = rig.builder().build().unwrap();
    let config = Config::new().namespace(&elsewhere.namespace);
    let delegate = InformerCache::builder(rig.proxy.client()).defaults(config).build().unwrap();
    let routed = RoutedCache::new(manager.cache());
    routed.route(KindOf::<ConfigMap>::new().gvk().clone(), delegate);
    let view = manager.with_cache(routed);
    view.add(view.controller::<ConfigMap>().reconcile(seen.recorder())).unwrap();
    rig.env.put_config_map("here", "1").await;
    elsewhere.put_config_map("there", "1").await;
    let running = Running::new(&manager);

    assert_eq!(seen.until("there").await, ["there"]);
    let key = ObjectKey::namespaced(&elsewhere.namespace, "there");
    assert!(view.client().get::<ConfigMap>(&key).await.unwrap().is_some());
    assert!(rig.proxy.requests(&Select::verb(Verb::Get).resource("configmaps")).is_empty());
    assert!(manager.cache().informers(None).is_empty());
    running.stop().await;
}

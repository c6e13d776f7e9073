use std::time::Duration;

use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{ConfigMap, LimitRange, PodTemplate, Secret, Service, ServiceAccount},
};
use kubeloop::{controller::Phase, prelude::*};
use kubeloop_envtest::proxy::{Cut, Failure, Fault, Select};
use serde_json::json;

use super::{Rig, Running, Seen, any_port, get, until_ready};
use crate::support::{
    Widget, WidgetKind, config_map, eventually, eventually_eq, shared_plane, within,
};

#[tokio::test(flavor = "multi_thread")]
async fn one_failing_watch_of_seven_is_named_and_delays_nothing() {
    let (rig, seen, widgets) = (Rig::new().await, Seen::default(), WidgetKind::shared().await);
    let manager = rig.builder().probe_addr(any_port()).build().unwrap();
    let controller = manager.controller::<Widget>().owns::<ConfigMap>().owns::<Secret>();
    let controller = controller.owns::<Service>().owns::<ServiceAccount>();
    let controller = controller.owns::<LimitRange>().owns::<PodTemplate>();
    manager.add(controller.reconcile(seen.recorder())).unwrap();
    let running = Running::new(&manager);
    until_ready(&manager).await;

    let secrets = Select::all().resource("secrets");
    let rule = rig.proxy.inject(&secrets, Fault::fail(Failure::new(500).message("private detail")));
    let unready = "[+]ping ok\n[+]shutdown ok\n\
        [-]controller/widget failed: kind source: v1 Secret (retrying)\nreadyz check failed\n";
    eventually_eq("/readyz", (500, unready.to_owned()), async || {
        rig.proxy.cut_watches(&secrets, Cut::Abrupt);
        get(manager.probe_addr(), "/readyz").await
    })
    .await;
    assert_eq!(get(manager.probe_addr(), "/healthz").await, (200, "ok".into()));

    // Had they shared the failing watch's backoff, these would each wait for one of its attempts.
    rig.proxy.clear_requests();
    for size in 0..30 {
        widgets.put(&rig.env, "primary", size).await;
        seen.until("primary").await;
    }
    assert!(rig.proxy.requests(&secrets).len() < 15);
    assert!(rig.proxy.requests(&Select::watches().resource("widgets")).is_empty());

    drop(rule);
    until_ready(&manager).await;
    running.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_generation_predicate_does_not_strand_an_object_behind_its_finalizer() {
    let (rig, seen, widgets) = (Rig::new().await, Seen::default(), WidgetKind::shared().await);
    let manager = rig.builder().build().unwrap();
    let (client, log) = (manager.client(), seen.clone());
    let controller = manager.controller::<Widget>().predicate(Predicate::generation_changed());
    let controller = controller.reconcile(move |widget, _| {
        let (client, log) = (client.clone(), log.clone());
        async move {
            match client.finalizer(&widget, "example.com/cleanup").await? {
                Lifecycle::Live(widget) => log.note(format!("applied {:?}", widget.finalizers())),
                Lifecycle::Deleting(cleanup) => cleanup.finish().await?,
                Lifecycle::Released => {}
            }
            Ok(Action::done())
        }
    });
    manager.add(controller).unwrap();
    let running = Running::new(&manager);

    widgets.put(&rig.env, "new", 1).await;
    seen.until(r#"applied ["example.com/cleanup"]"#).await;
    let api = widgets.api(&rig.env);
    api.delete("new", &Default::default()).await.unwrap();
    eventually("the clean-up", async || api.get_opt("new").await.unwrap().is_none()).await;
    running.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn nor_behind_a_finalizer_that_a_run_adds_by_hand() {
    let (rig, seen, widgets) = (Rig::new().await, Seen::default(), WidgetKind::shared().await);
    let manager = rig.builder().build().unwrap();
    let (api, log) = (widgets.api(&rig.env), seen.clone());
    let add_finalizer = async move |name: &str| {
        let patch = json!({"metadata": {"finalizers": ["example.com/cleanup"]}});
        api.patch(name, &Default::default(), &kube_client::api::Patch::Merge(patch)).await
    };
    let (add, controller) = (add_finalizer.clone(), manager.controller::<Widget>());
    let controller = controller.global_predicate(Predicate::generation_changed()).predicate(
        Predicate::generation_changed().and(Predicate::object(|it: &Widget| it.spec.size > 0)),
    );
    let controller = controller.reconcile(move |widget, _| {
        let (add, log) = (add.clone(), log.clone());
        async move {
            match widget.finalizers() {
                [] => drop(add(&widget.name_any()).await?),
                _ => log.note(widget.name_any()),
            }
            Ok(Action::done())
        }
    });
    manager.add(controller.workers(1)).unwrap();
    let running = Running::new(&manager);
    widgets.put(&rig.env, "first", 1).await;
    seen.until("first").await;

    // The predicates still hide other changes, and an object that they reject whatever happens to it.
    let label = kube_client::api::Patch::Merge(json!({"metadata": {"labels": {"a": "b"}}}));
    widgets.api(&rig.env).patch("first", &Default::default(), &label).await.unwrap();
    widgets.put(&rig.env, "rejected", 0).await;
    add_finalizer("rejected").await.unwrap();
    widgets.put(&rig.env, "second", 1).await;
    assert_eq!(seen.until("second").await, ["second"]);
    running.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_owner_of_a_child_that_was_deleted_during_an_outage_is_reconciled() {
    let (rig, seen, widgets) = (Rig::new().await, Seen::default(), WidgetKind::shared().await);
    let owner = widgets.put(&rig.env, "owner", 1).await;
    let mut child = config_map("child", "1");
    child.owner_references_mut().extend(owner.controller_owner_ref(&widgets.resource()));
    rig.env.api().create(&Default::default(), &child).await.unwrap();
    let manager = rig.builder().build().unwrap();
    let controller = manager.controller::<Widget>().watch(KindOf::<ConfigMap>::new());
    let controller =
        controller.predicate(Predicate::generation_changed()).owned(Owners::Controller);
    manager.add(controller.reconcile(seen.recorder())).unwrap();
    let running = Running::new(&manager);
    seen.until("owner").await;

    let maps = Select::all().resource("configmaps");
    eventually("the watch", async || rig.proxy.open_watches(&maps) == 1).await;
    let outage = rig.proxy.inject(&maps, Fault::fail(Failure::new(500)));
    rig.proxy.force_relist(&maps);
    rig.env.api::<ConfigMap>().delete("child", &Default::default()).await.unwrap();
    assert!(seen.is_empty());
    drop(outage);
    seen.until("owner").await;
    assert!(manager.client().get::<ConfigMap>(&rig.key("child")).await.unwrap().is_none());
    running.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_undecodable_object_holds_up_no_other_and_is_reconciled_once_it_is_fixed() {
    let (rig, seen, widgets) = (Rig::new().await, Seen::default(), WidgetKind::shared().await);
    for (name, size) in [("a", 1), ("b", -1), ("c", 1)] {
        widgets.put(&rig.env, name, size).await;
    }
    let manager = rig.builder().probe_addr(any_port()).build().unwrap();
    manager.add(manager.controller::<Widget>().reconcile(seen.recorder())).unwrap();
    let running = Running::new(&manager);
    eventually("two reconciles", async || seen.0.lock().len() == 2).await;
    let mut first = std::mem::take(&mut *seen.0.lock());
    first.sort();
    assert_eq!(first, ["a", "c"]);
    until_ready(&manager).await;
    let informer = manager.cache().informers(None).pop().unwrap();
    assert_eq!(informer.watches()[0].status().undecodable().len(), 1);

    widgets.put(&rig.env, "b", 1).await;
    assert_eq!(seen.until("b").await, ["b"]);
    running.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_stops_cleanly_while_its_reconcile_awaits_a_silent_server() {
    let (rig, seen) = (Rig::new().await, Seen::default());
    rig.env.put_config_map("work", "1").await;
    let namespace = rig.env.namespace.clone();
    let builder = rig.builder().leader_election("lease").elector(|elector| {
        let elector = elector.namespace(namespace).lease_duration(Duration::from_secs(600));
        elector.renew_deadline(Duration::from_secs(300))
    });
    let manager = builder.build().unwrap();
    let (client, log) = (manager.client(), seen.clone());
    let controller = manager.controller::<ConfigMap>().reconcile(move |object, _| {
        let (client, log) = (client.clone(), log.clone());
        async move {
            let error = client.delete::<ConfigMap>(&ObjectKey::of(&*object)).await.unwrap_err();
            log.note(kubeloop::controller::Error::from(error).to_string());
            Ok(Action::done())
        }
    });
    manager.add(controller).unwrap();
    let deletes = Select::writes().resource("configmaps");
    let _first = rig.proxy.inject(&deletes, Fault::silence());
    let running = Running::new(&manager);
    eventually("the request", async || !rig.proxy.requests(&deletes).is_empty()).await;
    let _rest = rig.proxy.inject(&Select::all(), Fault::silence());

    // Waiting for the request would overrun the grace period, and for a release this test's patience.
    running.stop().await;
    let error = seen.0.lock().pop().unwrap();
    assert!(error.contains("the manager is stopping"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_standby_that_is_stopped_starts_none_of_the_leaders_work_and_another_takes_over() {
    let rig = Rig::new().await;
    rig.env.put_config_map("work", "1").await;
    let replica = |identity: &'static str, warm| {
        let (namespace, seen) = (rig.env.namespace.clone(), Seen::default());
        let builder = rig.builder().probe_addr(any_port()).warm_standby(warm);
        let builder = builder.leader_election("lease").elector(move |elector| {
            let elector = elector.namespace(namespace).identity(identity);
            // Long enough that only a release can explain a hand-over.
            let elector = elector.lease_duration(Duration::from_secs(600));
            elector
                .renew_deadline(Duration::from_secs(300))
                .retry_period(Duration::from_millis(200))
        });
        let (manager, log) = (builder.build().unwrap(), seen.clone());
        manager.add(manager.controller::<ConfigMap>().reconcile(seen.recorder())).unwrap();
        let task = Task::new("task", async move |_| {
            log.note("task".into());
            Ok(())
        });
        manager.add(task).unwrap();
        (Running::new(&manager), manager, seen)
    };
    let holder = async || {
        let lease = rig.env.api::<Lease>().get("lease").await.unwrap();
        lease.spec.unwrap().holder_identity.unwrap()
    };
    let (leader, _, led) = replica("leader", false);
    led.until("work").await;

    for warm in [false, true] {
        let (running, standby, seen) = replica("standby", warm);
        let leadership = standby.leadership().unwrap();
        eventually("a lost election", async || leadership.holder().is_some()).await;
        until_ready(&standby).await;
        assert_eq!(standby.cache().informers(None).len(), usize::from(warm));
        running.stop().await;
        assert!(seen.is_empty());
        assert_eq!(holder().await, "leader");
    }

    let (successor, manager, seen) = replica("successor", true);
    until_ready(&manager).await;
    rig.proxy.clear_requests();
    leader.stop().await;
    seen.until("work").await;
    assert_eq!(holder().await, "successor");
    assert!(rig.proxy.requests(&Select::lists()).is_empty(), "a warm standby has its objects");
    successor.stop().await;
}

/// Three controllers, the last of them for a kind that is not served.
fn three(manager: &Manager, missing: &WidgetKind, if_missing: IfMissing, seen: &Seen) {
    manager.add(manager.controller::<ConfigMap>().reconcile(seen.recorder())).unwrap();
    manager.add(manager.controller::<Secret>().reconcile(seen.recorder())).unwrap();
    let third = manager.controller_for(KindOf::<Widget>::dynamic(missing.gvk()));
    let third = third.if_missing(if_missing).reconcile(seen.recorder());
    manager.add(third.sync_timeout(Duration::from_secs(3))).unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_kind_that_is_not_served_is_named_by_the_deadline() {
    let (rig, missing) = (Rig::new().await, WidgetKind::fresh());
    let manager = rig.builder().build().unwrap();
    three(&manager, &missing, IfMissing::Fail, &Seen::default());
    let error = Running::new(&manager).ended().await.unwrap_err();
    let error = kubeloop::controller::Error::from(error).to_string();
    let kind = format!("{}/v1 Widget", missing.group);
    assert!(error.contains(&kind) && error.contains("timed out after 3s"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_controller_that_waits_for_its_kind_joins_the_others_later() {
    let (rig, seen, missing) = (Rig::new().await, Seen::default(), WidgetKind::fresh());
    let manager = rig.builder().probe_addr(any_port()).build().unwrap();
    three(&manager, &missing, IfMissing::Wait, &seen);
    let running = Running::new(&manager);
    rig.env.put_config_map("first", "1").await;
    seen.until("first").await;
    rig.create_secret("second").await;
    seen.until("second").await;
    let waiting = format!("kind source: {}/v1 Widget (retrying)", missing.group);
    eventually("/readyz to name the kind", async || {
        get(manager.probe_addr(), "/readyz/controller/widget").await.1.contains(&waiting)
    })
    .await;

    // Its next attempt comes after the sync timeout has passed.
    missing.install(shared_plane()).await;
    missing.put(&rig.env, "third", 1).await;
    seen.until("third").await;
    until_ready(&manager).await;
    running.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stop_does_not_wait_for_a_server_that_has_gone_silent() {
    let rig = Rig::new().await;
    let manager = rig.builder().build().unwrap();
    let controller = manager.controller::<ConfigMap>().reconcile(Seen::default().recorder());
    let handle = controller.handle();
    manager.add(controller).unwrap();
    let _silence = rig.proxy.inject(&Select::all(), Fault::silence());
    let running = Running::new(&manager);
    eventually("a request", async || !rig.proxy.requests(&Select::all()).is_empty()).await;
    assert_eq!(handle.phase(), Phase::Syncing);
    within("a clean stop", running.stop()).await;
    assert_eq!(handle.phase(), Phase::Stopped);
}

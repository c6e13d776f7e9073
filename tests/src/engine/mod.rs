//! Controllers and watches that come and go.

mod example;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kubeloop::{
    manager::{Caching, Error},
    prelude::*,
    source::Kind,
};
use kubeloop_envtest::proxy::{Failure, Fault, Select, Verb};
use tokio::sync::mpsc;

use crate::{
    manager::{Rig, Running, Seen},
    support::{Env, Widget, WidgetKind, eventually, eventually_eq, shared_plane, within},
};

const BOTH: [Caching; 2] = [Caching::Private, Caching::Shared];

async fn until_open_watches(rig: &Rig, select: &Select, count: usize) {
    eventually_eq("the open watches", count, async || rig.proxy.open_watches(select)).await;
}

#[tokio::test]
async fn a_private_cache_has_the_managers_scope_and_only_the_watched_kinds() {
    let (rig, seen, elsewhere) = (Rig::new().await, Seen::default(), Env::new().await);
    elsewhere.put_config_map("a-stranger", "1").await;
    rig.env.put_config_map("ours", "1").await;
    rig.create_secret("token").await;
    let manager = rig.builder().build().unwrap();
    let (engine, running) = (manager.engine(), Running::new(&manager));
    let secrets = manager.cache().informer(&KindOf::<Secret>::new()).await.unwrap();
    secrets.store().synced().await.unwrap();

    let mut client = None;
    let build = |view: &Manager| {
        client = Some(view.client());
        view.controller::<ConfigMap>().reconcile(seen.recorder()).workers(1)
    };
    assert!(engine.start("maps", Caching::Private, build).unwrap());
    assert_eq!(seen.until("ours").await, ["ours"]);
    let client = client.unwrap();
    assert!(client.get::<ConfigMap>(&rig.key("ours")).await.unwrap().is_some());
    assert!(client.get::<Secret>(&rig.key("token")).await.unwrap().is_some());
    assert!(rig.proxy.requests(&Select::verb(Verb::Get).namespace(&rig.env.namespace)).is_empty());
    assert_eq!(manager.cache().informers(None), [secrets.monitor()]);

    engine.stop("maps").await;
    assert!(seen.is_empty());
    until_open_watches(&rig, &Select::all().resource("configmaps"), 0).await;
    until_open_watches(&rig, &Select::all().resource("secrets"), 1).await;
    running.stop().await;
}

#[tokio::test]
async fn stopping_after_the_crd_has_gone_starts_nothing_and_ends_the_requests() {
    for caching in BOTH {
        let (rig, seen, widgets) = (Rig::new().await, Seen::default(), WidgetKind::fresh());
        widgets.install(shared_plane()).await;
        widgets.put(&rig.env, "one", 1).await;
        let manager = rig.builder().build().unwrap();
        let (engine, running) = (manager.engine(), Running::new(&manager));
        let (kind, mut cache) = (KindOf::<Widget>::dynamic(widgets.gvk()), None);
        let build = |view: &Manager| {
            cache = Some(view.cache());
            view.controller_for(kind).reconcile(seen.recorder())
        };
        engine.start("widgets", caching, build).unwrap();
        seen.until("one").await;
        let (cache, handle) = (cache.unwrap(), engine.handle("widgets").unwrap());
        let informer = cache.informers(None).pop().unwrap();

        widgets.uninstall(shared_plane()).await;
        eventually("the watch to fail", async || !handle.sources()[0].is_ready()).await;
        // With the server silent, a stop that asked it for anything would overrun.
        let _silence = rig.proxy.inject(&Select::all(), Fault::silence());
        within("the stop", engine.stop("widgets")).await;
        assert!(engine.error("widgets").is_none());
        within("the informer to stop", informer.stopped()).await;
        assert!(cache.informers(None).is_empty());

        // Lets a request that was on its way arrive, then skips past any backoff.
        tokio::time::sleep(std::time::Duration::from_millis(200)).await;
        rig.proxy.clear_requests();
        tokio::time::pause();
        tokio::time::sleep(std::time::Duration::from_secs(600)).await;
        tokio::time::resume();
        running.stop().await;
        assert_eq!(rig.proxy.requests(&Select::all()).len(), 0);
    }
}

#[tokio::test]
async fn a_watch_that_failed_to_start_is_absent_until_it_is_asked_for_again() {
    for caching in BOTH {
        let (rig, seen) = (Rig::new().await, Seen::default());
        rig.env.put_config_map("pair", "1").await;
        let manager = rig.builder().build().unwrap();
        let (engine, running) = (manager.engine(), Running::new(&manager));
        let start_watch = async |purpose| {
            let source = |cache| Kind::new(cache, KindOf::<Secret>::new(), Enqueue::object());
            engine.start_watch("maps", purpose, source).await
        };
        assert!(matches!(start_watch("pairs").await, Err(Error::NotRunning { .. })));
        let build = |view: &Manager| view.controller::<ConfigMap>().reconcile(seen.recorder());
        engine.start("maps", caching, build).unwrap();
        seen.until("pair").await;
        let handle = engine.handle("maps").unwrap();
        let is_absent =
            || engine.watches("maps").unwrap().is_empty() && handle.sources().len() == 1;

        let secrets = Select::all().resource("secrets");
        let rule = rig.proxy.inject(&secrets, Fault::fail(Failure::new(403)));
        let refused = start_watch("pairs").await;
        assert!(matches!(refused, Err(Error::Cache(error)) if error.is_forbidden()));
        assert!(is_absent());

        let slow = rig.proxy.inject(&secrets, Fault::hold_response());
        drop(rule);
        rig.proxy.clear_requests();
        let meanwhile = async {
            eventually("a request", async || !rig.proxy.requests(&secrets).is_empty()).await;
            assert!(is_absent());
            drop(slow);
        };
        let (first, second, ()) =
            tokio::join!(start_watch("pairs"), start_watch("pairs"), meanwhile);
        assert_ne!(first.unwrap(), second.unwrap());
        assert!(!start_watch("pairs").await.unwrap() && start_watch("other").await.unwrap());
        let watches =
            Vec::from_iter(engine.watches("maps").unwrap().iter().map(|it| it.to_string()));
        assert_eq!(watches, ["v1 Secret (pairs)", "v1 Secret (other)"]);

        assert_eq!(engine.stop_watches("maps", |it| it.purpose() == "other").await.unwrap(), 1);
        rig.create_secret("pair").await;
        seen.until("pair").await;
        assert_eq!(engine.stop_watches("maps", |_| true).await.unwrap(), 1);
        assert!(is_absent());
        until_open_watches(&rig, &secrets, 0).await;
        running.stop().await;
    }
}

#[tokio::test]
async fn two_hundred_starts_and_stops_leave_no_task_watch_or_connection() {
    let rig = Rig::new().await;
    rig.env.put_config_map("work", "1").await;
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let before = tasks();
    let manager = rig.builder().build().unwrap();
    let (engine, running) = (manager.engine(), Running::new(&manager));
    let idle = tasks();

    for cycle in 0..200 {
        let (sender, mut reconciled) = mpsc::unbounded_channel();
        let build = |view: &Manager| {
            view.controller::<ConfigMap>().owns::<Secret>().reconcile(move |_, _| {
                _ = sender.send(());
                async { Ok(Action::done()) }
            })
        };
        assert!(engine.start("churn", BOTH[cycle % 2], build).unwrap());
        // Most runs get to reconcile, and the rest are stopped on their way up.
        if cycle % 5 == 0 {
            tokio::task::yield_now().await;
        } else {
            within("a reconcile", reconciled.recv()).await.unwrap();
        }
        engine.stop("churn").await;
        assert!(reconciled.is_closed() && engine.error("churn").is_none(), "cycle {cycle}");
    }

    until_open_watches(&rig, &Select::all(), 0).await;
    // The HTTP client keeps a few idle connections, with a task each and one to expire them.
    eventually("tasks and connections to end", async || {
        let pooled = rig.proxy.open_connections();
        pooled <= 8 && tasks() <= idle + pooled + 1
    })
    .await;
    running.stop().await;
    drop((manager, engine));
    eventually("everything to end", async || {
        tasks() <= before && rig.proxy.open_connections() == 0
    })
    .await;
}

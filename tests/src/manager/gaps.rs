//! What a reconcile saw or did while a watch was not looking.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kubeloop::{
    cache::{Cache, Config},
    manager::Caching,
    prelude::*,
    source::Kind,
};
use kubeloop_envtest::proxy::{Cut, Failure, Fault, Rule, Select};
use tokio::sync::mpsc;

use super::{Rig, Running, Seen};
use crate::support::{Env, Widget, WidgetKind, config_map, eventually, shared_plane, within};

impl Rig {
    /// Takes the watch of `resource` down until the rule is dropped, and makes it list again then.
    async fn outage(&self, resource: &str) -> Rule {
        let watches = Select::watches().resource(resource);
        eventually("the watch", async || self.proxy.open_watches(&watches) == 1).await;
        let reads = watches.clone().or(Select::lists().resource(resource));
        let rule = self.proxy.inject(&reads, Fault::fail(Failure::new(500)));
        self.proxy.force_relist(&watches);
        rule
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_child_that_came_and_went_during_an_outage_is_made_again() {
    let (rig, seen, widgets) = (Rig::new().await, Seen::default(), WidgetKind::shared().await);
    let manager = rig.builder().build().unwrap();
    let (api, log) = (rig.env.api::<ConfigMap>(), seen.clone());
    let controller = manager.controller::<Widget>().predicate(Predicate::generation_changed());
    let controller = controller.owns::<ConfigMap>().reconcile(move |widget, _| {
        let (api, log) = (api.clone(), log.clone());
        async move {
            if api.get_opt("child").await?.is_none() {
                let mut child = config_map("child", "1");
                child.owner_references_mut().extend(widget.controller_owner_ref(&()));
                api.create(&Default::default(), &child).await?;
                log.note("created".into());
            }
            Ok(Action::done())
        }
    });
    let handle = controller.handle();
    manager.add(controller).unwrap();
    let running = Running::new(&manager);
    within("the start", handle.started()).await.unwrap();

    let outage = rig.outage("configmaps").await;
    widgets.put(&rig.env, "owner", 1).await;
    seen.until("created").await;
    rig.env.api::<ConfigMap>().delete("child", &Default::default()).await.unwrap();
    drop(outage);
    seen.until("created").await;
    running.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_relist_wakes_the_objects_that_it_may_concern_and_a_resumed_watch_wakes_none() {
    let (rig, seen, widgets) = (Rig::new().await, Seen::default(), WidgetKind::shared().await);
    let (here, there) = (&rig.env, &Env::new().await);
    for (env, name, size) in [(here, "here", 1), (here, "rejected", 0), (there, "there", 1)] {
        widgets.put(env, name, size).await;
    }
    let both = Config::new().namespace(&here.namespace).namespace(&there.namespace);
    let manager = rig.builder().cache(|cache| cache.defaults(both)).build().unwrap();
    let controller = manager
        .controller::<Widget>()
        .predicate(Predicate::object(|it: &Widget| it.spec.size > 0))
        .owns::<ConfigMap>()
        .references::<Secret>(|it| vec![ObjectKey::of(it).sibling("token")])
        .watches::<k8s_openapi::api::core::v1::Service>(|_, _| Vec::new());
    manager.add(controller.reconcile(seen.recorder()).workers(1)).unwrap();
    let running = Running::new(&manager);
    // Whatever else is due has run by the time that a later change has.
    let mut size = 0;
    let mut expect = async |names: &[&str]| {
        eventually("the reconciles", async || seen.0.lock().len() >= names.len()).await;
        size += 1;
        widgets.put(here, "marker", size).await;
        let mut found = seen.until("marker").await;
        widgets.api(here).delete("marker", &Default::default()).await.unwrap();
        let key = rig.key("marker");
        eventually("the deletion", async || {
            manager.client().get::<Widget>(&key).await.unwrap().is_none()
        })
        .await;
        found.pop();
        found.sort();
        assert_eq!(found, names);
    };
    expect(&["here", "there"]).await;

    let watches = Select::watches();
    for (resource, woken) in [
        ("configmaps", &["here"][..]),
        ("widgets", &["here"]),
        ("secrets", &["here", "there"]),
        ("services", &["here", "there"]),
    ] {
        eventually("the watches", async || rig.proxy.open_watches(&watches) == 8).await;
        rig.proxy.force_relist(&watches.clone().resource(resource).namespace(&here.namespace));
        expect(woken).await;
    }

    eventually("the watches", async || rig.proxy.open_watches(&watches) == 8).await;
    let maps = watches.clone().resource("configmaps").namespace(&there.namespace);
    rig.proxy.clear_requests();
    rig.proxy.cut_watches(&maps, Cut::Abrupt);
    eventually("the next watch", async || !rig.proxy.requests(&maps).is_empty()).await;
    assert!(rig.proxy.requests(&Select::lists()).is_empty());
    expect(&[]).await;
    running.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_key_form_runs_again_for_an_object_that_only_a_reconcile_saw() {
    let (rig, seen) = (Rig::new().await, Seen::default());
    let manager = rig.builder().build().unwrap();
    let (api, log) = (rig.env.api::<ConfigMap>(), seen.clone());
    let controller = manager.controller::<ConfigMap>().reconcile_key(move |key, _| {
        let (api, log) = (api.clone(), log.clone());
        async move {
            log.note(api.get_opt(key.name()).await?.map_or("gone", |_| "present").into());
            Ok(Action::done())
        }
    });
    let handle = controller.handle();
    manager.add(controller).unwrap();
    let running = Running::new(&manager);
    within("the start", handle.started()).await.unwrap();

    let outage = rig.outage("configmaps").await;
    rig.env.put_config_map("brief", "1").await;
    handle.enqueue(rig.key("brief"));
    seen.until("present").await;
    rig.env.api::<ConfigMap>().delete("brief", &Default::default()).await.unwrap();
    drop(outage);
    seen.until("gone").await;
    running.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_watch_that_the_engine_adds_later_wakes_what_ran_without_it() {
    let (rig, seen) = (Rig::new().await, Seen::default());
    rig.env.put_config_map("owner", "1").await;
    let manager = rig.builder().build().unwrap();
    let build = |view: &Manager| view.controller::<ConfigMap>().reconcile(seen.recorder());
    manager.engine().start("late", Caching::Shared, build).unwrap();
    let running = Running::new(&manager);
    seen.until("owner").await;

    let secrets = |cache: Arc<dyn Cache>| {
        let owner = Enqueue::owner(cache.clone(), &KindOf::<ConfigMap>::new(), Owners::Controller);
        Kind::new(cache, KindOf::<Secret>::new(), owner)
    };
    manager.engine().start_watch("late", "children", secrets).await.unwrap();
    seen.until("owner").await;
    running.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn without_a_manager_an_optional_kind_that_comes_or_goes_wakes_the_owners() {
    let (rig, children) = (Rig::new().await, WidgetKind::fresh());
    rig.env.put_config_map("owner", "1").await;
    let cache = rig.builder().build().unwrap().cache();
    let owners = Kind::new(cache.clone(), KindOf::<ConfigMap>::new(), Enqueue::object());
    let owner = Enqueue::owner(cache.clone(), owners.kind(), Owners::Controller);
    let optional = Kind::new(cache, KindOf::<Widget>::dynamic(children.gvk()), owner)
        .if_missing(IfMissing::Empty)
        .poll_interval(std::time::Duration::from_millis(100));
    let (sender, mut runs) = mpsc::unbounded_channel();
    let controller =
        kubeloop::controller::Controller::from_fn("alone", move |key: ObjectKey, _| {
            sender.send(key).unwrap();
            async { Ok(Action::done()) }
        });
    let controller = controller.source(owners).source(optional);
    controller.start().await.unwrap();
    within("the first reconcile", runs.recv()).await;

    children.install(shared_plane()).await;
    within("a reconcile for the new kind", runs.recv()).await;
    children.uninstall(shared_plane()).await;
    within("a reconcile for its removal", runs.recv()).await;
    controller.stop().await;
}

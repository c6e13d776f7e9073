use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube_client::ResourceExt;
use kubeloop_cache::{Cache, Config, InformerCache};
use kubeloop_controller::{Action, Controller};
use kubeloop_core::{KindOf, ObjectKey};
use kubeloop_envtest::proxy::{Failure, Fault, Select};
use kubeloop_informer::Scope;
use kubeloop_routed_cache::RoutedCache;
use kubeloop_source::{Enqueue, Kind};
use kubeloop_workqueue::SourceStatus;

use super::{Fed, cache};
use crate::support::{Env, config_map, eventually, eventually_eq, shared_plane, within};

#[tokio::test(flavor = "multi_thread")]
async fn a_route_change_enqueues_both_views_and_stops_the_old_watch() {
    let env = Env::new().await;
    let put = async |name, view: &str| {
        let mut object = config_map(name, "1");
        object.labels_mut().insert("view".into(), view.into());
        env.api().create(&Default::default(), &object).await.unwrap();
    };
    let view = |labels: &str| {
        let scope = Scope::new().labels(labels.parse().unwrap());
        let config = Config::new().namespace(&env.namespace).scope(scope);
        InformerCache::builder(env.client.clone()).defaults(config).build().unwrap()
    };
    for name in ["old", "both", "new"] {
        put(name, name).await;
    }
    let (old, new) = (view("view in (old, both)"), view("view in (both, new)"));
    let (routed, kind) = (RoutedCache::new(old.clone()), KindOf::<ConfigMap>::new());
    let source = Kind::new(routed.clone(), kind.clone(), Enqueue::object());
    let held = source.held();
    let fed = Fed::by(source).await;
    fed.expect(&["old", "both"]).await;

    routed.route(kind.gvk().clone(), new.clone());
    fed.expect(&["old", "both", "new"]).await;
    assert!(held.get(&ObjectKey::namespaced(&env.namespace, "old")).is_none());
    eventually("the old watch to stop", async || old.informers(None).is_empty()).await;
    eventually("readiness", async || fed.running.status().is_ready()).await;
    while fed.queue.try_next().is_some() {}

    put("unseen", "old").await;
    put("seen", "new").await;
    fed.expect(&["seen"]).await;
    fed.running.stop().await;
    assert!(new.informers(None).is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_deletion_while_the_informer_is_being_replaced_is_enqueued() {
    let env = Env::new().await;
    env.put_config_map("a", "1").await;
    let proxy = shared_plane().proxy().unwrap();
    let (cache, kind) = (cache(&env, proxy.client()), KindOf::<ConfigMap>::new());
    let fed = Fed::by(Kind::new(cache.clone(), kind.clone(), Enqueue::object())).await;
    fed.expect(&["a"]).await;

    let outage =
        proxy.inject(&Select::all().resource("configmaps"), Fault::fail(Failure::new(500)));
    cache.remove(kind.gvk()).await;
    env.api::<ConfigMap>().delete("a", &Default::default()).await.unwrap();
    assert!(fed.queue.is_empty());
    drop(outage);
    fed.expect(&["a"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failing_watch_is_named_and_holds_up_no_other() {
    let env = Env::new().await;
    let proxy = shared_plane().proxy().unwrap();
    let cache = cache(&env, proxy.client());
    let (sender, mut runs) = tokio::sync::mpsc::unbounded_channel();
    let controller = Controller::from_fn("maps", move |key: ObjectKey, _| {
        sender.send(key).unwrap();
        async { Ok(Action::done()) }
    })
    .source(Kind::new(cache.clone(), KindOf::<ConfigMap>::new(), Enqueue::object()))
    .source(Kind::new(cache, KindOf::<Secret>::new(), Enqueue::object()));
    controller.start().await.unwrap();
    let unready = async || {
        let sources = controller.handle().sources();
        let unready = sources.iter().filter(|source| !source.is_ready());
        Vec::from_iter(unready.map(SourceStatus::to_string)).join("\n")
    };

    let secrets = Select::all().resource("secrets");
    let outage = proxy.inject(&secrets, Fault::fail(Failure::new(500).message("etcd is sad")));
    eventually("the status to name the watch and its error", async || {
        proxy.force_relist(&secrets);
        let status = unready().await;
        status.starts_with("kind source: v1 Secret: retrying") && status.contains("etcd is sad")
    })
    .await;
    env.put_config_map("edited", "1").await;
    assert_eq!(within("the reconcile", runs.recv()).await.unwrap().name(), "edited");

    drop(outage);
    eventually_eq("the unready sources", "", unready).await;
    controller.stop().await;
}

use std::time::Duration;

use kubeloop_cache::{Cache, InformerCache};
use kubeloop_core::{KindOf, ObjectKey};
use kubeloop_envtest::proxy::{Failure, Fault, Select};
use kubeloop_source::{Enqueue, IfMissing, Kind};
use kubeloop_workqueue::{Queue, SourceState, Started, start};

use super::{Fed, QUICKLY, cache};
use crate::support::{Env, Widget, WidgetKind, eventually, eventually_eq, shared_plane, within};

fn source(cache: &InformerCache, widgets: &WidgetKind, if_missing: IfMissing) -> Kind<Widget> {
    Kind::new(cache.clone(), KindOf::dynamic(widgets.gvk()), Enqueue::object())
        .if_missing(if_missing)
        .poll_interval(QUICKLY)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_missing_crd_times_out_one_source_and_is_awaited_by_another() {
    let (env, widgets) = (Env::new().await, WidgetKind::fresh());
    let (cache, queue) = (cache(&env, env.client.clone()), Queue::new());
    let failing = start(source(&cache, &widgets, IfMissing::Fail), &queue);
    let waiting = start(source(&cache, &widgets, IfMissing::Wait), &queue);
    eventually("both to find no kind", async || {
        [&failing, &waiting].iter().all(|it| it.status().state() == SourceState::Retrying)
    })
    .await;

    let Started::TimedOut(error) = failing.wait_synced(Duration::ZERO).await else {
        panic!("no timeout")
    };
    assert_eq!(error.name(), format!("kind source: {}/v1 Widget", widgets.group));
    let cause = std::error::Error::source(&error).unwrap();
    assert!(cause.downcast_ref::<kubeloop_cache::Error>().unwrap().is_not_served(), "{error}");

    let wait = within("the late CRD", waiting.wait_synced(Duration::ZERO));
    let (outcome, ()) = tokio::join!(wait, widgets.install(shared_plane()));
    assert!(matches!(outcome, Started::Synced), "{outcome:?}");
    widgets.put(&env, "a", 1).await;
    Fed { queue, running: waiting }.expect(&["a"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_optional_watch_follows_its_crd_as_it_comes_goes_and_returns() {
    let (env, widgets) = (Env::new().await, WidgetKind::fresh());
    let cache = cache(&env, env.client.clone());
    let source = source(&cache, &widgets, IfMissing::Empty);
    let held = source.held();
    let fed = Fed::by(source).await;
    assert!(fed.running.status().is_ready() && fed.queue.is_empty());

    widgets.install(shared_plane()).await;
    widgets.put(&env, "a", 1).await;
    fed.expect(&["a"]).await;
    let informer = held.informer().unwrap();

    widgets.uninstall(shared_plane()).await;
    fed.expect(&["a"]).await;
    eventually("the missing kind to count as ready", async || {
        let is_missing = informer.status().failure().is_some_and(|error| error.is_not_served());
        is_missing && fed.running.status().is_ready()
    })
    .await;
    assert!(held.get(&ObjectKey::namespaced(&env.namespace, "a")).is_none());
    while fed.queue.try_next().is_some() {}

    widgets.install(shared_plane()).await;
    widgets.put(&env, "b", 1).await;
    fed.expect(&["b"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_optional_kind_that_only_discovery_knows_is_empty_but_a_forbidden_one_is_not() {
    let (env, widgets) = (Env::new().await, WidgetKind::shared().await);
    widgets.put(&env, "a", 1).await;
    let proxy = shared_plane().proxy().unwrap();
    let cache = cache(&env, proxy.client());
    cache.resolve(&widgets.gvk()).await.unwrap();
    let reads = Select::all().resource("widgets");

    let gone = proxy.inject(&reads, Fault::fail(Failure::new(404)));
    let fed = Fed::by(source(&cache, &widgets, IfMissing::Empty)).await;
    assert!(fed.queue.is_empty());
    drop(gone);
    fed.expect(&["a"]).await;
    fed.running.stop().await;

    let _forbidden = proxy.inject(&reads, Fault::fail(Failure::new(403)));
    let running = start(source(&cache.fork(), &widgets, IfMissing::Empty), &Queue::new());
    eventually_eq("the status code", Some(403), async || {
        running.status().last_error()?.downcast_ref::<kubeloop_informer::Error>()?.code()
    })
    .await;
    assert!(!running.status().is_synced());
}

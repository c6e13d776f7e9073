use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use bytes::Bytes;
use futures::{StreamExt, stream};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use k8s_openapi::api::core::v1::ConfigMap;
use kubeloop_core::KindOf;
use kubeloop_exporter::MetricsRegistry;
use kubeloop_source::KindStore;
use kubeloop_store::Store;

use super::{servers::page, *};
use crate::ControllerBuilder;

/// Adds a controller, and a task on every replica that writes its store until `seconds` or a stop.
fn add_fed(manager: &Manager, log: &Log, seconds: u64) {
    let (writer, store) = Store::<u8, ()>::new("routes");
    writer.mark_synced();
    let controller = Controller::for_store("gateway", store, async |_, _, _| Ok(Action::done()));
    manager.add(controller.stop_on_source_failure(true)).unwrap();
    let feeder = Task::new("feeder", async move |stop| {
        stop.run_until_cancelled(sleep(secs(seconds))).await;
        drop(writer);
        Ok(())
    });
    manager.add(feeder.on_every_replica()).unwrap();
    manager.add(log.task("slow", secs(1)).on_every_replica()).unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_failed_source_can_stop_the_manager_and_free_its_lease() {
    let (server, log) = (Server::default(), Log::new());
    let manager = server.manager().leader_election("a").build().unwrap();
    add_fed(&manager, &log, 5);
    let error = run_for(&manager, 1000).await.unwrap().unwrap_err();
    let message = r#"controller "gateway" stopped, because store source: routes failed"#;
    assert_eq!((error.to_string().as_str(), server.holder().as_str()), (message, ""));
    assert_eq!(log.take(), ["0s slow begins", "6s slow ends"]);
}

#[tokio::test(start_paused = true)]
async fn a_source_that_ends_because_the_manager_is_stopping_is_no_error() {
    let manager = builder().build().unwrap();
    add_fed(&manager, &Log::new(), 1000);
    run_for(&manager, 5).await.unwrap().unwrap();
}

/// A leader whose server has no ConfigMaps, and refuses to list or watch them while the flag is set.
fn leader() -> (Server, Manager, Arc<AtomicBool>) {
    let (server, is_refusing) = (Server::default(), Arc::<AtomicBool>::default());
    let state = (server.clone(), is_refusing.clone());
    let service = tower::service_fn(move |request: Request<Body>| {
        let (leases, is_refusing) = state.clone();
        async move {
            let is_watch = request.uri().query().is_some_and(|query| query.contains("watch="));
            let (status, body) = match request.uri().path() {
                "/api" => (200, json!({ "kind": "APIVersions", "versions": ["v1"] })),
                "/apis" => (200, json!({ "kind": "APIGroupList", "groups": [] })),
                "/api/v1" => {
                    let maps = json!({ "name": "configmaps", "kind": "ConfigMap",
                        "namespaced": true, "verbs": ["list", "watch"] });
                    (200, json!({ "resources": [maps] }))
                }
                "/api/v1/configmaps" if is_refusing.load(SeqCst) => (403, json!({})),
                "/api/v1/configmaps" if request.uri().to_string().contains("sendInitial") => {
                    (422, json!({}))
                }
                "/api/v1/configmaps" if is_watch => {
                    let end = stream::once(sleep(secs(20))).filter_map(async |()| None::<Chunk>);
                    return Ok(Response::new(StreamBody::new(end).boxed_unsync()));
                }
                "/api/v1/configmaps" => {
                    let metadata = json!({ "resourceVersion": "1" });
                    (200, json!({ "kind": "ConfigMapList", "metadata": metadata, "items": [] }))
                }
                _ => return leases.answer(request).await.map(|it| it.map(BodyExt::boxed_unsync)),
            };
            let body = Body::from(body.to_string().into_bytes()).boxed_unsync();
            Ok(Response::builder().status(status).body(body).unwrap())
        }
    });
    let builder = Manager::builder("test", kube_client::Client::new(service, "default"));
    (server, builder.leader_election("a").build().unwrap(), is_refusing)
}

type Chunk = Result<Frame<Bytes>, kube_client::Error>;

/// Syncs at once, and fails after 5 s.
struct Failing;

#[async_trait]
impl Source<ObjectKey> for Failing {
    async fn run(&self, feed: Feed<ObjectKey>) -> Result<(), BoxError> {
        feed.mark_synced();
        sleep(secs(5)).await;
        Err("unplugged".into())
    }

    fn name(&self) -> String {
        "bus".into()
    }
}

fn failing(manager: &Manager) -> ControllerBuilder<ConfigMap> {
    manager.controller::<ConfigMap>().name("deaf").source(Failing)
}

#[tokio::test(start_paused = true)]
async fn a_failed_source_stops_reconcile_with_by_default() {
    let (server, manager, _) = leader();
    manager.add(failing(&manager).reconcile_with(async |_, _| Ok(Action::done()))).unwrap();
    let error = run_for(&manager, 1000).await.unwrap().unwrap_err().to_string();
    let message = r#"controller "deaf" stopped, because bus failed"#;
    assert_eq!((error.as_str(), server.holder().as_str()), (message, ""));
}

#[tokio::test(start_paused = true)]
async fn a_controller_that_goes_on_without_a_source_is_unready_and_counts_it() {
    let finishes: [fn(ControllerBuilder<ConfigMap>) -> Controller<ObjectKey>; 3] = [
        |it| it.reconcile(async |_, _| Ok(Action::done())),
        |it| it.reconcile_key(async |_, _| Ok(Action::done())),
        |it| it.reconcile_with(async |_, _| Ok(Action::done())).stop_on_source_failure(false),
    ];
    for finish in finishes {
        let registry = MetricsRegistry::new();
        let _guard = metrics::set_default_local_recorder(&registry);
        let (server, manager, _) = leader();
        manager.add(finish(failing(&manager))).unwrap();
        let run = run_for(&manager, 100);
        sleep(secs(4)).await;
        assert_eq!(page(&manager, "/readyz").await, (200, "ok".into()));
        sleep(secs(60)).await;
        let (status, body) = page(&manager, "/readyz").await;
        assert!(status == 500 && body.contains("controller/deaf failed: bus (failed)"), "{body}");
        let series = r#"kubeloop_ended_sources{controller="deaf",state="failed"} 1"#;
        assert!(registry.render().contains(series) && !server.holder().is_empty());
        run.await.unwrap().unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_kind_store_whose_watch_fails_shows_that_in_its_status_and_in_the_metrics() {
    let (_, manager, is_refusing) = leader();
    let maps = KindStore::builder(manager.cache(), KindOf::<ConfigMap>::new()).start();
    let _run = run_for(&manager, 1000);
    for is_healthy in [true, false, true] {
        is_refusing.store(!is_healthy, SeqCst);
        sleep(secs(90)).await;
        let status = maps.status();
        assert_eq!((status.is_ready(), status.last_error().is_none()), (is_healthy, is_healthy));
        let page = crate::metrics_page::render(&manager.core.informers());
        let page = String::from_utf8(page.into_body().into()).unwrap();
        let line = page.lines().find(|line| line.starts_with("kubeloop_watch_healthy{")).unwrap();
        assert_eq!(line.ends_with(" 1"), is_healthy, "{line}");
        assert!(maps.store().is_synced() && maps.store().end_reason().is_none());
    }
}

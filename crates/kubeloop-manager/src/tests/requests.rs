//! The limits on requests in flight, and on their rate.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use futures::{StreamExt, future::join_all, stream};
use http_body::Frame;
use http_body_util::StreamBody;
use tokio::time::timeout;

use super::*;

/// Counts the requests whose answers have not ended, as connections would be.
#[derive(Default)]
struct Load {
    open: AtomicUsize,
    most: AtomicUsize,
    paths: Mutex<Vec<String>>,
}

struct Connection(Arc<Load>);

impl Drop for Connection {
    fn drop(&mut self) {
        self.0.open.fetch_sub(1, SeqCst);
    }
}

/// Each answer begins after `delay`, and ends after as long again.
fn slow(delay: Duration) -> (Arc<Load>, Builder) {
    let load = Arc::<Load>::default();
    let shared = load.clone();
    let service = tower::service_fn(move |request: Request<Body>| {
        shared.most.fetch_max(shared.open.fetch_add(1, SeqCst) + 1, SeqCst);
        shared.paths.lock().push(request.uri().to_string());
        let connection = Connection(shared.clone());
        async move {
            sleep(delay).await;
            Ok::<_, Infallible>(Response::new(StreamBody::new(stream::once(async move {
                sleep(delay).await;
                drop(connection);
                Ok::<_, Infallible>(Frame::data(bytes::Bytes::from("{}")))
            }))))
        }
    });
    (load, Manager::builder("test", kube_client::Client::new(service, "default")))
}

fn put(manager: &Manager, uri: &str) -> impl Future<Output = bool> + use<> {
    let (kube, request) = (manager.client().kube().clone(), Request::put(uri).body(Vec::new()));
    async move { kubeloop_wire::send(&kube, request.unwrap(), secs(60)).await.is_ok() }
}

#[tokio::test(start_paused = true)]
async fn the_limit_is_on_by_default_and_can_be_lifted() {
    for (max, most) in [(None, 512), (Some(usize::MAX), 1500)] {
        let (load, builder) = slow(secs(1));
        let manager = max.into_iter().fold(builder, Builder::max_requests).build().unwrap();
        let writes = (0..1500).map(|_| tokio::spawn(put(&manager, "/things")));
        assert!(join_all(writes).await.into_iter().all(Result::unwrap));
        assert_eq!(load.most.load(SeqCst), most);
    }
    let error = builder().max_requests(0).build().unwrap_err();
    assert!(error.to_string().contains("max_requests"), "{error}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn the_limit_holds_across_threads_while_requests_are_cancelled() {
    let (load, builder) = slow(Duration::from_millis(1));
    let manager = builder.max_requests(40).build().unwrap();
    let writes = Vec::from_iter((0..2000).map(|_| tokio::spawn(put(&manager, "/things"))));
    writes.iter().step_by(3).for_each(JoinHandle::abort);
    assert!(join_all(writes).await.into_iter().all(|sent| sent.unwrap_or(true)));
    assert!(load.most.load(SeqCst) <= 40);
}

#[tokio::test(start_paused = true)]
async fn requests_take_turns_but_watches_and_leases_do_not_wait() {
    const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/a/leases/b";
    let (load, builder) = slow(secs(5));
    let manager = builder.max_requests(1).build().unwrap();
    let mut requests = Vec::new();
    for uri in ["/1", "/2", "/cancelled", "/3", "/things?watch=true", LEASE] {
        requests.push(tokio::spawn(put(&manager, uri)));
        sleep(secs(1)).await;
    }
    requests[2].abort();
    join_all(requests).await;
    assert_eq!(*load.paths.lock(), ["/1", "/things?watch=true", LEASE, "/2", "/3"]);
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_is_left_open_holds_up_nothing() {
    let manager = slow(secs(1)).1.max_requests(1).build().unwrap();
    let _log = manager.client().kube().send(Request::new(Body::empty())).await.unwrap();
    assert!(put(&manager, "/things").await);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_never_had_its_turn_has_a_known_outcome() {
    let manager = slow(secs(5)).1.max_requests(1).build().unwrap();
    let first = tokio::spawn(put(&manager, "/first"));
    sleep(secs(1)).await;
    let (unsent, kube) = (kubeloop_client::Unsent::default(), manager.client().kube().clone());
    let second = Request::put("/second").extension(unsent.clone()).body(Body::empty()).unwrap();
    timeout(secs(1), kube.send(second)).await.unwrap_err();
    assert!(unsent.get() && first.await.unwrap());
    assert!(manager.core.stop_deadline.writes.are_settled(secs(1)).await);

    timeout(secs(1), put(&manager, "/third")).await.unwrap_err();
    assert!(!manager.core.stop_deadline.writes.are_settled(secs(1)).await);
}

/// Sends these one after another without waiting, and gives the milliseconds until each was answered.
async fn times(manager: &Manager, uris: &[&str]) -> Vec<u128> {
    let start = tokio::time::Instant::now();
    let sent = uris.iter().map(async |uri| {
        assert!(put(manager, uri).await);
        start.elapsed().as_millis()
    });
    join_all(sent).await
}

#[tokio::test(start_paused = true)]
async fn the_rate_allows_a_burst_and_then_keeps_order_but_watches_and_leases_do_not_wait() {
    const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/a/leases/b";
    let registry = kubeloop_exporter::MetricsRegistry::new();
    let _recording = metrics::set_default_local_recorder(&registry);
    let manager = slow(Duration::ZERO).1.request_rate(2.0, 2).build().unwrap();
    let uris = ["/1", "/2", "/3", "/things?watch=true", LEASE, "/4", "/5"];
    for _ in 0..2 {
        assert_eq!(times(&manager, &uris).await, [0, 0, 500, 0, 0, 1000, 1500]);
        sleep(secs(60)).await;
    }
    let page = registry.render();
    for series in [r#"count{verb="PUT"} 10"#, r#"sum{verb="PUT"} 6"#] {
        let line = format!("rest_client_rate_limiter_duration_seconds_{series}");
        assert!(page.lines().any(|it| it == line), "{page}");
    }
}

#[tokio::test(start_paused = true)]
async fn requests_that_give_up_use_no_token_and_are_known_to_be_unsent() {
    let (load, builder) = slow(Duration::ZERO);
    let manager = builder.request_rate(0.25, 1).build().unwrap();
    assert!(put(&manager, "/first").await);
    let abandoned = (0..2000).map(async |_| {
        let unsent = kubeloop_client::Unsent::default();
        let request = Request::put("/abandoned").extension(unsent.clone()).body(Body::empty());
        timeout(secs(1), manager.client().kube().send(request.unwrap())).await.unwrap_err();
        assert!(unsent.get());
    });
    join_all(abandoned).await;
    assert_eq!(times(&manager, &["/second", "/third"]).await, [3000, 7000]);
    assert_eq!(*load.paths.lock(), ["/first", "/second", "/third"]);
    assert!(manager.core.stop_deadline.writes.are_settled(secs(1)).await);

    // Nor is an abandoned token added to the next burst.
    timeout(secs(1), put(&manager, "/abandoned")).await.unwrap_err();
    sleep(secs(60)).await;
    assert_eq!(times(&manager, &["/1", "/2"]).await, [0, 4000]);
}

#[tokio::test(start_paused = true)]
async fn the_line_moves_while_requests_in_it_are_not_polled() {
    let manager = slow(Duration::ZERO).1.request_rate(1.0, 1).build().unwrap();
    let start = Instant::now();
    let mut reads = stream::iter(0..8).map(|_| put(&manager, "/read")).buffer_unordered(8);
    while let Some(is_read) = reads.next().await {
        assert!(is_read && put(&manager, "/write").await);
    }
    assert_eq!(start.elapsed(), secs(15));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn both_limits_hold_across_threads_while_requests_are_cancelled() {
    let (load, builder) = slow(Duration::from_millis(1));
    let manager = builder.max_requests(40).request_rate(2000.0, 100).build().unwrap();
    let start = tokio::time::Instant::now();
    let writes = Vec::from_iter((0..2000).map(|_| tokio::spawn(put(&manager, "/things"))));
    writes.iter().step_by(3).for_each(JoinHandle::abort);
    assert!(join_all(writes).await.into_iter().all(|sent| sent.unwrap_or(true)));
    assert!(load.most.load(SeqCst) <= 40);
    assert!(load.paths.lock().len() as f64 <= 100.0 + 2000.0 * start.elapsed().as_secs_f64());
}

#[tokio::test(start_paused = true)]
async fn a_senseless_rate_is_refused_and_a_tiny_one_ends_at_the_deadline() {
    for (rate, burst) in [(0.0, 1), (-1.0, 1), (f64::NAN, 1), (f64::INFINITY, 1), (1.0, 0)] {
        let error = builder().request_rate(rate, burst).build().unwrap_err();
        assert!(error.to_string().contains("request_rate"), "{error}");
    }
    let manager = slow(secs(1)).1.request_rate(f64::MIN_POSITIVE, 1).build().unwrap();
    for is_sent in [true, false, false] {
        assert_eq!(put(&manager, "/things").await, is_sent);
    }
}

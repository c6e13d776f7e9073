//! The limit on requests in flight.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use futures::{future::join_all, stream};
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

//! Stopping while the API server does not answer.

use futures::stream;
use http_body::Frame;
use http_body_util::StreamBody;

use super::*;

/// A controller whose one reconcile sends a request after `delay`, and ignores its context.
fn requesting(manager: &Manager, method: Method, delay: Duration) -> Controller<()> {
    let kube = manager.client().kube().clone();
    let controller = Controller::from_fn("requesting", move |(), _| {
        let (kube, request) = (kube.clone(), request(method.clone(), "/things"));
        async move {
            sleep(delay).await;
            kube.request_text(request).await?;
            Ok(Action::done())
        }
    });
    controller.handle().enqueue(());
    controller
}

fn request(method: Method, uri: &str) -> Request<Vec<u8>> {
    Request::builder().method(method).uri(uri).body(Vec::new()).unwrap()
}

/// A leader whose requests, those for the Lease apart, are answered after `delay`.
fn slow_leader(delay: Duration) -> (Server, Manager) {
    leader_answering(200, delay)
}

fn leader_answering(code: u16, delay: Duration) -> (Server, Manager) {
    let server = Server::default();
    let leases = server.clone();
    let service = tower::service_fn(move |request: Request<Body>| {
        let leases = leases.clone();
        async move {
            if request.uri().path().contains("/leases") {
                return leases.answer(request).await;
            }
            sleep(delay).await;
            Ok(Response::builder().status(code).body(Body::empty()).unwrap())
        }
    });
    let builder = Manager::builder("test", kube_client::Client::new(service, "default"));
    (server, builder.leader_election("a").build().unwrap())
}

/// Begins each answer at once, sends a byte every 2 s for `seconds`, and then nothing.
fn trickling(seconds: u64) -> Builder {
    let service = tower::service_fn(move |_: Request<Body>| async move {
        let frames = stream::unfold(0, move |sent| async move {
            sleep(if sent < seconds { secs(2) } else { Duration::MAX }).await;
            Some((Ok::<_, Infallible>(Frame::data(bytes::Bytes::from("x"))), sent + 2))
        });
        Ok::<_, Infallible>(Response::new(StreamBody::new(frames)))
    });
    Manager::builder("test", kube_client::Client::new(service, "default"))
}

#[tokio::test(start_paused = true)]
async fn a_silent_server_delays_a_stop_by_seconds_and_is_no_error() {
    // The Lease runs out at 12 s: after the stop, and in the last case during it.
    for (lease, busy, stop_at, end_at) in [
        (None, true, 4, 7),
        (Some("a"), true, 4, 7),
        (Some("a"), false, 4, 9),
        (Some("a"), true, 10, 12),
    ] {
        let (server, start) = (Server::default(), Instant::now());
        let manager = server.manager().leader_election(lease).build().unwrap();
        if busy {
            manager.add(requesting(&manager, Method::PUT, secs(2))).unwrap();
        }
        let run = run_for(&manager, stop_at);
        sleep(secs(1)).await;
        server.0.lock().is_silent = true;
        run.await.unwrap().unwrap();
        assert_eq!(start.elapsed(), secs(end_at), "{lease:?}, busy: {busy}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_lease_is_left_to_expire_only_if_a_recent_write_has_no_known_outcome() {
    const NEVER: u64 = 1000;
    // The request is sent at 1 s by a task that the manager does not wait for.
    for (method, uri, answered_after, dropped_after, stop_at, is_released) in [
        (Method::PUT, "/things/a", NEVER, NEVER, 2, false),
        (Method::PUT, "/things/a", 3, NEVER, 2, true),
        (Method::PUT, "/things/a", NEVER, 1, 50, false),
        (Method::PUT, "/things/a", NEVER, 1, 70, true),
        (Method::GET, "/things/a", NEVER, NEVER, 2, true),
        (Method::PUT, "/things/a?dryRun=All", NEVER, 1, 3, true),
        (Method::POST, "/apis/authorization.k8s.io/v1/subjectaccessreviews", NEVER, 1, 3, true),
        (Method::POST, "/api/v1/namespaces/a/events", NEVER, 1, 3, true),
        (Method::POST, "/api/v1/namespaces/events/pods", NEVER, 1, 3, false),
    ] {
        let (server, manager) = slow_leader(secs(answered_after));
        let (kube, request) = (manager.client().kube().clone(), request(method, uri));
        let case = format!("{request:?} {answered_after} {dropped_after} {stop_at}");
        let start = Instant::now();
        tokio::spawn(async move {
            sleep(secs(1)).await;
            tokio::time::timeout(secs(dropped_after), kube.request_text(request)).await
        });
        run_for(&manager, stop_at).await.unwrap().unwrap();
        assert_eq!(server.holder().is_empty(), is_released, "{case}");
        assert!(start.elapsed() <= secs(stop_at + 3), "{case}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_trickles_in_delays_a_stop_by_seconds() {
    for method in [Method::GET, Method::PUT] {
        let (manager, start) = (trickling(600).build().unwrap(), Instant::now());
        manager.add(requesting(&manager, method, secs(0))).unwrap();
        run_for(&manager, 1).await.unwrap().unwrap();
        assert_eq!(start.elapsed(), secs(4));
    }
}

#[tokio::test(start_paused = true)]
async fn so_does_a_series_of_slow_reads_while_quick_ones_all_succeed() {
    for (millis, end_at) in [(2500, 7), (500, 15)] {
        let ((server, manager), start) =
            (slow_leader(Duration::from_millis(millis)), Instant::now());
        let kube = manager.client().kube().clone();
        let pages = Task::new("pages", async move |_| {
            for _ in 0..30 {
                if kube.request_text(request(Method::GET, "/things")).await.is_err() {
                    break;
                }
            }
            Ok(())
        });
        manager.add(pages).unwrap();
        run_for(&manager, 1).await.unwrap().unwrap();
        assert_eq!((start.elapsed(), server.holder()), (secs(end_at), String::new()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_late_clean_up_can_make_a_slow_read() {
    let (_, manager) = slow_leader(secs(2));
    let kube = manager.client().kube().clone();
    let clean_up = Task::new("clean-up", async move |stop| {
        stop.cancelled().await;
        sleep(secs(20)).await;
        kube.request_text(request(Method::GET, "/things")).await?;
        Ok(())
    });
    manager.add(clean_up).unwrap();
    run_for(&manager, 1).await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_server_error_leaves_the_outcome_unknown_if_it_is_a_timeout() {
    for (code, after, is_released) in [(500, 0, true), (500, 7, false), (504, 0, false)] {
        let (server, manager) = leader_answering(code, secs(after));
        let kube = manager.client().kube().clone();
        tokio::spawn(async move { kube.request_text(request(Method::PUT, "/things/a")).await });
        run_for(&manager, 10).await.unwrap().unwrap();
        assert_eq!(server.holder().is_empty(), is_released, "{code} after {after} s");
    }
}

#[tokio::test(start_paused = true)]
async fn silence_is_no_fault_in_a_watch_or_outside_a_stop() {
    let manager = trickling(0).build().unwrap();
    let waits = async |kube: kube_client::Client, uri| {
        let request = Request::get(uri).body(Vec::new()).unwrap();
        tokio::time::timeout(secs(20), kube.request_text(request)).await.is_err()
    };
    let kube = manager.client().kube().clone();
    assert!(waits(kube.clone(), "/before").await);
    let watcher = kube.clone();
    let watch = Task::new("watch", async move |_| {
        assert!(waits(watcher, "/pods?limit=1&watch=true").await);
        Ok(())
    });
    manager.add(watch).unwrap();
    run_for(&manager, 1).await.unwrap().unwrap();
    assert!(waits(kube, "/after").await);
}

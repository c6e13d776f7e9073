//! Stopping while the API server does not answer.

use futures::stream;
use http_body_util::StreamBody;
use hyper::body::Frame;

use super::*;

/// A controller whose one reconcile sends a request after `delay`, and ignores its context.
fn requesting(manager: &Manager, delay: Duration) -> Controller<()> {
    let kube = manager.client().kube().clone();
    let controller = Controller::from_fn("requesting", move |(), _| {
        let kube = kube.clone();
        async move {
            sleep(delay).await;
            kube.request_text(Request::new(Vec::new())).await?;
            Ok(Action::done())
        }
    });
    controller.handle().enqueue(());
    controller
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
            manager.add(requesting(&manager, secs(2))).unwrap();
        }
        let run = run_for(&manager, stop_at);
        sleep(secs(1)).await;
        server.0.lock().is_silent = true;
        run.await.unwrap().unwrap();
        assert_eq!(start.elapsed(), secs(end_at), "{lease:?}, busy: {busy}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_lease_is_left_to_expire_if_a_request_was_given_up() {
    let server = Server::default();
    let manager = server.manager().leader_election("a").build().unwrap();
    manager.add(requesting(&manager, secs(3))).unwrap();
    let run = run_for(&manager, 4);
    for (wait, is_silent) in [(2500, true), (1000, false)] {
        sleep(Duration::from_millis(wait)).await;
        server.0.lock().is_silent = is_silent;
    }
    run.await.unwrap().unwrap();
    assert_ne!(server.holder(), "");
}

#[tokio::test(start_paused = true)]
async fn an_answer_is_awaited_during_a_stop_for_as_long_as_it_keeps_coming() {
    let (manager, start) = (trickling(20).build().unwrap(), Instant::now());
    manager.add(requesting(&manager, secs(0))).unwrap();
    run_for(&manager, 1).await.unwrap().unwrap();
    assert_eq!(start.elapsed(), secs(23));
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

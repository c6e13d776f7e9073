//! Start-up, missing kinds and stopping.

use super::*;

on_both_runtimes!(stopping_lets_go_of_the_informer_whoever_has_the_handle);

#[tokio::test(start_paused = true)]
async fn it_asks_at_once_and_then_every_ten_seconds() {
    let cache = Fake::with([object("a")]);
    cache.fail(Some(other("down")));
    let (begin, queue) = (Instant::now(), Queue::new());
    let running = start(cache.source(Enqueue::object()), &queue);
    sleep(secs(25)).await;
    assert_eq!(running.status().to_string(), "kind source: v1 ConfigMap: retrying: down");

    cache.fail(None);
    assert!(matches!(running.wait_synced(LIMIT).await, Started::Synced));
    let times = Vec::from_iter(cache.requests.lock().iter().map(|at| (*at - begin).as_secs()));
    assert_eq!(times, [0, 10, 20, 30]);
    assert!(running.status().is_ready() && running.status().last_error().is_none());
}

#[tokio::test(start_paused = true)]
async fn it_has_synced_only_when_every_initial_key_is_queued() {
    let cache = Fake::unsynced();
    (0..1000).for_each(|n| cache.put(object(&n.to_string())));
    let slow = Enqueue::map_async(async |object: Arc<ConfigMap>| {
        sleep(Duration::from_millis(10)).await;
        [object.name_any()]
    });
    let queue = Queue::new();
    let running = start(cache.source(slow), &queue);
    sleep(secs(60)).await;
    assert_eq!(running.status().state(), SourceState::Starting);
    cache.mark_synced();
    assert!(matches!(running.wait_synced(LIMIT).await, Started::Synced));
    assert_eq!(queue.len(), 1000);
}

#[tokio::test(start_paused = true)]
async fn a_timeout_names_the_kind_and_keeps_the_last_error() {
    let cache = Fake::with([]);
    cache.fail(Some(not_served().await));
    let running = start(cache.source(Enqueue::object()), &Queue::new());
    for _ in 0..2 {
        let Started::TimedOut(error) = running.wait_synced(LIMIT).await else {
            panic!("no timeout")
        };
        assert!(error.to_string().contains("kind source: v1 ConfigMap"), "{error}");
        let cause = std::error::Error::source(&error).unwrap();
        assert!(cause.downcast_ref::<Error>().unwrap().is_not_served());
    }
    let requests = cache.requests.lock().len();
    sleep(LIMIT).await;
    assert_eq!(cache.requests.lock().len(), requests);
}

#[tokio::test(start_paused = true)]
async fn a_source_that_waits_for_its_kind_is_unready_and_never_times_out() {
    let cache = Fake::with([object("a")]);
    cache.fail(Some(not_served().await));
    let queue = Queue::new();
    let running = start(cache.source(Enqueue::object()).if_missing(IfMissing::Wait), &queue);
    let (outcome, ()) = tokio::join!(running.wait_synced(LIMIT), async {
        sleep(secs(3600)).await;
        assert_eq!(running.status().state(), SourceState::Retrying);
        cache.fail(None);
    });
    assert!(matches!(outcome, Started::Synced));
    assert_keys(drain(&queue).await, &[("a", LOW)]);
}

#[tokio::test(start_paused = true)]
async fn an_optional_kind_is_empty_and_ready_until_it_appears() {
    let cache = Fake::with([object("a")]);
    cache.fail(Some(not_served().await));
    let source = cache.source(Enqueue::object()).if_missing(IfMissing::Empty);
    let held = source.held();
    let (queue, running) = synced(source).await;
    sleep(secs(35)).await;
    assert_eq!(cache.requests.lock().len(), 4);
    assert!(running.status().is_ready() && queue.is_empty());
    assert!(held.is_synced() && held.informer().is_none());

    cache.fail(Some(other("down")));
    sleep(secs(10)).await;
    assert_eq!(running.status().state(), SourceState::Retrying);

    cache.fail(None);
    sleep(secs(10)).await;
    assert_keys(drain(&queue).await, &[("a", LOW)]);
    assert!(running.status().is_ready() && held.get(&key("a")).is_some());
}

#[tokio::test(start_paused = true)]
async fn an_outage_does_not_make_an_optional_kind_empty() {
    let cache = Fake::with([]);
    cache.fail(Some(other("down")));
    let source = cache.source(Enqueue::object()).if_missing(IfMissing::Empty);
    assert!(matches!(start(source, &Queue::new()).wait_synced(LIMIT).await, Started::TimedOut(_)));
}

#[tokio::test(start_paused = true)]
async fn a_cache_that_hands_out_stopped_informers_is_not_hammered() {
    let cache = Fake::with([]);
    let stopped = cache.store();
    *cache.view.lock() = (Store::new("other").0, stopped);
    let running = start(cache.source(Enqueue::object()), &Queue::new());
    sleep(secs(15)).await;
    assert_eq!(cache.requests.lock().len(), 6);
    assert!(running.status().to_string().contains("has stopped"), "{}", running.status());
}

async fn stopping_lets_go_of_the_informer_whoever_has_the_handle() {
    let cache = Fake::with([object("a")]);
    let source = Arc::new(cache.source(Enqueue::object()));
    let held = source.held();
    assert!(!held.is_synced());
    let (_, first) = synced(source.clone()).await;
    let (_, second) = synced(source.clone()).await;
    first.stop().await;
    assert!(held.get(&key("a")).is_some());
    second.stop().await;
    assert!(!held.is_synced() && held.informer().is_none());

    let (writer, _) = std::mem::replace(&mut *cache.view.lock(), Store::new("other"));
    tokio::time::timeout(LIMIT, writer.unused()).await.expect("the store is still in use");
}

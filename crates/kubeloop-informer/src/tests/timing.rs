//! What follows each failure, and when.

use tokio::time::Instant;

use super::*;

/// The gaps between the logged requests with `verb`, in seconds.
fn gaps(server: &Server, verb: Verb) -> Vec<f64> {
    let state = server.state();
    let times = Vec::from_iter(state.log.iter().filter(|it| it.1 == verb).map(|it| it.0));
    times.windows(2).map(|pair| (pair[1] - pair[0]).as_secs_f64()).collect()
}

fn assert_backs_off(gaps: &[f64]) {
    assert!(gaps.len() >= 8, "{gaps:?}");
    for (n, gap) in (0..).zip(gaps) {
        let base = f64::min(0.8 * 2f64.powi(n), 30.0);
        assert!((base - 0.01..2.0 * base + 0.01).contains(gap), "gap {n} of {gaps:?}");
    }
}

fn versions(server: &Server) -> Vec<(Verb, Option<u64>)> {
    let version = |query: &std::collections::HashMap<_, String>| {
        query.get("resourceVersion").map(|version| version.parse().unwrap())
    };
    server.state().log.iter().map(|(_, verb, query)| (*verb, version(query))).collect()
}

#[tokio::test(start_paused = true)]
async fn gaps_grow_to_the_cap_while_lists_fail_and_reset_after_a_healthy_watch() {
    let server = Server::default();
    server.state().standing =
        vec![(Verb::Stream, Fault::Status(500)), (Verb::List, Fault::Status(500))];
    let informer = builder(&server).start().unwrap();
    let error = informer.wait_synced(5 * MINUTE).await.unwrap_err();
    assert!(
        matches!(error, SyncError::TimedOut { source: Some(last), .. } if last.code() == Some(500))
    );
    assert_backs_off(&gaps(&server, Verb::List));
    assert_eq!(informer.status().state(), State::Failing);

    server.state().standing.clear();
    sleep(MINUTE + 15 * SECOND).await;
    assert_eq!((informer.status().state(), informer.status().failures()), (State::Watching, 0));
    server.state().log.clear();
    server.state().cut(Cut::Broken);
    sleep(2 * SECOND).await;
    assert_eq!(server.verbs(), [Verb::Watch]);
}

#[tokio::test(start_paused = true)]
async fn a_good_list_does_not_reset_the_backoff_of_empty_watches() {
    let server = Server::default();
    let empty = Fault::Cut(0, Cut::Clean);
    server.state().standing = vec![(Verb::Stream, empty), (Verb::Watch, empty)];
    let (informer, _) = synced(builder(&server)).await;
    sleep(5 * MINUTE).await;
    assert_backs_off(&gaps(&server, Verb::Watch));
    assert!(matches!(informer.status().failure(), Some(Error::VeryShortWatch)));
}

#[tokio::test(start_paused = true)]
async fn a_clean_close_resumes_at_once_from_the_last_bookmark_with_a_jittered_timeout() {
    let server = Server::default();
    let (informer, _) = synced(builder(&server)).await;
    for _ in 0..10 {
        server.state().bookmark();
        sleep(2 * SECOND).await;
        server.state().cut(Cut::Clean);
        sleep(Duration::from_millis(1)).await;
        let latest = server.state().version + 1;
        assert_eq!(versions(&server).last(), Some(&(Verb::Watch, Some(latest))));
        assert_eq!(informer.status().applied_version().unwrap().to_string(), latest.to_string());
    }
    let state = server.state();
    let timeouts =
        Vec::from_iter(state.log.iter().map(|it| it.2["timeoutSeconds"].parse().unwrap()));
    assert!(timeouts.iter().all(|seconds| (300..600).contains(seconds)), "{timeouts:?}");
    assert!(timeouts.iter().any(|seconds| *seconds != timeouts[0]));
    assert!(informer.status().last_error().is_none());
}

#[tokio::test(start_paused = true)]
async fn retry_after_is_honoured_up_to_a_cap_and_causes_no_list() {
    let server = Server::default();
    let _informer = synced(builder(&server)).await;
    server.state().faults =
        [Fault::RetryAfter(20), Fault::RetryAfter(u32::MAX), Fault::Refuse].into();
    server.state().cut(Cut::Error(429));
    sleep(6 * MINUTE).await;
    assert_eq!(server.verbs()[1..], [Verb::Watch; 4]);
    assert_eq!(gaps(&server, Verb::Watch)[..2], [20.0, 300.0]);
}

#[tokio::test(start_paused = true)]
async fn watches_that_keep_breaking_give_way_to_a_list() {
    let server = Server::default();
    let (_informer, mut events) = synced(builder(&server)).await;
    server.state().standing = vec![(Verb::Watch, Fault::Cut(0, Cut::Truncated))];
    server.state().cut(Cut::Truncated);
    server.put("a", 1);
    assert_eq!(after(MINUTE, &mut events).await, "+a=1");
    assert_eq!(server.verbs()[1..], [Verb::Watch, Verb::Watch, Verb::Watch, Verb::Stream]);
}

#[tokio::test(start_paused = true)]
async fn a_relist_asks_for_no_older_state_unless_the_server_refuses_that() {
    for (no_streaming, verb) in [(false, Verb::Stream), (true, Verb::List)] {
        let server = Server::default();
        server.put("a", 1);
        let settings = Settings::default().streaming_lists(!no_streaming);
        let _informer = synced(builder(&server).settings(settings)).await;
        sleep(SECOND).await;
        server.state().log.clear();
        server.state().faults.push_back(Fault::Status(504));
        server.state().cut(Cut::Error(410));
        sleep(5 * SECOND).await;
        assert_eq!(versions(&server)[..2], [(verb, Some(2)), (verb, None)]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_expired_page_restarts_the_list_in_one_piece() {
    let server = Server::default();
    (0..5).for_each(|n| server.put(&n.to_string(), n));
    server.state().faults = [Fault::NoEndMarker, Fault::Status(410)].into();
    let settings = Settings::default().streaming_lists(false).page_size(2);
    let (informer, _) = synced(builder(&server).settings(settings)).await;
    assert_eq!(informer.store().len(), 5);
    let state = server.state();
    let paging =
        state.log.iter().map(|it| (it.2.contains_key("limit"), it.2.contains_key("continue")));
    assert_eq!(Vec::from_iter(paging.take(3)), [(true, false), (true, true), (false, false)]);
}

#[tokio::test(start_paused = true)]
async fn a_streaming_list_without_its_end_marker_stores_nothing_and_falls_back() {
    let server = Server::default();
    server.put("a", 1);
    server.state().standing = vec![(Verb::Stream, Fault::NoEndMarker)];
    let start = Instant::now();
    let informer = builder(&server).start().unwrap();
    for _ in 0..5 {
        sleep(5 * SECOND).await;
        server.state().bookmark();
        assert!(informer.store().is_empty());
    }
    informer.store().synced().await.unwrap();
    assert_eq!((start.elapsed().as_secs(), informer.store().len()), (30, 1));
}

#[tokio::test(start_paused = true)]
async fn a_silent_watch_is_replaced_without_a_relist_or_an_error() {
    let server = Server::default();
    let (informer, mut events) = synced(builder(&server)).await;
    server.state().cut(Cut::Silent);
    server.put("a", 1);
    assert_eq!(after(89 * SECOND, &mut events).await, "");
    assert_eq!(after(2 * SECOND, &mut events).await, "+a=1");
    let status = informer.status();
    assert_eq!((status.lists(), status.last_error().is_some()), (1, false));
    assert_eq!(server.state().open_watches(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_server_restored_to_an_earlier_version_is_noticed() {
    let server = Server::default();
    server.put("kept", 1);
    let backup = server.state().objects.clone();
    (0..5).for_each(|size| server.put("lost", size));
    let (_informer, mut events) = synced(builder(&server)).await;
    server.state().objects = backup;
    server.state().version = 1;
    assert_eq!(after(2 * MINUTE, &mut events).await, "?lost=4");
}

#[tokio::test(start_paused = true)]
async fn a_missing_kind_is_awaited_and_counts_as_empty_only_if_optional() {
    let server = Server::default();
    server.state().absent = true;
    let required = builder(&server).start().unwrap();
    let (optional, mut events) = synced(builder(&server).optional(true)).await;
    let error = required.wait_synced(MINUTE).await.unwrap_err();
    assert!(error.to_string().contains("CustomResourceDefinition"), "{error}");
    sleep(10 * MINUTE).await;
    assert_eq!((required.store().is_synced(), optional.status().state()), (false, State::Absent));

    server.state().absent = false;
    server.put("a", 1);
    assert_eq!(after(11 * SECOND, &mut events).await, "+a=1");
    assert_eq!(required.store().len(), 1);

    server.unseen(|server| server.state().uninstall());
    assert_eq!(after(MINUTE, &mut events).await, "?a=1");
    assert!(required.store().is_empty() && required.status().failure().unwrap().is_not_served());
}

#[tokio::test(start_paused = true)]
async fn a_resync_announces_everything_without_a_request() {
    let server = Server::default();
    server.put("a", 1);
    let settings = Settings::default().resync(10 * SECOND);
    let (_informer, mut events) = synced(builder(&server).settings(settings)).await;
    assert_eq!(after(8 * SECOND, &mut events).await, "");
    assert_eq!(after(16 * SECOND, &mut events).await, "a=1 a=1");
    assert_eq!(server.verbs(), [Verb::Stream]);
}

#[tokio::test(start_paused = true)]
async fn it_runs_until_its_last_subscription_is_dropped() {
    let server = Server::default();
    let (informer, mut events) = synced(builder(&server)).await;
    let monitor = informer.monitor();
    drop(informer);
    server.put("a", 1);
    assert_eq!(after(SECOND, &mut events).await, "+a=1");
    drop(events);
    assert!(monitor.upgrade::<Thing>().is_none());
    monitor.stopped().await;
    assert_eq!((monitor.status().state(), server.state().open_watches()), (State::Stopped, 0));
}

#[tokio::test(start_paused = true)]
async fn a_kind_that_appears_does_not_inherit_the_backoff_of_its_absence() {
    for optional in [false, true] {
        let server = Server::default();
        server.state().absent = true;
        let informer = builder(&server).optional(optional).start().unwrap();
        sleep(10 * MINUTE).await;
        // This is how a real server answers the first request for a new custom resource.
        server.state().faults.push_back(Fault::RetryAfter(1));
        server.state().absent = false;
        server.put("a", 1);
        sleep(12 * SECOND).await;
        assert_eq!(informer.store().len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn looking_for_an_absent_kind_counts_as_no_list() {
    let server = Server::default();
    server.state().absent = true;
    let (informer, _) = synced(builder(&server).optional(true)).await;
    sleep(MINUTE).await;
    assert_eq!(informer.status().lists(), 0);
}

#[tokio::test(start_paused = true)]
async fn an_optional_kind_that_discovery_lists_is_failing_and_not_absent_after_a_404() {
    let server = Server::default();
    server.put("a", 1);
    let (running, _) = synced(builder(&server).optional(true)).await;
    server.state().standing =
        [Verb::Stream, Verb::List, Verb::Watch].map(|verb| (verb, Fault::Status(404))).into();
    server.state().cut(Cut::Error(404));
    let starting = builder(&server).optional(true).start().unwrap();
    sleep(SECOND / 2).await;
    assert_eq!((running.status().state(), running.store().len()), (State::Failing, 1));
    assert!(starting.status().refusal().is_none(), "discovery may only have been out of date");

    sleep(MINUTE).await;
    assert_eq!((running.status().state(), running.store().len()), (State::Failing, 1));
    assert!(matches!(starting.wait_synced(MINUTE).await, Err(SyncError::Refused(_))));

    server.state().uninstall();
    sleep(11 * SECOND).await;
    for informer in [running, starting] {
        let status = informer.status();
        assert_eq!((status.state(), status.failures()), (State::Absent, 0));
        assert!(informer.store().is_synced() && informer.store().is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn continue_tokens_that_go_round_in_a_circle_are_an_error() {
    let server = Server::default();
    let pages = (0..100).map(|n| Fault::EmptyPage(n % 3));
    server.state().faults = pages.collect();
    let settings = Settings::default().streaming_lists(false);
    let informer = builder(&server).settings(settings).start().unwrap();
    sleep(SECOND / 2).await;
    assert!(matches!(informer.status().failure(), Some(Error::RepeatedPage)));
    assert_eq!(server.verbs(), [Verb::List; 8], "round the circle, and once more without a limit");
}

#[tokio::test(start_paused = true)]
async fn without_list_versions_nothing_is_missed_between_two_watches() {
    let server = Server::default();
    (server.state().no_streaming, server.state().no_list_versions) = (true, true);
    server.put("a", 1);
    server.put("b", 1);
    let (informer, mut events) = synced(builder(&server)).await;
    assert_eq!(after(MINUTE, &mut events).await, "");
    assert_eq!(server.verbs(), [Verb::Stream, Verb::List, Verb::Watch, Verb::List]);
    server.put("a", 2);
    assert_eq!(after(SECOND, &mut events).await, "a=2");

    server.state().log.clear();
    server.unseen(|server| server.delete("b"));
    assert_eq!(after(MINUTE, &mut events).await, "?b=1");
    assert_eq!(server.verbs(), [Verb::Watch, Verb::List]);
    assert_eq!(informer.status().state(), State::Watching);

    // If no watch can be had, lists go on.
    server.state().standing = vec![(Verb::Watch, Fault::Status(405))];
    server.unseen(|server| server.put("c", 1));
    assert_eq!(after(MINUTE, &mut events).await, "+c=1");
    assert_eq!(informer.status().failure().unwrap().code(), Some(405));
}

#[tokio::test(start_paused = true)]
async fn a_wait_for_a_transition_sleeps_through_events_but_not_a_list() {
    let server = Server::default();
    let (informer, mut events) = synced(builder(&server)).await;
    sleep(MINUTE).await;
    let (watch, looks) = (informer.watches()[0].clone(), Cell::new(0));
    let mut relisted = std::pin::pin!(watch.wait_for_transition(|status| {
        looks.set(looks.get() + 1);
        status.lists() == 2
    }));
    assert_eq!(relisted.as_mut().now_or_never(), None);
    server.put("a", 1);
    assert_eq!(after(SECOND, &mut events).await, "+a=1");
    assert_eq!((relisted.as_mut().now_or_never(), looks.get()), (None, 1));
    server.unseen(|server| server.put("b", 1));
    assert_eq!(tokio::time::timeout(MINUTE, relisted).await, Ok(Some(())));
}

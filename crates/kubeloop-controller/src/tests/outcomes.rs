use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use super::*;

type Step = fn() -> Result<Action, Error>;

const FAIL: Step = || Err("down".into());
const DONE: Step = || Ok(Action::done());

/// Runs one key through `steps` and then succeeds, with an event at each of the given times.
/// Returns each run's attempt and time.
async fn runs(steps: &'static [Step], events: &[u64], keep_delays: bool) -> Vec<(u32, u128)> {
    let log = Log::new();
    let writer = log.clone();
    let reconcile =
        move |_: (), cx: Context| ready(steps.get(writer.push(cx.attempt())).unwrap_or(&DONE)());
    let controller = Controller::new("test", reconcile).keep_delays(keep_delays);
    controller.start().await.unwrap();
    for &at in events {
        tokio::time::sleep_until(log.start + ms(at)).await;
        controller.handle().enqueue(());
    }
    settle().await;
    log.take()
}

#[tokio::test(start_paused = true)]
async fn errors_panics_and_requeues_grow_the_backoff() {
    let steps: &[Step] = &[FAIL, || panic!("oops"), || Ok(Action::requeue())];
    assert_eq!(runs(steps, &[0], false).await, [(1, 0), (2, 5), (3, 15), (4, 35)]);
}

#[tokio::test(start_paused = true)]
async fn success_a_delay_and_an_ignored_error_reset_the_backoff() {
    let expected = [(1, 0), (2, 5), (3, 15), (1, 100), (2, 105)];
    assert_eq!(runs(&[FAIL, FAIL, DONE, FAIL], &[0, 100], false).await, expected);
    assert_eq!(
        runs(&[FAIL, FAIL, || Err(Error::ignored("skip")), FAIL], &[0, 100], false).await,
        expected
    );
    assert_eq!(
        runs(&[FAIL, FAIL, || Ok(Action::requeue_after(ms(85))), FAIL], &[0], false).await,
        expected
    );
}

#[tokio::test(start_paused = true)]
async fn a_terminal_error_is_not_retried_and_keeps_the_backoff() {
    let steps: &[Step] = &[FAIL, || Err(Error::terminal("bad")), FAIL];
    assert_eq!(runs(steps, &[0, 100], false).await, [(1, 0), (2, 5), (3, 100), (4, 110)]);
}

#[tokio::test(start_paused = true)]
async fn extreme_delays_mean_now_and_never() {
    let steps: &[Step] = &[
        || Ok(Action::requeue_after(Duration::ZERO)),
        || Ok(Action::requeue_after(Duration::MAX)),
    ];
    assert_eq!(runs(steps, &[0], false).await, [(1, 0), (1, 0)]);
}

#[tokio::test(start_paused = true)]
async fn an_outcome_replaces_the_pending_delay_unless_delays_are_kept() {
    let steps: &[Step] =
        &[|| Ok(Action::requeue_after(ms(50))), || Ok(Action::requeue_after(ms(500)))];
    assert_eq!(runs(steps, &[0, 10], false).await, [(1, 0), (1, 10), (1, 510)]);
    assert_eq!(runs(steps, &[0, 10], true).await, [(1, 0), (1, 10), (1, 50)]);
    assert_eq!(runs(&steps[..1], &[0, 10], false).await, [(1, 0), (1, 10)]);
}

#[tokio::test(start_paused = true)]
async fn a_delay_requested_during_a_run_outlives_its_outcome() {
    let log = Log::new();
    let writer = log.clone();
    let controller = Controller::from_fn("test", move |(), _| {
        writer.push(());
        async {
            sleep(ms(10)).await;
            Ok(Action::done())
        }
    });
    controller.start().await.unwrap();
    controller.handle().enqueue(());
    sleep(ms(5)).await;
    controller.handle().enqueue_after((), ms(95));
    settle().await;
    assert_eq!(log.take(), [((), 0), ((), 100)]);
}

#[tokio::test(start_paused = true)]
async fn after_an_outage_with_many_events_the_next_retry_comes_within_its_length() {
    for keep_delays in [false, true] {
        let log = Log::new();
        let writer = log.clone();
        let controller = Controller::from_fn("test", move |(), cx| {
            writer.push(cx.attempt());
            ready(if writer.start.elapsed() < secs(60) { FAIL() } else { DONE() })
        });
        let controller = controller.keep_delays(keep_delays);
        controller.start().await.unwrap();
        for _ in 0..30 {
            controller.handle().enqueue(());
            sleep(secs(2)).await;
        }
        settle().await;
        // Thirty events and fourteen retries, the last at 5 ms × (2^14 − 1).
        assert_eq!(log.take().last(), Some(&(44, 81_915)));
    }
}

#[tokio::test(start_paused = true)]
async fn one_panicking_key_leaves_the_others_alone() {
    let log = Log::new();
    let writer = log.clone();
    let controller = Controller::from_fn("test", move |key, _| {
        writer.push(key);
        async move { if key == 0 { panic!("oops") } else { DONE() } }
    });
    controller.workers(1).source(listing(0..10, secs(0))).run_until(sleep(ms(50))).await.unwrap();
    let expected: Vec<_> = (0..10).map(|key| (key, 0)).chain([(0, 5), (0, 15), (0, 35)]).collect();
    assert_eq!(log.take(), expected);
}

#[tokio::test(start_paused = true)]
async fn without_recovery_a_panic_stops_the_controller() {
    let controller = Controller::from_fn("test", async |_, _| panic!("oops")).recover_panics(false);
    let error = controller.source(listing([7], secs(0))).run_until(settle()).await.unwrap_err();
    assert_eq!(error.to_string(), r#"controller "test" stopped: reconcile of 7: panicked: oops"#);
}

#[tokio::test(start_paused = true)]
async fn a_worker_that_panics_outside_the_reconcile_is_relaunched_with_its_key_kept() {
    let (controller, log) = logging();
    let asked = AtomicBool::new(false);
    let controller = controller.gate(move || asked.swap(true, SeqCst) || panic!("oops"));
    controller.source(listing([7], secs(0))).run_until(settle()).await.unwrap();
    assert_eq!(log.take(), [(7, 1000)]);
}

#[tokio::test(start_paused = true)]
async fn requeues_keep_their_priority_unless_the_action_sets_one() {
    let log = Log::new();
    let writer = log.clone();
    let controller = Controller::from_fn("test", move |key, cx| {
        writer.push(key);
        let first = cx.trigger() == "widgets";
        async move {
            match key {
                0 if first => FAIL(),
                1 if first => Ok(Action::requeue_after(ms(6))),
                2 if first => Ok(Action::requeue().priority(1)),
                3 if first => Ok(Action::requeue_after(ms(6)).priority(2)),
                _ => {
                    sleep(ms(100)).await;
                    DONE()
                }
            }
        }
    });
    let controller = controller.workers(1).source(listing(0..5, secs(0)));
    controller.start().await.unwrap();
    sleep(ms(50)).await;
    controller.handle().enqueue(9);
    settle().await;
    assert_eq!(log.values()[5..], [3, 2, 9, 0, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_timeout_cancels_the_context_and_later_drops_the_run() {
    let log = Log::new();
    let writer = log.clone();
    let controller = Controller::from_fn("test", move |key, cx| {
        let log = writer.clone();
        async move {
            log.push((key, cx.is_cancelled()));
            match (key, cx.attempt()) {
                (0, _) => drop(log.push((
                    key,
                    cx.cancellation_token().run_until_cancelled(settle()).await.is_none(),
                ))),
                (_, 1) => pending().await,
                _ => {}
            }
            DONE()
        }
    });
    controller
        .workers(1)
        .timeout(secs(1))
        .source(listing(0..2, secs(0)))
        .run_until(settle())
        .await
        .unwrap();
    assert_eq!(
        log.take(),
        [((0, false), 0), ((0, true), 1000), ((1, false), 1000), ((1, false), 7005)]
    );
}

#[tokio::test(start_paused = true)]
async fn concurrency_is_bounded_and_one_key_never_overlaps_itself() {
    let log = Log::new();
    let writer = log.clone();
    let controller = Controller::from_fn("test", move |key, _| {
        writer.push(key);
        async {
            sleep(ms(10)).await;
            DONE()
        }
    });
    controller.start().await.unwrap();
    (0..17).for_each(|key| controller.handle().enqueue(key));
    sleep(ms(15)).await;
    (0..3).for_each(|_| controller.handle().enqueue(16));
    settle().await;
    assert_eq!(log.take()[15..], [(15, 0), (16, 10), (16, 20)]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn reconciles_run_on_several_threads_at_once() {
    let (inside, (met, mut results)) =
        (AtomicUsize::new(0), tokio::sync::mpsc::unbounded_channel());
    let controller = Controller::from_fn("test", move |_: u32, _| {
        // Neither yields, so they can only meet if they run in parallel.
        inside.fetch_add(1, SeqCst);
        let deadline = Instant::now() + secs(60);
        while inside.load(SeqCst) < 2 && Instant::now() < deadline {
            std::thread::yield_now();
        }
        met.send(inside.load(SeqCst) == 2).unwrap();
        ready(DONE())
    });
    controller.start().await.unwrap();
    (0..2).for_each(|key| controller.handle().enqueue(key));
    assert_eq!((results.recv().await, results.recv().await), (Some(true), Some(true)));
}

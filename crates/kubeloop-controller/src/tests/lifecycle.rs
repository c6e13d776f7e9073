use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::*;

/// One worker, whose runs last until a second after they are cancelled.
fn lingering() -> (Controller<u32>, Log<u32>) {
    let log = Log::new();
    let writer = log.clone();
    let controller = Controller::from_fn("test", move |key, cx| {
        let log = writer.clone();
        async move {
            log.push(key);
            cx.cancelled().await;
            sleep(secs(1)).await;
            log.push(key + 100);
            Ok(Action::done())
        }
    });
    (controller.workers(1), log)
}

#[tokio::test(start_paused = true)]
async fn early_requests_are_deduplicated_and_replayed_with_delays_counting_from_the_start() {
    let (controller, log) = logging();
    let handle = controller.handle();
    [300, 200, 400].into_iter().for_each(|delay| handle.enqueue_after(1, ms(delay)));
    (0..10).for_each(|_| handle.enqueue_rate_limited(2));
    [5, 3, 5, 4].into_iter().for_each(|key| handle.enqueue(key));
    handle.enqueue_after(6, Duration::ZERO);
    sleep(secs(1)).await;
    assert_eq!((handle.phase(), alive_tasks()), (Phase::NotStarted, 0));
    controller.run_until(settle()).await.unwrap();
    assert_eq!(log.take(), [(5, 1000), (3, 1000), (4, 1000), (6, 1000), (2, 1005), (1, 1200)]);
}

#[tokio::test(start_paused = true)]
async fn start_awaits_every_source_and_repeating_it_does_nothing() {
    let (controller, log) = logging();
    let controller = controller.source(listing([1], secs(1))).source(listing([2], secs(3)));
    let meanwhile = async {
        sleep(secs(2)).await;
        assert_eq!(controller.handle().phase(), Phase::Syncing);
        controller.handle().enqueue(3);
        controller.start().await
    };
    tokio::try_join!(controller.start(), meanwhile).unwrap();
    controller.start().await.unwrap();
    settle().await;
    assert_eq!(log.take(), [(3, 3000), (1, 3000), (2, 3000)]);
    assert!(matches!(controller.run_until(settle()).await, Err(RunError::AlreadyRunning { .. })));
}

#[tokio::test(start_paused = true)]
async fn a_failed_or_interrupted_start_can_be_tried_again() {
    let (controller, log) = logging();
    let tried = AtomicBool::new(false);
    let hook =
        move || ready(if tried.swap(true, SeqCst) { Ok(()) } else { Err("no cache".into()) });
    let controller = controller.on_start(hook).source(listing([1], secs(2)));

    let error = controller.start().await.unwrap_err();
    assert_eq!(
        Error::from(error).to_string(),
        r#"the start hook of controller "test" failed: no cache"#
    );
    assert!(matches!(controller.handle().error(), Some(RunError::StartHook { .. })));

    let (result, ()) = tokio::join!(controller.start(), async {
        sleep(secs(1)).await;
        controller.stop().await
    });
    assert!(matches!(result, Err(RunError::Stopped { .. })));

    controller.start().await.unwrap();
    settle().await;
    assert_eq!(log.take(), [(1, 3000)]);
}

#[tokio::test(start_paused = true)]
async fn stop_cancels_and_awaits_running_reconciles_and_starts_no_more() {
    let (controller, log) = lingering();
    let handle = controller.handle();
    let run = tokio::spawn(controller.source(listing([1, 2], secs(0))).run_until(pending()));
    handle.started().await.unwrap();
    sleep(secs(1)).await;
    let meanwhile = async {
        sleep(ms(500)).await;
        assert_eq!(
            (handle.phase(), handle.sources()[0].state()),
            (Phase::Stopping, SourceState::Synced)
        );
    };
    tokio::join!(handle.stop(), meanwhile);
    assert_eq!(log.take(), [(1, 0), (101, 2000)]);
    assert_eq!(handle.phase(), Phase::Stopped);
    run.await.unwrap().unwrap();
    sleep(secs(1)).await;
    assert_eq!(alive_tasks(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_restart_waits_for_the_stop_and_keeps_queued_and_delayed_keys() {
    let (controller, log) = lingering();
    let controller = controller.workers(2);
    let handle = controller.handle();
    controller.start().await.unwrap();
    (1..=3).for_each(|key| handle.enqueue(key));
    handle.enqueue_after(4, secs(5));
    sleep(secs(1)).await;
    tokio::join!(biased; controller.stop(), controller.start()).1.unwrap();
    sleep(secs(10)).await;
    assert_eq!(log.take()[4..], [(3, 2000), (4, 5000)]);
}

#[tokio::test(start_paused = true)]
async fn dropping_the_run_or_the_controller_aborts_everything() {
    for in_background in [false, true] {
        let (controller, log) = lingering();
        let source = Arc::new(listing([1, 2], secs(0)));
        let controller = controller.source(source.clone());
        let handle = controller.handle();
        if in_background {
            controller.start().await.unwrap();
            sleep(secs(1)).await;
            drop(controller);
        } else {
            tokio::time::timeout(secs(1), controller.run_until(pending())).await.unwrap_err();
        }
        handle.stop().await;
        assert_eq!((log.start.elapsed(), Arc::strong_count(&log.entries)), (secs(1), 1));
        settle().await;
        assert_eq!((log.values(), alive_tasks(), Arc::strong_count(&source)), (vec![1], 0, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stop_before_the_run_or_before_sync_is_a_clean_end() {
    let (controller, log) = logging();
    controller.handle().enqueue(1);
    controller.handle().stop().await;
    controller.run_until(settle()).await.unwrap();
    assert_eq!((log.take(), log.start.elapsed()), (vec![], secs(0)));

    let (controller, log) = logging();
    let handle = controller.handle();
    controller.source(listing([1], secs(2))).run_until(sleep(secs(1))).await.unwrap();
    assert!(
        log.take().is_empty() && matches!(handle.started().await, Err(RunError::Stopped { .. }))
    );
}

#[tokio::test(start_paused = true)]
async fn a_standby_syncs_and_queues_but_works_only_after_the_signal() {
    let (controller, log) = logging();
    let handle = controller.handle();
    tokio::spawn(
        controller.source(listing([1], secs(1))).standby(sleep(secs(600))).run_until(pending()),
    );
    sleep(secs(2)).await;
    assert_eq!((handle.phase(), handle.sources()[0].is_ready()), (Phase::Standby, true));
    settle().await;
    assert_eq!((handle.phase(), log.take()), (Phase::Running, vec![(1, 600_000)]));
}

#[tokio::test(start_paused = true)]
async fn a_closed_gate_holds_keys_back_without_losing_them_or_blocking_a_stop() {
    let (controller, log) = logging();
    let open = Arc::new(AtomicBool::new(false));
    let gate = open.clone();
    let controller = controller.gate(move || gate.load(SeqCst));
    controller.handle().enqueue(1);
    controller.start().await.unwrap();
    sleep(secs(1)).await;
    controller.stop().await;
    controller.start().await.unwrap();
    sleep(ms(950)).await;
    open.store(true, SeqCst);
    settle().await;
    assert_eq!(log.take(), [(1, 2000)]);
}

#[tokio::test(start_paused = true)]
async fn a_second_gate_or_standby_adds_to_the_first() {
    let opening = tokio::time::Instant::now() + secs(2);
    let (controller, log) = logging();
    let controller = controller.gate(move || tokio::time::Instant::now() >= opening).gate(|| true);
    let controller = controller.standby(sleep(secs(1))).standby(async {});
    controller.handle().enqueue(1);
    controller.start().await.unwrap();
    assert_eq!(tokio::time::Instant::now() + secs(1), opening);
    settle().await;
    assert_eq!(log.take(), [(1, 2000)]);
}

#[tokio::test]
async fn nonsense_settings_are_refused_by_name() {
    let controller = || logging().0;
    for (controller, setting) in [
        (controller().workers(0), "workers"),
        (controller().workers(usize::MAX), "workers"),
        (controller().ageing(0), "ageing"),
        (controller().max_workers_per_tenant(1), "max_workers_per_tenant"),
        (controller().tenants(|_| ()).max_workers_per_tenant(0), "max_workers_per_tenant"),
        (controller().timeout(Duration::ZERO), "timeout"),
        (controller().sync_timeout(Duration::ZERO), "sync_timeout"),
        (Controller::from_fn("", async |_, _| Ok(Action::done())), "name"),
    ] {
        assert_eq!(controller.validate().unwrap_err().setting(), setting);
        assert!(matches!(controller.start().await, Err(RunError::Invalid(_))));
        assert!(matches!(controller.run_until(pending()).await, Err(RunError::Invalid(_))));
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_runs_only_under_its_own_permit_and_hears_when_that_is_revoked() {
    let (log, tokens) = (Log::new(), [CancellationToken::new(), CancellationToken::new()]);
    let (writer, issued) = (log.clone(), tokens.clone());
    let controller = Controller::from_fn("test", move |key: usize, cx| {
        let log = writer.clone();
        async move {
            log.push((key, cx.is_permitted()));
            cx.cancellation_token().cancelled().await;
            log.push((key, cx.is_permitted()));
            Ok(Action::requeue())
        }
    });
    let issue = move |&key: &usize| {
        issued.get(key).filter(|token| !token.is_cancelled()).cloned().map(Permit::until)
    };
    let controller = controller.workers(2).permits(issue);
    // The keys that are refused hold no worker.
    (0..5000).rev().for_each(|key| controller.handle().enqueue(key));
    controller.start().await.unwrap();
    sleep(secs(1)).await;
    tokens[1].cancel();
    settle().await;
    assert_eq!(log.take(), [((1, true), 0), ((0, true), 0), ((1, false), 1000)]);
    assert!(controller.handle().shared.failures.lock().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_gate_is_asked_once_for_each_run() {
    let (asked, permitted) = (Log::new(), Log::new());
    let (gate, log) = (asked.clone(), permitted.clone());
    let controller = Controller::from_fn("test", move |(), cx| {
        log.push(std::panic::catch_unwind(|| cx.is_permitted()).unwrap());
        ready(Ok(Action::done()))
    });
    let controller = controller.gate(move || gate.push(()) == 0);
    controller.handle().enqueue(());
    controller.start().await.unwrap();
    settle().await;
    assert_eq!((asked.values(), permitted.values()), (vec![()], vec![true]));
}

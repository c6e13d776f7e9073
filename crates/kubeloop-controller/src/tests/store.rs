use kubeloop_store::{Changes, Ended, Entry};

use super::*;

type Seen = (u32, Option<char>);

/// One worker, whose runs take 10 ms.
fn following(store: Store<u32, char>) -> (Controller<u32>, Log<Seen>) {
    let log = Log::new();
    let writer = log.clone();
    let controller = Controller::for_store("test", store, move |key, value, _| {
        writer.push((key, value.as_deref().copied()));
        async {
            sleep(ms(10)).await;
            Ok(Action::done())
        }
    });
    (controller.workers(1), log)
}

#[tokio::test(start_paused = true)]
async fn runs_see_the_current_value_or_its_absence_once_the_store_has_synced() {
    let (writer, store) = Store::new("letters");
    writer.insert(1, 'a');
    let (controller, log) = following(store);
    let sync = async {
        sleep(secs(1)).await;
        writer.mark_synced()
    };
    tokio::join!(controller.start(), sync).0.unwrap();
    sleep(ms(5)).await;
    writer.insert(1, 'b');
    writer.insert(1, 'c');
    sleep(ms(10)).await;
    writer.remove(1);
    settle().await;
    assert_eq!(log.take(), [((1, Some('a')), 1000), ((1, Some('c')), 1010), ((1, None), 1020)]);
}

#[tokio::test(start_paused = true)]
async fn fresh_changes_overtake_the_initial_contents() {
    for filled_before_construction in [false, true] {
        let (writer, store) = Store::new("letters");
        let fill = || (0..50).for_each(|key| writer.insert(key, 'a'));
        filled_before_construction.then(fill);
        let (controller, log) = following(store);
        (!filled_before_construction).then(fill);
        writer.mark_synced();
        controller.start().await.unwrap();
        sleep(ms(5)).await;
        writer.insert(99, 'z');
        settle().await;
        let seen = log.values();
        assert_eq!((seen.len(), seen[1]), (51, (99, Some('z'))));
    }
}

#[tokio::test(start_paused = true)]
async fn fresh_changes_overtake_a_resync() {
    let (writer, store) = Store::new("letters");
    (0..50).for_each(|key| writer.insert(key, 'a'));
    writer.mark_synced();
    let (controller, log) = following(store);
    controller.start().await.unwrap();
    settle().await;
    log.take();

    let mut resync = Changes::new();
    (0..50).for_each(|key| resync.touch(key));
    writer.apply(resync);
    writer.insert(49, 'z');
    settle().await;
    let seen = log.values();
    assert_eq!((seen.len(), seen[0]), (50, (49, Some('z'))));
}

#[tokio::test(start_paused = true)]
async fn an_add_after_sync_is_fresh_even_before_the_start() {
    let (writer, store) = Store::new("letters");
    let (controller, log) = following(store);
    (0..50).for_each(|key| writer.insert(key, 'a'));
    writer.mark_synced();
    writer.insert(99, 'z');
    controller.start().await.unwrap();
    settle().await;
    assert_eq!(log.values()[0], (99, Some('z')));
}

#[tokio::test(start_paused = true)]
async fn deletions_before_a_start_or_a_restart_are_reconciled() {
    let (writer, store) = Store::new("letters");
    writer.insert(1, 'a');
    writer.insert(2, 'b');
    writer.mark_synced();
    let (controller, log) = following(store.clone());
    for (deleted, expected) in [(1, &[(1, None), (2, Some('b'))][..]), (2, &[(2, None)])] {
        writer.remove(deleted);
        controller.start().await.unwrap();
        settle().await;
        controller.stop().await;
        assert_eq!(log.values(), expected);
    }
    let _handle = controller.handle();
    drop((controller, store));
    tokio::time::timeout(secs(1), writer.unused()).await.expect("a handle kept the store in use");
}

#[tokio::test(start_paused = true)]
async fn a_backlog_that_overflows_before_the_start_loses_no_deletion() {
    let (writer, store) = Store::new("letters");
    writer.insert(1, 'a');
    writer.insert(2, 'b');
    writer.mark_synced();
    let (controller, log) = following(store.clone());
    writer.remove(2);
    // Only a big write waits with its values.
    for _ in 0..3 {
        let mut changes = Changes::new();
        (0..1000).for_each(|_| changes.insert(1, Entry::with_weight('a', 100_000)));
        writer.apply(changes);
    }
    assert_eq!(store.subscriptions(), 0);
    controller.start().await.unwrap();
    settle().await;
    writer.remove(1);
    settle().await;
    assert_eq!(log.values(), [(2, None), (1, Some('a')), (1, None)]);
}

#[tokio::test(start_paused = true)]
async fn a_store_that_ends_fails_the_start_before_sync_and_only_the_source_after() {
    let (writer, store) = Store::new("letters");
    drop(writer);
    let error = following(store).0.start().await.unwrap_err();
    assert_eq!(Error::from(error).find(), Some(&Ended::Stopped));

    let (writer, store) = Store::new("letters");
    writer.insert(1, 'a');
    writer.mark_synced();
    drop(writer);
    let (controller, log) = following(store);
    controller.start().await.unwrap();
    settle().await;
    assert_eq!(log.values(), [(1, Some('a'))]);
    assert_eq!(controller.handle().sources()[0].state(), SourceState::Failed);
}

#[tokio::test(start_paused = true)]
async fn retries_and_delays_follow_lasso() {
    let (writer, store) = Store::new("letters");
    writer.insert(1, 'a');
    writer.mark_synced();
    let log = Log::new();
    let runs = log.clone();
    let controller = Controller::for_store("test", store, move |_, _, _| {
        ready(if runs.push(()) < 31 { Err("down".into()) } else { Ok(Action::done()) })
    });
    controller.start().await.unwrap();
    settle().await;
    controller.handle().enqueue_after(1, secs(7));
    controller.handle().enqueue(1);
    settle().await;
    let gaps: Vec<_> = log.take().windows(2).map(|pair| pair[1].1 - pair[0].1).collect();
    assert_eq!(
        [gaps[0], gaps[12], gaps[13], gaps[29], gaps[30], gaps[32]],
        [5, 20_480, 30_000, 30_000, 120_000, 7000]
    );
}

#[tokio::test(start_paused = true)]
async fn another_sources_gap_runs_every_key_again_except_those_that_are_backing_off() {
    struct Gap;

    #[async_trait]
    impl Source<u32> for Gap {
        async fn run(&self, feed: Feed<u32>) -> Result<(), BoxError> {
            feed.mark_synced();
            sleep(secs(1)).await;
            feed.report_gap(None);
            Ok(())
        }
    }

    let ((writer, store), log) = (Store::new("numbers"), Log::new());
    writer.insert(1, ());
    writer.insert(2, ());
    writer.mark_synced();
    let healthy = Log::new();
    let logs = (log.clone(), healthy.clone());
    let controller = Controller::for_store("test", store, move |key, _, cx| {
        let log = if key == 1 { &logs.0 } else { &logs.1 };
        log.push(cx.attempt());
        ready(if key == 1 { Err("down".into()) } else { Ok(Action::done()) })
    });
    let limiter = kubeloop_workqueue::limiter::Exponential::new(secs(10), secs(100)).unwrap();
    controller.rate_limiter(limiter).source(Gap).run_until(sleep(secs(35))).await.unwrap();
    assert_eq!(log.take(), [(1, 0), (2, 10_000), (3, 30_000)]);
    assert_eq!(healthy.take(), [(1, 0), (1, 1000)]);
}

#[tokio::test(start_paused = true)]
async fn a_run_is_cancelled_if_its_key_leaves_the_scope_but_not_if_it_is_deleted() {
    let ((writer, store), log) = (Store::new("letters"), Log::new());
    writer.limit_scope(|key| *key == 1);
    (1..=2).for_each(|key| writer.insert(key, 'a'));
    writer.mark_synced();
    let ends = log.clone();
    let controller = Controller::for_store("test", store, move |key: u32, value, cx| {
        let ends = ends.clone();
        async move {
            let is_cancelled = tokio::time::timeout(secs(1), cx.cancelled()).await.is_ok();
            ends.push((key, value.is_some(), is_cancelled));
            Ok(Action::done())
        }
    });
    controller.start().await.unwrap();
    sleep(ms(5)).await;
    let mut changes = Changes::new();
    changes.remove_out_of_scope(1);
    changes.remove(2);
    writer.apply(changes);
    settle().await;
    assert_eq!(log.values(), [(1, true, true), (2, true, false), (2, false, false)]);
}

//! A backlog leaves the thread to others, and holds no values.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::*;

/// The clock is real, since a paused one stands still during a run. Each run outlasts the timer.
#[tokio::test]
async fn a_timer_fires_amid_runs_that_never_wait() {
    let (writer, store) = Store::new("settled");
    (0..3000).for_each(|key| writer.insert(key, ()));
    writer.mark_synced();
    let runs = Arc::new(AtomicUsize::new(0));
    let counted = runs.clone();
    let controller = Controller::for_store("test", store, move |_, _, _| {
        std::thread::sleep(ms(3));
        counted.fetch_add(1, Relaxed);
        ready(Ok(Action::done()))
    });
    let controller = controller.workers(16);
    controller.start().await.unwrap();
    let renewals = tokio::spawn(async move {
        while runs.load(Relaxed) < 40 {
            let before = runs.load(Relaxed);
            sleep(ms(1)).await;
            let between = runs.load(Relaxed) - before;
            assert!(between <= 3, "{between} runs kept a timer waiting");
        }
    });
    renewals.await.unwrap();
    controller.stop().await;
}

#[tokio::test(start_paused = true)]
async fn a_controller_that_waits_to_start_keeps_each_key_once_and_no_value() {
    let ((writer, store), live) = (Store::new("big"), Arc::new(()));
    writer.mark_synced();
    let log = Log::new();
    let seen = log.clone();
    let controller = Controller::for_store("test", store.clone(), move |key, _, _| {
        seen.push(key);
        ready(Ok(Action::done()))
    });
    (0..5000).for_each(|n| writer.insert(n % 10, live.clone()));
    assert_eq!((Arc::strong_count(&live), store.backlog()), (1 + 10, 10));
    controller.start().await.unwrap();
    settle().await;
    assert_eq!(log.values(), Vec::from_iter(0..10));
}

#[tokio::test(start_paused = true)]
async fn a_stop_in_the_middle_of_a_big_batch_loses_no_deletion() {
    const LEN: u32 = 20_000;
    let (writer, store) = Store::new("many");
    (0..LEN).for_each(|key| writer.insert(key, ()));
    writer.mark_synced();
    let runs = Arc::new(AtomicUsize::new(0));
    let counted = runs.clone();
    let controller = Controller::for_store("test", store.clone(), move |_, _, _| {
        counted.fetch_add(1, Relaxed);
        ready(Ok(Action::done()))
    });
    (0..LEN).for_each(|key| writer.remove(key));
    let taken = async {
        while store.backlog() > 0 {
            tokio::task::yield_now().await;
        }
        controller.stop().await;
    };
    tokio::join!(controller.start(), taken).0.expect_err("it was stopped amid the batch");
    controller.start().await.unwrap();
    settle().await;
    assert_eq!(runs.load(Relaxed), LEN as usize);
}

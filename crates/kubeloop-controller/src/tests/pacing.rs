//! A backlog leaves the thread to others, and holds no values.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use kubeloop_store::{Changes, Entry};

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

#[tokio::test(start_paused = true)]
async fn a_new_handler_gets_every_key_in_steps_and_also_once_the_store_has_ended() {
    const LEN: usize = 30_000;
    static CLONES: AtomicUsize = AtomicUsize::new(0);
    #[derive(Debug, PartialEq, Eq, Hash)]
    struct Counted(usize);
    impl Clone for Counted {
        fn clone(&self) -> Self {
            CLONES.fetch_add(1, Relaxed);
            Self(self.0)
        }
    }

    let (writer, store) = Store::new("many");
    (0..LEN).for_each(|key| writer.insert(Counted(key), ()));
    writer.mark_synced();
    let (controller, handlers) = Controller::shared("test", store);
    controller.start().await.unwrap();
    settle().await;
    let runs = Arc::new(AtomicUsize::new(0));
    let register = || {
        let runs = runs.clone();
        handlers.register("late", move |_, _, _| {
            runs.fetch_add(1, Relaxed);
            ready(Ok(None))
        })
    };

    CLONES.store(0, Relaxed);
    let first = register();
    while runs.load(Relaxed) == 0 {
        assert!(CLONES.swap(0, Relaxed) < LEN);
        tokio::task::yield_now().await;
    }
    assert!(CLONES.load(Relaxed) < LEN);
    settle().await;
    assert_eq!(runs.swap(0, Relaxed), LEN);

    drop((first, writer));
    settle().await;
    let _second = register();
    settle().await;
    assert_eq!(runs.load(Relaxed), LEN);
}

#[test]
fn relists_that_wait_for_a_controller_take_the_memory_that_its_store_allows() {
    for (of_view, allowed) in [(None, 32 << 20), (Some(64 << 20), 64 << 20)] {
        let (writer, store) = Store::new("big");
        let store = of_view.map_or(store.clone(), |bytes| store.with_backlog_bytes(bytes));
        let _standby = Controller::for_store("test", store, |_, _, _| ready(Ok(Action::done())));
        let memory = allocation_counter::measure(|| {
            for _ in 0..100 {
                let mut changes = Changes::new();
                let value = || Entry::with_weight(vec![0_u8; 10_000], 10_000);
                (0..256).for_each(|key| changes.insert(key, value()));
                writer.apply(changes);
            }
        });
        // The store, as much again, and the relist that was too much: 2.6 MB each.
        assert!((allowed..allowed + (10 << 20)).contains(&memory.bytes_max), "{memory:?}");
    }
}

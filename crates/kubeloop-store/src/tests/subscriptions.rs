use std::time::Duration;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::*;

#[tokio::test(start_paused = true)]
async fn a_slow_subscriber_has_everything_when_it_is_told_synced() {
    for len in [0, 1000] {
        let (writer, store, _) = numbers(len);
        // A derived layer, slow too, stands between the store and the subscriber.
        let (derived_writer, derived) = Store::new("derived");
        let mut upstream = store.subscribe();
        tokio::spawn(async move {
            while let Some(notice) = upstream.next().await {
                tokio::time::sleep(Duration::from_millis(3)).await;
                match notice {
                    Notice::Change(key, event) => derived_writer.insert(key, **event.latest()),
                    _ => derived_writer.mark_synced(),
                }
            }
        });
        let mut notices = derived.subscribe();
        writer.mark_synced();
        let mut model = Vec::new();
        while let Some(Notice::Change(key, event)) = notices.next().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
            assert!(event.is_initial());
            model.push(key);
        }
        assert!(derived.is_synced());
        assert_eq!(sorted(model), Vec::from_iter(0..len));
    }
}

#[tokio::test]
async fn handlers_are_synced_only_after_their_initial_events() {
    let (writer, store, _) = numbers(1000);
    let seen = Arc::new(AtomicUsize::new(0));
    let (each, batched) = (seen.clone(), seen.clone());
    let each = store.subscribe().spawn(move |_| _ = each.fetch_add(1, Ordering::Relaxed));
    writer.mark_synced();
    assert!(!each.is_synced());
    each.synced().await.unwrap();
    assert_eq!(seen.load(Ordering::Relaxed), 1000);

    let batched = store
        .subscribe()
        .spawn_batched(move |batch| _ = batched.fetch_add(batch.len(), Ordering::Relaxed));
    batched.synced().await.unwrap();
    assert_eq!(seen.load(Ordering::Relaxed), 2000);

    each.stop().await;
    batched.stop().await;
    assert_eq!((store.subscriptions(), Arc::strong_count(&seen)), (0, 1));
}

#[tokio::test]
async fn a_panicking_handler_ends_only_itself() {
    let (writer, store, _) = numbers(1);
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = seen.clone();
    let bad = store.subscribe().spawn(|_| panic!("a bug in a handler"));
    let good = store.subscribe().spawn(move |event: Event<u32>| log.lock().push(**event.latest()));
    assert_eq!(bad.synced().await, Err(Ended::Panicked));
    writer.insert(1, 7);
    drop(writer);
    assert_eq!(good.ended().await, Ended::Stopped);
    assert_eq!(*seen.lock(), [0, 7]);
}

#[tokio::test]
async fn a_subscriber_past_its_limit_is_ended_without_claiming_sync() {
    let (writer, store, _) = numbers(50);
    writer.mark_synced();
    let mut stuck = store.subscribe_with(SubscribeOptions::default().backlog_limit(10));
    let mut other = store.subscribe_with(SubscribeOptions::default().replay(false));
    (0..10).for_each(|n| writer.insert(0, n));
    assert_eq!((stuck.backlog(), store.backlog()), (60, 60), "the replay does not count");
    writer.insert(0, 10);
    assert_eq!(drain(&mut stuck), [Notice::Ended(Ended::Lagged { limit: 10 })]);
    assert_eq!(drain(&mut other).len(), 12);
    assert_eq!(store.subscriptions(), 1);
}

#[tokio::test]
async fn a_replay_is_decoded_as_it_is_consumed() {
    let (_writer, store, decodes) = numbers(100);
    let mut subscription = store.subscribe();
    subscription.next().await.unwrap();
    assert_eq!(decodes(), 1);
    let mut batch = subscription.next_batch().await.unwrap();
    assert_eq!(batch.entries().count(), 99);
    batch.next().unwrap();
    assert_eq!(decodes(), 2);
}

#[tokio::test(start_paused = true)]
async fn revoking_a_view_wakes_and_ends_only_its_subscriptions() {
    let (writer, store, _) = numbers(0);
    let token = CancellationToken::new();
    let view = store.until(token.clone());
    let (mut revoked, mut kept) = (view.subscribe(), store.subscribe());
    let waiting = view.subscribe().spawn(kubeloop_handler::NoOp);
    writer.insert(1, 1);
    tokio::time::sleep(Duration::from_secs(1)).await;
    token.cancel();

    assert_eq!(waiting.ended().await, Ended::Revoked);
    assert_eq!(view.synced().await, Err(Ended::Revoked));
    let add = Notice::Change(1, Event::initial_add(1.into()));
    assert_eq!(drain(&mut revoked), [add, Notice::Ended(Ended::Revoked)]);
    writer.insert(2, 2);
    assert_eq!((drain(&mut kept).len(), store.end_reason()), (2, None));
}

#[tokio::test]
async fn handles_and_subscriptions_keep_the_producer_alive() {
    let (writer, store, _) = numbers(0);
    let weak = store.downgrade();
    let subscription = store.until(CancellationToken::new()).subscribe();
    drop(store);
    assert!(writer.unused().now_or_never().is_none());
    assert!(weak.upgrade().is_some());
    drop(subscription);
    assert!(writer.unused().now_or_never().is_some());
    assert!(weak.upgrade().is_none());
    drop(writer);
    assert_eq!(weak.ended().await, Ended::Stopped);
}

#[tokio::test]
async fn a_store_that_ends_before_sync_says_so_and_keeps_its_state() {
    let (writer, store, _) = numbers(1);
    drop(writer);
    assert_eq!(store.synced().await, Err(Ended::Stopped));
    let add = Notice::Change(0, Event::initial_add(0.into()));
    assert_eq!(drain(&mut store.subscribe()), [add, Notice::Ended(Ended::Stopped)]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn subscribing_amid_writes_yields_each_add_exactly_once() {
    let (writer, store, _) = numbers(0);
    let writing = std::thread::spawn(move || (0..2000).for_each(|n| writer.insert(n, n)));
    let readers = (0..20).map(|_| {
        let store = store.clone();
        tokio::spawn(async move { store.subscribe().collect::<Vec<_>>().await })
    });
    for notices in futures::future::try_join_all(readers).await.unwrap() {
        let keys = notices.into_iter().filter_map(|notice| match notice {
            Notice::Change(key, _) => Some(key),
            _ => None,
        });
        assert_eq!(sorted(keys), Vec::from_iter(0..2000));
    }
    writing.join().unwrap();
}

#[tokio::test]
async fn changes_can_be_taken_without_decoding() {
    let (writer, store, decodes) = numbers(1);
    let mut subscription = store.subscribe();
    let mut changes = Changes::new();
    changes.touch(0);
    changes.remove_missed(0);
    writer.apply(changes);

    let mut batch = subscription.next_batch().await.unwrap();
    let [add, touch, delete] = [(); 3].map(|()| batch.next_undecoded().unwrap());
    assert!(add.old.is_none() && delete.new.is_none() && batch.next_undecoded().is_none());
    assert!(touch.old.unwrap().ptr_eq(&touch.new.unwrap()));
    assert!(!add.new.unwrap().ptr_eq(&Entry::from(0)));
    assert_eq!((add.final_state_unknown, delete.final_state_unknown), (false, true));
    assert_eq!(decodes(), 0);
}

#[tokio::test]
async fn a_store_left_open_does_not_end_until_it_is_dropped() {
    let (writer, store, _) = numbers(1);
    writer.leave_open();
    assert_eq!((store.len(), store.end_reason()), (1, None));
    let weak = store.downgrade();
    drop(store);
    assert_eq!(weak.ended().await, Ended::Stopped);
}

#[test]
fn a_store_left_open_has_ended_once_it_is_gone() {
    let (writer, store, _) = numbers(0);
    writer.leave_open();
    let weak = store.downgrade();
    assert!(!weak.has_ended());
    drop(store);
    assert!(weak.has_ended());
}

#[tokio::test(start_paused = true)]
async fn a_subscription_read_up_to_its_sync_is_still_synced_when_spawned() {
    let (writer, store, _) = numbers(1);
    writer.mark_synced();
    let [mut each, mut batched] = [(); 2].map(|()| store.subscribe());
    assert!(!store.subscribe().spawn(kubeloop_handler::NoOp).is_synced());
    assert_eq!(drain(&mut each).pop(), Some(Notice::Synced));
    assert!(batched.next_batch().await.unwrap().is_synced());
    for subscriber in [each.spawn(kubeloop_handler::NoOp), batched.spawn_batched(drop)] {
        let synced = tokio::time::timeout(Duration::from_secs(1), subscriber.synced()).await;
        assert_eq!(synced, Ok(Ok(())));
    }
}

#[test]
fn a_discarded_backlog_is_dropped_with_the_store_unlocked() {
    /// Notes whether its store was locked as it was dropped.
    struct Probe(WeakStore<u32, Probe>, Arc<Mutex<Vec<bool>>>);

    impl Drop for Probe {
        fn drop(&mut self) {
            let locked = self.0.upgrade().map(|store| store.0.shared.data.is_locked());
            self.1.lock().extend(locked);
        }
    }

    let (writer, store) = Store::new("probes");
    let locked = Arc::new(Mutex::new(Vec::new()));
    let _stuck = store.subscribe_with(SubscribeOptions::default().backlog_limit(2));
    (0..4).for_each(|_| writer.insert(0, Probe(store.downgrade(), locked.clone())));
    assert_eq!(*locked.lock(), [false; 3]);
}

#[test]
fn a_batch_limit_splits_the_backlog_and_keeps_sync_in_its_place() {
    let one_each = [(1, false), (1, false), (1, true), (1, true), (1, true)];
    for (limit, expected) in [(1, &one_each[..]), (2, &[(2, false), (2, true), (1, true)])] {
        let (writer, store, _) = numbers(3);
        let options = SubscribeOptions::default().batch_limit(limit.try_into().unwrap());
        let mut batches = store.subscribe_with(options);
        writer.mark_synced();
        (0..2).for_each(|_| writer.insert(7, 7));
        drop(writer);
        let batches = std::iter::from_fn(|| batches.try_batch().unwrap().ok());
        assert_eq!(Vec::from_iter(batches.map(|it| (it.len(), it.is_synced()))), expected);
    }
}

#[test]
fn metadata_follows_a_view_and_leaves_other_handles_alone() {
    let ((_writer, store, _), revoke) = (numbers(1), CancellationToken::new());
    let view = store.with_note("cluster", "west").until(revoke.clone());
    let view = view.with_note("cluster", "east").with_note("tier", "1");
    let weak = view.downgrade();
    let subscription = weak.clone().upgrade().unwrap().subscribe();
    drop(weak);
    let expected = [("cluster".into(), "east".into()), ("tier".into(), "1".into())];
    assert_eq!(*subscription.store().notes(), expected.into());
    assert!(store.notes().is_empty());
    revoke.cancel();
    assert_eq!(view.end_reason(), Some(Ended::Revoked));
}

//! What a subscriber that reads nothing keeps in memory.

use super::*;

/// Rewrites ten values of 100 kB. Each holds a clone of the result, which so counts the live ones.
fn churn(writer: &Writer<u32, Arc<()>>, writes: u32) -> Arc<()> {
    let live = Arc::new(());
    for n in 0..writes {
        let mut changes = Changes::new();
        changes.insert(n % 10, Entry::with_weight(live.clone(), 100_000));
        writer.apply(changes);
    }
    live
}

#[test]
fn a_backlog_is_bounded_in_bytes() {
    let default = SubscribeOptions::default;
    for (options, bytes) in [
        (default(), 1 << 30),
        (SubscribeOptions::recovering(), 32 << 20),
        (default().backlog_bytes(2 << 30), 2 << 30),
    ] {
        let (writer, store) = Store::new("big");
        let mut stuck = store.subscribe_with(options);
        // Ten adds replace nothing, and the store's own weight is allowed on top.
        let fitting = bytes / 100_000 + 20;
        let live = churn(&writer, fitting);
        assert_eq!(stuck.backlog(), fitting as usize);
        churn(&writer, 1);
        assert_eq!(Arc::strong_count(&live), 1 + 9);
        let limit = fitting as usize;
        assert_eq!(stuck.try_batch().unwrap().unwrap_err(), Ended::Lagged { limit });
    }
}

#[test]
fn a_backlog_takes_the_memory_that_its_options_or_its_view_allow() {
    const MIB: u64 = 1 << 20;
    let options = SubscribeOptions::recovering;
    for (options, of_view, allowed) in [
        (options(), None, 32 * MIB),
        (options(), Some(64 << 20), 64 * MIB),
        (options().backlog_bytes(8 << 20), Some(64 << 20), 8 * MIB),
    ] {
        let (writer, store) = Store::new("big");
        let view = of_view.map_or(store.clone(), |bytes| store.with_backlog_bytes(bytes));
        let _stuck = view.downgrade().clone().upgrade().unwrap().subscribe_with(options);
        let memory = allocation_counter::measure(|| {
            for n in 0..2000 {
                let mut changes = Changes::new();
                changes.insert(n % 10, Entry::with_weight(vec![0_u8; 100_000], 100_000));
                writer.apply(changes);
            }
        });
        // The store's megabyte, and as much again. Then only the store is left.
        assert!((allowed..allowed + 3 * MIB).contains(&memory.bytes_max), "{memory:?}");
        assert!(memory.bytes_current < 2 << 20, "{memory:?}");
    }
}

#[test]
fn replacing_a_whole_store_ends_no_subscriber() {
    let (writer, store) = Store::new("big");
    let mut subscription = store.subscribe_with(SubscribeOptions::default().backlog_bytes(0));
    for _ in 0..3 {
        let mut changes = Changes::new();
        (0..300).for_each(|key| changes.insert(key, Entry::with_weight((), 100_000)));
        writer.apply(changes);
        assert_eq!(subscription.try_batch().unwrap().unwrap().len(), 300);
    }
}

#[test]
fn a_backlog_of_keys_holds_no_value_and_each_key_once() {
    let (writer, store) = Store::new("big");
    let mut stuck = store.subscribe_with(SubscribeOptions::default().keys_only());
    churn(&writer, 10);
    writer.mark_synced();
    // First as initial adds, which a change must still overtake.
    let mut expected = Vec::from_iter((0..10).map(|key| (key, true)));
    for _ in 0..2 {
        let live = churn(&writer, 1000);
        assert_eq!(Arc::strong_count(&live), 1 + 10);
        expected.extend((0..10).map(|key| (key, false)));
        let mut batch = stuck.try_batch().unwrap().unwrap();
        assert_eq!(Vec::from_iter(std::iter::from_fn(|| batch.next_key())), expected);
        expected.clear();
    }
}

#[test]
fn a_limit_in_changes_lifts_the_default_in_bytes() {
    for options in [SubscribeOptions::default(), SubscribeOptions::recovering()] {
        let (writer, store) = Store::new("big");
        let options = options.backlog_limit(usize::MAX);
        let lossless = store.subscribe_with(options.clone());
        let mut bounded = store.subscribe_with(options.backlog_bytes(1 << 20));
        churn(&writer, 12_000);
        assert_eq!(lossless.backlog(), 12_000);
        assert!(matches!(bounded.try_batch(), Some(Err(Ended::Lagged { .. }))));
    }
}

fn touch<V: Send + Sync + 'static>(writer: &Writer<u32, V>, keys: impl Iterator<Item = u32>) {
    let mut changes = Changes::new();
    keys.for_each(|key| changes.touch(key));
    writer.apply(changes);
}

#[test]
fn a_resync_in_steps_ends_no_subscriber() {
    let (writer, store) = Store::new("many");
    (0..1000).for_each(|key| writer.insert(key, ()));
    let options = SubscribeOptions::default().replay(false).backlog_limit(10);
    let mut subscription = store.subscribe_with(options);
    let resync = || (0..10).for_each(|step| touch(&writer, step * 100..(step + 1) * 100));
    resync();
    assert_eq!(subscription.try_batch().unwrap().unwrap().len(), 1000);
    resync();
    resync();
    assert_eq!(subscription.try_batch().unwrap().unwrap_err(), Ended::Lagged { limit: 10 });
}

#[test]
fn a_backlog_of_keys_counts_the_values_that_big_writes_leave_in_it() {
    for is_resync in [true, false] {
        let ((writer, store), live) = (Store::new("big"), Arc::new(()));
        let _stuck = store.subscribe_with(SubscribeOptions::recovering().keys_only());
        let insert = |keys: std::ops::Range<u32>| {
            let mut changes = Changes::new();
            keys.for_each(|key| changes.insert(key, Entry::with_weight(live.clone(), 100_000)));
            writer.apply(changes);
        };
        for _ in 0..10 {
            if is_resync {
                (0..256).for_each(|key| insert(key..key + 1));
                touch(&writer, 0..256);
            } else {
                insert(0..256);
                (0..256).for_each(|key| writer.remove(key));
            }
            // The store, as much again, and 32 MiB.
            assert!(Arc::strong_count(&live) <= 2 * 256 + 336, "{is_resync}");
        }
    }
}

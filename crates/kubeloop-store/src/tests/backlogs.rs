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

//! An input that leaves its store's scope has not been deleted.

use std::sync::atomic::AtomicBool;

use kubeloop_store::Writer;

use super::*;

in_both_places! {
    collections_under_their_inputs_keys_tell_leaving_from_deletion,
    a_key_that_one_member_watches_is_in_a_joins_scope,
}

/// Has `deleted` and `leaving`. The flag puts the second out of scope.
fn input() -> (Writer<&'static str, u8>, Store<&'static str, u8>, Arc<AtomicBool>) {
    let ((writer, store), has_left) = (Store::new("input"), Arc::<AtomicBool>::default());
    let flag = has_left.clone();
    writer.limit_scope(move |key| *key == "leaving" && flag.load(Ordering::SeqCst));
    ["deleted", "leaving"].into_iter().for_each(|key| writer.insert(key, 1));
    writer.mark_synced();
    (writer, store, has_left)
}

fn empty(writer: &Writer<&'static str, u8>, has_left: &AtomicBool) {
    has_left.store(true, Ordering::SeqCst);
    let mut changes = Changes::new();
    changes.remove("deleted");
    changes.remove_out_of_scope("leaving");
    writer.apply(changes);
}

/// For each removal in key order, whether its event and its store say that it is out of scope.
async fn removals<V: Value>(Log(changes): &mut Log<&'static str, V>) -> Vec<(bool, bool)> {
    settle().await;
    let events = BTreeMap::from_iter(changes.try_batch().into_iter().flatten().flatten());
    let store = changes.store();
    events.iter().map(|(key, it)| (it.is_out_of_scope(), store.is_out_of_scope(key))).collect()
}

async fn collections_under_their_inputs_keys_tell_leaving_from_deletion(place: Place) {
    let (writer, input, has_left) = input();
    let map = place.collection("map").map(&input, |_, _, n| Some(*n));
    let filter = place.collection("filter").filter(&map, |_, _, _| true);
    let join = place.collection("join").join([&filter, &input]);
    let merge = place.collection("merge").merge([&join, &map], |_, all| Some(*all[0]));
    let no_outputs = Vec::<((), ())>::new;
    let (statuses, _) =
        place.collection("status").with_status(&merge, move |_, _, n| (Some(*n), no_outputs()));
    let (mut logs, mut statuses) = (Vec::new(), Log::of(&statuses).await);
    for store in [&map, &filter, &join, &merge] {
        logs.push(Log::of(store).await);
    }

    empty(&writer, &has_left);
    for log in &mut logs {
        assert_eq!(removals(log).await, [(false, false), (true, true)]);
    }
    assert_eq!(removals(&mut statuses).await, [(false, false), (true, true)]);
}

async fn a_key_that_one_member_watches_is_in_a_joins_scope(place: Place) {
    let ((first, a, has_left), (second, b, _)) = (input(), input());
    let mut log = Log::of(&place.collection("join").join([&a, &b])).await;
    empty(&first, &has_left);
    log.take().await;
    second.remove("leaving");
    assert_eq!(removals(&mut log).await, [(false, false)]);
}

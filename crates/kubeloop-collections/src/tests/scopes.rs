//! An input that leaves its store's scope has not been deleted.

use std::sync::atomic::AtomicBool;

use kubeloop_store::Writer;

use super::*;

in_both_places! {
    collections_under_their_inputs_keys_tell_leaving_from_deletion,
    a_key_that_one_member_watches_is_in_a_joins_scope,
    outputs_under_other_keys_leave_with_their_input,
    a_key_leaves_a_join_with_a_member_that_has_no_scope,
    the_keys_of_a_nested_merge_leave_with_their_member,
    outputs_leave_with_what_they_fetched,
    an_output_is_out_of_scope_until_it_is_back_or_its_input_is_deleted,
    a_group_that_outlives_a_leave_is_deleted_with_its_last_member,
    leaving_is_told_from_deletion_after_a_discarded_backlog,
    a_run_that_reads_ahead_of_a_leave_deletes_nothing,
}

const DELETED: (bool, bool) = (false, false);
const LEFT: (bool, bool) = (true, true);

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
async fn removals<K: Key, V: Value>(Log(changes): &mut Log<K, V>) -> Vec<(bool, bool)> {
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

/// Under a key of which the input's scope says nothing.
fn renamed(_: &Fetch, key: &&'static str, n: &u8) -> Vec<(String, u8)> {
    vec![(key.to_uppercase(), *n)]
}

fn by_value() -> Index<u8, u8> {
    Index::new("value", |n: &u8| [*n])
}

async fn outputs_under_other_keys_leave_with_their_input(place: Place) {
    let (writer, input, has_left) = input();
    writer.insert("leaving", 2);
    let flat = place.collection("flat").flat_map(&input, renamed);
    let chained = place.collection("chained").map(&flat, |_, _, n| Some(*n));
    let (_, outputs) = (place.collection("status"))
        .with_status(&input, |cx, key, n| (None::<()>, renamed(cx, key, n)));
    let mut groups = Log::of(&place.collection("groups").group_by(&chained, &by_value())).await;
    let mut logs = [Log::of(&flat).await, Log::of(&chained).await, Log::of(&outputs).await];

    empty(&writer, &has_left);
    for log in &mut logs {
        assert_eq!(removals(log).await, [DELETED, LEFT]);
    }
    assert_eq!(removals(&mut groups).await, [DELETED, LEFT]);
}

async fn a_key_leaves_a_join_with_a_member_that_has_no_scope(place: Place) {
    let ((writer, input, has_left), fixed) = (input(), set_of([("other", 0)]));
    let mut log = Log::of(&place.collection("join").join([&input, &fixed.store()])).await;
    empty(&writer, &has_left);
    assert_eq!(removals(&mut log).await, [DELETED, LEFT]);
}

async fn the_keys_of_a_nested_merge_leave_with_their_member(place: Place) {
    let (writer, input, has_left) = input();
    let members = [input.clone(), set_of([("x", 0)]).store(), set_of([("y", 0)]).store()];
    let (list_writer, list, member_has_left) = self::input();
    list_writer.insert("stays", 0);
    list_writer.insert("leaving", 2);
    let pick = move |at: &u8| members[usize::from(*at)].clone();
    let merge = place.collection("merge").nested_merge(&list, pick, |_, all| Some(*all[0]));
    let mut log = Log::of(&merge).await;

    empty(&writer, &has_left);
    assert_eq!(removals(&mut log).await, [DELETED, LEFT]);
    empty(&list_writer, &member_has_left);
    assert_eq!(removals(&mut log).await, [DELETED, LEFT]);
}

async fn outputs_leave_with_what_they_fetched(place: Place) {
    let (writer, input, has_left) = input();
    let copy = place.collection("copy").map(&input, |_, _, n| Some(*n));
    let (names, from) = (set_of([(0, "deleted"), (1, "leaving")]), copy.clone());
    let map = place.collection("map").map(&names.store(), move |cx, _, name| cx.get(&from, name));
    let one = place.collection("one").singleton(move |cx| cx.get(&copy, &"leaving"));
    let all = place.collection("all").flat_singleton(move |cx| cx.all(&input).project(|n| *n));
    let (mut map, mut one, mut all) =
        (Log::of(&map).await, Log::of(&one).await, Log::of(&all).await);

    writer.remove("deleted");
    assert_eq!(removals(&mut all).await, [DELETED]);
    // The run is due anyway when the leave is matched.
    writer.insert("leaving", 2);
    empty(&writer, &has_left);
    assert_eq!(removals(&mut all).await, [LEFT]);
    assert_eq!(removals(&mut one).await, [LEFT]);
    assert_eq!(removals(&mut map).await, [DELETED, LEFT]);
    names.remove(1);
    assert!(!map.0.store().is_out_of_scope(&1));

    writer.insert("leaving", 1);
    has_left.store(false, Ordering::SeqCst);
    one.take().await;
    writer.remove("leaving");
    assert_eq!(removals(&mut one).await, [DELETED]);
}

async fn an_output_is_out_of_scope_until_it_is_back_or_its_input_is_deleted(place: Place) {
    let (writer, input, has_left) = input();
    let flat = place.collection("flat").flat_map(&input, renamed);
    let (mut log, key) = (Log::of(&flat).await, "LEAVING".to_owned());
    empty(&writer, &has_left);
    log.take().await;

    writer.insert("leaving", 1);
    has_left.store(false, Ordering::SeqCst);
    assert!(flat.get(&key).is_none() && flat.is_out_of_scope(&key));
    assert_eq!(log.take().await, "+LEAVING=1");
    assert!(!flat.is_out_of_scope(&key));

    empty(&writer, &has_left);
    assert_eq!(removals(&mut log).await, [LEFT]);
    has_left.store(false, Ordering::SeqCst);
    assert!(!flat.is_out_of_scope(&key));
}

async fn a_group_that_outlives_a_leave_is_deleted_with_its_last_member(place: Place) {
    let (writer, input, has_left) = input();
    writer.insert("stays", 1);
    let mut log = Log::of(&place.collection("groups").group_by(&input, &by_value())).await;
    empty(&writer, &has_left);
    assert_eq!(log.take().await, "~1={stays}");
    writer.remove("stays");
    assert_eq!(removals(&mut log).await, [DELETED]);
}

async fn leaving_is_told_from_deletion_after_a_discarded_backlog(place: Place) {
    let (writer, input, has_left) = input();
    writer.insert("leaving", 2);
    let (lagging, from) = (|name| place.collection(name).backlog_limit(0), input.clone());
    let mut flat = Log::of(&lagging("flat").flat_map(&input, renamed)).await;
    let mut groups = Log::of(&lagging("groups").group_by(&input, &by_value())).await;
    let mut one = Log::of(&lagging("one").singleton(move |cx| cx.get(&from, &"leaving"))).await;
    let from = input.clone();
    let mut other = Log::of(&lagging("other").singleton(move |cx| cx.get(&from, &"deleted"))).await;

    (0..10).for_each(|_| writer.insert("deleted", 1));
    empty(&writer, &has_left);
    assert_eq!(removals(&mut flat).await, [DELETED, LEFT]);
    assert_eq!(removals(&mut groups).await, [DELETED, LEFT]);
    assert_eq!(removals(&mut one).await, [LEFT]);
    assert_eq!(removals(&mut other).await, [DELETED]);
}

async fn a_run_that_reads_ahead_of_a_leave_deletes_nothing(place: Place) {
    let ((writer, input, has_left), steps) = (input(), set_of([("step", 0)]));
    let map = place.collection("map").map(&steps.store(), move |cx, _, step| {
        if *step == 1 && !has_left.load(Ordering::SeqCst) {
            // As another thread could, once the round has taken its changes.
            empty(&writer, &has_left);
        }
        cx.get(&input, &"leaving")
    });
    let mut log = Log::of(&map).await;
    steps.insert("step", 1);
    assert_eq!(removals(&mut log).await, [LEFT]);
}

#[tokio::test(start_paused = true)]
async fn a_held_graph_publishes_a_leave_as_one() {
    let ((writer, input, has_left), graph) = (input(), Graph::new("graph"));
    let (gate, late) = (set_of([(1, 0)]), StaticSet::<u8, u8>::unsynced("late"));
    let from = late.store();
    let _holder = (graph.collection("holder"))
        .map(&gate.store(), move |cx, _, n| (*n > 0).then(|| cx.get(&from, n)));
    let mut log = Log::of(&graph.collection("flat").flat_map(&input, renamed)).await;
    gate.insert(1, 1);
    empty(&writer, &has_left);
    assert_eq!(removals(&mut log).await, []);
    gate.insert(1, 0);
    assert_eq!(removals(&mut log).await, [DELETED, LEFT]);
}

use futures::StreamExt;
use kubeloop_store::Notice;

use super::*;

/// Gives each letter of an input as a key, with the input's name as its value.
fn letters(builder: Builder, input: &StaticSet<u8, &'static str>) -> Store<char, u8> {
    builder.flat_map(&input.store(), |_, key, text| text.chars().map(|c| (c, *key)).collect())
}

#[tokio::test(start_paused = true)]
async fn one_to_one_emits_only_differences() {
    let input = set_of([("a", 10), ("b", 20), ("c", 0)]);
    let tens = collection("tens").map(&input.store(), |_, _, n| (*n > 0).then_some(n / 10));
    let mut log = Log::of(&tens).await;
    assert_eq!(contents(&tens), [("a", 1), ("b", 2)]);
    input.reset([("a", 11), ("b", 0), ("c", 30)]);
    assert_eq!(log.take().await, "-b +c=3");
    input.reset([("a", 40)]);
    assert_eq!(log.take().await, "~a=4 -c");
}

#[tokio::test(start_paused = true)]
async fn one_to_many_emits_only_differences_and_the_last_repeat_counts() {
    let input = set_of([(1, vec![('a', 1), ('b', 1), ('a', 2)])]);
    let output = collection("output").flat_map(&input.store(), |_, _, list| list.clone());
    let mut log = Log::of(&output).await;
    assert_eq!(contents(&output), [('a', 2), ('b', 1)]);
    input.insert(1, vec![('a', 9), ('c', 1), ('a', 2)]);
    assert_eq!(log.take().await, "-'b' +'c'=1");
    input.remove(1);
    assert_eq!(log.take().await, "-'a' -'c'");
}

#[tokio::test(start_paused = true)]
async fn a_key_that_moves_between_inputs_survives_in_either_order() {
    for moves in [[(1, ""), (2, "x")], [(2, "x"), (1, "")]] {
        let input = set_of([(1, "x"), (2, "")]);
        let output = letters(collection("output"), &input);
        let mut log = Log::of(&output).await;
        moves.into_iter().for_each(|(key, text)| input.insert(key, text));
        assert_eq!(log.take().await, "~'x'=2");
    }
}

#[tokio::test(start_paused = true)]
async fn a_lasting_duplicate_is_reported_and_the_rival_takes_over() {
    let (input, registry) = (set_of([(1, "x")]), Registry::new());
    let output = letters(collection("output").registry(&registry), &input);
    let mut log = Log::of(&output).await;
    input.insert(2, "x");
    assert_eq!(log.take().await, "");
    assert_eq!(dumped(&registry, "output")["duplicates"], json!(["'x'"]));
    input.remove(1);
    assert_eq!(log.take().await, "~'x'=2");
    assert_eq!(dumped(&registry, "output")["duplicates"], json!([]));
}

#[tokio::test(start_paused = true)]
async fn singletons_follow_what_they_fetch() {
    let numbers = set_of([("a", 1), ("b", 2)]);
    let (for_sum, for_many) = (numbers.store(), numbers.store());
    let sum = collection("sum")
        .singleton(move |cx| cx.all(&for_sum).into_iter().map(|(_, n)| *n).reduce(|a, b| a + b));
    let inverse = collection("inverse")
        .flat_singleton(move |cx| cx.all(&for_many).into_iter().map(|(k, n)| (*n, k)).collect());
    settle().await;
    assert_eq!((contents(&sum), contents(&inverse)), (vec![((), 3)], vec![(1, "a"), (2, "b")]));
    numbers.reset([]);
    settle().await;
    assert!(sum.is_empty() && inverse.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_status_is_emitted_when_it_or_its_input_changes() {
    let (input, limit) = (set_of([("a", 1)]), StaticValue::unsynced("limit"));
    let limits = limit.store();
    let (statuses, outputs) = collection("checked").with_status(&input.store(), move |cx, _, n| {
        let accepted = cx.get(&limits, &()).map(|limit| n <= &*limit);
        (accepted, Vec::from_iter((accepted == Some(true)).then_some((*n, ()))))
    });
    let (mut status_log, mut output_log) = (Log::of(&statuses).await, Log::of(&outputs).await);
    assert!(!statuses.is_synced() && !outputs.is_synced());
    let mut check = async |status: &str, output: &str| {
        let statuses =
            status_log.take().await.replace("Status { status: ", "").replace(", .. }", "");
        assert_eq!((statuses.as_str(), output_log.take().await.as_str()), (status, output));
    };
    limit.set(Some(5));
    check("+a=true", "+1=()").await;
    assert!(statuses.is_synced() && outputs.is_synced());
    limit.set(Some(6));
    check("", "").await;
    input.insert("a", 2);
    check("~a=true", "-1 +2=()").await;
    assert_eq!(*statuses.get("a").unwrap().input(), 2);
    limit.set(Some(0));
    check("~a=false", "-2").await;
    limit.set(None);
    check("-a", "").await;
}

#[tokio::test(start_paused = true)]
async fn a_panic_keeps_that_inputs_outputs_and_stops_nothing_else() {
    let (divisors, registry) = (set_of([("a", 1), ("b", 1)]), Registry::new());
    let (input, store) = (set_of([("a", 12), ("b", 12)]), divisors.store());
    let output = collection("output")
        .registry(&registry)
        .map(&input.store(), move |cx, key, n| Some(n / *cx.get(&store, key)?));
    let mut log = Log::of(&output).await;
    divisors.reset([("a", 0), ("b", 2)]);
    assert_eq!(log.take().await, "~b=6");
    assert_eq!(contents(&output), [("a", 12), ("b", 6)]);
    assert_eq!(dumped(&registry, "output")["runs"][0]["outcome"], "panicked");
    divisors.insert("a", 3);
    assert_eq!(log.take().await, "~a=4");
    assert_eq!(dumped(&registry, "output")["runs"][0]["outcome"], "done");
}

#[tokio::test(start_paused = true)]
async fn a_discarded_run_keeps_the_previous_result_and_its_own_dependencies() {
    let (input, valid) = (set_of([("a", 1), ("empty", 0)]), set_of([]));
    let store = valid.store();
    let output = collection("output").map(&input.store(), move |cx, _, n| {
        if cx.get(&store, n).is_none() {
            cx.discard();
        }
        (*n > 0).then_some(*n)
    });
    let mut log = Log::of(&output).await;
    assert_eq!(contents(&output), [("a", 1)], "there was no previous result");
    input.reset([("a", 2), ("empty", 3)]);
    assert_eq!(log.take().await, "+empty=3");
    valid.insert(2, ());
    assert_eq!(log.take().await, "~a=2");
}

#[tokio::test(start_paused = true)]
async fn a_run_that_read_the_middle_of_a_change_and_its_undoing_is_repeated() {
    let (input, state) = (set_of([((), "first")]), set_of([((), 'A')]));
    let writer = state.clone();
    let flipped = std::sync::Once::new();
    let output = collection("output").map(&input.store(), move |cx, (), phase| {
        let mut seen = cx.get(&writer.store(), &());
        if *phase == "second" {
            flipped.call_once(|| {
                writer.insert((), 'B');
                seen = cx.get(&writer.store(), &());
                writer.insert((), 'A');
            });
        }
        seen.map(|seen| *seen)
    });
    let mut log = Log::of(&output).await;
    input.insert((), "second");
    assert_eq!(log.take().await, "~()='B' ~()='A'");
}

#[tokio::test(start_paused = true)]
async fn a_slow_subscriber_has_everything_at_sync_through_derived_layers() {
    for len in [0, 1000] {
        let (input, offset) =
            (StaticSet::<u32, u32>::unsynced("input"), StaticValue::<u32>::unsynced("offset"));
        let offsets = offset.store();
        let shifted = collection("shifted")
            .map(&input.store(), move |cx, _, n| Some(n + *cx.get(&offsets, &())?));
        let rekeyed = collection("rekeyed").flat_map(&shifted, |_, _, n| vec![(*n, ())]);
        let joined = collection("joined").join([&rekeyed]);
        let mut notices = joined.subscribe();
        let model = tokio::spawn(async move {
            let mut model = Vec::new();
            while let Some(Notice::Change(key, event)) = notices.next().await {
                tokio::time::sleep(Duration::from_millis(10)).await;
                assert!(event.is_initial());
                model.push(key);
            }
            model.sort_unstable();
            model
        });
        (0..len).for_each(|n| input.insert(n, n));
        settle().await;
        assert!(joined.is_empty() && !joined.is_synced());
        input.mark_synced();
        settle().await;
        assert_eq!(joined.is_synced(), len == 0, "any run waits for the offset");
        offset.set(Some(5));
        assert_eq!(model.await.unwrap(), Vec::from_iter(5..len + 5));
        assert!(joined.is_synced());
    }
}

#[tokio::test(start_paused = true)]
async fn an_unsynced_store_holds_back_only_the_runs_that_fetch_it() {
    let (input, late) = (set_of([("early", 1)]), StaticSet::unsynced("late"));
    let store = late.store();
    let output = collection("output").map(&input.store(), move |cx, _, n| match n {
        0 => Some(cx.all(&store).keys().len()),
        n => Some(*n),
    });
    let mut log = Log::of(&output).await;
    late.insert(1, ());
    input.reset([("early", 0), ("other", 7)]);
    assert_eq!(log.take().await, "+other=7");
    late.insert(2, ());
    late.mark_synced();
    assert_eq!(log.take().await, "~early=2");
}

#[tokio::test(start_paused = true)]
async fn a_burst_runs_each_dependent_once() {
    let (template, runs) = (Arc::new(pod("ns", "app=web", 0)), Counter::default());
    let (writer, pods) = Store::<u32, Item>::new("pods");
    let mut changes = Changes::new();
    (0..10_000).for_each(|n| changes.insert(n, template.clone().into()));
    writer.apply(changes);
    writer.mark_synced();
    let policies = set_of((0..500).map(|n| (n, pairs("app=web").unwrap())));
    let applied = collection("applied").map(&policies.store(), {
        let runs = runs.clone();
        move |cx, _, selector| {
            runs.bump();
            Some(cx.all(&pods).labels(selector).exists())
        }
    });
    settle().await;
    // The very first run is repeated, once the index of labels has been built.
    assert_eq!((applied.len(), runs.take()), (500, 1 + 500));
    (0..1000).for_each(|n| writer.insert(n, pod("ns", "app=db", 0)));
    settle().await;
    assert_eq!(runs.take(), 500);
}

#[tokio::test(start_paused = true)]
async fn a_long_batch_lets_other_tasks_run_and_is_published_whole() {
    let (input, runs) = (set_of((0..5000).map(|n| (n, ()))), Counter::default());
    let counted = runs.clone();
    let output = collection("output").map(&input.store(), move |_, _, ()| {
        counted.bump();
        Some(())
    });
    while !output.is_synced() {
        assert!(output.is_empty());
        tokio::task::yield_now().await;
        assert!(runs.take() <= 512);
    }
    assert_eq!(output.len(), 5000);
}

#[tokio::test(start_paused = true)]
async fn filters_and_joins_pass_packed_entries_on_and_keep_objects_apart() {
    let (writer, pods) = Store::new("pods");
    let decodes = Counter::default();
    writer.apply(packed("a", "uid-1", pod("ns", "", 1), &decodes));
    writer.mark_synced();
    let kept = collection("kept").filter(&pods, |_, _, pod| pod.number > 0);
    let joined = collection("joined").join([&kept]);
    let mut changes = Log::of(&joined).await.0;
    assert_eq!(decodes.take(), 1);
    assert!(joined.entry("a").unwrap().ptr_eq(&pods.entry("a").unwrap()));

    writer.remove("a");
    writer.apply(packed("a", "uid-2", pod("ns", "", 1), &decodes));
    settle().await;
    let batch = changes.next_batch().await.unwrap();
    let shapes = batch.entries().map(|(_, old, new)| (old.is_some(), new.is_some()));
    assert_eq!(Vec::from_iter(shapes), [(true, false), (false, true)]);
}

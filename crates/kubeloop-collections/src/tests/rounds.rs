//! What only a graph does.

use std::sync::OnceLock;

use super::*;

type Numbers = Store<u32, u32>;

fn copy(graph: &Graph, name: &str, input: &Numbers) -> Numbers {
    graph.collection(name).map(input, |_, _, n| Some(*n))
}

/// Adds to each input what `other` holds under its key, and counts its runs.
fn sum(builder: Builder, input: &Numbers, other: &Numbers, runs: &Counter) -> Numbers {
    let (other, runs) = (other.clone(), runs.clone());
    builder.map(input, move |cx, key, n| {
        runs.bump();
        Some(n + *cx.get(&other, key)?)
    })
}

/// Like [`sum`], of a store that is given later, and only for inputs above zero.
fn sum_of_later(graph: &Graph, name: &str, input: &Numbers) -> (Numbers, Arc<OnceLock<Numbers>>) {
    let later = Arc::new(OnceLock::new());
    let other = later.clone();
    let sums = graph.collection(name).map(input, move |cx, key, n| match n {
        0 => Some(0),
        _ => Some(n + *cx.get(other.get()?, key)?),
    });
    (sums, later)
}

#[tokio::test(start_paused = true)]
async fn a_diamond_runs_once_for_each_change_and_never_mixes() {
    let (graph, source, runs) = (Graph::new("graph"), set_of([(1, 1), (2, 2)]), Counter::default());
    let far = (0..5).fold(source.store(), |input, _| copy(&graph, "copy", &input));
    let sums = sum(graph.collection("sums"), &source.store(), &far, &runs);
    let again = sum(graph.collection("again"), &far, &source.store(), &runs);
    let mut log = Log::of(&sums).await;
    assert_eq!((runs.take(), contents(&again)), (4, vec![(1, 2), (2, 4)]));
    source.insert(1, 10);
    assert_eq!((log.take().await.as_str(), runs.take()), ("~1=20", 2));
}

#[tokio::test(start_paused = true)]
async fn a_big_round_gives_way_and_is_seen_all_at_once() {
    const LEN: u32 = 5000;
    let (graph, source) = (Graph::new("graph"), set_of((0..LEN).map(|n| (n, 1))));
    let (copies, runs) = (copy(&graph, "copies", &source.store()), Counter::default());
    let sums = sum(graph.collection("sums"), &source.store(), &copies, &runs);
    let again = sum(graph.collection("again"), &sums, &source.store(), &runs);
    for (value, repeated) in [(1, 2), (2, 0)] {
        source.reset((0..LEN).map(|n| (n, value)));
        let mut total = 0;
        while again.get(&0).as_deref() != Some(&(3 * value)) {
            tokio::task::yield_now().await;
            let in_turn = runs.take();
            assert!(in_turn <= 300, "{in_turn}");
            total += in_turn;
            let [a, b] = [(&copies, 3), (&again, 1)].map(|(it, by)| Some(*it.get(&7)? * by));
            assert_eq!(a, b);
        }
        // The run that first fetches from a big store is repeated once that has been copied.
        assert_eq!(total, 2 * LEN as usize + repeated);
    }
}

#[tokio::test(start_paused = true)]
async fn a_fetch_does_not_see_what_is_written_during_the_round() {
    let (graph, source) = (Graph::new("graph"), set_of([(1, 1)]));
    let (store, meddler) = (source.store(), source.clone());
    let pairs = graph.collection("pairs").map(&source.store(), move |cx, key, n| {
        // In the first run this comes before the graph knows that the store is fetched from.
        if *n < 4 {
            meddler.insert(*key, n + 1);
        }
        Some((*n, cx.get(&store, key).map(|it| *it)))
    });
    let mut changes = pairs.subscribe();
    settle().await;
    let events = changes.try_batch().unwrap().unwrap();
    let expected = [(2, Some(2)), (3, Some(3)), (4, Some(4))];
    assert_eq!(Vec::from_iter(events.map(|(_, event)| **event.latest())), expected);
}

#[tokio::test(start_paused = true)]
async fn a_collection_that_falls_behind_before_its_first_round_does_not_lag_the_others() {
    let (graph, source) = (Graph::new("graph"), StaticSet::new("source"));
    let copies =
        graph.collection("copies").backlog_limit(0).map(&source.store(), |_, _, n| Some(*n));
    let found = graph
        .collection("found")
        .map(&source.store(), move |cx, key, _| Some(cx.get(&copies, key).is_some()));
    (0..3u32).for_each(|n| source.insert(1u32, n));
    let mut changes = found.subscribe();
    settle().await;
    let events = changes.try_batch().unwrap().unwrap();
    assert_eq!(Vec::from_iter(events.map(|(_, event)| **event.latest())), [true]);
}

#[tokio::test(start_paused = true)]
async fn a_collection_can_read_one_that_was_defined_after_it() {
    let (graph, source) = (Graph::new("graph"), set_of([(1, 0)]));
    let (sums, later) = sum_of_later(&graph, "sums", &source.store());
    let mut log = Log::of(&sums).await;
    later.set(copy(&graph, "far", &copy(&graph, "near", &source.store()))).unwrap();
    for n in [1, 2] {
        source.insert(1, n);
        assert_eq!(log.take().await, format!("~1={}", 2 * n));
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_collection_that_cannot_sync_holds_up_no_other() {
    let (graph, source, late) =
        (Graph::new("graph"), set_of([(1, 1)]), StaticSet::unsynced("late"));
    let copies = copy(&graph, "copies", &source.store());
    let sums = sum(graph.collection("sums"), &copies, &late.store(), &Counter::default());
    let mut log = Log::of(&copies).await;
    source.insert(1, 2);
    assert_eq!((log.take().await.as_str(), sums.is_synced()), ("~1=2", false));
    late.insert(1, 10);
    late.mark_synced();
    sums.synced().await.unwrap();
    assert_eq!(contents(&sums), [(1, 12)]);
}

#[tokio::test(start_paused = true)]
async fn a_synced_one_that_waits_holds_the_graph_and_only_the_outcome_is_published() {
    for does_sync in [true, false] {
        let (graph, source) = (Graph::new("graph"), set_of([(1, 0), (2, 0)]));
        let (copies, late) = (copy(&graph, "copies", &source.store()), StaticSet::unsynced("late"));
        let groups = graph.collection("groups").group_by(&copies, &Index::new("n", |n: &u32| [*n]));
        let (sums, later) = sum_of_later(&graph, "sums", &source.store());
        later.set(late.store()).unwrap();
        let mut logs = [Log::of(&copies).await, Log::of(&sums).await];
        for (key, n) in [(1, 1), (2, 5), (3, 0), (4, 0), (2, 0)] {
            source.insert(key, n);
            assert_eq!(logs[0].take().await + &logs[1].take().await, "");
        }
        let newcomer = copy(&graph, "newcomer", &copies);
        source.remove(3);
        let expected = if does_sync {
            late.insert(1, 10);
            late.mark_synced();
            ["~1=1 +4=0", "~1=11 +4=0"]
        } else {
            source.remove(1);
            ["-1 +4=0", "-1 +4=0"]
        };
        assert_eq!([logs[0].take().await, logs[1].take().await], expected);
        assert_eq!(contents(&newcomer), contents(&copies));
        assert_eq!(Vec::from_iter(groups.get(&0).unwrap().keys()), [&2, &4]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_held_graph_keeps_nothing_of_what_comes_and_goes() {
    let (graph, gate, late) = (Graph::new("graph"), set_of([(1, 0)]), StaticSet::unsynced("late"));
    let (sums, later) = sum_of_later(&graph, "sums", &gate.store());
    later.set(late.store()).unwrap();
    let source = StaticSet::new("source");
    let passed = graph.collection("passed").filter(&source.store(), |_, _, _| true);
    settle().await;
    gate.insert(1, 1);
    let value = Arc::new(());
    for key in 0..100 {
        source.reset([(key, value.clone())]);
        settle().await;
    }
    assert_eq!((Arc::strong_count(&value), passed.len(), contents(&sums)), (2, 0, vec![(1, 0)]));
}

#[tokio::test(start_paused = true)]
async fn a_cycle_ends_its_collections_and_their_readers_with_an_error_that_names_it() {
    let (graph, source) = (Graph::new("graph"), set_of([(1, 0)]));
    let bystander = copy(&graph, "bystander", &source.store());
    let (a, later) = sum_of_later(&graph, "a", &bystander);
    let c = copy(&graph, "c", &copy(&graph, "b", &a));
    let reader = copy(&graph, "reader", &c);
    later.set(c).unwrap();
    settle().await;
    source.insert(1, 1);
    for store in [a, reader] {
        let error = store.ended().await.to_string();
        assert_eq!(error, "collections read each other in a cycle: a -> c -> b -> a");
        assert_eq!(contents(&store), [(1, 0)]);
    }
    settle().await;
    assert_eq!((contents(&bystander), bystander.end_reason()), (vec![(1, 1)], None));
}

#[tokio::test(start_paused = true)]
async fn so_does_one_that_is_there_from_the_start_or_goes_through_a_nested_merge() {
    let graph = Graph::new("graph");
    let (own, later) = sum_of_later(&graph, "own", &set_of([(1, 1)]).store());
    later.set(own.clone()).unwrap();
    assert_eq!(own.synced().await, Err(Ended::Cycle("own -> own".into())));

    let members = StaticSet::<u8, Numbers>::new("members");
    let all =
        graph.collection("all").nested_merge(&members.store(), Store::clone, |_, n| Some(*n[0]));
    members.insert(1, copy(&graph, "copy", &all));
    assert_eq!(all.ended().await, Ended::Cycle("all -> copy -> all".into()));
}

#[tokio::test(start_paused = true)]
async fn the_readers_of_a_stopped_collection_publish_nothing_more() {
    let (graph, source, stop) = (Graph::new("graph"), set_of([(1, 1)]), CancellationToken::new());
    let copies = graph.collection("copies").stop_on(stop.clone());
    let copies = copies.map(&source.store(), |_, _, n| Some(*n));
    let sums = sum(graph.collection("sums"), &source.store(), &copies, &Counter::default());
    let mut bystander = Log::of(&copy(&graph, "bystander", &source.store())).await;
    stop.cancel();
    source.insert(1, 5);
    assert_eq!((sums.ended().await, contents(&sums)), (Ended::Stopped, vec![(1, 2)]));
    assert_eq!(bystander.take().await, "~1=5");
}

#[tokio::test(start_paused = true)]
async fn a_revoked_view_ends_only_the_collection_that_fetches_from_it() {
    let (graph, source, runs) = (Graph::new("graph"), set_of([(1, 1)]), Counter::default());
    for other in [source.store(), copy(&graph, "copies", &source.store())] {
        let revoke = CancellationToken::new();
        let [first, second] = [other.until(revoke.clone()), other]
            .map(|other| sum(graph.collection("sums"), &source.store(), &other, &runs));
        settle().await;
        revoke.cancel();
        assert_eq!(first.ended().await, Ended::Revoked);
        settle().await;
        assert_eq!(second.end_reason(), None);
    }
}

#[tokio::test(start_paused = true)]
async fn a_function_that_panics_keeps_its_outputs_and_the_round_goes_on() {
    let (graph, source) = (Graph::new("graph"), set_of([(1, 1), (2, 1)]));
    let parts = graph.collection("parts").map(&source.store(), |_, _, n: &u32| Some(12 / n));
    let mut log = Log::of(&copy(&graph, "copies", &parts)).await;
    source.reset([(1, 0), (2, 2)]);
    assert_eq!(log.take().await, "~2=6");
}

#[tokio::test(start_paused = true)]
async fn a_dump_names_the_stores_that_were_given() {
    let (graph, source, registry) = (Graph::new("graph"), set_of([(1, 1)]), Registry::new());
    let copies = copy(&graph, "copies", &source.store());
    let builder = graph.collection("sums").registry(&registry);
    let _sums = sum(builder, &source.store(), &copies, &Counter::default());
    settle().await;
    let (dump, ids) = (dumped(&registry, "sums"), [source.store().id(), copies.id()]);
    assert_eq!([&dump["inputs"], &dump["fetches"]], [&json!([ids[0]]), &json!([ids[1]])]);
    let fetch = json!([{ "id": ids[1], "name": "copies", "fetch": "keys(1)" }]);
    assert_eq!(dump["runs"][0]["dependencies"], fetch);
}

#[test]
fn a_graph_outlives_its_task_and_its_runtime() {
    let (graph, source, mut kept) = (Graph::new("graph"), set_of([(1, 1)]), Vec::new());
    for _ in 0..2 {
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
            let first = copy(&graph, "first", &source.store()).downgrade();
            assert_eq!(first.ended().await, Ended::Stopped);
            let second = copy(&graph, "second", &source.store());
            second.synced().await.unwrap();
            kept.push(second);
        });
        assert!(kept.iter().all(|store| store.end_reason() == Some(Ended::Stopped)));
        assert_eq!(source.store().subscriptions(), 0);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_reader_sees_one_round_of_big_collections_even_in_nested_reads() {
    let (graph, source) = (Graph::new("graph"), set_of((0..5000).map(|n| (n, 0))));
    let copies = copy(&graph, "copies", &source.store());
    let sums = sum(graph.collection("sums"), &source.store(), &copies, &Counter::default());
    sums.synced().await.unwrap();
    for value in 1..=4 {
        source.reset((0..5000).map(|n| (n, value)));
        let mut seen = 0;
        while seen != value {
            graph.read(|| {
                seen = *copies.get(&0).unwrap();
                std::thread::yield_now();
                assert_eq!(graph.read(|| *sums.get(&4999).unwrap()), 2 * seen);
            });
        }
    }
}

//! Work on a whole store gives way, and one change costs little however big the rest is.

use super::*;

const LEN: u32 = 3000;

/// Lets the other tasks run until `done`, and returns the most that `counter` rose by in one turn.
async fn longest_step(counter: &Counter, done: impl Fn() -> bool) -> usize {
    let mut longest = 0;
    while !done() {
        tokio::task::yield_now().await;
        longest = longest.max(counter.take());
    }
    longest
}

fn counted_parity(calls: &Counter) -> Index<u32, u32> {
    let calls = calls.clone();
    Index::new("parity", move |n: &u32| {
        calls.bump();
        [n % 2]
    })
}

#[tokio::test(start_paused = true)]
async fn the_first_fetch_by_an_index_builds_it_in_steps() {
    let (numbers, calls) = (set_of((0..LEN).map(|n| (n, n))), Counter::default());
    let (store, parity) = (numbers.store(), counted_parity(&calls));
    let odd =
        collection("odd").singleton(move |cx| Some(cx.lookup(&store, &parity, &1).keys().len()));
    let mut changes = odd.subscribe();
    assert!(longest_step(&calls, || odd.is_synced()).await <= 600);
    let events = changes.try_batch().unwrap().unwrap();
    assert_eq!(Vec::from_iter(events.map(|(_, event)| **event.latest())), [1500]);
}

#[tokio::test(start_paused = true)]
async fn so_does_the_first_by_a_selector() {
    let ((writer, services), decodes) = (Store::new("services"), Counter::default());
    for n in 0..LEN {
        writer.apply(packed(n, "uid", service("ns", &format!("app={n}")), &decodes));
    }
    writer.mark_synced();
    let found = collection("found")
        .singleton(move |cx| Some(cx.all(&services).selects([("app", "7")], selector).keys()));
    assert!(longest_step(&decodes, || found.is_synced()).await <= 600);
    assert_eq!(contents(&found), [((), vec![7])]);
}

#[tokio::test(start_paused = true)]
async fn a_function_that_makes_a_new_index_in_each_run_wastes_one_build_in_all() {
    let (numbers, calls) = (set_of((0..300).map(|n| (n, n))), Counter::default());
    let (store, counted, inputs) = (numbers.store(), calls.clone(), set_of((0..3).map(|n| (n, n))));
    let found = collection("found").map(&inputs.store(), move |cx, _, n: &u32| {
        Some(cx.lookup(&store, &counted_parity(&counted), n).keys().len())
    });
    settle().await;
    assert_eq!(contents(&found), [(0, 150), (1, 150), (2, 0)]);
    assert_eq!(calls.take(), (3 + 1) * 300);
}

#[tokio::test(start_paused = true)]
async fn one_that_also_names_it_anew_still_gets_its_answer() {
    let numbers = set_of((0..300).map(|n| (n, n)));
    let (store, runs) = (numbers.store(), AtomicUsize::new(0));
    let odd = collection("odd").singleton(move |cx| {
        let name = runs.fetch_add(1, Ordering::Relaxed).to_string();
        Some(cx.lookup(&store, &Index::new(&name, |n: &u32| [n % 2]), &1).keys().len())
    });
    settle().await;
    assert_eq!(contents(&odd), [((), 150)]);
}

#[tokio::test(start_paused = true)]
async fn two_indexes_of_one_name_are_both_built_in_steps() {
    let (numbers, calls) = (set_of((0..LEN).map(|n| (n, n))), Counter::default());
    let (store, first, second) = (numbers.store(), counted_parity(&calls), counted_parity(&calls));
    let odd = collection("odd").singleton(move |cx| {
        // Only a run that has the first index asks for the second.
        cx.lookup(&store, &first, &1).keys().first()?;
        Some(cx.lookup(&store, &second, &1).keys().len())
    });
    assert!(longest_step(&calls, || odd.is_synced()).await <= 600);
    assert_eq!(contents(&odd), [((), 1500)]);
}

#[tokio::test(start_paused = true)]
async fn a_collection_that_is_behind_takes_the_memory_that_its_limit_allows() {
    for (raised, allowed) in [(None, 32 << 20), (Some(64 << 20), 64 << 20)] {
        let (writer, big) = Store::<u32, Vec<u32>>::new("big");
        writer.mark_synced();
        let builder = raised.into_iter().fold(collection("first"), Builder::backlog_bytes);
        let first = builder.map(&big, |_, _, numbers| Some(numbers[0]));
        settle().await;
        // Its task gets no turn meanwhile.
        let memory = allocation_counter::measure(|| {
            for n in 0..2000 {
                let mut changes = Changes::new();
                changes.insert(n % 2, Entry::with_weight(vec![n; 25_000], 100_000));
                writer.apply(changes);
            }
        });
        assert!((allowed..allowed + (1 << 20)).contains(&memory.bytes_max), "{memory:?}");
        settle().await;
        assert_eq!(contents(&first), [(0, 1998), (1, 1999)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_big_round_is_indexed_in_steps_and_published_at_once() {
    let (numbers, calls) = (set_of((0..LEN).map(|n| (n, n))), Counter::default());
    let same = collection("same").map(&numbers.store(), |_, _, n| Some(*n));
    let moved = collection("moved").flat_map(&numbers.store(), |_, _, n| vec![(n + 1, *n)]);
    let parity = counted_parity(&calls);
    let counts = || [&same, &moved].map(|store| store.count(&parity, &1));
    let is_done = || {
        assert!(counts().iter().all(|count| [0, 1500].contains(count)));
        counts() == [1500; 2]
    };
    assert!(longest_step(&calls, is_done).await <= 2 * 600);
}

#[tokio::test]
async fn a_slow_function_gives_way_after_each_run() {
    let (numbers, runs) = (set_of((0..20).map(|n| (n, n))), Counter::default());
    let counted = runs.clone();
    let slow = collection("slow").map(&numbers.store(), move |_, _, n: &u32| {
        std::thread::sleep(Duration::from_millis(2));
        counted.bump();
        Some(*n)
    });
    assert!(longest_step(&runs, || slow.is_synced()).await <= 4);
}

#[tokio::test(start_paused = true)]
async fn one_change_to_a_big_group_touches_few_members() {
    static CLONES: AtomicUsize = AtomicUsize::new(0);
    #[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
    struct Counted(u32);
    impl Clone for Counted {
        fn clone(&self) -> Self {
            CLONES.fetch_add(1, Ordering::Relaxed);
            Self(self.0)
        }
    }

    let members = set_of((0..LEN).map(|n| (Counted(n), n)));
    let groups = collection("all").group_by(&members.store(), &Index::new("all", |_: &u32| [()]));
    settle().await;
    let before = groups.get(&()).unwrap();
    CLONES.store(0, Ordering::Relaxed);
    members.insert(Counted(7), 70);
    settle().await;
    assert!(CLONES.load(Ordering::Relaxed) <= 200, "{CLONES:?}");
    let seventh = |group: &Group<Counted, u32>| (group.len(), *group.iter().nth(7).unwrap().1);
    assert_eq!([seventh(&before), seventh(&groups.get(&()).unwrap())], [(3000, 7), (3000, 70)]);
}

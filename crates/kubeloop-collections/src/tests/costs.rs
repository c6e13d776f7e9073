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
async fn a_function_that_makes_a_new_index_in_each_run_still_gets_its_answer() {
    let numbers = set_of((0..300).map(|n| (n, n)));
    let store = numbers.store();
    let odd = collection("odd").singleton(move |cx| {
        Some(cx.lookup(&store, &counted_parity(&Counter::default()), &1).keys().len())
    });
    settle().await;
    assert_eq!(contents(&odd), [((), 150)]);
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

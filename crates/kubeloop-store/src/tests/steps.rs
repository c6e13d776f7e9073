//! Work on a whole store is done a little in each poll.

use std::{
    cell::Cell,
    future::poll_fn,
    hash::{Hash, Hasher},
    pin::pin,
    thread,
    time::Duration,
};

use super::*;

const LEN: u32 = 10_000;

/// The most that `count` rose by in one poll of `work`.
async fn longest_step(count: impl Fn() -> usize, work: impl Future) -> usize {
    let (mut work, mut longest) = (pin!(work), 0);
    poll_fn(|cx| {
        let before = count();
        let poll = work.as_mut().poll(cx);
        longest = longest.max(count() - before);
        poll.map(drop)
    })
    .await;
    longest
}

fn last_digit() -> Index<u32, u32> {
    Index::new("last digit", |n: &u32| [n % 10])
}

fn assert_filed(store: &Store<u32, u32>, index: &Index<u32, u32>) {
    let all = store.entries();
    for term in 0..10 {
        let expected = all.iter().filter(|(_, entry)| index.terms(entry).contains(&term));
        let filed = store.snapshot_under(index, &[term]).map(|(key, _)| key);
        assert_eq!(sorted(filed), sorted(expected.map(|(key, _)| *key)));
    }
}

#[tokio::test(start_paused = true)]
async fn callers_share_the_building_of_an_index_and_may_give_up() {
    let (_writer, store, decodes) = numbers(LEN);
    let index = last_digit();
    assert!(store.build_index(&index).now_or_never().is_none());
    let both = async { tokio::join!(store.build_index(&index), store.build_index(&index)) };
    assert!(longest_step(&decodes, both).await <= 600);
    assert_eq!((store.count(&index, &3), decodes()), (1000, LEN as usize));
}

#[tokio::test]
async fn a_slow_index_function_gives_way_after_each_call() {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    let (_writer, store, _) = numbers(20);
    let index = Index::new("slow", |n: &u32| {
        thread::sleep(Duration::from_millis(2));
        CALLS.fetch_add(1, Ordering::Relaxed);
        [*n]
    });
    assert_eq!(longest_step(|| CALLS.load(Ordering::Relaxed), store.build_index(&index)).await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_prepared_write_leaves_nothing_to_decode_and_shows_all_at_once() {
    let (writer, store, _) = numbers(LEN);
    let (index, decodes) = (last_digit(), Arc::<AtomicUsize>::default());
    let count = || decodes.load(Ordering::Relaxed);
    store.build_index(&index).await;
    let mut subscription = store.subscribe_with(SubscribeOptions::default().replay(false));
    let mut changes = Changes::new();
    (0..LEN).for_each(|n| changes.insert(n, packed(n * 10, &decodes)));

    let longest = longest_step(count, writer.prepare(&mut changes, &mut Pace::default())).await;
    assert!(longest <= 600, "{longest}");
    assert_eq!((count(), store.count(&index, &0)), (LEN as usize, 1000));
    writer.apply(changes);
    assert_eq!((count(), store.count(&index, &0)), (LEN as usize, LEN as usize));
    let batch = subscription.next_batch().await.unwrap();
    assert!(batch.entries().map(|(key, ..)| *key).eq(0..LEN));
}

#[test]
fn applying_a_big_prepared_write_looks_up_no_key() {
    static HASHES: AtomicUsize = AtomicUsize::new(0);
    #[derive(Clone, PartialEq, Eq)]
    struct Counted(u32);
    impl Hash for Counted {
        fn hash<H: Hasher>(&self, state: &mut H) {
            HASHES.fetch_add(1, Ordering::Relaxed);
            self.0.hash(state);
        }
    }

    let (writer, store) = Store::<Counted, u32>::new("big");
    let mut subscription = store.subscribe();
    for round in 0..2 {
        let mut changes = Changes::new();
        (0..5000).for_each(|n| changes.insert(Counted(n), round.into()));
        while !writer.prepare_some(&mut changes) {
            assert!(HASHES.swap(0, Ordering::Relaxed) <= 200);
        }
        HASHES.store(0, Ordering::Relaxed);
        writer.apply(changes);
        assert_eq!(HASHES.load(Ordering::Relaxed), 0);
        assert_eq!(subscription.try_batch().unwrap().unwrap().len(), 5000);
        assert_eq!(store.get(&Counted(4999)), Some(round.into()));
    }
}

#[test]
fn applying_a_prepared_write_that_refiles_much_files_no_term() {
    thread_local!(static HASHES: Cell<usize> = const { Cell::new(0) });
    #[derive(Clone, PartialEq, Eq)]
    struct Counted(u32);
    impl Hash for Counted {
        fn hash<H: Hasher>(&self, state: &mut H) {
            HASHES.set(HASHES.get() + 1);
            self.0.hash(state);
        }
    }

    let (writer, store) = Store::<u32, u32>::new("big");
    let index = Index::new("itself", |n: &u32| [Counted(*n)]);
    assert_eq!(store.count(&index, &Counted(0)), 0);
    // Returns how many terms were hashed in preparing and in applying, and how many have each.
    let write = |keys: u32, value: u32, meanwhile: &dyn Fn()| {
        let (mut changes, mut preparing) = (Changes::new(), 0);
        (0..keys).for_each(|key| changes.insert(key, value.into()));
        changes.remove(0);
        HASHES.set(0);
        while !writer.prepare_some(&mut changes) {
            assert!(HASHES.get() <= 3000, "{}", HASHES.get());
            preparing += HASHES.take();
        }
        meanwhile();
        HASHES.set(0);
        writer.apply(changes);
        (preparing, HASHES.get(), [1, 2, 3].map(|term| store.count(&index, &Counted(term))))
    };
    assert!(matches!(write(50_000, 1, &|| ()), (_, 0, [49_999, 0, 0])));
    assert!(matches!(write(10_000, 2, &|| ()), (_, 0, [40_000, 9999, 0])));
    // So small a part is not worth a copy of the rest.
    assert!(matches!(write(5000, 3, &|| ()), (0, 1.., [40_000, 5000, 4999])));
    assert!(matches!(
        write(20_000, 2, &|| writer.insert(49_999, 3)),
        (_, 1.., [29_999, 19_999, 1])
    ));
}

#[test]
fn a_build_that_was_given_up_holds_back_no_compaction() {
    let (writer, store, _) = numbers(LEN);
    assert!(!store.build_some(&last_digit()));
    (0..LEN).filter(|n| n % 49 != 0).for_each(|n| writer.remove(n));
    assert!(store.0.shared.data.read().rows.end() < LEN / 8);
    assert_filed(&store, &last_digit());
}

#[test]
fn a_compaction_in_the_last_step_of_a_build_loses_no_entry() {
    let (writer, store, _) = numbers(1024);
    let writer = parking_lot::Mutex::new(Some(writer));
    // It stands for a writer on another thread.
    let index = Index::new("last digit", move |n: &u32| {
        if let Some(writer) = writer.lock().take_if(|_| *n == 1023) {
            (0..1000).for_each(|n| writer.remove(n));
        }
        [n % 10]
    });
    assert_eq!(store.count(&index, &3), 3);
    assert_filed(&store, &index);
}

#[test]
fn preparing_ends_though_new_indexes_keep_coming() {
    let (writer, store, _) = numbers(1);
    let mut changes = Changes::new();
    (0..1000).for_each(|n| changes.insert(n, n.into()));
    let mut indexes = (2..50).map(|divisor| Index::new("modulo", move |n: &u32| [n % divisor]));
    let mut latest = last_digit();
    while !writer.prepare_some(&mut changes) {
        latest = indexes.next().expect("it goes on for ever");
        store.count(&latest, &0);
    }
    writer.apply(changes);
    assert_filed(&store, &latest);
}

#[test]
fn a_snapshot_and_a_replay_outlast_writes_and_compaction() {
    let (writer, store, _) = numbers(3000);
    let index = Index::new("half", |n: &u32| [n % 2]);
    let (all, even) = (store.snapshot(), store.snapshot_under(&index, &[0]));
    let mut replay = store.subscribe();
    (10..3000).for_each(|n| writer.remove(n));
    (0..10).for_each(|n| writer.insert(n, 1));
    assert!(store.0.shared.data.read().rows.end() <= 256);
    assert_filed(&store, &index);

    let values = |snapshot: Snapshot<u32, u32>| sorted(snapshot.map(|(_, entry)| *entry.value()));
    assert_eq!(values(all), Vec::from_iter(0..3000));
    assert_eq!(values(even), Vec::from_iter((0..3000).step_by(2)));
    let replayed = replay.try_batch().unwrap().unwrap().take(3000);
    assert_eq!(sorted(replayed.map(|(_, event)| **event.latest())), Vec::from_iter(0..3000));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn indexes_built_amid_big_writes_are_right() {
    let (writer, store, _) = numbers(4000);
    let indexes = [1, 10, 100].map(|unit| Index::new("digit", move |n: &u32| [n / unit % 10]));
    let builds = Vec::from_iter(indexes.iter().chain(&indexes).cloned().map(|index| {
        let store = store.clone();
        tokio::spawn(async move { store.build_index(&index).await })
    }));
    for round in 1..6 {
        let mut changes = Changes::new();
        for key in (0..5000).chain(0..100 * round) {
            match (changes.len() as u32 + round) % 7 {
                0 => changes.remove(key),
                _ => changes.insert(key, (key * round + 1).into()),
            }
        }
        writer.prepare(&mut changes, &mut Pace::default()).await;
        (0..round % 2 * 100).for_each(|key| writer.insert(key * 31, key + round));
        writer.apply(changes);
    }
    futures::future::try_join_all(builds).await.unwrap();
    indexes.iter().for_each(|index| assert_filed(&store, index));
}

#[tokio::test(start_paused = true)]
async fn a_paced_sort_is_stable_and_gives_way() {
    for len in [0, 1, 1024, 1025, 5000, 20_000] {
        let items = Vec::from_iter((0..len).map(|n: u32| (n.wrapping_mul(2_654_435_761) % 97, n)));
        let (compared, mut result) = (AtomicUsize::new(0), Vec::new());
        let compare = |a: &(u32, u32), b: &(u32, u32)| {
            compared.fetch_add(1, Ordering::Relaxed);
            a.0.cmp(&b.0)
        };
        let sort = async { result = Pace::default().sort_by(items.clone(), compare).await };
        let longest = longest_step(|| compared.load(Ordering::Relaxed), sort).await;
        assert!(longest < 50_000, "{longest}");
        assert_eq!(result, sorted(items));
    }
}

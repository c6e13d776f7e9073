use std::{
    collections::HashSet,
    pin::pin,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
};

use futures::{FutureExt, poll};
use tokio::{
    task::{JoinSet, yield_now},
    time::{Instant, sleep, timeout},
};

use super::*;
use crate::{LOW_PRIORITY, Trigger};

fn secs(n: u64) -> Duration {
    Duration::from_secs(n)
}

fn priority(priority: i32) -> AddOptions {
    AddOptions::new().priority(priority)
}

fn take_all<K: Key>(queue: &Queue<K>) -> Vec<K> {
    std::iter::from_fn(|| queue.try_next().map(|claim| claim.key().clone())).collect()
}

/// How long until the next key is ready.
async fn wait<K: Key>(queue: &Queue<K>) -> Duration {
    let start = Instant::now();
    drop(queue.next().await.unwrap());
    start.elapsed()
}

#[test]
fn duplicates_merge_and_keep_their_place_without_a_runtime() {
    let queue = Queue::new();
    ["a", "b", "a", "c", "b"].into_iter().for_each(|key| queue.add(key));
    queue.add_after("d", Duration::ZERO);
    assert_eq!(queue.next().now_or_never().flatten().unwrap().key(), &"a");
    assert_eq!(take_all(&queue), ["b", "c", "d"]);
}

#[test]
fn adds_while_held_cause_exactly_one_more_run() {
    let queue = Queue::new();
    queue.add("a");
    let claim = queue.try_next().unwrap();
    ["a", "a", "b"].into_iter().for_each(|key| queue.add(key));
    assert_eq!(queue.len(), 1);
    drop(claim);
    assert_eq!(take_all(&queue), ["b", "a"]);
}

#[test]
fn promotion_counts_as_a_fresh_arrival_and_brings_its_trigger() {
    let queue = Queue::new();
    queue.add_with("a", priority(LOW_PRIORITY).trigger(Trigger::new("list")));
    queue.add("b");
    queue.add_with("a", priority(0).trigger(Trigger::new("edit")));
    queue.add_with("a", priority(0).trigger(Trigger::new("second edit")));
    queue.add_with("b", priority(LOW_PRIORITY));
    assert_eq!(queue.try_next().unwrap().key(), &"b");
    queue.try_next().unwrap().put_back();
    let claim = queue.try_next().unwrap();
    assert_eq!(
        (*claim.key(), claim.priority(), claim.trigger().unwrap().as_str()),
        ("a", 0, "edit")
    );
}

#[test]
fn low_priority_keys_run_within_the_bound_while_fresh_work_mostly_goes_first() {
    let queue = Queue::new();
    (0..100).for_each(|key| queue.add_with(key, priority(LOW_PRIORITY)));
    (1000..1003).for_each(|key| queue.add(key));
    let mut low = Vec::new();
    for turn in 1..=1000 {
        match *queue.try_next().unwrap().key() {
            busy @ 1000.. => queue.add(busy),
            key => low.push((key, turn)),
        }
    }
    assert_eq!(low, (0..100).map(|key| (key, (key + 1) * 10)).collect::<Vec<_>>());
}

#[tokio::test(start_paused = true)]
async fn the_earlier_deadline_wins_and_survives_an_earlier_run() {
    let queue = Queue::new();
    [60, 5, 30].into_iter().for_each(|delay| queue.add_after("a", secs(delay)));
    queue.add("a");
    assert_eq!(wait(&queue).await, secs(0));
    assert_eq!(wait(&queue).await, secs(5));
    assert!(timeout(secs(100), queue.next()).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn extreme_delays_neither_overflow_nor_fire_early() {
    let queue = Queue::new();
    queue.add_after("a", Duration::MAX);
    assert!(timeout(secs(5 * 365 * 86_400), queue.next()).await.is_err());
    (0..1000).for_each(|_| queue.add_rate_limited("b"));
    drop(queue.next().await);
    queue.add_rate_limited("b");
    assert_eq!(wait(&queue).await, secs(1000));
}

#[tokio::test(start_paused = true)]
async fn events_during_an_outage_do_not_inflate_the_backoff() {
    for cancel_delays in [false, true] {
        let queue = Queue::new();
        let start = Instant::now();
        let events = async {
            for _ in 0..30 {
                queue.add("a");
                sleep(secs(2)).await;
            }
        };
        let worker = async {
            while let Some(mut claim) = queue.next().await
                && start.elapsed() < secs(60)
            {
                if cancel_delays {
                    claim.cancel_delay();
                }
                claim.retry();
            }
        };
        tokio::join!(events, worker);
        // The same as without any event: 5 ms × (2^14 − 1).
        assert_eq!(start.elapsed(), Duration::from_millis(81_915));
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_from_before_a_success_does_not_slow_the_next_one() {
    let queue = Queue::new();
    (0..20).for_each(|_| queue.add_rate_limited("a"));
    queue.next().await.unwrap().retry();
    queue.add("a");
    queue.next().await.unwrap().forget();
    queue.add_with("a", priority(7));
    queue.next().await.unwrap().retry();
    let start = Instant::now();
    let claim = queue.next().await.unwrap();
    assert_eq!(start.elapsed(), Duration::from_millis(5));
    assert_eq!((claim.priority(), claim.trigger().unwrap().as_str()), (7, "retry"));
}

#[tokio::test(start_paused = true)]
async fn an_abandoned_wait_passes_on_its_key_and_its_timekeeping() {
    for (delay, abandoned) in [(0, 0), (0, 1), (5, 0), (5, 1)] {
        let queue = Queue::new();
        let mut waiters = Vec::new();
        for _ in 0..2 {
            let queue = queue.clone();
            waiters.push(tokio::spawn(async move { wait(&queue).await }));
            yield_now().await;
        }
        queue.add_after("a", secs(delay));
        waiters.remove(abandoned).abort();
        assert_eq!(timeout(secs(60), waiters.remove(0)).await.unwrap().unwrap(), secs(delay));
    }
}

#[tokio::test(start_paused = true)]
async fn shutdown_hands_out_what_is_queued_and_discards_delays() {
    let queue = Queue::new();
    queue.add("held");
    let claim = queue.next().await.unwrap();
    queue.add("held");
    queue.add("queued");
    queue.add_after("delayed", secs(1));
    queue.shut_down();
    queue.add("late");
    drop(claim);
    sleep(secs(2)).await;
    assert_eq!(take_all(&queue), ["queued", "held"]);
    assert!(queue.next().await.is_none());
}

#[tokio::test(start_paused = true)]
async fn drain_waits_for_held_keys_only() {
    let queue = Queue::new();
    (0..3).for_each(|key| queue.add(key));
    let (first, second) = (queue.next().await, queue.next().await);
    let mut drain = pin!(queue.drain());
    assert!(poll!(&mut drain).is_pending());
    assert!(queue.is_shut_down());
    drop(first);
    assert!(poll!(&mut drain).is_pending());
    drop(second);
    assert!(poll!(&mut drain).is_ready());
    assert_eq!(queue.len(), 1);
}

#[tokio::test]
async fn a_worker_that_always_has_work_lets_other_tasks_run() {
    let queue = Queue::new();
    let other = tokio::spawn(async {});
    for _ in 0..1000 {
        queue.add("a");
        drop(queue.next().await);
    }
    assert!(other.is_finished());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn workers_racing_with_shutdown_all_return_share_no_key_and_lose_none() {
    const KEYS: usize = 32;
    for round in 0..20 {
        let queue = Queue::<usize>::new();
        let held = Arc::new(Mutex::new(HashSet::new()));
        // Set before an add and cleared by a run.
        let owed = Arc::new([const { AtomicBool::new(false) }; KEYS]);
        // Lets a worker know for certain that its add came before the shutdown.
        let open = Arc::new(parking_lot::RwLock::new(true));
        let mut workers = JoinSet::new();
        for worker in 0..20 {
            let (queue, held, owed, open) =
                (queue.clone(), held.clone(), owed.clone(), open.clone());
            workers.spawn(async move {
                let mut rng = fastrand::Rng::with_seed(round * 20 + worker);
                for turn in 0.. {
                    for key in [rng.usize(..KEYS), rng.usize(..KEYS)] {
                        let open = open.read();
                        owed[key].fetch_or(*open, SeqCst);
                        queue.add(key);
                    }
                    if turn == 50 {
                        let mut open = open.write();
                        *open = false;
                        queue.shut_down();
                    }
                    let claim = tokio::select! {
                        claim = queue.next() => claim,
                        () = yield_now(), if rng.bool() => continue,
                    };
                    let Some(claim) = claim else { break };
                    assert!(held.lock().insert(*claim.key()), "two workers hold one key");
                    owed[*claim.key()].store(false, SeqCst);
                    yield_now().await;
                    held.lock().remove(claim.key());
                }
            });
        }
        timeout(secs(120), workers.join_all()).await.expect("a worker never returned");
        assert!(!owed.iter().any(|owed| owed.load(SeqCst)), "a key was lost");
    }
}

#[test]
fn memory_is_given_back_after_a_burst() {
    let queue = Queue::new();
    (0..10_000).for_each(|key| queue.add(key));
    assert_eq!(take_all(&queue).len(), 10_000);
    assert_eq!(queue.shared.update(|state| state.footprint()), (0, 0));
    queue.add(1);
    assert_eq!(take_all(&queue), [1]);
}

#[test]
fn nonsense_settings_are_refused() {
    assert_eq!(
        Queue::<u8>::builder().ageing(0).build().unwrap_err().to_string(),
        "`ageing` must be above zero"
    );
    assert_eq!(Queue::<u8>::builder().name("").build().unwrap_err().setting(), "name");
}

#[test]
fn keys_that_come_and_go_in_a_long_queue_stay_distinct_even_if_their_hashes_collide() {
    #[derive(Clone, Debug, PartialEq, Eq)]
    struct Colliding(u8);

    impl std::hash::Hash for Colliding {
        fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
            state.write_u8(self.0 % 16);
        }
    }

    let (queue, mut model) = (Queue::new(), std::collections::VecDeque::new());
    for step in 0..5000_u32 {
        for key in [step * step % 199, step * 7 % 101].map(|n| n as u8) {
            queue.add(Colliding(key));
            if !model.contains(&key) {
                model.push_back(key);
            }
        }
        let key = queue.try_next().unwrap().key().0;
        assert_eq!(Some(key), model.pop_front());
        if step % 3 == 0 {
            queue.add(Colliding(key));
            model.push_back(key);
        }
        assert_eq!(queue.len(), model.len());
    }
    assert!(model.len() > 64, "the queue was too short for removals to be batched");
}

#[tokio::test(start_paused = true)]
async fn an_add_that_yields_to_a_retry_does_not_cut_the_backoff_short() {
    let queue = Queue::new();
    let replay = || queue.add_with("a", AddOptions::new().unless_retrying());
    queue.add_with("a", AddOptions::new().after(secs(60)));
    replay();
    let mut claim = queue.try_next().expect("a plain delay does not hold it back");
    claim.cancel_delay();
    replay();
    drop(claim);

    let claim = queue.try_next().expect("a run that succeeds is followed by another");
    replay();
    claim.retry();
    drop(claim);
    replay();
    assert!(queue.try_next().is_none(), "it ran before its retry was due");

    sleep(secs(1)).await;
    let claim = queue.try_next().expect("the retry stands");
    replay();
    queue.add("a");
    replay();
    claim.retry();
    drop(claim);
    assert_eq!(take_all(&queue), ["a"], "a fresh change never waits");
}

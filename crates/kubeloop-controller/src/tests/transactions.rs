use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use super::*;

fn shared(keys: u32) -> (Controller<u32>, Handlers<u32, u32>) {
    let (writer, store) = Store::new("numbers");
    (0..keys).for_each(|key| writer.insert(key, 0));
    writer.mark_synced();
    writer.leave_open();
    Controller::shared("test", store)
}

fn add(
    to: &mut Transaction,
    chain: &Handlers<u32, u32>,
    name: &'static str,
    log: &Log<&'static str>,
) {
    let log = log.clone();
    to.register(chain, name, move |_, _, _| {
        log.push(name);
        async {
            sleep(ms(10)).await;
            Ok(None)
        }
    });
}

#[tokio::test(start_paused = true)]
async fn nothing_runs_before_the_commit_and_one_registration_removes_it_all() {
    let ((first, left), (second, right), log) = (shared(1), shared(1), Log::new());
    tokio::try_join!(first.start(), second.start()).unwrap();
    let mut transaction = Transaction::new();
    add(&mut transaction, &left, "a", &log);
    add(&mut transaction, &right, "b", &log);
    add(&mut transaction, &left, "c", &log);
    left.handle().enqueue(0);
    sleep(secs(1)).await;
    assert_eq!((log.take(), left.names()), (vec![], vec![]));

    let registration = transaction.commit();
    sleep(ms(15)).await;
    registration.remove().await;
    assert_eq!(log.start.elapsed(), ms(1020));
    left.handle().enqueue(0);
    right.handle().enqueue(0);
    settle().await;
    let mut calls = log.take();
    calls.sort_unstable();
    assert_eq!(calls, [("a", 1000), ("b", 1000), ("c", 1010)]);
    assert_eq!(Arc::strong_count(&log.entries), 1);
}

#[tokio::test(start_paused = true)]
async fn dropping_it_discards_its_handlers() {
    let ((controller, chain), log) = (shared(1), Log::new());
    let mut transaction = Transaction::new();
    add(&mut transaction, &chain, "a", &log);
    drop(transaction);
    controller.run_until(settle()).await.unwrap();
    assert_eq!((log.take(), chain.names(), Arc::strong_count(&log.entries)), (vec![], vec![], 1));
}

#[test]
fn another_thread_never_sees_a_part_of_a_commit() {
    const EACH: usize = 50;
    let ((_first, left), (_second, right), log) = (shared(0), shared(0), Log::new());
    std::thread::scope(|scope| {
        let committer = scope.spawn(|| {
            for _ in 0..100 {
                let mut transaction = Transaction::new();
                for chain in [&left, &right] {
                    (0..EACH).for_each(|_| add(&mut transaction, chain, "a", &log));
                }
                transaction.commit().detach();
            }
        });
        while !committer.is_finished() {
            let (before, after) = (left.names().len(), right.names().len());
            assert!(before % EACH == 0 && after % EACH == 0 && before <= after, "{before} {after}");
        }
    });
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn a_commit_amid_thousands_of_runs_reaches_every_key_with_all_its_handlers() {
    const KEYS: u32 = 5000;
    const STEPS: u32 = 20;
    let (controller, chain) = shared(KEYS);
    controller.start().await.unwrap();
    let seen = Arc::new(Mutex::new(std::collections::HashSet::new()));
    let (partial, done) = (Arc::new(AtomicUsize::new(0)), CancellationToken::new());
    let mut transaction = Transaction::new();
    for _ in 0..STEPS {
        transaction.register(&chain, "count", async |_, n, _| Ok(n.map(|n| Arc::new(*n + 1))));
    }
    transaction.register(&chain, "check", {
        let (partial, done) = (partial.clone(), done.clone());
        move |key, n, _| {
            partial.fetch_add(usize::from(n.as_deref() != Some(&STEPS)), SeqCst);
            let mut seen = seen.lock();
            if seen.insert(key) && seen.len() == KEYS as usize {
                done.cancel();
            }
            ready(Ok(None))
        }
    });
    let _registration = transaction.commit();
    tokio::time::timeout(secs(120), done.cancelled()).await.unwrap();
    assert_eq!(partial.load(SeqCst), 0);
}

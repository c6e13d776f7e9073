use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    pin::pin,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    task::Poll,
    time::Duration,
};

use futures::poll;
use tokio::task::{JoinSet, yield_now};

use crate::{AddOptions, Builder, LOW_PRIORITY, Queue};

/// A tenant, and one of its keys.
type Key = (usize, usize);

fn builder() -> Builder<Key> {
    Queue::builder().tenants(|key: &Key| key.0)
}

fn take(queue: &Queue<Key>) -> Option<Key> {
    queue.try_next().map(|claim| *claim.key())
}

#[test]
fn a_backlog_delays_another_tenant_by_one_key() {
    let queue = builder().build().unwrap();
    (0..1000).for_each(|n| queue.add((0, n)));
    [(1, 0), (1, 1), (2, 0)].into_iter().for_each(|key| queue.add(key));
    queue.add_with((0, 1000), AddOptions::new().priority(1));
    let expected = [(0, 1000), (0, 0), (1, 0), (2, 0), (0, 1), (1, 1), (0, 2), (0, 3)];
    assert_eq!(expected.map(|_| take(&queue).unwrap()), expected);
}

#[test]
fn an_old_key_does_not_starve_while_its_tenant_keeps_reaching_the_cap() {
    let queue = builder().max_claims_per_tenant(1).build().unwrap();
    queue.add_with((0, 0), AddOptions::new().priority(LOW_PRIORITY));
    let passes = (1..100).position(|n| {
        queue.add((0, n));
        let claim = queue.try_next().unwrap();
        queue.add((1, n));
        assert_eq!(take(&queue), Some((1, n)));
        *claim.key() == (0, 0)
    });
    assert_eq!(passes, Some(9));
}

#[tokio::test]
async fn keys_behind_the_cap_are_still_handed_out_after_shutdown() {
    let queue = builder().max_claims_per_tenant(1).build().unwrap();
    (0..2).for_each(|n| queue.add((0, n)));
    let first = queue.next().await.unwrap();
    queue.shut_down();
    let mut next = pin!(queue.next());
    assert!(poll!(&mut next).is_pending());
    assert_eq!(queue.len(), 1);
    drop(first);
    assert!(matches!(poll!(next), Poll::Ready(Some(claim)) if *claim.key() == (0, 1)));
    assert!(queue.next().await.is_none());
}

#[tokio::test(start_paused = true)]
async fn a_tenant_with_nothing_ready_or_held_is_not_kept() {
    let queue = builder().build().unwrap();
    let active = || queue.shared.update(|state| state.active_tenants());
    (0..10_000).for_each(|tenant| queue.add_after((tenant, 0), Duration::from_secs(1)));
    assert_eq!(active(), 0);
    let claim = queue.next().await;
    assert_eq!(active(), 10_000);
    while take(&queue).is_some() {}
    assert_eq!(active(), 1);
    drop(claim);
    assert_eq!((active(), queue.shared.update(|state| state.footprint())), (0, (0, 0)));
}

#[test]
fn the_function_may_use_the_queue_and_its_panic_harms_no_other_key() {
    let cell = Arc::new(OnceLock::<Queue<Key>>::new());
    let weak = Arc::downgrade(&cell);
    let tenant = move |key: &Key| {
        assert!(weak.upgrade().unwrap().get().unwrap().len() < 2, "too many");
        key.0
    };
    let queue = cell.get_or_init(|| Queue::builder().tenants(tenant).build().unwrap());
    queue.add((0, 0));
    queue.try_next().unwrap().put_back();
    queue.add((1, 0));
    catch_unwind(AssertUnwindSafe(|| queue.add((2, 0)))).unwrap_err();
    assert_eq!([(); 3].map(|()| take(queue)), [Some((0, 0)), Some((1, 0)), None]);
}

#[test]
fn a_cap_must_be_above_zero_and_have_tenants() {
    for (builder, cap, requirement) in
        [(builder(), 0, "be above zero"), (Queue::builder(), 1, "come with `tenants`")]
    {
        let error = builder.max_claims_per_tenant(cap).build().unwrap_err();
        assert_eq!(error.to_string(), format!("`max_claims_per_tenant` must {requirement}"));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn the_cap_holds_across_threads_and_every_key_runs() {
    let queue = builder().max_claims_per_tenant(2).build().unwrap();
    let running = Arc::<[AtomicUsize; 5]>::default();
    let mut workers = JoinSet::new();
    for _ in 0..16 {
        let (queue, running) = (queue.clone(), running.clone());
        workers.spawn(async move {
            let mut runs = 0;
            while let Some(claim) = queue.next().await {
                let running = &running[claim.key().0];
                assert!(running.fetch_add(1, SeqCst) < 2);
                yield_now().await;
                running.fetch_sub(1, SeqCst);
                runs += 1;
            }
            runs
        });
    }
    (0..10_000).for_each(|n| queue.add((n * n % 5, n)));
    queue.shut_down();
    assert_eq!(workers.join_all().await.into_iter().sum::<usize>(), 10_000);
}

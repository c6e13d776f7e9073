//! Sources other than `Kind`.

use std::future::pending;

use futures::stream;
use tokio::sync::mpsc;

use super::*;

on_both_runtimes!(a_store_source_syncs_with_its_store_and_fails_when_that_ends);

fn itself() -> Enqueue<u32, u32> {
    Enqueue::map(|n| [*n])
}

fn stuck() -> Enqueue<u32, u32> {
    Enqueue::map_async(|_| pending::<[u32; 0]>())
}

#[tokio::test(start_paused = true)]
async fn a_channel_waits_for_a_source_copies_to_each_and_finishes_them_when_it_closes() {
    let (sender, receiver) = mpsc::channel(8);
    let channel = Channel::new("numbers", receiver);
    sender.send(1).await.unwrap();
    let (all, first) = synced(channel.source(itself())).await;
    let odd = channel.source(itself()).predicate(Predicate::on_generic(|n: &u32| n % 2 == 1));
    let (odd, second) = synced(odd).await;
    for n in [2, 3] {
        sender.send(n).await.unwrap();
    }
    drop(sender);
    assert_eq!(drain(&all).await, [(1, 0), (2, 0), (3, 0)]);
    assert_eq!(drain(&odd).await, [(3, 0)]);

    let (_, late) = synced(channel.source(itself())).await;
    settle().await;
    for running in [first, second, late] {
        assert_eq!(running.status().to_string(), "channel source: numbers: finished");
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_buffer_holds_the_sender_back_and_stopping_its_source_loses_nothing_for_others() {
    for stuck_one_reads in [false, true] {
        let (sender, receiver) = mpsc::channel(100);
        let channel = Channel::new("numbers", receiver);
        let slow = || synced(channel.source(stuck()).buffer(0));
        let early = if stuck_one_reads { Some(slow().await) } else { None };
        let (queue, _quick) = synced(channel.source(itself())).await;
        let (_, slow) = if let Some(early) = early { early } else { slow().await };
        (0..100).for_each(|n| sender.try_send(n).unwrap());
        settle().await;
        // One is in the stuck enqueuer, one in its buffer and one waiting for room.
        assert_eq!(sender.capacity(), 3);

        slow.stop().await;
        assert_eq!(drain(&queue).await, Vec::from_iter((0..100).map(|n| (n, 0))));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_goes_on_after_a_restart() {
    let ticks = stream::unfold(0, async |n| {
        (n < 3).then_some(())?;
        sleep(secs(2)).await;
        Some((n, n + 1))
    });
    let source = Arc::new(StreamSource::new("ticks", ticks));
    let (queue, running) = synced(source.clone()).await;
    sleep(secs(3)).await;
    running.stop().await;
    assert_eq!(drain(&queue).await, [(0, 0)]);

    let running = start(source, &queue);
    sleep(secs(10)).await;
    assert_eq!(drain(&queue).await, [(1, 0), (2, 0)]);
    assert_eq!(running.status().state(), SourceState::Finished);
}

#[tokio::test]
async fn an_endless_stream_can_be_stopped() {
    let (queue, running) = synced(StreamSource::new("flood", stream::repeat(1))).await;
    running.stop().await;
    assert_eq!(queue.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_function_is_not_waited_for() {
    let source = FnSource::new("late", async |feed| {
        sleep(2 * LIMIT).await;
        feed.add(1);
        Err("broke".into())
    });
    let (queue, running) = synced(source).await;
    sleep(2 * LIMIT).await;
    assert_eq!(drain(&queue).await, [(1, 0)]);
    assert_eq!(running.status().to_string(), "function source: late: failed: broke");
}

async fn a_store_source_syncs_with_its_store_and_fails_when_that_ends() {
    let (writer, store) = Store::new("ports");
    writer.insert("ssh", 22);
    let queue = Queue::new();
    let running = start(StoreSource::keys(store, |name| [name.len()]), &queue);
    settle().await;
    assert!(!running.status().is_synced());
    writer.mark_synced();
    settle().await;
    writer.insert("http", 80);
    drop(writer);
    assert_eq!(drain(&queue).await, [(3, LOW), (4, 0)]);
    assert!(running.status().is_synced());
    assert_eq!(running.status().state(), SourceState::Failed);
}

//! Informers whose replica's slots come and go.

use kubeloop_core::{Layout, Slots};
use tokio::sync::watch;

use super::*;

fn slots(names: &[&str]) -> Slots {
    let slots = Slots::from_iter(names.iter().map(|name| Layout::Key.slot(&key(name))));
    assert_eq!(slots.len(), names.len());
    slots
}

fn sharing(server: &Server, sieve: Sieve, held: &watch::Sender<Slots>) -> Builder<Thing> {
    builder(server).share(Some(Share { layout: Layout::Key, sieve, held: held.subscribe() }))
}

/// As in `+a ~b`: an initial add, and a removal as out of scope.
async fn moves(subscription: &mut Subscription<ObjectKey, Thing>) -> String {
    sleep(SECOND).await;
    let mut words = Vec::new();
    while let Some(batch) = subscription.try_batch() {
        let mut batch = batch.unwrap();
        while let Some(change) = batch.next_undecoded() {
            assert!(change.initial || change.out_of_scope);
            words.push(format!("{}{}", if change.initial { "+" } else { "~" }, change.key.name()));
        }
    }
    words.join(" ")
}

#[tokio::test(start_paused = true)]
async fn other_slots_objects_are_never_decoded_and_still_advance_the_version() {
    let (server, held) = (Server::default(), watch::Sender::new(slots(&["a"])));
    server.put("a", 1);
    server.put("b", -1);
    let (informer, mut changes) = synced(sharing(&server, Sieve::Key, &held)).await;
    let version = || informer.status().applied_version().unwrap().to_string();
    let (listed, decodes) = (version(), DECODES.get());
    server.put("c", -1);
    server.put("d", 1);
    assert_eq!(after(SECOND, &mut changes).await, "");
    assert_ne!(version(), listed);
    assert_eq!(DECODES.get(), decodes);
    assert!(informer.status().undecodable().is_empty());
    assert_eq!(informer.store().keys(), [key("a")]);
    assert!(informer.store().is_out_of_scope(&key("b")));
    server.put("a", 2);
    server.delete("b");
    server.delete("a");
    assert_eq!(after(SECOND, &mut changes).await, "a=2 -a=2");
    assert!(!informer.store().is_out_of_scope(&key("a")));
}

#[tokio::test(start_paused = true)]
async fn a_slot_arrives_with_a_list_and_leaves_without_one_and_is_never_deleted() {
    let (server, held) = (Server::default(), watch::Sender::new(slots(&["a"])));
    ["a", "b", "c"].into_iter().for_each(|name| server.put(name, 1));
    server.put("bad", -1);
    let (informer, mut changes) = synced(sharing(&server, Sieve::Key, &held)).await;
    let claim = async |names| {
        held.send_modify(|held| *held = *held | slots(names));
        informer.monitor().claimed(slots(names), false);
        assert!(informer.watches()[0].is_stale());
        informer.monitor().wait_fresh(|_| true, MINUTE).await.unwrap();
    };
    claim(&["b", "bad"]).await;
    assert_eq!(moves(&mut changes).await, "+b");
    assert_eq!(informer.status().undecodable().len(), 1);

    held.send_replace(slots(&["b"]));
    assert_eq!(moves(&mut changes).await, "~a");
    assert_eq!((informer.status().lists(), informer.status().undecodable().len()), (2, 0));

    // It left and came back before the informer noticed, and its keys may have been dropped.
    claim(&["b"]).await;
    assert_eq!(moves(&mut changes).await, "~b +b");
}

#[tokio::test(start_paused = true)]
async fn a_slot_that_arrives_during_a_backoff_waits_for_its_end() {
    let (server, held) = (Server::default(), watch::Sender::new(slots(&["a"])));
    server.put("b", 1);
    let (informer, mut changes) = synced(sharing(&server, Sieve::Key, &held)).await;
    server.state().faults = [Fault::RetryAfter(20)].into();
    server.state().cut(Cut::Error(429));
    while !server.state().faults.is_empty() {
        sleep(SECOND / 10).await;
    }
    let refused = tokio::time::Instant::now();
    sleep(SECOND).await;

    held.send_replace(slots(&["a", "b"]));
    informer.monitor().claimed(slots(&["b"]), true);
    informer.monitor().wait_fresh(|_| true, MINUTE).await.unwrap();
    assert!((19..=20).contains(&refused.elapsed().as_secs()), "{:?}", refused.elapsed());
    assert_eq!(moves(&mut changes).await, "+b");
}

#[tokio::test(start_paused = true)]
async fn children_go_with_their_controller() {
    for (keeps_others, orphaned) in [(false, "-x=3"), (true, "x=4")] {
        let (server, held) = (Server::default(), watch::Sender::new(slots(&["a", "y"])));
        server.put_under(Some("a"), "x", 1);
        server.put_under(Some("b"), "y", 1);
        let sieve = Sieve::Controller { is_namespaced: true, keeps_others };
        let (informer, mut changes) = synced(sharing(&server, sieve, &held)).await;
        assert_eq!(informer.store().keys(), [key("x")]);
        server.put_under(Some("b"), "x", 2);
        server.put_under(Some("a"), "x", 3);
        assert_eq!(after(SECOND, &mut changes).await, "-x=1 +x=3");
        server.put("x", 4);
        assert_eq!(after(SECOND, &mut changes).await, orphaned);
        server.put_under(Some("a"), "y", 2);
        assert_eq!(after(SECOND, &mut changes).await, "+y=2");
        held.send_replace(Slots::NONE);
        assert_eq!(moves(&mut changes).await, "~y");
    }
}

#[tokio::test(start_paused = true)]
async fn a_whole_watch_is_stale_until_it_reaches_the_servers_version_or_gives_up_and_lists() {
    let server = Server::default();
    let (informer, _changes) = synced(builder(&server)).await;
    let standing = async |wait| {
        sleep(wait).await;
        (informer.watches()[0].is_stale(), informer.status().lists())
    };
    let claim_after_other_writes = || {
        server.state().version += 10;
        informer.monitor().claimed(Slots::ALL, false);
    };
    informer.monitor().claimed(Slots::ALL, false);
    assert_eq!(standing(SECOND).await, (false, 1));

    claim_after_other_writes();
    assert_eq!(standing(30 * SECOND).await, (true, 1));
    server.state().bookmark();
    assert_eq!(standing(SECOND).await, (false, 1));

    claim_after_other_writes();
    assert_eq!(standing(74 * SECOND).await, (true, 1));
    assert_eq!(standing(2 * SECOND).await, (false, 2));

    claim_after_other_writes();
    informer.monitor().wait_fresh(|_| true, SECOND).await.unwrap();
    assert_eq!(standing(SECOND).await, (false, 3));

    claim_after_other_writes();
    informer.watches()[0].note_stale_read(50, 60);
    assert_eq!(standing(SECOND).await, (true, 3));
    informer.watches()[0].note_stale_read(50, 60);
    assert_eq!(standing(SECOND).await, (false, 4));
}

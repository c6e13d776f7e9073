use tokio_util::sync::CancellationToken;

use super::*;

type Numbers = Store<u8, u8>;

/// Every way that a collection can read `source`, each followed by a layer that gives it one type.
fn readers(source: &Numbers, builder: impl Fn() -> Builder) -> Vec<Numbers> {
    let one = set_of([(1, 1)]).store();
    let [a, b, c, d] = [(); 4].map(|()| source.clone());
    let all = |cx: &Fetch, from: &Numbers| cx.all(from).project(|n| *n);
    let singleton = builder().singleton(move |cx| Some(all(cx, &b)));
    let groups = builder().group_by(source, &Index::new("value", |n: &u8| [*n]));
    let (statuses, outputs) = builder().with_status(source, |_, k, n| (Some(*n), vec![(*k, *n)]));
    vec![
        builder().map(source, |_, _, n| Some(*n)),
        builder().filter(source, |_, _, _| true),
        builder().flat_map(&one, move |cx, _, _| all(cx, &a)),
        builder().flat_map(&singleton, |_, (), pairs| pairs.clone()),
        builder().flat_singleton(move |cx| all(cx, &c)),
        builder().flat_map(&groups, |_, n, group| group.keys().map(|key| (*key, *n)).collect()),
        builder().map(&statuses, |_, _, status| Some(*status.status())),
        outputs,
        builder().join([source, source]),
        builder().merge([source], |_, values| Some(*values[0])),
        builder().nested_merge(source, move |_| d.clone(), |_, values| Some(*values[0])),
    ]
}

fn tasks() -> usize {
    tokio::runtime::Handle::current().metrics().num_alive_tasks()
}

async fn dropping_collections_leaves_no_task_subscription_or_listing(place: Place) {
    let (source, registry) = (set_of([(1, 1)]), Registry::new());
    for round in 0..20 {
        let readers = readers(&source.store(), || place.collection("reader").registry(&registry));
        source.insert(round, round);
        // Half are dropped before they have started.
        if round % 2 == 0 {
            settle().await;
            assert!(readers.iter().all(|reader| reader.get(&round).is_some()));
        }
    }
    settle().await;
    assert_eq!((tasks(), source.store().subscriptions()), (0, 0));
    assert_eq!(registry.json(), json!({ "collections": [] }));
}

async fn a_subscription_keeps_the_whole_chain_running_and_the_stop_can_be_awaited(place: Place) {
    let (writer, source) = Store::new("source");
    writer.mark_synced();
    let middle = place.collection("middle").map(&source, |_, _, n: &u8| Some(n + 1));
    let last = place.collection("last").map(&middle, |_, _, n| Some(n + 1));
    let (mut log, weak) = (Log::of(&last).await, middle.downgrade());
    drop((source, middle, last));
    writer.insert("a", 1);
    assert_eq!(log.take().await, "+a=3");
    drop(log);
    assert_eq!(weak.ended().await, Ended::Stopped);
    writer.unused().await;
}

async fn a_stop_signal_ends_a_collection_that_is_in_use(place: Place) {
    let (source, stop) = (set_of([(1, 1)]), CancellationToken::new());
    let readers = readers(&source.store(), || place.collection("reader").stop_on(stop.clone()));
    settle().await;
    stop.cancel();
    settle().await;
    assert_eq!((tasks(), source.store().subscriptions()), (0, 0));
    for reader in readers {
        assert_eq!((reader.ended().await, contents(&reader)), (Ended::Stopped, vec![(1, 1)]));
    }
}

async fn a_collection_takes_a_sources_last_changes_and_ends_for_the_same_reason(place: Place) {
    for reason in [Ended::Stopped, Ended::Revoked] {
        let ((writer, source), revoke) = (Store::new("source"), CancellationToken::new());
        writer.mark_synced();
        let readers = readers(&source.until(revoke.clone()), || place.collection("reader"));
        settle().await;
        writer.insert(1, 1);
        match reason {
            Ended::Revoked => revoke.cancel(),
            _ => drop(writer),
        }
        for reader in readers {
            assert_eq!((reader.ended().await, contents(&reader)), (reason.clone(), vec![(1, 1)]));
        }
    }
}

async fn a_source_that_ends_unsynced_fails_the_wait_for_sync(place: Place) {
    let (writer, source) = Store::new("source");
    let readers = readers(&source, || place.collection("reader"));
    writer.insert(1, 1);
    drop(writer);
    for reader in readers {
        assert_eq!((reader.synced().await, reader.len()), (Err(Ended::Stopped), 0));
    }
}

async fn a_collection_that_falls_behind_reads_its_source_afresh(place: Place) {
    let source = set_of([(1, 1), (2, 2), (3, 3)]);
    let readers = readers(&source.store(), || place.collection("reader").backlog_limit(2));
    let mut logs = Vec::new();
    for reader in &readers {
        logs.push(Log::of(reader).await);
    }
    source.remove(1);
    (10..=50).for_each(|n| source.insert(2, n));
    for (reader, mut log) in readers.iter().zip(logs) {
        // A filter or a join would announce 3 again if it took the replay for a change.
        assert_eq!((log.take().await.as_str(), reader.end_reason()), ("-1 ~2=50", None));
    }
}

async fn a_source_that_itself_ended_by_lagging_is_not_read_again(place: Place) {
    let (writer, source) = Store::<u8, u8>::new("source");
    let mut stuck = source.subscribe_with(SubscribeOptions::default().backlog_limit(0));
    (0..2).for_each(|n| writer.insert(n, n));
    let lagged = stuck.next_batch().await.unwrap_err();
    writer.end(lagged.clone());
    assert_eq!(place.collection("reader").join([&source]).ended().await, lagged);
}

async fn an_output_that_panics_when_compared_ends_the_collection(place: Place) {
    struct Incomparable;

    impl PartialEq for Incomparable {
        fn eq(&self, _: &Self) -> bool {
            panic!("on purpose")
        }
    }

    let source = set_of([(1, 1)]);
    let output = place.collection("output").map(&source.store(), |_, _, _| Some(Incomparable));
    output.synced().await.unwrap();
    source.insert(1, 2);
    assert_eq!((output.ended().await, source.store().subscriptions()), (Ended::Panicked, 0));
}

in_both_places! {
    dropping_collections_leaves_no_task_subscription_or_listing,
    a_subscription_keeps_the_whole_chain_running_and_the_stop_can_be_awaited,
    a_stop_signal_ends_a_collection_that_is_in_use,
    a_collection_takes_a_sources_last_changes_and_ends_for_the_same_reason,
    a_source_that_ends_unsynced_fails_the_wait_for_sync,
    a_collection_that_falls_behind_reads_its_source_afresh,
    a_source_that_itself_ended_by_lagging_is_not_read_again,
    an_output_that_panics_when_compared_ends_the_collection,
}

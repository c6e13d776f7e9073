//! Each of these stops the work, says why, and recovers without two holders.

use super::*;

#[tokio::test(start_paused = true)]
async fn a_damaged_or_deleted_table_is_rebuilt() {
    let (group, [a, b]) = Group::settled().await;
    let breakages: [(&dyn Fn(), &str); 3] = [
        (
            &|| group.set_table("{\"v\":1,"),
            "damaged, and is being rebuilt: it is malformed at column 7",
        ),
        (&|| group.server.delete(TABLE), "missing"),
        (&|| group.server.edit(TABLE, |it| it["metadata"]["uid"] = "restored".into()), "copied"),
    ];
    for (breakage, reason) in breakages {
        breakage();
        sleep(ms(5)).await;
        for replica in [&a, &b] {
            assert!(
                replica.shard.blocked().unwrap().to_string().contains(reason),
                "{:?}",
                replica.shard
            );
            assert!(Slots::ALL.iter().all(|slot| replica.shard.permit(slot).is_none()));
        }
        sleep(secs(14)).await;
        assert_eq!((a.shard.blocked(), a.shard.held()), (Some(Blocked::RebuiltTable), Slots::NONE));
        assert!(group.balanced(&[&a, &b]).await < secs(2));
        assert_eq!(a.shard.blocked(), None);
    }
}

#[tokio::test(start_paused = true)]
async fn a_rebuild_waits_for_a_member_that_has_not_heard_of_it() {
    let (group, [a, deaf]) = Group::settled().await;
    deaf.server.fail(Fault::Deaf);
    group.server.delete(TABLE);
    sleep(secs(25)).await;
    assert_eq!((a.shard.held().len(), deaf.shard.held().len()), (0, 128));
    assert!(matches!(deaf.outcome().await, Err(Error::Unwatched { source: Some(_), .. })));
    group.balanced(&[&a]).await;
}

#[tokio::test(start_paused = true)]
async fn a_table_that_lost_its_label_gets_it_back_and_keeps_other_marks() {
    let (group, [a, b]) = Group::settled().await;
    group.server.edit(TABLE, |it| it["metadata"]["labels"] = json!({ "team": "shop" }));
    sleep(ms(5)).await;
    assert_eq!(a.shard.blocked(), Some(Blocked::MissingTable));
    group.balanced(&[&a, &b]).await;
    assert_eq!(group.server.get(TABLE)["metadata"]["labels"]["team"], "shop");
}

#[tokio::test(start_paused = true)]
async fn an_election_with_the_tables_name_is_left_alone() {
    let group = Group::default();
    group.server.edit(TABLE, |it| it["spec"]["holderIdentity"] = "someone".into());
    let (before, replica) = (group.server.get(TABLE), group.join());
    sleep(secs(30)).await;
    assert!(replica.shard.last_error().is_some());
    assert_eq!(group.server.get(TABLE), before);
}

#[tokio::test(start_paused = true)]
async fn a_newer_table_is_never_written() {
    let (group, [a, b, c]) = Group::settled().await;
    group.set_table(r#"{"v":2}"#);
    sleep(secs(60)).await;
    assert_eq!(a.shard.blocked(), Some(Blocked::NewerTable { format: 2 }));
    c.leave().await;
    assert!(group.ledger.0.lock().workers.is_empty());
    assert_eq!(group.table(), json!({ "v": 2 }));
    group.server.delete(TABLE);
    group.balanced(&[&a, &b]).await;
}

#[tokio::test(start_paused = true)]
async fn a_member_whose_lease_is_removed_ends_and_is_waited_out() {
    let removals: [fn(&Server, &str); 3] = [
        Server::delete,
        |server, name| server.edit(name, |it| it["metadata"]["labels"] = json!({})),
        |server, name| server.edit(name, |it| it["metadata"]["deletionTimestamp"] = "now".into()),
    ];
    for remove in removals {
        let (group, [a, b]) = Group::settled().await;
        remove(&group.server, &b.lease());
        assert!(matches!(b.outcome().await, Err(Error::Lost(Lost::Removed { .. }))));
        group.balanced(&[&a]).await;
        let pause = group.ledger.take().1;
        assert!(pause >= secs(15) && pause < secs(16), "{pause:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_newcomer_waits_out_a_member_when_every_lease_was_deleted() {
    let (group, [old]) = Group::settled().await;
    old.server.fail(Fault::Cut);
    group.server.names().iter().for_each(|name| group.server.delete(name));
    group.balanced(&[&group.join()]).await;
}

#[tokio::test(start_paused = true)]
async fn another_layout_waits_until_the_old_one_is_gone() {
    let (group, [a, b]) = Group::settled().await;
    let [c, d] = [(); 2].map(|()| group.join_with(Layout::Namespace, |builder| builder));
    a.leave().await;
    sleep(secs(60)).await;
    group.balanced(&[&b]).await;
    assert_eq!(c.shard.blocked(), Some(Blocked::OtherLayout { layout: "key".into() }));
    b.leave().await;
    assert!(group.balanced(&[&c, &d]).await < secs(1));
    assert_eq!((c.shard.blocked(), &group.table()["layout"]), (None, &json!("namespace")));
}

#[tokio::test(start_paused = true)]
async fn a_claim_without_an_answer_starts_nothing_until_it_is_repeated() {
    let (group, [a, b]) = Group::settled().await;
    a.server.fail(Fault::LostAnswers);
    b.leave().await;
    sleep(secs(10)).await;
    assert_eq!((a.shard.held().len(), a.shard.last_error().is_some()), (128, true));
    let mut before = group.table();
    a.server.fail(Fault::None);
    assert!(group.balanced(&[&a]).await < secs(3));
    // Only the serial makes the repeated write a change.
    before["serial"] = (before["serial"].as_u64().unwrap() + 1).into();
    assert_eq!(group.table(), before);
    assert!(a.shard.last_error().is_none());
}

#[tokio::test(start_paused = true)]
async fn a_leaver_that_cannot_write_the_table_gives_up() {
    let (group, [a, b]) = Group::settled().await;
    b.server.fail(Fault::ReadOnlyTable);
    timeout(secs(11), b.leave()).await.unwrap();
    group.balanced(&[&a]).await;
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_may_not_list_says_so_and_takes_no_share() {
    let (group, [a]) = Group::settled().await;
    let b = group.join();
    b.server.fail(Fault::Forbidden);
    sleep(secs(60)).await;
    assert!(b.shard.last_error().unwrap().to_string().contains("grant this client"));
    assert_eq!((a.shard.held(), group.server.names().len()), (Slots::ALL, 2));
    b.server.fail(Fault::None);
    group.balanced(&[&a, &b]).await;
}

#[tokio::test(start_paused = true)]
async fn a_failed_request_is_reported_for_as_long_as_it_is_needed() {
    let (group, [_a]) = Group::settled().await;
    let b = group.join();
    b.server.fail(Fault::ReadOnlyTable);
    sleep(secs(15)).await;
    for _ in 0..50 {
        sleep(ms(100)).await;
        assert!(b.shard.held().is_empty() && b.shard.last_error().is_some());
    }
    group.set_table(r#"{"v":2}"#);
    sleep(secs(3)).await;
    assert!(b.shard.last_error().is_none());
}

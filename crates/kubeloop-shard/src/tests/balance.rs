//! How many slots move, how long they pause, and what that costs.

use super::*;

#[tokio::test(start_paused = true)]
async fn at_rest_each_replica_only_renews() {
    let (_group, replicas) = Group::settled::<4>().await;
    let before = replicas.each_ref().map(|replica| replica.server.log().len());
    sleep(secs(60)).await;
    for (replica, before) in replicas.iter().zip(before) {
        assert_eq!(replica.server.log()[before..], vec![format!("PUT {}", replica.lease()); 30]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_fifth_replica_moves_a_fifth_of_the_slots_once_the_members_have_settled() {
    let (group, [a, b, c, d]) = Group::settled().await;
    let e = group.join();
    let took = group.balanced(&[&a, &b, &c, &d, &e]).await;
    let (moved, pause) = group.ledger.take();
    assert!((51..=52).contains(&moved), "{moved}");
    assert!(took > secs(10) && pause < secs(1), "{took:?}, {pause:?}");
}

#[tokio::test(start_paused = true)]
async fn a_leaver_hands_over_as_soon_as_its_work_has_ended() {
    let (group, [a, b, c, d]) = Group::settled().await;
    let lease = d.lease();
    d.leave().await;
    group.balanced(&[&a, &b, &c]).await;
    let (moved, pause) = group.ledger.take();
    assert!(moved == 64 && pause >= ms(500) && pause < secs(1), "{moved}, {pause:?}");
    assert!(!group.server.names().contains(&lease));
}

#[tokio::test(start_paused = true)]
async fn a_leaver_that_cannot_delete_its_lease_has_no_share() {
    let (group, [a, b, c, d]) = Group::settled().await;
    let lease = d.lease();
    d.server.fail(Fault::NoDeletes);
    d.leave().await;
    group.balanced(&[&a, &b, &c]).await;
    let (moved, pause) = group.ledger.take();
    assert!(moved == 64 && pause < secs(1), "{moved}, {pause:?}");
    assert!(group.server.names().contains(&lease));

    let marks = || group.table()["members"].as_object().unwrap().len() - 3;
    until("the mark to go", || marks() == 0).await;
    assert!(!group.server.names().contains(&lease));
}

#[tokio::test(start_paused = true)]
async fn a_leaver_without_slots_tries_again_to_delete_its_lease() {
    let (group, [_a]) = Group::settled().await;
    let b = group.join();
    until("its Lease", || group.server.names().len() == 3).await;
    b.server.fail(Fault::OneFailedDelete);
    b.leave().await;
    assert_eq!(group.server.names().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn the_marks_of_members_that_have_left_delay_nobody_and_do_not_pile_up() {
    let (group, [a, b]) = Group::settled().await;
    tokio::join!(a.leave(), b.leave());
    let recall = Member::builder("web", group.server.client()).build().unwrap().recall();
    timeout(ms(50), recall).await.unwrap();
    let c = group.join();
    assert!(group.balanced(&[&c]).await < secs(1));
    assert_eq!(group.table()["members"].as_object().unwrap().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_killed_replicas_slots_pause_for_one_lease_duration() {
    let (group, [a, b, c, d]) = Group::settled().await;
    d.run.abort();
    group.balanced(&[&a, &b, &c]).await;
    let (moved, pause) = group.ledger.take();
    assert!(moved == 64 && pause > secs(13) && pause < secs(16), "{moved}, {pause:?}");
    assert_eq!(group.server.names().len(), 4);
}

#[tokio::test(start_paused = true)]
async fn in_a_rollout_the_new_replica_inherits_the_old_ones_slots() {
    let (group, [a, b, c, old]) = Group::settled().await;
    let (slots, new) = (old.shard.held(), group.join());
    sleep(secs(5)).await;
    old.leave().await;
    group.balanced(&[&a, &b, &c, &new]).await;
    assert_eq!((new.shard.held(), group.ledger.take().0), (slots, 64));
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_is_cut_off_stops_before_others_start() {
    let (group, [a, b]) = Group::settled().await;
    b.server.fail(Fault::Cut);
    assert!(matches!(b.outcome().await, Err(Error::Lost(Lost::Expired { .. }))));
    assert_eq!(a.shard.held().len(), 128);
    group.balanced(&[&a]).await;
}

#[tokio::test(start_paused = true)]
async fn a_rolling_change_to_unsharded_replicas_and_back_never_overlaps() {
    let group = Group::default();
    let lead = |holder: &str| {
        group.server.edit("leader", |it| it["spec"]["holderIdentity"] = holder.into())
    };
    let unsharded = || Member::builder("web", group.server.client()).build().unwrap().recall();
    lead("unsharded");
    timeout(ms(50), unsharded()).await.unwrap();
    assert_eq!(
        (group.server.log(), group.server.names()),
        (vec!["GET leases".into()], vec!["leader".into()])
    );

    let [a, b] = [(); 2].map(|()| group.join_with(Layout::Key, |it| it.leader_lease("leader")));
    sleep(secs(60)).await;
    assert_eq!((a.shard.blocked(), group.ledger.take().0), (Some(Blocked::UnshardedLeader), 0));
    lead("a_sharded");
    assert!(group.balanced(&[&a, &b]).await < secs(3));
    assert_eq!(a.shard.blocked(), None);

    lead("unsharded");
    timeout(secs(2), tokio::spawn(unsharded())).await.unwrap().unwrap();
    assert!(group.ledger.0.lock().workers.is_empty());
    group.ledger.take();
    sleep(secs(60)).await;
    assert_eq!(group.ledger.take().0, 0);
    group.server.edit("leader", |it| {
        it["spec"] = json!({ "holderIdentity": "", "leaseDurationSeconds": 1 })
    });
    group.balanced(&[&a, &b]).await;

    // Dead members are waited out.
    [a, b].iter().for_each(|replica| replica.run.abort());
    lead("unsharded");
    let start = Instant::now();
    timeout(secs(16), unsharded()).await.unwrap();
    assert!(start.elapsed() > secs(15));
}

/// Its leader would put it back, and work on.
#[tokio::test(start_paused = true)]
async fn a_leaders_lease_that_is_deleted_or_blanked_starts_no_slots() {
    let group = Group::default();
    let lead = |holder: &str| {
        let spec = json!({ "holderIdentity": holder, "leaseDurationSeconds": 15 });
        group.server.edit("leader", |it| it["spec"] = spec)
    };
    let a = group.join_with(Layout::Key, |it| it.leader_lease("leader"));
    for is_deleted in [true, false] {
        lead("unsharded");
        sleep(secs(60)).await;
        assert_eq!(a.shard.blocked(), Some(Blocked::UnshardedLeader));
        if is_deleted {
            group.server.delete("leader")
        } else {
            lead("")
        }
        sleep(secs(60)).await;
        assert_eq!((a.shard.blocked(), group.ledger.take().0), (Some(Blocked::UnknownLeader), 0));
    }
    lead("a_sharded");
    assert!(group.balanced(&[&a]).await < secs(3));
}

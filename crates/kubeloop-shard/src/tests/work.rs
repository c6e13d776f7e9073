//! Claims, permits, settings and metrics.

use super::*;

async fn alone() -> (Group, Replica, SlotClaim) {
    let group = Group::default();
    let replica = group.join_idle(|builder| builder);
    let claim = replica.shard.next_claim().await.unwrap();
    (group, replica, claim)
}

#[tokio::test(start_paused = true)]
async fn slots_give_no_permits_until_they_are_started() {
    let (_group, replica, claim) = alone().await;
    let (shard, slot) = (&replica.shard, Slot::from(7));
    assert_eq!((claim.slots(), shard.held()), (Slots::ALL, Slots::ALL));
    assert!(shard.permit(slot).is_none());
    assert!(timeout(secs(60), shard.next_claim()).await.is_err());
    drop(claim);
    assert_eq!(shard.next_claim().await.unwrap().start(), Slots::ALL);
    assert!(shard.permit(slot).unwrap().is_valid());
}

#[tokio::test(start_paused = true)]
async fn an_old_claim_does_not_start_a_slot_that_left_and_came_back() {
    let (group, replica, old) = alone().await;
    let other = group.join();
    let kept = replica.shard.held_changed(Slots::ALL).await.unwrap();
    until("the hand-over", || other.shard.held() == Slots::ALL - kept).await;
    other.leave().await;
    assert_eq!(replica.shard.held_changed(kept).await, Some(Slots::ALL));
    assert_eq!(old.start(), kept);
    assert!((Slots::ALL - kept).iter().all(|slot| replica.shard.permit(slot).is_none()));
    assert_eq!(replica.shard.next_claim().await.unwrap().slots(), Slots::ALL - kept);
}

#[tokio::test(start_paused = true)]
async fn a_permit_holds_up_only_its_own_slot() {
    let (group, leaver, claim) = alone().await;
    claim.start();
    let (shard, slot, other) = (leaver.shard.clone(), Slot::from(7), group.join());
    let permit = shard.permit(slot).unwrap();
    leaver.stop.cancel();
    permit.revoked().cancelled().await;
    assert!(!permit.is_valid() && shard.permit(slot).is_none());
    sleep(secs(60)).await;
    assert_eq!(other.shard.held(), Slots::ALL - Slots::from_iter([slot]));
    assert_eq!(shard.stalled(), Slots::from_iter([slot]));
    drop(permit);
    assert!(group.balanced(&[&other]).await < secs(1));
    leaver.outcome().await.unwrap();
    assert!(shard.next_claim().await.is_none() && shard.held_changed(Slots::NONE).await.is_none());
}

#[tokio::test(start_paused = true)]
async fn a_request_that_may_yet_arrive_delays_the_release_by_a_lease_duration() {
    let (group, [a, b]) = Group::settled().await;
    a.shard.delay_release(Slots::ALL);
    a.stop.cancel();
    let took = group.balanced(&[&b]).await;
    assert!(took >= secs(15) && took < secs(16), "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn after_a_pause_a_permit_is_invalid_before_any_task_has_run() {
    let (_group, replica, claim) = alone().await;
    claim.start();
    let permit = replica.shard.permit(Slot::from(7)).unwrap();
    // Its first poll moves the clock, and nothing else.
    _ = futures::poll!(std::pin::pin!(tokio::time::advance(secs(13))));
    assert!(!permit.is_valid() && replica.shard.permit(Slot::from(8)).is_none());
    assert!(!permit.revoked().is_cancelled());
    assert!(matches!(replica.outcome().await, Err(Error::Lost(_))));
    assert!(permit.revoked().is_cancelled());
}

#[tokio::test]
async fn bad_settings_are_named() {
    let builder = |name: &str| Member::builder(name, Server::default().client());
    for (builder, setting) in [
        (builder("Web"), "name"),
        (builder(&"w".repeat(64)), "name"),
        (builder("web").namespace("a/b"), "namespace"),
        (builder("web").leader_lease("a/b"), "leader_lease"),
        (builder("web").lease_duration(secs(5)), "lease_duration"),
        (builder("web").settle_period(Duration::MAX), "settle_period"),
        (builder("web").field_manager(""), "field_manager"),
    ] {
        let error = builder.build().unwrap_err();
        assert!(
            error.to_string().starts_with(&format!("the sharding setting `{setting}`")),
            "{error}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn metrics_show_slots_and_hand_overs() {
    let recorder = metrics_exporter_prometheus::PrometheusBuilder::new().build_recorder();
    let _recording = ::metrics::set_default_local_recorder(&recorder);
    let shows = |lines: &[&str]| {
        let text = recorder.handle().render();
        assert!(!text.contains("leader_election"));
        for line in lines {
            let line = format!("kubeloop_shard_{}\n", line.replace('{', "{name=\"web\""));
            assert_eq!(text.contains(&line), cfg!(feature = "metrics"), "{line} in {text}");
        }
    };
    let group = Group::default();
    let replica = group.join_idle(|builder| builder);
    sleep(secs(1)).await;
    shows(&["blocked{} 1", "slots{} 0"]);
    let claim = replica.shard.next_claim().await.unwrap();
    sleep(secs(2)).await;
    shows(&["blocked{} 0", "slots{} 256", "slots_running{} 0", "slots_free{} 0"]);
    claim.start();
    shows(&["slots_running{} 256", "handover_seconds_sum{,phase=\"start\"} 512"]);
    replica.shard.delay_release(Slots::from_iter([Slot::from(7)]));
    replica.leave().await;
    shows(&["slots{} 0", "slots_free{} 256", "handover_seconds_sum{,phase=\"drain\"} 15"]);
}

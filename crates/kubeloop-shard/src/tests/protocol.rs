//! No key has two holders and every slot gets one, in every state of each scenario.

use super::{
    checker::{Violation, check},
    model::{Bug, Kind, Kind::*, Model, Role, Scenario},
    *,
};

const KEY: Role = Role::Sharded(Layout::Key);
const NAMESPACE: Role = Role::Sharded(Layout::Namespace);
const UNSHARDED: Role = Role::Unsharded;

const MISHAPS: &[Kind] = &[Pause, Lag, SlowWork, LostAnswer, LateRequest, Crash, Leave];
const EVERYTHING: &[Kind] = &[
    Pause,
    Lag,
    SlowWork,
    LostAnswer,
    LateRequest,
    Crash,
    Leave,
    DeleteLease,
    DeleteTable,
    DamageTable,
    NewerTable,
    DeleteLeader,
];

fn scenario(
    roles: &'static [Role],
    settled: usize,
    kinds: &'static [Kind],
    faults: u8,
) -> Scenario {
    Scenario { roles, settled, kinds, faults }
}

fn verify(scenario: Scenario) {
    let outcome = check(Model::new(scenario, None));
    println!("{outcome:?} states: {scenario:?}");
    assert!(outcome.is_ok());
}

#[test]
fn two_members_start_from_nothing() {
    verify(scenario(&[KEY, KEY], 0, &[], 0));
}

#[test]
fn a_second_member_joins() {
    verify(scenario(&[KEY, KEY], 1, EVERYTHING, 1));
}

#[test]
fn a_third_member_joins_or_goes() {
    verify(scenario(&[KEY, KEY, KEY], 2, &[], 0));
    verify(scenario(&[KEY, KEY, KEY], 3, MISHAPS, 1));
}

#[test]
fn two_members_meet_two_mishaps() {
    verify(scenario(&[KEY, KEY], 2, MISHAPS, 2));
}

#[test]
fn the_layout_changes() {
    verify(scenario(&[KEY, NAMESPACE], 1, EVERYTHING, 1));
}

#[test]
fn an_unsharded_replica_wins_the_election() {
    verify(scenario(&[KEY, UNSHARDED], 1, EVERYTHING, 1));
    verify(scenario(&[KEY, UNSHARDED], 0, &[], 0));
}

/// Nothing tells it that the group ever existed. The manual lists this limit.
#[test]
fn an_unsharded_replica_cannot_wait_for_a_group_whose_leases_were_all_deleted() {
    let scenario = scenario(&[KEY, UNSHARDED], 1, &[DeleteLease, DeleteTable], 2);
    assert!(matches!(check(Model::new(scenario, None)), Err(Violation::Overlap(_))));
}

#[test]
#[ignore = "takes minutes in a debug build"]
fn deeper() {
    overlapping_bugs().into_iter().for_each(|(_, scenario)| verify(scenario));
    verify(scenario(&[KEY, UNSHARDED], 0, EVERYTHING, 1));
    verify(scenario(&[KEY, UNSHARDED], 1, MISHAPS, 2));
    verify(scenario(&[KEY, KEY, UNSHARDED], 1, &[], 0));
    verify(scenario(&[KEY, NAMESPACE], 1, EVERYTHING, 2));
    verify(scenario(&[KEY, KEY, KEY], 2, MISHAPS, 1));
    verify(scenario(&[KEY, KEY], 0, EVERYTHING, 1));
    verify(scenario(&[KEY, KEY], 2, EVERYTHING, 2));
    verify(scenario(&[KEY, KEY], 1, MISHAPS, 3));
}

/// A release is late, its slots are claimed again by a write that changes nothing, and it arrives.
#[test]
#[ignore = "takes a minute in a debug build"]
fn deeper_a_table_without_a_serial_gives_a_key_two_holders() {
    let scenario = scenario(&[KEY, KEY, KEY], 1, &[LateRequest, Leave], 2);
    assert!(matches!(check(Model::new(scenario, Some(Bug::NoSerial))), Err(Violation::Overlap(_))));
}

/// Each with a scenario that shows it, and that [`deeper`] passes without it.
fn overlapping_bugs() -> [(Bug, Scenario); 10] {
    [
        (Bug::UnconditionalWrite, scenario(&[KEY, KEY], 0, &[], 0)),
        (Bug::UnconditionalEviction, scenario(&[KEY, KEY], 2, &[Lag], 1)),
        (Bug::ReleaseWithoutAwaiting, scenario(&[KEY, KEY], 1, &[], 0)),
        (Bug::NoAnswerMeansDone, scenario(&[KEY, KEY], 0, &[LostAnswer], 1)),
        (Bug::ShortWaitForVanishedLease, scenario(&[KEY, KEY], 2, &[Pause, DeleteLease], 2)),
        (Bug::MemberRecreatesLease, scenario(&[KEY, KEY], 2, &[Lag, DeleteLease], 3)),
        (Bug::RebuildOnlyWaits, scenario(&[KEY, KEY], 2, &[Lag, DeleteTable], 2)),
        (Bug::RebuildTrustsLeases, scenario(&[KEY, KEY], 2, &[DeleteLease, DeleteTable], 2)),
        (Bug::NoLookAtLeader, scenario(&[KEY, UNSHARDED], 0, &[], 0)),
        (Bug::MissingLeaderIsClear, scenario(&[KEY, UNSHARDED], 1, &[DeleteLeader], 1)),
    ]
}

#[test]
fn planted_bugs_give_a_key_two_holders() {
    for (bug, scenario) in overlapping_bugs() {
        let outcome = check(Model::new(scenario, Some(bug)));
        println!("{bug:?}: {outcome:?}");
        assert!(matches!(outcome, Err(Violation::Overlap(_))));
    }
}

#[test]
fn planted_bugs_leave_slots_without_a_holder() {
    for (bug, scenario) in [
        (Bug::NoEviction, scenario(&[KEY, KEY], 2, &[Crash], 1)),
        (Bug::NoRecall, scenario(&[KEY, UNSHARDED], 1, &[], 0)),
    ] {
        let outcome = check(Model::new(scenario, Some(bug)));
        assert!(matches!(outcome, Err(Violation::Stuck(_))), "{bug:?}: {outcome:?}");
    }
}

//! The invariants of Reports. Unless a test says otherwise, it is about Report 0 on replica 0.

use super::*;
use crate::{journal::Step, kinds::ReportSpec, layout};

const COPY: &str = "tenant-0/report-0.copy0";
const FROM_INPUT: &str = "tenant-0/report-0.input";
const REMOTE: &str = "shared/report-0.remote";

/// Two sharded replicas, whose Leases are always fresh. At the last rest, the Report `owner` had
/// three children whose UIDs are their keys.
fn sharded() -> Checker {
    let mut checker = Checker::new(0, true);
    let renewal = |at: u64| Exchange { purpose: Purpose::Membership, ..renewal(at * 1_000) };
    for number in 0..2 {
        checker.add_replica();
        checker.take(number, ms(0), Entry::Manager);
        checker.requested(number, (0..30).map(renewal).collect());
    }
    put(&mut checker, 0, 1);
    checker.reports.deletions.inputs.send(layout::input_key(0), Some(()), ms(0));
    checker.reports.deletions.inputs.acknowledge(&layout::input_key(0), 1, ms(0));
    checker.judge_reports(ms(1), Some(&rest(1, &[COPY, FROM_INPUT, REMOTE])));
    checker
}

fn spec(copies: usize) -> ReportSpec {
    ReportSpec { copies, remote: true, ..ReportSpec::default() }
}

fn rest(at: u64, children: &[&str]) -> Rest {
    let found = |key: &str| Found { key: key.into(), version: 1, owner: Some("owner".into()) };
    Rest {
        began: ms(at),
        specs: [(0, spec(1))].into(),
        inputs: [layout::input_key(0)].into(),
        outputs: children.iter().map(|&key| (key.into(), found(key))).collect(),
    }
}

fn put(checker: &mut Checker, at: u64, copies: usize) {
    let specs = &mut checker.reports.deletions.specs;
    let write = specs.send(0, Some(spec(copies)), ms(at));
    specs.acknowledge(&0, write, ms(at));
}

fn reconcile(checker: &mut Checker, number: usize, from: u64, step: Option<Step>, to: u64) {
    let steps = [Step::Started { woke: ms(from) }].into_iter().chain(step);
    steps.for_each(|step| checker.take(number, ms(from), Entry::Report(0, step)));
    checker.take(number, ms(to), Entry::Report(0, Step::Finished(Outcome::Succeeded)));
}

/// From 100 to 200.
fn prune(checker: &mut Checker, owner: &str, applied: &[&str]) {
    let applied = applied.iter().map(|&key| key.into()).collect();
    reconcile(checker, 0, 100, Some(Step::Pruning { owner: owner.into(), applied }), 200);
}

/// At 150.
fn delete(checker: &mut Checker, key: &str, status: Option<u16>) {
    let purpose = Purpose::Delete { report: 0, key: key.into(), uid: Some(key.into()) };
    checker.requested(0, vec![Exchange { purpose, at: ms(150), status }]);
}

fn after(events: impl FnOnce(&mut Checker)) -> u64 {
    let mut checker = sharded();
    events(&mut checker);
    checker.finish();
    checker.violations()
}

#[test]
fn a_pruned_child_must_have_been_unwanted_while_its_run_pruned() {
    let with_copies = |writes: &[(u64, usize)], applied: &[&str]| {
        after(|checker| {
            writes.iter().for_each(|&(at, copies)| put(checker, at, copies));
            prune(checker, "owner", applied);
            delete(checker, COPY, Some(200));
        })
    };
    assert_eq!(with_copies(&[(50, 0)], &[]), 0);
    assert_eq!(with_copies(&[(50, 0), (120, 1)], &[]), 0, "it is wanted again too late");
    assert_eq!(with_copies(&[(50, 0), (80, 1)], &[]), 1, "the owner was stale");
    assert_eq!(with_copies(&[(160, 0)], &[]), 1);
    assert_eq!(with_copies(&[], &[]), 1);
    assert_eq!(with_copies(&[(50, 0)], &[COPY]), 1);
}

#[test]
fn a_child_may_be_pruned_for_a_missing_input_only_if_that_was_missing() {
    for (was_missing, expected) in [(true, 0), (false, 1)] {
        let violations = after(|checker| {
            if was_missing {
                checker.reports.deletions.inputs.send(layout::input_key(0), None, ms(10));
            }
            prune(checker, "owner", &[]);
            delete(checker, FROM_INPUT, Some(200));
        });
        assert_eq!(violations, expected);
    }
}

#[test]
fn only_its_own_report_may_prune_a_child() {
    let pruned_by = |owner: Option<&str>| {
        after(|checker| {
            put(checker, 50, 0);
            owner.into_iter().for_each(|owner| prune(checker, owner, &[]));
            delete(checker, COPY, Some(200));
        })
    };
    assert_eq!([Some("owner"), Some("successor"), None].map(pruned_by), [0, 1, 1]);
}

#[test]
fn the_finalizer_deletes_only_the_remote_children_of_a_deleted_report() {
    let finalized = |key, deleted_at| {
        after(|checker| {
            checker.reports.deletions.deleting_owner(0, "owner".into(), ms(deleted_at));
            delete(checker, key, Some(200));
        })
    };
    assert_eq!([finalized(REMOTE, 50), finalized(REMOTE, 160), finalized(COPY, 50)], [0, 1, 1]);
    assert!(sharded().reports.deletions.outlived_owner(REMOTE).is_err());
    assert!(sharded().reports.deletions.outlived_owner(COPY).is_ok());
}

#[test]
fn a_foreign_object_must_be_neither_deleted_nor_changed() {
    let disown = |checker: &mut Checker| {
        checker.reports.deletions.made_foreign(COPY.into(), COPY.into(), 1, ms(10));
    };
    for (status, expected) in [(409, 0), (200, 1)] {
        let violations = after(|checker| {
            disown(checker);
            put(checker, 50, 0);
            prune(checker, "owner", &[]);
            delete(checker, COPY, Some(status));
        });
        assert_eq!(violations, expected);
    }
    for (version, expected) in [(1, 0), (2, 1)] {
        let mut rest = rest(500, &[FROM_INPUT, REMOTE]);
        rest.outputs.insert(COPY.into(), Found { key: COPY.into(), version, owner: None });
        let violations = after(|checker| {
            disown(checker);
            checker.judge_reports(ms(500), Some(&rest));
        });
        assert_eq!(violations, expected);
    }
}

#[test]
fn whatever_has_vanished_must_be_accounted_for() {
    let vanished = |events: &dyn Fn(&mut Checker)| {
        after(|checker| {
            events(checker);
            checker.judge_reports(ms(500), Some(&rest(500, &[FROM_INPUT, REMOTE])));
        })
    };
    let unanswered = |checker: &mut Checker, copies| {
        put(checker, 50, copies);
        prune(checker, "owner", &[]);
        delete(checker, COPY, None);
    };
    assert_eq!(vanished(&|it| it.reports.deletions.deleting(COPY, 1, ms(10)).unwrap()), 0);
    assert_eq!(vanished(&|checker| unanswered(checker, 0)), 0);
    assert_eq!(vanished(&|checker| unanswered(checker, 1)), 1);
    assert_eq!(vanished(&|_| {}), 1);
}

#[test]
fn a_key_must_not_run_on_two_members_unless_the_first_is_paused() {
    let beside = |from, paused: Option<bool>| {
        after(|checker| {
            reconcile(checker, 0, 100, None, 9_000);
            let outage = |paused| Outage { from: ms(200), to: ms(9_000), paused };
            paused.into_iter().for_each(|paused| checker.outage(0, outage(paused)));
            reconcile(checker, 1, from, None, from + 1);
        })
    };
    assert_eq!([beside(9_001, None), beside(6_000, Some(true))], [0, 0]);
    assert_eq!([beside(6_000, None), beside(6_000, Some(false)), beside(150, Some(true))], [1; 3]);
}

#[test]
fn a_run_that_is_open_at_a_rest_still_counts() {
    let violations = after(|checker| {
        checker.take(0, ms(100), Entry::Report(0, Step::Started { woke: ms(100) }));
        reconcile(checker, 1, 200, None, 300);
        checker.judge_reports(ms(400), None);
    });
    assert_eq!(violations, 1);
}

#[test]
fn a_member_needs_its_own_lease() {
    let violations = after(|checker| {
        checker.requested(0, vec![renewal(40_000)]);
        reconcile(checker, 0, 40_001, None, 40_002);
    });
    assert_eq!(violations, 1);
}

#[test]
fn the_last_good_run_must_have_seen_the_final_versions() {
    let saw = |state: Option<State>| Contents::from_iter(state.map(|it| ("input".into(), it)));
    let mut checker = sharded();
    assert!(checker.check_last_run(0, &saw(None)).is_err());

    reconcile(&mut checker, 1, 300, Some(Step::Saw(saw(object("u", 2)))), 400);
    // An earlier run, whose journal is read later.
    reconcile(&mut checker, 0, 100, Some(Step::Saw(saw(object("u", 1)))), 200);
    let is_final = |checker: &Checker, state| checker.check_last_run(0, &saw(state)).is_ok();
    assert!(is_final(&checker, object("u", 2)));
    for missed in [object("u", 1), object("u", 3), object("v", 2), None] {
        assert!(!is_final(&checker, missed));
    }

    checker.take(1, ms(500), Entry::Manager);
    assert!(!is_final(&checker, object("u", 2)), "no manager is tracking its reads");
}

#[test]
fn nothing_may_happen_in_a_namespace_that_has_left() {
    // The label is off from 1 s to 20 s.
    let while_out = |events: &dyn Fn(&mut Checker)| {
        after(|checker| {
            let key = layout::input_key(0);
            let (store, name) = (StoreName::Inputs, key.clone());
            checker.take(0, ms(0), Entry::Change { store, name, old: None, new: object("u", 1) });
            checker.reports.absences.begin(layout::namespace(0));
            checker.reports.absences.acknowledge(ms(1_000));
            checker.take(0, ms(2_000), Entry::OutOfScope { key });
            events(checker);
            checker.reports.absences.end(ms(20_000));
        })
    };
    let run = |number, from, to| while_out(&|checker| reconcile(checker, number, from, None, to));
    assert_eq!([run(0, 1_500, 1_900), run(0, 20_001, 20_002), run(1, 5_000, 5_001)], [0; 3]);
    assert_eq!([run(0, 1_500, 2_100), run(0, 5_000, 5_001)], [1; 2]);

    let write = |report, at| {
        let write = || Exchange { purpose: Purpose::Write { report }, at: ms(at), status: None };
        while_out(&|checker| checker.requested(0, vec![write()]))
    };
    assert_eq!([write(0, 1_900), write(1, 5_000), write(0, 5_000)], [0, 0, 1]);

    let by_a_new_manager = while_out(&|checker| {
        checker.take(1, ms(4_000), Entry::Manager);
        reconcile(checker, 1, 5_000, None, 5_001);
    });
    assert_eq!(by_a_new_manager, 1);
}

#[test]
fn an_object_may_come_back_into_scope_but_not_from_a_deletion() {
    let change = |old, new| Entry::Change { store: StoreName::Inputs, name: "a".into(), old, new };
    let add = || change(None, object("u", 1));
    let back_after = |gone| violations([add(), gone, add()].map(|entry| (0, entry)), Vec::new());
    assert_eq!(back_after(Entry::OutOfScope { key: "a".into() }), 0);
    assert_eq!(back_after(change(object("u", 1), None)), 1);
}

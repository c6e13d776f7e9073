//! Each invariant, with a journal that keeps it and one that breaks it.

mod calls;
mod reports;

use std::time::Duration;

use super::*;
use crate::{
    journal::{Level, State},
    kinds::DOOMED,
};

fn ms(millis: u64) -> Time {
    Duration::from_millis(millis)
}

fn object(uid: &str, version: u64) -> Option<State> {
    Some(State::Object { uid: uid.into(), version })
}

fn renewal(at: u64) -> Exchange {
    Exchange { purpose: Purpose::Renewal, at: ms(at), status: Some(200) }
}

fn run(name: &str, from: u64, to: u64) -> [(u64, Entry); 2] {
    let finished = Entry::Finished { name: name.into(), outcome: Outcome::Failed };
    [(from, Entry::Started { name: name.into(), woke: ms(from) }), (to, finished)]
}

/// Adds a replica that has ended.
fn replay(
    checker: &mut Checker,
    journal: impl IntoIterator<Item = (u64, Entry)>,
    exchanges: Vec<Exchange>,
) {
    let number = checker.add_replica();
    journal.into_iter().for_each(|(at, entry)| checker.take(number, ms(at), entry));
    checker.requested(number, exchanges);
    checker.replica_ended(number, ms(100_000));
}

fn violations(journal: impl IntoIterator<Item = (u64, Entry)>, exchanges: Vec<Exchange>) -> u64 {
    let mut checker = Checker::default();
    replay(&mut checker, journal, exchanges);
    checker.finish();
    checker.violations()
}

#[test]
fn histories_must_chain() {
    let after_an_add = |events: &[(Option<State>, Option<State>)]| {
        let events = [(None, object("u", 1))].into_iter().chain(events.iter().cloned());
        let change =
            |(old, new)| Entry::Change { store: StoreName::Orders, name: "a".into(), old, new };
        violations(events.map(|event| (0, change(event))), Vec::new())
    };
    let delete = (object("u", 3), None);
    let sound = [(object("u", 1), object("u", 2)), delete.clone(), (None, object("v", 4))];
    assert_eq!(after_an_add(&sound), 0);
    assert_eq!(after_an_add(&[(object("u", 2), object("u", 3))]), 1);
    assert_eq!(after_an_add(&[(object("u", 1), object("v", 2))]), 1);
    assert_eq!(after_an_add(&[(None, object("v", 2))]), 1);
    assert_eq!(after_an_add(&[delete.clone(), delete.clone()]), 1);
    assert_eq!(after_an_add(&[delete, (None, object("u", 4))]), 1);
}

#[test]
fn both_the_store_and_its_events_must_equal_the_server() {
    let contents = Contents::from([("a".into(), object("u", 1).unwrap())]);
    let (store, mut checker) = (StoreName::Orders, Checker::default());
    let expected = BTreeMap::from([(store, contents.clone())]);
    checker.add_replica();
    checker.take(0, ms(0), Entry::Contents { store, contents });
    assert!(checker.compare(0, &expected).is_err());
    checker.take(
        0,
        ms(0),
        Entry::Change { store, name: "a".into(), old: None, new: object("u", 1) },
    );
    assert!(checker.compare(0, &expected).is_ok());
    checker.take(0, ms(0), Entry::Contents { store, contents: Contents::new() });
    assert!(checker.compare(0, &expected).is_err());
}

#[test]
fn reads_must_include_acknowledged_writes() {
    let wrote =
        || Entry::Wrote { scope: "s".into(), name: "a".into(), uid: "u".into(), version: 5 };
    let deleted = Entry::Deleted { scope: "s".into(), name: "a".into(), uid: "u".into() };
    let deleting = || Entry::Deleting { uid: "u".into(), duplicate: false };
    let created = |uid: &str| Entry::Created { scope: "s".into(), slot: 0, uid: uid.into() };
    let read = |state: Option<State>| Entry::Read {
        scope: "s".into(),
        contents: state.map(|it| ("a".into(), it)).into_iter().collect(),
    };
    let check = |journal: Vec<Entry>| violations((0..).zip(journal), Vec::new());
    assert_eq!(check(vec![wrote(), read(object("u", 5)), deleting(), read(None)]), 0);
    assert_eq!(check(vec![wrote(), read(object("u", 4))]), 1);
    assert_eq!(check(vec![wrote(), read(None), deleting()]), 1);
    assert_eq!(check(vec![deleted, read(object("u", 5))]), 1);
    assert_eq!(check(vec![created("u"), deleting(), created("v")]), 0);
    assert_eq!(check(vec![created("u"), created("v"), deleting()]), 1);
}

#[test]
fn a_reconcile_needs_the_lease_and_its_key_to_itself() {
    assert_eq!(violations(run("a", 3_000, 9_000), vec![renewal(0)]), 0);
    assert_eq!(violations(run("a", 4_000, 4_001), vec![renewal(0), renewal(5_000)]), 1);
    assert_eq!(violations(run("a", 0, 1), Vec::new()), 1);
    let ([first, _], second) = (run("a", 1, 9), run("a", 2, 3));
    assert_eq!(violations([first].into_iter().chain(second), vec![renewal(0)]), 1);

    for (paused, expected) in [(false, 1), (true, 0)] {
        let mut checker = Checker::default();
        replay(&mut checker, run("a", 1, 9_000), vec![renewal(0)]);
        checker.outage(0, Outage { from: ms(2), to: ms(9_000), paused });
        replay(&mut checker, run("a", 6_001, 6_002), vec![renewal(6_000)]);
        checker.finish();
        assert_eq!(checker.violations(), expected);
    }
}

#[test]
fn retries_must_keep_to_the_backoff() {
    let reconciles = |starts: &[u64]| {
        let renewals = starts.iter().map(|&at| renewal(at)).collect();
        violations(starts.iter().flat_map(|&at| run(DOOMED, at, at)), renewals)
    };
    assert_eq!(reconciles(&[0, 20, 60]), 0);
    assert_eq!(reconciles(&[0, 20, 50]), 1);
    assert_eq!(reconciles(&[0, 20, 60_000]), 1);

    let lists = |times: &[u64]| {
        let purpose = || Purpose::Sync { resource: "orders".into(), streaming: false };
        let refused = |&at| Exchange { purpose: purpose(), at: ms(at), status: Some(500) };
        violations([], times.iter().map(refused).collect())
    };
    assert_eq!(lists(&[0, 200, 600]), 0);
    assert_eq!(lists(&[0, 200, 400]), 1);
    assert_eq!(lists(&[0, 60_000]), 1);
}

#[test]
fn a_retry_may_wait_while_other_keys_run() {
    let retried_at = |at| {
        let others = [run("a", 1, 5_000), run("b", 1, 6_000)];
        let journal = [run(DOOMED, 0, 0)].into_iter().chain(others).chain([run(DOOMED, at, at)]);
        violations(journal.flatten(), vec![renewal(0), renewal(at)])
    };
    assert_eq!([17_000, 19_000].map(retried_at), [0, 1]);
}

#[test]
fn a_late_request_of_the_manager_before_starts_no_backoff() {
    let lists = |times: [u64; 2]| {
        let purpose = || Purpose::Sync { resource: "orders".into(), streaming: false };
        let refused = |at| Exchange { purpose: purpose(), at: ms(at), status: Some(403) };
        violations([(1_000, Entry::Manager)], times.map(refused).into())
    };
    assert_eq!(lists([1_001, 1_010]), 0);
    assert_eq!(lists([5_001, 5_010]), 1);
}

#[test]
fn rest_needs_a_fresh_retry_and_a_fresh_sample() {
    let is_alive = |managers: &[u64], runs: &[u64], sampled| {
        let managers = managers.iter().map(|&at| (at, Entry::Manager));
        let runs = runs.iter().flat_map(|&at| run(DOOMED, at, at));
        let journal = managers.chain(runs).chain([(sampled, Entry::Level(Level::default()))]);
        let mut checker = Checker::default();
        replay(&mut checker, journal, Vec::new());
        checker.check_alive(&[0], ms(100)).is_ok()
    };
    assert!(is_alive(&[0], &[50, 150], 150));
    assert!(!is_alive(&[0], &[50, 150], 50));
    assert!(!is_alive(&[0], &[10, 50], 150));
    assert!(!is_alive(&[0, 100], &[50, 150], 150));
}

#[test]
fn growth_is_noticed() {
    let first = Level { heap_kib: 5_000, tasks: 30, sockets: 10 };
    let cases = [
        (Level { tasks: 70, sockets: 50, ..first }, 0),
        (Level { heap_kib: 20_000, ..first }, 1),
        (Level { tasks: 100, ..first }, 1),
        (Level { sockets: 100, ..first }, 1),
    ];
    for (last, expected) in cases {
        let mut checker = Checker::default();
        let number = checker.add_replica();
        for level in [first, last] {
            checker.take(number, ms(0), Entry::Level(level));
            checker.at_rest(&[number]);
        }
        assert_eq!(checker.violations(), expected, "{last:?}");
    }
}

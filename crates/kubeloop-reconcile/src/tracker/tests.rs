mod model;

use super::*;

fn key(name: &str) -> ObjectKey {
    ObjectKey::cluster(name)
}

fn target(name: &str) -> Target {
    Target { kind: 1, key: key(name) }
}

fn version(number: &str) -> Version {
    Version::new("uid", number.into())
}

impl Tracker {
    fn get(&mut self, run: &RunId, name: &str, number: &str) {
        self.will_get(run, &target(name));
        self.got(run, &target(name), Seen::Read(version(number)));
    }

    /// A reconcile of `reader` that finds each of `names` at version 1.
    fn read(&mut self, reader: &str, names: &[&str], is_good: bool) {
        let run = self.begin(&key(reader));
        names.iter().for_each(|name| self.get(&run, name, "1"));
        assert_eq!(self.end(&run, is_good).0.wake, []);
    }

    /// How many keys a new version wakes.
    fn change(&mut self, name: &str, number: &str) -> usize {
        self.announce(&target(name), &News::Stored(version(number)), &[]).wake.len()
    }

    fn is_empty(&self) -> bool {
        let reads = self.readers.reads().count() + self.listers.reads().count();
        reads + self.records.keys().count() + self.owners.len() + self.bodies.len() == 0
    }
}

#[test]
fn a_key_keeps_its_last_good_reads_and_its_latest_failed_ones() {
    let mut tracker = Tracker::default();
    tracker.read("app", &["stale"], true);
    tracker.read("app", &["good"], true);
    tracker.read("app", &["first-failure"], false);
    tracker.read("app", &["last-failure"], false);
    let woken =
        ["stale", "good", "first-failure", "last-failure"].map(|it| tracker.change(it, "2"));
    assert_eq!(woken, [0, 1, 0, 1]);
}

#[test]
fn a_write_is_spared_only_if_it_follows_what_was_seen() {
    // The version that was read, the write's precondition and its result; and whether its event wakes.
    for (read, from, to, wakes) in [
        ("1", "1", "2", false),
        ("1", "2", "3", true), // After a conflict.
        ("1", "2", "2", true), // It changed nothing, so the version is someone else's.
        ("a", "a", "b", false),
    ] {
        for event_comes_first in [false, true] {
            let mut tracker = Tracker::default();
            tracker.read("other", &["x"], true);
            let run = tracker.begin(&key("writer"));
            tracker.get(&run, "x", read);
            let early = if event_comes_first { tracker.change("x", to) } else { 0 };
            tracker.wrote(&run, target("x"), &version(to), Some(&from.into()));
            let at_end = tracker.end(&run, false).0.wake.len();
            let late = if event_comes_first { 0 } else { tracker.change("x", to) };
            assert_eq!(early + at_end + late, 1 + usize::from(wakes), "{read} {from} {to}");
        }
    }
}

#[test]
fn of_two_reads_the_older_counts_and_without_an_order_only_an_equal_one_is_spared() {
    let mut tracker = Tracker::default();
    let run = tracker.begin(&key("app"));
    for (name, number) in [("x", "3"), ("x", "2"), ("x", "4"), ("y", "b")] {
        tracker.get(&run, name, number);
    }
    _ = tracker.end(&run, true);
    let events = [("x", "2"), ("x", "3"), ("y", "b"), ("y", "a")];
    assert_eq!(events.map(|(name, number)| tracker.change(name, number)), [0, 1, 0, 1]);
}

#[test]
fn a_handle_that_outlives_its_reconcile_records_nothing() {
    let mut tracker = Tracker::default();
    let old = tracker.begin(&key("app"));
    _ = tracker.end(&old, true);
    let new = tracker.begin(&key("app"));
    tracker.get(&old, "x", "1");
    _ = tracker.end(&new, true);
    assert_eq!(tracker.change("x", "2"), 0);
}

#[test]
fn changes_to_a_popular_object_wake_each_reader_once_until_it_has_run() {
    let mut tracker = Tracker::default();
    (0..3_000).for_each(|n| tracker.read(&n.to_string(), &["secret"], true));
    assert_eq!((2..1_000).map(|n| tracker.change("secret", &n.to_string())).sum::<usize>(), 3_000);
    // It fails before it gets to the Secret, so its good reads still count.
    tracker.read("7", &[], false);
    assert_eq!(tracker.change("secret", "1000"), 1);
}

#[test]
fn a_body_stays_while_it_is_current_and_depended_on() {
    let mut tracker = Tracker::default();
    let body = |tracker: &mut Tracker, number| tracker.body(&target("x"), version(number));
    tracker.read("app", &["x"], true);
    let first = body(&mut tracker, "1");
    assert_eq!(tracker.change("x", "1"), 0);
    assert!(Arc::ptr_eq(&first, &body(&mut tracker, "1")));
    let second = body(&mut tracker, "2");
    assert_eq!((Arc::strong_count(&first), Arc::strong_count(&second)), (1, 2));
    tracker.read("app", &[], true);
    assert_eq!(Arc::strong_count(&second), 1);
}

#[test]
fn the_targets_of_one_namespace_are_found_without_looking_at_the_others() {
    let mut tracker = Tracker::default();
    let in_namespace = |n: usize, name| ObjectKey::namespaced(&format!("n{n}"), name);
    for n in 0..1_000 {
        let run = tracker.begin(&in_namespace(n, "app"));
        tracker.will_get(&run, &Target { kind: 1, key: in_namespace(n, "secret") });
        tracker.get(&run, "everywhere", "1");
        _ = tracker.end(&run, true);
    }
    assert_eq!(tracker.targets_in(PRIMARY, Some("n7")), [in_namespace(7, "app")]);
    assert_eq!(tracker.targets_in(1, Some("n7")), [in_namespace(7, "secret")]);
    assert_eq!(tracker.targets_in(1, None), [key("everywhere")]);
    assert_eq!(tracker.readers.reads_in(group_of(1, Some("n7"))).count(), 1);
    assert_eq!(tracker.records.keys_in(group_of(PRIMARY, Some("n7"))).count(), 1);
}

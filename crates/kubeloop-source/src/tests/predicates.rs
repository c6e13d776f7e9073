use super::*;

type Test = Predicate<ConfigMap>;

fn update(edit: impl FnOnce(&mut ObjectMeta)) -> Change<ConfigMap> {
    let mut new = object("a");
    new.metadata.resource_version = Some("2".into());
    edit(&mut new.metadata);
    Event::update(Arc::new(object("a")), Arc::new(new)).into()
}

/// What `predicate` says of an add, an update, a delete and a generic event.
fn verdicts(predicate: &Test) -> [bool; 4] {
    let value = Arc::new(object("a"));
    let (add, delete) = (Event::add(value.clone()), Event::missed_delete(value.clone()));
    [add.into(), update(|_| {}), delete.into(), Change::generic(value)]
        .map(|change| predicate.passes(&change))
}

#[test]
fn each_change_predicate_sees_its_own_field_and_passes_everything_but_updates() {
    let predicates = [
        Test::resource_version_changed(),
        Test::generation_changed(),
        Test::labels_changed(),
        Test::annotations_changed(),
    ];
    let check = |change, expected| {
        assert_eq!(predicates.each_ref().map(|it| it.passes(&change)), expected);
    };
    let one = || Some([("k".into(), "v".into())].into());
    check(update(|_| {}), [true, false, false, false]);
    check(update(|meta| meta.resource_version = Some("1".into())), [false; 4]);
    check(update(|meta| meta.generation = Some(2)), [true, true, false, false]);
    check(update(|meta| meta.generation = Some(0)), [true, true, false, false]);
    check(update(|meta| meta.labels = one()), [true, false, true, false]);
    check(update(|meta| meta.annotations = one()), [true, false, false, true]);
    check(update(|meta| meta.labels = Some([].into())), [true, false, false, false]);
    check(update(|meta| meta.annotations = Some([].into())), [true, false, false, false]);
    for predicate in &predicates {
        let [add, _, delete, generic] = verdicts(predicate);
        assert!(add && delete && generic);
    }
}

#[test]
fn object_tests_judge_the_newest_value_and_invent_no_transition() {
    let (inside, outside) = (Arc::new(pointer("a", "x")), Arc::new(pointer("a", "z")));
    let by_labels = Test::labels("to in (x, y)".parse().unwrap());
    let by_metadata = Predicate::<Metadata>::object(|meta| meta.labels()["to"] == "x").for_kind();
    for predicate in [by_labels, by_metadata, Test::object(|it| target(it) == Some(key("x")))] {
        let passes = |event: Event<_>| predicate.passes(&event.into());
        assert!(passes(Event::update(outside.clone(), inside.clone())));
        assert!(!passes(Event::update(inside.clone(), outside.clone())));
        assert!(passes(Event::delete(inside.clone())) && !passes(Event::add(outside.clone())));
    }
}

#[test]
fn a_closure_for_one_type_of_change_passes_the_others() {
    assert_eq!(verdicts(&Test::on_add(|_| false)), [false, true, true, true]);
    assert_eq!(verdicts(&Test::on_update(|_, _| false)), [true, false, true, true]);
    assert_eq!(verdicts(&Test::on_delete(|_| false)), [true, true, false, true]);
    assert_eq!(verdicts(&Test::on_generic(|_| false)), [true, true, true, false]);
}

#[test]
fn combinators_stop_at_the_first_answer() {
    let never_asked = || Test::new(|_| unreachable!());
    assert_eq!(verdicts(&Test::all([])), [true; 4]);
    assert_eq!(verdicts(&Test::any([])), [false; 4]);
    assert_eq!(verdicts(&Test::any([]).and(never_asked())), [false; 4]);
    assert_eq!(verdicts(&Test::all([]).or(never_asked())), [true; 4]);
    assert_eq!(verdicts(&!Test::generation_changed()), [false, true, false, false]);
}

#[test]
fn a_change_keeps_its_events_values_and_flags() {
    let shape = |change: Change<u8>| {
        let flags = [change.is_initial(), change.is_resync(), change.is_final_state_unknown()];
        (change.before().map(|n| **n), change.after().map(|n| **n), flags)
    };
    let (one, two) = (Arc::new(1), Arc::new(2));
    let cases = [
        (Event::initial_add(one.clone()), (None, Some(1), [true, false, false])),
        (Event::update(one.clone(), two.clone()), (Some(1), Some(2), [false; 3])),
        (Event::update(two.clone(), two), (Some(2), Some(2), [false, true, false])),
        (Event::missed_delete(one), (Some(1), None, [false, false, true])),
    ];
    for (event, expected) in cases {
        assert_eq!(shape(event.into()), expected);
    }
}

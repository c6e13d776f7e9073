use std::sync::mpsc;

use super::*;

fn through_even(event: Event<u8>) -> Option<Event<u8>> {
    let (sender, seen) = mpsc::channel();
    TransitionFilter::new(|n: &u8| n.is_multiple_of(2), move |event| sender.send(event).unwrap())
        .handle(event);
    seen.try_recv().ok()
}

#[test]
fn the_filter_turns_updates_into_transitions() {
    let update = |old: u8, new: u8| Event::update(old.into(), new.into());
    assert_eq!(through_even(update(2, 4)), Some(update(2, 4)));
    assert_eq!(through_even(update(1, 4)), Some(Event::add(4.into())));
    assert_eq!(through_even(update(2, 3)), Some(Event::delete(2.into())));
    assert_eq!(through_even(update(1, 3)), None);
}

#[test]
fn the_filter_keeps_the_flags_of_adds_and_deletes_that_pass() {
    for make in [Event::add, Event::initial_add, Event::delete, Event::missed_delete] {
        assert_eq!(through_even(make(2.into())), Some(make(2.into())));
        assert_eq!(through_even(make(1.into())), None);
    }
}

#[test]
fn each_callback_gets_its_own_events_and_a_missing_one_is_skipped() {
    let (updates, seen) = mpsc::channel();
    let deletes = updates.clone();
    let mut handler = Callbacks::<u8>::new()
        .on_update(move |old, new| updates.send(format!("{old} to {new}")).unwrap())
        .on_delete(move |old, unknown| deletes.send(format!("{old} gone, {unknown}")).unwrap());
    handler.handle(Event::add(1.into()));
    handler.handle(Event::update(1.into(), 2.into()));
    handler.handle(Event::missed_delete(2.into()));
    assert_eq!(Vec::from_iter(seen.try_iter()), ["1 to 2", "2 gone, true"]);
}

#[test]
fn a_value_that_leaves_the_scope_is_not_taken_for_deleted() {
    let (deletes, seen) = mpsc::channel();
    let leaves = deletes.clone();
    let mut handler = Callbacks::<u8>::new()
        .on_delete(move |old, _| deletes.send(format!("{old} gone")).unwrap())
        .on_out_of_scope(move |old| leaves.send(format!("{old} left")).unwrap());
    handler.handle(Event::out_of_scope(1.into()));
    handler.handle(Event::delete(2.into()));
    assert_eq!(Vec::from_iter(seen.try_iter()), ["1 left", "2 gone"]);
}

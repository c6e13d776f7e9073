use super::*;

#[tokio::test(start_paused = true)]
async fn a_set_emits_every_insert_but_only_the_differences_of_other_writes() {
    let set = set_of([("a", 1), ("b", 2), ("c", 3)]);
    let mut log = Log::of(&set.store()).await;
    set.insert("a", 1);
    assert_eq!([set.insert_if_changed("b", 2), set.insert_if_changed("c", 4)], [false, true]);
    set.remove("absent");
    assert_eq!(log.take().await, "~a=1 ~c=4");
    set.reset([("a", 1), ("b", 0), ("b", 5), ("d", 6)]);
    assert_eq!(log.take().await, "~b=5 -c +d=6");
    set.retain(|key, value| *key == "a" || *value == 6);
    assert_eq!(log.take().await, "-b");
}

#[tokio::test(start_paused = true)]
async fn a_value_syncs_when_first_set_and_emits_equal_values() {
    let value = StaticValue::unsynced("value");
    let mut log = Log::of(&value.store()).await;
    assert!(!value.store().is_synced());
    for next in [Some(1), Some(1), None] {
        value.set(next);
        assert!(value.store().is_synced());
    }
    assert_eq!(log.take().await, "+()=1 ~()=1 -()");
}

#[test]
fn a_dropped_set_stays_valid_unless_it_never_synced() {
    let constants = set_of([("a", 1)]).store();
    assert_eq!((constants.len(), constants.end_reason()), (1, None));
    let abandoned = StaticSet::<u8, u8>::unsynced("abandoned").store();
    assert_eq!(abandoned.end_reason(), Some(Ended::Stopped));
}

#[tokio::test(start_paused = true)]
async fn a_trigger_holds_back_and_repeats_only_its_dependents() {
    let (trigger, outside) = (Trigger::unsynced("outside"), Arc::new(AtomicUsize::new(1)));
    let (inputs, runs) = (set_of([("depends", true), ("ignores", false)]), Counter::default());
    let output = collection("output").map(&inputs.store(), {
        let (trigger, outside, runs) = (trigger.clone(), outside.clone(), runs.clone());
        move |cx, _, depends| {
            runs.bump();
            if *depends {
                trigger.depend(cx);
            }
            Some(outside.load(Ordering::Relaxed))
        }
    });
    let mut log = Log::of(&output).await;
    assert_eq!((output.is_synced(), output.keys()), (false, vec!["ignores"]));
    trigger.fire();
    assert_eq!((log.take().await.as_str(), output.is_synced()), ("+depends=1", true));

    runs.take();
    outside.store(2, Ordering::Relaxed);
    trigger.fire();
    assert_eq!((log.take().await.as_str(), runs.take()), ("~depends=2", 1));
}

use super::{pulse::PERIOD, *};

fn run(error: Option<&str>) -> Record {
    let journal = Journal::new(&Causes { first: vec![None; 4], more: 0 });
    (0..200).for_each(|n| journal.add(Role::Get, name("v1 Secret"), name(n % 3)));
    Record {
        id: 0,
        attempt: 1,
        started: Instant::now(),
        took: Duration::ZERO,
        ending: Some(if error.is_some() { Ending::Failed } else { Ending::Done }),
        error: error.map(message),
        wakes: journal.wakes.clone(),
        more_wakes: 0,
        steps: journal.steps.lock().clone(),
    }
}

#[test]
fn its_heap_stays_within_the_limit_and_fills_half_of_it() {
    const LIMIT: usize = 1 << 20;
    let (controller, long) = (Arc::from("test"), "é".repeat(10_000));
    for (keys, error) in [(5_000, None), (100, None), (5_000, Some(&*long))] {
        let history = History::new(LIMIT);
        let heap = allocation_counter::measure(|| {
            (0..5_000).for_each(|n| history.add(&controller, &name(n % keys), run(error)));
        });
        let heap = heap.bytes_current as usize;
        assert!(history.bytes() <= LIMIT);
        assert!((history.bytes() / 2..=history.bytes()).contains(&heap), "{heap} for {keys}");
    }
}

#[test]
fn good_runs_do_not_push_out_an_error_nor_errors_all_good_runs() {
    let (history, controller) = (History::new(100_000), Arc::from("test"));
    history.add(&controller, "broken", run(Some("no")));
    (0..1_000).for_each(|n| history.add(&controller, &name(n), run(None)));
    assert_eq!(history.runs("test", "broken").len(), 1);
    assert!(history.runs("test", "0").is_empty());
    (1_000..2_000).for_each(|n| history.add(&controller, &name(n), run(Some("no"))));
    assert!(history.runs("test", "broken").is_empty());
    assert_eq!(history.runs("test", "999").len(), 1);
}

#[test]
fn keys_are_listed_by_controller_across_steps() {
    let history = History::new(usize::MAX);
    for controller in ["a", "b", "c"].map(Arc::from) {
        (0..1_100).for_each(|n| history.add(&controller, &format!("{n:04}"), run(None)));
    }
    let expected = Vec::from_iter((0..1_100).map(|n| Arc::<str>::from(format!("{n:04}"))));
    assert_eq!(history.keys("b"), expected);
}

#[test]
fn a_long_text_is_cut_between_characters() {
    let cut = name("é".repeat(300));
    assert_eq!(cut, "é".repeat(254) + "…");
}

#[tokio::test(start_paused = true)]
async fn the_pulse_forgets_runs_after_five_minutes() {
    let mut pulse = Pulse::new();
    pulse.count(true);
    tokio::time::sleep(PERIOD * 59).await;
    pulse.count(false);
    assert_eq!(
        [pulse.beats()[0], pulse.beats()[59]],
        [Beat { good: 0, failed: 1 }, Beat { good: 1, failed: 0 }]
    );
    tokio::time::sleep(PERIOD * 1000).await;
    assert_eq!(*pulse.beats(), [Beat::default(); 60]);
}

#[test]
fn a_note_on_the_latest_list_lands_on_that_list_or_nowhere() {
    let journal = Journal::new(&Causes::default());
    let list = |place: &str| journal.add(Role::List, name("Pod"), name(place));
    ["a", "b", "a"].into_iter().for_each(list);
    journal.amend_list("Pod", |step| step.is_unwatched = true);
    (0..60).for_each(|n| list(&n.to_string()));
    journal.amend_list("Pod", |step| step.is_unwatched = true);
    let steps = journal.steps.lock();
    let noted = steps.kept.iter().filter(|it| it.is_unwatched).map(|it| &*it.name);
    assert_eq!((Vec::from_iter(noted), steps.kept.len(), steps.more_reads), (vec!["a"], 50, 12));
}

//! Random histories and faults: once they stop, the store and its replayed events equal the server.

use std::{collections::BTreeMap, sync::Arc};

use proptest::{prelude::*, sample::select, test_runner::RngSeed};

use super::*;

const KEYS: [&str; 7] = ["a/1", "a/2", "a/3", "b/1", "b/2", "b/3", "c/1"];
const FILTERED_SIZE: u32 = 3;

#[derive(Clone, Debug)]
enum Step {
    Put(&'static str, i64),
    Delete(&'static str),
    Recreate(&'static str, i64),
    Compact,
    Bookmark,
    Cut(Cut),
    Fault(Fault),
    Streaming(bool),
    Uninstall,
    Subscribe,
    Wait(u64),
}

#[derive(Clone, Debug)]
struct Setup {
    packing: Packing,
    decoded_budget: usize,
    two_namespaces: bool,
    filtered: bool,
    seed: u64,
}

fn step() -> impl Strategy<Value = Step> {
    let errors = [410, 429, 500].map(Cut::Error);
    let cut =
        select([&[Cut::Clean, Cut::Broken, Cut::Truncated, Cut::Silent], &errors[..]].concat());
    let fault = prop_oneof![
        select(vec![Fault::Refuse, Fault::Hang, Fault::RetryAfter(3), Fault::NoEndMarker]),
        select(vec![401, 403, 404, 410, 500, 503, 504]).prop_map(Fault::Status),
        (0..6usize, cut.clone()).prop_map(|(chunks, cut)| Fault::Cut(chunks, cut)),
    ];
    prop_oneof![
        12 => (select(&KEYS[..]), -1..5i64).prop_map(|(key, size)| Step::Put(key, size)),
        3 => select(&KEYS[..]).prop_map(Step::Delete),
        3 => (select(&KEYS[..]), -1..5i64).prop_map(|(key, size)| Step::Recreate(key, size)),
        3 => Just(Step::Compact),
        4 => cut.prop_map(Step::Cut),
        4 => fault.prop_map(Step::Fault),
        2 => any::<bool>().prop_map(Step::Streaming),
        2 => select(vec![Step::Bookmark, Step::Bookmark, Step::Subscribe, Step::Uninstall]),
        10 => select(vec![0, 1, 1, 900, 3000, 40_000]).prop_map(Step::Wait),
    ]
}

fn setup() -> impl Strategy<Value = Setup> {
    let packing = select(vec![Packing::UnlessTransformed, Packing::Never]);
    (packing, select(vec![0, 600]), any::<(bool, bool, u64)>()).prop_map(
        |(packing, decoded_budget, (two_namespaces, filtered, seed))| Setup {
            packing,
            decoded_budget,
            two_namespaces,
            filtered,
            seed,
        },
    )
}

fn version(thing: &Thing) -> u64 {
    thing.metadata.resource_version.as_ref().unwrap().parse().unwrap()
}

/// Rebuilds a state from events, checking that each object has one add, updates that chain and move
/// forward, and at most one delete.
fn replay(notices: Vec<Notice<ObjectKey, Thing>>) -> BTreeMap<ObjectKey, Arc<Thing>> {
    let mut state = BTreeMap::<_, Arc<Thing>>::new();
    assert_eq!(notices.iter().filter(|notice| **notice == Notice::Synced).count(), 1);
    for notice in notices {
        let Notice::Change(key, event) = notice else { continue };
        let known = state.remove(&key);
        match &event {
            Event::Add { .. } => assert_eq!(known, None),
            Event::Update { old, new, .. } => {
                assert_eq!(known.as_ref(), Some(old));
                assert_eq!(old.metadata.uid, new.metadata.uid);
                assert!(version(old) < version(new));
            }
            Event::Delete { old, .. } => assert_eq!(known.unwrap().metadata.uid, old.metadata.uid),
        }
        state.extend(event.after().map(|new| (key, new.clone())));
    }
    state
}

async fn check(setup: Setup, steps: Vec<Step>) {
    fastrand::seed(setup.seed);
    let server = Server::default();
    let settings = Settings::default().page_size(2).packing(setup.packing);
    let mut builder = builder(&server).settings(settings.decoded_budget(setup.decoded_budget));
    if setup.two_namespaces {
        builder = builder.namespace("a").namespace("b");
    }
    if setup.filtered {
        builder = builder.filter(|thing| thing.size != FILTERED_SIZE);
    }
    let informer = builder.optional(true).start().unwrap();
    let mut subscriptions = vec![informer.store().subscribe()];
    for step in steps {
        if matches!(step, Step::Put(..) | Step::Recreate(..)) {
            server.state().absent = false;
        }
        match step {
            Step::Put(key, size) => server.put(key, size),
            Step::Delete(key) => server.delete(key),
            Step::Recreate(key, size) => {
                server.delete(key);
                server.put(key, size);
            }
            Step::Compact => server.state().compact(),
            Step::Bookmark => server.state().bookmark(),
            Step::Cut(cut) => server.state().cut(cut),
            Step::Fault(fault) => server.state().faults.push_back(fault),
            Step::Streaming(on) => server.state().no_streaming = !on,
            Step::Uninstall => server.state().uninstall(),
            Step::Subscribe => subscriptions.push(informer.store().subscribe()),
            Step::Wait(millis) => sleep(Duration::from_millis(millis)).await,
        }
    }
    server.state().faults.clear();
    // A silent connection, the longest backoff, an expired resume and another backoff.
    sleep(5 * MINUTE).await;

    let entries = informer.store().entries().into_iter();
    let stored = BTreeMap::from_iter(entries.map(|(key, entry)| (key, entry.value())));
    for subscription in &mut subscriptions {
        assert_eq!(replay(drain(subscription)), stored);
    }
    let (mut expected, mut undecodable) = (BTreeMap::new(), Vec::new());
    for (key, object) in &server.state().objects {
        match Thing::deserialize(object) {
            _ if setup.two_namespaces && key.namespace() == Some("c") => {}
            Ok(thing) if setup.filtered && thing.size == FILTERED_SIZE => {}
            Ok(thing) => _ = expected.insert(key.clone(), Arc::new(thing)),
            Err(_) => {
                // Whether a good version was ever seen depends on the faults.
                let same = |old: &&Arc<Thing>| {
                    object["metadata"]["uid"].as_str() == old.metadata.uid.as_deref()
                };
                expected.extend(stored.get(key).filter(same).map(|old| (key.clone(), old.clone())));
                undecodable.push(key.clone());
            }
        }
    }
    assert_eq!(stored, expected);
    assert_eq!(Vec::from_iter(informer.status().undecodable().keys().cloned()), undecodable);
    assert!(informer.status().failure().is_none());
    informer.stop().await;
    assert_eq!(server.state().open_watches(), 0);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 400,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn store_and_events_end_equal_to_the_server(
        setup in setup(),
        steps in prop::collection::vec(step(), 0..120),
    ) {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_time().start_paused(true).build().unwrap().block_on(check(setup, steps));
    }
}

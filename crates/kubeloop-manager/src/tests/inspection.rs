//! What a snapshot says of keys, for any controller.

use kubeloop_controller::Error as RunError;
use kubeloop_source::StoreSource;
use kubeloop_store::Store;

use super::*;
use crate::inspection::{KeyQuery, KeyState, RunOutcome};

/// Each key's name says what its reconcile does.
fn obedient() -> Controller<ObjectKey> {
    let controller = Controller::from_fn("test", async |key: ObjectKey, cx| match key.name() {
        "fails" => Err(RunError::from("no luck").context("step one")),
        "gives-up" => Err(RunError::terminal("never")),
        "panics" => panic!("oh"),
        "polls" => Ok(Action::requeue_after(secs(100))),
        "backs-off" => Ok(Action::requeue()),
        "hangs" | "hangs-too" => {
            cx.cancelled().await;
            Ok(Action::done())
        }
        _ => Ok(Action::done()),
    });
    controller.workers(2)
}

fn names(manager: &Manager, query: KeyQuery) -> Vec<String> {
    manager.inspect_keys(&query).keys.into_iter().map(|it| it.key).collect()
}

#[tokio::test(start_paused = true)]
async fn each_key_is_shown_with_its_state_and_trouble_comes_first() {
    for history_bytes in [0, 1 << 20] {
        let (manager, controller) =
            (builder().history_bytes(history_bytes).build().unwrap(), obedient());
        let handle = controller.handle();
        for key in ["works", "polls", "backs-off", "panics", "gives-up", "fails", "hangs"] {
            handle.enqueue(ObjectKey::cluster(key));
        }
        manager.add(controller).unwrap();
        let run = run_for(&manager, 100);
        sleep(secs(31)).await;
        ["hangs-too", "waits"].into_iter().for_each(|key| handle.enqueue(ObjectKey::cluster(key)));
        sleep(secs(1)).await;

        let report = manager.inspect().controllers.remove(0);
        let counts = [
            report.workers,
            report.running,
            report.slow,
            report.waiting,
            report.delayed,
            report.failing,
        ];
        assert_eq!(counts, [2, 2, 1, 1, 4, 3]);
        let order =
            ["hangs", "fails", "gives-up", "panics", "hangs-too", "waits", "backs-off", "polls"];
        assert_eq!(Vec::from_iter(report.keys.iter().map(|it| &it.key)), order);
        let [hangs, fails, gives_up, .., polls] = &report.keys[..] else { unreachable!() };
        assert_eq!(hangs.running_for, Some(secs(32)));
        assert!(fails.is_retry && fails.failures > 10);
        assert_eq!(fails.error.as_deref(), (history_bytes > 0).then_some("step one: no luck"));
        assert_eq!((gives_up.state, gives_up.failures), (KeyState::Idle, 1));
        assert_eq!((polls.next_run_in, polls.is_retry), (Some(secs(68)), false));

        let all = KeyQuery::default;
        assert_eq!(names(&manager, all().failing().page(1, 5)), ["gives-up", "panics"]);
        assert_eq!(
            names(&manager, all().state(KeyState::Running).containing("TOO")),
            ["hangs-too"]
        );
        assert_eq!(
            names(&manager, all().containing("works")).len(),
            usize::from(history_bytes > 0)
        );
        assert_eq!(names(&manager, all().controller("other")), [""; 0]);
        assert!(manager.inspect_key("other", "works").is_none());

        let outcome = |key| Some(manager.inspect_key("test", key)?.runs.first()?.outcome);
        assert_eq!(outcome("hangs"), Some(RunOutcome::Running));
        for (key, expected) in [
            ("works", RunOutcome::Done),
            ("fails", RunOutcome::Failed),
            ("gives-up", RunOutcome::Terminal),
            ("panics", RunOutcome::Panicked),
            ("polls", RunOutcome::RequeueAfter),
            ("backs-off", RunOutcome::Requeue),
        ] {
            assert_eq!(outcome(key), (history_bytes > 0).then_some(expected), "{key}");
        }
        run.await.unwrap().unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_names_each_change_that_it_serves_and_only_the_last_eight_are_kept() {
    let manager = builder().history_bytes(1 << 20).build().unwrap();
    let (writer, store) = Store::<String, u32>::new("inputs");
    writer.mark_synced();
    manager.collections().add(&store);
    let source = StoreSource::keys(store, |_| [ObjectKey::cluster("all")]);
    manager.add(obedient().source(source)).unwrap();
    let _run = run_for(&manager, 100);
    for round in 0..10 {
        sleep(secs(1)).await;
        (0..6).for_each(|n| writer.insert(format!("input-{n}"), round));
    }
    sleep(secs(1)).await;

    let json = json!(manager.inspect_key("test", "all").unwrap());
    assert_eq!(json["runs"].as_array().unwrap().len(), 8);
    let latest = &json["runs"][0];
    let wake = |n| json!({"trigger": "store source: inputs", "event": "changed", "object": format!("input-{n}"), "resourceVersion": null});
    assert_eq!(latest["triggers"], json!([0, 1, 2, 3].map(wake)));
    assert_eq!(
        [&latest["moreTriggers"], &latest["startedAgo"], &json["state"]],
        [&json!(2), &json!(1.0), &json!("idle")]
    );

    let json = json!(manager.inspect());
    assert_eq!(json["controllers"][0]["sources"][0]["store"], json["collections"][0]["store"]);
    assert_eq!(
        [&json["collections"][0]["values"], &json["controllers"][0]["phase"]],
        [&json!(6), &json!("running")]
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn pages_cover_many_keys_once_while_others_run() {
    const KEYS: usize = 20_000;
    let manager = builder().history_bytes(64 << 20).build().unwrap();
    let controller = Controller::from_fn("test", async |key: usize, _| match key < KEYS {
        true => Err(RunError::terminal("never")),
        false => Ok(Action::requeue_after(Duration::ZERO)),
    });
    (0..KEYS + 4).for_each(|key| controller.handle().enqueue(key));
    manager.add(controller).unwrap();
    let check = async {
        while manager.inspect().controllers[0].failing < KEYS {
            sleep(Duration::from_millis(50)).await;
        }
        let pages = (0..4).map(|n| KeyQuery::default().failing().page(n * 6_000, 6_000));
        let mut expected = Vec::from_iter((0..KEYS).map(|key| key.to_string()));
        expected.sort();
        assert!(Vec::from_iter(pages.flat_map(|page| names(&manager, page))) == expected);
    };
    manager.run_until(check).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn an_engine_controller_that_has_failed_is_still_shown() {
    let manager = builder().build().unwrap();
    manager.engine().start("c", crate::Caching::Shared, |_| stuck("c")).unwrap();
    let _run = run_for(&manager, 200);
    sleep(secs(130)).await;
    let state = manager.inspect();
    assert!(state.controllers.is_empty());
    assert!(state.failed_controllers["c"].contains("widgets"), "{state:?}");
}

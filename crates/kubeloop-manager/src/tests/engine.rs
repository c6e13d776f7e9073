use super::*;
use crate::Caching::{Private, Shared};

#[tokio::test(start_paused = true)]
async fn a_new_run_follows_the_old_one_and_is_untouched_by_its_end() {
    let (manager, log) = (builder().build().unwrap(), Log::new());
    let (engine, run) = (manager.engine(), run_for(&manager, 100));
    let start = |drain| engine.start("c", Private, |_| log.controller("c", drain)).unwrap();
    assert!(start(secs(9000)) && !start(secs(0)));
    sleep(secs(1)).await;
    let old = engine.stop("c");
    assert!(!engine.is_running("c") && start(secs(0)));
    // One that never got its turn must not let the next overtake the first.
    drop(engine.stop("c"));
    assert!(start(secs(2)));
    old.await;
    assert_eq!(log.start.elapsed(), secs(31));
    sleep(secs(1)).await;
    assert!(engine.running() == ["c"] && engine.error("c").is_none());
    run.await.unwrap().unwrap();
    assert_eq!(log.take(), ["0s c begins", "31s c ends", "31s c begins", "102s c ends"]);
    assert!(matches!(engine.start("c", Shared, |_| stuck("c")), Err(Error::Stopping { .. })));
}

#[tokio::test(start_paused = true)]
async fn an_error_stops_only_its_controller_and_is_kept_until_the_next_start() {
    let manager = builder().build().unwrap();
    let (engine, run) = (manager.engine(), run_for(&manager, 1000));
    engine.start("c", Private, |_| stuck("c")).unwrap();
    sleep(secs(121)).await;
    engine.stop("c").await;
    assert!(!engine.is_running("c") && !run.is_finished());
    let error = kubeloop_controller::Error::from(engine.error("c").unwrap());
    assert!(error.to_string().contains("widgets"));
    assert!(matches!(engine.watches("c"), Err(Error::NotRunning { .. })));

    assert!(engine.start("c", Private, |_| stuck("c")).unwrap());
    assert!(engine.error("c").is_none());
    sleep(secs(1)).await;
    engine.stop("c").await;
    assert!(engine.error("c").is_none(), "a stop before sync is clean");
    run.await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_stop_waits_for_the_grace_period_and_no_longer() {
    let (manager, log) = (builder().build().unwrap(), Log::new());
    let (engine, _run) = (manager.engine(), run_for(&manager, 1000));
    engine.start("deaf", Shared, |_| log.controller("deaf", secs(9000))).unwrap();
    sleep(secs(1)).await;
    engine.stop("deaf").await;
    assert_eq!(log.take(), ["0s deaf begins", "31s deaf ends"]);
    assert!(matches!(engine.take_error("deaf"), Some(Error::Overran { .. })));
    assert!(engine.error("deaf").is_none());
}

#[tokio::test(start_paused = true)]
async fn it_can_be_used_before_the_manager_runs() {
    let (manager, log) = (builder().build().unwrap(), Log::new());
    let engine = manager.engine();
    for name in ["kept", "dropped"] {
        engine.start(name, Shared, |_| log.controller(name, secs(0))).unwrap();
    }
    engine.stop("dropped").await;
    engine.stop("unknown").await;
    sleep(secs(1)).await;
    run_for(&manager, 1).await.unwrap().unwrap();
    assert_eq!(log.take(), ["1s kept begins", "2s kept ends"]);
}

#[tokio::test]
async fn it_shares_names_with_the_manager_but_cannot_stop_what_was_added() {
    let manager = builder().build().unwrap();
    let engine = manager.engine();
    manager.add(stuck("added")).unwrap();
    engine.stop("added").await;
    let again = engine.start("added", Shared, |_| stuck("added"));
    assert!(matches!(again, Err(Error::DuplicateName { .. })));
    engine.start("started", Shared, |_| stuck("started")).unwrap();
    assert!(matches!(manager.add(stuck("started")), Err(Error::DuplicateName { .. })));
    assert!(matches!(engine.start("a", Shared, |_| stuck("b")), Err(Error::InvalidName { .. })));
    assert_eq!(engine.running(), ["started"]);
}

#[tokio::test]
async fn of_concurrent_starts_exactly_one_wins() {
    let engine = builder().build().unwrap().engine();
    let all_building = std::sync::Barrier::new(8);
    let start = || {
        engine.start("c", Private, |_| {
            all_building.wait();
            stuck("c")
        })
    };
    let winners = std::thread::scope(|scope| {
        let threads = Vec::from_iter((0..8).map(|_| scope.spawn(start)));
        threads.into_iter().map(|it| it.join().unwrap().unwrap()).filter(|&won| won).count()
    });
    assert_eq!(winners, 1);
}

#[tokio::test]
async fn a_manager_that_never_runs_lets_go_of_its_controllers() {
    let manager = builder().build().unwrap();
    manager.engine().start("c", Private, |_| stuck("c")).unwrap();
    let supervisor = Arc::downgrade(&manager.core.supervisor);
    drop(manager);
    assert_eq!(supervisor.strong_count(), 0);
}

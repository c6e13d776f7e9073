use super::*;

#[tokio::test(start_paused = true)]
async fn work_for_every_replica_starts_first_and_stops_first() {
    let (manager, log) = (builder().build().unwrap(), Log::new());
    manager.add(log.controller("a-leader", secs(3))).unwrap();
    manager.add(log.task("b-replica", secs(2)).on_every_replica()).unwrap();
    sleep(secs(1)).await;
    run_for(&manager, 9).await.unwrap().unwrap();
    log.note("stopped");
    let order = ["1s b-replica begins", "1s a-leader begins", "12s b-replica ends"];
    assert_eq!(log.take(), [&order[..], &["15s a-leader ends", "15s stopped"]].concat());
}

#[tokio::test(start_paused = true)]
async fn servers_start_first_and_stop_last_and_only_the_leaders_work_needs_the_lease() {
    use Placement::{EveryReplica, Leader, Server, Sharded};
    let (server, log) = (super::Server::default(), Log::new());
    let [leader, standby] =
        [(); 2].map(|()| server.manager().leader_election("a").build().unwrap());
    for manager in [&leader, &standby] {
        for (name, placement) in [("a", Leader), ("b", Sharded), ("c", EveryReplica), ("d", Server)]
        {
            manager.add(log.task(name, secs(1)).placement(placement)).unwrap();
        }
    }
    let leading = run_for(&leader, 20);
    sleep(secs(1)).await;
    assert_eq!(log.take(), ["0s d begins", "0s c begins", "0s b begins", "0s a begins"]);
    run_for(&standby, 9).await.unwrap().unwrap();
    assert_eq!(log.take()[3..], ["11s c ends", "12s b ends", "13s d ends"]);
    leading.await.unwrap().unwrap();
    assert_eq!(log.take(), ["21s c ends", "22s b ends", "23s a ends", "24s d ends"]);
}

#[tokio::test(start_paused = true)]
async fn the_grace_period_is_one_total_and_what_outlasts_it_is_named_and_aborted() {
    let (manager, log) = (builder().build().unwrap(), Log::new());
    manager.add(log.task("first", secs(20)).on_every_replica()).unwrap();
    manager.add(log.controller("second", secs(20))).unwrap();
    manager.add(log.task("prompt", secs(0))).unwrap();
    let error = run_for(&manager, 10).await.unwrap().unwrap_err();
    assert_eq!(
        error.to_string(),
        r#"aborted ["second"], still running after the `grace_period` of 30s"#
    );
    assert_eq!(log.take()[3..], ["30s first ends", "30s prompt ends", "40s second ends"]);
}

#[tokio::test(start_paused = true)]
async fn a_grace_period_can_be_none_or_endless() {
    for (grace, end) in [(Duration::ZERO, "1s slow ends"), (Duration::MAX, "9001s slow ends")] {
        let (manager, log) = (builder().grace_period(grace).build().unwrap(), Log::new());
        manager.add(log.controller("slow", secs(9000))).unwrap();
        run_for(&manager, 1).await.unwrap().unwrap();
        assert_eq!(log.take(), ["0s slow begins", end]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_first_error_or_panic_stops_everything_and_is_returned() {
    let failing = Task::new("bad", async |_| Err("no disk".into()));
    let panicking = Task::new("bad", async |_| panic!("oops"));
    for (bad, reason) in [(failing, "no disk"), (panicking, "panicked: oops")] {
        let (manager, log) = (builder().build().unwrap(), Log::new());
        manager.add(log.task("good", secs(60))).unwrap();
        manager.add(Task::new("brief", async |_| Ok(()))).unwrap();
        let run = run_for(&manager, 1000);
        sleep(secs(5)).await;
        manager.add(bad).unwrap();
        let error = run.await.unwrap().unwrap_err();
        assert_eq!(with_causes(error), format!(r#"task "bad" failed: {reason}"#));
        assert_eq!(log.take(), ["0s good begins", "35s good ends"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_controller_that_cannot_sync_holds_up_no_other_and_fails_the_manager_by_name() {
    let (manager, log) = (builder().build().unwrap(), Log::new());
    manager.add(stuck("stuck")).unwrap();
    manager.add(log.controller("well", secs(0))).unwrap();
    let error = with_causes(run_for(&manager, 1000).await.unwrap().unwrap_err());
    assert!(error.contains(r#""stuck""#) && error.contains("widgets"), "{error}");
    assert_eq!(log.take(), ["0s well begins", "120s well ends"]);
}

#[tokio::test(start_paused = true)]
async fn a_panic_while_a_controller_starts_is_its_failure() {
    let manager = builder().build().unwrap();
    manager.add(stuck("bad").on_start(async || panic!("oops"))).unwrap();
    let error = run_for(&manager, 1000).await.unwrap().unwrap_err();
    assert_eq!(with_causes(error), r#"task "bad" failed: panicked: oops"#);
}

#[tokio::test(start_paused = true)]
async fn a_stop_before_sync_is_clean() {
    let manager = builder().build().unwrap();
    manager.add(stuck("stuck")).unwrap();
    run_for(&manager, 1).await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn additions_run_until_the_stop_and_are_refused_from_then_on() {
    let (manager, log) = (builder().build().unwrap(), Log::new());
    let run = run_for(&manager, 1000);
    sleep(secs(1)).await;
    manager.add(log.task("late", secs(5))).unwrap();
    sleep(secs(1)).await;
    manager.shut_down();
    assert!(matches!(manager.add(log.task("later", secs(0))), Err(Error::Stopping { .. })));
    run.await.unwrap().unwrap();
    assert_eq!(log.take(), ["1s late begins", "7s late ends"]);
    assert!(matches!(manager.run_until(async {}).await, Err(Error::AlreadyRun)));
}

#[tokio::test(start_paused = true)]
async fn dropping_the_run_aborts_the_work_and_frees_the_manager() {
    let (manager, log) = (builder().build().unwrap(), Log::new());
    let (held, core) = (manager.clone(), Arc::downgrade(&manager.core));
    manager.add(log.controller("slow", secs(60))).unwrap();
    manager
        .ready_check("cycle", move || {
            held.name();
            async { Ok(()) }
        })
        .unwrap();
    let run = run_for(&manager, 1000);
    drop(manager);
    sleep(secs(1)).await;
    run.abort();
    sleep(secs(1)).await;
    assert_eq!(log.take(), ["0s slow begins", "1s slow ends"]);
    assert_eq!(core.strong_count(), 0);
    assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
}

#[tokio::test]
async fn bad_settings_are_refused_by_name() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = taken.local_addr().unwrap();
    let gvk = kubeloop_core::GroupVersionKind::gvk("", "v1", "Pod");
    let elected = || builder().leader_election("lease");
    for (builder, setting) in [
        (builder().probe_addr(taken), "`probe_addr`"),
        (builder().metrics_addr(taken), "`metrics_addr`"),
        (builder().sync_timeout(Duration::ZERO), "`sync_timeout`"),
        (builder().workers(0), "`workers`"),
        (builder().workers_for(gvk, 0), "`workers_for`"),
        (elected().elector(|it| it.lease_duration(secs(5))), "`lease_duration`"),
        (elected().elector(|it| it.retry_period(secs(9))), "`retry_period`"),
        (builder().leader_election("Not a name"), "`name`"),
    ] {
        let error = builder.build().unwrap_err().to_string();
        assert!(error.contains(setting), "{error}");
    }

    let (manager, log) = (builder().build().unwrap(), Log::new());
    manager.add(stuck("twin")).unwrap();
    for (task, expected) in [
        (stuck("twin").into(), r#"already called "twin""#),
        (log.task("twin", secs(0)).on_every_replica(), r#"already called "twin""#),
        (log.task("two\nlines", secs(0)), "one line"),
        (stuck("idle").workers(0).into(), "`workers`"),
    ] {
        let error = manager.add(task).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

fn with_causes(error: Error) -> String {
    kubeloop_controller::Error::from(error).to_string()
}

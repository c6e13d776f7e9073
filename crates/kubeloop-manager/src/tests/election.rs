use kubeloop_controller::Phase;

use super::*;

fn replica(server: &Server, identity: &'static str) -> Builder {
    server.manager().leader_election("lease").elector(move |it| it.identity(identity))
}

#[tokio::test(start_paused = true)]
async fn the_lease_is_held_until_the_work_has_returned_and_then_released() {
    let (server, log) = (Server::default(), Log::new());
    let manager = replica(&server, "a").build().unwrap();
    manager.add(log.controller("slow", secs(25))).unwrap();
    let run = run_for(&manager, 5);
    sleep(secs(29)).await;
    assert!(server.holder() == "a" && manager.leadership().unwrap().is_leading());
    run.await.unwrap().unwrap();
    assert_eq!(
        (log.take(), server.holder()),
        (vec!["0s slow begins".into(), "30s slow ends".into()], "".into())
    );
}

#[tokio::test(start_paused = true)]
async fn the_lease_is_left_to_expire_if_work_had_to_be_aborted() {
    let (server, log) = (Server::default(), Log::new());
    let manager = replica(&server, "a").build().unwrap();
    manager.add(log.controller("deaf", secs(9000))).unwrap();
    assert!(matches!(run_for(&manager, 5).await.unwrap(), Err(Error::Overran { .. })));
    assert_eq!(server.holder(), "a");
}

#[tokio::test(start_paused = true)]
async fn losing_the_lease_aborts_everything_without_grace() {
    let (server, log) = (Server::default(), Log::new());
    let manager = replica(&server, "a").build().unwrap();
    manager.add(log.task("replica", secs(20)).on_every_replica()).unwrap();
    manager.add(log.controller("leader", secs(20))).unwrap();
    let run = run_for(&manager, 1000);
    sleep(secs(1)).await;
    server.0.lock().is_silent = true;
    assert!(matches!(run.await.unwrap(), Err(Error::Lost(_))));
    let mut ends = log.take().split_off(2);
    ends.sort();
    assert_eq!(ends, ["12s leader ends", "12s replica ends"]);
}

/// The manager's own future is never polled again, as if its thread were starved.
#[tokio::test(start_paused = true)]
async fn no_reconcile_starts_past_the_deadline_even_before_the_manager_notices() {
    let (server, log) = (Server::default(), Log::new());
    let (manager, seen) = (replica(&server, "a").build().unwrap(), log.clone());
    let controller = Controller::from_fn("ticker", move |(), _| {
        seen.note("tick");
        async { Ok(Action::requeue_after(secs(5))) }
    });
    controller.handle().enqueue(());
    manager.add(controller).unwrap();
    let mut run = std::pin::pin!(manager.run_until(pending()));
    assert!(tokio::time::timeout(secs(1), &mut run).await.is_err());
    server.0.lock().is_silent = true;
    sleep(secs(20)).await;
    manager.add(log.task("too late", secs(0))).unwrap();
    sleep(secs(60)).await;
    assert_eq!(log.take(), ["0s tick", "5s tick", "10s tick"]);
    assert!(matches!(run.await, Err(Error::Lost(_))));
}

#[tokio::test(start_paused = true)]
async fn a_standby_starts_no_leaders_work_even_if_the_lease_comes_free_as_it_stops() {
    for (warm, phase) in [(false, Phase::NotStarted), (true, Phase::Standby)] {
        let (server, log) = (Server::default(), Log::new());
        let leader = run_for(&replica(&server, "a").build().unwrap(), 65);
        sleep(secs(1)).await;
        let standby = replica(&server, "b").warm_standby(warm).build().unwrap();
        let controller = log.controller("controller", secs(0));
        let handle = controller.handle();
        standby.add(controller).unwrap();
        standby.add(log.task("task", secs(0))).unwrap();
        standby.add(log.task("replica", secs(20)).on_every_replica()).unwrap();
        let run = run_for(&standby, 59);
        sleep(secs(30)).await;
        assert_eq!(handle.phase(), phase);
        assert_eq!(standby.core.supervisor.readiness(), [("controller".into(), Ok(()))]);
        leader.await.unwrap().unwrap();
        run.await.unwrap().unwrap();
        assert_eq!(log.take(), ["1s replica begins", "80s replica ends"]);
        assert_eq!(server.holder(), "");
    }
}

#[tokio::test(start_paused = true)]
async fn a_standby_takes_over_with_the_keys_that_it_queued() {
    let (server, log) = (Server::default(), Log::new());
    let leader = run_for(&replica(&server, "a").build().unwrap(), 60);
    sleep(secs(1)).await;
    let standby = replica(&server, "b").warm_standby(true).build().unwrap();
    standby.add(log.controller("controller", secs(0))).unwrap();
    let _run = run_for(&standby, 1000);
    leader.await.unwrap().unwrap();
    assert!(log.take().is_empty());
    sleep(secs(5)).await;
    assert_eq!((log.take().len(), server.holder()), (1, "b".into()));
}

#[tokio::test(start_paused = true)]
async fn a_server_lingers_beyond_the_grace_period_and_the_lease_does_not_wait_for_it() {
    let (server, log) = (Server::default(), Log::new());
    let manager = replica(&server, "a").build().unwrap();
    manager.add(log.task("server", secs(20)).server(secs(45))).unwrap();
    manager.add(log.task("leader", secs(2))).unwrap();
    let run = run_for(&manager, 5);
    manager.stopping().await;
    sleep(secs(3)).await;
    assert_eq!(server.holder(), "");
    run.await.unwrap().unwrap();
    assert_eq!(log.take()[2..], ["7s leader ends", "70s server ends"]);
}

#[tokio::test(start_paused = true)]
async fn a_server_outlives_slow_work_and_a_lost_lease_but_not_its_grace_period() {
    let (server, log) = (Server::default(), Log::new());
    let manager = replica(&server, "a").build().unwrap();
    manager.add(log.task("server", secs(9000)).server(secs(10))).unwrap();
    manager.add(log.task("leader", secs(20))).unwrap();
    assert!(matches!(run_for(&manager, 5).await.unwrap(), Err(Error::Overran { .. })));
    assert_eq!(log.take()[2..], ["25s leader ends", "45s server ends"]);

    let (server, log) = (Server::default(), Log::new());
    let manager = replica(&server, "a").build().unwrap();
    manager.add(log.task("server", secs(1)).server(secs(10))).unwrap();
    manager.add(log.task("leader", secs(20))).unwrap();
    let run = run_for(&manager, 1000);
    sleep(secs(1)).await;
    server.0.lock().is_silent = true;
    assert!(matches!(run.await.unwrap(), Err(Error::Lost(_))));
    assert_eq!(log.take()[2..], ["12s leader ends", "23s server ends"]);
}

use kubeloop_store::Store;

use super::*;

/// Adds a controller, and a task on every replica that writes its store until `seconds` or a stop.
fn add_fed(manager: &Manager, log: &Log, seconds: u64) {
    let (writer, store) = Store::<u8, ()>::new("routes");
    writer.mark_synced();
    let controller = Controller::for_store("gateway", store, async |_, _, _| Ok(Action::done()));
    manager.add(controller.stop_on_source_failure(true)).unwrap();
    let feeder = Task::new("feeder", async move |stop| {
        stop.run_until_cancelled(sleep(secs(seconds))).await;
        drop(writer);
        Ok(())
    });
    manager.add(feeder.on_every_replica()).unwrap();
    manager.add(log.task("slow", secs(1)).on_every_replica()).unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_failed_source_can_stop_the_manager_and_free_its_lease() {
    let (server, log) = (Server::default(), Log::new());
    let manager = server.manager().leader_election("a").build().unwrap();
    add_fed(&manager, &log, 5);
    let error = run_for(&manager, 1000).await.unwrap().unwrap_err();
    let message = r#"controller "gateway" stopped, because store source: routes failed"#;
    assert_eq!((error.to_string().as_str(), server.holder().as_str()), (message, ""));
    assert_eq!(log.take(), ["0s slow begins", "6s slow ends"]);
}

#[tokio::test(start_paused = true)]
async fn a_source_that_ends_because_the_manager_is_stopping_is_no_error() {
    let manager = builder().build().unwrap();
    add_fed(&manager, &Log::new(), 1000);
    run_for(&manager, 5).await.unwrap().unwrap();
}

use super::*;

#[tokio::test(start_paused = true)]
async fn a_source_that_never_syncs_fails_the_start_by_name_after_two_minutes() {
    let (controller, log) = logging();
    let controller = controller.source(listing([1], secs(0))).source(listing([2], secs(121)));
    let error = controller.run_until(pending()).await.unwrap_err();
    let message = r#"controller "test" could not start: timed out after 120s waiting for widgets to sync: not served"#;
    assert_eq!(Error::from(error).to_string(), message);
    assert_eq!((log.start.elapsed(), log.take(), alive_tasks()), (secs(120), vec![], 0));
}

#[tokio::test(start_paused = true)]
async fn a_patient_source_is_waited_for_while_its_error_shows() {
    let (controller, log) = logging();
    let handle = controller.handle();
    tokio::spawn(
        controller
            .source(Listing { patient: true, ..listing([1], secs(600)) })
            .run_until(pending()),
    );
    sleep(secs(300)).await;
    assert_eq!(handle.sources()[0].to_string(), "widgets: retrying: not served");
    settle().await;
    assert_eq!(log.take(), [(1, 600_000)]);
}

#[tokio::test(start_paused = true)]
async fn a_late_source_begins_at_once_holds_nothing_up_and_can_be_stopped() {
    let (controller, log) = logging();
    let handle = controller.handle();
    controller.start().await.unwrap();
    let source = Arc::new(listing([1], secs(600)));
    // From a thread that has no runtime.
    let late = std::thread::scope(|scope| {
        scope.spawn(|| handle.add_source(source.clone())).join().unwrap()
    });
    let dropped = handle.add_source(listing([2], secs(0)));
    assert!(matches!(late.wait_synced(Duration::MAX).await, Started::Synced));
    let mut runs = log.take();
    runs.sort_unstable();
    assert_eq!(runs, [(1, 0), (2, 0)]);

    late.stop().await;
    assert_eq!(
        (Arc::strong_count(&source), late.status().unwrap().state()),
        (1, SourceState::Stopped)
    );
    assert_eq!(handle.sources().len(), 1);
    drop(dropped);
    assert!(handle.sources().is_empty());
}

#[tokio::test(start_paused = true)]
async fn removing_a_stuck_source_lets_the_start_go_on() {
    let (controller, log) = logging();
    let stuck = controller.handle().add_source(listing([1], secs(600)));
    assert!(stuck.status().is_none());
    let remove = async {
        sleep(secs(1)).await;
        stuck.stop().await
    };
    let (outcome, result, ()) =
        tokio::join!(stuck.wait_synced(secs(60)), controller.start(), remove);
    assert!(matches!((outcome, result), (Started::Cancelled, Ok(()))));
    settle().await;
    assert_eq!(log.take(), [(1, 1000)]);
}

#[tokio::test(start_paused = true)]
async fn waiting_on_a_controller_that_is_gone_ends() {
    let (controller, _) = logging();
    let handle = controller.handle();
    let before = handle.add_source(listing([1], secs(0)));
    drop(controller);
    for source in [before, handle.add_source(listing([2], secs(0)))] {
        assert!(matches!(source.wait_synced(Duration::MAX).await, Started::Cancelled));
    }
    assert!(matches!(handle.started().await, Err(RunError::Stopped { .. })));
}

#[tokio::test(start_paused = true)]
async fn a_source_that_shuts_the_queue_down_ends_the_run_with_an_error() {
    struct Rogue;

    #[async_trait]
    impl Source<u32> for Rogue {
        async fn run(&self, feed: Feed<u32>) -> Result<(), BoxError> {
            feed.queue().shut_down();
            Ok(())
        }
    }

    assert!(matches!(
        logging().0.source(Rogue).run_until(settle()).await,
        Err(RunError::QueueShutDown { .. })
    ));
}

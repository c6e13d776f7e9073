use kubeloop_store::Ended;

use super::*;

/// Syncs at once, and ends in this way a second later.
pub(super) struct Ending(pub(super) Result<(), &'static str>);

#[async_trait]
impl Source<u32> for Ending {
    async fn run(&self, feed: Feed<u32>) -> Result<(), BoxError> {
        feed.mark_synced();
        sleep(secs(1)).await;
        Ok(self.0?)
    }

    fn name(&self) -> String {
        "ending".into()
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_source_is_logged_once_with_its_controller_which_goes_on() {
    let (output, _guard) = Output::capture();
    let (controller, log) = logging();
    let controller = controller.source(Ending(Err("unplugged")));
    controller.start().await.unwrap();
    settle().await;
    let _late = controller.handle().add_source(listing([1], secs(0)));
    settle().await;
    assert_eq!((log.values(), controller.handle().phase()), (vec![1], Phase::Running));
    let [line] = &output.lines_with("stop_on_source_failure")[..] else { panic!("not once") };
    assert!(line.ends_with(r#"controller="test" source="ending" error=unplugged"#), "{line}");
}

#[tokio::test(start_paused = true)]
async fn a_store_that_ends_stops_a_controller_that_asks_for_it_even_on_standby() {
    for is_standby in [false, true] {
        let (writer, store) = Store::<u32, ()>::new("routes");
        writer.mark_synced();
        let controller = Controller::for_store("test", store, async |_, _, _| Ok(Action::done()));
        let controller = if is_standby { controller.standby(pending()) } else { controller };
        let (result, ()) =
            tokio::join!(controller.stop_on_source_failure(true).run_until(settle()), async {
                sleep(secs(1)).await;
                writer.end(Ended::Revoked);
            });
        let error = result.unwrap_err();
        let message = r#"controller "test" stopped, because store source: routes failed"#;
        assert_eq!(error.to_string(), message);
        assert_eq!((Error::from(error).find(), alive_tasks()), (Some(&Ended::Revoked), 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_late_source_stops_it_by_failing_but_not_by_finishing_or_being_removed() {
    let (output, _guard) = Output::capture();
    let controller = logging().0.stop_on_source_failure(true).source(Ending(Ok(())));
    let handle = controller.handle();
    controller.start().await.unwrap();
    settle().await;
    handle.add_source(Ending(Err("never"))).stop().await;
    settle().await;
    assert_eq!((handle.phase(), output.lines_with("none is left").len()), (Phase::Running, 1));

    handle.add_source(Ending(Err("unplugged"))).detach();
    settle().await;
    assert!(matches!(handle.error(), Some(RunError::SourceFailed { .. })));
}

use metrics_exporter_prometheus::PrometheusBuilder;

use super::*;

#[tokio::test(start_paused = true)]
async fn every_series_exists_from_the_start_and_counts_its_outcome() {
    let recorder =
        PrometheusBuilder::new().set_buckets(HISTOGRAM_BUCKETS[0].1).unwrap().build_recorder();
    let _guard = ::metrics::set_default_local_recorder(&recorder);
    let assert_line = |line: String| {
        let text = recorder.handle().render();
        assert!(text.lines().any(|other| other == line), "no `{line}` in:\n{text}");
    };
    let assert_series = |name: &str, labels: &str, value: u32| {
        assert_line(format!(r#"controller_runtime_{name}{{controller="web"{labels}}} {value}"#));
    };
    let counters = [
        ("reconcile_total", r#",result="success""#, 5),
        ("reconcile_total", r#",result="requeue""#, 1),
        ("reconcile_total", r#",result="requeue_after""#, 1),
        ("reconcile_total", r#",result="error""#, 4),
        ("reconcile_errors_total", "", 4),
        ("terminal_reconcile_errors_total", "", 1),
        ("reconcile_panics_total", "", 1),
        ("reconcile_timeouts_total", "", 1),
    ];

    let controller = Controller::from_fn("web", async |key, cx| match key {
        _ if cx.trigger() != "enqueue" => Ok(Action::done()),
        0 => Ok(Action::requeue()),
        1 => Ok(Action::requeue_after(secs(1))),
        2 => Err("down".into()),
        3 => Err(Error::terminal("bad")),
        4 => panic!("oops"),
        _ => pending().await,
    });
    let controller = controller.workers(3).timeout(secs(2));
    controller.start().await.unwrap();
    counters.iter().for_each(|(name, labels, _)| assert_series(name, labels, 0));
    assert_series("max_concurrent_reconciles", "", 3);

    (0..6).for_each(|key| controller.handle().enqueue(key));
    sleep(ms(1500)).await;
    assert_series("active_workers", "", 1);
    settle().await;
    assert_series("active_workers", "", 0);
    counters.iter().for_each(|(name, labels, value)| assert_series(name, labels, *value));
    assert_series("reconcile_time_seconds_bucket", r#",le="6""#, 10);
    assert_series("reconcile_time_seconds_bucket", r#",le="7""#, 11);
    assert_line(r#"workqueue_adds_total{name="web",controller="web"} 11"#.into());
}

#[tokio::test(start_paused = true)]
async fn ended_sources_are_counted_until_they_are_removed() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _guard = ::metrics::set_default_local_recorder(&recorder);
    let assert_counts = async |failed: u32, finished: u32| {
        settle().await;
        let text = recorder.handle().render();
        for (state, count) in [("failed", failed), ("finished", finished)] {
            let line =
                format!(r#"kubeloop_ended_sources{{controller="test",state="{state}"}} {count}"#);
            assert!(text.lines().any(|other| other == line), "no `{line}` in:\n{text}");
        }
    };
    let (controller, _) = logging();
    controller.start().await.unwrap();
    assert_counts(0, 0).await;
    let failing = controller.handle().add_source(ended::Ending(Err("gone")));
    controller.handle().add_source(ended::Ending(Ok(()))).detach();
    assert_counts(1, 1).await;
    drop(failing);
    assert_counts(0, 1).await;
}

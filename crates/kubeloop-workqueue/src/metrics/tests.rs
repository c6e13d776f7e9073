use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};
use tokio::time::sleep;

use super::*;
use crate::{AddOptions, HISTOGRAM_BUCKETS, Queue};

fn value(recorder: &PrometheusRecorder, metric: &str, label: &str) -> f64 {
    let text = recorder.handle().render();
    let labels = [r#"name="web""#, r#"controller="web""#, label];
    let is_series = |line: &&str| {
        line.starts_with(&format!("workqueue_{metric}{{"))
            && labels.iter().all(|l| line.contains(l))
    };
    let line =
        text.lines().find(is_series).unwrap_or_else(|| panic!("no {metric} {label} in {text}"));
    line.rsplit(' ').next().unwrap().parse().unwrap()
}

#[tokio::test(start_paused = true)]
async fn series_follow_a_key_through_the_queue() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _guard = metrics::set_default_local_recorder(&recorder);
    let value = |metric, label| value(&recorder, metric, label);
    let depths = || [value("depth", r#"priority="-100""#), value("depth", r#"priority="0""#)];
    let ages =
        || [value("unfinished_work_seconds", ""), value("longest_running_processor_seconds", "")];
    let queue = Queue::builder().name("web").build().unwrap();

    queue.add_with("a", AddOptions::new().priority(-100));
    queue.add_after("b", Duration::from_secs(1));
    assert_eq!(depths(), [1.0, 0.0]);
    queue.add("a");
    assert_eq!(depths(), [0.0, 1.0]);
    assert_eq!([value("adds_total", ""), value("retries_total", "")], [1.0, 1.0]);

    sleep(Duration::from_secs(3)).await;
    let claims = [queue.next().await, queue.next().await];
    assert_eq!(value("queue_duration_seconds_sum", ""), 3.0 + 2.0);
    queue.add("a");
    assert_eq!(depths(), [0.0, 1.0]);
    sleep(Duration::from_millis(2250)).await;
    assert_eq!(ages(), [4.0, 2.0]);

    drop(claims);
    assert_eq!(value("work_duration_seconds_sum", ""), 4.5);
    sleep(Duration::from_secs(1)).await;
    assert_eq!(ages(), [0.0, 0.0]);
    assert_eq!(runtime::Handle::current().metrics().num_alive_tasks(), 0);

    drop(queue);
    assert_eq!(depths(), [0.0, 0.0]);
}

#[test]
fn priority_labels_are_bounded() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _guard = metrics::set_default_local_recorder(&recorder);
    let queue = Queue::builder().name("web").build().unwrap();
    (0..100).for_each(|key| queue.add_with(key, AddOptions::new().priority(key)));
    drop(queue.try_next());
    assert_eq!(recorder.handle().render().matches("workqueue_depth{").count(), 26);
    assert_eq!(value(&recorder, "depth", "exceeded_cardinality_limit"), 74.0);
}

#[test]
fn bucket_bounds_are_those_of_repeated_multiplication() {
    let expected: Vec<f64> =
        std::iter::successors(Some(1e-8), |bound| Some(bound * 10.0)).take(12).collect();
    for (_, bounds) in HISTOGRAM_BUCKETS {
        assert_eq!(*bounds, expected);
    }
}

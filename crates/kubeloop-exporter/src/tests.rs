use metrics::{counter, describe_counter, describe_gauge, gauge, histogram, with_local_recorder};

use crate::*;

#[test]
fn a_page_has_one_heading_for_each_metric_and_text_stays_text() {
    let registry = MetricsRegistry::new();
    registry.set_buckets("wait", &[1e-8, 0.0001, 1.0, 2.5e6]).unwrap();
    with_local_recorder(&registry, || {
        describe_counter!("jobs.done", "Jobs\nthat ended");
        counter!("jobs.done", "queue" => "b\"\n").increment(2);
        counter!("jobs.done", "queue" => "a").increment(1);
        gauge!("level").set(0.5);
        histogram!("wait").record_many(1.0, 2);
        histogram!("wait").record(1e7);
    });
    let expected = r#"# HELP jobs_done Jobs\nthat ended
# TYPE jobs_done counter
jobs_done{queue="a"} 1
jobs_done{queue="b\"\n"} 2

# TYPE level gauge
level 0.5

# TYPE wait histogram
wait_bucket{le="1e-08"} 0
wait_bucket{le="0.0001"} 0
wait_bucket{le="1"} 2
wait_bucket{le="2.5e+06"} 2
wait_bucket{le="+Inf"} 3
wait_sum 10000002
wait_count 3

"#;
    assert_eq!(registry.render(), expected);
}

#[test]
fn names_are_made_valid_and_different_label_values_stay_different() {
    let registry = MetricsRegistry::new();
    with_local_recorder(&registry, || {
        describe_gauge!("1é:b2", r#"a "b" \"#);
        for value in [r"\", r"\\", r#"\""#] {
            gauge!("1é:b2", "0a:1" => "first", "z" => "", "0a:1" => value).set(1);
        }
    });
    let expected = r#"# HELP __:b2 a "b" \\
# TYPE __:b2 gauge
__:b2{_a_1="\\",z=""} 1
__:b2{_a_1="\\\"",z=""} 1
__:b2{_a_1="\\\\",z=""} 1

"#;
    assert_eq!(registry.render(), expected);
}

#[test]
fn a_removed_series_leaves_the_others_and_starts_again_from_zero() {
    let registry = MetricsRegistry::new();
    with_local_recorder(&registry, || {
        for name in ["a", "b"] {
            counter!("runs", "kind" => "x", "name" => name, "zone" => "z").increment(5);
            gauge!("size", "name" => name).set(1);
            histogram!("time", "name" => name).record(1);
        }
        assert!(!registry.remove("runs", &[("name", "a")]));
        assert!(registry.remove("runs", &[("zone", "z"), ("name", "a"), ("kind", "x")]));
        assert!(
            registry.remove("size", &[("name", "a")]) && registry.remove("time", &[("name", "a")])
        );
        assert!(
            !registry.render().contains("\"a\"")
                && registry.render().contains("size{name=\"b\"} 1")
        );

        registry.remove_if(|key| key.labels().any(|label| label.value() == "b"));
        assert_eq!(registry.render(), "");
        counter!("runs", "kind" => "x", "name" => "a", "zone" => "z").increment(1);
        assert!(registry.render().ends_with("} 1\n\n"));
    });
}

#[test]
fn buckets_that_cannot_work_or_come_too_late_are_refused() {
    let registry = MetricsRegistry::new();
    for bounds in [&[2.0, 1.0][..], &[1.0, 1.0], &[f64::NAN], &[1.0, f64::INFINITY]] {
        assert!(registry.set_buckets("a", bounds).unwrap_err().to_string().contains("ascending"));
    }
    assert_eq!([(); 2].map(|()| registry.set_buckets("a", &[1.0])), [Ok(()), Ok(())]);
    with_local_recorder(&registry, || histogram!("b").record(1));
    assert!(registry.set_buckets("b", &[1.0]).unwrap_err().to_string().contains("first used"));
}

#[test]
fn thousands_of_series_are_recorded_and_removed_from_several_threads() {
    let registry = MetricsRegistry::new();
    let work = |thread: usize| {
        for name in (0..2000).map(|n| format!("{thread}-{n}")) {
            gauge!("object", "name" => name.clone()).set(1);
            histogram!("shared").record(1);
            assert!(name.ends_with('0') || registry.remove("object", &[("name", &name)]));
        }
    };
    std::thread::scope(|scope| {
        for thread in 0..4 {
            let registry = &registry;
            scope.spawn(move || with_local_recorder(registry, || work(thread)));
        }
    });
    let page = registry.render();
    assert_eq!(page.matches("object{").count(), 800);
    assert!(page.contains("shared_sum 8000\nshared_count 8000\n"));
}

#[cfg(all(feature = "process-metrics", target_os = "linux"))]
#[test]
fn the_installed_registry_reports_on_the_process_unless_the_program_does() {
    let registry = MetricsRegistry::global();
    assert_eq!([registry.install(), registry.install()], [Ok(()), Ok(())]);
    assert_eq!(MetricsRegistry::new().install(), Err(Error::ForeignRecorder));
    gauge!("process_threads").set(-1);
    let page = registry.render();
    let values = |name: &str| {
        let lines = page.lines().filter_map(|line| line.strip_prefix(&format!("process_{name} ")));
        Vec::from_iter(lines.map(|value| value.parse::<f64>().unwrap()))
    };
    assert_eq!(values("threads"), [-1.0]);
    assert!(values("open_fds") >= vec![3.0] && values("open_fds") < values("max_fds"));
    let resident = values("resident_memory_bytes");
    assert!(resident > vec![1e5] && resident < values("virtual_memory_bytes"));
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    assert!((values("start_time_seconds")[0] - now).abs() < 3600.0);
    assert!(page.contains("# TYPE process_cpu_seconds_total counter\nprocess_cpu_seconds_total "));
}

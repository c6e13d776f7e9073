use k8s_openapi::api::core::v1::{ConfigMap, Secret, Service};
use kubeloop::{
    exporter::{MetricsRegistry, metrics},
    manager::Caching,
    prelude::*,
};
use kubeloop_envtest::proxy::{Cut, Failure, Fault, Select};

use super::{Rig, Running, Seen, any_port, get};
use crate::support::eventually;

/// Whether `page` has a sample that begins like `name` and has every one of `parts`.
fn has(page: &str, name: &str, parts: &[&str]) -> bool {
    page.lines().any(|line| line.starts_with(name) && parts.iter().all(|part| line.contains(part)))
}

#[tokio::test(flavor = "multi_thread")]
async fn metrics_have_controller_runtimes_names_and_follow_the_watches() {
    let (rig, seen) = (Rig::new().await, Seen::default());
    let namespace = rig.env.namespace.clone();
    let manager = rig
        .builder()
        .metrics_addr(any_port())
        .leader_election("metered")
        .elector(|it| it.namespace(namespace).lease_duration(secs(600)).renew_deadline(secs(300)))
        .workers(7)
        .workers_for(KindOf::<Secret>::new().gvk().clone(), 5)
        .build()
        .unwrap();
    assert_eq!(manager.probe_addr(), None);
    let maps = manager.controller::<ConfigMap>().name("metered").reconcile(seen.recorder());
    let secrets = |name| manager.controller::<Secret>().name(name).reconcile(seen.recorder());
    for controller in [maps, secrets("by-kind"), secrets("by-itself").workers(3)] {
        manager.add(controller).unwrap();
    }
    let services = |view: &Manager| view.controller::<Service>().reconcile(seen.recorder());
    manager.engine().start("guest", Caching::Private, services).unwrap();
    rig.env.put_config_map("hidden-name", "hidden-value").await;
    MetricsRegistry::global().set_buckets("own_seconds", &[60.0]).unwrap();
    metrics::histogram!("own_seconds", "object" => "a").record(30);
    let running = Running::new(&manager);
    let page = async || get(manager.metrics_addr(), "/metrics").await.1;
    let until = async |name: &str, parts: &[&str]| {
        eventually(&format!("{name} {parts:?}"), async || has(&page().await, name, parts)).await;
    };

    let (ours, maps) = (r#"controller="metered""#, r#"kind="v1 ConfigMap""#);
    let watched = format!(r#"watched_namespace="{}""#, rig.env.namespace);
    let workers = "controller_runtime_max_concurrent_reconciles";
    for (name, parts) in [
        ("controller_runtime_reconcile_total", &[ours, r#"result="success""#, "} 1"][..]),
        ("controller_runtime_reconcile_errors_total", &[ours, "} 0"]),
        ("controller_runtime_reconcile_time_seconds_bucket", &[ours, r#"le="1.75""#]),
        ("workqueue_adds_total", &[ours, r#"name="metered""#, "} 1"]),
        ("workqueue_queue_duration_seconds_bucket", &[ours, r#"le="1000""#]),
        ("workqueue_work_duration_seconds_bucket", &[ours, r#"le="1e-08""#]),
        ("workqueue_work_duration_seconds_bucket", &[ours, r#"le="9.999999999999999e-05""#]),
        (workers, &[ours, "} 7"]),
        (workers, &["by-kind", "} 5"]),
        (workers, &["by-itself", "} 3"]),
        ("leader_election_master_status", &[r#"name="metered""#, "} 1"]),
        ("rest_client_requests_total", &[r#"code="201""#, r#"method="POST""#]),
        ("process_resident_memory_bytes", &[]),
        ("own_seconds_bucket", &[r#"object="a""#, r#"le="60""#, "} 1"]),
        ("kubeloop_store_objects", &[maps, r#"cache="shared""#, "} 1"]),
        ("kubeloop_store_backlog", &[maps, "} 0"]),
        ("kubeloop_watch_healthy", &[maps, &watched, "} 1"]),
        ("kubeloop_watch_synced", &[r#"cache="private/guest""#, "v1 Service", "} 1"]),
    ] {
        until(name, parts).await;
    }
    assert!(MetricsRegistry::global().remove("own_seconds", &[("object", "a")]));
    assert!(!page().await.contains("hidden") && !page().await.contains("own_seconds"));
    assert_eq!(get(manager.metrics_addr(), "/healthz").await.0, 404);

    until("workqueue_depth", &[r#"controller="guest""#]).await;
    let whole = page().await;
    for line in ["# HELP workqueue_depth ", "# TYPE workqueue_depth "] {
        assert_eq!(whole.matches(line).count(), 1, "{line}");
    }
    manager.engine().stop("guest").await;
    assert!(!page().await.contains("guest"));
    let select = Select::all().resource("configmaps");
    let _rule = rig.proxy.inject(&select, Fault::fail(Failure::new(500)));
    rig.proxy.cut_watches(&select, Cut::Abrupt);
    until("kubeloop_watch_healthy", &[maps, "} 0"]).await;
    running.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn each_informer_of_a_kind_has_series_of_its_own() {
    let rig = Rig::new().await;
    rig.env.put_config_map("a", "1").await;
    let manager = rig.builder().metrics_addr(any_port()).build().unwrap();
    let maps = manager.controller::<ConfigMap>().name("whole");
    manager.add(maps.reconcile(Seen::default().recorder())).unwrap();
    let parent = manager.controller::<Secret>().name("parent").manages::<ConfigMap>();
    manager.add(parent.reconcile_with(async |_, _| Ok(Action::done()))).unwrap();
    let running = Running::new(&manager);
    eventually("both series", async || {
        let page = get(manager.metrics_addr(), "/metrics").await.1;
        let has = |parts| has(&page, "kubeloop_store_objects", parts);
        has(&["v1 ConfigMap", "} 1"])
            && has(&["v1 ConfigMap", r#"variant="children of test.parent""#, "} 0"])
    })
    .await;
    running.stop().await;
}

fn secs(seconds: u64) -> std::time::Duration {
    std::time::Duration::from_secs(seconds)
}

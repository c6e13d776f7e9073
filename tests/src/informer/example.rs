//! The `watch` example, driven from outside.

use k8s_openapi::api::core::v1::ConfigMap;
use kubeloop::prelude::ResourceExt;
use kubeloop_envtest::proxy::Select;
use serde_json::json;

use crate::support::{Env, Example, WidgetKind, eventually_eq, shared_plane};

#[tokio::test]
async fn prints_each_change_and_synced_once() {
    let (env, proxy) = (Env::new().await, shared_plane().proxy().unwrap());
    let key = format!("{}/a", env.namespace);
    let line = |event: &str, map: ConfigMap| {
        let version = map.resource_version();
        json!({"event": event, "key": key, "uid": map.uid(), "resourceVersion": version})
    };
    let first = env.put_config_map("a", "1").await;
    let args = ["v1", "ConfigMap", "--namespace", &env.namespace, "--selector", "!absent"];
    let mut watch = Example::start("watch", proxy.kubeconfig(), &args);
    assert_eq!(watch.next().await, line("add", first.clone()));
    assert_eq!(watch.next().await, json!({"event": "synced"}));
    let second = env.put_config_map("a", "2").await;
    assert_eq!(watch.next().await, line("update", second));

    eventually_eq("open watches", 1, async || proxy.open_watches(&Select::all())).await;
    let held = proxy.hold_events(&Select::watches());
    env.api::<ConfigMap>().delete("a", &Default::default()).await.unwrap();
    proxy.force_relist(&Select::watches());
    drop(held);
    let deleted =
        json!({"event": "delete", "key": key, "uid": first.uid(), "finalStateUnknown": true});
    assert_eq!(watch.next().await, deleted);
    watch.terminate().await;
    assert_eq!(watch.next_line().await, None);
}

#[tokio::test]
async fn says_that_a_kind_is_not_served_and_keeps_trying() {
    let (env, kind) = (Env::new().await, WidgetKind::fresh());
    let args = [&format!("{}/v1", kind.group), "Widget"];
    let mut watch = Example::start("watch", shared_plane().kubeconfig(), &args);
    watch.logged(&kind.group).await;
    kind.install(shared_plane()).await;
    kind.put(&env, "a", 1).await;
    watch.until(json!({"event": "add", "key": format!("{}/a", env.namespace)})).await;
    watch.terminate().await;
}

#[tokio::test]
async fn refuses_a_malformed_selector() {
    let args = ["v1", "ConfigMap", "--selector", "app in web"];
    let mut watch = Example::start("watch", shared_plane().kubeconfig(), &args);
    assert!(!watch.exited().await.success());
    watch.logged("app in web").await;
}

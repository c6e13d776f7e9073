//! The watch behind a namespace selector.

use k8s_openapi::api::core::v1::ConfigMap;
use kubeloop_cache::Config;
use kubeloop_informer::Settings;

use super::*;

#[tokio::test(start_paused = true)]
async fn the_selector_watches_with_the_settings_of_the_cache() {
    let queries = Arc::<Mutex<Vec<String>>>::default();
    let seen = queries.clone();
    let service = tower::service_fn(move |request: Request<Body>| {
        let kind = |name, kind, namespaced| json!({ "name": name, "kind": kind, "namespaced": namespaced, "verbs": ["list", "watch"] });
        let kinds = [kind("configmaps", "ConfigMap", true), kind("namespaces", "Namespace", false)];
        let (status, body) = match request.uri().path() {
            "/api" => (200, json!({ "kind": "APIVersions", "versions": ["v1"] })),
            "/apis" => (200, json!({ "kind": "APIGroupList", "groups": [] })),
            "/api/v1" => (200, json!({ "resources": kinds })),
            _ => {
                seen.lock().push(request.uri().to_string());
                (500, json!({}))
            }
        };
        let body = Body::from(body.to_string().into_bytes());
        std::future::ready(Response::builder().status(status).body(body))
    });
    let settings = Settings::default().streaming_lists(false).page_size(7);
    let manager = Manager::builder("test", kube_client::Client::new(service, "default"))
        .cache(|cache| cache.defaults(Config::new().settings(settings)))
        .namespace_selector("team=shop".parse().unwrap());
    let manager = manager.build().unwrap();
    let controller = manager.controller::<ConfigMap>().reconcile(async |_, _| Ok(Action::done()));
    manager.add(controller).unwrap();
    run_for(&manager, 5).await.unwrap().unwrap();

    let first = queries.lock().remove(0);
    assert!(first.starts_with("/api/v1/namespaces?") && first.contains("limit=7"), "{first}");
}

use super::*;
use crate::Discovery;
use parking_lot::Mutex;
use serde_json::{Value, json};
use std::sync::Arc;
use tokio::time::{Instant, advance};

/// Serves the group `x.io`, with a healthy `v1` and a broken `v2`.
#[derive(Default)]
struct Server {
    legacy: bool,
    plural: Option<&'static str>,
    down: bool,
    refreshes: usize,
}

impl Server {
    fn start(self) -> (Discovery, Arc<Mutex<Self>>) {
        let server = Arc::new(Mutex::new(self));
        let shared = server.clone();
        let client = scripted(move |request| match shared.lock().answer(request.uri().path()) {
            Some(document) => reply(200, &document.to_string()),
            None => reply(503, "service unavailable\n"),
        });
        (Discovery::new(client), server)
    }

    fn answer(&mut self, path: &str) -> Option<Value> {
        self.refreshes += usize::from(path == "/api");
        let legacy = self.plural.iter().flat_map(|plural| {
            [format!("{plural}/status"), plural.to_string()]
                .map(|name| json!({"name": name, "kind": "Mouse", "namespaced": true}))
        });
        let aggregated = self.plural.map(|plural| {
            json!([{"resource": plural, "scope": "Namespaced", "responseKind": {"kind": "Mouse"}}])
        });
        Some(match (path, self.legacy) {
            _ if self.down => return None,
            ("/api", false) => json!({"items": []}),
            ("/apis", false) => json!({"items": [{"metadata": {"name": "x.io"}, "versions": [
                {"version": "v1", "resources": aggregated}, {"version": "v2", "freshness": "Stale"},
            ]}]}),
            ("/api", true) => json!({"versions": []}),
            ("/apis", true) => json!({"groups": [
                {"name": "x.io", "versions": [{"version": "v1"}, {"version": "v2"}]},
            ]}),
            ("/apis/x.io/v1", true) => json!({"resources": legacy.collect::<Vec<_>>()}),
            _ => return None,
        })
    }
}

fn mouse(version: &str) -> GroupVersionKind {
    GroupVersionKind::gvk("x.io", version, "Mouse")
}

#[tokio::test(start_paused = true)]
async fn a_new_kind_is_found_and_a_broken_version_is_unknown() {
    for legacy in [false, true] {
        let (discovery, server) = Server { legacy, ..Server::default() }.start();
        assert!(discovery.resolve(&mouse("v1")).await.unwrap_err().is_not_served());

        server.lock().plural = Some("mice");
        let resource = discovery.resolve(&mouse("v1")).await.unwrap();
        assert_eq!(resource, ResourceInfo::namespaced(mouse("v1"), "mice"));
        assert!(!discovery.resolve(&mouse("v2")).await.unwrap_err().is_not_served());
        assert!(discovery.resolve(&mouse("v3")).await.unwrap_err().is_not_served());

        let served = discovery.served().await.unwrap();
        assert_eq!(served.resources(), [resource]);
        assert_eq!(served.unknown().map(|(name, _)| name).collect::<Vec<_>>(), ["x.io/v2"]);
    }
}

#[tokio::test(start_paused = true)]
async fn misses_share_refreshes_and_are_paced() {
    let (discovery, server) = Server::default().start();
    let (kind, start) = (mouse("v1"), Instant::now());
    futures::future::join_all((0..100).map(|_| discovery.resolve(&kind))).await;
    assert_eq!(server.lock().refreshes, 2, "the one in flight, and one for those who came later");
    for _ in 0..3 {
        discovery.resolve(&kind).await.unwrap_err();
    }
    assert_eq!((server.lock().refreshes, start.elapsed().as_millis()), (5, 1000));
}

#[tokio::test(start_paused = true)]
async fn an_answer_lasts_until_it_is_old_or_invalidated_and_outlives_an_outage() {
    let (discovery, server) = Server { plural: Some("mice"), ..Server::default() }.start();
    let plural = async || discovery.resolve(&mouse("v1")).await.map(|r| r.plural().to_owned());
    assert_eq!(plural().await.unwrap(), "mice");

    server.lock().plural = Some("mouses");
    assert_eq!(plural().await.unwrap(), "mice");
    advance(10 * MINUTE).await;
    assert_eq!(plural().await.unwrap(), "mouses");

    server.lock().plural = Some("meece");
    discovery.invalidate(&mouse("v1"));
    assert_eq!(plural().await.unwrap(), "meece");

    server.lock().down = true;
    advance(10 * MINUTE).await;
    assert_eq!(plural().await.unwrap(), "meece");
    discovery.invalidate(&mouse("v1"));
    assert_eq!(plural().await.unwrap_err().code(), Some(503));
}

#[tokio::test(start_paused = true)]
async fn revalidation_asks_again_only_for_an_old_answer_about_a_kind_that_can_change() {
    let (discovery, server) = Server { plural: Some("mice"), ..Server::default() }.start();
    let mice = discovery.resolve(&mouse("v1")).await.unwrap();
    let plural = async |max_age| discovery.revalidate(&mice, max_age).await.unwrap();
    server.lock().plural = Some("mouses");
    assert_eq!(plural(MINUTE).await.plural(), "mice");
    assert_eq!(plural(Duration::ZERO).await.plural(), "mouses");

    server.lock().down = true;
    advance(MINUTE).await;
    for _ in 0..3 {
        assert_eq!(plural(MINUTE).await.plural(), "mouses");
    }
    discovery.revalidate(&config_maps(), Duration::ZERO).await.unwrap();
    assert_eq!(server.lock().refreshes, 3);
}

#[tokio::test(start_paused = true)]
async fn of_several_resources_of_a_kind_the_one_that_stores_objects_is_chosen() {
    let stored = json!(["create", "delete", "get", "list", "patch", "update", "watch"]);
    for rival in [json!(["create"]), json!(["get", "list"]), stored.clone()] {
        for (legacy, reversed) in [(false, false), (false, true), (true, false), (true, true)] {
            let mut all = [("processedtemplates", &rival), ("templates", &stored)].map(|it| {
                json!({
                    "name": it.0, "kind": "Template", "namespaced": true, "verbs": it.1,
                    "resource": it.0, "responseKind": {"kind": "Template"}, "scope": "Namespaced",
                })
            });
            if reversed {
                all.reverse();
            }
            let version = json!({"version": "v1", "resources": all});
            let group =
                json!({"name": "x.io", "metadata": {"name": "x.io"}, "versions": [version]});
            let root = json!({ if legacy { "groups" } else { "items" }: [group] });
            let client = scripted(move |request| match request.uri().path() {
                "/api" => reply(200, r#"{"versions": []}"#),
                "/apis" => reply(200, &root.to_string()),
                _ => reply(200, &version.to_string()),
            });
            let kind = GroupVersionKind::gvk("x.io", "v1", "Template");
            assert_eq!(Discovery::new(client).resolve(&kind).await.unwrap().plural(), "templates");
        }
    }
}

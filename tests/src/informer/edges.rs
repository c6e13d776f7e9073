//! Kinds that change under an informer, and servers that list in unusual ways.

use k8s_openapi::api::core::v1::ConfigMap;
use kube_core::DynamicObject;
use kubeloop::{core::KindOf, informer::Packing};
use kubeloop_envtest::proxy::{Fault, Select, Verb};
use serde_json::json;

use super::*;
use crate::support::*;

fn widgets(
    client: kube_client::Client,
    kind: &WidgetKind,
    settings: Settings,
) -> Informer<DynamicObject> {
    Informer::builder_for(client, KindOf::dynamic(kind.gvk())).settings(settings).start().unwrap()
}

#[tokio::test]
async fn a_list_brings_in_a_new_default_though_no_version_changed() {
    let (env, proxy) = (Env::new().await, shared_plane().proxy().unwrap());
    let kind = WidgetKind::fresh();
    kind.install(shared_plane()).await;
    let version = kind.put(&env, "w", 1).await.metadata.resource_version;
    let mut all = Vec::new();
    for packing in [Packing::Always, Packing::Never] {
        let informer = widgets(proxy.client(), &kind, quick().packing(packing));
        let mut events = Events::of(&informer);
        assert_eq!(events.initial().await, ["w"]);
        all.push((informer, events));
    }

    kind.install_with(|spec| {
        let fields = &mut spec["versions"][0]["schema"]["openAPIV3Schema"]["properties"];
        fields["spec"]["properties"]["reference"]["default"] = "new".into();
    })
    .await;
    let served = async || kind.api(&env).get("w").await.unwrap().data["spec"]["reference"].clone();
    eventually_eq("the default", "new", served).await;
    proxy.force_relist(&Select::watches());
    for (_, events) in &mut all {
        let widget = events.expect("update w").await.latest().clone();
        assert_eq!(widget.data["spec"]["reference"], "new");
        assert_eq!(widget.metadata.resource_version, version);
    }

    // A list that brings nothing new announces nothing.
    let lists = Vec::from_iter(all.iter().map(|(informer, _)| informer.status().lists()));
    for ((informer, _), before) in all.iter().zip(lists) {
        eventually("another list", async || {
            proxy.force_relist(&Select::watches());
            informer.status().lists() > before
        })
        .await;
    }
    kind.put(&env, "next", 1).await;
    for (_, events) in &mut all {
        events.expect("add next").await;
    }
}

#[tokio::test]
async fn a_later_list_is_paged_like_the_first() {
    let (env, proxy) = (Env::new().await, shared_plane().proxy().unwrap());
    for name in ["a", "b", "c", "d", "e"] {
        env.put_config_map(name, "1").await;
    }
    let builder = Informer::<ConfigMap>::builder(proxy.client()).namespace(&env.namespace);
    let informer = builder.settings(quick().streaming_lists(false).page_size(2)).start().unwrap();
    eventually_eq("the watch", 1, async || proxy.open_watches(&Select::watches())).await;
    proxy.clear_requests();
    proxy.force_relist(&Select::watches());
    eventually_eq("the lists", 2, async || informer.status().lists()).await;

    let mut pages = proxy.requests(&Select::verb(Verb::List));
    assert_eq!(pages[0].query("resourceVersionMatch").unwrap(), "NotOlderThan");
    assert_eq!(pages[0].query("limit").unwrap(), "2");
    // The server refuses that if its cache has not reached the version.
    pages.retain(|page| page.status().is_some_and(|status| status.is_success()));
    assert_eq!(Vec::from_iter(pages.iter().map(|it| it.query("limit"))), vec![Some("2".into()); 3]);
    assert_eq!(informer.store().len(), 5);
}

#[tokio::test]
async fn a_kind_whose_lists_have_no_version_is_watched() {
    let (env, proxy) = (Env::new().await, shared_plane().proxy().unwrap());
    let list = json!({ "metadata": {}, "items": [env.put_config_map("a", "1").await] });
    let list = Fault::respond(http::Response::new(list.to_string()));
    let _rule = proxy.inject(&Select::verb(Verb::List), list);
    let builder = Informer::<ConfigMap>::builder(proxy.client()).namespace(&env.namespace);
    let informer =
        builder.settings(quick().streaming_lists(false).protobuf(false)).start().unwrap();
    let mut events = Events::of(&informer);
    assert_eq!(events.initial().await, ["a"]);

    env.put_config_map("b", "1").await;
    events.expect("add b").await;
    env.api::<ConfigMap>().delete("b", &Default::default()).await.unwrap();
    events.expect("delete b").await;
    assert_eq!(informer.status().applied_version(), None);
}

#[tokio::test]
async fn an_informer_learns_that_its_kind_has_another_scope_without_any_404() {
    let (proxy, kind) = (shared_plane().proxy().unwrap(), WidgetKind::fresh());
    kind.install(shared_plane()).await;
    let informer = widgets(proxy.client(), &kind, quick());
    eventually_eq("the watch", 1, async || proxy.open_watches(&Select::watches())).await;

    proxy.refuse_connections().await.unwrap();
    kind.uninstall(shared_plane()).await;
    kind.install_with(|spec| spec["scope"] = "Cluster".into()).await;
    proxy.accept_connections().await.unwrap();
    let is_namespaced = async || informer.status().resource().unwrap().is_namespaced();
    eventually_eq("the scope", false, is_namespaced).await;
}

#[tokio::test]
async fn a_warning_about_a_watch_is_logged_once_in_any_script_and_requests_name_the_program() {
    let (env, proxy) = (Env::new().await, shared_plane().proxy().unwrap());
    let kind = WidgetKind::fresh();
    kind.install_with(|spec| {
        spec["versions"][0]["deprecated"] = true.into();
        spec["versions"][0]["deprecationWarning"] = "v1 läuft aus".into();
    })
    .await;
    let args = [&format!("{}/v1", kind.group), "Widget"];
    let mut watch = Example::start("watch", proxy.kubeconfig(), &args);
    watch.until(json!({ "event": "synced" })).await;
    kind.put(&env, "w", 1).await;
    watch.until(json!({ "event": "add" })).await;
    watch.logged("v1 läuft aus").await;
    watch.terminate().await;
    assert_eq!(watch.log().matches("läuft").count(), 1);

    for request in proxy.requests(&Select::all()) {
        let agent = request.headers()["user-agent"].to_str().unwrap();
        assert!(agent.starts_with("watch (") && agent.contains(") kubeloop/"), "{agent}");
    }
}

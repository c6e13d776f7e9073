//! Trouble that must show in the log.

use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret, Service, ServiceAccount};
use kubeloop::{
    cache::Config,
    informer::{Scope, Transform},
    prelude::*,
};

use super::{Rig, Running, Seen, any_port, get};
use crate::support::{Env, Log, Widget, WidgetKind, config_map, eventually};

#[tokio::test]
async fn a_field_that_another_manager_owns_is_an_error_at_once_from_either_client() {
    let (rig, (log, _guard)) = (Rig::new().await, Log::capture());
    for name in ["ours", "raw"] {
        rig.env.put_config_map(name, "theirs").await;
    }
    let manager = rig.builder().build().unwrap();
    let client = manager.client().with_field_manager("rival").unwrap().without_force();
    let api = rig.env.api::<ConfigMap>();
    let controller = manager.controller::<ConfigMap>().reconcile_key(move |key, cx| {
        let (client, api) = (client.clone(), api.clone());
        async move {
            let mut mine = config_map(key.name(), "mine");
            mine.metadata.namespace = key.namespace().map(Into::into);
            match (cx.attempt(), key.name()) {
                (1, "ours") => drop(client.apply(&mine).await?),
                (1, name) => {
                    let params = kube_client::api::PatchParams::apply("rival");
                    api.patch(name, &params, &kube_client::api::Patch::Apply(mine)).await?;
                }
                _ => {}
            }
            Ok(Action::done())
        }
    });
    manager.add(controller).unwrap();
    let running = Running::new(&manager);
    for name in ["/ours", "/raw"] {
        eventually("the error", async || log.lines_with(&["ERROR", name, ".data.value"]) == 1)
            .await;
    }
    running.stop().await;
}

#[tokio::test]
async fn each_dependency_that_a_watch_cannot_see_is_warned_of_once_and_counted() {
    let (rig, seen, widgets) = (Rig::new().await, Seen::default(), WidgetKind::shared().await);
    let (elsewhere, (log, _guard)) = (Env::new().await, Log::capture());
    let (here, there) = (rig.env.namespace.clone(), elsewhere.namespace.clone());
    rig.env.put_config_map("unlabelled", "1").await;
    let labelled = Config::new().scope(Scope::new().labels("ours=yes".parse().unwrap()));
    let account = serde_json::json!({"metadata": {"name": "unwanted"}});
    let account: ServiceAccount = serde_json::from_value(account).unwrap();
    rig.env.api().create(&Default::default(), &account).await.unwrap();
    let only_wanted =
        Transform::object(|it: &mut ServiceAccount| assert_eq!(it.name_any(), "wanted"));
    let named = Scope::new().fields("metadata.name=wanted".parse().unwrap()).transform(only_wanted);
    let named = Config::new().scope(named);
    let builder = rig.builder().metrics_addr(any_port()).cache(|cache| {
        let cache = cache.kind::<ServiceAccount>(named);
        cache.kind::<ConfigMap>(labelled).kind::<Service>(Config::new().namespace(&there))
    });
    let manager = builder.build().unwrap();
    let sibling = |name| move |it: &Widget| vec![ObjectKey::of(it).sibling(name)];
    let outside = ObjectKey::namespaced(&there, "token");
    let blind = |name: &str| {
        let outside = outside.clone();
        manager
            .controller::<Widget>()
            .name(name)
            .references::<Secret>(move |_| vec![outside.clone()])
            .references::<ConfigMap>(sibling("unlabelled"))
            .references::<ServiceAccount>(sibling("unwanted"))
            .references::<Namespace>(sibling("default"))
            .owns::<Service>()
    };
    let by_object = blind("blind-object").reconcile(seen.recorder());
    let by_key = blind("blind-key").reconcile_key(async |_, _| Ok(Action::done()));
    let sighted = manager
        .controller::<Widget>()
        .name("sighted")
        .references::<Secret>(sibling("absent"))
        .references::<ConfigMap>(sibling("absent"))
        .references::<Namespace>(|_| vec![ObjectKey::cluster("default")])
        .owns::<Secret>()
        .reconcile(async |_, _| Ok(Action::done()));
    for controller in [by_object, by_key] {
        controller.handle().enqueue(outside.clone());
        manager.add(controller).unwrap();
    }
    manager.add(sighted).unwrap();
    let running = Running::new(&manager);

    let warnings = [
        ["v1 Secret", &here],
        ["v1 ConfigMap", "ours=yes"],
        ["v1 Namespace", "cluster-scoped"],
        ["v1 ServiceAccount", "metadata.name=wanted"],
        ["v1 Service", &there],
        ["v1 Widget", &here],
    ];
    for size in 1..4 {
        widgets.put(&rig.env, "primary", size).await;
        seen.until("primary").await;
        for name in ["blind-object", "blind-key"] {
            for [kind, scope] in warnings {
                let count = || log.lines_with(&["WARN", name, kind, scope]);
                eventually(&format!("{name}'s warning of {kind}"), async || count() > 0).await;
                assert_eq!(count(), 1, "{name}, {kind}");
            }
        }
    }
    assert_eq!(log.lines_with(&["sighted"]), 0);
    let page = get(manager.metrics_addr(), "/metrics").await.1;
    let series = r#"kubeloop_unwatched_dependencies_total{controller="blind-object",kind="v1 Secret",reason="namespace"} 3"#;
    assert!(page.contains(series), "{page}");
    running.stop().await;
}

#[tokio::test]
async fn a_child_that_lacks_the_caches_labels_is_warned_of_once() {
    let (rig, (log, _guard)) = (Rig::new().await, Log::capture());
    let labelled = Config::new().scope(Scope::new().labels("ours=yes".parse().unwrap()));
    let manager = rig.builder().cache(|cache| cache.kind::<ConfigMap>(labelled)).build().unwrap();
    let _watch = manager.cache().informer(&KindOf::<ConfigMap>::new()).await.unwrap();
    let owner = rig.env.put_config_map("owner", "1").await;
    for (name, label, is_child, warnings) in
        [("a", "yes", true, 0), ("b", "no", false, 0), ("c", "no", true, 1), ("d", "no", true, 1)]
    {
        let mut map = config_map(name, "1");
        map.metadata.namespace = owner.namespace();
        map.labels_mut().insert("ours".into(), label.into());
        if is_child {
            map.set_controller(&owner).unwrap();
        }
        manager.client().apply(&map).await.unwrap();
        assert_eq!(log.lines_with(&["WARN", "v1 ConfigMap", "ours=yes"]), warnings, "{name}");
    }
}

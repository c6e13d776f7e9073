//! Lists, watches, errors and discovery, in both formats.

use crate::support::{
    Env, PATIENCE, Widget, WidgetKind, eventually, eventually_some, shared_plane, unique,
};
use k8s_openapi::api::core::v1::ConfigMap;
use kube_client::Client;
use kube_core::{GroupVersionKind, PartialObjectMeta};
use kubeloop_core::ResourceInfo;
use kubeloop_wire::{
    Discovery, Error, Format, List, ListOptions, Query, RawObject, WatchEvent, WatchStart, path,
    send,
};
use std::time::Duration;

fn config_maps() -> ResourceInfo {
    ResourceInfo::namespaced(GroupVersionKind::gvk("", "v1", "ConfigMap"), "configmaps")
}

/// The test's ConfigMaps: whole and metadata-only, in each format.
fn every_form(env: &Env) -> impl Iterator<Item = (Query, Format)> {
    let query = Query::new(config_maps()).namespace(Some(&env.namespace));
    [query.clone(), query.metadata_only(true)].into_iter().flat_map(|query| {
        [(query.clone(), Format::Protobuf), (query.protobuf(false), Format::Json)]
    })
}

async fn read(
    client: &Client,
    query: &Query,
    options: ListOptions,
) -> Result<(Vec<RawObject>, List), Error> {
    let mut list = query.list(client, options).await?;
    let mut objects = Vec::new();
    while let Some(object) = list.next().await? {
        objects.push(object);
    }
    Ok((objects, list))
}

fn names(objects: &[RawObject]) -> Vec<&str> {
    objects.iter().map(|object| object.summary().key().name()).collect()
}

#[tokio::test]
async fn a_list_comes_in_pages_and_honours_selectors() {
    let env = Env::new().await;
    for name in ["a", "b", "c"] {
        env.put_config_map(name, "1").await;
    }
    for (query, format) in every_form(&env) {
        let page = ListOptions::default().limit(2);
        let (first, list) = read(&env.client, &query, page.clone()).await.unwrap();
        assert_eq!((names(&first), first[0].decoder().format()), (vec!["a", "b"], format));
        assert_eq!(first[0].decode::<ConfigMap>().unwrap().metadata.managed_fields, None);

        let page = page.continue_from(list.continue_token().unwrap());
        let (second, last) = read(&env.client, &query, page).await.unwrap();
        assert_eq!((names(&second), last.continue_token()), (vec!["c"], None));
        assert_eq!(last.resource_version().unwrap(), list.resource_version().unwrap());

        let query = query.fields("metadata.name!=b").labels("!absent");
        let (selected, _) = read(&env.client, &query, ListOptions::default()).await.unwrap();
        assert_eq!(names(&selected), ["a", "c"]);
    }
}

#[tokio::test]
async fn a_watch_reports_each_change_and_closes_cleanly() {
    let env = Env::new().await;
    let start = env.put_config_map("before", "0").await.metadata.resource_version.unwrap();
    env.put_config_map("a", "1").await;
    let changed = env.put_config_map("a", "2").await;
    env.api::<ConfigMap>().delete("a", &Default::default()).await.unwrap();

    let check = async |(query, format): (Query, Format)| {
        let after = WatchStart::After(start.as_str().into());
        let mut watch = query.watch(&env.client, after.clone(), PATIENCE).await.unwrap();
        let mut seen = Vec::new();
        while seen.len() < 3 {
            match watch.next().await.unwrap().unwrap() {
                WatchEvent::Bookmark { .. } => {}
                WatchEvent::Added(_) => seen.push("added"),
                WatchEvent::Deleted(_) => seen.push("deleted"),
                WatchEvent::Modified(object) => {
                    let metadata = object.decode::<ConfigMap>().unwrap().metadata;
                    assert_eq!(metadata.resource_version, changed.metadata.resource_version);
                    assert_eq!(object.decoder().format(), format);
                    seen.push("modified");
                }
            }
        }
        assert_eq!(seen, ["added", "modified", "deleted"]);

        // Shortly before it closes a watch, the server sends a bookmark if something has changed
        // outside the selection, and if it is not too busy.
        let query = query.fields("metadata.name=a");
        eventually("a bookmark", async || {
            let watch = query.watch(&env.client, after.clone(), Duration::from_secs(4));
            let (mut watch, mut bookmarked) = (watch.await.unwrap(), false);
            env.put_config_map("other", &unique("value")).await;
            while let Some(event) = watch.next().await.unwrap() {
                bookmarked |=
                    matches!(event, WatchEvent::Bookmark { initial_events_end: false, .. });
            }
            bookmarked
        })
        .await;
    };
    let patient = every_form(&env).map(|(query, format)| (query.idle_timeout(PATIENCE), format));
    futures::future::join_all(patient.map(check)).await;
}

#[tokio::test]
async fn a_streaming_list_marks_its_end_or_is_refused() {
    let env = Env::new().await;
    env.put_config_map("a", "1").await;
    let mut outcomes = Vec::new();
    for (query, _) in every_form(&env) {
        let outcome = async {
            let start = WatchStart::streaming_list(None);
            let mut watch = query.watch(&env.client, start, PATIENCE).await?;
            assert!(matches!(watch.next().await?, Some(WatchEvent::Added(_))));
            let end = watch.next().await?;
            assert!(matches!(end, Some(WatchEvent::Bookmark { initial_events_end: true, .. })));
            Ok::<_, Error>(())
        };
        outcomes.push(outcome.await.map_err(|error| error.code()));
    }
    // 422 comes from a server without the feature, and 500 from one whose etcd is too old.
    assert!(matches!(outcomes[0], Ok(()) | Err(Some(422 | 500))), "{outcomes:?}");
    assert!(outcomes.iter().all(|outcome| *outcome == outcomes[0]), "{outcomes:?}");
}

#[tokio::test]
async fn refusals_are_classified() {
    let env = Env::new().await;
    let stranger = shared_plane().add_user(&unique("stranger"), []).await.unwrap().client();
    let check = async |query: Query| {
        let future = ListOptions::default().not_older_than(&"999999999999".into());
        let error = query.list(&env.client, future).await.unwrap_err();
        assert!(error.is_too_large_resource_version() && error.retry_after().is_some(), "{error}");

        let error = query.list(&stranger, ListOptions::default()).await.unwrap_err();
        assert!(error.status().unwrap().is_forbidden());
        assert!(error.to_string().contains(r#"verb "list" on the resource "configmaps""#));
    };
    futures::future::join_all(every_form(&env).map(|(query, _)| check(query))).await;

    let get = async |resource: ResourceInfo| {
        let uri = path(&resource, Some(&env.namespace), Some("a?b#c d"), None).unwrap();
        let request = http::Request::get(uri).body(Vec::new()).unwrap();
        send(&env.client, request, PATIENCE).await.unwrap_err()
    };
    let no_object = get(config_maps()).await;
    assert_eq!(no_object.status().unwrap().details.as_ref().unwrap().name, "a?b#c d");
    assert!(!no_object.is_not_served());
    for gvk in [config_maps().gvk().clone(), WidgetKind::fresh().gvk()] {
        assert!(get(ResourceInfo::namespaced(gvk, "absents")).await.is_not_served());
    }
}

#[tokio::test]
async fn a_custom_resource_is_discovered_read_and_missed_again() {
    let (env, kind) = (Env::new().await, WidgetKind::fresh());
    let discovery = Discovery::new(env.client.clone());
    let error = discovery.resolve(&kind.gvk()).await.unwrap_err();
    assert!(error.is_not_served() && error.to_string().contains("CustomResourceDefinition"));

    kind.install(shared_plane()).await;
    let resource = discovery.resolve(&kind.gvk()).await.unwrap();
    assert!(
        resource.plural() == "widgets" && resource.is_namespaced() && resource.supports("watch")
    );
    kind.put(&env, "bad", -1).await;
    kind.put(&env, "good", 1).await;

    let whole = Query::new(resource).namespace(Some(&env.namespace));
    let listed = async || read(&env.client, &whole, ListOptions::default()).await.ok();
    let (objects, list) = eventually_some("the list", listed).await;
    assert!(list.resource_version().is_some());
    assert_eq!(objects[0].decode::<Widget>().unwrap_err().to_string(), "spec.size: expected u32");
    assert_eq!(objects[1].decode::<Widget>().unwrap().spec.size, 1);

    let partial = whole.clone().metadata_only(true);
    let (objects, _) = read(&env.client, &partial, ListOptions::default()).await.unwrap();
    assert_eq!(objects[0].decoder().format(), Format::Protobuf);
    assert_eq!(objects[0].decode::<PartialObjectMeta>().unwrap().types.unwrap().kind, "Widget");

    // This kind's history began when it was installed.
    for query in [&whole, &partial] {
        let watch = query.watch(&env.client, WatchStart::After("1".into()), PATIENCE).await;
        assert!(watch.unwrap().next().await.unwrap_err().is_expired());
    }

    kind.uninstall(shared_plane()).await;
    discovery.invalidate(&kind.gvk());
    assert!(discovery.resolve(&kind.gvk()).await.unwrap_err().is_not_served());
}

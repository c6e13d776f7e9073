//! The conformance suite, once for each kind of collection.

use std::convert::identity;

use k8s_openapi::api::core::v1::ConfigMap;
use kube_core::{DynamicObject, GroupVersionKind, ResourceExt};
use kubeloop_cache::{CacheExt, Config, InformerCache};
use kubeloop_collections::{Builder, Graph, StaticSet, StaticValue, Value, collection};
use kubeloop_core::{KindOf, ObjectKey};
use kubeloop_informer::Informer;
use kubeloop_pod_updater::PodUpdater;
use kubeloop_store::{Index, Store};

use super::conformance::{Backend, Rig};
use crate::support::Env;

type ConfigMaps = Store<ObjectKey, ConfigMap>;

fn text(config_map: &ConfigMap) -> String {
    config_map.data.as_ref().unwrap()["value"].clone()
}

/// Starts a collection outside a graph, and one in a graph.
fn builders() -> [Builder; 2] {
    [collection("derived"), Graph::new("graph").collection("derived")]
}

/// Checks what `derive` makes of `N` static sets, with each of the [`builders`].
async fn over_sets<const N: usize, V: Value>(
    text: fn(&V) -> String,
    derive: impl Fn(Builder, [ConfigMaps; N]) -> Store<ObjectKey, V>,
) {
    for builder in builders() {
        let sets = [(); N].map(|()| StaticSet::new("set"));
        let store = derive(builder, sets.each_ref().map(StaticSet::store));
        Rig { store, backend: Backend::Sets(sets.into()), key: identity, text }.check().await;
    }
}

/// Checks a store that follows the ConfigMaps of a fresh namespace.
async fn over_server<V: Value>(
    text: fn(&V) -> String,
    start: impl AsyncFnOnce(&Env) -> Store<ObjectKey, V>,
) {
    let env = Env::new().await;
    let store = start(&env).await;
    Rig { store, backend: Backend::Server(env), key: identity, text }.check().await;
}

fn informer(env: &Env) -> kubeloop_informer::Builder<ConfigMap> {
    Informer::builder(env.client.clone()).namespace(&env.namespace)
}

#[tokio::test(flavor = "multi_thread")]
async fn typed_informer() {
    over_server(text, async |env| informer(env).start().unwrap().store()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn filtered_informer() {
    over_server(text, async |env| {
        env.put_config_map("hidden", "1").await;
        informer(env).filter(|it| it.name_any() != "hidden").start().unwrap().store()
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn dynamic_informer() {
    let text = |object: &DynamicObject| object.data["data"]["value"].as_str().unwrap().to_owned();
    over_server(text, async |env| {
        let kind = KindOf::dynamic(GroupVersionKind::gvk("", "v1", "ConfigMap"));
        let builder = Informer::builder_for(env.client.clone(), kind);
        builder.namespace(&env.namespace).start().unwrap().store()
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn informer_from_a_cache() {
    let env = Env::new().await;
    let config = Config::new().namespace(&env.namespace);
    let cache = InformerCache::builder(env.client.clone()).defaults(config).build().unwrap();
    let store = cache.informer(&KindOf::<ConfigMap>::default()).await.unwrap().store();
    Rig { store, backend: Backend::Server(env), key: identity, text }.check().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn derived_from_an_informer() {
    over_server(String::clone, async |env| {
        let input = informer(env).start().unwrap().store();
        collection("derived").map(&input, |_, _, it| Some(text(it)))
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn static_set() {
    over_sets(text, |_, [set]| set).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn static_value() {
    let value = StaticValue::new("value", None);
    Rig { store: value.store(), backend: Backend::Value(value), key: drop, text }.check().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn singleton() {
    for builder in builders() {
        let value = StaticValue::new("value", None);
        let input = value.store();
        let store = builder.singleton(move |cx| cx.get(&input, &()).map(|it| text(&it)));
        Rig { store, backend: Backend::Value(value), key: drop, text: String::clone }.check().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn flat_singleton() {
    over_sets(String::clone, |new, [set]| new.flat_singleton(move |cx| cx.all(&set).project(text)))
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn map() {
    over_sets(String::clone, |new, [set]| new.map(&set, |_, _, it| Some(text(it)))).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn filter() {
    over_sets(text, |new, [set]| new.filter(&set, |_, _, _| true)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn flat_map() {
    over_sets(String::clone, |new, [set]| {
        new.flat_map(&set, |_, key, it| vec![(key.clone(), text(it))])
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn statuses() {
    over_sets(
        |status: &kubeloop_collections::Status<_, String>| status.status().clone(),
        |new, [set]| new.with_status(&set, |_, _, it| (Some(text(it)), Vec::<((), ())>::new())).0,
    )
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn outputs_beside_statuses() {
    over_sets(String::clone, |new, [set]| {
        new.with_status(&set, |_, key, it| (Some(()), vec![(key.clone(), text(it))])).1
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn join() {
    over_sets(text, |new, sets: [_; 2]| new.join(&sets)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn merge() {
    over_sets(String::clone, |new, sets: [_; 2]| new.merge(&sets, |_, all| Some(text(&all[0]))))
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn nested_merge() {
    over_sets(String::clone, |new, sets: [_; 2]| {
        let members = StaticSet::new("members");
        sets.into_iter().enumerate().for_each(|(at, set)| members.insert(at, set));
        new.nested_merge(&members.store(), Store::clone, |_, all| Some(text(&all[0])))
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn diamond_in_a_graph_over_an_informer() {
    over_server(String::clone, async |env| {
        let (graph, input) = (Graph::new("graph"), informer(env).start().unwrap().store());
        let texts = graph.collection("texts").map(&input, |_, _, it| Some(text(it)));
        graph.collection("derived").map(&input, move |cx, key, it| {
            let derived = cx.get(&texts, key).map(|text| text.to_string());
            Some(derived.filter(|derived| *derived == text(it)).unwrap_or("mixed".into()))
        })
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn groups() {
    over_sets(
        |group: &kubeloop_collections::Group<_, _>| group.iter().map(|it| text(&it.1)).collect(),
        |new, [set]| new.group_by(&set, &Index::new("key", |it: &ConfigMap| [ObjectKey::of(it)])),
    )
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn pod_updater() {
    over_sets(text, |_, [set]| PodUpdater::new(&set).start()).await;
}

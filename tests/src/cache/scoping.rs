//! Namespaces, selectors and transforms, set for all kinds, for one, and for one namespace.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
use kubeloop::{
    cache::{Builder, Config, Error, InformerCache},
    informer::{Packing, Scope, Settings, Transform},
    prelude::*,
};
use kubeloop_envtest::{Permission, proxy::Select};

use super::{key, names, put, value};
use crate::support::{Env, shared_plane, unique, within};

fn builder(env: &Env) -> Builder {
    InformerCache::builder(env.client.clone())
}

fn app(name: &str) -> Scope {
    Scope::new().labels(format!("app={name}").parse().unwrap())
}

/// A namespace with `web` and `db`, each labelled with its name.
async fn populated() -> Env {
    let env = Env::new().await;
    put(&env, "web", "web", "1").await;
    put(&env, "db", "db", "1").await;
    env
}

async fn held(cache: &InformerCache, env: &Env) -> Vec<String> {
    names(cache.list(&Selection::new().namespace(&env.namespace)).await.unwrap())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_namespace_outside_the_cache_is_an_error_and_not_a_miss() {
    let (inside, outside) = (populated().await, populated().await);
    let cache = builder(&inside).defaults(Config::new().namespace(&inside.namespace));
    let cache = cache.build().unwrap();
    let get = cache.get::<ConfigMap>(&key(&outside, "web")).await.unwrap_err();
    let selection = Selection::<ConfigMap>::new().namespace(&outside.namespace);
    for error in [get, cache.list(&selection).await.unwrap_err()] {
        assert!(matches!(error, Error::OutsideNamespaces { .. }), "{error:?}");
        assert!(error.to_string().contains(&outside.namespace), "{error}");
    }
    assert_eq!(names(cache.list(&Selection::new()).await.unwrap()), ["db", "web"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_most_specific_selector_wins_and_an_empty_one_blocks_inheritance() {
    let (a, b, c, other) = tokio::join!(populated(), populated(), populated(), populated());
    let everything = Scope::new().labels(Default::default());
    let defaults = Config::new()
        .scope(app("web"))
        .namespace(&a.namespace)
        .namespace_with(&b.namespace, app("db"))
        .namespace_with(&c.namespace, everything.clone())
        .other_namespaces(app("db"));
    let cache = builder(&a).defaults(defaults.clone()).build().unwrap();
    assert_eq!(held(&cache, &a).await, ["web"]);
    assert_eq!(held(&cache, &b).await, ["db"]);
    assert_eq!(held(&cache, &c).await, ["db", "web"]);
    assert_eq!(held(&cache, &other).await, ["db"]);

    let own = Config::new().scope(everything).namespace(&b.namespace);
    let own = own.namespace_with(&c.namespace, app("web"));
    let cache = builder(&a).defaults(defaults).kind::<ConfigMap>(own).build().unwrap();
    assert_eq!(held(&cache, &b).await, ["db", "web"]);
    assert_eq!(held(&cache, &c).await, ["web"]);
    assert!(cache.get::<ConfigMap>(&key(&a, "web")).await.is_err());
    assert!(cache.get::<Secret>(&key(&a, "web")).await.unwrap().is_none());
}

#[tokio::test(flavor = "multi_thread")]
async fn transforms_follow_the_same_order() {
    let (a, b) = tokio::join!(populated(), populated());
    let emptied = Transform::object::<ConfigMap>(|map| map.data = None);
    let defaults = Config::new()
        .scope(Scope::new().transform(emptied))
        .namespace(&a.namespace)
        .namespace_with(&b.namespace, Scope::new().transform(Transform::identity()));
    let cache = builder(&a).defaults(defaults).build().unwrap();
    let read = async |env| value(&cache.get(&key(env, "web")).await.unwrap().unwrap());
    assert_eq!((read(&a).await, read(&b).await), (None, Some("1".into())));
    assert!(cache.get::<Secret>(&key(&a, "web")).await.unwrap().is_none());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_second_scope_keeps_what_it_does_not_set() {
    let env = populated().await;
    let emptied = Scope::new().transform(Transform::object::<ConfigMap>(|map| map.data = None));
    let config = Config::new().namespace(&env.namespace).scope(app("web")).scope(emptied);
    let cache = builder(&env).defaults(config).build().unwrap();
    assert_eq!(held(&cache, &env).await, ["web"]);
    assert_eq!(value(&cache.get(&key(&env, "web")).await.unwrap().unwrap()), None);
}

#[tokio::test(flavor = "multi_thread")]
async fn packing_and_protobuf_can_be_turned_off_for_one_kind() {
    let (env, proxy) = (populated().await, shared_plane().proxy().unwrap());
    // With nothing kept decoded, each read of a packed object gives a new `Arc`.
    let packed = Settings::default().decoded_budget(0);
    let plain = packed.clone().packing(Packing::Never).protobuf(false);
    let cache = InformerCache::builder(proxy.client())
        .defaults(Config::new().namespace(&env.namespace).settings(packed))
        .kind::<ConfigMap>(Config::new().settings(plain))
        .build()
        .unwrap();

    let (own, other) = (key(&env, "web"), ObjectKey::cluster(&env.namespace));
    let map = async || cache.get::<ConfigMap>(&own).await.unwrap().unwrap();
    let namespace = async || cache.get::<Namespace>(&other).await.unwrap().unwrap();
    assert!(Arc::ptr_eq(&map().await, &map().await));
    assert!(!Arc::ptr_eq(&namespace().await, &namespace().await));
    for (resource, protobuf) in [("configmaps", false), ("namespaces", true)] {
        let list = proxy.requests(&Select::lists().resource(resource)).pop().unwrap();
        assert_eq!(list.headers()["accept"].to_str().unwrap().contains("protobuf"), protobuf);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn one_forbidden_namespace_does_not_hold_up_another() {
    let (allowed, denied) = tokio::join!(populated(), populated());
    let read = Permission::new("", "configmaps", &["list", "watch"]).namespace(&allowed.namespace);
    let user = shared_plane().add_user(&unique("partial"), [read]).await.unwrap();
    let config = Config::new().namespace(&allowed.namespace).namespace(&denied.namespace);
    let cache = InformerCache::builder(user.client()).defaults(config).build().unwrap();

    assert_eq!(held(&cache, &allowed).await, ["db", "web"]);
    let get = within("an error", cache.get::<ConfigMap>(&key(&denied, "web"))).await;
    assert!(get.unwrap_err().is_forbidden());
    let all = within("an error", cache.list::<ConfigMap>(&Selection::new())).await;
    assert!(all.unwrap_err().is_forbidden());
}

#[tokio::test(flavor = "multi_thread")]
async fn configurations_that_cannot_work_are_refused() {
    let env = Env::new().await;
    let error = builder(&env).defaults(Config::new().namespace("../x")).build().unwrap_err();
    assert!(matches!(error, Error::Setting(_)) && error.to_string().contains("../x"), "{error}");
    let error = builder(&env).namespaces(Vec::<String>::new()).build().unwrap_err();
    assert!(error.to_string().contains("the list of namespaces is empty"), "{error}");

    let cache = builder(&env).kind::<Namespace>(Config::new().namespace("a")).build().unwrap();
    let read = cache.get::<Namespace>(&ObjectKey::cluster("a")).await;
    assert!(matches!(read, Err(Error::ClusterScoped { .. })), "{read:?}");

    let unsupported = Scope::new().fields("data.value=1".parse().unwrap());
    let cache = builder(&env).defaults(Config::new().scope(unsupported)).build().unwrap();
    let error = within("an error", cache.get::<ConfigMap>(&key(&env, "a"))).await.unwrap_err();
    assert!(error.code() == Some(400) && error.to_string().contains("data.value"), "{error}");
}

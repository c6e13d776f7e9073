//! What starts an informer, and what stops it.

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube_core::DynamicObject;
use kubeloop::{
    cache::{Config, Error, InformerCache},
    prelude::*,
    routed_cache::RoutedCache,
    store::Ended,
};
use kubeloop_envtest::proxy::{Proxy, Select};

use super::{key, put};
use crate::{
    informer::quick,
    support::{Env, WidgetKind, eventually, eventually_eq, shared_plane, within},
};

async fn start(strict: bool) -> (Env, Proxy, InformerCache) {
    let (env, proxy) = (Env::new().await, shared_plane().proxy().unwrap());
    put(&env, "a", "web", "1").await;
    let config = Config::new().namespace(&env.namespace).settings(quick());
    let cache = InformerCache::builder(proxy.client()).defaults(config).strict(strict);
    (env, proxy, cache.build().unwrap())
}

async fn expect_watches(proxy: &Proxy, count: usize) {
    eventually_eq("open watches", count, async || proxy.open_watches(&Select::all())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_strict_cache_reads_only_what_is_watched() {
    let (env, proxy, cache) = start(true).await;
    let read = async || cache.get::<ConfigMap>(&key(&env, "a")).await;
    assert!(matches!(read().await, Err(Error::NotCached { .. })));
    assert!(proxy.requests(&Select::all()).is_empty());

    let informer = cache.informer(&KindOf::<ConfigMap>::new()).await.unwrap();
    assert!(read().await.unwrap().is_some());
    drop(informer);
    expect_watches(&proxy, 0).await;
    assert!(matches!(read().await, Err(Error::NotCached { .. })));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_read_keeps_its_informer_until_the_cache_is_stopped_or_dropped() {
    for explicit in [true, false] {
        let (env, proxy, cache) = start(false).await;
        cache.get::<ConfigMap>(&key(&env, "a")).await.unwrap();
        expect_watches(&proxy, 1).await;
        proxy.clear_requests();
        cache.get::<ConfigMap>(&key(&env, "a")).await.unwrap();
        assert!(proxy.requests(&Select::all()).is_empty());

        let _kept = explicit.then(|| cache.clone());
        if explicit {
            cache.stop().await;
            assert!(matches!(cache.get::<ConfigMap>(&key(&env, "a")).await, Err(Error::Stopped)));
        }
        drop(cache);
        expect_watches(&proxy, 0).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_kind_can_be_installed_removed_and_come_back_with_the_other_scope() {
    let ((env, _proxy, cache), widgets) = (start(false).await, WidgetKind::fresh());
    let kind = KindOf::<DynamicObject>::dynamic(widgets.gvk());
    let read = async || cache.of(&kind).get(&key(&env, "a")).await;
    assert!(read().await.unwrap_err().is_not_served());

    widgets.install(shared_plane()).await;
    widgets.put(&env, "a", 1).await;
    eventually("the object", async || read().await.is_ok_and(|found| found.is_some())).await;
    widgets.uninstall(shared_plane()).await;
    eventually("an error", async || read().await.is_err_and(|error| error.is_not_served())).await;

    let mut crd = widgets.crd();
    crd.spec.scope = "Cluster".into();
    shared_plane().install_crds([crd]).await.unwrap();
    let object = DynamicObject::new("a", &widgets.resource());
    let api = kube_client::Api::<DynamicObject>::all_with(env.client.clone(), &widgets.resource());
    api.create(&Default::default(), &object).await.unwrap();
    eventually("the object", async || read().await.is_ok_and(|found| found.is_some())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_route_moves_reads_and_revokes_watches_while_in_use() {
    let ((old, proxy, fallback), (new, _proxy, delegate)) = tokio::join!(start(true), start(false));
    let (cache, kind) = (RoutedCache::new(fallback), KindOf::<ConfigMap>::new());
    let notices = cache.informer(&kind).await.unwrap().store().subscribe();
    assert!(cache.get::<ConfigMap>(&key(&old, "a")).await.unwrap().is_some());

    cache.route(kind.gvk().clone(), delegate);
    let notices: Vec<_> = within("the end", notices.collect()).await;
    assert_eq!(notices.last(), Some(&Notice::Ended(Ended::Revoked)));
    expect_watches(&proxy, 0).await;
    assert!(cache.get::<ConfigMap>(&key(&new, "a")).await.unwrap().is_some());
    let read = cache.get::<ConfigMap>(&key(&old, "a")).await;
    assert!(matches!(read, Err(Error::OutsideNamespaces { .. })), "{read:?}");
}

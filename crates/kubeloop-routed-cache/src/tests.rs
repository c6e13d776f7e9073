use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::StreamExt;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kubeloop_cache::{Acquired, Cache, CacheExt, Error, Intent, Request};
use kubeloop_core::{GroupVersionKind, KindOf, ObjectKey, ResourceInfo};
use kubeloop_informer::Informer;
use kubeloop_store::{Ended, Notice, Store, Writer};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::RoutedCache;

const SECOND: Duration = Duration::from_secs(1);

/// Holds one ConfigMap, named after the cache, and takes `delay` over everything.
struct Fake {
    writer: Writer<ObjectKey, ConfigMap>,
    store: Store<ObjectKey, ConfigMap>,
    delay: Duration,
    sync: Result<(), Error>,
    calls: Mutex<Vec<String>>,
}

fn fake(name: &str, delay: Duration, sync: Result<(), Error>) -> Arc<Fake> {
    let (writer, store) = Store::new(name);
    writer.insert(key(name), ConfigMap::default());
    writer.mark_synced();
    Arc::new(Fake { writer, store, delay, sync, calls: Mutex::default() })
}

fn instant(name: &str) -> Arc<Fake> {
    fake(name, Duration::ZERO, Ok(()))
}

fn key(name: &str) -> ObjectKey {
    ObjectKey::namespaced("ns", name)
}

fn maps() -> GroupVersionKind {
    KindOf::<ConfigMap>::new().gvk().clone()
}

async fn has(cache: &RoutedCache, name: &str) -> bool {
    cache.get::<ConfigMap>(&key(name)).await.unwrap().is_some()
}

#[async_trait]
impl Cache for Fake {
    async fn acquire(&self, request: Request) -> Result<Acquired, Error> {
        self.calls.lock().push(format!("{:?}", request.intent()));
        sleep(self.delay).await;
        let informer = Informer::from_store(&KindOf::new(), self.store.clone());
        Ok(Acquired::new(informer, self.resolve(request.gvk()).await?))
    }

    async fn resolve(&self, gvk: &GroupVersionKind) -> Result<ResourceInfo, Error> {
        Ok(ResourceInfo::namespaced(gvk.clone(), self.store.name()))
    }

    async fn remove(&self, _: &GroupVersionKind) {
        self.calls.lock().push("remove".into());
    }

    async fn wait_synced(&self, _: Duration) -> Result<(), Error> {
        sleep(self.delay).await;
        self.sync.clone()
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_exact_kind_is_routed_and_a_miss_never_falls_back() {
    let (fallback, delegate) = (instant("fallback"), instant("delegate"));
    let cache = RoutedCache::new(fallback.clone());
    cache.route(GroupVersionKind::gvk("", "v2", "ConfigMap"), instant("other version"));
    assert!(has(&cache, "fallback").await);

    cache.route(maps(), delegate.clone());
    assert!(has(&cache, "delegate").await && !has(&cache, "fallback").await);
    assert_eq!(cache.resolve(&maps()).await.unwrap().plural(), "delegate");
    cache.remove(&maps()).await;

    assert!(cache.unroute(&maps()) && !cache.unroute(&maps()));
    assert!(has(&cache, "fallback").await);
    assert_eq!(*delegate.calls.lock(), ["Read", "Read", "remove"]);
    assert_eq!(*fallback.calls.lock(), ["Read", "Read"]);
}

#[tokio::test(start_paused = true)]
async fn a_peek_starts_a_delegated_kind_but_no_other() {
    let (fallback, delegate) = (instant("fallback"), instant("delegate"));
    let cache = RoutedCache::new(fallback.clone());
    cache.route(maps(), delegate.clone());
    cache.acquire(Request::new(&KindOf::<ConfigMap>::new(), Intent::Peek)).await.unwrap();
    cache.acquire(Request::new(&KindOf::<Secret>::new(), Intent::Peek)).await.unwrap();
    assert_eq!([&*delegate.calls.lock(), &*fallback.calls.lock()], [&["Read"], &["Peek"]]);
}

#[tokio::test(start_paused = true)]
async fn an_informer_of_the_wrong_type_is_an_error_that_names_both() {
    let error = RoutedCache::new(instant("maps")).get::<Secret>(&key("a")).await.unwrap_err();
    let text = error.to_string();
    assert!(text.contains("Secret") && text.contains("ConfigMap"), "{text}");
}

#[tokio::test(start_paused = true)]
async fn each_route_change_ends_that_kinds_subscriptions_and_no_others() {
    let fallback = instant("fallback");
    let cache = RoutedCache::new(fallback.clone());
    let other = KindOf::<ConfigMap>::dynamic(GroupVersionKind::gvk("other", "v1", "Other"));
    let untouched = cache.informer(&other).await.unwrap().store();
    for step in 0..3 {
        let store = cache.informer(&KindOf::<ConfigMap>::new()).await.unwrap().store();
        let notices = store.subscribe();
        assert!(!cache.unroute(other.gvk()));
        assert_eq!(store.end_reason(), None);
        match step {
            0 | 1 => cache.route(maps(), instant("delegate")),
            _ => assert!(cache.unroute(&maps())),
        }
        let last = notices.collect::<Vec<_>>().await.pop();
        assert_eq!(last, Some(Notice::Ended(Ended::Revoked)));
    }
    fallback.writer.insert(key("later"), ConfigMap::default());
    assert_eq!((untouched.end_reason(), untouched.len()), (None, 2));
}

#[tokio::test(start_paused = true)]
async fn a_call_in_flight_holds_no_lock_and_finishes_where_it_began() {
    let cache = RoutedCache::new(fake("slow", 10 * SECOND, Ok(())));
    let kind = KindOf::<ConfigMap>::new();
    let (found, watched, ()) = tokio::join!(has(&cache, "slow"), cache.informer(&kind), async {
        sleep(SECOND).await;
        cache.route(maps(), instant("quick"));
        assert!(has(&cache, "quick").await);
    });
    assert!(found);
    assert_eq!(watched.unwrap().store().end_reason(), Some(Ended::Revoked));
}

#[tokio::test(start_paused = true)]
async fn the_sync_wait_is_concurrent_and_fails_at_the_first_failure() {
    let cache = RoutedCache::new(fake("fallback", 5 * SECOND, Ok(())));
    for n in 0..50 {
        cache.route(
            GroupVersionKind::gvk("g", "v1", &format!("K{n}")),
            fake("k", 3 * SECOND, Ok(())),
        );
    }
    let start = Instant::now();
    cache.wait_synced(Duration::MAX).await.unwrap();
    assert_eq!(start.elapsed(), 5 * SECOND);

    cache.route(maps(), fake("broken", SECOND, Err(Error::Stopped)));
    assert!(matches!(cache.wait_synced(Duration::MAX).await, Err(Error::Stopped)));
    assert_eq!(start.elapsed(), 6 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn a_list_in_the_empty_namespace_is_an_error_and_not_an_empty_list() {
    let selection = kubeloop_cache::Selection::<ConfigMap>::new().namespace("");
    let error = RoutedCache::new(instant("maps")).list(&selection).await.unwrap_err();
    assert!(error.to_string().contains("not a namespace name"), "{error}");
}

//! One set of cases that every kind of cache passes.

use std::sync::Arc;

use futures::{StreamExt, future::join_all};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
use kube_core::{DynamicObject, PartialObjectMeta};
use kubeloop::{
    cache::{Cache, Config, Error, InformerCache, Intent, Request},
    prelude::*,
    routed_cache::RoutedCache,
    store::Ended,
};
use kubeloop_envtest::{
    Permission, User,
    proxy::{Proxy, Select},
};

use super::{key, names, put, value};
use crate::support::{
    Env, PATIENCE, Widget, WidgetKind, eventually, eventually_eq, shared_plane, unique, within,
};

#[derive(Clone, Copy)]
enum Shape {
    Informer,
    MultiNamespace,
    /// Every kind that the cases read has a delegate.
    Routed,
    /// No kind has.
    RoutedFallback,
}

/// A cache that may read ConfigMaps, Namespaces and Widgets, and two namespaces with ConfigMaps.
struct Rig {
    cache: Arc<dyn Cache>,
    first: Env,
    second: Env,
    proxy: Proxy,
    _user: User,
}

impl Rig {
    async fn new(shape: Shape) -> Self {
        let (first, second) = (Env::new().await, Env::new().await);
        put(&first, "a", "web", "1").await;
        put(&first, "b", "db", "1").await;
        put(&first, "c", "web", "2").await;
        put(&second, "d", "web", "1").await;

        let read = |group, resource| Permission::new(group, resource, &["list", "watch"]);
        let namespaced = [read("", "configmaps"), read("test.example.com", "widgets")];
        let mut permissions = vec![read("", "namespaces")];
        let mut config = Config::new();
        if let Shape::MultiNamespace = shape {
            for env in [&first, &second] {
                permissions.extend(namespaced.clone().map(|it| it.namespace(&env.namespace)));
                config = config.namespace(&env.namespace);
            }
        } else {
            permissions.extend(namespaced);
        }
        let user = shared_plane().add_user(&unique("cache"), permissions).await.unwrap();
        let proxy = user.proxy().unwrap();
        let plain = InformerCache::builder(proxy.client()).defaults(config).build().unwrap();
        let cache: Arc<dyn Cache> = match shape {
            Shape::Informer | Shape::MultiNamespace => Arc::new(plain),
            Shape::RoutedFallback => Arc::new(RoutedCache::new(plain)),
            Shape::Routed => {
                // A fallback that fails every request shows that none reaches it.
                let fallback = InformerCache::builder(proxy.client()).strict(true);
                let routed = RoutedCache::new(fallback.build().unwrap());
                let kinds = [gvk::<ConfigMap>(), gvk::<Namespace>(), gvk::<Secret>()];
                for kind in kinds.into_iter().chain([gvk::<Widget>(), unserved()]) {
                    routed.route(kind, plain.clone());
                }
                Arc::new(routed)
            }
        };
        Self { cache, first, second, proxy, _user: user }
    }

    /// The names of the selected objects in this rig's namespaces.
    async fn list(&self, selection: Selection<ConfigMap>) -> Vec<String> {
        let mut maps = self.cache.list(&selection).await.unwrap();
        let own = [&self.first, &self.second].map(|env| Some(env.namespace.clone()));
        maps.retain(|map| own.contains(&map.namespace()));
        names(maps)
    }

    async fn value(&self, name: &str) -> Option<String> {
        value(&*self.cache.get(&key(&self.first, name)).await.unwrap()?)
    }

    fn open_watches(&self) -> usize {
        self.proxy.open_watches(&Select::all())
    }
}

fn gvk<T: kubeloop::core::Object<DynamicType = ()>>() -> GroupVersionKind {
    KindOf::<T>::new().gvk().clone()
}

fn unserved() -> GroupVersionKind {
    GroupVersionKind::gvk("absent.example.com", "v1", "Nothing")
}

async fn gets_follow_the_server(rig: Rig) {
    assert_eq!(rig.value("a").await.unwrap(), "1");
    assert_eq!(rig.value("d").await, None);
    put(&rig.first, "a", "web", "9").await;
    eventually_eq("the value", Some("9".into()), async || rig.value("a").await).await;
    rig.first.api::<ConfigMap>().delete("a", &Default::default()).await.unwrap();
    eventually_eq("the value", None, async || rig.value("a").await).await;

    for key in [ObjectKey::cluster(&rig.first.namespace), key(&rig.second, &rig.first.namespace)] {
        assert!(rig.cache.get::<Namespace>(&key).await.unwrap().is_some());
    }
}

async fn lists_meet_every_condition(rig: Rig) {
    let first = || Selection::new().namespace(&rig.first.namespace);
    let labels = |text: &str| text.parse().unwrap();
    let fields = |text: &str| text.parse().unwrap();
    let by_value = Index::new("value", value);
    let cases: [(_, &[&str]); _] = [
        (Selection::new(), &["a", "b", "c", "d"]),
        (first(), &["a", "b", "c"]),
        (Selection::new().labels(labels("app=web")), &["a", "c", "d"]),
        (first().labels(labels("app notin (web)")), &["b"]),
        (first().fields(fields("data.value=1")), &["a", "b"]),
        (first().fields(fields("data.value=1,metadata.name!=a")), &["b"]),
        (Selection::new().index(&by_value, "1".into()), &["a", "b", "d"]),
        (first().index(&by_value, "1".into()).labels(labels("app=web")), &["a"]),
        (first().labels(labels("app=web")).limit(2), &["a", "c"]),
        (first().limit(1), &["a"]),
    ];
    for (selection, expected) in cases {
        assert_eq!(rig.list(selection.clone()).await, expected, "{selection:?}");
    }
    put(&rig.second, "d", "web", "2").await;
    let twos = async || rig.list(Selection::new().index(&by_value, "2".into())).await;
    eventually_eq("the index", ["c", "d"], twos).await;
}

async fn each_form_has_one_informer_however_many_ask_at_once(rig: Rig) {
    let (typed, key) = (KindOf::<ConfigMap>::new(), key(&rig.first, "a"));
    let informers = join_all((0..8).map(|_| rig.cache.informer(&typed))).await;
    let ids: Vec<_> = informers.iter().map(|it| it.as_ref().unwrap().store().id()).collect();
    assert_eq!(ids, [ids[0]; 8]);
    rig.value("a").await.unwrap();
    assert_eq!(rig.cache.informers(None).len(), 1);

    let dynamic = KindOf::<DynamicObject>::dynamic(gvk::<ConfigMap>());
    let object = rig.cache.of(&dynamic).get(&key).await.unwrap().unwrap();
    assert_eq!(object.data["data"]["value"], "1");
    let metadata = rig.cache.get::<PartialObjectMeta<ConfigMap>>(&key).await.unwrap().unwrap();
    assert_eq!(metadata.uid(), object.uid());
    assert_eq!(rig.cache.informers(Some(&gvk::<ConfigMap>())).len(), 3);
}

async fn a_watch_runs_while_it_is_held_and_a_peek_starts_nothing_undelegated(rig: Rig) {
    let other = KindOf::<k8s_openapi::api::core::v1::Pod>::new();
    let peek = rig.cache.acquire(Request::new(&other, Intent::Peek)).await;
    assert!(matches!(peek, Err(Error::NotCached { .. })), "{peek:?}");

    let informer = rig.cache.informer(&KindOf::<ConfigMap>::new()).await.unwrap();
    rig.cache.wait_synced(PATIENCE).await.unwrap();
    assert!(informer.store().get(&key(&rig.second, "d")).is_some());
    eventually("a watch", async || rig.open_watches() > 0).await;
    drop(informer);
    eventually_eq("open watches", 0, async || rig.open_watches()).await;
    assert!(rig.cache.informers(None).is_empty());
}

async fn removal_ends_subscriptions_without_deletes_and_the_next_read_starts_afresh(rig: Rig) {
    rig.value("a").await.unwrap();
    let informer = rig.cache.informer(&KindOf::<ConfigMap>::new()).await.unwrap();
    let notices = informer.store().subscribe();
    rig.cache.remove(&gvk::<ConfigMap>()).await;
    rig.cache.remove(&unserved()).await;
    assert!(rig.cache.informers(None).is_empty());

    let notices: Vec<_> = within("the end", notices.collect()).await;
    assert_eq!(notices.last(), Some(&Notice::Ended(Ended::Stopped)));
    let own_delete = |notice: &Notice<ObjectKey, _>| {
        matches!(notice, Notice::Change(key, Event::Delete { .. })
            if key.namespace() == Some(&rig.first.namespace))
    };
    assert!(!notices.iter().any(own_delete));
    eventually_eq("open watches", 0, async || rig.open_watches()).await;

    put(&rig.first, "a", "web", "9").await;
    assert_eq!(rig.value("a").await.unwrap(), "9");
}

async fn each_failure_has_its_own_error(rig: Rig) {
    let key = key(&rig.first, "a");
    let forbidden = within("an error", rig.cache.get::<Secret>(&key)).await.unwrap_err();
    assert!(forbidden.is_forbidden() && !forbidden.is_not_served(), "{forbidden:?}");
    assert!(forbidden.to_string().contains("secrets"), "{forbidden}");
    eventually("the refused informer to stop", async || rig.cache.informers(None).is_empty()).await;

    let kind = KindOf::<DynamicObject>::dynamic(unserved());
    let missing = within("an error", rig.cache.of(&kind).get(&key)).await.unwrap_err();
    assert!(missing.is_not_served() && !missing.is_forbidden(), "{missing:?}");
    assert!(missing.to_string().contains("Nothing"), "{missing}");

    let bare = rig.cache.get::<ConfigMap>(&ObjectKey::cluster("a")).await;
    assert!(matches!(bare, Err(Error::MissingNamespace { .. })), "{bare:?}");

    WidgetKind::shared().await.put(&rig.first, "a", -1).await;
    let broken = rig.cache.get::<Widget>(&key).await;
    assert!(matches!(broken, Err(Error::Undecodable(_))), "{broken:?}");

    let _held = rig.cache.informer(&KindOf::<Secret>::new()).await.unwrap();
    assert!(within("an error", rig.cache.wait_synced(PATIENCE)).await.unwrap_err().is_forbidden());
}

macro_rules! suite {
    ($($module:ident: $shape:ident),*) => {$(
        mod $module {
            suite!($shape =>
                gets_follow_the_server,
                lists_meet_every_condition,
                each_form_has_one_informer_however_many_ask_at_once,
                a_watch_runs_while_it_is_held_and_a_peek_starts_nothing_undelegated,
                removal_ends_subscriptions_without_deletes_and_the_next_read_starts_afresh,
                each_failure_has_its_own_error
            );
        }
    )*};
    ($shape:ident => $($case:ident),*) => {$(
        #[tokio::test(flavor = "multi_thread")]
        async fn $case() {
            super::$case(super::Rig::new(super::Shape::$shape).await).await;
        }
    )*};
}

suite!(informer: Informer, multi_namespace: MultiNamespace, routed: Routed, fallback: RoutedFallback);

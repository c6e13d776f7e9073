//! The stores that collections start from, other than informers and static ones.

use std::{convert::identity, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::ConfigMap;
use kube_core::ResourceExt;
use kubeloop_cache::{Cache, Config, InformerCache};
use kubeloop_collections::{ByUid, StaticSet, collection};
use kubeloop_controller::{Action, Controller};
use kubeloop_core::{KindOf, ObjectKey};
use kubeloop_files::Folder;
use kubeloop_informer::Informer;
use kubeloop_routed_cache::RoutedCache;
use kubeloop_source::KindStore;
use parking_lot::Mutex;

use super::conformance::{Backend, Rig};
use crate::support::{Env, eventually, eventually_eq, within};

fn text(config_map: &ConfigMap) -> String {
    config_map.data.as_ref().unwrap()["value"].clone()
}

fn cache(env: &Env) -> InformerCache {
    let config = Config::new().namespace(&env.namespace);
    InformerCache::builder(env.client.clone()).defaults(config).build().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_kind_store_conforms_after_a_route_change() {
    let (env, elsewhere, kind) = (Env::new().await, Env::new().await, KindOf::<ConfigMap>::new());
    elsewhere.put_config_map("a", "0").await;
    let routed = RoutedCache::new(cache(&elsewhere));
    let store = KindStore::builder(routed.clone(), kind.clone()).start().store();
    eventually_eq("the first route", 1, async || store.len()).await;
    routed.route(kind.gvk().clone(), cache(&env));
    eventually_eq("the second route", 0, async || store.len()).await;
    Rig { store, backend: Backend::Server(env), key: identity, text }.check().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_folder_conforms() {
    let folder = tempfile::tempdir().unwrap();
    let store =
        Folder::builder(folder.path()).poll_interval(Duration::from_millis(5)).start().store();
    Rig { store, backend: Backend::Folder(folder), key: identity, text }.check().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_view_by_uid_conforms() {
    let set = StaticSet::<ObjectKey, ConfigMap>::new("set");
    let with_uids = collection("with UIDs").map(&set.store(), |_, key, it| {
        let mut object = ConfigMap::clone(it);
        object.metadata.uid = Some(key.to_string());
        Some(object)
    });
    let store = ByUid::new(&with_uids).grace_period(Duration::from_millis(5)).start();
    let key = |key: ObjectKey| key.to_string().into();
    Rig { store, backend: Backend::Sets(vec![set]), key, text }.check().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_controller_of_a_collection_hears_through_a_route_change_and_a_removed_informer() {
    let (old, new, kind) = (Env::new().await, Env::new().await, KindOf::<ConfigMap>::new());
    old.put_config_map("a", "1").await;
    new.put_config_map("b", "2").await;
    let routed = RoutedCache::new(cache(&old));
    let maps = KindStore::builder(routed.clone(), kind.clone()).start().store();
    let texts = collection("texts").map(&maps, |_, _, it| Some(text(it)));
    let world = Arc::new(Mutex::new(std::collections::BTreeMap::new()));
    let controller = Controller::for_store("texts", texts, {
        let world = world.clone();
        move |key: ObjectKey, text: Option<Arc<String>>, _| {
            match text {
                Some(text) => world.lock().insert(key, text.to_string()),
                None => world.lock().remove(&key),
            };
            async { Ok(Action::done()) }
        }
    });
    controller.start().await.unwrap();
    let expect = async |text: &str| {
        eventually(text, async || world.lock().values().eq([text])).await;
    };
    expect("1").await;
    routed.route(kind.gvk().clone(), cache(&new));
    expect("2").await;
    routed.remove(kind.gvk()).await;
    new.put_config_map("b", "3").await;
    expect("3").await;
    assert!(controller.handle().sources()[0].is_ready());
}

#[tokio::test(flavor = "multi_thread")]
async fn an_object_is_found_by_uid_after_its_name_is_reused() {
    let env = Env::new().await;
    let informer = Informer::<ConfigMap>::builder(env.client.clone()).namespace(&env.namespace);
    let view = ByUid::new(&informer.start().unwrap().store()).grace_period(Duration::MAX).start();
    within("the sync", view.synced()).await.unwrap();
    let first = env.put_config_map("a", "1").await.uid().unwrap();
    env.api::<ConfigMap>().delete("a", &Default::default()).await.unwrap();
    let second = env.put_config_map("a", "2").await.uid().unwrap();
    eventually_eq("both objects", 2, async || view.len()).await;
    assert_eq!([first, second].map(|uid| text(&view.get(uid.as_str()).unwrap())), ["1", "2"]);
}

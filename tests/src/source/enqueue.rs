use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube_client::{
    Api, Resource,
    api::{DynamicObject, Patch},
};
use kube_core::PartialObjectMeta;
use kubeloop_core::{KindOf, ObjectKey};
use kubeloop_source::{Enqueue, Kind, Owners, Predicate};
use kubeloop_workqueue::LOW_PRIORITY;
use serde_json::json;

use super::{Fed, cache};
use crate::support::{Env, Widget, WidgetKind, config_map};

async fn create_owned(env: &Env, name: &str, owner: &str) {
    let owner = env.put_config_map(owner, "1").await;
    let mut child = Widget::sized(name, 1);
    child.metadata.owner_references = Some(vec![owner.controller_owner_ref(&()).unwrap()]);
    env.api().create(&Default::default(), &child).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_generation_predicate_hides_status_changes_but_not_a_childs_deletion() {
    let (env, widgets) = (Env::new().await, WidgetKind::shared().await);
    for name in ["deleted", "edited", "reporting"] {
        create_owned(&env, name, &format!("owner-of-{name}")).await;
    }
    let cache = cache(&env, env.client.clone());
    let owner = Enqueue::owner(cache.clone(), &KindOf::<ConfigMap>::new(), Owners::Controller);
    let source = Kind::new(cache, KindOf::<Widget>::new(), owner);
    let fed = Fed::by(source.predicate(Predicate::generation_changed())).await;
    assert_eq!(fed.queue.len(), 3);
    fed.expect(&["owner-of-deleted", "owner-of-edited", "owner-of-reporting"]).await;

    let status = Patch::Merge(json!({ "status": { "note": "busy" } }));
    env.api::<Widget>().patch_status("reporting", &Default::default(), &status).await.unwrap();
    widgets.put(&env, "edited", 2).await;
    fed.expect(&["owner-of-edited"]).await;
    env.api::<Widget>().delete("deleted", &Default::default()).await.unwrap();
    fed.expect(&["owner-of-deleted"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn discovery_decides_whether_an_owners_key_has_a_namespace() {
    let env = Env::new().await;
    let namespace = Api::<Namespace>::all(env.client.clone()).get(&env.namespace).await.unwrap();
    let mut child = config_map("child", "1");
    child.metadata.owner_references = Some(vec![namespace.owner_ref(&()).unwrap()]);
    env.api().create(&Default::default(), &child).await.unwrap();

    let cache = cache(&env, env.client.clone());
    let owner = Enqueue::owner(cache.clone(), &KindOf::<Namespace>::new(), Owners::All);
    let fed = Fed::by(Kind::new(cache, KindOf::<PartialObjectMeta<ConfigMap>>::new(), owner)).await;
    let claim = fed.queue.try_next().unwrap();
    assert_eq!(
        (claim.key(), claim.priority()),
        (&ObjectKey::cluster(&env.namespace), LOW_PRIORITY)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_metadata_only_object_wakes_the_dynamic_objects_that_refer_to_it() {
    let (env, widgets) = (Env::new().await, WidgetKind::shared().await);
    for (name, reference) in [("a", "settings"), ("b", "settings"), ("c", "other")] {
        let mut widget = Widget::sized(name, 1);
        widget.spec.reference = Some(reference.into());
        env.api().create(&Default::default(), &widget).await.unwrap();
    }
    let cache = cache(&env, env.client.clone());
    let dynamic = KindOf::<DynamicObject>::dynamic(widgets.gvk());
    let primary = Kind::new(cache.clone(), dynamic, Enqueue::object());
    let users = Enqueue::references(&primary.held(), |widget| {
        Some(ObjectKey::of(widget).sibling(widget.data["spec"]["reference"].as_str()?))
    });
    let _primary = Fed::by(primary).await;
    let fed = Fed::by(Kind::new(cache, KindOf::<PartialObjectMeta<ConfigMap>>::new(), users)).await;

    env.put_config_map("settings", "1").await;
    fed.expect(&["a", "b"]).await;
    env.put_config_map("other", "1").await;
    fed.expect(&["c"]).await;
}

//! What the server holds after `modify`, where the Rust type and the stored object differ.

use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube_core::{DynamicObject, ObjectMeta};
use kubeloop::informer::Transform;
use serde::{Deserialize, Serialize};

use super::*;

/// A Widget whose status has defaults, a free-form value, and lacks what others put there.
#[derive(Clone, Debug, Serialize, Deserialize, kube_derive::Resource)]
#[resource(inherit = Widget, crates(kube_core = "::kube_core"))]
struct Lenient {
    metadata: ObjectMeta,
    #[serde(default)]
    status: LenientStatus,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct LenientStatus {
    phase: String,
    ready: bool,
    note: Option<String>,
    #[serde(skip_serializing_if = "Value::is_null")]
    free: Value,
}

impl Rig {
    async fn with_status(&self, status: Value) {
        WidgetKind::shared().await.put(&self.env, "w", 1).await;
        let patch = kube_client::api::Patch::Merge(json!({ "status": status }));
        self.env.api::<Widget>().patch_status("w", &Default::default(), &patch).await.unwrap();
    }

    /// Edits the status twice, checks that only the first writes, and returns what is stored.
    async fn edit_status(&self, edit: impl Fn(&mut LenientStatus)) -> Value {
        for writes in [1, 0] {
            let widget = self.client.get::<Lenient>(&self.key("w")).await.unwrap().unwrap();
            self.proxy.clear_requests();
            self.client.modify_status(&widget, |it| edit(&mut it.status)).await.unwrap();
            assert_eq!(self.count(Select::writes()), writes);
        }
        WidgetKind::typed().api(&self.env).get("w").await.unwrap().data["status"].take()
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_value_that_equals_its_default_is_stored_and_unknown_fields_survive() {
    for is_watched in [false, true] {
        let rig = Rig::patient(Scope::new()).await;
        rig.with_status(json!({ "phase": "Up", "theirs": 1 })).await;
        let _informer = if is_watched { Some(rig.watch::<Lenient>().await) } else { None };
        let stored = rig.edit_status(|it| (it.phase, it.ready) = ("Down".into(), false)).await;
        assert_eq!(stored, json!({ "phase": "Down", "ready": false, "theirs": 1 }));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn only_an_edit_that_may_hide_a_default_reads_and_only_if_the_cache_cannot_tell() {
    let rig = Rig::patient(Scope::new()).await;
    rig.with_status(json!({ "phase": "Up" })).await;
    let (client, key) = (&rig.client, rig.key("w"));
    let strict = client.get::<Widget>(&key).await.unwrap().unwrap();
    rig.proxy.clear_requests();
    client.modify(&strict, |it| it.spec.reference = Some("r".into())).await.unwrap();
    assert_eq!(rig.live_reads(), 0);

    let _informer = rig.watch::<Lenient>().await;
    let lenient = client.get::<Lenient>(&key).await.unwrap().unwrap();
    client.modify_status(&lenient, |it| it.status.phase = "Down".into()).await.unwrap();
    assert_eq!((rig.live_reads(), rig.count(Select::writes())), (0, 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_null_in_a_free_form_value_is_stored_and_a_none_removes_its_field() {
    let rig = Rig::new().await;
    rig.with_status(json!({ "phase": "Up", "ready": true, "note": "n", "theirs": 1 })).await;
    for free in [
        json!({ "a": null, "b/~": { "c": null } }),
        json!({ "a": 1, "list": [{ "d": null }, null] }),
        json!({ "a": null, "list": [{ "d": null }] }),
        json!({ "list": [{ "d": null }] }),
    ] {
        let stored = rig.edit_status(|it| (it.free, it.note) = (free.clone(), None)).await;
        assert_eq!(stored, json!({ "phase": "Up", "ready": true, "free": free, "theirs": 1 }));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_null_is_not_written_over_a_newer_object() {
    let (rig, kind) = (Rig::new().await, WidgetKind::shared().await);
    rig.with_status(json!({ "phase": "Up" })).await;
    let dynamic = KindOf::<DynamicObject>::dynamic(kind.gvk());
    let informer = rig.cache.informer(&dynamic).await.unwrap();
    informer.wait_synced(PATIENCE).await.unwrap();
    let (stale, _hold) = (informer.store().get(&rig.key("w")).unwrap(), rig.hold());
    rig.with_status(json!({ "theirs": 1 })).await;

    let edit = |it: &mut DynamicObject| it.data["status"]["mine"] = Value::Null;
    let written = rig.client.of(&dynamic).modify_status(&stale, edit).await.unwrap();
    assert_eq!(written.data["status"], json!({ "phase": "Up", "theirs": 1, "mine": null }));
}

#[tokio::test(flavor = "multi_thread")]
async fn what_a_transform_changed_is_not_written_back() {
    let change = |it: &mut Lenient| (it.status.ready, it.status.note) = (false, Some("own".into()));
    let rig = Rig::patient(Scope::new().transform(Transform::object(change))).await;
    rig.with_status(json!({ "phase": "Up", "ready": true })).await;
    let widget = rig.watch::<Lenient>().await.store().get(&rig.key("w")).unwrap();
    let written = rig.client.modify_status(&widget, |it| it.status.phase = "Down".into()).await;
    let status = &written.unwrap().into_object().status.clone();
    assert_eq!((&*status.phase, status.ready, &status.note), ("Down", true, &None));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_watch_of_metadata_is_not_taken_for_the_stored_object() {
    let rig = Rig::new().await;
    rig.with_status(json!({ "phase": "Up", "theirs": 1 })).await;
    let _informer = rig.watch::<kube_core::PartialObjectMeta<Widget>>().await;
    let stored = rig.edit_status(|it| it.free = json!({ "a": null })).await;
    assert_eq!(
        stored,
        json!({ "phase": "Up", "ready": false, "free": { "a": null }, "theirs": 1 })
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_null_where_none_can_be_stored_removes_the_field_once() {
    let (rig, kind) = (Rig::new().await, WidgetKind::shared().await);
    rig.env.put_config_map("a", "1").await;
    kind.put(&rig.env, "a", 1).await;
    let keep = Patch::merge(json!({ "data": { "other": "1" } }));
    rig.client.patch::<ConfigMap>(&rig.key("a"), keep).await.unwrap();
    let maps = KindOf::<ConfigMap>::new().gvk().clone();
    let policy = json!({ "spec": { "podSelector": { "matchLabels": { "a": "b", "c": "d" } } } });
    rig.client.create::<NetworkPolicy>(&rig.object("a", policy)).await.unwrap();
    let policies = KindOf::<NetworkPolicy>::new().gvk().clone();
    for (gvk, map, field) in [
        (maps, "/data", "value"),
        (kind.gvk(), "/spec", "size"),
        (policies, "/spec/podSelector/matchLabels", "a"),
    ] {
        let objects = rig.client.of(&KindOf::<DynamicObject>::dynamic(gvk));
        let mut object = objects.get(&rig.key("a")).await.unwrap().unwrap();
        for is_repeat in [false, true] {
            let written = objects
                .modify(&object, |it| it.data.pointer_mut(map).unwrap()[field] = Value::Null)
                .await
                .unwrap();
            assert_eq!(
                (written.was_skipped(), written.data.pointer(map).unwrap().get(field)),
                (is_repeat, None)
            );
            object = written.into_object();
        }
    }
}

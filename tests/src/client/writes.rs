use kube_core::{DynamicObject, PartialObjectMeta, params::Preconditions};
use kubeloop::client::{DeleteParams, ValidationDirective};

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn each_verb_writes_and_each_refusal_is_told_apart() {
    let rig = Rig::new().await;
    let (client, key) = (&rig.client, rig.key("a"));
    let first = client.create(&rig.map("a", "1")).await.unwrap();
    let taken = client.create(&rig.map("a", "1")).await.unwrap_err();
    assert!(taken.is_already_exists() && !taken.is_conflict());
    assert!(client.create(&rig.map("UPPER", "1")).await.unwrap_err().is_invalid());

    client.update(&ConfigMap { data: rig.map("a", "2").data, ..first.clone() }).await.unwrap();
    assert!(client.update(&first).await.unwrap_err().is_conflict());
    for (patch, value) in [
        (Patch::merge(json!({ "data": { "value": "3" } })), "3"),
        (Patch::strategic(json!({ "data": { "value": "4" } })), "4"),
        (Patch::json(json!([{ "op": "replace", "path": "/data/value", "value": "5" }])), "5"),
        (Patch::apply(json!({ "data": { "value": "6" } })), "6"),
    ] {
        client.patch::<ConfigMap>(&key, patch).await.unwrap();
        assert_eq!(rig.value("a").await.unwrap(), value);
    }

    let preconditions = Preconditions { uid: Some("another".into()), resource_version: None };
    let guarded = DeleteParams::default().preconditions(preconditions);
    assert!(client.delete_with::<ConfigMap>(&key, &guarded).await.unwrap_err().is_conflict());
    client.delete_with::<ConfigMap>(&key, &DeleteParams::default().dry_run()).await.unwrap();
    assert_eq!(client.delete::<ConfigMap>(&key).await.unwrap(), Deleted::Now);
}

#[tokio::test(flavor = "multi_thread")]
async fn apply_reports_creation_forces_by_default_and_keeps_any_text() {
    let rig = Rig::new().await;
    let text = "\u{7f}\u{85}\u{2028}\u{ffff}😀";
    assert!(rig.client.apply(&rig.map("a", text)).await.unwrap().was_created());
    assert_eq!(rig.value("a").await.unwrap(), text);

    let rival = rig.client.with_field_manager("a rival&force=true").unwrap();
    assert!(rival.without_force().apply(&rig.map("a", "2")).await.unwrap_err().is_conflict());
    assert!(!rival.apply(&rig.map("a", "2")).await.unwrap().was_created());
    let stored = rig.env.api::<ConfigMap>().get("a").await.unwrap();
    assert_eq!(stored.managed_fields()[0].manager.as_deref(), Some("a rival&force=true"));
    rival.apply(&stored).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn dynamic_and_metadata_only_kinds_and_the_status_are_written() {
    let (rig, kind) = (Rig::new().await, WidgetKind::shared().await);
    let (widgets, key) =
        (rig.client.of(&KindOf::<DynamicObject>::dynamic(kind.gvk())), rig.key("w"));
    let mut widget =
        widgets.create(&rig.object("w", json!({ "spec": { "size": 1 } }))).await.unwrap();
    widget.data["status"] = json!({ "a": 1 });
    widgets.update_status(&widget).await.unwrap();
    widgets.patch_status(&key, Patch::merge(json!({ "status": { "b": 2 } }))).await.unwrap();
    let widget = widgets.apply_status(&rig.object("w", json!({ "status": { "c": 3 } }))).await;
    assert_eq!(widget.unwrap().data["status"], json!({ "a": 1, "b": 2, "c": 3 }));

    let slim = rig.client.get::<PartialObjectMeta<Widget>>(&key).await.unwrap().unwrap();
    assert!(matches!(rig.client.update(&*slim).await, Err(Error::Usage { .. })));
    let slim = rig.client.modify(&slim, |it| _ = it.labels_mut().insert("a".into(), "b".into()));
    rig.client.apply(&**slim.await.unwrap()).await.unwrap();
    let full = rig.client.get::<Widget>(&key).await.unwrap().unwrap();
    assert_eq!((full.spec.size, full.labels().len()), (1, 1));

    let strict = Client::builder("strict", rig.env.client.clone());
    let strict = strict.field_validation(ValidationDirective::Strict).build().unwrap();
    let typo = Patch::merge(json!({ "spec": { "sise": 2 } }));
    let error = strict.patch::<Widget>(&key, typo).await.unwrap_err();
    assert!(error.to_string().contains("spec.sise"), "{error:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn create_or_update_writes_only_differences_and_survives_a_stale_cache() {
    let rig = Rig::new().await;
    let (_informer, _hold) = (rig.watch::<ConfigMap>().await, rig.hold());
    let set = async |name, value: &str| {
        let edit = |it: &mut ConfigMap| {
            it.labels_mut();
            it.data.get_or_insert_default().insert("mine".into(), value.into());
        };
        let written = rig.client.create_or_update(rig.map(name, "0"), edit).await.unwrap();
        (written.was_created(), written.was_skipped())
    };
    assert_eq!(set("a", "1").await, (true, false));
    assert_eq!(set("a", "1").await, (false, true));
    assert_eq!(set("a", "2").await, (false, false));
    assert_eq!(rig.count(Select::writes()), 2);

    rig.env.put_config_map("b", "theirs").await;
    assert_eq!(set("b", "1").await, (false, false));
    assert_eq!(rig.value("b").await.unwrap(), "theirs");
    let renamed = rig.client.create_or_update(rig.map("a", "0"), |it| it.metadata.name = None);
    assert!(matches!(renamed.await, Err(Error::Usage { .. })));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refused_patch_names_the_fault_and_shows_nothing_of_the_object() {
    let rig = Rig::new().await;
    rig.env.put_config_map("a", "\\\" confidential \\").await;
    let mistyped = json!({ "immutable": "yes", "data": { "more": "confidential" } });
    for patch in [Patch::merge(mistyped.clone()), Patch::strategic(mistyped)] {
        let error = rig.client.patch::<ConfigMap>(&rig.key("a"), patch).await.unwrap_err();
        assert!(error.is_invalid() && error.to_string().contains("bool"), "{error}");
        assert!(!format!("{error:?}").contains("confidential"), "{error:?}");
    }
}

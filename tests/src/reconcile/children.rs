//! Applying children.

use k8s_openapi::api::{apps::v1::Deployment, core::v1::Secret};
use kube_core::DynamicObject;
use kubeloop::reconcile::Child;

use super::*;

#[tokio::test]
async fn an_apply_with_version_one_only_creates() {
    let (env, params) = (Env::new().await, PatchParams::apply("test").force());
    let mut map = config_map("a", "1");
    map.metadata.resource_version = Some("1".into());
    let (api, patch) = (env.api::<ConfigMap>(), KubePatch::Apply(map));
    api.patch("a", &params, &patch).await.unwrap();
    let error = api.patch("a", &params, &patch).await.unwrap_err();
    assert!(matches!(error, kube_client::Error::Api(status) if status.code == 409));
}

#[tokio::test(flavor = "multi_thread")]
async fn drift_is_repaired_and_the_fields_of_others_are_left() {
    let operator = Operator::new().await;
    let running = operator.start(|it| it.manages::<ConfigMap>(), one_map);
    operator.put("a", 1).await;
    operator.ran("a").await;
    let created = operator.map("a").await.unwrap();
    assert!(created.is_controlled_by(&operator.widget("a").await.unwrap()));

    let no_label = json!({"metadata": {"labels": {"kubeloop/controller": null}}});
    let no_reference = json!({"metadata": {"ownerReferences": null}});
    for damage in [json!({"data": {"value": "7", "theirs": "x"}}), no_label, no_reference] {
        operator.edit_map("a", damage).await;
        eventually("the repair", async || {
            let map = operator.map("a").await.unwrap();
            (map.labels(), map.owner_references()) == (created.labels(), created.owner_references())
                && json!(map.data) == json!({"value": "1", "theirs": "x"})
        })
        .await;
    }
    assert_eq!(operator.map("a").await.unwrap().uid(), created.uid());

    // It waits for one that is being deleted, and then makes another.
    operator.edit_map("a", json!({"metadata": {"finalizers": ["example.com/hold"]}})).await;
    operator.rig.env.api::<ConfigMap>().delete("a", &Default::default()).await.unwrap();
    operator.put("a", 2).await;
    operator.put("b", 1).await;
    operator.ran("b").await;
    operator.edit_map("a", json!({"metadata": {"labels": {"x": "y"}}})).await;
    operator.ran("a").await;
    operator.edit_map("a", json!({"metadata": {"finalizers": null}})).await;
    let replaced = async || operator.map("a").await.is_some_and(|it| it.uid() != created.uid());
    eventually("a new child", replaced).await;
    operator.expect_map("a", Some("2")).await;
    running.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn two_owners_that_want_one_child_do_not_fight() {
    let operator = Operator::new().await;
    let running = operator.start(
        |it| it.manages::<ConfigMap>(),
        async |widget, client| {
            if widget.spec.size > 0 {
                client.children(&widget).apply(config_map("shared", &widget.name_any())).await?;
            }
            client.children(&widget).prune().await?;
            Ok(())
        },
    );
    operator.put("first", 1).await;
    operator.ran("first").await;
    operator.requests();
    operator.put("second", 1).await;
    let note = operator.warning("second", "ReconcileFailed").await;
    assert!(note.ends_with(r#"/shared: it is controlled by Widget "first""#), "{note}");
    assert!(!operator.requests().iter().any(|it| it.contains("configmaps")));

    operator.put("first", 0).await;
    operator.expect_map("shared", Some("second")).await;
    running.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_child_that_keeps_being_changed_is_repaired_five_times_a_minute() {
    let operator = Operator::new().await;
    let running = operator.start(|it| it.manages::<ConfigMap>(), one_map);
    operator.put("a", 1).await;
    for _ in 0..6 {
        operator.expect_map("a", Some("1")).await;
        operator.edit_map("a", json!({"data": {"value": "theirs"}})).await;
    }
    assert!(operator.warning("a", "ChildContested").await.contains("ConfigMap"));
    operator.expect_map("a", Some("theirs")).await;
    // A new desired state is no repair.
    operator.put("a", 2).await;
    operator.expect_map("a", Some("2")).await;
    running.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn children_can_be_adopted_created_once_or_replaced() {
    let operator = Operator::new().await;
    let unowned = operator.rig.env.put_config_map("adopted", "theirs").await;
    let declare = |it: ControllerBuilder<Widget>| it.manages::<ConfigMap>().manages::<Deployment>();
    let running = operator.start(declare, async |widget, client| {
        let (children, size) = (client.children(&widget), widget.spec.size.to_string());
        let image = if widget.spec.size == 3 { "" } else { "one" };
        futures::try_join!(
            children.apply(Child::new(config_map("adopted", &size)).adopt()),
            children.apply(Child::new(config_map("once", &size)).create_once()),
            children.apply(Child::new(deployment("a", &size, image)).replace_if_immutable()),
        )?;
        Ok(())
    });
    let uid = async || operator.rig.env.api::<Deployment>().get("a").await.unwrap().uid();
    operator.put("a", 1).await;
    operator.ran("a").await;
    let first = uid().await;
    operator.put("a", 2).await;
    operator.expect_map("adopted", Some("2")).await;
    eventually("another Deployment", async || {
        let deployment = operator.rig.env.api::<Deployment>().get_opt("a").await.unwrap();
        deployment.is_some_and(|it| it.uid() != first)
    })
    .await;
    operator.expect_map("once", Some("1")).await;
    assert_eq!(operator.map("adopted").await.unwrap().uid(), unowned.uid());

    // The selector is immutable, but a new Deployment would be refused too.
    let second = uid().await;
    operator.put("a", 3).await;
    operator.failed("a", "image").await;
    assert_eq!(uid().await, second);
    running.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_that_is_dropped_from_string_data_goes() {
    let operator = Operator::new().await;
    let kind = KindOf::<DynamicObject>::dynamic(KindOf::<Secret>::new().gvk().clone());
    let managed = kind.clone();
    let running = operator.start(
        |it| it.watch(managed).managed(),
        move |widget, client| {
            let data = json!({widget.spec.size.to_string(): "x"});
            let child = Child::of_kind(
                &kind,
                object(json!({"metadata": {"name": "a"}, "stringData": data})),
            );
            async move { Ok(client.children(&widget).apply(child).await.map(drop)?) }
        },
    );
    for size in [1, 2] {
        operator.put("a", size).await;
        let data = async || {
            json!(operator.rig.env.api::<Secret>().get_opt("a").await.unwrap())["data"].clone()
        };
        eventually_eq("the data", json!({size.to_string(): "eA=="}), data).await;
    }
    running.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_child_made_with_create_is_taken_over_with_its_fields() {
    let operator = Operator::new().await;
    operator.put("a", 1).await;
    let mut old: ConfigMap =
        object(json!({"metadata": {"name": "a"}, "data": {"value": "0", "old": "x"}}));
    old.metadata.namespace = Some(operator.rig.env.namespace.clone());
    old.set_controller(&operator.widget("a").await.unwrap()).unwrap();
    let earlier = Client::builder("earlier-name", operator.rig.env.client.clone()).build().unwrap();
    let old = earlier.create(&old).await.unwrap();
    operator.edit_map("a", json!({"data": {"theirs": "y"}})).await;

    let running = operator.start(|it| it.manages::<ConfigMap>(), one_map);
    operator.expect_map("a", Some("1")).await;
    let new = operator.map("a").await.unwrap();
    assert_eq!((new.uid(), json!(new.data)), (old.uid(), json!({"value": "1", "theirs": "y"})));
    running.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn two_controllers_of_one_child_kind_read_from_their_own_watches() {
    let operator = Operator::new().await;
    let manager = operator.rig.builder().build().unwrap();
    let other =
        manager.controller::<Secret>().manages::<ConfigMap>().reconcile_with(async |it, client| {
            client.children(&it).apply(config_map("other", "1")).await?;
            Ok(Action::done())
        });
    manager.add(other).unwrap();
    let running = operator.start_with(
        manager,
        |it| it.manages::<ConfigMap>(),
        async |widget, client| {
            one_map(widget.clone(), client.clone()).await?;
            assert_eq!(client.children(&widget).list::<ConfigMap>().await?.len(), 1);
            Ok(())
        },
    );
    operator.put("a", 1).await;
    operator.ran("a").await;
    operator.rig.create_secret("s").await;
    operator.expect_map("other", Some("1")).await;
    // The repair shows that the other watch is now ahead.
    operator.edit_map("other", json!({"data": {"value": "2"}})).await;
    operator.expect_map("other", Some("1")).await;
    operator.requests();
    operator.edit_widget("a", json!({"metadata": {"labels": {"x": "y"}}})).await;
    operator.ran("a").await;
    assert_eq!(operator.requests(), [""; 0]);
    running.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_child_that_keeps_being_deleted_is_made_again_five_times_a_minute() {
    let operator = Operator::new().await;
    let running = operator.start(|it| it.manages::<ConfigMap>(), one_map);
    operator.put("a", 1).await;
    for _ in 0..6 {
        operator.expect_map("a", Some("1")).await;
        operator.rig.env.api::<ConfigMap>().delete("a", &Default::default()).await.unwrap();
    }
    operator.failed("a", "something keeps deleting it").await;
    running.stop().await;
}

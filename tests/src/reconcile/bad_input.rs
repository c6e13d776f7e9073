//! Each of these gives an error that names the child and the cause, and deletes no child that
//! may be wanted.

use k8s_openapi::api::{apps::v1::Deployment, core::v1::Secret};
use kubeloop_envtest::proxy::{Failure, Fault};

use super::{pruning::many_maps, *};

/// Has the child `map-0` at size 1. At size 0 it would prune that, after what `reference` asks for.
async fn reconcile(widget: Arc<Widget>, client: Client) -> Result<(), Error> {
    let (children, case) = (client.children(&widget), widget.spec.reference.as_deref());
    let app = if case == Some("immutable") { "other" } else { "a" };
    let mut errors = Vec::from_iter(children.apply(deployment("a", app, "one")).await.err());
    let maps: &[&str] = match case {
        Some("foreign") => &["theirs"],
        Some("twice") => &["twice", "twice"],
        Some("nameless") => &[""],
        _ => &[],
    };
    for name in maps {
        errors.extend(children.apply(config_map(name, "ours")).await.err());
    }
    let pruned = many_maps(widget.clone(), client).await;
    match errors.pop() {
        Some(error) => Err(Error::from(error).context(pruned.unwrap_err().to_string())),
        None => pruned,
    }
}

async fn start() -> (Operator, Running) {
    let operator = Operator::new().await;
    let running = operator.start(|it| it.manages::<ConfigMap>().manages::<Deployment>(), reconcile);
    operator.put("a", 1).await;
    operator.ran("a").await;
    (operator, running)
}

async fn finish(operator: Operator, running: Running) {
    running.stop().await;
    assert!(!operator.requests().iter().any(|it| it.starts_with("DELETE")));
    assert!(operator.map("map-0").await.is_some());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_child_that_cannot_be_applied() {
    let (operator, running) = start().await;
    let (theirs, namespace) =
        (operator.rig.env.put_config_map("theirs", "x").await, &operator.rig.env.namespace);
    for (case, child, cause) in [
        ("foreign", format!("ConfigMap {namespace}/theirs"), "it exists and is not this owner's"),
        ("immutable", format!("Deployment.apps {namespace}/a"), "field is immutable"),
        ("twice", format!("ConfigMap {namespace}/twice"), "has already applied it"),
        ("nameless", "ConfigMap ".into(), "it has no name"),
    ] {
        operator.edit_widget("a", json!({"spec": {"size": 0, "reference": case}})).await;
        let error = operator.failed("a", cause).await;
        assert!(error.contains(&format!("could not apply {child}")), "{error}");
        assert!(error.contains("could not prune: not every child was applied"), "{error}");
    }
    assert_eq!(operator.map("theirs").await, Some(theirs));
    finish(operator, running).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_recorded_kind_that_is_forbidden_holds_up_no_other() {
    let (operator, running) = start().await;
    let forbidden = Fault::fail(Failure::new(403).message("secrets is forbidden"));
    let _rule = operator.rig.proxy.inject(&Select::all().resource("secrets"), forbidden);
    let record =
        json!({"v": 1, "kinds": {"ConfigMap": ["."], "Deployment.apps": ["."], "Secret": ["."]}});
    let metadata = json!({"annotations": {RECORD: record.to_string()}});
    operator.edit_widget("a", json!({"metadata": metadata, "spec": {"size": 0}})).await;
    let error = operator.failed("a", "secrets is forbidden").await;
    assert!(error.starts_with("could not look for children of kind Secret"), "{error}");
    assert!(error.contains("list and delete that kind") && error.contains(RECORD), "{error}");
    assert_eq!(error.matches("secrets is forbidden").count(), 1, "{error}");
    assert_eq!(operator.maps().await, [""; 0]);
    let left = json!({"Deployment.apps": ["."], "Secret": ["."]});
    eventually_eq("the record", left, async || operator.record("a").await).await;
    running.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_damaged_record() {
    let (operator, running) = start().await;
    let metadata = json!({"annotations": {RECORD: r#"{"v":1,"kinds":"#}});
    operator.edit_widget("a", json!({"metadata": metadata, "spec": {"size": 0}})).await;
    let error =
        operator.failed("a", &format!("the annotation {RECORD} of its owner is damaged")).await;
    assert!(error.contains("could not apply Deployment.apps"), "{error}");
    finish(operator, running).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn children_of_another_object_or_outside_a_reconcile() {
    let (operator, kept) = (Operator::new().await, Arc::new(Mutex::new(None)));
    let keep = kept.clone();
    let running = operator.start(
        |it| it.manages::<ConfigMap>(),
        move |widget, client| {
            *keep.lock() = Some(client.children(&widget));
            async move { Ok(client.children(&Secret::default()).prune().await.map(drop)?) }
        },
    );
    operator.put("a", 1).await;
    operator.failed("a", "the owner must be the reconciled object").await;
    running.stop().await;
    let outlived = kept.lock().take().unwrap();
    let error = outlived.apply(config_map("late", "x")).await.unwrap_err();
    assert!(error.to_string().contains("the reconcile has ended"), "{error}");
    let plain = Client::builder("plain", operator.rig.env.client.clone()).build().unwrap();
    let error = plain.children(&Secret::default()).prune().await.unwrap_err();
    assert!(error.to_string().contains("belongs to no reconcile"), "{error}");
    assert_eq!(operator.maps().await, [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_forbidden_namespace_is_not_recorded_and_a_failed_apply_is_not_ready() {
    let operator = Operator::new().await;
    let _rule = operator
        .rig
        .proxy
        .inject(&Select::all().namespace("closed"), Fault::fail(Failure::new(403)));
    let running = operator.start(
        |it| it.manages::<ConfigMap>(),
        async |widget, client| {
            let (children, mut map) = (client.children(&widget), config_map("a", "x"));
            map.metadata.namespace =
                Some(if widget.spec.size == 1 { "closed" } else { "Not valid" }.into());
            let result = children.apply(map).await;
            let mut conditions = Vec::new();
            conditions.set_condition(children.condition("Ready"));
            Ok(result.map(drop).map_err(|error| format!("{error}; {}", conditions[0].reason))?)
        },
    );
    for (size, child) in [(1, "closed/a"), (2, "Not valid/a")] {
        operator.put("a", size).await;
        assert!(operator.failed("a", child).await.ends_with("ChildFailed"));
    }
    let widget = operator.widget("a").await.unwrap();
    assert!(widget.finalizers().is_empty() && widget.annotations().is_empty());
    running.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_child_that_no_longer_decodes() {
    let (operator, custom) = (Operator::new().await, WidgetKind::fresh());
    custom.install(shared_plane()).await;
    #[derive(kube_derive::Resource, serde::Serialize, serde::Deserialize)]
    #[resource(inherit = ConfigMap, crates(kube_core = "::kube_core"))]
    struct Sized {
        metadata: kube_core::ObjectMeta,
        spec: std::collections::BTreeMap<String, u32>,
    }
    let kind = KindOf::<Sized>::dynamic(custom.gvk());
    let managed = kind.clone();
    let running = operator.start(
        |it| it.watch(managed).managed(),
        move |widget, client| {
            let child = object(json!({"metadata": {"name": "a"}, "spec": {"size": 1}}));
            let child = kubeloop::reconcile::Child::of_kind(&kind, child);
            async move { Ok(client.children(&widget).apply(child).await.map(drop)?) }
        },
    );
    operator.put("a", 1).await;
    operator.ran("a").await;
    custom.put(&operator.rig.env, "a", -1).await;
    operator.failed("a", "spec.size").await;
    running.stop().await;
}

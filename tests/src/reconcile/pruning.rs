//! Pruning, and children that the garbage collector cannot reach.

use k8s_openapi::{
    api::{core::v1::Secret, rbac::v1::ClusterRole},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube_client::{Api, api::DeleteParams};
use kube_core::DynamicObject;
use kubeloop::{cache::Config, reconcile::Child};
use kubeloop_envtest::proxy::{Failure, Fault};

use super::*;

/// Keeps as many ConfigMaps as the Widget's size.
pub(super) async fn many_maps(widget: Arc<Widget>, client: Client) -> Result<(), Error> {
    let children = client.children(&widget);
    for n in 0..widget.spec.size {
        children.apply(config_map(&format!("map-{n}"), "x")).await?;
    }
    if let Some(name) = &widget.spec.reference {
        children.keep::<ConfigMap>(&ObjectKey::of(&widget).sibling(name));
    }
    children.prune().await?;
    Ok(())
}

impl Operator {
    pub(super) async fn maps(&self) -> Vec<String> {
        let maps = self.rig.env.api::<ConfigMap>().list(&Default::default()).await.unwrap();
        maps.iter().map(ResourceExt::name_any).collect()
    }

    pub(super) async fn record(&self, name: &str) -> Value {
        let text = self.widget(name).await.unwrap().annotations().get(RECORD).cloned();
        text.map_or(Value::Null, |text| {
            serde_json::from_str::<Value>(&text).unwrap()["kinds"].clone()
        })
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn only_proven_children_that_are_not_wanted_are_deleted() {
    let operator = Operator::new().await;
    let running = operator.start(|it| it.manages::<ConfigMap>(), many_maps);
    operator.put("a", 5).await;
    operator.ran("a").await;
    let mut copy = operator.map("map-4").await.unwrap();
    copy.metadata.name = Some("copy".into());
    (copy.metadata.uid, copy.metadata.resource_version) = (None, None);
    operator.rig.env.api().create(&Default::default(), &copy).await.unwrap();
    operator
        .edit_map("map-2", json!({"metadata": {"annotations": {"kubeloop/prune": "false"}}}))
        .await;

    operator.edit_widget("a", json!({"spec": {"size": 1, "reference": "map-3"}})).await;
    eventually_eq("the children", ["copy", "map-0", "map-2", "map-3"], async || {
        operator.maps().await
    })
    .await;
    running.stop().await;
    assert_eq!(operator.maps().await.len(), 4);
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_deleted_for_an_owner_that_has_changed_on_the_server() {
    let operator = Operator::new().await;
    let (gate, (started, mut has_started)) =
        (Arc::new(tokio::sync::Semaphore::new(0)), tokio::sync::mpsc::unbounded_channel());
    let waiting = gate.clone();
    let running = operator.start(
        |it| it.manages::<ConfigMap>(),
        move |widget, client| {
            let (gate, started) = (waiting.clone(), started.clone());
            async move {
                if widget.spec.size == 0 {
                    started.send(())?;
                    drop(gate.acquire().await?);
                }
                many_maps(widget, client).await
            }
        },
    );
    operator.put("a", 1).await;
    operator.ran("a").await;
    let child = operator.map("map-0").await;
    operator.put("a", 0).await;
    within("the reconcile", has_started.recv()).await;
    operator.put("a", 2).await;
    gate.add_permits(1);
    operator.failed("a", "the owner has changed").await;
    operator.expect_map("map-1", Some("x")).await;
    assert_eq!(operator.map("map-0").await, child);
    running.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn kinds_that_an_upgrade_retires_are_pruned_and_forgotten() {
    let (operator, custom) = (Operator::new().await, WidgetKind::fresh());
    custom.install(shared_plane()).await;
    let kind = KindOf::<Widget>::dynamic(custom.gvk());
    let running = operator.start(
        |it| it.manages::<ConfigMap>(),
        move |widget, client| {
            // An undeclared kind works too.
            let dynamic = KindOf::<DynamicObject>::dynamic(kind.gvk().clone());
            let child = Child::of_kind(
                &dynamic,
                object(json!({"metadata": {"name": "a"}, "spec": {"size": 1}})),
            );
            async move {
                client.children(&widget).apply(child).await?;
                one_map(widget, client).await
            }
        },
    );
    operator.put("a", 1).await;
    operator.ran("a").await;
    running.stop().await;
    assert_eq!(
        operator.record("a").await,
        json!({"ConfigMap": ["."], format!("Widget.{}", custom.group): ["."]})
    );
    custom.uninstall(shared_plane()).await;

    let running = operator.start(
        |it| it.manages::<Secret>(),
        async |widget, client| {
            let children = client.children(&widget);
            children.apply(object::<Secret>(json!({"metadata": {"name": "a"}}))).await?;
            children.prune().await?;
            Ok(())
        },
    );
    eventually_eq("the record", json!({"Secret": ["."]}), async || operator.record("a").await)
        .await;
    assert_eq!(operator.map("a").await, None);
    running.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_kind_is_recorded_only_while_it_has_children_so_an_upgrade_can_drop_it() {
    let operator = Operator::new().await;
    let running = operator.start(
        |it| it.manages::<ConfigMap>().manages::<Secret>(),
        async |widget, client| {
            let children = client.children(&widget);
            children.apply(config_map("a", "x")).await?;
            if widget.spec.size == 2 {
                children.apply(object::<Secret>(json!({"metadata": {"name": "a"}}))).await?;
            } else if widget.spec.size < 4 {
                children.keep::<Secret>(&ObjectKey::of(&widget));
            }
            children.prune().await?;
            Ok(())
        },
    );
    let (maps, both) = (json!({"ConfigMap": ["."]}), json!({"ConfigMap": ["."], "Secret": ["."]}));
    let owner = "PATCH widgets/a";
    // There is no reconcile before the watches have listed.
    let costs = || {
        let mut requests = operator.requests();
        requests.retain(|it| it.contains('/'));
        requests
    };
    for (size, requests, record) in [
        (0, &[owner, "PATCH configmaps/a", owner][..], &maps),
        (1, &[], &maps),
        (2, &[owner, "PATCH secrets/a"], &both),
        (3, &[], &both),
    ] {
        operator.put("a", size).await;
        assert_eq!(operator.ran("a").await, ["a"]);
        // The watch's own list comes at size 0, and is for no one owner.
        let uid = operator.widget("a").await.unwrap().uid().unwrap();
        let lists = Select::lists().resource("secrets").when(move |it| {
            size > 0 || it.query("labelSelector").is_some_and(|labels| labels.contains(&uid))
        });
        assert_eq!(operator.rig.proxy.requests(&lists).len(), 0, "at size {size}");
        assert_eq!(costs(), requests, "at size {size}");
        assert_eq!(operator.record("a").await, *record, "at size {size}");
    }
    operator.put("a", 4).await;
    eventually_eq("the record", maps, async || operator.record("a").await).await;
    running.stop().await;

    operator.runs.lock().clear();
    let forbidden = Fault::fail(Failure::new(403));
    let _rule = operator.rig.proxy.inject(&Select::all().resource("secrets"), forbidden);
    let running = operator.start(|it| it.manages::<ConfigMap>(), one_map);
    let first = eventually_some("a reconcile", async || operator.runs.lock().first().cloned());
    assert_eq!(first.await, ("a".into(), None));
    running.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn children_that_the_record_lacks_are_listed_and_recorded_again() {
    let (operator, elsewhere) = (Operator::new().await, Env::new().await);
    let (home, other) = (operator.rig.env.namespace.clone(), elsewhere.namespace.clone());
    let both = Config::new().namespace(&home).namespace(&other);
    let manager = operator.rig.builder().cache(|it| it.kind::<ConfigMap>(both)).build().unwrap();
    let places = [home, other.clone()];
    let running = operator.start_with(
        manager,
        |it| it.manages::<ConfigMap>(),
        move |widget, client| {
            let places = places.clone();
            async move {
                let children = client.children(&widget);
                for namespace in places.into_iter().filter(|_| widget.spec.size == 1) {
                    let mut map = config_map("a", "x");
                    map.metadata.namespace = Some(namespace);
                    children.apply(map).await?;
                }
                for map in children.list::<ConfigMap>().await? {
                    children.keep::<ConfigMap>(&ObjectKey::of(&map));
                }
                children.prune().await?;
                Ok(())
            }
        },
    );
    operator.put("a", 1).await;
    operator.ran("a").await;
    let record = json!({"ConfigMap": [".", other]});
    assert_eq!(operator.record("a").await, record);

    // As if both creations had timed out, and been stored after the next reconcile.
    let forget = json!({"metadata": {"annotations": {RECORD: null}}, "spec": {"size": 0}});
    operator.edit_widget("a", forget).await;
    eventually_eq("the record", record, async || operator.record("a").await).await;
    running.stop().await;
    assert_eq!(operator.maps().await, ["a"]);
    assert!(elsewhere.api::<ConfigMap>().get_opt("a").await.unwrap().is_some());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_skipped_child_of_an_unserved_optional_kind_does_not_stop_pruning() {
    let operator = Operator::new().await;
    let kind = KindOf::<DynamicObject>::dynamic(WidgetKind::fresh().gvk());
    let watched = kind.clone();
    let declare = |it: ControllerBuilder<Widget>| {
        it.manages::<ConfigMap>().watch(watched).if_missing(IfMissing::Empty).managed()
    };
    let running = operator.start(declare, move |widget, client| {
        let child = Child::of_kind(&kind, object(json!({"metadata": {"name": "a"}})));
        async move {
            let children = client.children(&widget);
            let error = children.apply(child).await.unwrap_err();
            assert!(error.client_error().is_some_and(|it| it.is_not_served()), "{error}");
            let condition = format!("{:?}", children.condition("Ready"));
            assert!(condition.contains("ChildrenReady"), "{condition}");
            many_maps(widget, client).await
        }
    });
    operator.put("a", 2).await;
    operator.expect_map("map-1", Some("x")).await;
    operator.put("a", 1).await;
    eventually_eq("the children", ["map-0"], async || operator.maps().await).await;
    running.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_skipped_child_survives_if_its_kind_is_served_again_before_the_pruning() {
    let (operator, optional) = (Operator::new().await, WidgetKind::fresh());
    optional.install(shared_plane()).await;
    let start = || {
        let (optional, kind) = (optional.clone(), KindOf::<DynamicObject>::dynamic(optional.gvk()));
        let watched = kind.clone();
        let declare = |it: ControllerBuilder<Widget>| {
            it.watch(watched).if_missing(IfMissing::Empty).managed()
        };
        operator.start(declare, move |widget, client| {
            let (optional, kind) = (optional.clone(), kind.clone());
            let child = object(json!({"metadata": {"name": "child"}, "spec": {"size": 1}}));
            async move {
                let children = client.children(&widget);
                if children.apply(Child::of_kind(&kind, child)).await.is_err() {
                    optional.install(shared_plane()).await;
                    while !children.list_for(&kind).await.is_ok_and(|it| it.len() == 1) {
                        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
                    }
                }
                children.prune().await?;
                Ok(())
            }
        })
    };
    let running = start();
    operator.put("a", 1).await;
    operator.ran("a").await;
    running.stop().await;
    let api = optional.api(&operator.rig.env);
    let uid = api.get("child").await.unwrap().uid();

    let mut unserved = optional.crd();
    unserved.spec.versions[0].served = false;
    let crds = Api::<CustomResourceDefinition>::all(operator.rig.env.client.clone());
    crds.patch(&optional.crd_name(), &PatchParams::default(), &KubePatch::Merge(unserved))
        .await
        .unwrap();
    let discover = async || {
        kube_client::discovery::pinned_kind(&operator.rig.env.client, &optional.gvk()).await
    };
    eventually("the kind to go", async || discover().await.is_err()).await;

    operator.runs.lock().clear();
    let running = start();
    eventually("a reconcile", async || !operator.runs.lock().is_empty()).await;
    assert_eq!(operator.runs.lock()[0], ("a".into(), None));
    assert_eq!(api.get("child").await.unwrap().uid(), uid);
    running.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn children_elsewhere_go_under_a_finalizer_unless_they_are_orphaned() {
    let (operator, elsewhere) = (Operator::new().await, Env::new().await);
    let (here, there) = (operator.rig.env.namespace.clone(), elsewhere.namespace.clone());
    let everywhere = Config::new().namespace(&here).namespace(&there);
    let manager =
        operator.rig.builder().cache(|it| it.kind::<ConfigMap>(everywhere)).build().unwrap();
    let declare =
        |it: ControllerBuilder<Widget>| it.manages::<ConfigMap>().manages::<ClusterRole>();
    let namespace = there.clone();
    let running = operator.start_with(manager, declare, move |widget, client| {
        let mut map = config_map(&widget.name_any(), "x");
        map.metadata.namespace = Some(namespace.clone());
        let role = json!({"metadata": {"name": format!("{namespace}-{}", widget.name_any())}});
        async move {
            let children = client.children(&widget);
            if widget.spec.size > 0 {
                children.apply(map).await?;
                children.apply(object::<ClusterRole>(role)).await?;
            }
            children.prune().await?;
            Ok(())
        }
    });
    let (roles, widgets) =
        (Api::<ClusterRole>::all(elsewhere.client.clone()), operator.rig.env.api::<Widget>());
    let count = async |name: &str| {
        let map = elsewhere.api::<ConfigMap>().get_opt(name).await.unwrap();
        let role = roles.get_opt(&format!("{there}-{name}")).await.unwrap();
        map.iter().count() + role.iter().count()
    };
    let finalizers =
        async |name: &str| operator.widget(name).await.map(|it| it.finalizers().to_vec());
    for name in ["pruned", "deleted", "held", "orphaned", "undecodable", "both", "repaired"] {
        operator.put(name, 1).await;
        eventually_eq("the children", 2, async || count(name).await).await;
        assert_eq!(finalizers(name).await.unwrap(), [RECORD]);
    }

    operator.put("pruned", 0).await;
    eventually_eq("the finalizers", Some(vec![]), async || finalizers("pruned").await).await;
    assert_eq!((count("pruned").await, operator.record("pruned").await), (0, Value::Null));

    operator
        .edit_widget("held", json!({"metadata": {"finalizers": [RECORD, "example.com/hold"]}}))
        .await;
    for name in ["held", "deleted"] {
        widgets.delete(name, &DeleteParams::background()).await.unwrap();
    }
    eventually_eq("the Widget", None, async || finalizers("deleted").await).await;
    assert_eq!((count("deleted").await, count("held").await), (0, 2));
    operator.edit_widget("held", json!({"metadata": {"finalizers": [RECORD]}})).await;
    eventually_eq("the Widget", None, async || finalizers("held").await).await;
    assert_eq!(count("held").await, 0);

    operator.put("undecodable", -1).await;
    let untyped = WidgetKind::typed().api(&operator.rig.env);
    untyped.delete("undecodable", &DeleteParams::background()).await.unwrap();
    eventually("it to go", async || untyped.get_opt("undecodable").await.unwrap().is_none()).await;
    assert_eq!(count("undecodable").await, 0);

    // The garbage collector's part is over before the operator hears of any of it.
    operator.put("both", -1).await;
    operator.put("repaired", -1).await;
    let held = operator.rig.proxy.hold_events(&Select::watches().resource("widgets"));
    for name in ["orphaned", "both", "repaired"] {
        untyped.delete(name, &DeleteParams::orphan()).await.unwrap();
        operator.edit_widget(name, json!({"metadata": {"finalizers": [RECORD]}})).await;
    }
    operator.put("repaired", 0).await;
    drop(held);
    for name in ["orphaned", "both", "repaired"] {
        eventually("it to go", async || untyped.get_opt(name).await.unwrap().is_none()).await;
    }
    running.stop().await;
    assert_eq!([count("orphaned").await, count("both").await, count("repaired").await], [2; 3]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_own_writes_of_an_owner_that_waits_for_the_finalizer_trigger_nothing() {
    let operator = Operator::new().await;
    operator.put("a", 1).await;
    operator
        .edit_widget("a", json!({"metadata": {"finalizers": [RECORD, "example.com/hold"]}}))
        .await;
    operator.rig.env.api::<Widget>().delete("a", &Default::default()).await.unwrap();
    let running = operator.start(
        |it| it.manages::<ConfigMap>(),
        async |widget, client| {
            let note = Some(client.context().unwrap().id().to_string());
            client
                .modify_status(&widget, |it| it.status.get_or_insert_default().note = note.clone())
                .await?;
            Ok(())
        },
    );
    operator.ran("a").await;
    for name in ["b", "c"] {
        operator.put(name, 1).await;
        assert_eq!(operator.ran(name).await, [name]);
    }
    running.stop().await;
}

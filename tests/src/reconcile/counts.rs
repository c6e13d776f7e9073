//! What each step costs an operator with six children.

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Secret, Service, ServiceAccount},
};

use super::*;

async fn six_children(widget: Arc<Widget>, client: Client) -> Result<(), Error> {
    let (name, children) = (widget.name_any(), client.children(&widget));
    let source = widget.spec.reference.as_deref().unwrap_or("none");
    let source = client.get::<Secret>(&ObjectKey::of(&widget).sibling(source)).await?;
    let version = source.and_then(|it| it.resource_version()).unwrap_or_default();

    let metadata = json!({"name": name});
    children.apply(object::<ServiceAccount>(json!({"metadata": metadata}))).await?;
    children
        .apply(object::<Secret>(json!({"metadata": metadata, "stringData": {"a": "b"}})))
        .await?;
    children.apply(config_map(&name, &widget.spec.size.to_string())).await?;
    children.apply(config_map(&format!("{name}-source"), &version)).await?;
    let spec = json!({"clusterIP": "None", "selector": {"app": name}, "ports": [{"port": 80}]});
    children.apply(object::<Service>(json!({"metadata": metadata, "spec": spec}))).await?;
    children.apply(deployment(&name, &name, "one")).await?;
    children.prune().await?;

    let ready = children.condition("Ready");
    let report = |it: &mut Widget| {
        it.status.get_or_insert_default().conditions.set_condition(ready.clone());
    };
    client.modify_status(&widget, report).await?;
    Ok(())
}

struct Counter {
    operator: Operator,
    round: u32,
}

impl Counter {
    fn start(&self) -> Running {
        let declare = |it: ControllerBuilder<Widget>| {
            let it = it.reads_on_demand::<Secret>().manages::<ServiceAccount>().manages::<Secret>();
            it.manages::<ConfigMap>().manages::<Service>().manages::<Deployment>()
        };
        self.operator.start(declare, six_children)
    }

    /// The reconciles and requests of `a` and `b` since the last call, once there has been one of `a`.
    ///
    /// Each watch keeps its order. So when a later change to each kind has reached the Widget `probe`,
    /// every earlier event has been handled.
    async fn count(&mut self) -> (Vec<String>, Vec<String>) {
        let (operator, env) = (&self.operator, &self.operator.rig.env);
        let mut runs = operator.ran("a").await;
        self.round += 1;
        let touch =
            KubePatch::Merge(json!({"metadata": {"labels": {"round": self.round.to_string()}}}));
        for (group, kind, plural) in [
            ("", "ServiceAccount", "serviceaccounts"),
            ("", "Secret", "secrets"),
            ("", "ConfigMap", "configmaps"),
            ("", "Service", "services"),
            ("apps", "Deployment", "deployments"),
            ("test.example.com", "Widget", "widgets"),
        ] {
            use kube_client::api::{Api, ApiResource, DynamicObject};
            let resource = ApiResource::from_gvk_with_plural(
                &GroupVersionKind::gvk(group, "v1", kind),
                plural,
            );
            let api = Api::<DynamicObject>::namespaced_with(
                env.client.clone(),
                &env.namespace,
                &resource,
            );
            api.patch("probe", &Default::default(), &touch).await.unwrap();
            runs.extend(operator.ran("probe").await);
        }
        let mut requests = operator.requests();
        runs.retain(|name| name != "probe");
        requests.retain(|request| !request.contains("/probe"));
        (runs, requests)
    }

    async fn expect(&mut self, requests: &[&str]) {
        assert_eq!(
            self.count().await,
            (vec!["a".into()], requests.iter().map(|&it| it.into()).collect())
        );
    }

    async fn set_deployment_status(&self, status: Value) {
        let (api, patch) = (self.operator.rig.env.api::<Deployment>(), json!({"status": status}));
        api.patch_status("a", &Default::default(), &KubePatch::Merge(patch)).await.unwrap();
    }

    async fn ready(&self) -> (String, String) {
        let condition =
            self.operator.widget("a").await.unwrap().status.unwrap().conditions.remove(0);
        (condition.status, condition.message)
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_step_takes_one_reconcile_and_only_the_requests_that_change_something() {
    let mut counter = Counter { operator: Operator::new().await, round: 0 };
    let (operator, env) = (&counter.operator, &counter.operator.rig.env);
    for name in ["probe", "b"] {
        operator.put(name, 1).await;
    }
    let running = counter.start();
    eventually("the first reconciles", async || operator.runs.lock().len() == 2).await;
    (_, _) = (operator.ran("b").await, operator.requests());
    let widgets = env.api::<Widget>();
    let mut a = Widget::sized("a", 1);
    a.spec.reference = Some("tls".into());
    widgets.create(&Default::default(), &a).await.unwrap();
    let applies = [
        "PATCH serviceaccounts/a",
        "PATCH secrets/a",
        "PATCH configmaps/a",
        "PATCH configmaps/a-source",
        "PATCH services/a",
        "PATCH deployments/a",
    ];
    let status = "PATCH widgets/a/status";
    // The record, the children, and a look at the version that the record has made.
    counter
        .expect(&[&["PATCH widgets/a"], &applies[..], &["GET widgets/a", status]].concat())
        .await;

    counter.operator.edit_widget("a", json!({"spec": {"size": 2}})).await;
    counter.expect(&["PATCH configmaps/a", status]).await;

    counter.set_deployment_status(json!({"collisionCount": 1})).await;
    counter.expect(&[]).await;
    assert_eq!(counter.ready().await.0, "False");
    assert!(counter.ready().await.1.ends_with("/a: replicas is 0 of 1"));
    let conditions = json!([
        {"type": "Available", "status": "True"},
        {"type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable"},
    ]);
    let rolled_out = json!({"replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1, "conditions": conditions});
    counter.set_deployment_status(rolled_out).await;
    counter.expect(&[status]).await;
    assert_eq!(counter.ready().await, ("True".into(), String::new()));

    counter.operator.rig.create_secret("tls").await;
    counter.expect(&["GET secrets/tls", "PATCH configmaps/a-source"]).await;
    counter.operator.edit_widget("a", json!({"metadata": {"labels": {"x": "y"}}})).await;
    counter.expect(&[]).await;

    running.stop().await;
    let versions = async |operator: &Operator| {
        let deployment = operator.rig.env.api::<Deployment>().get("a").await.unwrap();
        let secret = operator.rig.env.api::<Secret>().get("a").await.unwrap();
        (operator.widget("a").await, operator.map("a").await, deployment, secret)
    };
    let before = versions(&counter.operator).await;
    let running = counter.start();
    eventually("the restart", async || counter.operator.runs.lock().len() == 3).await;
    let (mut runs, mut requests) = counter.count().await;
    runs.sort();
    assert_eq!(runs, ["a", "b"]);
    requests.retain(|it| it.starts_with("PATCH") && it.contains("/a"));
    assert_eq!(requests, applies);
    assert_eq!(versions(&counter.operator).await, before);
    running.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn children_cost_nothing_at_rest_although_their_kind_is_also_read_through_a_narrow_informer()
{
    use kubeloop::{
        cache::Config,
        informer::{Scope, Transform},
    };

    let transform = Transform::metadata(|it| it.annotations = None);
    for scope in [Scope::new().transform(transform), Scope::new().labels("a=b".parse().unwrap())] {
        let operator = Operator::new().await;
        let builder = operator.rig.builder();
        let manager = builder.cache(|it| it.kind::<ConfigMap>(Config::new().scope(scope)));
        let declare =
            |it: ControllerBuilder<Widget>| it.reads::<ConfigMap>().manages::<ConfigMap>();
        let running = operator.start_with(manager.build().unwrap(), declare, one_map);
        operator.put("a", 1).await;
        (_, _) = (operator.ran("a").await, operator.requests());
        operator.edit_widget("a", json!({"metadata": {"labels": {"x": "y"}}})).await;
        operator.ran("a").await;
        assert_eq!(operator.requests(), [""; 0]);
        running.stop().await;
    }
}

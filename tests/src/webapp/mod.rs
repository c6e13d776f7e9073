//! The `webapp` example, driven from outside. It watches every namespace, so each test has a control
//! plane of its own.

use std::{
    io::{Read, Write},
    net::{TcpListener, TcpStream},
};

use k8s_openapi::{
    api::{
        apps::v1::Deployment,
        coordination::v1::Lease,
        core::v1::{Secret, Service},
        events::v1::Event,
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube_client::{
    Api, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Patch, PatchParams},
};
use kubeloop_envtest::{ControlPlane, User, proxy::Select};
use serde_json::{Value, json};

use crate::support::{
    Env, Example, eventually, eventually_eq, eventually_some, install_example, strict_plane,
};

struct Rig {
    env: Env,
    apps: Api<DynamicObject>,
    /// Has only the roles that `manifests` prints.
    operator: User,
    plane: ControlPlane,
}

impl Rig {
    async fn new() -> Self {
        let plane = strict_plane().await;
        let env = Env::on(&plane).await;
        let roles = ["--leader-elect", "manifests", "--only=rbac"];
        let operator = install_example(&plane, "webapp", &roles).await;

        let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("example.com", "v1", "WebApp"));
        let apps = Api::namespaced_with(env.client.clone(), &env.namespace, &kind);
        Self { env, apps, operator, plane }
    }

    async fn install_crd(&self) {
        let mut printer = Example::start("webapp", self.plane.kubeconfig(), &["--print-crd"]);
        let crd: CustomResourceDefinition = serde_json::from_value(printer.next().await).unwrap();
        assert!(printer.exited().await.success());
        self.plane.install_crds([crd]).await.unwrap();
    }

    async fn apply(&self, name: &str, spec: Value) {
        let app = json!({"apiVersion": "example.com/v1", "kind": "WebApp", "metadata": {"name": name}, "spec": spec});
        self.apps.patch(name, &PatchParams::apply("test"), &Patch::Apply(app)).await.unwrap();
    }

    async fn put_secret(&self, value: &str) -> Secret {
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "tls"}, "stringData": {"key": value}});
        let params = PatchParams::apply("test");
        self.env.api().patch("tls", &params, &Patch::Apply(secret)).await.unwrap()
    }

    async fn deployment(&self, name: &str) -> Option<Deployment> {
        self.env.api().get_opt(name).await.unwrap()
    }

    /// Waits for an image, a replica count, a Secret's version and the `Reconciled` status.
    async fn expect(&self, name: &str, expected: Value) {
        eventually_eq("the Deployment and the status", expected, async || {
            let spec = &json!(self.deployment(name).await)["spec"];
            let app = self.apps.get(name).await.unwrap();
            let status = &app.data["status"];
            let current = status["observedGeneration"] == json!(app.metadata.generation);
            json!([
                spec["template"]["spec"]["containers"][0]["image"],
                spec["replicas"],
                spec["template"]["metadata"]["annotations"]["example.com/secret-version"],
                current.then_some(&status["conditions"][0]["status"]),
            ])
        })
        .await;
    }
}

#[tokio::test]
async fn keeps_a_deployment_through_edits_outages_and_deletion() {
    let rig = Rig::new().await;
    rig.install_crd().await;
    let proxy = rig.operator.proxy().unwrap();
    let mut operator = Example::start("webapp", proxy.kubeconfig(), &[]);

    rig.apply("a", json!({"image": "one", "replicas": 2})).await;
    rig.expect("a", json!(["one", 2, null, "True"])).await;
    let app = rig.apps.get("a").await.unwrap();
    assert_eq!(app.finalizers(), ["example.com/cleanup"]);
    let owner = rig.deployment("a").await.unwrap().owner_references()[0].clone();
    assert_eq!((Some(owner.uid), owner.controller), (app.uid(), Some(true)));
    eventually_eq("the Events", [Some("Created".to_owned())], async || {
        let events = rig.env.api::<Event>().list(&Default::default()).await.unwrap();
        Vec::from_iter(events.into_iter().map(|event| event.reason))
    })
    .await;

    rig.apply("a", json!({"image": "two", "replicas": 0, "secretName": "tls"})).await;
    rig.expect("a", json!(["two", 0, null, "False"])).await;
    for value in ["first", "second"] {
        let version = rig.put_secret(value).await.resource_version();
        rig.expect("a", json!(["two", 0, version, "True"])).await;
    }
    rig.apply("a", json!({"image": "two", "replicas": 1})).await;
    rig.expect("a", json!(["two", 1, null, "True"])).await;

    let has_service = async || rig.env.api::<Service>().get_opt("a").await.unwrap().is_some();
    for expose in [true, false, true] {
        rig.apply("a", json!({"image": "two", "replicas": 1, "expose": expose})).await;
        eventually_eq("the Service", expose, has_service).await;
    }

    // The operator learns of this deletion only by comparing lists.
    let watches = Select::watches().resource("deployments");
    let held = proxy.hold_events(&watches);
    rig.env.api::<Deployment>().delete("a", &Default::default()).await.unwrap();
    proxy.force_relist(&watches);
    drop(held);
    rig.expect("a", json!(["two", 1, null, "True"])).await;
    operator.terminate().await;

    assert_eq!(format!("{:?}", proxy.forbidden_requests()), "[]");

    // A new process reconciles `a` before it gets to `b`'s deletion, and stores nothing.
    proxy.clear_requests();
    let before = rig.deployment("a").await;
    let mut operator = Example::start("webapp", proxy.kubeconfig(), &[]);
    rig.apply("b", json!({"image": "one", "replicas": 1})).await;
    rig.expect("b", json!(["one", 1, null, "True"])).await;
    rig.apps.delete("b", &Default::default()).await.unwrap();
    eventually("the WebApp to go", async || rig.apps.get_opt("b").await.unwrap().is_none()).await;
    assert_eq!(rig.deployment("b").await, None);
    operator.terminate().await;
    assert_eq!(proxy.requests(&Select::writes().name("a")).len(), 2, "one apply for each child");
    assert!(!operator.log().contains("lacks these permissions"));
    assert_eq!(rig.deployment("a").await, before);
}

#[tokio::test]
async fn copes_with_odd_specs_and_the_deployments_of_others() {
    let rig = Rig::new().await;
    rig.install_crd().await;
    let proxy = rig.operator.proxy().unwrap();
    let mut operator = Example::start("webapp", proxy.kubeconfig(), &[]);
    let deployments = rig.env.api::<Deployment>();
    let put = async |name: &str, owners: Value, containers: Value| {
        let labels = json!({"app": name});
        let template = json!({"metadata": {"labels": labels}, "spec": {"containers": containers}});
        let deployment = json!({
            "metadata": {"name": name, "ownerReferences": owners},
            "spec": {"selector": {"matchLabels": labels}, "template": template},
        });
        let deployment = serde_json::from_value(deployment).unwrap();
        deployments.create(&Default::default(), &deployment).await.unwrap();
    };
    let theirs = json!({"name": "proxy", "image": "theirs"});
    let rival =
        json!({"apiVersion": "v1", "kind": "Pod", "name": "x", "uid": "1", "controller": true});
    put("taken", json!([rival]), json!([theirs])).await;
    put("unowned", json!([]), json!([theirs])).await;
    let unowned = rig.deployment("unowned").await;

    let long = "a".repeat(253);
    rig.apply("huge", json!({"image": "one", "replicas": 1_u64 << 32})).await;
    rig.apply("refused", json!({"image": "", "replicas": 1})).await;
    for name in ["taken", "unowned", "sidecar", &long] {
        rig.apply(name, json!({"image": "one", "replicas": 1})).await;
    }
    rig.apply("path", json!({"image": "one", "replicas": 1, "secretName": "a/b"})).await;
    rig.expect(&long, json!(["one", 1, null, "True"])).await;
    rig.expect("path", json!(["one", 1, null, "False"])).await;
    rig.expect("sidecar", json!(["one", 1, null, "True"])).await;
    let containers = json!({"containers": [theirs, {"name": "app", "image": "old"}]});
    let inject = Patch::Merge(json!({"spec": {"replicas": 7, "template": {"spec": containers}}}));
    deployments.patch("sidecar", &Default::default(), &inject).await.unwrap();
    rig.expect("sidecar", json!(["theirs", 1, null, "True"])).await;
    let spec = json!(rig.deployment("sidecar").await.unwrap().spec);
    assert_eq!(spec["template"]["spec"]["containers"][1]["image"], "one");

    rig.expect("taken", json!(["theirs", 1, null, null])).await;
    deployments.delete("taken", &Default::default()).await.unwrap();
    rig.expect("taken", json!(["one", 1, null, "True"])).await;

    operator.logged("/unowned: it exists and is not this owner's").await;
    rig.apps.delete("unowned", &Default::default()).await.unwrap();
    eventually("the WebApp to go", async || rig.apps.get_opt("unowned").await.unwrap().is_none())
        .await;
    assert_eq!(rig.deployment("unowned").await, unowned);

    operator.terminate().await;
    let refused = Select::writes().when(|it| it.status().is_some_and(|status| status == 422));
    let attempts = proxy.requests(&refused).len();
    assert!(attempts == 1, "{attempts} attempts, though the error is terminal");
}

#[tokio::test]
async fn takes_over_from_its_first_release_in_place() {
    let rig = Rig::new().await;
    rig.install_crd().await;
    let mut old = Example::start("webapp-0-1", rig.operator.kubeconfig(), &[]);
    let version = rig.put_secret("value").await.resource_version();
    rig.apply("a", json!({"image": "one", "replicas": 2, "secretName": "tls"})).await;
    rig.expect("a", json!(["one", 2, version, "True"])).await;
    old.terminate().await;
    let before = rig.deployment("a").await.unwrap();

    let mut new = Example::start("webapp", rig.operator.kubeconfig(), &[]);
    let marked = async || rig.deployment("a").await.filter(|it| !it.labels().is_empty());
    let after = eventually_some("the marks", marked).await;
    assert_eq!((after.uid(), after.spec), (before.uid(), before.spec));
    // The first release set this annotation without an apply.
    rig.apply("a", json!({"image": "one", "replicas": 2})).await;
    rig.expect("a", json!(["one", 2, null, "True"])).await;
    new.terminate().await;
}

#[tokio::test]
async fn leaves_an_orphaned_deployment_even_if_its_cache_lags() {
    let rig = Rig::new().await;
    rig.install_crd().await;
    let _collector = rig.plane.start_controller_manager(&[]).await.unwrap();
    let proxy = rig.operator.proxy().unwrap();
    let mut operator = Example::start("webapp", proxy.kubeconfig(), &[]);
    for (name, lags) in [("a", false), ("b", true)] {
        rig.apply(name, json!({"image": "one", "replicas": 1})).await;
        rig.expect(name, json!(["one", 1, null, "True"])).await;
        let hold =
            |resource| lags.then(|| proxy.hold_events(&Select::watches().resource(resource)));
        let (apps, deployments) = (hold("webapps"), hold("deployments"));
        rig.apps.delete(name, &DeleteParams::orphan()).await.unwrap();
        let finalizers =
            async || rig.apps.get_opt(name).await.unwrap().map(|it| it.finalizers().len());
        eventually("the orphaning", async || finalizers().await < Some(2)).await;
        if lags {
            // The operator now sees a plain deletion, and a Deployment that is still its own.
            proxy.force_relist(&Select::watches().resource("webapps"));
            drop(apps);
            let deletes = Select::writes().method(http::Method::DELETE);
            eventually("its attempt", async || !proxy.requests(&deletes).is_empty()).await;
        }
        drop(deployments);
        eventually_eq("the WebApp's finalizers", None, finalizers).await;
        assert_eq!(rig.deployment(name).await.unwrap().owner_references(), []);
    }
    operator.terminate().await;
}

#[tokio::test]
async fn waits_for_its_crd_serves_probes_and_hands_over_its_lease() {
    let rig = Rig::new().await;
    let free = || TcpListener::bind("127.0.0.1:0").unwrap();
    let [probes, metrics] = [free(), free()].map(|it| it.local_addr().unwrap().to_string());
    let args = ["--leader-elect", "--probe-addr", &probes, "--metrics-addr", &metrics];
    let mut first = Example::start("webapp", rig.operator.kubeconfig(), &args);
    let serves = async |addr: &str, path: &str, parts: &[&str]| {
        let has_all = |page: String| parts.iter().all(|part| page.contains(part));
        eventually(&format!("{parts:?} at {path}"), async || get(addr, path).is_ok_and(has_all))
            .await;
    };
    serves(&probes, "/healthz", &[" 200 "]).await;
    serves(&probes, "/readyz", &[" 500 ", "example.com/v1 WebApp"]).await;
    rig.install_crd().await;
    serves(&probes, "/readyz", &[" 200 "]).await;

    let leases = Api::<Lease>::namespaced(rig.env.client.clone(), "default");
    let holder = async || leases.get("webapp").await.unwrap().spec?.holder_identity;
    let leader = holder().await.unwrap();
    let mut second = Example::start("webapp", rig.operator.kubeconfig(), &["--leader-elect"]);
    rig.apply("a", json!({"image": "one", "replicas": 1})).await;
    rig.expect("a", json!(["one", 1, null, "True"])).await;
    serves(&metrics, "/metrics", &["controller_runtime_reconcile_total{controller=\"webapp\""])
        .await;

    first.terminate().await;
    let successor = async || holder().await.filter(|it| !it.is_empty() && *it != leader);
    eventually_some("another leader", successor).await;
    rig.apply("a", json!({"image": "two", "replicas": 1})).await;
    rig.expect("a", json!(["two", 1, null, "True"])).await;
    second.terminate().await;
}

fn get(addr: &str, path: &str) -> std::io::Result<String> {
    let mut stream = TcpStream::connect(addr)?;
    stream.set_read_timeout(Some(crate::support::PATIENCE))?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
    let mut page = String::new();
    stream.read_to_string(&mut page)?;
    Ok(page)
}

//! The standard `main` and its manifests, through the `webapp` example.

use serde_json::{Value, json};

use crate::support::{
    Example, eventually, install_example, kubectl, own_plane, printed, shared_plane, unique,
};

#[tokio::test]
async fn two_installations_coexist_with_names_that_look_like_other_things_and_restricted_pods() {
    let plane = own_plane().start().await.unwrap();
    for (namespace, image) in [("no", "1e3"), ("012", "true"), ("1e3", "12:30")] {
        let args =
            ["--leader-elect", "--metrics-addr=:8080", "manifests", "--user-roles=aggregated"];
        let manifests =
            printed("webapp", &[&args[..], &["-n", namespace, "--image", image]].concat()).await;
        kubectl(&plane, &["apply", "--server-side", "--validate=strict", "-f-"], &manifests);
        kubectl(
            &plane,
            &["label", "namespace", namespace, "pod-security.kubernetes.io/enforce=restricted"],
            "",
        );

        let deployment =
            kubectl(&plane, &["get", "deployment/webapp", "-n", namespace, "-ojson"], "");
        let spec = deployment.parse::<Value>().unwrap()["spec"]["template"]["spec"].take();
        assert_eq!(spec["containers"][0]["image"], image);
        let pod =
            json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "a" }, "spec": spec });
        kubectl(&plane, &["create", "--dry-run=server", "-n", namespace, "-f-"], &pod.to_string());
    }
    let bindings = kubectl(
        &plane,
        &["get", "clusterrolebindings", "-oname", "-lapp.kubernetes.io/name=webapp"],
        "",
    );
    assert_eq!(bindings.lines().count(), 3);
    let conditions = "-ojsonpath={..conditions.x-kubernetes-list-map-keys}";
    assert_eq!(kubectl(&plane, &["get", "crd/webapps.example.com", conditions], ""), r#"["type"]"#);
}

#[tokio::test]
async fn the_operators_lease_requests_and_no_others_get_the_leader_election_level() {
    const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/default/leases/webapp";
    let plane = own_plane().start().await.unwrap();
    let account = install_example(&plane, "webapp", &["--leader-elect", "manifests"]).await;
    let uid = ["get", "prioritylevelconfiguration/leader-election", "-ojsonpath={.metadata.uid}"];
    let election = kubectl(&plane, &uid, "");
    let level = async |client: kube::Client, path: &str| {
        let request = http::Request::get(path).body(kube::client::Body::empty()).unwrap();
        let response = client.send(request).await.unwrap();
        response.headers()["x-kubernetes-pf-prioritylevel-uid"].to_str().unwrap().to_owned()
    };
    eventually("the FlowSchema", async || level(account.client(), LEASE).await == election).await;
    for path in ["/api/v1/namespaces/default/secrets/a", &LEASE.replace("default", "other")] {
        assert_ne!(level(account.client(), path).await, election, "{path}");
    }
    let other = plane.add_user("system:serviceaccount:default:other", []).await.unwrap();
    assert_ne!(level(other.client(), LEASE).await, election);

    let dispatched = || {
        let page = kubectl(&plane, &["get", "--raw=/metrics"], "");
        let series = r#"apiserver_flowcontrol_dispatched_requests_total{flow_schema="webapp.default",priority_level="leader-election"} "#;
        page.lines().find_map(|it| it.strip_prefix(series)).unwrap().parse::<u32>().unwrap()
    };
    let before = dispatched();
    let mut operator = Example::start("webapp", account.kubeconfig(), &["--leader-elect"]);
    eventually("a read, a create and a renewal", async || dispatched() >= before + 3).await;
    operator.terminate().await;
}

#[tokio::test]
async fn missing_permissions_are_reported_in_one_message() {
    let watch = kubeloop_envtest::Permission::new("", "secrets", &["get", "list", "watch"]);
    let user = shared_plane().add_user(&unique("powerless"), [watch]).await.unwrap();
    let kubeconfig = format!("--kubeconfig={}", user.kubeconfig().display());
    let mut operator =
        Example::start("webapp", "/nonexistent".as_ref(), &[&kubeconfig, "--zap-encoder=json"]);
    operator.logged("lacks these permissions").await;
    operator.terminate().await;
    let log = operator.log();
    let [report] = Vec::from_iter(log.lines().filter(|it| it.contains("lacks these")))[..] else {
        panic!()
    };
    let report = report.parse::<Value>().unwrap()["fields"]["message"].to_string();
    for missing in ["patch webapps.example.com/status, for webapp", "delete services"] {
        assert!(report.contains(missing) && !report.contains("secrets"), "{report}");
    }
}

#[tokio::test]
async fn with_a_namespace_selector_only_what_no_role_can_grant_is_reported_as_missing() {
    let namespaces = kubeloop_envtest::Permission::new("", "namespaces", &["list", "watch"]);
    for granted in [vec![namespaces], vec![]] {
        let errors = usize::from(granted.is_empty());
        let user = shared_plane().add_user(&unique("tenants"), granted).await.unwrap();
        let mut operator =
            Example::start("webapp", user.kubeconfig(), &["--namespace-selector=team=none"]);
        operator.logged("each watched namespace must grant").await;
        operator.terminate().await;
        let log = operator.log();
        let reports = Vec::from_iter(log.lines().filter(|it| it.contains("lacks these")));
        assert_eq!(reports.len(), errors, "{log}");
        assert!(
            reports.iter().all(|it| it.contains("list namespaces") && !it.contains("services"))
        );
    }
}

#[tokio::test]
async fn a_bad_flag_and_a_missing_cluster_each_have_their_status_and_their_cause() {
    for (args, status, named) in [
        (&["--probe-addr", "nowhere"][..], 2, "--probe-addr"),
        (&["manifests", "-n", "a", "--image", "a b"], 2, "--image"),
        (&["--kubeconfig", "/nonexistent"], 1, "No such file"),
        (&["manifests", "-n", "a", "--image", "b", "--check", "/dev/null"], 1, "stale from line 1"),
    ] {
        let mut operator = Example::start("webapp", "/nonexistent".as_ref(), args);
        assert_eq!(operator.exited().await.code(), Some(status));
        operator.logged(named).await;
    }
    let help = printed("webapp", &["--help"]).await;
    assert!(
        help.contains("--leader-elect")
            && help.contains("manifests")
            && !help.contains("--webhook"),
        "{help}"
    );
}

#[tokio::test]
async fn the_webhooks_of_a_local_run_are_printed_without_an_image_or_a_deployment() {
    let args = ["--webhook-url=https://127.0.0.1:9443", "manifests", "-n", "a", "--only=webhooks"];
    let text = printed("admission", &args).await;
    assert_eq!(
        Vec::from_iter(text.lines().filter_map(|it| it.strip_prefix("kind: "))),
        [
            "CustomResourceDefinition",
            "MutatingWebhookConfiguration",
            "ValidatingWebhookConfiguration"
        ]
    );
}

use std::time::Duration;

use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{Node, Pod, Secret},
    rbac::v1::Role,
};
use kubeloop_core::{Declaration, GroupVersionKind, ResourceInfo};
use serde_json::{Value, json};

use crate::*;

fn builder() -> Builder {
    Installation::builder("shop", "tools", "example.com/shop:1")
}

fn widgets(description: &str) -> Crd {
    let schema = json!({ "type": "object", "properties": { "description": { "type": "string", "description": description } } });
    let version = json!({ "name": "v1", "served": true, "storage": true, "schema": { "openAPIV3Schema": schema } });
    let names = json!({ "kind": "Widget", "plural": "widgetry" });
    let spec = json!({ "group": "example.com", "scope": "Cluster", "names": names, "versions": [version] });
    serde_json::from_value(json!({ "metadata": { "name": "widgetry.example.com" }, "spec": spec }))
        .unwrap()
}

#[test]
fn roles_hold_the_least_that_allows_what_was_declared() {
    let widget = GroupVersionKind::gvk("example.com", "v2", "Widget");
    let declarations = [
        Declaration::of::<Pod>(&["get", "list"]).namespace("a").namespace("b").needed_by("one"),
        Declaration::of::<Pod>(&["get"]).needed_by("two"),
        Declaration::of::<Pod>(&["patch"]).on_subresource("status").namespace("a"),
        Declaration::of::<Node>(&["watch"]).namespace("a"),
        Declaration::of::<Secret>(&["create", "get"]).namespace("tools").on_object("tls"),
        Declaration::new(widget, &["delete"]).namespace("a"),
    ];
    let build = |all: Vec<_>| builder().crds([widgets("")]).declarations(all).build().unwrap();
    let installation = build(declarations.to_vec());
    let expected = [
        "watch nodes",
        "get pods, for one and two",
        "delete widgetry.example.com",
        "list pods in a, for one",
        "patch pods/status in a",
        "list pods in b, for one",
        "create secrets in tools",
        "get secrets \"tls\" in tools",
    ];
    assert_eq!(Vec::from_iter(installation.grants().iter().map(Grant::to_string)), expected);
    let rules = json!([
        { "apiGroups": [""], "resources": ["secrets"], "verbs": ["create"] },
        { "apiGroups": [""], "resources": ["secrets"], "resourceNames": ["tls"], "verbs": ["get"] },
    ]);
    assert_eq!(json!(installation.roles[2].rules), rules);
    assert_eq!(installation.cluster_roles[0].metadata.name.as_deref(), Some("shop.tools"));
    assert_eq!(build(declarations.into_iter().rev().collect()).to_yaml(), installation.to_yaml());

    let namespaced = builder().declarations([Declaration::of::<Pod>(&["get"]).namespace("a")]);
    assert_eq!(namespaced.build().unwrap().cluster_roles, []);
}

#[test]
fn an_unknown_plural_is_an_error_until_it_is_declared() {
    let gvk = GroupVersionKind::gvk("example.com", "v1", "Goose");
    let watch = Declaration::new(gvk.clone(), &["watch"]);
    let error = grants(std::slice::from_ref(&watch)).unwrap_err().to_string();
    assert!(error.contains("example.com/v1 Goose") && error.contains("of_resource"), "{error}");
    let geese = Declaration::of_resource(ResourceInfo::namespaced(gvk, "geese"), &[]);
    assert_eq!(grants(&[watch, geese]).unwrap()[0].to_string(), "watch geese.example.com");
}

#[test]
fn the_deployment_follows_from_the_settings_and_arguments_stay_text() {
    let args = ["--a=$(HOME)", "no", "1e3", "x: y\n- z #"];
    let elected = builder().elects_leader(true).grace_period(Duration::from_secs(45)).args(args);
    let installation = elected.probe_port(8081).webhook_port(9443, Some("hooks")).build().unwrap();
    let read: Vec<Value> = serde_saphyr::from_str_multiple(&installation.to_yaml()).unwrap();
    assert_eq!(read, installation.objects());
    let spec = &read.last().unwrap()["spec"];
    let pod = &spec["template"]["spec"];
    assert_eq!(json!([spec["replicas"], pod["terminationGracePeriodSeconds"]]), json!([2, 55]));
    assert_eq!(pod["containers"][0]["args"], json!(["--a=$$(HOME)", "no", "1e3", "x: y\n- z #"]));
    assert_eq!(json!(installation.services)[0]["spec"]["ports"][0]["port"], 443);

    let alone = json!(builder().build().unwrap().deployment.spec);
    assert_eq!(json!([alone["replicas"], alone["strategy"]]), json!([1, { "type": "Recreate" }]));
}

#[test]
fn the_flow_schema_comes_with_an_election_and_covers_only_where_leases_are_renewed() {
    let others = builder().declarations([
        Declaration::of::<Lease>(&["get", "update"]),
        Declaration::of::<Lease>(&["get"]).namespace("read"),
        Declaration::of::<Pod>(&["update"]).namespace("pods"),
    ]);
    let own =
        others.clone().declarations([Declaration::of::<Lease>(&["update"]).namespace("locks")]);
    for without in [others.elects_leader(true), own.clone()] {
        assert_eq!(without.build().unwrap().flow_schema, None);
    }
    let installation = own.elects_leader(true).build().unwrap();
    let rule = &json!(installation.flow_schema)["spec"]["rules"][0];
    assert_eq!(rule["resourceRules"][0]["namespaces"], json!(["locks"]));
    assert_eq!(
        rule["subjects"][0]["serviceAccount"],
        json!({ "name": "shop", "namespace": "tools" })
    );
    assert!(installation.to_yaml().contains("kind: FlowSchema"));
    assert!(!installation.rbac_to_yaml().contains("FlowSchema"));
}

#[test]
fn each_bad_setting_is_named() {
    let with_image = |image| Installation::builder("a", "b", image);
    let [whole, short, upper] = [("0f", 32), ("0f", 31), ("0F", 32)]
        .map(|(byte, count)| format!("a.io/b:1@sha256:{}", byte.repeat(count)));
    for image in ["a", "localhost:5000/a/b_c:V1.2", "[::1]:5000/a", &whole] {
        with_image(image).build().unwrap();
    }
    let bad =
        ["", "a b", "App", "a:", "a//b", "a\nb: c", "a@b", "-a", "https://a.io/b", &short, &upper];
    let images = bad.map(|image| (with_image(image), "image"));
    for (builder, named) in images.into_iter().chain([
        (Installation::builder("my_operator", "b", "c"), "name"),
        (Installation::builder("a", "B", "c"), "namespace"),
        (Installation::builder("1st", "b", "c").metrics_port(1), "Service"),
        (builder().probe_port(80).metrics_port(80), "port"),
        (builder().probe_port(0), "port"),
        (builder().mount_secret("a", "certs"), "folder"),
    ]) {
        let error = builder.build().unwrap_err().to_string();
        assert!(error.contains(named), "{named}: {error}");
    }
}

#[test]
fn a_crd_may_be_replaced_only_by_one_that_has_its_versions() {
    let (v1, mut v2) = (widgets(""), widgets(""));
    v2.spec.versions[0].name = "v2".into();
    let mut both = v2.clone();
    both.spec.versions.extend(v1.spec.versions.clone());
    let apart = builder().crds([v1, v2]);
    let error = apart.clone().build().unwrap_err().to_string();
    assert!(error.contains("widgetry.example.com/v1") && error.contains("`spoke`"), "{error}");
    assert_eq!(apart.crds([both.clone()]).build().unwrap().crds, [both]);
}

#[test]
fn large_crds_and_written_roles_are_warned_of_and_aggregation_is_asked_for() {
    let builder = builder().crds([widgets(&"x".repeat(300_000))]);
    let mut installation =
        builder.clone().declarations([Declaration::of::<Role>(&["create"])]).build().unwrap();
    assert_eq!(installation.warnings().len(), 2);
    installation.drop_descriptions();
    assert!(matches!(&installation.warnings()[..], [only] if only.contains("escalate")));
    assert!(installation.crds_to_yaml().contains("description:"), "the field of that name stays");

    for aggregate in [false, true] {
        let roles = builder
            .clone()
            .user_roles(true)
            .aggregated_user_roles(aggregate)
            .build()
            .unwrap()
            .rbac_to_yaml();
        assert!(roles.contains(":editor") && roles.contains("aggregate-to-view") == aggregate);
    }
}

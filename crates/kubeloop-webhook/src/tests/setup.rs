use super::*;

fn builder() -> Builder {
    Webhooks::builder("shop", "tools")
}

#[test]
fn the_configurations_and_the_crd_come_from_what_is_registered() {
    let pods = Hook::mutator(async |pod: Pod, _| Ok(pod)).labels("a=b,!c".parse().unwrap());
    let pods = pods.ignore_failures(true).reinvoke(true).timeout(Duration::from_secs(3));
    let disks_hook = allow()
        .then(Hook::delete_validator(async |_: Review<v2::Disk>| Ok(())))
        .subresource("status");
    let webhooks =
        builder().hook(pods).hook(disks_hook).conversion(disks().storage("v1")).build().unwrap();

    let service = |path| json!({ "service": { "name": "shop-webhook", "namespace": "tools", "path": path, "port": 443 } });
    let mutating = json!(webhooks.mutating_configuration());
    assert_eq!(mutating["metadata"]["name"], "shop.tools");
    let spared = json!({ "key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["kube-system", "tools"] });
    let labels = json!([{ "key": "a", "operator": "In", "values": ["b"] }, { "key": "c", "operator": "DoesNotExist" }]);
    let pods = json!({
        "name": "mutate--v1-pod.shop.kubeloop",
        "admissionReviewVersions": ["v1"],
        "clientConfig": service("/mutate--v1-pod"),
        "rules": [{ "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE", "UPDATE"] }],
        "namespaceSelector": { "matchExpressions": [spared] },
        "objectSelector": { "matchExpressions": labels },
        "failurePolicy": "Ignore",
        "reinvocationPolicy": "IfNeeded",
        "sideEffects": "None",
        "timeoutSeconds": 3,
    });
    assert_eq!(mutating["webhooks"], json!([pods]));

    let validating = &json!(webhooks.validating_configuration())["webhooks"][0];
    assert_eq!(validating["clientConfig"], service("/validate-example-com-v2-disk"));
    assert_eq!(
        (&validating["failurePolicy"], &validating["namespaceSelector"]),
        (&json!("Fail"), &Value::Null)
    );
    assert_eq!(validating["rules"][1]["resources"], json!(["disks/status"]));
    assert_eq!(validating["rules"][0]["operations"], json!(["CREATE", "UPDATE", "DELETE"]));

    let spec = webhooks.crds().remove(0).spec;
    let versions = Vec::from_iter(spec.versions.iter().map(|it| (&*it.name, it.storage)));
    assert_eq!(versions, [("v1", true), ("v3", false), ("v2", false)]);
    assert_eq!(json!(spec.conversion)["webhook"]["clientConfig"], service("/convert"));
}

#[test]
fn each_mistake_is_named_when_the_webhooks_are_built() {
    let mutator = || Hook::mutator(async |it: ConfigMap, _| Ok(it));
    let twice = disks().spoke::<v1::Disk>(|_, _| Err("".into()), |_, _| Err("".into()));
    for (builder, named) in [
        (builder().hook(allow()).hook(allow()), "/validate-example-com-v2-disk is used twice"),
        (builder().hook(allow().path("/convert")).conversion(disks()), "/convert is used twice"),
        (builder().hook(allow().path("/a/b")).hook(allow().path("/a.b")), "is taken"),
        (builder().hook(allow().path("/Check?")), "needs a path"),
        (builder().hook(Hook::raw_validator("/a", async |_, _| Ok(()))), "needs a `rule`"),
        (builder().hook(allow().timeout(Duration::from_millis(1500))), "`timeout`"),
        (builder().hook(allow().labels("a>1".parse().unwrap())), "`<` or `>`"),
        (builder().hook(allow().operations([Operation::Delete])), "`delete_validator`"),
        (builder().hook(mutator().operations([Operation::Delete])), "cannot mutate on a delete"),
        (builder().hook(allow().then(mutator())), "different kinds"),
        (builder().hook(allow().then(allow().ignore_failures(true))), "given to `then`"),
        (builder().conversion(disks().storage("v4")), "lacks its storage version example.com/v4"),
        (builder().conversion(twice), "has example.com/v1 twice"),
        (builder().conversion(Conversion::<v2::Disk>::hub()), "only its hub"),
        (builder().conversion(disks()).conversion(disks()), "two conversions"),
        (builder().url("http://127.0.0.1:1"), "`url`"),
        (builder().url("https://a:b@localhost"), "`url`"),
        (builder().url("https://localhost:99999"), "`url`"),
        (builder().url("https://localhost/path"), "`url`"),
        (Webhooks::builder("Shop", "tools"), r#"name "Shop""#),
    ] {
        let error = builder.build().unwrap_err().to_string();
        assert!(error.contains(named), "{named}: {error}");
    }
    assert_eq!(builder().url("https://[::1]:9443/").build().unwrap().0.host, "::1");
}

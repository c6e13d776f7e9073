//! The `admission` example, as one replica with the roles that it prints.

use kubeloop_envtest::Port;

use super::*;
use crate::{
    manager::get,
    support::{
        Example, eventually, eventually_eq, eventually_some, install_example, printed, strict_plane,
    },
};

fn backends(version: &str) -> String {
    format!("/apis/example.com/{version}/namespaces/default/backends")
}

#[tokio::test(flavor = "multi_thread")]
async fn it_starts_with_objects_stored_in_an_old_version_and_does_its_whole_job() {
    let plane = strict_plane().await;
    let (client, ports) = (plane.client(), [(); 2].map(|()| Port::reserve().unwrap()));
    let [addr, probes] = ports.each_ref().map(Port::addr);
    let flags = format!(
        "--webhook-url=https://{addr} --webhook-addr={addr} --probe-addr={probes} --webhook-drain=0"
    );
    let flags = Vec::from_iter(flags.split(' '));

    let mut old: Value = printed("admission", &["--print-crd"]).await.parse().unwrap();
    old["spec"]["conversion"].take();
    old["spec"]["versions"] = json!([old["spec"]["versions"][1]]);
    old["spec"]["versions"][0]["storage"] = json!(true);
    install(&client, &old).await;
    let backend = |version: &str, name: &str, spec: Value| json!({ "apiVersion": format!("example.com/{version}"), "kind": "Backend", "metadata": { "name": name }, "spec": spec });
    let stored = backend("v1", "old", json!({ "address": "db:5432" }));
    eventually("the CRD", async || send(&client, "POST", &backends("v1"), &stored).await.is_ok())
        .await;
    let user = install_example(&plane, "admission", &[&flags[..], &["manifests"]].concat()).await;

    let proxy = user.proxy().unwrap();
    let mut example = Example::start("admission", proxy.kubeconfig(), &flags);
    let observed = async |name: &str| {
        let object = read(&client, &format!("{}/{name}", backends("v2"))).await.unwrap_or_default();
        json!([object["spec"], object["status"]["observedGeneration"]])
    };
    eventually_eq("the old object", json!([{ "host": "db", "port": 5432 }, 1]), async || {
        observed("old").await
    })
    .await;
    assert_eq!(get(Some(probes), "/readyz").await.0, 200);

    let apply = async |version, spec| {
        let path = format!("{}/new?fieldManager=user", backends(version));
        send(&client, "APPLY", &path, &backend(version, "new", spec)).await
    };
    let empty = eventually_some("the validator", async || {
        let dry_run = format!("{}?dryRun=All", backends("v1"));
        let refused =
            send(&client, "POST", &dry_run, &backend("v1", "a", json!({ "address": "" }))).await;
        Some(refusal(Err::<(), _>(refused.err()?))).filter(|it| it.code == 422)
    });
    assert_eq!(empty.await.details.unwrap().causes[0].field, "spec.host");
    assert_eq!(apply("v2", json!({ "host": "web" })).await.unwrap()["spec"]["port"], 80);
    eventually_eq("its status", json!([{ "host": "web", "port": 80 }, 1]), async || {
        observed("new").await
    })
    .await;
    // The server takes the fields of the last apply out, and converts an object without a spec.
    assert_eq!(
        apply("v1", json!({ "address": "web:81" })).await.unwrap()["spec"]["address"],
        "web:81"
    );
    assert_eq!(
        apply("v2", json!({ "host": "web", "port": 80 })).await.unwrap()["spec"]["port"],
        80
    );
    assert_eq!(refusal(apply("v2", json!({ "host": "other" })).await).code, 422);
    assert_eq!(
        read(&client, &format!("{}/new", backends("v1"))).await.unwrap()["spec"]["address"],
        "web:80"
    );

    let create_pod = async |namespace: &str| {
        let app = json!({ "name": "app", "image": "app:1", "command": ["run"] });
        let helper = json!({ "name": "helper", "image": "helper:1", "restartPolicy": "Always" });
        let metadata = json!({ "name": "a", "labels": { "example.com/inject": "true" } });
        let pod = json!({ "metadata": metadata, "spec": { "containers": [app], "initContainers": [helper] } });
        let path = format!("/api/v1/namespaces/{namespace}/pods");
        send(&client, "POST", &path, &pod).await.unwrap()["spec"].take()
    };
    let spec = create_pod("kube-public").await;
    let containers = spec["containers"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| json!([it["name"], it["image"], it["command"]]));
    assert_eq!(
        Value::from_iter(containers),
        json!([["sidecar", "sidecar:1", null], ["app", "app:1", ["run"]]])
    );
    assert_eq!(spec["initContainers"][0]["restartPolicy"], "Always");

    example.terminate().await;

    assert_eq!(format!("{:?}", proxy.forbidden_requests()), "[]");
    assert_eq!(
        create_pod("default").await["containers"][0]["name"],
        "app",
        "its own Pods do not need it"
    );
}

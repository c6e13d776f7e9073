//! The `admission` example's webhooks are installed from its own manifests, and refuse a bad write.

use std::{fs, process::Command};

use anyhow::{Result, bail, ensure};
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind, PostParams},
};
use kubeloop_envtest::Port;
use serde_json::json;

use crate::{
    cluster::Cluster,
    example::{self, Example},
};

/// Returns the operator, without which the server could not serve Backends.
pub(crate) async fn show(cluster: &Cluster) -> Result<Example> {
    println!("\n5. Install the admission operator, and create a Backend with an empty host");
    let port = Port::reserve()?;
    let addr = port.addr();
    let flags = format!("--webhook-addr={addr} --webhook-url=https://{addr} --webhook-drain=0");
    let flags = Vec::from_iter(flags.split(' '));
    let manifests = [&flags[..], &["manifests", "--namespace=default", "--only=webhooks"]].concat();
    apply(cluster, &example::output("admission", &manifests)?)?;
    let mut operator = Example::start("admission", cluster, &flags)?;

    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("example.com", "v2", "Backend"));
    let backends = Api::<DynamicObject>::default_namespaced_with(cluster.plane.client(), &kind);
    let backend = DynamicObject::new("orders", &kind).data(json!({"spec": {"host": ""}}));
    // Until the server has loaded the webhook's configuration, it would store the object.
    let dry_run = PostParams { dry_run: true, ..PostParams::default() };
    let refused = async |_: &_| match backends.create(&dry_run, &backend).await {
        Err(kube::Error::Api(status)) if status.code == 422 => Ok(status.message),
        other => bail!("the server answered {other:?}"),
    };
    operator.expect(refused).await?;
    Ok(operator)
}

fn apply(cluster: &Cluster, manifests: &[u8]) -> Result<()> {
    let home = tempfile::tempdir()?;
    let file = home.path().join("manifests.yaml");
    fs::write(&file, manifests)?;
    let mut kubectl = Command::new(cluster.plane.kubectl()?);
    kubectl.env_clear().env("KUBECONFIG", cluster.plane.kubeconfig()).env("HOME", home.path());
    let output = kubectl.args(["apply", "--server-side", "-f"]).arg(file).output()?;
    ensure!(output.status.success(), "kubectl failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

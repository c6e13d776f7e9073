//! One WebApp's children are created, repaired and pruned, and follow its Secret.

use anyhow::{Result, ensure};
use kube::ResourceExt;
use serde_json::json;

use crate::{
    cluster::{Cluster, SECRET},
    example::Example,
};

const NAME: &str = "shop";

pub(crate) async fn show(cluster: &Cluster, operator: &mut Example) -> Result<()> {
    println!("\n1. Create the WebApp {NAME}, which is exposed and uses the Secret {SECRET}");
    cluster.apply_secret("first").await?;
    let mut spec =
        json!({"image": "nginx:1.28", "replicas": 2, "secretName": SECRET, "expose": true});
    cluster.apply_app(NAME, &spec).await?;
    let created = async |_: &_| {
        cluster.up_to_date(NAME).await?;
        cluster.services.get(NAME).await?;
        Ok("it has a Deployment and a Service".into())
    };
    operator.expect(created).await?;

    println!("\n2. Delete its Deployment");
    let deleted = cluster.deployments.get(NAME).await?.uid();
    cluster.deployments.delete(NAME, &Default::default()).await?;
    let repaired = async |_: &_| {
        ensure!(cluster.up_to_date(NAME).await?.uid() != deleted, "the Deployment is the old one");
        Ok("it has a new one".into())
    };
    operator.expect(repaired).await?;

    println!("\n3. Change the Secret, which the operator only reads");
    let version = cluster.apply_secret("second").await?;
    let followed = async |_: &_| {
        let template = json!(cluster.up_to_date(NAME).await?.spec)["template"].take();
        let found = &template["metadata"]["annotations"]["example.com/secret-version"];
        ensure!(*found == version, "the Pod template has the Secret's version {found}");
        Ok(format!("the Pod template has the Secret's new version, {version}"))
    };
    operator.expect(followed).await?;

    println!("\n4. Stop exposing it");
    spec["expose"] = false.into();
    cluster.apply_app(NAME, &spec).await?;
    let pruned = async |_: &_| {
        cluster.up_to_date(NAME).await?;
        ensure!(cluster.services.get_opt(NAME).await?.is_none(), "the Service is still there");
        Ok("the Service is pruned".into())
    };
    operator.expect(pruned).await
}

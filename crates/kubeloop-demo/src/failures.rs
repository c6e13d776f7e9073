//! Two WebApps cannot work, and the debug page says why.

use anyhow::{Result, bail};
use kube::api::{Patch, PatchParams};
use serde_json::json;

use crate::{
    cluster::{Cluster, SECRET},
    example::{DebugPage, Example},
};

pub(crate) async fn show(cluster: &Cluster, operator: &mut Example) -> Result<()> {
    println!("\n8. Create more WebApps, of which two cannot work");
    // Someone else's, so that the WebApp of this name cannot have its own.
    let taken = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "blog"}, "spec": {"ports": [{"port": 80}]}});
    cluster.services.patch("blog", &PatchParams::apply("demo"), &Patch::Apply(taken)).await?;
    for (name, image, secret) in [
        ("blog", "ghost:5", None),
        ("cart", "nginx:1.28", Some(SECRET)),
        ("checkout", "nginx:1.28", Some(SECRET)),
        ("search", "", None),
        ("wiki", "nginx:1.28", Some("missing")),
    ] {
        let spec = json!({"image": image, "replicas": 2, "secretName": secret, "expose": true});
        cluster.apply_app(name, &spec).await?;
    }
    operator.expect(blames_just_those).await
}

async fn blames_just_those(page: &DebugPage) -> Result<String> {
    let failing = page.state("state=failing").await?;
    let keys = failing["keys"].as_array().into_iter().flatten();
    let keys = Vec::from_iter(keys.filter_map(|it| it["key"].as_str().zip(it["error"].as_str())));
    let [("default/blog", blog), ("default/search", search)] = keys[..] else {
        bail!("the debug page has {failing}");
    };
    Ok(format!("the debug page says why\n   blog: {blog}\n   search: {search}"))
}

use std::{process::Command, time::Duration};

use anyhow::{Context, Result};
use greeter::{Greeting, GreetingSpec};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, CustomResourceExt, api::Patch};
use kubeloop_envtest::{ControlPlane, Permission, Process};
use serde_json::json;

const PATIENCE: Duration = Duration::from_secs(120);

#[tokio::test]
async fn the_config_map_is_created_updated_and_repaired() -> Result<()> {
    let plane = ControlPlane::start().await?;
    plane.install_crds([Greeting::crd()]).await?;
    let permissions = [
        Permission::new("example.com", "greetings", &["get", "list", "watch"]),
        Permission::new("", "configmaps", &["get", "list", "watch", "create", "patch"]),
        Permission::new("coordination.k8s.io", "leases", &["get", "create", "update"]),
    ];
    let user = plane.add_user("greeter", permissions).await?;
    let mut command = Command::new(env!("CARGO_BIN_EXE_greeter"));
    let mut operator = Process::spawn(command.env_clear().env("KUBECONFIG", user.kubeconfig()))?;

    let greetings = Api::<Greeting>::default_namespaced(plane.client());
    let configs = Api::<ConfigMap>::default_namespaced(plane.client());
    let greeting = Greeting::new("first", GreetingSpec { to: "world".into() });
    greetings.create(&Default::default(), &greeting).await?;
    wait_for_text(&configs, "Hello, world").await?;

    let edit = Patch::Merge(json!({ "spec": { "to": "again" } }));
    greetings.patch("first", &Default::default(), &edit).await?;
    wait_for_text(&configs, "Hello, again").await?;

    configs.delete("first", &Default::default()).await?;
    wait_for_text(&configs, "Hello, again").await?;

    assert!(operator.stop(PATIENCE).await?.success());
    Ok(())
}

async fn wait_for_text(configs: &Api<ConfigMap>, text: &str) -> Result<()> {
    let poll = async {
        while json!(configs.get_opt("first").await?)["data"]["text"] != text {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    };
    tokio::time::timeout(PATIENCE, poll).await.with_context(|| format!("never saw {text:?}"))?
}

use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use kubeloop::{controller::Error, prelude::*};
use serde::{Deserialize, Serialize};

#[derive(kube::CustomResource, Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Greeting", namespaced)]
struct GreetingSpec {
    to: String,
}

async fn reconcile(greeting: Arc<Greeting>, client: Client) -> Result<Action, Error> {
    let mut config = ConfigMap::default();
    config.metadata.name = Some(greeting.name_any());
    config.metadata.namespace = greeting.namespace();
    config.data = Some([("text".into(), format!("Hello, {}", greeting.spec.to))].into());
    config.set_controller(&*greeting)?;
    client.apply(&config).await?;
    Ok(Action::done())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt::init();
    let kube = kube::Client::try_default().await?;
    let manager = Manager::builder("greeter", kube).leader_election("greeter").build()?;
    let client = manager.client();
    manager.add(
        manager
            .controller::<Greeting>()
            .owns::<ConfigMap>()
            .reconcile(move |greeting, _cx| reconcile(greeting, client.clone())),
    )?;
    Ok(manager.run().await?)
}

//! The README's operator: keeps a ConfigMap for each `Greeting`.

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
    if greeting.metadata.deletion_timestamp.is_some() {
        return Ok(Action::done());
    }
    let mut new = ConfigMap::default();
    new.metadata.name = Some(greeting.name_any());
    new.metadata.namespace = greeting.namespace();
    new.set_controller(&*greeting)?;
    let edit = |config: &mut ConfigMap| {
        config.data = Some([("text".into(), format!("Hello, {}", greeting.spec.to))].into());
        config.check_controller(&greeting) // Fails if it is someone else's, or has been orphaned.
    };
    client.create_or_update(new, edit).await?;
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

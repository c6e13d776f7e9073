//! The README's operator: keeps a ConfigMap for each `Greeting`.

use std::{process::ExitCode, sync::Arc};

use k8s_openapi::api::core::v1::ConfigMap;
use kubeloop::{controller::Error, operator::Operator, prelude::*};
use serde::{Deserialize, Serialize};

#[derive(kube::CustomResource, Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Greeting", namespaced)]
struct GreetingSpec {
    to: String,
}

async fn reconcile(greeting: Arc<Greeting>, client: Client) -> Result<Action, Error> {
    let mut config = ConfigMap::default();
    config.metadata.name = Some(greeting.name_any());
    config.data = Some([("text".into(), format!("Hello, {}", greeting.spec.to))].into());
    client.children(&greeting).apply(config).await?; // No request unless something differs.
    Ok(Action::done())
}

#[tokio::main]
async fn main() -> ExitCode {
    let operator = Operator::new("greeter", |manager| {
        let greetings = manager.controller::<Greeting>().manages::<ConfigMap>();
        Ok(manager.add(greetings.reconcile_with(reconcile))?)
    });
    operator.crd::<Greeting>().main().await
}

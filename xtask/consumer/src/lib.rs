//! Keeps a ConfigMap for each `Greeting`.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::CustomResource;
use kubeloop::{client::Client, controller::Error, prelude::*};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, CustomResource, Debug, Deserialize, JsonSchema, Serialize)]
#[kube(group = "example.com", version = "v1", kind = "Greeting", namespaced)]
pub struct GreetingSpec {
    pub to: String,
}

pub async fn reconcile(greeting: Arc<Greeting>, client: Client) -> Result<Action, Error> {
    if greeting.metadata.deletion_timestamp.is_some() {
        return Ok(Action::done());
    }
    let mut new = ConfigMap::default();
    new.metadata.name = Some(greeting.name_any());
    new.metadata.namespace = greeting.namespace();
    new.set_controller(&*greeting)?;
    let edit = |config: &mut ConfigMap| {
        config.data = Some([("text".into(), format!("Hello, {}", greeting.spec.to))].into());
        config.check_controller(&greeting)
    };
    client.create_or_update(new, edit).await?;
    Ok(Action::done())
}

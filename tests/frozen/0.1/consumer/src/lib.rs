//! Keeps a ConfigMap for each `Greeting`.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{CustomResource, api::ObjectMeta};
use kubeloop::{client::Client, controller::Error, prelude::*};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, CustomResource, Debug, Deserialize, JsonSchema, Serialize)]
#[kube(group = "example.com", version = "v1", kind = "Greeting", namespaced)]
pub struct GreetingSpec {
    pub to: String,
}

pub async fn reconcile(greeting: Arc<Greeting>, client: Client) -> Result<Action, Error> {
    let config = ConfigMap {
        metadata: ObjectMeta {
            name: greeting.metadata.name.clone(),
            namespace: greeting.namespace(),
            owner_references: Some(greeting.controller_owner_ref(&()).into_iter().collect()),
            ..ObjectMeta::default()
        },
        data: Some([("text".into(), format!("Hello, {}", greeting.spec.to))].into()),
        ..ConfigMap::default()
    };
    client.apply(&config).await?;
    Ok(Action::done())
}

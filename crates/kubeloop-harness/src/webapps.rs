//! The custom resource of the operator. `go/webapp.go` declares the same type.

#![allow(missing_docs, reason = "the names are those of the `webapp` example")]

use k8s_openapi::{
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    apimachinery::pkg::apis::meta::v1::Condition,
};
use kube_derive::CustomResource;
use serde::{Deserialize, Serialize};
use serde_json::json;

pub const FINALIZER: &str = "example.com/cleanup";
pub const SECRET_VERSION: &str = "example.com/secret-version";

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize)]
#[kube(group = "example.com", version = "v1", kind = "WebApp", namespaced)]
#[kube(status = "WebAppStatus", schema = "disabled", crates(kube_core = "::kube_core"))]
#[serde(rename_all = "camelCase")]
pub struct WebAppSpec {
    pub image: String,
    pub replicas: i32,
    pub secret_name: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WebAppStatus {
    pub observed_generation: Option<i64>,
    pub conditions: Vec<Condition>,
}

pub fn definition() -> serde_json::Result<CustomResourceDefinition> {
    let object = |properties| json!({ "type": "object", "properties": properties });
    let (string, integer) = (json!({ "type": "string" }), json!({ "type": "integer" }));
    let condition = object(json!({
        "type": string, "status": string, "reason": string, "message": string,
        "observedGeneration": integer, "lastTransitionTime": string,
    }));
    let schema = object(json!({
        "spec": object(json!({ "image": string, "replicas": integer, "secretName": string })),
        "status": object(json!({
            "observedGeneration": integer,
            "conditions": { "type": "array", "items": condition },
        })),
    }));
    serde_json::from_value(json!({
        "metadata": { "name": "webapps.example.com" },
        "spec": {
            "group": "example.com",
            "scope": "Namespaced",
            "names": { "kind": "WebApp", "plural": "webapps" },
            "versions": [{
                "name": "v1", "served": true, "storage": true,
                "subresources": { "status": {} },
                "schema": { "openAPIV3Schema": schema },
            }],
        },
    }))
}

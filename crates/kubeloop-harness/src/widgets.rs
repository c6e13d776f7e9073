//! A custom resource with no owner. `go/widget.go` declares the same type.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube_derive::CustomResource;
use serde::{Deserialize, Serialize};

/// The spec of a [`Widget`].
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize)]
#[kube(group = "bench.example.com", version = "v1", kind = "Widget", namespaced)]
#[kube(status = "WidgetStatus", schema = "disabled", crates(kube_core = "::kube_core"))]
pub struct WidgetSpec {
    image: String,
    replicas: i32,
    hosts: Vec<String>,
    settings: BTreeMap<String, String>,
}

/// The status of a [`Widget`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WidgetStatus {
    conditions: Vec<Condition>,
}

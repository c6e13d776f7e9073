//! The definition of Widgets, and their contents.

use std::collections::BTreeMap;

use fastrand::Rng;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::json;

use super::{Item, text};

pub(crate) const PATH: &str = "/apis/bench.example.com/v1/widgets";

pub(super) fn definition() -> serde_json::Result<CustomResourceDefinition> {
    let schema = json!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true });
    serde_json::from_value(json!({
        "metadata": { "name": "widgets.bench.example.com" },
        "spec": {
            "group": "bench.example.com",
            "scope": "Namespaced",
            "names": { "kind": "Widget", "plural": "widgets" },
            "versions": [{
                "name": "v1", "served": true, "storage": true,
                "schema": { "openAPIV3Schema": schema },
            }],
        },
    }))
}

pub(super) fn widget(rng: &mut Rng, namespace: &str) -> Item {
    let app = text::app(rng);
    let name = format!("{app}-{}", text::suffix(rng, 8));
    let settings: BTreeMap<_, _> =
        (0..rng.u8(4..12)).map(|_| text::setting(rng, namespace)).collect();
    let conditions = ["Ready", "Available", "Reconciled"].map(|condition| {
        json!({
            "type": condition, "status": "True", "reason": "AsExpected", "observedGeneration": 1,
            "message": format!("{name} is at revision {}", text::hex(rng, 8)),
            "lastTransitionTime": text::time(text::moment(rng)),
        })
    });
    Item {
        collection: format!("/apis/bench.example.com/v1/namespaces/{namespace}/widgets"),
        object: json!({
            "apiVersion": "bench.example.com/v1",
            "kind": "Widget",
            "metadata": { "name": name, "labels": { "app.kubernetes.io/name": app } },
            "spec": {
                "image": format!("registry.example.com/{app}@sha256:{}", text::hex(rng, 64)),
                "replicas": rng.u8(1..20),
                "hosts": [format!("{name}.example.com"), format!("{name}.{namespace}.svc")],
                "settings": settings,
            },
            "status": { "conditions": conditions },
        }),
        status: None,
    }
}

//! Protobuf must give exactly the values that JSON gives.

use crate::support::{PATIENCE, eventually_some, own_plane};
use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret};
use kube_client::Client;
use kube_core::{DynamicObject, GroupVersionKind, TypeMeta};
use kubeloop_core::ResourceInfo;
use kubeloop_wire::{Discovery, Format, ListOptions, Query, RawObject, path, send};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use std::fmt::Debug;

#[tokio::test]
async fn every_built_in_kind_decodes_as_its_json_does() {
    // Its own, because Nodes, quotas and the like would disturb other tests.
    let plane = own_plane().start().await.unwrap();
    let client = plane.client();
    let served = Discovery::new(client.clone()).served().await.unwrap();
    create_samples(&client, served.resources()).await;
    let minor: u32 = client.apiserver_version().await.unwrap().minor.parse().unwrap();
    // The documented exception: before 1.34, JSON has `null` for a template's unset timestamp.
    let expected = |mut value: Value| {
        if minor < 34 {
            remove_unset_timestamps(&mut value);
        }
        value
    };

    // The only kind that can be listed but not watched is ComponentStatus, which is not stored:
    // listing it makes the server probe a scheduler and a controller manager.
    let resources: Vec<_> = served.resources().iter().filter(|r| r.supports("watch")).collect();
    assert!(resources.len() >= 50, "only {} kinds", resources.len());
    for resource in resources {
        let whole = Query::new(resource.clone());
        let kind = resource.gvk().kind.as_str();
        for (query, format) in [
            (whole.clone(), format_of(kind)),
            (whole.clone().keep_managed_fields(true), format_of(kind)),
            (whole.metadata_only(true), Format::Protobuf),
        ] {
            for (binary, text) in list_both_ways(&client, &query).await {
                let name = format!("{resource} {}", text.summary().key());
                assert_eq!(binary.decoder().format(), format, "{name}");
                assert_eq!(text.decoder().format(), Format::Json, "{name}");
                assert_eq!(binary.owner_uid(), text.owner_uid(), "{name}");
                let value: Value = binary.decode().unwrap();
                assert_same(&name, &value, &expected(text.decode().unwrap()));
                assert_eq!(value["kind"], kind);
                let dynamic = |raw: &RawObject| json!(raw.decode::<DynamicObject>().unwrap());
                assert_same(&name, &dynamic(&binary), &expected(dynamic(&text)));
                match kind {
                    "Pod" => assert_decodes_alike::<Pod>(&binary, &text),
                    "ConfigMap" => assert_decodes_alike::<ConfigMap>(&binary, &text),
                    "Secret" => assert_decodes_alike::<Secret>(&binary, &text),
                    _ => {}
                }
            }
        }
    }
}

fn remove_unset_timestamps(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|name, value| name != "creationTimestamp" || !value.is_null());
            fields.values_mut().for_each(remove_unset_timestamps);
        }
        Value::Array(items) => items.iter_mut().for_each(remove_unset_timestamps),
        _ => {}
    }
}

fn format_of(kind: &str) -> Format {
    if kind == "APIService" { Format::Json } else { Format::Protobuf }
}

async fn create_samples(client: &Client, resources: &[ResourceInfo]) {
    let samples: Vec<Value> = serde_saphyr::from_str(include_str!("objects.yaml")).unwrap();
    for mut sample in samples {
        let types: TypeMeta = serde_json::from_value(sample.clone()).unwrap();
        let gvk = GroupVersionKind::try_from(types).unwrap();
        // An older server lacks some kinds. One that it has and that has no object fails later.
        let Some(resource) = resources.iter().find(|resource| *resource.gvk() == gvk) else {
            continue;
        };
        let name = sample["metadata"]["name"].as_str().unwrap_or("sample").to_owned();
        sample["metadata"]["name"] = json!(name);
        let write = async |method: &str, content_type: &str, uri: String| {
            let request = http::Request::builder()
                .method(method)
                .uri(uri + "?fieldValidation=Strict")
                .header("content-type", content_type);
            let request = request.body(sample.to_string().into_bytes()).unwrap();
            send(client, request, PATIENCE).await.unwrap_or_else(|error| panic!("{error}"));
        };
        let address = |name, part| path(resource, Some("default"), name, part).unwrap();
        write("POST", "application/json", address(None, None)).await;
        if sample.get("status").is_some() {
            let uri = address(Some(&name), Some("status"));
            write("PATCH", "application/merge-patch+json", uri).await;
        }
    }
}

/// The same versions of the same objects, as they come by default and in JSON.
async fn list_both_ways(client: &Client, query: &Query) -> Vec<(RawObject, RawObject)> {
    let list = async |query: Query| {
        let mut list = match query.list(client, ListOptions::default()).await {
            Err(error) if error.code() == Some(429) => return None,
            list => list.unwrap(),
        };
        let mut objects = Vec::new();
        while let Some(object) = list.next().await.unwrap() {
            objects.push(object);
        }
        Some(objects)
    };
    // The server's own controllers create and change objects meanwhile.
    eventually_some(&format!("two equal lists, with an object, of {query:?}"), async || {
        let binary = list(query.clone()).await?;
        let text = list(query.clone().protobuf(false)).await?;
        let same = binary.iter().map(RawObject::summary).eq(text.iter().map(RawObject::summary));
        (same && !text.is_empty()).then(|| binary.into_iter().zip(text).collect())
    })
    .await
}

fn assert_decodes_alike<T: DeserializeOwned + PartialEq + Debug>(a: &RawObject, b: &RawObject) {
    assert_eq!(a.decode::<T>().unwrap(), b.decode::<T>().unwrap());
}

/// `assert_eq!`, but it names the first field that differs.
fn assert_same(place: &str, binary: &Value, text: &Value) {
    match (binary, text) {
        (Value::Object(a), Value::Object(b)) if a.keys().eq(b.keys()) => {
            a.iter().for_each(|(key, a)| assert_same(&format!("{place}.{key}"), a, &b[key]));
        }
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => {
            a.iter().zip(b).for_each(|(a, b)| assert_same(&format!("{place}[]"), a, b));
        }
        _ => assert_eq!(binary, text, "protobuf and JSON differ in {place}"),
    }
}

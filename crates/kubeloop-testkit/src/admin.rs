//! Untyped requests with every permission, which do not pass the operator's proxy.

use std::time::Duration;

use http::{Method, Request, header};
use kubeloop_core::{GroupVersionKind, ResourceInfo};
use kubeloop_wire::{Discovery, path};
use serde_json::{Value, json};

use crate::Error;

const DEADLINE: Duration = Duration::from_secs(60);
const JSON: &str = "application/json";
const METADATA: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

pub(crate) struct Admin {
    kube: kube_client::Client,
    pub(crate) discovery: Discovery,
}

impl Admin {
    pub(crate) fn new(kube: kube_client::Client) -> Self {
        Self { discovery: Discovery::new(kube.clone()), kube }
    }

    pub(crate) async fn get(&self, uri: &str) -> Result<Value, Error> {
        self.send(Method::GET, uri, (header::ACCEPT, JSON), &Value::Null).await
    }

    pub(crate) async fn list(
        &self,
        resource: &ResourceInfo,
        namespace: &str,
    ) -> Result<Vec<Value>, Error> {
        Ok(items(self.get(&path(resource, Some(namespace), None, None)?).await?))
    }

    pub(crate) async fn list_metadata(&self, uri: &str) -> Result<Vec<Value>, Error> {
        Ok(items(self.send(Method::GET, uri, (header::ACCEPT, METADATA), &Value::Null).await?))
    }

    pub(crate) async fn post(&self, uri: &str, body: &Value) -> Result<Value, Error> {
        self.send(Method::POST, uri, (header::CONTENT_TYPE, JSON), body).await
    }

    pub(crate) async fn merge(&self, uri: &str, patch: &Value) -> Result<Value, Error> {
        self.send(Method::PATCH, uri, (header::CONTENT_TYPE, "application/merge-patch+json"), patch)
            .await
    }

    /// Deletes that very object, unless it is gone already.
    pub(crate) async fn delete(&self, uri: &str, uid: &Value) -> Result<(), Error> {
        let options = json!({ "propagationPolicy": "Background", "preconditions": { "uid": uid } });
        let request = Request::delete(uri).header(header::CONTENT_TYPE, JSON);
        match kubeloop_wire::send(&self.kube, request.body(options.to_string().into())?, DEADLINE)
            .await
        {
            Err(error) if !matches!(error.code(), Some(404 | 409)) => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Applies an object of the installation.
    pub(crate) async fn apply(&self, object: &Value) -> Result<Value, Error> {
        let (resource, metadata) = (self.resource_of(object).await?, &object["metadata"]);
        let uri = path(&resource, metadata["namespace"].as_str(), metadata["name"].as_str(), None)?;
        let uri = format!("{uri}?fieldManager=installer&force=true&fieldValidation=Strict");
        self.send(
            Method::PATCH,
            &uri,
            (header::CONTENT_TYPE, "application/apply-patch+yaml"),
            object,
        )
        .await
    }

    /// For an object, or a reference to one.
    pub(crate) async fn resource_of(&self, object: &Value) -> Result<ResourceInfo, Error> {
        let api_version = text(&object["apiVersion"]);
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        Ok(self
            .discovery
            .resolve(&GroupVersionKind::gvk(group, version, text(&object["kind"])))
            .await?)
    }

    async fn send(
        &self,
        method: Method,
        uri: &str,
        (name, value): (header::HeaderName, &str),
        body: &Value,
    ) -> Result<Value, Error> {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let deadline = tokio::time::Instant::now() + DEADLINE;
        loop {
            let request = Request::builder().method(&method).uri(uri).header(&name, value);
            match kubeloop_wire::send(&self.kube, request.body(body.clone().into())?, DEADLINE)
                .await
            {
                Err(error)
                    if error.code() == Some(429) && tokio::time::Instant::now() < deadline =>
                {
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
                response => return Ok(response?.decode()?),
            }
        }
    }
}

fn items(mut list: Value) -> Vec<Value> {
    match list["items"].take() {
        Value::Array(items) => items,
        _ => Vec::new(),
    }
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

//! The objects that self-managed certificates live in, each of which is addressed by its name.

use std::{fmt, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{Stream, StreamExt};
use http::{Method, Request, header};
use kube_client::Client;
use kube_core::{DynamicObject, GroupVersionKind, PartialObjectMeta};
use kubeloop_core::{Declaration, FieldFilter, KindOf, ResourceInfo};
use kubeloop_informer::Informer;
use kubeloop_wire::Discovery;
use serde_json::{Value, json};

use super::destination::Destinations;
use crate::BoxError;

const DEADLINE: Duration = Duration::from_secs(10);
const FIELD_MANAGER: &str = "kubeloop-certificates";

/// The Secret, a webhook configuration or a CRD.
pub(super) struct Named {
    resource: ResourceInfo,
    namespace: Option<String>,
    pub(super) name: String,
}

/// What came of a write that was conditional on the version read.
#[derive(PartialEq, Eq)]
pub(super) enum Write {
    Done,
    Overtaken,
}

impl Named {
    pub(super) fn secret(namespace: &str, name: &str) -> Self {
        let resource =
            ResourceInfo::namespaced(GroupVersionKind::gvk("", "v1", "Secret"), "secrets");
        Self { resource, namespace: Some(namespace.into()), name: name.into() }
    }

    pub(super) fn of<T>(object: &T) -> Self
    where
        T: kube_core::Resource<DynamicType = ()>,
    {
        let gvk = GroupVersionKind::gvk(&T::group(&()), &T::version(&()), &T::kind(&()));
        let name = object.meta().name.clone().unwrap_or_default();
        Self { resource: ResourceInfo::cluster(gvk, &T::plural(&())), namespace: None, name }
    }

    pub(super) fn declaration(&self) -> Declaration {
        let verbs = ["get", "list", "watch", "patch", "create"];
        let verbs = if self.namespace.is_some() { &verbs[..] } else { &verbs[..4] };
        let all = Declaration::of_resource(self.resource.clone(), verbs).on_object(&self.name);
        self.namespace
            .iter()
            .fold(all, |it, namespace| it.namespace(namespace))
            .needed_by("certificates")
    }

    /// An item for each change. It is only a reason to look: decisions rest on fresh reads.
    pub(super) fn changes(
        &self,
        kube: &Client,
        discovery: &Discovery,
    ) -> impl Stream<Item = ()> + use<> {
        let kind = KindOf::<PartialObjectMeta<DynamicObject>>::dynamic(self.resource.gvk().clone());
        let name = FieldFilter::equal("metadata.name", &self.name).expect("the field is valid");
        let mut watch = Informer::builder_for(kube.clone(), kind).discovery(discovery.clone());
        if let Some(namespace) = &self.namespace {
            watch = watch.namespace(namespace);
        }
        watch.fields(name).start().expect("the namespace was checked").store().subscribe().map(drop)
    }

    pub(super) async fn get(&self, kube: &Client) -> Result<Option<Value>, BoxError> {
        let request = Request::get(self.path(Some(&self.name))?).body(Vec::new())?;
        match kubeloop_wire::send(kube, request, DEADLINE).await {
            Err(error) if error.code() == Some(404) => Ok(None),
            response => Ok(Some(response?.decode()?)),
        }
    }

    /// Sets `content` in the Secret, which was `current` when it was read.
    pub(super) async fn store(
        &self,
        kube: &Client,
        current: Option<&Value>,
        mut content: Value,
    ) -> Result<Write, BoxError> {
        if let Some(current) = current {
            content["metadata"]["resourceVersion"] = current["metadata"]["resourceVersion"].clone();
            return self.write(kube, Method::PATCH, "application/merge-patch+json", &content).await;
        }
        content["metadata"]["name"] = json!(self.name);
        content["type"] = json!("kubernetes.io/tls");
        self.write(kube, Method::POST, "application/json", &content).await
    }

    /// Sets the bundle at each of `places` in the object, which was `current` when it was read.
    pub(super) async fn inject(
        &self,
        kube: &Client,
        current: &Value,
        places: &[String],
        bundle: &[u8],
    ) -> Result<Write, BoxError> {
        let (version, bundle) =
            (&current["metadata"]["resourceVersion"], BASE64_STANDARD.encode(bundle));
        let guard =
            json!({ "op": "replace", "path": "/metadata/resourceVersion", "value": version });
        let edits = places.iter().map(|path| json!({ "op": "add", "path": path, "value": bundle }));
        let patch = Value::from_iter([guard].into_iter().chain(edits));
        self.write(kube, Method::PATCH, "application/json-patch+json", &patch).await
    }

    async fn write(
        &self,
        kube: &Client,
        method: Method,
        content_type: &str,
        body: &Value,
    ) -> Result<Write, BoxError> {
        let is_patch = method == Method::PATCH;
        let path = self.path(is_patch.then_some(&self.name))?;
        let request = Request::builder().method(method).header(header::CONTENT_TYPE, content_type);
        let request = request.uri(format!("{path}?fieldManager={FIELD_MANAGER}"));
        match kubeloop_wire::send(kube, request.body(body.to_string().into())?, DEADLINE).await {
            Ok(_) => Ok(Write::Done),
            Err(error) if error.code() == Some(409) => Ok(Write::Overtaken),
            Err(error) if error.code() == Some(404) && is_patch => Ok(Write::Overtaken),
            Err(error) => Err(error.into()),
        }
    }

    fn path(&self, name: Option<&str>) -> Result<String, kubeloop_wire::Error> {
        kubeloop_wire::path(&self.resource, self.namespace.as_deref(), name, None)
    }
}

/// The JSON pointers at which a webhook configuration or a CRD should have the bundle, and does not.
pub(super) fn stale_places(object: &Value, ours: &Destinations, bundle: &[u8]) -> Vec<String> {
    let bundle = BASE64_STANDARD.encode(bundle);
    let stale =
        client_configs(object).filter(|(_, it)| ours.contains(it) && it["caBundle"] != bundle);
    stale.map(|(place, _)| place + "/caBundle").collect()
}

/// The first bundle that it has for this installation.
pub(super) fn injected_bundle(object: &Value, ours: &Destinations) -> Option<Vec<u8>> {
    let mut configs = client_configs(object).filter(|(_, it)| ours.contains(it));
    BASE64_STANDARD.decode(configs.find_map(|(_, it)| it["caBundle"].as_str())?).ok()
}

/// Whether any of its webhooks is another installation's.
pub(super) fn leads_elsewhere(object: &Value, ours: &Destinations) -> bool {
    client_configs(object).any(|(_, it)| !ours.contains(it))
}

/// Each with its JSON pointer.
fn client_configs(object: &Value) -> impl Iterator<Item = (String, &Value)> {
    let entries = 0..object["webhooks"].as_array().map_or(0, Vec::len);
    let places = entries.map(|at| format!("/webhooks/{at}/clientConfig"));
    let places = places.chain(["/spec/conversion/webhook/clientConfig".into()]);
    places.filter_map(|place| object.pointer(&place).map(|config| (place, config)))
}

impl fmt::Display for Named {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let namespace = self.namespace.as_ref().map(|it| format!("{it}/")).unwrap_or_default();
        write!(f, "{} {namespace}{}", self.resource.gvk().kind, self.name)
    }
}

use std::{fmt, sync::Arc};

use http::Method;
use k8s_openapi::api::autoscaling::v1::Scale;
use kubeloop_core::{Object, ObjectKey, ResourceInfo};
use kubeloop_wire::{Response, path};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

use super::{Objects, Written, send::Call, write::encode};
use crate::{Error, Patch, transport};

/// One subresource of a kind's objects, from [`Objects::subresource`].
///
/// Each method decodes the answer as `R`: the object's own type for `status`, `resize` or
/// `finalize`, and another for such as `scale` or `token`. Cached reads of the object see what a
/// write did to it. For a stream, such as `exec` or a followed log, use [`Client::kube`].
///
/// ```no_run
/// # use k8s_openapi::api::{authentication::v1::TokenRequest, core::v1::{Pod, ServiceAccount}};
/// # use kubeloop_client::{Client, Error};
/// # use kubeloop_core::ObjectKey;
/// # async fn example(client: Client, key: ObjectKey) -> Result<(), Error> {
/// let tokens = client.subresource::<ServiceAccount>("token");
/// let granted: TokenRequest = tokens.create(&key, &TokenRequest::default()).await?;
///
/// let log = client.subresource::<Pod>("log").parameter("tailLines", "20").get_bytes(&key).await?;
/// # Ok(()) }
/// ```
///
/// [`Client::kube`]: crate::Client::kube
#[must_use]
pub struct Subresource<T> {
    objects: Objects<T>,
    name: String,
    parameters: Vec<(String, String)>,
}

impl<T: Object> Objects<T> {
    /// The subresource `name`. If the kind has none of that name, each request fails with
    /// [`Error::NoSubresource`].
    pub fn subresource(&self, name: &str) -> Subresource<T> {
        Subresource { objects: self.clone(), name: name.into(), parameters: Vec::new() }
    }

    /// An object's wanted and actual number of replicas, from the server; `None` if it does not exist.
    pub async fn get_scale(&self, key: &ObjectKey) -> Result<Option<Scale>, Error> {
        self.subresource("scale").get(key).await
    }

    /// Sets an object's number of replicas, whatever it was.
    pub async fn scale(&self, key: &ObjectKey, replicas: i32) -> Result<Written<Scale>, Error> {
        let patch = Patch::merge(json!({ "spec": { "replicas": replicas } }));
        self.subresource("scale").patch(key, patch).await
    }
}

impl<T: Object> Subresource<T> {
    /// Adds a query parameter to each request.
    pub fn parameter(mut self, name: &str, value: &str) -> Self {
        self.parameters.push((name.into(), value.into()));
        self
    }

    /// Reads it from the server; `None` if the object does not exist.
    pub async fn get<R: DeserializeOwned>(&self, key: &ObjectKey) -> Result<Option<R>, Error> {
        self.fetch(key).await?.map(|response| self.decode(key, &response)).transpose()
    }

    /// Like [`get`](Self::get), for an answer that is not JSON. It may have up to
    /// [`MAX_RESPONSE_BYTES`](kubeloop_wire::MAX_RESPONSE_BYTES).
    pub async fn get_bytes(&self, key: &ObjectKey) -> Result<Option<Vec<u8>>, Error> {
        Ok(self.fetch(key).await?.map(|response| response.bytes().to_vec()))
    }

    /// Posts `body`. Where the answer is only a `Status`, `R` can be that, or `serde::de::IgnoredAny`.
    pub async fn create<R: DeserializeOwned>(
        &self,
        key: &ObjectKey,
        body: &impl Serialize,
    ) -> Result<R, Error> {
        let answer =
            self.objects.send(self.own(Call::json(Method::POST, key, &encode(body)?))).await?;
        self.decode(key, &answer.response)
    }

    /// Replaces it. It is a conflict if `value` has a `resourceVersion`, and that is old.
    pub async fn update<R: Serialize + DeserializeOwned>(
        &self,
        key: &ObjectKey,
        value: &R,
    ) -> Result<Written<R>, Error> {
        self.write(Call::json(Method::PUT, key, &encode(value)?)).await
    }

    /// Patches it. An [apply](Patch::apply) gets the object's `apiVersion` and `kind` unless it
    /// has its own, as one for `scale` must.
    pub async fn patch<R: DeserializeOwned>(
        &self,
        key: &ObjectKey,
        patch: Patch,
    ) -> Result<Written<R>, Error> {
        self.write(self.objects.patch_call(key, patch)).await
    }

    async fn write<R: DeserializeOwned>(&self, call: Call<'_>) -> Result<Written<R>, Error> {
        let key = call.key;
        let answer = self.objects.send(self.own(call)).await?;
        Ok(Written {
            object: Arc::new(self.decode(key, &answer.response)?),
            outcome: answer.outcome,
        })
    }

    fn own<'a>(&'a self, mut call: Call<'a>) -> Call<'a> {
        call.parameters.extend(self.parameters());
        Call { subresource: Some(&self.name), answers_with_object: false, ..call }
    }

    fn parameters(&self) -> impl Iterator<Item = (&str, &str)> {
        self.parameters.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    async fn fetch(&self, key: &ObjectKey) -> Result<Option<Response>, Error> {
        let (objects, name) = (&self.objects, Some(self.name.as_str()));
        let attempt = |resource: ResourceInfo| async move {
            let key = objects.locate(&resource, key)?;
            let uri = path(&resource, key.namespace(), Some(key.name()), name)?;
            let uri = transport::with_query(uri, self.parameters());
            let request = transport::request(Method::GET, &uri, false, None)?;
            let send = || objects.shared().transport.send(request.clone());
            match objects.telling_404s_apart(&resource, &key, name, send).await {
                Err(error) if error.misses(resource.plural(), &key) => Ok(None),
                response => response.map(Some),
            }
        };
        objects.rediscovering(objects.resolve().await?, attempt).await
    }

    fn decode<R: DeserializeOwned>(
        &self,
        key: &ObjectKey,
        response: &Response,
    ) -> Result<R, Error> {
        let kind = format!("the {} of {}", self.name, self.objects.kind);
        response.decode().map_err(|source| Error::Decode { kind, key: key.clone(), source })
    }
}

impl<T> Clone for Subresource<T> {
    fn clone(&self) -> Self {
        let Self { objects, name, parameters } = self;
        Self { objects: objects.clone(), name: name.clone(), parameters: parameters.clone() }
    }
}

impl<T> fmt::Debug for Subresource<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Subresource").field(&self.objects.kind).field(&self.name).finish()
    }
}

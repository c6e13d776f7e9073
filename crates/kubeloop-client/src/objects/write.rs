//! Writes of one request each.

use std::sync::Arc;

use http::{Method, StatusCode};
use kubeloop_core::{Object, ObjectKey};
use kubeloop_wire::{RawObject, Response, path};
use serde::Serialize;
use serde_json::Value;

use super::{Objects, Written, effect};
use crate::{
    DeleteParams, Error, Patch,
    ledger::Effect,
    transport::{self, JSON},
};

pub(super) const STATUS: Option<&str> = Some("status");

/// What became of an object that was to be deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Deleted {
    /// It has been removed.
    Now,
    /// It is marked for deletion, and finalizers or a grace period still hold it.
    Pending,
    /// There was no such object.
    Already,
}

struct Call<'a> {
    method: Method,
    key: &'a ObjectKey,
    subresource: Option<&'a str>,
    content_type: &'static str,
    body: Vec<u8>,
    force: bool,
}

impl<T: Object + Serialize> Objects<T> {
    /// Creates an object, by its `name` or its `generateName`, and returns it as it was stored.
    pub async fn create(&self, object: &T) -> Result<T, Error> {
        self.put(Method::POST, object, None).await
    }

    /// Replaces an object, its status apart. It is a conflict if its `resourceVersion` is old.
    ///
    /// Fields that `T` lacks, or that a transform dropped, are erased. [`modify`](Self::modify)
    /// leaves them alone.
    pub async fn update(&self, object: &T) -> Result<T, Error> {
        self.put(Method::PUT, object, None).await
    }

    /// Like [`update`](Self::update), for the status subresource.
    pub async fn update_status(&self, object: &T) -> Result<T, Error> {
        self.put(Method::PUT, object, STATUS).await
    }

    /// Applies an object on the server, which creates it if need be. The request is always sent.
    ///
    /// Give only the fields that you want to manage: those that you gave last time and now leave
    /// out are removed. They are taken from other managers, except by a client
    /// [`without_force`](crate::Client::without_force).
    pub async fn apply(&self, object: &T) -> Result<Written<T>, Error> {
        let patch = Patch::apply(encode(object)?);
        let response = self.send_patch(&ObjectKey::of(object), None, patch).await?;
        let object = Arc::new(self.object_in(&response)?);
        let created = response.status() == StatusCode::CREATED;
        Ok(if created { Written::created(object) } else { Written::sent(object) })
    }

    /// Like [`apply`](Self::apply), for the status subresource.
    pub async fn apply_status(&self, object: &T) -> Result<T, Error> {
        self.patch_status(&ObjectKey::of(object), Patch::apply(encode(object)?)).await
    }

    async fn put(&self, method: Method, object: &T, subresource: Option<&str>) -> Result<T, Error> {
        if self.kind.is_metadata_only() {
            let advice = "patch or apply it, or use the full type";
            let problem = format!("metadata alone cannot create or replace {}", self.kind);
            return Err(Error::Usage(format!("{problem}; {advice}")));
        }
        let mut value = encode(object)?;
        self.fill_in_type(&mut value);
        let (key, body) = (&ObjectKey::of(object), value.to_string().into_bytes());
        let call = Call { method, key, subresource, content_type: JSON, body, force: false };
        self.object_in(&self.send(call).await?)
    }
}

impl<T: Object> Objects<T> {
    /// Patches an object, and returns it as it was stored.
    pub async fn patch(&self, key: &ObjectKey, patch: Patch) -> Result<T, Error> {
        self.object_in(&self.send_patch(key, None, patch).await?)
    }

    /// Like [`patch`](Self::patch), for the status subresource. Paths still start at the object.
    pub async fn patch_status(&self, key: &ObjectKey, patch: Patch) -> Result<T, Error> {
        self.object_in(&self.send_patch(key, STATUS, patch).await?)
    }

    /// Deletes an object. One that does not exist is no error.
    ///
    /// Its dependents are deleted in the background, also for kinds such as Job whose default on
    /// the server is to orphan them.
    pub async fn delete(&self, key: &ObjectKey) -> Result<Deleted, Error> {
        self.delete_with(key, &DeleteParams::background()).await
    }

    /// Like [`delete`](Self::delete), with your own preconditions, grace period and propagation.
    pub async fn delete_with(
        &self,
        key: &ObjectKey,
        params: &DeleteParams,
    ) -> Result<Deleted, Error> {
        // The server reads a delete's options from its body alone, if it has one.
        let dry_run = params.dry_run || self.client.options.dry_run;
        let objects = Self::new(
            if dry_run { self.client.dry_run() } else { self.client.clone() },
            self.kind.clone(),
        );
        let body = encode(&DeleteParams { dry_run, ..params.clone() })?.to_string().into_bytes();
        let method = Method::DELETE;
        let call = Call { method, key, subresource: None, content_type: JSON, body, force: false };
        match objects.send(call).await {
            Ok(response) => match effect::of_success(self.kind.gvk(), true, response.bytes()) {
                Effect::Stored(_) => Ok(Deleted::Pending),
                _ => Ok(Deleted::Now),
            },
            Err(error) if error.is_not_found() => Ok(Deleted::Already),
            Err(error) => Err(error),
        }
    }

    pub(super) async fn send_patch(
        &self,
        key: &ObjectKey,
        subresource: Option<&str>,
        mut patch: Patch,
    ) -> Result<Response, Error> {
        if patch.is_apply() {
            self.fill_in_type(&mut patch.value);
            if let Some(Value::Object(metadata)) = patch.value.get_mut("metadata") {
                metadata.remove("managedFields");
            }
        }
        let force = patch.is_apply() && self.client.options.force;
        let (content_type, body) = (patch.content_type, patch.bytes());
        self.send(Call { method: Method::PATCH, key, subresource, content_type, body, force }).await
    }

    /// An object that names another kind is left for the server to refuse.
    fn fill_in_type(&self, value: &mut Value) {
        let (Value::Object(fields), gvk) = (value, self.kind.gvk()) else { return };
        for (field, text) in [("apiVersion", gvk.api_version()), ("kind", gvk.kind.clone())] {
            if self.kind.is_metadata_only() || !fields.contains_key(field) {
                fields.insert(field.into(), text.into());
            }
        }
    }

    pub(super) fn object_in(&self, response: &Response) -> Result<T, Error> {
        self.decode(&RawObject::from_json(self.kind.gvk(), response.bytes())?)
    }

    /// Every write passes through here, and into the ledger.
    async fn send(&self, call: Call<'_>) -> Result<Response, Error> {
        let (shared, gvk) = (self.shared(), self.kind.gvk());
        let resource = self.resolve().await?;
        let key = self.locate(&resource, call.key)?;
        let name = (call.method != Method::POST).then(|| key.name());
        let is_delete = call.method == Method::DELETE;
        let mut uri = path(&resource, key.namespace(), name, call.subresource)?;
        if !is_delete {
            uri = format!("{uri}?{}", self.parameters(call.force));
        }
        let metadata_only = self.kind.is_metadata_only() && !is_delete;
        let body = Some((call.content_type, call.body));
        let request = transport::request(call.method, &uri, metadata_only, body)?;
        if self.client.options.dry_run {
            return self.noting_absence(shared.transport.send(request).await);
        }

        let informers = self.informers();
        let cached = informers.iter().filter(|_| is_delete).filter_map(|it| it.summary(&key));
        let cached: Vec<_> = cached.map(|object| object.uid().to_owned()).collect();
        let flight = shared.ledger.begin(gvk, &key, informers);
        let outcome = shared.transport.send(request).await;
        flight.end(match &outcome {
            Ok(response) => match effect::of_success(gvk, is_delete, response.bytes()) {
                // Whatever had the name before the deleted object is gone too.
                Effect::Deleted(uids) => Effect::Deleted([cached, uids].concat()),
                effect => effect,
            },
            // The caller is told that it is gone, so the next read must agree.
            Err(error) if error.is_not_found() && !cached.is_empty() => Effect::Deleted(cached),
            Err(error) => effect::of_failure(error),
        });
        self.noting_absence(outcome)
    }

    fn parameters(&self, force: bool) -> String {
        let options = &self.client.options;
        let pairs = [
            Some(("fieldManager", &*options.field_manager)),
            self.shared().validation.as_ref().map(|it| ("fieldValidation", it.as_str())),
            options.dry_run.then_some(("dryRun", "All")),
            force.then_some(("force", "true")),
        ];
        form_urlencoded::Serializer::new(String::new())
            .extend_pairs(pairs.iter().flatten())
            .finish()
    }
}

pub(super) fn encode(object: &impl Serialize) -> Result<Value, Error> {
    serde_json::to_value(object).map_err(|error| Error::Encode(error.into()))
}

//! Creating, replacing and patching, with one request each.

use std::sync::Arc;

use http::Method;
use kubeloop_core::{Object, ObjectKey};
use kubeloop_wire::Response;
use serde::Serialize;
use serde_json::Value;

use super::{
    Objects, Written, effect,
    send::{Answer, Call},
};
use crate::{Error, Patch};

pub(super) const STATUS: Option<&str> = Some("status");

impl<T: Object + Serialize> Objects<T> {
    /// Creates an object, by its `name` or its `generateName`, and returns it as it was stored.
    ///
    /// For a kind that is not stored it returns the server's answer, such as a SubjectAccessReview
    /// with its status. Where the server only reports success, as for a Binding, it returns `object`.
    pub async fn create(&self, object: &T) -> Result<T, Error> {
        Ok(self.put(Method::POST, object, None).await?.0)
    }

    /// Replaces an object, its status apart. It is a conflict if its `resourceVersion` is old, and
    /// the result has the same one if nothing changed.
    ///
    /// Fields that `T` lacks, or that a transform dropped, are erased. [`modify`](Self::modify)
    /// leaves them alone.
    pub async fn update(&self, object: &T) -> Result<T, Error> {
        Ok(self.put(Method::PUT, object, None).await?.0)
    }

    /// Like [`update`](Self::update), for the status subresource.
    pub async fn update_status(&self, object: &T) -> Result<T, Error> {
        Ok(self.put(Method::PUT, object, STATUS).await?.0)
    }

    /// Applies an object on the server, which creates it if need be. The request is always sent.
    ///
    /// Give only the fields that you want to manage: those that you applied last time and now leave
    /// out are removed. One that `create`, `update` or a patch set is never removed that way, even
    /// if this client set it. Fields are taken from other managers, except by a client
    /// [`without_force`](crate::Client::without_force).
    pub async fn apply(&self, object: &T) -> Result<Written<T>, Error> {
        self.send_patch(&ObjectKey::of(object), None, Patch::apply(encode(object)?)).await
    }

    /// Like [`apply`](Self::apply), for the status subresource.
    pub async fn apply_status(&self, object: &T) -> Result<T, Error> {
        self.patch_status(&ObjectKey::of(object), Patch::apply(encode(object)?)).await
    }

    pub(super) async fn put(
        &self,
        method: Method,
        object: &T,
        subresource: Option<&str>,
    ) -> Result<(T, Answer), Error> {
        if self.kind.is_metadata_only() {
            let advice = "patch or apply it, or use the full type";
            let problem = format!("metadata alone cannot create or replace {}", self.kind);
            return Err(Error::Usage(format!("{problem}; {advice}")));
        }
        let (key, mut value) = (ObjectKey::of(object), encode(object)?);
        self.fill_in_type(&mut value);
        let answer = self.send(Call { subresource, ..Call::json(method, &key, &value) }).await?;
        let result = match self.object_in(&answer) {
            // It has no name, so it is no stored object.
            Err(Error::Request(_)) if effect::is_status(answer.response.bytes()) => {
                serde_json::from_str(&value.to_string()).map_err(|it| Error::Encode(it.into()))
            }
            Err(Error::Request(_)) if self.is_answer(&answer.response) => {
                let kind = self.kind.to_string();
                answer.response.decode().map_err(|source| Error::Decode { kind, key, source })
            }
            result => result,
        };
        Ok((result?, answer))
    }

    /// Anything can be decoded as some types, so the answer must at least say that it is of this kind.
    fn is_answer(&self, response: &Response) -> bool {
        response.decode::<kube_core::TypeMeta>().is_ok_and(|it| it.kind == self.kind.gvk().kind)
    }
}

impl<T: Object> Objects<T> {
    /// Patches an object, and returns it as it was stored.
    pub async fn patch(&self, key: &ObjectKey, patch: Patch) -> Result<T, Error> {
        self.object_in(&self.send(self.patch_call(key, patch)).await?)
    }

    /// Like [`patch`](Self::patch), for the status subresource. Paths still start at the object.
    pub async fn patch_status(&self, key: &ObjectKey, patch: Patch) -> Result<T, Error> {
        let call = Call { subresource: STATUS, ..self.patch_call(key, patch) };
        self.object_in(&self.send(call).await?)
    }

    /// Like [`patch`](Self::patch), saying what it came to.
    // Hidden: for children, whose bodies are JSON and whose result is a `Written`.
    #[doc(hidden)]
    pub async fn patch_written(&self, key: &ObjectKey, patch: Patch) -> Result<Written<T>, Error> {
        self.send_patch(key, None, patch).await
    }

    pub(super) async fn send_patch(
        &self,
        key: &ObjectKey,
        subresource: Option<&str>,
        patch: Patch,
    ) -> Result<Written<T>, Error> {
        let answer = self.send(Call { subresource, ..self.patch_call(key, patch) }).await?;
        Ok(Written { object: Arc::new(self.object_in(&answer)?), outcome: answer.outcome })
    }

    pub(super) fn patch_call<'a>(&self, key: &'a ObjectKey, mut patch: Patch) -> Call<'a> {
        if patch.is_apply() {
            self.fill_in_type(&mut patch.value);
            if let Some(Value::Object(metadata)) = patch.value.get_mut("metadata") {
                metadata.remove("managedFields");
            }
        }
        Call::patch(key, &patch, self.client.options.force)
    }

    /// An object that names another kind is left for the server to refuse.
    fn fill_in_type(&self, value: &mut Value) {
        let is_partial = self.kind.is_metadata_only() && value["kind"] != "Scale";
        let (Value::Object(fields), gvk) = (value, self.kind.gvk()) else { return };
        for (field, text) in [("apiVersion", gvk.api_version()), ("kind", gvk.kind.clone())] {
            if is_partial || !fields.contains_key(field) {
                fields.insert(field.into(), text.into());
            }
        }
    }

    fn object_in(&self, answer: &Answer) -> Result<T, Error> {
        match &answer.raw {
            Some(raw) => self.decode(raw),
            None => self.decode(&self.raw_in(&answer.response)?),
        }
    }
}

pub(super) fn encode(object: &impl Serialize) -> Result<Value, Error> {
    serde_json::to_value(object).map_err(|error| Error::Encode(error.into()))
}

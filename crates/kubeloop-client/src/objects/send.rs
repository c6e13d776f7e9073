//! The way of every write to one object: to the server, and into the ledger.

use http::{Method, StatusCode};
use kube_core::ObjectMeta;
use kubeloop_core::{GroupVersionKind, Object, ObjectKey, ResourceInfo, ResourceVersion};
use kubeloop_wire::{RawObject, Response, path};
use serde::Deserialize;
use serde_json::Value;

use super::{Objects, effect, written::Outcome};
use crate::{
    Error, Patch, Stored,
    ledger::{Effect, unnamed},
    transport::{self, JSON},
};

pub(super) struct Call<'a> {
    pub(super) method: Method,
    pub(super) key: &'a ObjectKey,
    pub(super) subresource: Option<&'a str>,
    /// For the query, beside those of the client's options.
    pub(super) parameters: Vec<(&'a str, &'a str)>,
    /// Whether the answer will be decoded as `T`, which may be metadata alone.
    pub(super) answers_with_object: bool,
    pub(super) content_type: &'static str,
    pub(super) body: Vec<u8>,
    /// The version that the object must have.
    pub(super) precondition: Option<ResourceVersion>,
    /// The key for the ledger, if `key` has no name.
    pub(super) unnamed: Option<ObjectKey>,
}

pub(super) struct Answer {
    pub(super) response: Response,
    /// The object in `response`, if it has been cut out already.
    pub(super) raw: Option<RawObject>,
    pub(super) outcome: Outcome,
}

impl<'a> Call<'a> {
    pub(super) fn json(method: Method, key: &'a ObjectKey, body: &Value) -> Self {
        Self {
            answers_with_object: method != Method::DELETE,
            method,
            key,
            subresource: None,
            parameters: Vec::new(),
            content_type: JSON,
            body: body.to_string().into_bytes(),
            precondition: body["metadata"]["resourceVersion"].as_str().map(Into::into),
            unnamed: key.name().is_empty().then(|| unnamed::key_for(key, body)),
        }
    }

    pub(super) fn patch(key: &'a ObjectKey, patch: &Patch, force: bool) -> Self {
        Self {
            parameters: Vec::from_iter((patch.is_apply() && force).then_some(("force", "true"))),
            content_type: patch.content_type,
            body: patch.bytes(),
            precondition: patch.precondition().map(Into::into),
            ..Self::json(Method::PATCH, key, &Value::Null)
        }
    }
}

impl<T: Object> Objects<T> {
    pub(super) async fn send(&self, call: Call<'_>) -> Result<Answer, Error> {
        let attempt = |resource: ResourceInfo| {
            let call = &call;
            async move {
                let key = self.locate(&resource, call.key)?;
                let send = || self.send_to(&resource, &key, call);
                self.telling_404s_apart(&resource, &key, call.subresource, send).await
            }
        };
        self.rediscovering(self.resolve().await?, attempt).await
    }

    async fn send_to(
        &self,
        resource: &ResourceInfo,
        key: &ObjectKey,
        call: &Call<'_>,
    ) -> Result<Answer, Error> {
        let shared = self.shared();
        let is_delete = call.method == Method::DELETE;
        let name = (call.method != Method::POST || call.subresource.is_some()).then(|| key.name());
        let mut uri = path(resource, key.namespace(), name, call.subresource)?;
        if !is_delete {
            uri = transport::with_query(uri, self.parameters().chain(call.parameters.clone()));
        }
        let metadata_only = self.kind.is_metadata_only() && call.answers_with_object;
        let body = Some((call.content_type, call.body.clone()));
        let request = transport::request(call.method.clone(), &uri, metadata_only, body)?;
        if self.client.options.dry_run {
            let response = shared.transport.send(request).await?;
            let created = response.status() == StatusCode::CREATED && call.subresource.is_none();
            return Ok(Answer { response, raw: None, outcome: Outcome::Rehearsed { created } });
        }

        let target = target_of(resource);
        let (gvk, informers) = (target.gvk(), self.informers_of(target.gvk()));
        let is_watched = !informers.is_empty();
        let cached = Vec::from_iter(informers.iter().filter_map(|it| it.summary(key)));
        let cached_uids = || Vec::from_iter(cached.iter().map(|it| it.uid().to_owned()));
        let mut earlier = Vec::from_iter(cached.iter().map(|it| it.resource_version().clone()));
        let (expected, _) = shared.ledger.expectation(gvk, key);
        earlier.extend(expected.and_then(|expected| expected.version().cloned()));

        let observer = self.client.observer();
        let unnamed = call.unnamed.as_ref().map(|unnamed| key.sibling(unnamed.name()));
        let write = shared.ledger.begin(gvk, unnamed.as_ref().or(Some(key)), informers);
        let response = match shared.transport.send(write.follow(request)).await {
            Ok(response) => response,
            Err(error) => {
                // If the caller is told that it is gone, the next read must agree.
                let gone = match call.subresource {
                    None => is_delete && self.is_object_missing(&error),
                    Some(name) => name == "eviction" && error.misses(resource.plural(), key),
                };
                let effect = if gone && !cached.is_empty() {
                    Effect::Deleted(cached_uids())
                } else if write.is_unsent() {
                    Effect::None
                } else {
                    effect::of_failure(&error)
                };
                write.end(effect);
                return Err(error);
            }
        };
        let is_direct = target == *resource && call.subresource.is_none_or(|it| it == "status");
        let raw = (is_direct && call.answers_with_object).then(|| self.raw_in(&response).ok());
        let raw = raw.flatten();
        let effect = match &raw {
            Some(raw) if effect::is_not_being_deleted(raw) => Effect::Stored(raw.summary().clone()),
            _ if is_direct => effect::of_success(gvk, is_delete, response.bytes()),
            _ => effect::of_action(gvk, response.bytes()),
        };
        let outcome = outcome(call, &response, &effect, &earlier);
        if let (Outcome::Created, Effect::Stored(object)) = (outcome, &effect) {
            self.warn_if_hidden(object, &response);
        }
        if let (Some(observer), Effect::Stored(object)) = (observer, &effect) {
            let stored = Stored {
                object,
                is_creation: outcome == Outcome::Created,
                precondition: call.precondition.as_ref().filter(|it| !it.is_empty()),
                subresource: call.subresource,
                response: response.bytes(),
            };
            observer.wrote(gvk, &stored);
        }
        write.end(match effect {
            // Whatever had the name before the deleted object is gone too.
            Effect::Deleted(uids) => Effect::Deleted([cached_uids(), uids].concat()),
            // An eviction or a binding answers only that it worked. Without a look at what it
            // did, reads would have to avoid the cache for a minute.
            Effect::Unknown if !is_direct && is_watched => match self.look(&target, key).await {
                Ok(Some(object)) => effect::of_success(gvk, false, object.bytes()),
                Ok(None) if !cached.is_empty() => Effect::Deleted(cached_uids()),
                _ => Effect::Unknown,
            },
            effect => effect,
        });
        Ok(Answer { response, raw, outcome })
    }

    /// An object's metadata from the server, with its `managedFields` whatever the cache keeps.
    // Hidden: for children, which take over the fields that an earlier operator set.
    #[doc(hidden)]
    pub async fn stored_metadata(&self, key: &ObjectKey) -> Result<Option<ObjectMeta>, Error> {
        #[derive(Deserialize)]
        struct Head {
            metadata: ObjectMeta,
        }

        let resource = self.resolve().await?;
        let key = self.locate(&resource, key)?;
        let Some(response) = self.look(&resource, &key).await? else { return Ok(None) };
        let failed = |source| Error::Decode { kind: self.kind.to_string(), key, source };
        Ok(Some(response.decode::<Head>().map_err(failed)?.metadata))
    }

    /// The object's metadata, from the server.
    pub(super) async fn look(
        &self,
        resource: &ResourceInfo,
        key: &ObjectKey,
    ) -> Result<Option<Response>, Error> {
        let uri = path(resource, key.namespace(), Some(key.name()), None)?;
        self.shared().transport.get(&uri, true).await
    }

    fn parameters(&self) -> impl Iterator<Item = (&str, &str)> {
        let options = &self.client.options;
        let pairs = [
            Some(("fieldManager", &*options.field_manager)),
            self.shared().validation.as_ref().map(|it| ("fieldValidation", it.as_str())),
            options.dry_run.then_some(("dryRun", "All")),
        ];
        pairs.into_iter().flatten()
    }
}

/// The resource whose object a write changes: a Binding is not stored, but sets its Pod's node.
fn target_of(resource: &ResourceInfo) -> ResourceInfo {
    if resource.gvk().group.is_empty() && resource.gvk().kind == "Binding" {
        return ResourceInfo::namespaced(GroupVersionKind::gvk("", "v1", "Pod"), "pods");
    }
    resource.clone()
}

/// A write that changes nothing keeps the object's version. `earlier` are versions that the object
/// is known to have had before the write.
fn outcome(
    call: &Call<'_>,
    response: &Response,
    effect: &Effect,
    earlier: &[ResourceVersion],
) -> Outcome {
    let version = match effect {
        _ if response.status() == StatusCode::CREATED && call.subresource.is_none() => {
            return Outcome::Created;
        }
        Effect::Finalized(_) | Effect::Deleted(_) => return Outcome::Changed,
        Effect::Stored(object) => object.resource_version(),
        Effect::Reached(version) => version,
        Effect::None | Effect::Unknown => return Outcome::Unknown,
    };
    match call.precondition.as_ref().filter(|it| !it.is_empty()) {
        _ if version.is_empty() => Outcome::Unknown,
        Some(before) if before != version => Outcome::Changed,
        Some(_) => Outcome::Unchanged,
        None if earlier.contains(version) => Outcome::Unchanged,
        // The new version may be someone else's.
        None => Outcome::Unknown,
    }
}

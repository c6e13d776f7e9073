//! Deleting one object, or many.

use std::collections::HashMap;

use http::Method;
use kubeloop_cache::Selection;
use kubeloop_core::{Object, ObjectKey, ResourceInfo, Summary};
use kubeloop_wire::{RawObject, path};

use super::{Objects, effect, send::Call, write::encode};
use crate::{
    DeleteParams, Error,
    ledger::Effect,
    transport::{self, JSON},
};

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

impl<T: Object> Objects<T> {
    /// Deletes an object. One that does not exist is no error.
    ///
    /// Its dependents are deleted in the background, also for kinds such as Job whose default on
    /// the server is to orphan them, and also if the object has the finalizer `orphan`. To leave
    /// the choice to the object, give default parameters to [`delete_with`](Self::delete_with).
    pub async fn delete(&self, key: &ObjectKey) -> Result<Deleted, Error> {
        self.delete_with(key, &DeleteParams::background()).await
    }

    /// Like [`delete`](Self::delete), with your own preconditions, grace period and propagation.
    pub async fn delete_with(
        &self,
        key: &ObjectKey,
        params: &DeleteParams,
    ) -> Result<Deleted, Error> {
        let (objects, params) = self.for_deletion(params);
        match objects.send(Call::json(Method::DELETE, key, &encode(&params)?)).await {
            Ok(answer) => {
                match effect::of_success(self.kind.gvk(), true, answer.response.bytes()) {
                    Effect::Stored(_) => Ok(Deleted::Pending),
                    _ => Ok(Deleted::Now),
                }
            }
            Err(error) if self.is_object_missing(&error) => Ok(Deleted::Already),
            Err(error) => Err(error),
        }
    }

    /// Deletes the selected objects with one request, each as [`delete`](Self::delete) would, and
    /// returns their keys in order. After an error, some of them may have been deleted.
    ///
    /// The server does the selecting, so the selection can have no index and no limit. It must have
    /// a namespace if the kind is namespaced, and none otherwise.
    pub async fn delete_collection(
        &self,
        selection: &Selection<T>,
    ) -> Result<Vec<ObjectKey>, Error> {
        self.delete_collection_with(selection, &DeleteParams::background()).await
    }

    /// Like [`delete_collection`](Self::delete_collection), with your own grace period and propagation.
    pub async fn delete_collection_with(
        &self,
        selection: &Selection<T>,
        params: &DeleteParams,
    ) -> Result<Vec<ObjectKey>, Error> {
        if selection.conditions().uses_index || selection.conditions().limit.is_some() {
            let advice = "list the objects, and delete each";
            let problem = "the server cannot delete by an index or up to a limit";
            return Err(Error::Usage(format!("{problem}; {advice}")));
        }
        let (objects, params) = self.for_deletion(params);
        let attempt = |resource| objects.delete_all(resource, selection, &params);
        let deleted = self.rediscovering(self.resolve().await?, attempt).await?;
        let mut keys = Vec::from_iter(deleted.iter().map(|object| object.key().clone()));
        keys.sort();
        Ok(keys)
    }

    async fn delete_all(
        &self,
        resource: ResourceInfo,
        selection: &Selection<T>,
        params: &DeleteParams,
    ) -> Result<Vec<Summary>, Error> {
        let (kind, shared, conditions) = (&self.kind, self.shared(), selection.conditions());
        match (resource.is_namespaced(), conditions.namespace) {
            (true, Some(namespace)) => self.permit(namespace)?,
            (false, None) => {}
            (true, None) => {
                return Err(Error::Usage(format!(
                    "{kind} is namespaced, so select a namespace to delete in"
                )));
            }
            (false, Some(_)) => {
                return Err(Error::Usage(format!(
                    "{kind} is cluster-scoped, so a namespace would not limit its deletion"
                )));
            }
        }
        let (labels, fields) = (conditions.labels.to_string(), conditions.fields.to_string());
        let selectors = [("labelSelector", &*labels), ("fieldSelector", &*fields)];
        let uri = path(&resource, conditions.namespace, None, None)?;
        let uri = transport::with_query(uri, selectors.into_iter().filter(|it| !it.1.is_empty()));
        let body = Some((JSON, encode(params)?.to_string().into_bytes()));
        let request = transport::request(Method::DELETE, &uri, false, body)?;

        let informers = self.informers();
        let is_watched = !informers.is_empty();
        let write = (!params.dry_run).then(|| shared.ledger.begin(kind.gvk(), None, informers));
        let request = write.iter().fold(request, |request, write| write.follow(request));
        let response = match shared.transport.send(request).await {
            Ok(response) => response,
            Err(error) => {
                // A refusal that names an object may have come after others had gone.
                let details = error.status().and_then(|status| status.details.as_ref());
                let is_outright = details.is_none_or(|details| details.name.is_empty())
                    && matches!(error.code(), Some(400 | 401 | 403 | 404 | 405 | 429));
                if let Some(write) = write.filter(|_| is_outright || effect::is_unsent(&error)) {
                    write.end(Effect::None);
                }
                return Err(match error {
                    Error::Request(error) if error.code() == Some(400) && !fields.is_empty() => {
                        Error::UnsupportedSelector(error)
                    }
                    error => error,
                });
            }
        };
        let Some(deleted) = effect::listed_in(response.bytes()) else { return Ok(Vec::new()) };
        // The answer has the objects as they were before. Only a list shows which of them remain.
        if let Some(write) = write.filter(|_| is_watched) {
            let query = self.query(&resource, selection).metadata_only(true);
            let pick = |raw: &RawObject| Some((raw.summary().key().clone(), raw.summary().clone()));
            if let Ok(remaining) = self.fetch_all(&query, usize::MAX, pick).await {
                let mut remaining = HashMap::<_, _>::from_iter(remaining);
                for object in &deleted {
                    let gone = || Effect::Deleted(vec![object.uid().to_owned()]);
                    write.record(
                        object.key(),
                        &remaining.remove(object.key()).map_or_else(gone, Effect::Stored),
                    );
                }
                write.end(Effect::None);
            }
        }
        Ok(deleted)
    }

    /// The server reads a deletion's options from its body alone, so the two must agree on a dry run.
    pub(super) fn for_deletion(&self, params: &DeleteParams) -> (Self, DeleteParams) {
        let dry_run = params.dry_run || self.client.options.dry_run;
        let client = if dry_run { self.client.dry_run() } else { self.client.clone() };
        (client.of(&self.kind), DeleteParams { dry_run, ..params.clone() })
    }
}

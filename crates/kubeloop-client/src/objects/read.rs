//! Reads: from the cache if it can answer, and otherwise from the server.

use std::{any::TypeId, sync::Arc, time::Duration};

use kubeloop_cache::{Intent, Request, Selection};
use kubeloop_core::{FieldFilter, Object, ObjectKey, ResourceInfo};
use kubeloop_informer::{Informer, WatchHandle};
use kubeloop_wire::{List, ListOptions, Pager, Paging, Query, RawObject, path};
use tokio::time::timeout;

use super::{Objects, cached::Answer};
use crate::Error;

const PAGE_SIZE: u32 = 500;

impl<T: Object> Objects<T> {
    /// One object, or `None` if it does not exist.
    pub async fn get(&self, key: &ObjectKey) -> Result<Option<Arc<T>>, Error> {
        let Some(observer) = self.client.read_observer() else { return self.read(key).await };
        let (gvk, may_be_held) = (self.kind.gvk(), !self.client.options.live);
        observer.will_get(gvk, key);
        let found = match observer.fetch(gvk, TypeId::of::<T>(), key).filter(|_| may_be_held) {
            Some(held) => held.await?.map(|it| it.downcast().expect("this type was asked for")),
            None => self.read(key).await?,
        };
        observer.got(gvk, key, found.as_deref().map(T::meta));
        Ok(found)
    }

    async fn read(&self, key: &ObjectKey) -> Result<Option<Arc<T>>, Error> {
        let (informer, resource) = self.peek().await?;
        let attempt = |served: ResourceInfo| {
            let informer = informer.as_ref().filter(|_| served == resource);
            async move { self.get_as(informer, &served, key).await }
        };
        self.rediscovering(resource.clone(), attempt).await
    }

    async fn get_as(
        &self,
        informer: Option<&Informer<T>>,
        resource: &ResourceInfo,
        key: &ObjectKey,
    ) -> Result<Option<Arc<T>>, Error> {
        let key = self.locate(resource, key)?;
        // Checked here too, so that a bad name fails alike whether or not the kind is cached.
        let uri = path(resource, key.namespace(), Some(key.name()), None)?;
        if let Some(informer) = informer
            && let Answer::Known(found) = self.cached_get(informer, &key).await
        {
            return Ok(found);
        }
        let found = self.fetch(&key, &uri).await;
        let found = found.map_err(|error| self.explain(error, informer, key.namespace()))?;
        found.map(|raw| self.decode(&raw).map(Arc::new)).transpose()
    }

    /// One object from the server, not decoded.
    pub(super) async fn get_raw(&self, key: &ObjectKey) -> Result<Option<RawObject>, Error> {
        let attempt = |resource: ResourceInfo| async move {
            let key = self.locate(&resource, key)?;
            self.fetch(&key, &path(&resource, key.namespace(), Some(key.name()), None)?).await
        };
        self.rediscovering(self.resolve().await?, attempt).await
    }

    /// The selected objects, in key order. One that does not fit `T` is logged by name and left
    /// out, unless the cache has an earlier version that does.
    pub async fn list(&self, selection: &Selection<T>) -> Result<Vec<Arc<T>>, Error> {
        // A kind that is not served may yet be, and the observer must then know of this list.
        let (informer, resource) = self.peek().await.inspect_err(|_| self.will_list(selection))?;
        let attempt = |served: ResourceInfo| {
            let informer = informer.as_ref().filter(|_| served == resource);
            async move { self.list_as(informer, &served, selection).await }
        };
        let found = self.rediscovering(resource.clone(), attempt).await?;
        // If the kind has become namespaced, that was a list of all namespaces.
        if !resource.is_namespaced()
            && found.iter().any(|object| object.meta().namespace.is_some())
            && let Some(served) = self.moved(&resource, Duration::ZERO).await
        {
            return attempt(served).await;
        }
        Ok(found)
    }

    async fn list_as(
        &self,
        informer: Option<&Informer<T>>,
        resource: &ResourceInfo,
        selection: &Selection<T>,
    ) -> Result<Vec<Arc<T>>, Error> {
        let (allowed, conditions) = (&self.shared().namespaces, selection.conditions());
        let parts = match conditions.namespace {
            _ if !resource.is_namespaced() => vec![selection.clone().all_namespaces()],
            None if !allowed.is_empty() => {
                allowed.iter().map(|namespace| selection.clone().namespace(namespace)).collect()
            }
            namespace => {
                namespace.map(|namespace| self.permit(namespace)).transpose()?;
                path(resource, namespace, None, None)?;
                vec![selection.clone()]
            }
        };
        let mut found = Vec::new();
        for part in &parts {
            self.will_list(part);
            found.extend(self.list_part(informer, resource, part).await?);
        }
        if parts.len() > 1 {
            found.sort_by_cached_key(|object| ObjectKey::of(&**object));
        }
        found.truncate(conditions.limit.unwrap_or(usize::MAX));
        Ok(found)
    }

    fn will_list(&self, selection: &Selection<T>) {
        if let Some(observer) = self.client.read_observer() {
            observer.will_list(self.kind.gvk(), &selection.conditions(), selection);
        }
    }

    async fn list_part(
        &self,
        informer: Option<&Informer<T>>,
        resource: &ResourceInfo,
        selection: &Selection<T>,
    ) -> Result<Vec<Arc<T>>, Error> {
        let conditions = selection.conditions();
        // Metadata alone would have every other field look empty.
        let fields = conditions.fields;
        let is_metadata = |(path, _): (&str, &str)| path.starts_with("metadata.");
        let has_fields = !self.kind.is_metadata_only()
            || fields.equalities().chain(fields.inequalities()).all(is_metadata);
        let cached = informer.filter(|_| has_fields);
        if let Some(informer) = cached
            && let Answer::Known(found) = self.cached_list(informer, resource, selection).await
        {
            return Ok(found);
        }
        let query = self.query(resource, selection);
        let limit = conditions.limit.unwrap_or(usize::MAX);
        let pick = |raw: &RawObject, with_fields| {
            let skip = |error: &Error| {
                let error: &(dyn std::error::Error + 'static) = error;
                tracing::warn!(error, "leaving an undecodable object out of a list");
            };
            let object = Arc::new(self.decode(raw).inspect_err(skip).ok()?);
            selection.admits(&object, with_fields).then_some(object)
        };
        let found = match self.fetch_all(&query, limit, |raw| pick(raw, false)).await {
            // A cache selects by any field. A list must not start failing because the cache lags.
            Err(Error::UnsupportedSelector(_)) if cached.is_some() => {
                self.fetch_all(&query.fields(""), limit, |raw| pick(raw, true)).await
            }
            found => found,
        };
        let mut found =
            found.map_err(|error| self.explain(error, informer, conditions.namespace))?;
        found.sort_by_cached_key(|object| ObjectKey::of(&**object));
        Ok(found)
    }

    pub(crate) async fn get_from(
        &self,
        informer: &Informer<T>,
        key: &ObjectKey,
    ) -> Result<Option<Arc<T>>, Error> {
        let all = informer.watches();
        let Some(watch) = all.iter().find(|watch| watch.covers(key)) else {
            return Err(self.outside(key.namespace().unwrap_or(key.name()), None));
        };
        if let Answer::Known(found) = self.current(informer, watch, key).await {
            return Ok(found);
        }
        match self.fetch_for(informer, watch, key).await {
            // Unless the informer still has it, since a server that is starting can say this too.
            Err(error) if error.is_not_served() && informer.store().entry(key).is_none() => {
                Ok(None)
            }
            found => found,
        }
    }

    /// What `watch` would make of the server's object.
    async fn fetch_for(
        &self,
        informer: &Informer<T>,
        watch: &WatchHandle,
        key: &ObjectKey,
    ) -> Result<Option<Arc<T>>, Error> {
        let name = FieldFilter::equal("metadata.name", key.name())?;
        let fields = watch.fields().clone().and(name).to_string();
        let start = self.shared().ledger.now();
        let pick = |raw: &RawObject| (raw.summary().key() == key).then(|| raw.clone());
        let attempt = |resource| {
            let query = self.query(&resource, &Selection::new()).fields(&fields);
            let query = query.namespace(key.namespace()).labels(&watch.labels().to_string());
            let query = query.keep_managed_fields(watch.keeps_managed_fields());
            async move { self.fetch_all(&query, 1, pick).await }
        };
        let found = self.rediscovering(self.resolve().await?, attempt).await?.pop();
        let Some(raw) = found else { return Ok(None) };
        self.shared().ledger.saw_object(self.kind.gvk(), start, raw.summary());
        Ok(informer.admit(self.decode(&raw)?).map(Arc::new))
    }

    /// The informer to read from, if there is one, and how the kind is served.
    async fn peek(&self) -> Result<(Option<Informer<T>>, ResourceInfo), Error> {
        use kubeloop_cache::Error::{NotCached, Stopped};
        if let Some(cache) = self.client.cache.as_ref().filter(|_| !self.client.options.live) {
            match cache.acquire(Request::new(&self.kind, Intent::Peek)).await {
                Ok(found) => return Ok((Some(found.informer()?), found.resource().clone())),
                Err(NotCached { .. } | Stopped) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok((None, self.resolve().await?))
    }

    /// A program that watches only some namespaces usually has permissions in only those.
    fn explain(&self, error: Error, informer: Option<&Informer<T>>, at: Option<&str>) -> Error {
        match (error, informer.zip(at)) {
            (Error::Request(error), Some((informer, namespace)))
                if error.code() == Some(403)
                    && !informer.watches().iter().any(|it| it.covers_namespace(namespace)) =>
            {
                self.outside(namespace, Some(error))
            }
            (error, _) => error,
        }
    }

    async fn fetch(&self, key: &ObjectKey, uri: &str) -> Result<Option<RawObject>, Error> {
        // No object has such a name. A cache finds none, and the server calls the request malformed.
        if key.name().contains('%') {
            return Ok(None);
        }
        let start = self.shared().ledger.now();
        let response = self.shared().transport.get(uri, self.kind.is_metadata_only()).await?;
        let Some(response) = response else { return Ok(None) };
        let raw = self.raw_in(&response)?;
        self.shared().ledger.saw_object(self.kind.gvk(), start, raw.summary());
        Ok(Some(raw))
    }

    /// A query with those conditions of `selection` that the server can check.
    pub(super) fn query(&self, resource: &ResourceInfo, selection: &Selection<T>) -> Query {
        let conditions = selection.conditions();
        Query::new(resource.clone())
            .namespace(conditions.namespace)
            .labels(&conditions.labels.to_string())
            .fields(&conditions.fields.to_string())
            .metadata_only(self.kind.is_metadata_only())
            .keep_managed_fields(self.keeps_managed_fields())
            .protobuf(false)
    }

    /// What `pick` makes of the listed objects, page by page until there are at least `limit`.
    pub(super) async fn fetch_all<R>(
        &self,
        query: &Query,
        limit: usize,
        pick: impl Fn(&RawObject) -> Option<R>,
    ) -> Result<Vec<R>, Error> {
        let (shared, kind) = (self.shared(), || self.kind.to_string());
        let mut pager = Pager::new(ListOptions::default().limit(PAGE_SIZE));
        let mut found = Vec::new();
        // Every page has the version of the first.
        let start = shared.ledger.now();
        loop {
            let page = shared.transport.retrying(|left| {
                let page = timeout(left, self.fetch_page(query, pager.options(), &pick));
                let limit = shared.transport.timeout();
                async move {
                    page.await.unwrap_or_else(|_| Err(Error::ListTimedOut { kind: kind(), limit }))
                }
            });
            let page = match page.await {
                Ok((page, objects)) => {
                    found.extend(objects);
                    page.resource_version()
                        .inspect(|it| shared.ledger.saw_list(self.kind.gvk(), start, it));
                    Ok(page)
                }
                Err(Error::Request(error)) if error.code() == Some(400) && found.is_empty() => {
                    return Err(Error::UnsupportedSelector(error));
                }
                Err(Error::Request(error)) => Err(error),
                Err(error) => return Err(error),
            };
            match pager.advance(page)? {
                Paging::More if found.len() < limit => {}
                Paging::More | Paging::Complete(_) => return Ok(found),
                Paging::Restart => found.clear(),
                Paging::Endless => return Err(Error::EndlessList { kind: kind() }),
            }
        }
    }

    async fn fetch_page<R>(
        &self,
        query: &Query,
        options: ListOptions,
        pick: &impl Fn(&RawObject) -> Option<R>,
    ) -> Result<(List, Vec<R>), Error> {
        let mut page = query.list(self.client.kube(), options).await?;
        let mut found = Vec::new();
        while let Some(raw) = page.next().await? {
            found.extend(pick(&raw));
        }
        Ok((page, found))
    }
}

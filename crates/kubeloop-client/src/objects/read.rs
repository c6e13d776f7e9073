//! Reads: from the cache if it can answer, and otherwise from the server.

use std::sync::Arc;

use http::Method;
use kubeloop_cache::{Intent, Request, Selection};
use kubeloop_core::{FieldFilter, Object, ObjectKey, ResourceInfo};
use kubeloop_informer::{Informer, WatchHandle};
use kubeloop_wire::{ListOptions, Query, RawObject, path};
use tokio::time::timeout;

use super::{Objects, cached::Answer};
use crate::{Error, ledger::Tick, transport};

const PAGE_SIZE: u32 = 500;

impl<T: Object> Objects<T> {
    /// One object, or `None` if it does not exist.
    pub async fn get(&self, key: &ObjectKey) -> Result<Option<Arc<T>>, Error> {
        let (informer, resource) = self.peek().await?;
        let key = self.locate(&resource, key)?;
        // Checked here too, so that a bad name fails alike whether or not the kind is cached.
        let uri = path(&resource, key.namespace(), Some(key.name()), None)?;
        if let Some(informer) = &informer
            && let Answer::Known(found) = self.cached_get(informer, &key).await
        {
            return Ok(found);
        }
        let found = self.fetch(&uri).await;
        found.map_err(|error| self.explain(error, informer.as_ref(), key.namespace()))
    }

    /// The selected objects, in key order. One that does not fit `T` is logged by name and left
    /// out, unless the cache has an earlier version that does.
    pub async fn list(&self, selection: &Selection<T>) -> Result<Vec<Arc<T>>, Error> {
        let (informer, resource) = self.peek().await?;
        let allowed = &self.shared().namespaces;
        let parts = match selection.selected_namespace() {
            _ if !resource.is_namespaced() => vec![selection.clone().all_namespaces()],
            None if !allowed.is_empty() => {
                allowed.iter().map(|namespace| selection.clone().namespace(namespace)).collect()
            }
            namespace => {
                namespace.map(|namespace| self.permit(namespace)).transpose()?;
                path(&resource, namespace, None, None)?;
                vec![selection.clone()]
            }
        };
        let mut found = Vec::new();
        for part in &parts {
            found.extend(self.list_part(informer.as_ref(), &resource, part).await?);
        }
        if parts.len() > 1 {
            found.sort_by_cached_key(|object| ObjectKey::of(&**object));
        }
        found.truncate(selection.selected_limit().unwrap_or(usize::MAX));
        Ok(found)
    }

    async fn list_part(
        &self,
        informer: Option<&Informer<T>>,
        resource: &ResourceInfo,
        selection: &Selection<T>,
    ) -> Result<Vec<Arc<T>>, Error> {
        // Metadata alone would have every other field look empty.
        let fields = selection.selected_fields();
        let is_metadata = |(path, _): (&str, &str)| path.starts_with("metadata.");
        let has_fields = !self.kind.is_metadata_only()
            || fields.equalities().chain(fields.inequalities()).all(is_metadata);
        let cached = informer.filter(|_| has_fields);
        if let Some(informer) = cached
            && let Answer::Known(found) = self.cached_list(informer, selection).await
        {
            return Ok(found);
        }
        let query = selection.narrow(self.query(resource));
        let limit = selection.selected_limit().unwrap_or(usize::MAX);
        let pick = |raw: &RawObject| {
            let skip = |error: &Error| {
                let error: &(dyn std::error::Error + 'static) = error;
                tracing::warn!(error, "leaving an undecodable object out of a list");
            };
            let object = Arc::new(self.decode(raw).inspect_err(skip).ok()?);
            selection.is_indexed(&object).then_some(object)
        };
        let found = match self.fetch_all(&query, limit, pick).await {
            // A cache selects by any field. A list must not start failing because the cache lags.
            Err(Error::UnsupportedSelector(_)) if cached.is_some() => {
                let pick = |raw: &RawObject| pick(raw).filter(|it| selection.has_fields(it));
                self.fetch_all(&query.fields(""), limit, pick).await
            }
            found => found,
        };
        let mut found =
            found.map_err(|error| self.explain(error, informer, selection.selected_namespace()))?;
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
        let query = self
            .query(&self.resolve().await?)
            .namespace(key.namespace())
            .labels(&watch.labels().to_string())
            .fields(&watch.fields().clone().and(name).to_string());
        let start = self.shared().ledger.now();
        let pick = |raw: &RawObject| (raw.summary().key() == key).then(|| raw.clone());
        let Some(raw) = self.fetch_all(&query, 1, pick).await?.pop() else { return Ok(None) };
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

    async fn fetch(&self, uri: &str) -> Result<Option<Arc<T>>, Error> {
        let start = self.shared().ledger.now();
        let request = transport::request(Method::GET, uri, self.kind.is_metadata_only(), None)?;
        let raw = match self.noting_absence(self.shared().transport.send(request).await) {
            Err(error) if error.is_not_found() => return Ok(None),
            response => RawObject::from_json(self.kind.gvk(), response?.bytes())?,
        };
        self.shared().ledger.saw_object(self.kind.gvk(), start, raw.summary());
        Ok(Some(Arc::new(self.decode(&raw)?)))
    }

    fn query(&self, resource: &ResourceInfo) -> Query {
        Query::new(resource.clone()).metadata_only(self.kind.is_metadata_only()).protobuf(false)
    }

    /// What `pick` makes of the listed objects, page by page until there are at least `limit`.
    async fn fetch_all<R>(
        &self,
        query: &Query,
        limit: usize,
        pick: impl Fn(&RawObject) -> Option<R>,
    ) -> Result<Vec<R>, Error> {
        let transport = &self.shared().transport;
        let mut found = Vec::new();
        let mut token = String::new();
        let mut page_size = PAGE_SIZE;
        // Every page has the version of the first.
        let start = self.shared().ledger.now();
        loop {
            let options = ListOptions::default().limit(page_size).continue_from(&token);
            let page = transport.retrying(|left| {
                let page = timeout(left, self.fetch_page(query, options.clone(), start, &pick));
                async {
                    let (kind, limit) = (self.kind.to_string(), transport.timeout());
                    page.await.unwrap_or(Err(Error::ListTimedOut { kind, limit }))
                }
            });
            match self.noting_absence(page.await) {
                Ok((objects, next)) if next.as_ref() != Some(&token) => {
                    found.extend(objects);
                    match next {
                        Some(next) if found.len() < limit && page_size > 0 => token = next,
                        _ => return Ok(found),
                    }
                }
                Err(Error::Request(error)) if error.code() == Some(400) && token.is_empty() => {
                    return Err(Error::UnsupportedSelector(error));
                }
                Err(error) if error.code() != Some(410) || token.is_empty() => return Err(error),
                // The token has expired, or leads nowhere: start again, without pages.
                _ => (found, token, page_size) = (Vec::new(), String::new(), 0),
            }
        }
    }

    async fn fetch_page<R>(
        &self,
        query: &Query,
        options: ListOptions,
        start: Tick,
        pick: &impl Fn(&RawObject) -> Option<R>,
    ) -> Result<(Vec<R>, Option<String>), Error> {
        let mut page = query.list(self.client.kube(), options).await?;
        let mut found = Vec::new();
        while let Some(raw) = page.next().await? {
            found.extend(pick(&raw));
        }
        if let Some(version) = page.resource_version() {
            self.shared().ledger.saw_list(self.kind.gvk(), start, version);
        }
        Ok((found, page.continue_token().map(str::to_owned)))
    }
}

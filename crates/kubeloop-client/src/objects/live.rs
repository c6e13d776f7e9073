//! Reads from the server.

use std::sync::Arc;

use kubeloop_cache::Selection;
use kubeloop_core::{FieldFilter, Object, ObjectKey, ResourceInfo};
use kubeloop_store::Pace;
use kubeloop_wire::{List, ListOptions, Pager, Paging, Query, RawObject};
use tokio::time::timeout;

use super::{Objects, cached_list::Listed};
use crate::{Error, ledger::unnamed};

const PAGE_SIZE: u32 = 500;

/// What a list from the server is for.
#[derive(Clone, Copy)]
pub(super) enum Purpose<'a> {
    /// No cache could have answered.
    Uncached,
    /// It stands in for a cache.
    Whole,
    /// It stands in for a cache's copy of one object, which may be [`unnamed`].
    Key(&'a ObjectKey),
}

impl<T: Object> Objects<T> {
    /// One object. If `is_shared`, concurrent reads of it can take one request.
    pub(super) async fn live_get(
        &self,
        key: &ObjectKey,
        uri: &str,
        is_shared: bool,
    ) -> Result<Option<Arc<T>>, Error> {
        let get = || async {
            self.fetch(key, uri).await?.map(|raw| self.decode(&raw).map(Arc::new)).transpose()
        };
        if !is_shared {
            return get().await;
        }
        let request = format!("{uri} {}", self.keeps_managed_fields());
        let ask = |all: Vec<Arc<()>>| async move { Ok(vec![get().await?; all.len()]) };
        self.shared().batches.share(request, (), ask).await
    }

    /// The selected objects, in key order. Lists that stand in for a cache, and differ only in their
    /// indexes, can take one request.
    pub(super) async fn live_list(
        &self,
        resource: &ResourceInfo,
        selection: &Selection<T>,
        purpose: Purpose<'_>,
    ) -> Result<Listed<T>, Error> {
        let (mut query, conditions) = (self.query(resource, selection), selection.conditions());
        let mut limit = conditions.limit;
        let mut name = FieldFilter::default();
        if let Purpose::Key(key) = purpose {
            (query, limit) = (query.namespace(key.namespace()), None);
            query = if let Some(labels) = unnamed::selector_in(key) {
                query.labels(&conditions.labels.clone().and(labels.parse()?).to_string())
            } else {
                name = FieldFilter::equal("metadata.name", key.name())?;
                query.fields(&conditions.fields.clone().and(name.clone()).to_string())
            };
        }
        let (query, name) = (&query, &name);
        let ask = |all| self.list_for_each(query, all, purpose, name, limit.unwrap_or(usize::MAX));
        let request = match purpose {
            Purpose::Key(key) => format!("{query:?} {key}"),
            Purpose::Whole if limit.is_none() => format!("{query:?}"),
            _ => return Ok(ask(vec![Arc::new(selection.clone())]).await?.remove(0)),
        };
        self.shared().batches.share(request, selection.clone(), ask).await
    }

    /// What each of `selections` admits of one list. `name` is the part of the query's fields that
    /// is not theirs.
    async fn list_for_each(
        &self,
        query: &Query,
        selections: Vec<Arc<Selection<T>>>,
        purpose: Purpose<'_>,
        name: &FieldFilter,
        limit: usize,
    ) -> Result<Vec<Listed<T>>, Error> {
        let pick = |raw: &RawObject, with_fields| {
            let key = raw.summary().key();
            if !name.is_empty() && matches!(purpose, Purpose::Key(wanted) if wanted != key) {
                return None;
            }
            let skip = |error: &Error| {
                let error: &(dyn std::error::Error + 'static) = error;
                tracing::warn!(error, "leaving an undecodable object out of a list");
            };
            let object = Arc::new(self.decode(raw).inspect_err(skip).ok()?);
            let admits = |place: &usize| selections[*place].admits(&object, with_fields);
            let places = Vec::from_iter((0..selections.len()).filter(admits));
            (!places.is_empty()).then(|| (key.clone(), object, places))
        };
        let found = match self.fetch_all(query, limit, |raw| pick(raw, false)).await {
            // A cache selects by any field. A list must not start failing because the cache lags.
            Err(Error::UnsupportedSelector(_)) if !matches!(purpose, Purpose::Uncached) => {
                let query = query.clone().fields(&name.to_string());
                self.fetch_all(&query, limit, |raw| pick(raw, true)).await
            }
            found => found,
        }?;
        let mut pace = Pace::default();
        let found = pace.sort_by(found, |a, b| a.0.cmp(&b.0)).await;
        let mut lists = vec![Listed::new(); selections.len()];
        for (key, object, places) in found {
            places.into_iter().for_each(|place| lists[place].push((key.clone(), object.clone())));
            pace.light_step().await;
        }
        Ok(lists)
    }

    pub(super) async fn fetch(
        &self,
        key: &ObjectKey,
        uri: &str,
    ) -> Result<Option<RawObject>, Error> {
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
            .max_decoded_bytes(self.shared().transport.max_decoded_bytes)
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
        let (mut found, mut pace) = (Vec::new(), Pace::default());
        while let Some(raw) = pace.wait(page.next()).await? {
            found.extend(pick(&raw));
            pace.step().await;
        }
        Ok((page, found))
    }
}

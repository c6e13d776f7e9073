//! Reads: from the cache if it can answer, and otherwise from the server.

use std::{any::TypeId, sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use kubeloop_cache::{Intent, Request, Selection};
use kubeloop_core::{FieldFilter, Object, ObjectKey, ResourceInfo};
use kubeloop_informer::{Informer, Status, WatchHandle};
use kubeloop_wire::{RawObject, path};

use super::{
    Objects,
    cached_list::{Listed, Uncertain},
    live::Purpose,
};
use crate::{
    Error,
    fallback::{Reason, Verb},
};

/// How many of its uncertain keys a list asks about at once.
const CONCURRENT_KEYS: usize = 8;

impl<T: Object> Objects<T> {
    /// One object, or `None` if it does not exist.
    pub async fn get(&self, key: &ObjectKey) -> Result<Option<Arc<T>>, Error> {
        let Some(observer) = self.client.read_observer() else {
            return self.or_nothing(self.read(key).await);
        };
        let (gvk, may_be_held) = (self.kind.gvk(), !self.client.options.live);
        observer.will_get(gvk, key);
        let found = match observer.fetch(gvk, TypeId::of::<T>(), key).filter(|_| may_be_held) {
            Some(held) => {
                held.await.map(|it| it.map(|it| it.downcast().expect("this type was asked for")))
            }
            None => self.read(key).await,
        };
        let Some(found) = self.or_nothing(found.map(Some))? else {
            observer.got_unserved(gvk, key);
            return Ok(None);
        };
        observer.got(gvk, key, found.as_deref().map(T::meta));
        Ok(found)
    }

    /// To a reconcile, an optional kind is empty while it is not served.
    fn or_nothing<R: Default>(&self, result: Result<R, Error>) -> Result<R, Error> {
        let is_optional =
            || self.client.observer().is_some_and(|it| it.is_missing_optional(self.kind.gvk()));
        match result {
            Err(error) if error.is_not_served() && is_optional() => Ok(R::default()),
            result => result,
        }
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
        let (given, key) = (key, self.locate(resource, key)?);
        let cached = match informer {
            Some(informer) => match self.cached_get(informer, &key).await {
                Err(Reason::Shard) => Box::pin(self.get_from_others(informer, &key)).await,
                cached => cached,
            },
            None => Err(self.why_uncached()),
        };
        if let Ok(Some(found)) = cached {
            return Ok(Some(found));
        }
        // Checked for a miss too, so that a bad name fails alike whether or not the kind is cached.
        let uri = path(resource, key.namespace(), Some(key.name()), None)?;
        let Err(reason) = cached else { return Ok(None) };
        self.note(Verb::Get, Some(given), reason);
        // Boxed, like every slow step, so that a cached read moves a small future.
        let found = Box::pin(self.live_get(&key, &uri, informer.is_some())).await;
        found.map_err(|error| self.explain(error, informer, key.namespace()))
    }

    /// For a key that `share` cannot answer for. Each controller may have another share of the kind.
    async fn get_from_others(
        &self,
        share: &Informer<T>,
        key: &ObjectKey,
    ) -> Result<Option<Arc<T>>, Reason> {
        for other in self.others(share) {
            let sees =
                |it: &WatchHandle| it.covers(key) && it.is_within_slots(key) && it.selects_all();
            if (other.store().entry(key).is_some() || other.watches().iter().any(sees))
                && let Ok(found) = self.cached_get(&other, key).await
            {
                return Ok(found);
            }
        }
        Err(Reason::Shard)
    }

    /// Like [`cached_list`](Self::cached_list), and tries the kind's other shares.
    async fn list_from_any(
        &self,
        informer: &Informer<T>,
        resource: &ResourceInfo,
        selection: &Selection<T>,
    ) -> Result<(Listed<T>, Uncertain), Reason> {
        let listed = self.cached_list(informer, resource, selection).await;
        if matches!(listed, Err(Reason::Shard)) {
            for other in self.others(informer) {
                if let Ok(found) = Box::pin(self.cached_list(&other, resource, selection)).await {
                    return Ok(found);
                }
            }
        }
        listed
    }

    /// The other informers of this kind and type that have synced.
    fn others(&self, informer: &Informer<T>) -> Vec<Informer<T>> {
        // A forbidden namespace of several keeps the store from syncing, but not the other watches.
        let has_synced =
            |it: &Informer<T>| it.watches().iter().any(|it| it.with_status(Status::is_synced));
        let others = self.informers().into_iter().filter(|other| !other.is_of(informer));
        others.filter_map(|it| it.upgrade::<T>()).filter(has_synced).collect()
    }

    /// One object from the server, not decoded.
    pub(super) async fn get_raw(&self, key: &ObjectKey) -> Result<Option<RawObject>, Error> {
        let attempt = |resource: ResourceInfo| async move {
            let key = self.locate(&resource, key)?;
            self.fetch(&key, &path(&resource, key.namespace(), Some(key.name()), None)?).await
        };
        self.rediscovering(self.resolve().await?, attempt).await
    }

    /// Like a live [`get`](Self::get) that is not tracked.
    // Hidden: every controller asks what its watch may hide, and should not compile cached reads for that.
    #[doc(hidden)]
    pub async fn get_from_server(&self, key: &ObjectKey) -> Result<Option<T>, Error> {
        self.note(Verb::Get, Some(key), Reason::Live);
        self.get_raw(key).await?.map(|raw| self.decode(&raw)).transpose()
    }

    /// Whether the server has this object, and selects it by `fields`.
    // Hidden: as for `get_from_server`.
    #[doc(hidden)]
    pub async fn server_selects(
        &self,
        key: &ObjectKey,
        fields: &FieldFilter,
    ) -> Result<bool, Error> {
        self.note(Verb::List, None, Reason::Live);
        let name = FieldFilter::equal("metadata.name", key.name())?;
        let fields = &fields.clone().and(name).to_string();
        let attempt = |resource: ResourceInfo| async move {
            let key = self.locate(&resource, key)?;
            let query = self.query(&resource, &Selection::new()).namespace(key.namespace());
            self.fetch_all(&query.fields(fields), 1, |_| Some(())).await
        };
        Ok(!self.rediscovering(self.resolve().await?, attempt).await?.is_empty())
    }

    /// The selected objects, in key order. One that does not fit `T` is logged by name and left
    /// out, unless the cache has an earlier version that does.
    pub async fn list(&self, selection: &Selection<T>) -> Result<Vec<Arc<T>>, Error> {
        self.or_nothing(self.list_served(selection).await)
    }

    async fn list_served(&self, selection: &Selection<T>) -> Result<Vec<Arc<T>>, Error> {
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
            let listed = self.list_part(informer, resource, part).await;
            let namespace = part.conditions().namespace;
            found.extend(listed.map_err(|error| self.explain(error, informer, namespace))?);
        }
        if parts.len() > 1 {
            found.sort_by(|a, b| a.0.cmp(&b.0));
        }
        found.truncate(conditions.limit.unwrap_or(usize::MAX));
        Ok(found.into_iter().map(|(_, object)| object).collect())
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
    ) -> Result<Listed<T>, Error> {
        let conditions = selection.conditions();
        // Metadata alone would have every other field look empty.
        let fields = conditions.fields;
        let is_metadata = |(path, _): (&str, &str)| path.starts_with("metadata.");
        let has_fields = !self.kind.is_metadata_only()
            || fields.equalities().chain(fields.inequalities()).all(is_metadata);
        let (reason, purpose) = match informer {
            None => (self.why_uncached(), Purpose::Uncached),
            Some(_) if !has_fields => (Reason::Fields, Purpose::Uncached),
            Some(informer) => match self.list_from_any(informer, resource, selection).await {
                Ok((found, uncertain)) if uncertain.is_empty() => return Ok(found),
                Ok((found, uncertain)) => {
                    return Box::pin(self.complete(resource, selection, found, uncertain)).await;
                }
                Err(reason) => (reason, Purpose::Whole),
            },
        };
        self.note(Verb::List, None, reason);
        Box::pin(self.live_list(resource, selection, purpose)).await
    }

    /// Adds to what the cache has those of the uncertain objects that the server selects.
    async fn complete(
        &self,
        resource: &ResourceInfo,
        selection: &Selection<T>,
        cached: Listed<T>,
        uncertain: Uncertain,
    ) -> Result<Listed<T>, Error> {
        let ask = |(key, reason): (ObjectKey, Reason)| async move {
            self.note(Verb::Get, None, reason);
            self.live_list(resource, selection, Purpose::Key(&key)).await
        };
        let answers = stream::iter(uncertain).map(ask).buffer_unordered(CONCURRENT_KEYS);
        let mut found = answers.try_concat().await?;
        found.extend(cached);
        // Labels can find an object that the cache has too. The server's copy comes first, and stays.
        found.sort_by(|a, b| a.0.cmp(&b.0));
        found.dedup_by(|a, b| a.0 == b.0);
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
        match self.current(informer, watch, key).await {
            Ok(found) => return Ok(found),
            Err(reason) => self.note(Verb::Get, Some(key), reason),
        }
        match Box::pin(self.fetch_for(watch, key)).await {
            // Unless the informer still has it, since a server that is starting can say this too.
            Err(error)
                if error.is_not_served()
                    && informer.store().entry(key).is_none()
                    && !watch.has_left() =>
            {
                Ok(None)
            }
            found => found,
        }
    }

    /// What `watch` would make of the server's object.
    async fn fetch_for(
        &self,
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
        Ok(watch.admit(self.decode(&raw)?).map(Arc::new))
    }

    /// The informer to read from, if there is one, and how the kind is served.
    async fn peek(&self) -> Result<(Option<Informer<T>>, ResourceInfo), Error> {
        use kubeloop_cache::Error::{NotCached, Stopped};
        if let Some(cache) = self.client.cache.as_ref().filter(|_| !self.client.options.live) {
            match (**cache).acquire(Request::new(&self.kind, Intent::Peek).or_any_share()).await {
                Ok(found) => return Ok((Some(found.informer()?), found.resource().clone())),
                Err(NotCached { .. } | Stopped) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok((None, Box::pin(self.resolve()).await?))
    }

    fn why_uncached(&self) -> Reason {
        if self.client.options.live { Reason::Live } else { Reason::Unwatched }
    }

    /// `key` is that of a get that is no part of a list.
    fn note(&self, verb: Verb, key: Option<&ObjectKey>, reason: Reason) {
        self.shared().fallbacks.note(self.kind.gvk(), verb, reason);
        if let Some(observer) = self.client.read_observer() {
            observer.asks_server(self.kind.gvk(), key, reason.describe().0);
        }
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
}

use std::{fmt, sync::Arc, time::Duration};

use kubeloop_core::{KindOf, Object, ObjectKey};
use kubeloop_informer::{Informer, InvalidSetting, Status, SyncError, WatchHandle};

use crate::{Cache, Error, Intent, Request, Selection};

/// How long a read waits for its informer's first list.
const SYNC_TIMEOUT: Duration = Duration::from_secs(120);

/// Reads one kind from a cache. The first read starts the kind's informer and waits for it to sync.
pub struct Reader<'a, C: ?Sized, T> {
    cache: &'a C,
    kind: KindOf<T>,
}

impl<'a, C: Cache + ?Sized, T: Object> Reader<'a, C, T> {
    pub(crate) fn new(cache: &'a C, kind: KindOf<T>) -> Self {
        Self { cache, kind }
    }

    /// One object, or `None` if it does not exist or the cache's selectors exclude it.
    /// For a cluster-scoped kind the key's namespace is ignored.
    ///
    /// # Errors
    /// If the cache cannot know; see [`Error`].
    pub async fn get(&self, key: &ObjectKey) -> Result<Option<Arc<T>>, Error> {
        let (informer, namespaced) = self.acquire().await?;
        let key = match (namespaced, key.namespace()) {
            (true, None) => return Err(Error::MissingNamespace { kind: self.kind.to_string() }),
            (false, Some(_)) => &ObjectKey::cluster(key.name()),
            _ => key,
        };
        self.ready(&informer, key.namespace()).await?;
        // In this order, an object that recovers in between is found rather than missed by both.
        let all = informer.watches();
        let watch = all.iter().find(|watch| watch.covers(key));
        let watch = watch.filter(|watch| !watch.is_of_set() || is_listed(watch));
        let problem = watch.and_then(|watch| watch.status().undecodable().get(key).cloned());
        match (informer.store().get(key), problem) {
            (None, _) if informer.namespace_set().is_some() && !watch.is_some_and(is_listed) => {
                Err(self.outside(key.namespace()))
            }
            (None, Some(problem)) => Err(Error::Undecodable(Box::new(problem))),
            (found, _) => Ok(found),
        }
    }

    /// The selected objects, in key order. Without a namespace, that is from all of the cache's.
    ///
    /// # Errors
    /// If the cache cannot know; see [`Error`].
    pub async fn list(&self, selection: &Selection<T>) -> Result<Vec<Arc<T>>, Error> {
        let (informer, namespaced) = self.acquire().await?;
        let selection = if namespaced { selection } else { &selection.clone().all_namespaces() };
        if selection.namespace.as_deref() == Some("") {
            return Err(InvalidSetting::Namespace(String::new()).into());
        }
        self.ready(&informer, selection.namespace.as_deref()).await?;
        let watch = selection.namespace.as_deref().filter(|_| informer.namespace_set().is_some());
        let watch = watch.map(|namespace| informer.watch_of(namespace).filter(is_listed));
        let found = selection.select_in_steps(&informer.store()).await;
        match watch {
            Some(watch) if !watch.as_ref().is_some_and(is_listed) => {
                Err(self.outside(selection.namespace.as_deref()))
            }
            _ => Ok(found),
        }
    }

    async fn acquire(&self) -> Result<(Informer<T>, bool), Error> {
        let acquired = self.cache.acquire(Request::new(&self.kind, Intent::Read)).await?;
        Ok((acquired.informer()?, acquired.resource().is_namespaced()))
    }

    async fn ready(&self, informer: &Informer<T>, namespace: Option<&str>) -> Result<(), Error> {
        let needed = |watch: &WatchHandle| namespace.is_none_or(|it| watch.covers_namespace(it));
        // First, since a set has no namespaces until it has synced.
        informer.wait_synced_in(needed, SYNC_TIMEOUT).await?;
        let all = informer.watches();
        if namespace.is_some() && !all.iter().any(needed) {
            return Err(self.outside(namespace));
        }
        if all.iter().any(|watch| watch.is_stale() && needed(watch)) {
            Box::pin(informer.monitor().wait_fresh(needed, SYNC_TIMEOUT)).await?;
        }
        // A kind that has gone away gives the same error as one that was never there. If it is
        // back and cannot be listed yet, the store's emptiness is no answer either.
        let statuses = all.iter().filter(|watch| needed(watch)).map(WatchHandle::status);
        match statuses.filter(Status::is_void).find_map(|status| status.failure().cloned()) {
            Some(error) => Err(SyncError::Refused(error).into()),
            None => Ok(()),
        }
    }

    fn outside(&self, namespace: Option<&str>) -> Error {
        let namespace = namespace.unwrap_or_default().to_owned();
        Error::OutsideNamespaces { kind: self.kind.to_string(), namespace }
    }
}

/// Whether the store has the objects of a namespace that can come and go.
fn is_listed(watch: &WatchHandle) -> bool {
    watch.with_status(Status::is_synced) && !watch.has_left()
}

impl<C: ?Sized, T> fmt::Debug for Reader<'_, C, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Reader").field(&self.kind).finish()
    }
}

//! Warns when a controller depends on an object that its watch cannot see.

use std::{
    collections::HashSet,
    convert::Infallible,
    error::Error,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Duration,
};

use kubeloop_client::Client;
use kubeloop_core::{KindOf, Object, ObjectKey, Summary};
use kubeloop_informer::{Informer, WatchHandle};
use kubeloop_reconcile::count_unwatched;
use kubeloop_source::{Held, Metadata};
use kubeloop_workqueue::Queue;
use parking_lot::Mutex;

/// The pause after each request that looks for an object which a selector may be hiding.
const LOOKUP_PAUSE: Duration = Duration::from_millis(100);
const MAX_LOOKUPS_WAITING: usize = 10_000;
const MAX_NAMESPACES_SHOWN: usize = 10;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Reason {
    Namespace,
    Selector,
    Shard,
    /// The key has a namespace and the kind has none, or the reverse.
    Key,
}

/// What one controller has been warned of.
pub(super) struct Warnings {
    controller: String,
    given: Mutex<HashSet<(String, Reason)>>,
}

impl Warnings {
    pub(super) fn new(controller: &str) -> Self {
        Self { controller: controller.into(), given: Mutex::default() }
    }

    fn report(
        &self,
        kind: String,
        reason: Reason,
        key: &ObjectKey,
        scope: impl FnOnce() -> String,
    ) {
        let (label, advice) = match reason {
            Reason::Namespace => ("namespace", "add that namespace to the cache's configuration"),
            Reason::Selector => {
                ("selector", "widen the cache's selector, or make the object match")
            }
            Reason::Shard => ("shard", "make the watch `unsharded`"),
            Reason::Key => ("key", "give the key a namespace only if its kind is namespaced"),
        };
        let controller = &self.controller;
        count_unwatched(controller, &kind, label);
        if self.given.lock().insert((kind.clone(), reason)) {
            tracing::warn!(
                controller, kind, scope = scope(), %key,
                "the watch cannot see what this key depends on, so changes to it are missed; {advice}"
            );
        }
    }
}

/// Checks keys against one of a controller's watches.
pub(super) struct Coverage<T> {
    held: Held<T>,
    warnings: Arc<Warnings>,
    /// Keys that a watch with a selector or filter lacks. Only the server knows whether they exist.
    lookups: Queue<ObjectKey>,
}

impl<T: Object> Coverage<T> {
    pub(super) fn new(held: Held<T>, warnings: Arc<Warnings>) -> Self {
        Self { held, warnings, lookups: Queue::new() }
    }

    /// For a key that depends on objects of this kind in its own namespace, if it has one.
    pub(super) fn check_namespace(&self, key: &ObjectKey) {
        let Some(informer) = self.held.informer() else { return };
        let watches = informer.watches();
        if key.namespace().is_none() || watches.iter().any(|watch| watch.covers(key)) {
            return;
        }
        if is_namespaced(&informer) == Some(true) {
            self.report(Reason::Namespace, key, || describe_namespaces(&watches));
        }
    }

    /// For the key of an object of this kind.
    pub(super) fn check_key(&self, key: &ObjectKey) {
        match self.held.informer().as_ref().and_then(is_namespaced) {
            Some(namespaced) if namespaced != key.namespace().is_some() => {
                let scope = if namespaced { "namespaced" } else { "cluster-scoped" };
                self.report(Reason::Key, key, || scope.into());
            }
            _ => self.check_namespace(key),
        }
    }

    /// For the key of an object that is referred to, which no selector should hide either.
    pub(super) fn check_reference(&self, referrer: &impl Object, key: &ObjectKey) {
        self.check_key(key);
        let is_elsewhere = |watch: &WatchHandle| {
            watch.is_sharded() && !watch.keeps_with(&ObjectKey::of(referrer), key, None)
        };
        if self.held.informer().is_some_and(|it| it.watches().first().is_some_and(is_elsewhere)) {
            return self.report(Reason::Shard, key, || "the namespaces of this replica".into());
        }
        if let Some(informer) = self.held.informer()
            && informer.store().entry(key).is_none()
            && informer.watches().iter().any(|watch| {
                watch.covers(key)
                    && !watch.selects_all()
                    && !watch.status().undecodable().contains_key(key)
            })
            && self.lookups.len() < MAX_LOOKUPS_WAITING
        {
            self.lookups.add(key.clone());
        }
    }

    /// Asks the server about the keys that a selector may hide, until it has found one.
    pub(super) async fn look_up(self: Arc<Self>, client: Client) -> Infallible {
        while let Some(claim) = self.lookups.next().await {
            let key = claim.key();
            match self.hiding_scope(&client, key).await {
                Ok(None) => {}
                Ok(Some(scope)) => {
                    self.report(Reason::Selector, key, || scope);
                    break;
                }
                Err(error) if error.is_forbidden() => {
                    let (controller, kind, error) =
                        (&self.warnings.controller, self.kind(), &error as &dyn Error);
                    tracing::warn!(controller, %kind, error, "cannot tell whether the watch's selector hides a dependency");
                    break;
                }
                Err(error) => {
                    let error = &error as &dyn Error;
                    tracing::debug!(%key, error, "could not tell whether a selector hides an object");
                }
            }
            tokio::time::sleep(LOOKUP_PAUSE).await;
        }
        self.lookups.shut_down();
        std::future::pending().await
    }

    /// What keeps the object out of the watch, if it exists and anything does.
    async fn hiding_scope(
        &self,
        client: &Client,
        key: &ObjectKey,
    ) -> Result<Option<String>, kubeloop_client::Error> {
        let Some(informer) = self.held.informer() else { return Ok(None) };
        let watches = informer.watches();
        let Some(watch) = watches.iter().find(|watch| watch.covers(key)) else { return Ok(None) };
        // Not the contents, which the selector may be there to keep out of this process.
        let metadata = client.of(&KindOf::<Metadata>::dynamic(informer.gvk().clone()));
        let Some(object) = metadata.get_from_server(key).await? else { return Ok(None) };
        if !watch.labels().matches(Summary::of(&object).labels()) {
            return Ok(Some(format!("labels {}", watch.labels())));
        }
        if !watch.fields().is_empty() && !metadata.server_selects(key, watch.fields()).await? {
            return Ok(Some(format!("fields {}", watch.fields())));
        }
        if !watch.is_filtered() {
            return Ok(None);
        }
        let object = client.of(self.kind()).get_from_server(key).await?;
        // If the user's filter panics, the informer reports that itself.
        let is_rejected =
            catch_unwind(AssertUnwindSafe(|| object.is_some_and(|it| watch.admit(it).is_none())));
        Ok(is_rejected.unwrap_or(false).then(|| "the informer's filter".into()))
    }

    fn kind(&self) -> &KindOf<T> {
        self.held.kind()
    }

    fn report(&self, reason: Reason, key: &ObjectKey, scope: impl FnOnce() -> String) {
        self.warnings.report(self.kind().to_string(), reason, key, scope);
    }
}

fn is_namespaced<T>(informer: &Informer<T>) -> Option<bool> {
    Some(informer.watches().first()?.status().resource()?.is_namespaced())
}

fn describe_namespaces(watches: &[WatchHandle]) -> String {
    let shown = watches.iter().filter_map(WatchHandle::namespace).take(MAX_NAMESPACES_SHOWN);
    let more = if watches.len() > MAX_NAMESPACES_SHOWN { ", …" } else { "" };
    format!("namespaces {}{more}", Vec::from_iter(shown).join(", "))
}

use std::{convert::Infallible, error::Error, fmt, sync::Arc, time::Duration};

use kubeloop_cache::{self as cache, Cache, CacheExt};
use kubeloop_core::{KindOf, Object, ObjectKey};
use kubeloop_informer::{self as informer, Informer, SyncError};
use kubeloop_store::{Ended, SubscribeOptions};
use kubeloop_workqueue::{BoxError, Feed, Key, Source, async_trait};

use crate::{
    Enqueue, Held, POLL_INTERVAL, Predicate,
    dispatch::Pipeline,
    follow::Follower,
    health::{Health, observe},
    relists::Relists,
};

/// How many informers in a row may end before they sync, as when a route changes during the request,
/// before that counts as a failure.
const MAX_ENDED: usize = 3;

/// A source of the changes to one kind, from whichever informer a cache has for it.
///
/// Once started it asks for the informer, and again every 10 s after any error. It waits for that
/// informer alone, and has synced when the keys for all its objects are in the queue. Whenever the
/// watch is failing, the source's status has the error.
///
/// If the cache takes the informer back, or stops it, the source asks for another and enqueues for the
/// objects of both. One that only the old informer had is a delete whose final state is unknown.
///
/// # Gaps
///
/// A watch that lists again never shows what came and went meanwhile, though a reconcile may have
/// seen or made it. The same goes for a new informer, and for a first sync after the work has begun.
/// The source [reports](Feed::report_gap) each of these as a gap. Every `Kind` and
/// [`StoreSource`](crate::StoreSource) of the same queue then announces its objects again as initial
/// adds, as at a start: through its predicates, and at low priority.
#[must_use = "a source does nothing until it is started"]
pub struct Kind<T, K = ObjectKey> {
    cache: Arc<dyn Cache>,
    held: Held<T>,
    pipeline: Pipeline<T, K>,
    if_missing: IfMissing,
    by_namespace: Option<Box<OnNamespace>>,
    pub(crate) poll_interval: Duration,
    pub(crate) options: SubscribeOptions,
}

type OnNamespace = dyn Fn(Option<&str>) + Send + Sync;

/// What a [`Kind`] source does while the server does not serve its kind. It always keeps asking.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum IfMissing {
    /// It stays unsynced, so whoever waits for it times out with an error that names the kind.
    #[default]
    Fail,
    /// It stays unsynced, and is waited for without limit.
    Wait,
    /// The watch is optional: it counts as synced and empty until the kind appears.
    Empty,
}

#[derive(Debug, thiserror::Error)]
#[error("waiting for another informer, because {0}")]
pub(crate) struct Replacing(#[source] pub(crate) Ended);

#[derive(Debug, thiserror::Error)]
#[error("the namespace selector cannot watch Namespaces, which holds up every namespaced kind")]
struct SelectorFailing(#[source] informer::Error);

impl<T: Object, K: Key> Kind<T, K> {
    /// A source that gets `kind` from `cache`, and adds the keys that `enqueue` picks.
    pub fn new(cache: impl Cache, kind: KindOf<T>, enqueue: Enqueue<T, K>) -> Self {
        Self {
            cache: Arc::new(cache),
            held: Held::new(kind),
            pipeline: Pipeline::new(enqueue),
            if_missing: IfMissing::default(),
            by_namespace: None,
            poll_interval: POLL_INTERVAL,
            options: SubscribeOptions::recovering(),
        }
    }

    /// Drops the changes that `predicate` rejects. Several run in order, until one rejects.
    pub fn predicate(mut self, predicate: Predicate<T>) -> Self {
        self.pipeline.predicates.push(predicate);
        self
    }

    /// Sets what happens while the kind's CRD is not installed.
    pub fn if_missing(self, if_missing: IfMissing) -> Self {
        Self { if_missing, ..self }
    }

    /// Whether it announces its objects again after a [gap](Self#gaps); on by default. Turn it off to
    /// save the work if another source adds all the keys that this one could. It still reports its gaps.
    // Hidden: for callers that handle gaps themselves; anyone else would lose reconciles.
    #[doc(hidden)]
    pub fn replay_after_gaps(mut self, replay: bool) -> Self {
        self.pipeline.replays = replay;
        self
    }

    /// Gives its gaps to `handle`, with their namespace if they have one, and not to the queue.
    // Hidden: tracked reads can tell which keys a gap concerns.
    #[doc(hidden)]
    pub fn handle_gaps(mut self, handle: impl Fn(Option<&str>) + Send + Sync + 'static) -> Self {
        self.pipeline.on_gap = Some(Box::new(handle));
        self
    }

    /// Goes on without those of a fixed list of namespaces that are forbidden, unless all are. If the
    /// informer goes by namespace, `tell` hears when one, or any, may have been listed or have left.
    // Hidden: for a controller that holds back the keys of those namespaces.
    #[doc(hidden)]
    pub fn by_namespace(self, tell: impl Fn(Option<&str>) + Send + Sync + 'static) -> Self {
        Self { by_namespace: Some(Box::new(tell)), ..self }
    }

    /// Sets how long to wait before asking the cache again: 10 s by default, and at least 1 ms.
    pub fn poll_interval(self, poll_interval: Duration) -> Self {
        Self { poll_interval, ..self }
    }

    /// Sets how many bytes of replaced objects may wait for this source, on top of the store's own
    /// size: 32 MiB by default. Past that, it discards them and catches up by comparing the store with
    /// what it last saw.
    pub fn backlog_bytes(self, bytes: usize) -> Self {
        Self { options: self.options.backlog_bytes(bytes), ..self }
    }

    /// The kind that it watches.
    pub fn kind(&self) -> &KindOf<T> {
        self.held.kind()
    }

    /// A handle for reading the informer that this source holds, once it runs.
    pub fn held(&self) -> Held<T> {
        self.held.clone()
    }

    /// Polls until there is a synced informer, or until an optional kind that was not yet `absent` is.
    pub(crate) async fn acquire(&self, feed: &Feed<K>, absent: bool) -> Option<Informer<T>> {
        let attempt = || async {
            match self.attempt(feed).await {
                Err(error) if !absent && self.counts_as_empty(error.is_not_served()) => Ok(None),
                result => result.map(Some),
            }
        };
        kubeloop_retry::poll(self.poll_interval, attempt, |error| self.report(feed, error)).await
    }

    async fn attempt(&self, feed: &Feed<K>) -> Result<Informer<T>, cache::Error> {
        let mut ended = 0;
        loop {
            let informer = self.cache.informer(self.kind()).await?;
            let store = informer.store();
            feed.follows(store.id());
            let decided = observe(&informer, self.by_namespace.is_some(), |health| {
                match self.failure_to_report(health) {
                    _ if health.has_all_that_is_allowed => return Some(Ok(())),
                    Some(error) => feed.retrying(error),
                    None => return health.failures.first().cloned().map(Err),
                }
                None
            });
            tokio::select! {
                biased;
                // If it ended instead, `end_reason` says so.
                _ = store.synced() => {}
                result = decided => result.map_err(SyncError::Refused)?,
            }
            let Some(reason) = store.end_reason() else { return Ok(informer) };
            ended += 1;
            if ended == MAX_ENDED {
                return Err(SyncError::Ended(reason).into());
            }
        }
    }

    fn counts_as_empty(&self, not_served: bool) -> bool {
        not_served && self.if_missing == IfMissing::Empty
    }

    fn failure_to_report(&self, health: &Health) -> Option<BoxError> {
        if let Some(error) = &health.selector_failure {
            return Some(SelectorFailing(error.clone()).into());
        }
        let own = health.failures.iter().find(|error| !self.counts_as_empty(error.is_not_served()));
        own.cloned().map(Into::into)
    }

    fn report(&self, feed: &Feed<K>, error: cache::Error) {
        let (kind, cause) = (self.kind(), &error as &dyn Error);
        match (error.is_not_served(), self.if_missing) {
            (true, IfMissing::Empty) => return feed.recovered(),
            (true, IfMissing::Wait) => tracing::info!(%kind, "waiting for the kind to be served"),
            (true, IfMissing::Fail) => {
                tracing::warn!(%kind, error = cause, "the kind is not served; install its CRD");
            }
            (false, _) => {
                tracing::warn!(%kind, error = cause, "could not get an informer; trying again");
            }
        }
        feed.retrying(error);
    }

    async fn report_gaps(
        &self,
        informer: &Informer<T>,
        mut relists: Relists<'_, T>,
        feed: &Feed<K>,
    ) -> Infallible {
        loop {
            let namespace = relists.next().await;
            // Slots and namespaces that come or go do this too. A fault is logged by the informer.
            tracing::debug!(kind = %self.kind(), namespace, "the watch has listed again or left");
            self.pipeline.report_gap(feed, namespace.as_deref());
            self.tell(informer, namespace.as_deref());
        }
    }

    fn tell(&self, informer: &Informer<T>, namespace: Option<&str>) {
        if let Some(tell) = self.by_namespace.as_ref().filter(|_| informer.is_by_namespace()) {
            tell(namespace);
        }
    }

    /// Keeps the source's status equal to that of a synced informer, which does its own logging.
    pub(crate) async fn relay_health(&self, informer: &Informer<T>, feed: &Feed<K>) -> Infallible {
        observe(informer, self.by_namespace.is_some(), |health| {
            match self.failure_to_report(health) {
                Some(error) => feed.retrying(error),
                None => feed.recovered(),
            }
            self.tell(informer, None);
            None
        })
        .await
    }
}

#[async_trait]
impl<T: Object, K: Key> Source<K> for Kind<T, K> {
    async fn run(&self, feed: Feed<K>) -> Result<(), BoxError> {
        let holding = self.held.begin();
        let mut follower = Follower::new(self.pipeline.begin(&feed).await, None);
        let mut absent = false;
        loop {
            let informer = self.acquire(&feed, absent).await;
            absent = informer.is_none();
            // Subscribe, then show the view, then enqueue: whatever is read from it is then followed,
            // and a woken reconciler reads the view that woke it.
            let changes = informer
                .as_ref()
                .map(|informer| informer.store().subscribe_with(self.options.clone()));
            let old = holding.replace(informer.clone()).map(|old| old.store());
            let new_id = changes.as_ref().map(|changes| changes.store().id());
            if let Some(old) = old.filter(|old| Some(old.id()) != new_id) {
                follower.remember(&old).await;
            }
            let Some((informer, mut changes)) = informer.zip(changes) else {
                tracing::info!(kind = %self.kind(), "the optional kind is not served");
                follower.clear().await;
                feed.mark_synced();
                tokio::time::sleep(self.poll_interval).await;
                continue;
            };
            let relists = Relists::of(&informer);
            self.tell(&informer, None);
            let reason = match follower.enter(&mut changes).await {
                Ok(()) => {
                    feed.mark_synced();
                    tokio::select! {
                        reason = follower.follow(&mut changes) => reason,
                        never = self.relay_health(&informer, &feed) => match never {},
                        never = self.report_gaps(&informer, relists, &feed) => match never {},
                    }
                }
                Err(reason) => reason,
            };
            tracing::info!(kind = %self.kind(), %reason, "asking for another informer");
            feed.retrying(Replacing(reason));
        }
    }

    fn name(&self) -> String {
        format!("kind source: {}", self.kind())
    }

    fn waits_without_limit(&self) -> bool {
        self.if_missing == IfMissing::Wait
    }
}

impl<T, K> fmt::Debug for Kind<T, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut debug = f.debug_struct("Kind");
        debug.field("held", &self.held).field("if_missing", &self.if_missing);
        debug.finish_non_exhaustive()
    }
}

use std::fmt;

use kubeloop_store::{Ended, Store, SubscribeOptions};
use kubeloop_workqueue::{BoxError, Feed, Key, Source, async_trait};

use crate::{
    Enqueue, Predicate,
    dispatch::Pipeline,
    follow::{ByKey, Follower},
};

/// A source of the changes to a store with keys `S` and values `T`, such as a derived collection.
///
/// It has synced when the store has and the keys for all its values are in the queue. It fails if
/// the store ends. To follow a cache's routes, give it a [`KindStore`](crate::KindStore)'s, or use a
/// [`Kind`](crate::Kind) instead. That also notices [gaps](crate::Kind#gaps) in the watch, which a
/// store does not show.
///
/// ```
/// use kubeloop_source::{Predicate, StoreSource};
/// use kubeloop_store::Store;
/// use kubeloop_workqueue::Queue;
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// let (writer, ports) = Store::new("ports");
/// writer.insert("ssh", 22);
/// writer.insert("web", 8080);
/// writer.mark_synced();
///
/// let source = StoreSource::keys(ports, |name| [*name]).predicate(Predicate::object(|n| *n > 1023));
/// let queue = Queue::new();
/// let _running = kubeloop_workqueue::start(source, &queue);
/// assert_eq!(*queue.next().await.unwrap().key(), "web");
/// # }
/// ```
#[must_use = "a source does nothing until it is started"]
pub struct StoreSource<S, T, K> {
    store: Store<S, T>,
    pipeline: Pipeline<T, K>,
    by_key: Option<Box<ByKey<S, K>>>,
    options: SubscribeOptions,
}

impl<S: Key, T: Send + Sync + 'static, K: Key> StoreSource<S, T, K> {
    /// A source that adds the keys that `enqueue` picks from the values.
    pub fn new(store: Store<S, T>, enqueue: Enqueue<T, K>) -> Self {
        Self {
            store,
            pipeline: Pipeline::new(enqueue),
            by_key: None,
            options: SubscribeOptions::recovering(),
        }
    }

    /// A source that adds the keys that `keys` makes of the store's own. It decodes nothing.
    pub fn keys<I>(store: Store<S, T>, keys: impl Fn(&S) -> I + Send + Sync + 'static) -> Self
    where
        I: IntoIterator<Item = K>,
    {
        let by_key: Box<ByKey<S, K>> = Box::new(move |key, out| out.extend(keys(key)));
        Self { by_key: Some(by_key), ..Self::new(store, Enqueue::with(|_, _| {})) }
    }

    /// Drops the changes that `predicate` rejects. Several run in order, until one rejects.
    pub fn predicate(mut self, predicate: Predicate<T>) -> Self {
        self.pipeline.predicates.push(predicate);
        self
    }

    /// Sets how many changes may wait for this source. Past that, it discards them and catches up by
    /// comparing the store with what it last saw.
    pub fn backlog_limit(self, limit: usize) -> Self {
        Self { options: self.options.backlog_limit(limit), ..self }
    }

    /// Like [`backlog_limit`](Self::backlog_limit), in [bytes](SubscribeOptions::backlog_bytes) of
    /// replaced values. The default is 32 MiB, or no limit if a `backlog_limit` is given.
    pub fn backlog_bytes(self, bytes: usize) -> Self {
        Self { options: self.options.backlog_bytes(bytes), ..self }
    }
}

#[async_trait]
impl<S: Key, T: Send + Sync + 'static, K: Key> Source<K> for StoreSource<S, T, K> {
    async fn run(&self, feed: Feed<K>) -> Result<(), BoxError> {
        let mut follower = Follower::new(self.pipeline.begin(&feed).await, self.by_key.as_deref());
        feed.follows(self.store.id());
        self.store.synced().await?;
        loop {
            let mut changes = self.store.subscribe_with(self.options.clone());
            let reason = match follower.enter(&mut changes).await {
                Ok(()) => {
                    feed.mark_synced();
                    follower.follow(&mut changes).await
                }
                Err(reason) => reason,
            };
            if !matches!(reason, Ended::Lagged { .. }) {
                return Err(reason.into());
            }
            tracing::warn!(store = self.store.name(), %reason, "catching up with the store");
        }
    }

    fn name(&self) -> String {
        format!("store source: {}", self.store.name())
    }
}

impl<S, T, K> fmt::Debug for StoreSource<S, T, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StoreSource").field("store", &self.store).finish_non_exhaustive()
    }
}

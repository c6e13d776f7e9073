use std::fmt;

use futures::{
    Stream, StreamExt,
    stream::{BoxStream, Fuse},
};
use kubeloop_workqueue::{BoxError, Feed, Key, Source, async_trait};
use tokio::sync::Mutex;

/// A source that adds each key of a stream. It is synced at once, and finishes when the stream does.
///
/// If it is stopped and started again, it goes on where it was. For a stream of objects, or one that
/// several controllers share, use [`Channel::from_stream`](crate::Channel::from_stream).
#[must_use = "a source does nothing until it is started"]
pub struct StreamSource<K> {
    name: String,
    keys: Mutex<Fuse<BoxStream<'static, K>>>,
}

impl<K: Key> StreamSource<K> {
    /// A source of `keys`. The name is for status and logs.
    pub fn new(name: &str, keys: impl Stream<Item = K> + Send + 'static) -> Self {
        Self { name: format!("stream source: {name}"), keys: Mutex::new(keys.boxed().fuse()) }
    }
}

#[async_trait]
impl<K: Key> Source<K> for StreamSource<K> {
    async fn run(&self, feed: Feed<K>) -> Result<(), BoxError> {
        feed.mark_synced();
        let mut keys = self.keys.lock().await;
        while let Some(key) = keys.next().await {
            feed.add(key);
            // A stream that is always ready must not keep this task from being stopped.
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    fn name(&self) -> String {
        self.name.clone()
    }
}

impl<K> fmt::Debug for StreamSource<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("StreamSource").field(&self.name).finish()
    }
}

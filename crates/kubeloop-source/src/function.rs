use std::fmt;

use futures::future::BoxFuture;
use kubeloop_workqueue::{BoxError, Feed, Key, Source, async_trait};

/// A source made of a function that is given the queue. It is synced at once.
///
/// To be waited for, implement [`Source`] instead.
///
/// ```
/// use std::time::Duration;
///
/// use kubeloop_source::FnSource;
///
/// let hourly = FnSource::new("hourly", |feed| async move {
///     loop {
///         feed.add("backup");
///         tokio::time::sleep(Duration::from_secs(3600)).await;
///     }
/// });
/// ```
#[must_use = "a source does nothing until it is started"]
pub struct FnSource<K> {
    name: String,
    run: Box<Function<K>>,
}

type Function<K> = dyn Fn(Feed<K>) -> BoxFuture<'static, Result<(), BoxError>> + Send + Sync;

impl<K: Key> FnSource<K> {
    /// A source that calls `run` at each start, and drops its future to stop. The name is for status and logs.
    pub fn new<F>(name: &str, run: impl Fn(Feed<K>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        let name = format!("function source: {name}");
        Self { name, run: Box::new(move |feed| Box::pin(run(feed))) }
    }
}

#[async_trait]
impl<K: Key> Source<K> for FnSource<K> {
    async fn run(&self, feed: Feed<K>) -> Result<(), BoxError> {
        feed.mark_synced();
        (self.run)(feed).await
    }

    fn name(&self) -> String {
        self.name.clone()
    }
}

impl<K> fmt::Debug for FnSource<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("FnSource").field(&self.name).finish()
    }
}

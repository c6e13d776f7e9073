use std::convert::Infallible;

use kubeloop_core::ObjectKey;
use kubeloop_workqueue::{BoxError, Feed, Source, async_trait};

/// A source, and work that runs for as long as it does.
pub(super) struct WithCompanion<S, F>(pub(super) S, pub(super) F);

#[async_trait]
impl<S, F, Fut> Source<ObjectKey> for WithCompanion<S, F>
where
    S: Source<ObjectKey>,
    F: Fn(Feed<ObjectKey>) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Infallible> + Send,
{
    async fn run(&self, feed: Feed<ObjectKey>) -> Result<(), BoxError> {
        tokio::select! {
            biased;
            never = (self.1)(feed.clone()) => match never {},
            result = self.0.run(feed) => result,
        }
    }

    fn name(&self) -> String {
        self.0.name()
    }

    fn waits_without_limit(&self) -> bool {
        self.0.waits_without_limit()
    }
}

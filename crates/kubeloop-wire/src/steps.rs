//! Makes a parser written as straight `async` code cancel-safe.

use crate::{
    Error,
    error::{Action, Cause},
};
use futures::{StreamExt, stream::BoxStream};

/// Reads one piece of a response after another. Dropping `step`'s future loses its place.
pub(crate) trait Parser: Send + 'static {
    type Step: Send;

    fn step(&mut self) -> impl Future<Output = Result<Self::Step, Cause>> + Send;
}

/// Owns a parser's step in progress, so that a cancelled wait loses neither bytes nor its deadline.
pub(crate) struct Steps<T> {
    /// An error replaces the stream, which closes the connection.
    stream: Result<BoxStream<'static, Result<T, Cause>>, Error>,
    action: Action,
}

impl<T: Send + 'static> Steps<T> {
    pub(crate) fn new(parser: impl Parser<Step = T>, action: Action) -> Self {
        let stream = futures::stream::unfold(Box::new(parser), |mut parser| async move {
            Some((parser.step().await, parser))
        });
        Self { stream: Ok(stream.boxed()), action }
    }

    pub(crate) async fn next(&mut self) -> Result<T, Error> {
        let stream = self.stream.as_mut().map_err(|error| error.clone())?;
        // One chunk of the body can hold thousands of objects; let other tasks run in between.
        tokio::task::coop::consume_budget().await;
        stream.next().await.unwrap_or(Err(Cause::Truncated)).map_err(|cause| {
            let error = self.action.failed(cause);
            self.stream = Err(error.clone());
            error
        })
    }
}

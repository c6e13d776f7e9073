//! Bounds how many requests are sent each second.

use std::{
    future::pending,
    panic::resume_unwind,
    sync::{Arc, Once},
    task::Poll,
    time::Duration,
};

use futures::FutureExt;
use http::Method;
use kubeloop_workqueue::{RateLimiter, limiter::TokenBucket};
use metrics::{describe_histogram, histogram};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

/// client-go's name for it, and its buckets.
const WAITED: &str = "rest_client_rate_limiter_duration_seconds";
pub(crate) const HISTOGRAM_BUCKETS: &[(&str, &[f64])] =
    &[(WAITED, &[0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 15.0, 30.0, 60.0])];
const LONG_WAIT: Duration = Duration::from_secs(1);

/// The bucket lends tokens and takes none back. So only the first request in line draws on it, and
/// requests that give up, however many, leave no debt for later ones to wait out.
pub(crate) struct RequestRate {
    bucket: TokenBucket,
    /// The lock is fair, and so is the line. It holds the token that was drawn and not yet used:
    /// when it was drawn, and how long after that it is due.
    line: Mutex<Option<(Instant, Duration)>>,
    warned: Once,
}

impl RequestRate {
    pub(crate) fn new(bucket: TokenBucket) -> Self {
        Self { bucket, line: Mutex::new(None), warned: Once::new() }
    }

    /// A request that has to wait does so on a task of its own. Its caller may stop polling it, as a
    /// buffered stream does while its reader is busy, and the line must move on regardless.
    pub(super) async fn admit<T: Send + 'static>(
        self: Arc<Self>,
        method: Method,
        place: impl Future<Output = T> + Send + 'static,
    ) -> T {
        let mut turn = async move { self.take_turn(method, place).await }.boxed();
        // It joins the line here, since tasks do not start in the order of their spawning.
        if let Poll::Ready(place) =
            std::future::poll_fn(|cx| Poll::Ready(turn.poll_unpin(cx))).await
        {
            return place;
        }
        match AbortOnDropHandle::new(tokio::spawn(turn.in_current_span())).await {
            Ok(place) => place,
            Err(error) if error.is_panic() => resume_unwind(error.into_panic()),
            // The runtime is shutting down.
            Err(_) => pending().await,
        }
    }

    /// Waits to be first in line, then for `place`, then for a token. With the token last, requests
    /// that were held up by something else cannot leave in a larger burst.
    async fn take_turn<T>(&self, method: Method, place: impl Future<Output = T>) -> T {
        let _wait = Wait { rate: self, method, since: Instant::now() };
        let mut token = self.line.lock().await;
        let place = place.await;
        // One that is overdue is not inherited, since the bucket may have filled up again.
        let left = token.and_then(|(drawn, delay)| delay.checked_sub(drawn.elapsed()));
        let delay = left.unwrap_or_else(|| self.bucket.delay(&()));
        if !delay.is_zero() {
            *token = Some((Instant::now(), delay));
            sleep(delay).await;
        }
        *token = None;
        place
    }
}

/// Reports a wait when it ends, also if the request gave up.
struct Wait<'a> {
    rate: &'a RequestRate,
    method: Method,
    since: Instant,
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        let waited = self.since.elapsed();
        describe_histogram!(WAITED, "How long requests waited for their turn under `request_rate`");
        histogram!(WAITED, "verb" => self.method.to_string()).record(waited);
        if waited > LONG_WAIT {
            self.rate.warned.call_once(|| {
                tracing::warn!(
                    seconds = waited.as_secs_f64(),
                    "a request waited for its turn; if the API server can take more each second, \
                     raise the manager's `request_rate`"
                );
            });
        }
    }
}

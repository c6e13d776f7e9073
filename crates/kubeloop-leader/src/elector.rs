//! Ties the leader's work to its term.

use std::{
    fmt, future::poll_fn, panic::resume_unwind, pin::pin, sync::Arc, task::Poll, time::Duration,
};

use kube_client::Client;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tracing::Instrument;

use crate::{Builder, Leadership, Lost, candidate::Candidate, lease::LeaseApi, timing::Timing};

/// One replica's part in an election. It leads at most once; to stand again, build another.
#[must_use = "an elector does nothing until it is run"]
pub struct Elector {
    api: Arc<LeaseApi>,
    leadership: Leadership,
    timing: Timing,
    release: bool,
}

impl Elector {
    /// Starts configuring an elector for the Lease called `name`, which it creates if need be.
    ///
    /// The client needs `get`, `create` and `update` on `leases` in `coordination.k8s.io`.
    pub fn builder(name: &str, client: Client) -> Builder {
        Builder::new(client, name.into())
    }

    pub(crate) fn new(
        api: LeaseApi,
        leadership: Leadership,
        timing: Timing,
        release: bool,
    ) -> Self {
        Self { api: Arc::new(api), leadership, timing, release }
    }

    /// The namespace of its Lease.
    pub fn namespace(&self) -> &str {
        &self.api.namespace
    }

    /// The Lease's duration, the retry period and the deadline of one request.
    // Hidden: `kubeloop-shard` keeps the same timings.
    #[doc(hidden)]
    pub fn timings(&self) -> [Duration; 3] {
        [self.timing.lease_duration, self.timing.retry_period, self.timing.request_deadline()]
    }

    /// A view of this elector that other tasks can keep.
    pub fn leadership(&self) -> Leadership {
        self.leadership.clone()
    }

    /// Waits for the Lease, runs `work` while holding it, and releases it when `work` returns.
    ///
    /// `work` gets a token that is cancelled when `stop` is, and whenever leadership ends. After
    /// `stop`, the Lease is renewed for as long as `work` takes to return. If `stop` comes before
    /// the Lease, `work` is never called and the result is `Ok(None)`.
    ///
    /// Dropping this future, or a panic in `work`, cancels the token and leaves the Lease to
    /// expire, since tasks that `work` spawned may still be running.
    ///
    /// # Errors
    ///
    /// Leadership was lost. The token is cancelled and `work` is dropped without being polled
    /// again. Tasks that it spawned must end with the token or be aborted on drop.
    pub async fn run<Fut: Future>(
        self,
        stop: CancellationToken,
        work: impl FnOnce(CancellationToken) -> Fut,
    ) -> Result<Option<Fut::Output>, Lost> {
        let span = tracing::info_span!("election", lease = %self.api);
        let mut candidate = Candidate::new(self.api.clone(), self.leadership(), self.timing);
        let won = tokio::select! {
            biased;
            () = stop.cancelled() => None,
            sent = candidate.campaign().instrument(span.clone()) => Some(sent),
        };

        let mut output = None;
        if let Some(sent) = won {
            let (stopping, done) = (stop.child_token(), CancellationToken::new());
            let _cancel_on_drop = stopping.clone().drop_guard();
            // Renewals have a task of their own, so that work that is slow to yield cannot
            // delay them, nor the news that they have failed.
            let renewals = {
                let (cancel_work, done) = (stopping.clone().drop_guard(), done.clone());
                async move {
                    let _cancel_work = cancel_work;
                    let lost = done.run_until_cancelled(candidate.keep(sent)).await;
                    (candidate, lost)
                }
            };
            let renewals = AbortOnDropHandle::new(tokio::spawn(renewals.instrument(span.clone())));

            let outcome = self
                .while_leading(async {
                    if stopping.is_cancelled() { None } else { Some(work(stopping).await) }
                })
                .await;
            if outcome.is_some() {
                done.cancel();
            }
            let lost;
            (candidate, lost) = match renewals.await {
                Ok(ended) => ended,
                Err(error) if error.is_panic() => resume_unwind(error.into_panic()),
                // The runtime is shutting down, and is about to drop this future too.
                Err(_) => std::future::pending().await,
            };
            match (outcome, lost) {
                (None, Some(lost)) => {
                    if self.api.member_labels.is_none() {
                        span.in_scope(|| tracing::error!(error = %lost, "stopped leading"));
                    }
                    return Err(lost);
                }
                (outcome, _) => output = outcome.flatten(),
            }
        }

        self.leadership.stop();
        if self.release {
            candidate.release().instrument(span).await;
        }
        Ok(output)
    }

    /// Polls `work` only within the term. Yields its output only if it also returned within it.
    async fn while_leading<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let (mut work, mut ended) = (pin!(work), pin!(self.leadership.ended()));
        poll_fn(|cx| {
            // `ended` is polled for its wake-up; the clock has the last word.
            if ended.as_mut().poll(cx).is_ready() || !self.leadership.is_leading() {
                return Poll::Ready(None);
            }
            work.as_mut().poll(cx).map(|output| self.leadership.is_leading().then_some(output))
        })
        .await
    }
}

impl Drop for Elector {
    fn drop(&mut self) {
        self.leadership.stop();
    }
}

impl fmt::Debug for Elector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Elector")
            .field("lease", &self.api.to_string())
            .field("leadership", &self.leadership)
            .field("timing", &self.timing)
            .finish_non_exhaustive()
    }
}

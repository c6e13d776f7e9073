//! The protocol: acquire, renew and release.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::{
    Leadership, LeaseError, Lost,
    lease::{Lease, LeaseApi},
    metrics::Metrics,
    timing::Timing,
};

/// Keeps a release that meets conflict after conflict from flooding the server.
const CONFLICT_PAUSE: Duration = Duration::from_millis(50);
/// How long a release may wait for a server that answers 429.
const MAX_THROTTLED_RELEASE: Duration = Duration::from_secs(3);

pub(crate) struct Candidate {
    api: Arc<LeaseApi>,
    leadership: Leadership,
    timing: Timing,
    metrics: Metrics,
    seen: Option<Seen>,
    /// A write was sent, so the Lease may name this replica even if no answer came.
    has_written: bool,
}

/// The Lease as last read or written.
struct Seen {
    lease: Lease,
    /// When this spec was first seen. The times inside it come from another machine's clock.
    since: Instant,
}

enum Attempt {
    Won {
        sent: Instant,
    },
    HeldBy(String),
    /// A member's own Lease is gone.
    Removed,
}

impl Candidate {
    pub(crate) fn new(api: Arc<LeaseApi>, leadership: Leadership, timing: Timing) -> Self {
        let metrics = Metrics::new(api.name(), api.member_labels.is_none());
        Self { api, leadership, timing, metrics, seen: None, has_written: false }
    }

    /// Tries until this replica leads. Returns when the winning write was sent.
    pub(crate) async fn campaign(&mut self) -> Instant {
        loop {
            let attempt = self.acquire().await;
            if let Some(Attempt::Won { sent }) = self.report(attempt)
                && self.leadership.lead_until(sent + self.timing.term())
            {
                self.leadership
                    .set_lease_uid(self.seen.as_ref().map_or("", |seen| seen.lease.uid()));
                self.metrics.leading(true);
                if self.api.member_labels.is_none() {
                    tracing::info!(identity = self.leadership.identity(), "became the leader");
                }
                return sent;
            }
            sleep(self.timing.campaign_pause()).await;
        }
    }

    /// Renews for as long as that works.
    pub(crate) async fn keep(&mut self, mut renewed: Instant) -> Lost {
        let (term, period) = (self.timing.term(), self.timing.retry_period);
        let mut next = renewed + period;
        let lost = loop {
            let attempt = tokio::select! {
                // The deadline goes first, so a process that wakes too late sends nothing.
                biased;
                () = sleep_until(renewed + term) => break self.expired(),
                attempt = async {
                    sleep_until(next).await;
                    next = Instant::now() + period;
                    self.renew().await
                } => attempt,
            };
            match self.report(attempt) {
                Some(Attempt::Won { sent }) if self.leadership.lead_until(sent + term) => {
                    renewed = sent;
                }
                Some(Attempt::Won { .. }) => break self.expired(),
                Some(Attempt::HeldBy(holder)) => {
                    break Lost::Taken { lease: self.api.to_string(), holder };
                }
                Some(Attempt::Removed) => break Lost::Removed { lease: self.api.to_string() },
                None => {}
            }
        };
        self.leadership.lose();
        self.metrics.leading(false);
        lost
    }

    /// Frees the Lease if it names this replica. On failure the Lease is left to expire.
    pub(crate) async fn release(&mut self) {
        self.metrics.leading(false);
        if !self.has_written {
            return;
        }
        let deadline = self.timing.renew_deadline;
        let throttled_until = Instant::now() + MAX_THROTTLED_RELEASE;
        let attempts = async {
            loop {
                match self.try_release().await {
                    Err(error) if error.is_conflict() => sleep(CONFLICT_PAUSE).await,
                    Err(error) => match error.retry_after() {
                        Some(delay) if Instant::now() < throttled_until => {
                            sleep(delay.min(throttled_until - Instant::now())).await
                        }
                        _ => return Err(error),
                    },
                    outcome => return outcome,
                }
            }
        };
        match timeout(deadline, attempts).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => {
                tracing::warn!(%error, "could not release the Lease; it will expire");
                self.leadership.set_error(Some(error));
            }
            Err(_) => tracing::warn!(?deadline, "could not release the Lease in time"),
        }
    }

    async fn try_release(&mut self) -> Result<(), LeaseError> {
        let Some(lease) = self.api.read().await? else { return Ok(()) };
        self.observe(&lease);
        if lease.spec.holder() == Some(self.leadership.identity()) {
            let lease = self.api.write(&lease.released()).await?;
            self.observe(&lease);
            tracing::info!("released the Lease");
        }
        Ok(())
    }

    async fn renew(&mut self) -> Result<Attempt, LeaseError> {
        if let Some(seen) = &self.seen {
            let outcome = self.claim(seen.lease.clone()).await;
            match outcome {
                Ok(won) => return Ok(won),
                Err(error) if error.is_conflict() => {}
                // Recorded now, as the term may end during the requests below.
                Err(error) => self.failed(error),
            }
        }
        self.metrics.slow_path();
        self.acquire().await
    }

    async fn acquire(&mut self) -> Result<Attempt, LeaseError> {
        let lease = self.api.read().await?;
        if let (Some(labels), Some(uid)) = (&self.api.member_labels, self.leadership.lease_uid())
            && !lease.as_ref().is_some_and(|lease| lease.uid() == uid && lease.is_listed(labels))
        {
            return Ok(Attempt::Removed);
        }
        if let Some(lease) = &lease {
            self.observe(lease);
        }
        // This also holds for a deleted Lease: its holder leads on until it notices.
        if let Some(rival) = self.rival() {
            return Ok(Attempt::HeldBy(rival.to_owned()));
        }
        self.claim(lease.unwrap_or_else(|| self.api.blank())).await
    }

    async fn claim(&mut self, lease: Lease) -> Result<Attempt, LeaseError> {
        // Rivals may start counting as soon as the request leaves, however late its answer is.
        let sent = Instant::now();
        let mut lease = lease.held_by(self.leadership.identity(), self.timing.lease_duration);
        if self.api.is_sharded {
            lease.note_sharded_term();
        }
        self.has_written = true;
        let lease = self.api.write(&lease).await?;
        self.observe(&lease);
        Ok(Attempt::Won { sent })
    }

    /// The other replica whose lease is still running, if any.
    fn rival(&self) -> Option<&str> {
        let Seen { lease, since } = self.seen.as_ref()?;
        let duration = lease.spec.duration().unwrap_or(self.timing.lease_duration);
        let holder = lease.spec.holder()?;
        (holder != self.leadership.identity() && since.elapsed() < duration).then_some(holder)
    }

    fn observe(&mut self, lease: &Lease) {
        let unchanged = self.seen.take().filter(|seen| seen.lease.spec == lease.spec);
        let since = unchanged.map_or_else(Instant::now, |seen| seen.since);
        self.seen = Some(Seen { lease: lease.clone(), since });
        self.leadership.set_terms_since_sharded(lease.terms_since_sharded());
        if self.leadership.set_holder(lease.spec.holder())
            && let Some(holder) = self.rival()
        {
            tracing::info!(holder, "another replica leads");
        }
    }

    fn report(&self, attempt: Result<Attempt, LeaseError>) -> Option<Attempt> {
        match &attempt {
            Err(error) if !error.is_conflict() => self.failed(error.clone()),
            _ => self.leadership.set_error(None),
        }
        attempt.ok()
    }

    fn failed(&self, error: LeaseError) {
        tracing::warn!(%error, "a request for the Lease failed");
        self.leadership.set_error(Some(error));
    }

    fn expired(&self) -> Lost {
        let source = self.leadership.last_error();
        Lost::Expired { lease: self.api.to_string(), term: self.timing.term(), source }
    }
}

impl Drop for Candidate {
    fn drop(&mut self) {
        self.metrics.leading(false);
    }
}

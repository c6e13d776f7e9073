//! Taking a key, reconciling it and acting on the outcome.

use std::{convert::Infallible, future::pending, pin::pin, sync::Arc, time::Duration};

use futures::future::join_all;
use kubeloop_store::SharedPace;
use kubeloop_workqueue::{AddOptions, Claim, Key, Queue, Trigger};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::{
    Action, Context, Error, Handle, Permit, RunError,
    action::Next,
    config::Config,
    desks::{Current, Desk, Sitting},
    error::catching_panics,
    history::{self, Ending, Journal, Pulse, Record},
    lifecycle::RunGuard,
    metrics::Metrics,
    permit::OnAbort,
};

const PERMIT_INTERVAL: Duration = Duration::from_millis(100);
const RELAUNCH_DELAY: Duration = Duration::from_secs(1);
/// From this many conflicts in a row, a race no longer explains them.
const RECURRING_CONFLICTS: u32 = 10;

/// The runs of one key since it last succeeded.
#[derive(Default)]
pub(crate) struct Failures {
    pub(crate) runs: u32,
    /// Whether the last was an error, and did not just ask for a requeue.
    pub(crate) is_error: bool,
    /// Those that met a conflict, since the last that returned `Ok`.
    conflicts: u32,
}

/// What the workers of one run share.
pub(crate) struct Worker<K> {
    config: Config<K>,
    handle: Handle<K>,
    queue: Queue<K>,
    metrics: Metrics,
    requeue: Trigger,
    /// A run that reads only caches never waits. Shared, or a timer would wait for every worker.
    pace: SharedPace,
    /// Last, so that the run counts as stopped only once the rest has been dropped.
    guard: Arc<RunGuard>,
}

impl<K: Key> Worker<K> {
    pub(crate) fn new(
        config: Config<K>,
        handle: Handle<K>,
        queue: Queue<K>,
        metrics: Metrics,
        guard: Arc<RunGuard>,
    ) -> Self {
        let (requeue, pace) = (Trigger::new("requeue"), SharedPace::default());
        Self { config, handle, queue, metrics, requeue, pace, guard }
    }

    fn stop(&self) -> &CancellationToken {
        &self.guard.state().cancel
    }

    /// Works until the controller stops, surviving panics in a permit, the rate limiter or the classifier.
    pub(crate) async fn run(self: Arc<Self>, desk: Arc<Desk<K>>) -> Result<(), RunError> {
        loop {
            let mut unfinished = None;
            let result =
                catching_panics(async { Ok(self.work(&desk, &mut unfinished).await) }).await;
            if let Err(error) = &result {
                tracing::error!(controller = %self.config.name, %error, "worker failed; relaunching it");
                self.stop().run_until_cancelled(sleep(RELAUNCH_DELAY)).await;
            }
            if let Some(claim) = unfinished {
                claim.put_back();
            }
            if let Ok(result) = result {
                return result;
            }
        }
    }

    /// Leaves in `unfinished` a key that was taken but not seen through.
    async fn work(
        &self,
        desk: &Desk<K>,
        unfinished: &mut Option<Claim<K>>,
    ) -> Result<(), RunError> {
        let mut stopped = pin!(self.stop().cancelled());
        loop {
            let claim = tokio::select! {
                biased;
                () = &mut stopped => return Ok(()),
                claim = self.next() => claim,
            };
            *unfinished = claim;
            if self.stop().is_cancelled() {
                return Ok(());
            }
            let Some(claim) = unfinished else {
                return Err(RunError::QueueShutDown { controller: self.config.name.to_string() });
            };
            loop {
                match self.permits(claim.key()) {
                    Ok(permits) => break self.process(desk, claim, permits).await?,
                    Err(Some(_invalid)) => {
                        _ = self.stop().run_until_cancelled(sleep(PERMIT_INTERVAL)).await
                    }
                    Err(None) => {
                        claim.cancel_delay();
                        break self.reset_backoff(claim, u32::MAX);
                    }
                }
                if self.stop().is_cancelled() {
                    return Ok(());
                }
            }
            *unfinished = None;
        }
    }

    async fn next(&self) -> Option<Claim<K>> {
        // Waiting for a key gives way too.
        if self.pace.is_due() && !self.queue.is_empty() {
            self.pace.step().await;
        }
        self.queue.next().await
    }

    /// A valid permit from each issuer, or else the first other answer.
    fn permits(&self, key: &K) -> Result<Vec<Permit>, Option<Permit>> {
        let answers = self.config.permits.iter().map(|issue| match issue(key) {
            Some(permit) if permit.is_valid() => Ok(permit),
            other => Err(other),
        });
        answers.collect()
    }

    async fn process(
        &self,
        desk: &Desk<K>,
        claim: &mut Claim<K>,
        mut permits: Vec<Permit>,
    ) -> Result<(), RunError> {
        let _guards = Vec::from_iter(permits.iter_mut().filter_map(|it| it.guard.take()));
        if !self.config.keep_delays {
            claim.cancel_delay();
        }
        let failures = self.handle.shared.failures.lock().get(claim.key()).map_or(0, |it| it.runs);
        let attempt = failures.saturating_add(1);
        let revocations = Vec::from_iter(permits.iter().filter_map(|it| it.revoked.clone()));
        let cancel = if self.config.timeout.is_some() || !revocations.is_empty() {
            self.stop().child_token()
        } else {
            self.stop().clone()
        };
        let time_limit = self.config.timeout.map(|limit| {
            (limit, cancel.clone(), permits.iter().filter_map(|it| it.on_abort.clone()).collect())
        });
        let journal = self.config.history.as_ref().map(|_| Arc::new(Journal::new(&claim.causes())));
        let trigger = claim.trigger().cloned();
        let cx = Context::new(cancel.clone(), permits, attempt, trigger, journal.clone());
        let span = tracing::info_span!(
            "reconcile",
            controller = %self.config.name,
            key = %self.config.describe(claim.key()),
            attempt,
            trigger = cx.trigger(),
            id = cx.id(),
        );

        let (active, key) = (self.metrics.begin(), claim.key().clone());
        let started = active.since;
        let sitting =
            desk.begin(Current { key, id: cx.id(), attempt, started, journal, warned_at: None });
        let result = {
            let run = catching_panics(self.reconcile(claim.key().clone(), cx, time_limit));
            tokio::select! {
                biased;
                never = pass_on(revocations, cancel) => match never {},
                result = run.instrument(span.clone()) => result,
            }
        };

        let (took, _in_span) = (active.end(), span.enter());
        if took >= self.config.warn_after {
            let (controller, key) = (&self.config.name, self.config.describe(claim.key()));
            tracing::warn!(%controller, %key, seconds = took.as_secs_f64(), "a slow reconcile has ended");
        }
        self.remember(claim.key(), &sitting, took, &result);
        match result {
            Ok(action) => self.succeeded(claim, attempt, action),
            Err(reason) if reason.is_ignored() => {
                tracing::debug!(%reason, "reconcile ended early");
                self.succeeded(claim, attempt, Action::done());
            }
            Err(error) => self.failed(claim, attempt, &error)?,
        }
        Ok(())
    }

    fn remember(
        &self,
        key: &K,
        run: &Sitting<'_, K>,
        took: Duration,
        result: &Result<Action, Error>,
    ) {
        let Some(history) = &self.config.history else { return };
        let Some(record) = run.record(took) else { return };
        let ending = match result.as_ref().map(|action| action.next) {
            Ok(Next::Done) => Ending::Done,
            Ok(Next::After(_)) => Ending::RequeueAfter,
            Ok(Next::Backoff) => Ending::Requeue,
            Err(reason) if reason.is_ignored() => Ending::Done,
            Err(error) if error.is_terminal() => Ending::Terminal,
            Err(error) if error.is_panic() => Ending::Panicked,
            Err(error) if error.is_conflict(self.config.conflicts.as_deref()) => Ending::Conflict,
            Err(_) => Ending::Failed,
        };
        let error = result.as_ref().err().filter(|it| !it.is_ignored()).map(history::message);
        self.handle.shared.pulse.lock().get_or_insert_with(Pulse::new).count(error.is_some());
        let key = history::name(self.config.describe(key));
        history.add(&self.config.name, &key, Record { ending: Some(ending), error, ..record });
    }

    async fn reconcile(
        &self,
        key: K,
        cx: Context,
        time_limit: Option<(Duration, CancellationToken, Vec<OnAbort>)>,
    ) -> Result<Action, Error> {
        tracing::debug!("reconciling");
        let mut run = self.config.reconciler.call(key, cx);
        let Some((limit, cancel, on_abort)) = time_limit else { return run.await };
        if let Ok(result) = timeout(limit, &mut run).await {
            return result;
        }
        self.metrics.timed_out();
        cancel.cancel();
        timeout(self.config.timeout_grace, run).await.unwrap_or_else(|_| {
            on_abort.iter().for_each(|tell| tell());
            Err(format!("timed out after {limit:?}").into())
        })
    }

    fn succeeded(&self, claim: &mut Claim<K>, attempt: u32, action: Action) {
        tracing::debug!(next = ?action.next, "reconciled");
        self.metrics.succeeded(action.next);
        claim.set_priority(action.priority.unwrap_or(claim.priority()));
        match action.next {
            Next::Done => self.reset_backoff(claim, attempt),
            Next::After(delay) => {
                self.reset_backoff(claim, attempt);
                let options = AddOptions::new()
                    .after(delay)
                    .priority(claim.priority())
                    .trigger(self.requeue.clone());
                self.queue.add_with(claim.key().clone(), options);
            }
            Next::Backoff => {
                self.count_failure(claim, attempt, None);
                claim.retry();
            }
        }
    }

    fn failed(&self, claim: &Claim<K>, attempt: u32, error: &Error) -> Result<(), RunError> {
        self.metrics.failed(error);
        let is_conflict =
            !error.is_terminal() && error.is_conflict(self.config.conflicts.as_deref());
        let conflicts = self.count_failure(claim, attempt, Some(is_conflict));
        // Repeated from the span, which a filter that lets only errors through would disable.
        let (controller, key) = (&self.config.name, self.config.describe(claim.key()));
        if error.is_panic() && !self.config.recover_panics {
            self.stop().cancel();
            let message = format!("reconcile of {key}: {error}");
            return Err(RunError::Panicked { controller: controller.to_string(), message });
        }
        if error.is_terminal() {
            tracing::error!(%controller, %key, %error, "reconcile failed; not retrying");
            return Ok(());
        }
        if !is_conflict {
            tracing::error!(%controller, %key, %error, "reconcile failed; retrying");
        } else if conflicts < RECURRING_CONFLICTS {
            tracing::debug!(%controller, %key, %error, "reconcile met a conflict; retrying");
        } else {
            tracing::error!(
                %controller, %key, %error, conflicts,
                "reconcile keeps meeting conflicts; retrying. Look for a stale version or another writer"
            );
        }
        claim.retry();
        Ok(())
    }

    /// `is_conflict` is `None` for a requeue. Returns the new count of conflicts.
    fn count_failure(&self, claim: &Claim<K>, attempt: u32, is_conflict: Option<bool>) -> u32 {
        let mut all = self.handle.shared.failures.lock();
        let failures = all.entry(claim.key().clone()).or_default();
        let conflicts = is_conflict.map_or(0, |it| failures.conflicts.saturating_add(it.into()));
        *failures = Failures { runs: attempt, is_error: is_conflict.is_some(), conflicts };
        conflicts
    }

    fn reset_backoff(&self, claim: &Claim<K>, attempt: u32) {
        claim.forget();
        if attempt > 1 {
            let mut failures = self.handle.shared.failures.lock();
            failures.swap_remove(claim.key());
            if failures.is_empty() {
                failures.shrink_to(64);
            }
        }
    }
}

/// Cancels `run` when any of `revocations` is.
async fn pass_on(revocations: Vec<CancellationToken>, run: CancellationToken) -> Infallible {
    join_all(revocations.iter().map(|revoked| async {
        revoked.cancelled().await;
        run.cancel();
    }))
    .await;
    pending().await
}

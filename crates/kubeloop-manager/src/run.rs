//! The order in which a manager starts and stops.

use std::{future::pending, panic::resume_unwind, pin::pin, time::Duration};

use futures::{
    FutureExt,
    future::{FusedFuture, OptionFuture},
};
use kubeloop_controller::Permit;
use kubeloop_leader::{Elector, Lost};
use tokio::{
    task::JoinSet,
    time::{Instant, timeout},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    error::Error,
    manager::{Core, Group, Manager, Site, Startup},
    membership::take_part,
    placement::Placement,
    recall::recall,
    requests::LIMIT,
    signals::Termination,
    supervisor::Supervisor,
};

/// How long aborted work has to reach its next `await`. Only code that blocks its thread needs more.
const ABORT_WAIT: Duration = Duration::from_secs(1);
/// How long the Events that are still unwritten may delay the end.
const EVENTS_WAIT: Duration = Duration::from_secs(2);

/// How long releasing the last slots may delay the end. After that they are left to expire.
const LEAVE_WAIT: Duration = Duration::from_secs(5);

type Servers = JoinSet<Result<(), Error>>;

enum Ending {
    /// All work returned.
    Clean,
    /// Work is still running, or may be.
    Unfinished(Result<(), Error>),
}

impl Manager {
    /// Runs [until](Self::run_until) SIGTERM or SIGINT. A second signal, while it is still stopping,
    /// ends the process at once with status 1.
    ///
    /// # Errors
    ///
    /// As for [`run_until`](Self::run_until).
    pub async fn run(&self) -> Result<(), Error> {
        let mut signals = Termination::listen().map_err(|error| Error::Signals(error.into()))?;
        let manager = self.clone();
        let on_signals = async move {
            signals.next().await;
            manager.shut_down();
            signals.next().await;
            tracing::error!("received a second signal; exiting at once");
            std::process::exit(1);
        };
        let _signals = AbortOnDropHandle::<()>::new(tokio::spawn(on_signals.boxed()));
        self.run_until(std::future::pending()).await
    }

    /// Runs until `stop` completes, and then stops in order: the tasks on every replica, the sharded work, the leader's, then
    /// the probes and metrics, and the cache. The Lease is released once all but the servers have
    /// stopped. It installs no signal handler.
    ///
    /// Dropping the future aborts all work at its next `await`, and leaves the Lease to expire.
    ///
    /// # Errors
    ///
    /// If a controller or a task fails, the Lease is lost before the stop, work outlasts the grace period,
    /// or the manager has been run before. Of several errors it returns the first.
    pub async fn run_until(&self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let startup = std::mem::replace(&mut *self.core.startup.lock(), Err(Error::AlreadyRun))?;
        self.drive(startup, stop).await
    }

    async fn drive(&self, startup: Startup, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let core = &*self.core;
        let supervisor = &core.supervisor;
        let _abort = AbortOnDrop(core);
        tracing::info!(manager = core.name, "starting");

        let mut servers = Servers::new();
        for (Site { setting, addr, routes }, server) in startup.servers {
            let failed =
                move |error: std::io::Error| Error::Listen { setting, addr, error: error.into() };
            let server = server.named(setting.trim_end_matches("_addr"));
            servers.spawn(async move { server.serve(routes, pending()).await.map_err(failed) });
        }
        if startup.elector.is_none() {
            supervisor.term.begin(Permit::default());
        }
        supervisor.start();

        let resign = CancellationToken::new();
        let (member, rivals) = match startup.group {
            Some(Group::Member(member)) => (core.sharding.as_deref().zip(Some(*member)), None),
            Some(Group::Outside(group)) => (None, Some(*group)),
            None => (None, None),
        };
        let mut election = pin!(lead(startup.elector, rivals, supervisor, resign.clone()).fuse());
        let mut membership =
            member.map(|(sharding, member)| Box::pin(take_part(member, sharding, core).fuse()));
        let work = async {
            tokio::select! {
                () = stop => {}
                () = supervisor.stopping.cancelled() => {}
                error = first_failure(&mut servers) => supervisor.fail(error),
            }
            tracing::info!(manager = core.name, "stopping");
            core.stop_deadline.begin();
            if !supervisor.term.has_begun() {
                resign.cancel();
            }
            stop_gracefully(supervisor, Placement::WORK, supervisor.grace_period).await
        };
        let ending = tokio::select! {
            biased;
            Err(lost) = &mut election => {
                // The elector has logged it, and a replica that was asked to stop has no use for the Lease.
                let is_stopping = supervisor.stopping.is_cancelled();
                Ending::Unfinished(if is_stopping { Ok(()) } else { Err(lost.into()) })
            }
            Some(Err(lost)) = OptionFuture::from(membership.as_mut()) => {
                Ending::Unfinished(if supervisor.stopping.is_cancelled() { Ok(()) } else { Err(lost) })
            }
            ending = work => ending,
        };

        if matches!(ending, Ending::Unfinished(_)) {
            // First, so that no slot is released as its work is aborted.
            membership = None;
            abort(supervisor, Placement::WORK).await;
        }
        let leave = async {
            if let Some(membership) = membership.filter(|it| !it.is_terminated())
                && timeout(LEAVE_WAIT, membership).await.is_err()
            {
                tracing::warn!("leaving the slots that could not be released in time to expire");
            }
        };
        let serving = async {
            let result = stop_servers(supervisor, core.stop_deadline.begin()).await;
            servers.shutdown().await;
            core.informers.stop().await;
            if let Some(selector) = core.selected.as_ref().and_then(|set| set.selector()) {
                selector.stop().await;
            }
            if timeout(EVENTS_WAIT, self.client().recorder().stop()).await.is_err() {
                tracing::warn!("some Events could not be written in time");
            }
            result
        };
        let release = async {
            match ending {
                // A request of aborted work may yet arrive, so the Lease is left to expire.
                Ending::Unfinished(result) => result,
                Ending::Clean if election.is_terminated() => Ok(()),
                Ending::Clean => {
                    let writes = &core.stop_deadline.writes;
                    if !supervisor.term.has_begun() || writes.are_settled(LIMIT).await {
                        resign.cancel();
                        _ = election.await;
                    } else {
                        tracing::warn!(
                            "leaving the Lease to expire, since the outcome of a write is unknown"
                        );
                    }
                    Ok(())
                }
            }
        };
        let (served, released, ()) = tokio::join!(serving, release, leave);
        tracing::info!(manager = core.name, "stopped");
        supervisor.failure().map_or(released.and(served), Err)
    }
}

/// Campaigns, and holds the Lease until `resign`.
async fn lead(
    elector: Option<Elector>,
    rivals: Option<kubeloop_shard::Builder>,
    supervisor: &Supervisor,
    resign: CancellationToken,
) -> Result<(), Lost> {
    let Some(elector) = elector else { return Ok(()) };
    let (leadership, [lease_duration, ..]) = (elector.leadership(), elector.timings());
    let abandon = &CancellationToken::new();
    let hold = |resign: CancellationToken| async move {
        // Only after a sharded term, since a Role that was made without sharding allows no recall.
        if let Some((group, terms)) = rivals.zip(leadership.terms_since_sharded())
            && resign
                .run_until_cancelled(Box::pin(recall(group, terms, lease_duration)))
                .await
                .is_none()
        {
            // The next leader may count on this one having waited, so the Lease is left to expire.
            abandon.cancel();
            pending::<()>().await;
        }
        let revoked = CancellationToken::new();
        let _revoke = revoked.clone().drop_guard();
        supervisor.term.begin(Permit::until(revoked).valid_while(move || leadership.is_leading()));
        resign.cancelled().await;
    };
    abandon.run_until_cancelled(elector.run(resign, hold)).await.transpose().map(drop)
}

async fn first_failure(servers: &mut Servers) -> Error {
    match servers.join_next().await {
        Some(Ok(Err(error))) => error,
        Some(Err(error)) if error.is_panic() => resume_unwind(error.into_panic()),
        _ => pending().await,
    }
}

async fn stop_gracefully(
    supervisor: &Supervisor,
    placements: &[Placement],
    limit: Duration,
) -> Ending {
    match timeout(limit, supervisor.stop(placements)).await {
        Ok(()) => Ending::Clean,
        Err(_) => Ending::Unfinished(supervisor.overran(still_running(supervisor))),
    }
}

async fn abort(supervisor: &Supervisor, placements: &[Placement]) {
    supervisor.abort(placements);
    if timeout(ABORT_WAIT, supervisor.stop(placements)).await.is_err() {
        tracing::warn!(tasks = ?still_running(supervisor), "aborted work is blocking its thread");
    }
}

/// Lets the tasks that are placed as servers drain, and then stops them, however the rest ended.
async fn stop_servers(supervisor: &Supervisor, began: Instant) -> Result<(), Error> {
    let left = |limit: Duration| limit.saturating_sub(began.elapsed());
    let mut longest = Duration::ZERO;
    for job in supervisor.jobs() {
        if job.placement == Placement::Server && !job.drain.is_zero() {
            longest = longest.max(job.drain);
            _ = timeout(left(job.drain), job.finished.opened()).await;
        }
    }
    let limit = left(longest.saturating_add(supervisor.grace_period));
    match stop_gracefully(supervisor, Placement::SERVERS, limit).await {
        Ending::Clean => Ok(()),
        Ending::Unfinished(result) => {
            abort(supervisor, Placement::SERVERS).await;
            result
        }
    }
}

/// The jobs that have been asked to stop and have not.
fn still_running(supervisor: &Supervisor) -> Vec<String> {
    let jobs = supervisor.jobs().into_iter();
    jobs.filter(|job| job.stop.is_cancelled()).map(|job| job.name.clone()).collect()
}

/// Ends the work even if the run's future is dropped.
struct AbortOnDrop<'a>(&'a Core);

impl Drop for AbortOnDrop<'_> {
    fn drop(&mut self) {
        self.0.supervisor.abort(&Placement::START_ORDER);
        self.0.probes.clear();
        // Their handlers may hold the manager.
        drop(self.0.webhooks.lock().take());
        // Like the checks, the routes may hold the manager.
        self.0.probe_site.iter().chain(&self.0.metrics_site).for_each(|site| site.routes.clear());
        self.0.stop_deadline.end();
    }
}

//! The order in which a manager starts and stops.

use std::{convert::Infallible, future::pending, panic::resume_unwind, pin::pin, time::Duration};

use futures::{FutureExt, future::FusedFuture};
use kubeloop_leader::{Elector, Lost};
use tokio::{task::JoinSet, time::timeout};
use tokio_util::sync::CancellationToken;

use crate::{
    Error, Manager, exporter::Exporter, manager::Core, server::Server, stop_deadline::LIMIT,
    supervisor::Supervisor,
};

/// How long aborted work has to reach its next `await`. Only code that blocks its thread needs more.
const ABORT_WAIT: Duration = Duration::from_secs(1);
/// How long the Events that are still unwritten may delay the end.
const EVENTS_WAIT: Duration = Duration::from_secs(2);

/// What a manager's one run uses up.
pub(crate) struct Run {
    pub(crate) elector: Option<Elector>,
    pub(crate) probes: Option<Server>,
    pub(crate) metrics: Option<Exporter>,
}

type Servers = JoinSet<Result<Infallible, Error>>;

enum Ending {
    /// All work returned.
    Clean,
    /// Work is still running, or may be.
    Unfinished(Result<(), Error>),
}

impl Run {
    pub(crate) async fn drive(
        self,
        manager: &Manager,
        stop: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        let core = &*manager.core;
        let supervisor = &core.supervisor;
        let _abort = AbortOnDrop(core);
        tracing::info!(manager = core.name, "starting");

        let mut servers = Servers::new();
        if let Some(server) = self.probes {
            servers.spawn(server.serve(core.probes.clone()));
        }
        if let Some(exporter) = self.metrics {
            servers.spawn(exporter.serve(manager.clone()));
        }
        if self.elector.is_none() {
            supervisor.mandate.grant(|| true);
        }
        supervisor.start();

        let resign = CancellationToken::new();
        let mut election = pin!(lead(self.elector, supervisor, resign.clone()).fuse());
        let work = async {
            tokio::select! {
                () = stop => {}
                () = supervisor.stopping.cancelled() => {}
                error = first_failure(&mut servers) => supervisor.fail(error),
            }
            tracing::info!(manager = core.name, "stopping");
            core.stop_deadline.begin();
            if !supervisor.mandate.was_granted() {
                resign.cancel();
            }
            stop_gracefully(supervisor).await
        };
        let ending = tokio::select! {
            biased;
            Err(lost) = &mut election => {
                // The elector has logged it, and a replica that was asked to stop has no use for the Lease.
                let is_stopping = supervisor.stopping.is_cancelled();
                Ending::Unfinished(if is_stopping { Ok(()) } else { Err(lost.into()) })
            }
            ending = work => ending,
        };

        if matches!(ending, Ending::Unfinished(_)) {
            supervisor.abort();
            if timeout(ABORT_WAIT, supervisor.stop()).await.is_err() {
                tracing::warn!(tasks = ?still_running(supervisor), "aborted work is blocking its thread");
            }
        }
        core.informers.stop().await;
        servers.shutdown().await;
        let release = async {
            match ending {
                // A request of aborted work may yet arrive, so the Lease is left to expire.
                Ending::Unfinished(result) => result,
                Ending::Clean if election.is_terminated() => Ok(()),
                Ending::Clean => {
                    let writes = &core.stop_deadline.writes;
                    if !supervisor.mandate.was_granted() || writes.are_settled(LIMIT).await {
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
        let recorder = manager.client().recorder();
        let (result, flushed) = tokio::join!(release, timeout(EVENTS_WAIT, recorder.stop()));
        if flushed.is_err() {
            tracing::warn!("some Events could not be written in time");
        }
        tracing::info!(manager = core.name, "stopped");
        supervisor.failure().map_or(result, Err)
    }
}

/// Campaigns, and holds the Lease until `resign`.
async fn lead(
    elector: Option<Elector>,
    supervisor: &Supervisor,
    resign: CancellationToken,
) -> Result<(), Lost> {
    let Some(elector) = elector else { return Ok(()) };
    let leadership = elector.leadership();
    let hold = |resign: CancellationToken| async move {
        supervisor.mandate.grant(move || leadership.is_leading());
        resign.cancelled().await;
    };
    elector.run(resign, hold).await.map(drop)
}

async fn first_failure(servers: &mut Servers) -> Error {
    match servers.join_next().await {
        Some(Ok(Err(error))) => error,
        Some(Err(error)) if error.is_panic() => resume_unwind(error.into_panic()),
        _ => pending().await,
    }
}

async fn stop_gracefully(supervisor: &Supervisor) -> Ending {
    match timeout(supervisor.grace_period, supervisor.stop()).await {
        Ok(()) => Ending::Clean,
        Err(_) => Ending::Unfinished(supervisor.overran(still_running(supervisor))),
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
        self.0.supervisor.abort();
        self.0.probes.clear();
        self.0.stop_deadline.end();
    }
}

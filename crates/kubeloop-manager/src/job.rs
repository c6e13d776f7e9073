//! A task that a supervisor has taken.

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;
use kubeloop_controller::Phase;
use kubeloop_core::Declaration;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::{
    error::Error,
    latch::Latch,
    observer::Observer,
    placement::Placement,
    task::{Signals, Task},
};

/// If it fails, the manager stops.
pub(crate) type Work = Box<dyn FnOnce(Signals) -> BoxFuture<'static, Result<(), Error>> + Send>;

pub(crate) struct Job {
    pub(crate) name: String,
    pub(crate) placement: Placement,
    pub(crate) declarations: Vec<Declaration>,
    pub(crate) drain: Duration,
    /// Present for a controller.
    pub(crate) observer: Option<Arc<dyn Observer>>,
    pub(crate) counts_towards_readiness: bool,
    /// Whether another such job may take its name. That one then waits for this one to finish.
    pub(crate) is_replaceable: bool,
    /// Here until the job is launched.
    pub(crate) work: Mutex<Option<Work>>,
    /// Asks it to stop.
    pub(crate) stop: CancellationToken,
    /// Opens once nothing of it is running, nor of an earlier job with its name.
    pub(crate) finished: Latch,
}

impl Job {
    /// A job whose work is what `run` makes of the task.
    pub(crate) fn new<Fut>(
        task: Task,
        stop: CancellationToken,
        run: impl FnOnce(Task, Signals) -> Fut + Send + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<(), Error>> + Send + 'static,
    {
        Self {
            name: task.name.clone(),
            placement: task.placement,
            declarations: task.declarations.clone(),
            drain: task.drain,
            observer: task.observer(),
            counts_towards_readiness: true,
            is_replaceable: false,
            work: Mutex::new(Some(Box::new(|signals| Box::pin(run(task, signals))))),
            stop,
            finished: Latch::default(),
        }
    }

    /// Whether its controller is ready, and if not, which watches are to blame. It leaves out their
    /// errors, since anyone who can reach the probe can read it.
    pub(crate) fn readiness(&self, is_cold_standby: bool) -> Option<Result<(), String>> {
        let observer = self.observer.as_ref().filter(|_| self.counts_towards_readiness)?;
        let (phase, sources) = (observer.phase(), observer.sources());
        let unready = sources.iter().filter(|source| !source.is_ready());
        let unready: Vec<_> = unready.map(|it| format!("{} ({})", it.name(), it.state())).collect();
        Some(match phase {
            Phase::NotStarted if is_cold_standby && self.placement == Placement::Leader => Ok(()),
            Phase::Stopping | Phase::Stopped => Err("stopping".into()),
            _ if !unready.is_empty() => Err(unready.join(", ")),
            Phase::Standby | Phase::Running => Ok(()),
            _ => Err("starting".into()),
        })
    }
}

//! Whether a controller is running, and waiting for that to change.

use std::{error::Error as StdError, fmt, sync::Arc};

use kubeloop_workqueue::{SourceError, SourceStatus};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::InvalidSetting;

/// Where a controller is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Phase {
    /// It has not been run or started.
    NotStarted,
    /// It is waiting for its start hook and its sources.
    Syncing,
    /// Its sources have synced, and its workers are [held back](crate::Controller::standby).
    Standby,
    /// Its workers have started.
    Running,
    /// It starts no further reconcile, and is waiting for the running ones.
    Stopping,
    /// No reconcile is running, and none will unless it is started again.
    Stopped,
}

/// Why a controller could not start, or could not go on.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum RunError {
    /// A setting makes no sense.
    Invalid(InvalidSetting),
    /// [`run_until`](crate::Controller::run_until) was called on a controller that had been started.
    #[non_exhaustive]
    AlreadyRunning {
        /// The controller's name.
        controller: String,
    },
    /// The [start hook](crate::Controller::on_start) failed.
    #[non_exhaustive]
    StartHook {
        /// The controller's name.
        controller: String,
        /// The hook's error.
        error: Arc<dyn StdError + Send + Sync>,
    },
    /// A source failed or timed out before it had synced.
    #[non_exhaustive]
    Source {
        /// The controller's name.
        controller: String,
        /// Which source, and why.
        error: SourceError,
    },
    /// The controller was stopped before its workers had started.
    #[non_exhaustive]
    Stopped {
        /// The controller's name.
        controller: String,
    },
    /// A reconcile panicked, and [recovery](crate::Controller::recover_panics) is off.
    #[non_exhaustive]
    Panicked {
        /// The controller's name.
        controller: String,
        /// The key, and the panic's message.
        message: String,
    },
    /// A source shut the controller's queue down.
    #[non_exhaustive]
    QueueShutDown {
        /// The controller's name.
        controller: String,
    },
    /// A source failed after the sync, and [that stops](crate::Controller::stop_on_source_failure)
    /// this controller.
    #[non_exhaustive]
    SourceFailed {
        /// The controller's name.
        controller: String,
        /// Which source, and why.
        status: SourceStatus,
    },
}

impl From<InvalidSetting> for RunError {
    fn from(error: InvalidSetting) -> Self {
        Self::Invalid(error)
    }
}

impl fmt::Display for RunError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Invalid(error) => error.fmt(f),
            Self::AlreadyRunning { controller } => {
                write!(f, "controller {controller:?} is already running")
            }
            Self::StartHook { controller, .. } => {
                write!(f, "the start hook of controller {controller:?} failed")
            }
            Self::Source { controller, .. } => {
                write!(f, "controller {controller:?} could not start")
            }
            Self::Stopped { controller } => {
                write!(f, "controller {controller:?} was stopped before it had started")
            }
            Self::Panicked { controller, message } => {
                write!(f, "controller {controller:?} stopped: {message}")
            }
            Self::SourceFailed { controller, status } => {
                write!(f, "controller {controller:?} stopped, because {} failed", status.name())
            }
            Self::QueueShutDown { controller } => {
                write!(f, "a source shut down the queue of controller {controller:?}")
            }
        }
    }
}

impl StdError for RunError {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        match self {
            Self::StartHook { error, .. } => Some(&**error),
            Self::Source { error, .. } => Some(error),
            Self::SourceFailed { status, .. } => status.last_error().map(|error| error as _),
            _ => None,
        }
    }
}

/// A controller's runs, of which at most one is under way.
#[derive(Default)]
pub(crate) struct Lifecycle(watch::Sender<Latest>);

#[derive(Default)]
enum Latest {
    #[default]
    NotStarted,
    StoppedEarly,
    Run(RunState),
}

pub(crate) enum Begun {
    /// `stopped_early` says that a stop was requested before any run.
    Fresh {
        guard: RunGuard,
        stopped_early: bool,
    },
    Already(RunState),
}

impl Lifecycle {
    pub(crate) fn begin(&self) -> Begun {
        let progress = watch::Sender::new(Progress {
            phase: Phase::Syncing,
            workers_started: false,
            error: None,
        });
        let fresh = RunState { cancel: CancellationToken::new(), progress };
        let (mut under_way, mut stopped_early) = (None, false);
        self.0.send_modify(|latest| match latest {
            Latest::Run(state) if state.phase() != Phase::Stopped => {
                under_way = Some(state.clone())
            }
            _ => {
                stopped_early = matches!(
                    std::mem::replace(latest, Latest::Run(fresh.clone())),
                    Latest::StoppedEarly
                )
            }
        });
        under_way
            .map_or_else(|| Begun::Fresh { guard: RunGuard(fresh), stopped_early }, Begun::Already)
    }

    /// Cancels the latest run, and returns it.
    pub(crate) fn request_stop(&self) -> Option<RunState> {
        let mut run = None;
        self.0.send_modify(|latest| match latest {
            Latest::Run(state) => run = Some(state.clone()),
            _ => *latest = Latest::StoppedEarly,
        });
        run.inspect(|state| state.cancel.cancel())
    }

    pub(crate) fn latest(&self) -> Option<RunState> {
        match &*self.0.borrow() {
            Latest::Run(state) => Some(state.clone()),
            _ => None,
        }
    }

    pub(crate) fn phase(&self) -> Phase {
        match &*self.0.borrow() {
            Latest::NotStarted => Phase::NotStarted,
            Latest::StoppedEarly => Phase::Stopped,
            Latest::Run(state) => state.phase(),
        }
    }

    pub(crate) async fn started(&self, controller: &str) -> Result<(), RunError> {
        until(&self.0, |latest| !matches!(latest, Latest::NotStarted)).await;
        let state =
            self.latest().ok_or_else(|| RunError::Stopped { controller: controller.into() })?;
        state.started(controller).await
    }
}

/// One run, from its start until it has stopped.
#[derive(Clone)]
pub(crate) struct RunState {
    pub(crate) cancel: CancellationToken,
    progress: watch::Sender<Progress>,
}

struct Progress {
    phase: Phase,
    workers_started: bool,
    error: Option<RunError>,
}

impl RunState {
    fn phase(&self) -> Phase {
        let phase = self.progress.borrow().phase;
        if phase != Phase::Stopped && self.cancel.is_cancelled() { Phase::Stopping } else { phase }
    }

    pub(crate) fn enter(&self, phase: Phase) {
        self.progress.send_modify(|progress| {
            progress.phase = phase;
            progress.workers_started |= phase == Phase::Running;
        });
    }

    pub(crate) fn fail(&self, error: RunError) {
        self.progress.send_modify(|progress| progress.error = Some(error));
    }

    pub(crate) fn error(&self) -> Option<RunError> {
        self.progress.borrow().error.clone()
    }

    pub(crate) async fn started(&self, controller: &str) -> Result<(), RunError> {
        until(&self.progress, |progress| {
            progress.workers_started || progress.phase == Phase::Stopped
        })
        .await;
        if self.progress.borrow().workers_started {
            return Ok(());
        }
        Err(self.error().unwrap_or_else(|| RunError::Stopped { controller: controller.into() }))
    }

    pub(crate) async fn stopped(&self) {
        until(&self.progress, |progress| progress.phase == Phase::Stopped).await;
    }
}

async fn until<T>(value: &watch::Sender<T>, holds: impl FnMut(&T) -> bool) {
    drop(value.subscribe().wait_for(holds).await.expect("the sender is borrowed, so it is alive"));
}

/// Shared by every task of a run, so that the run counts as stopped only when the last is gone.
pub(crate) struct RunGuard(RunState);

impl RunGuard {
    pub(crate) fn state(&self) -> &RunState {
        &self.0
    }
}

impl Drop for RunGuard {
    fn drop(&mut self) {
        self.0.enter(Phase::Stopped);
    }
}

use std::{error::Error as StdError, io, net::SocketAddr, sync::Arc, time::Duration};

use kubeloop_controller::RunError;

/// Why a manager or its engine could not do something, or why it stopped.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting of the manager's makes no sense.
    #[error("the manager's `{setting}` must {requirement}")]
    #[non_exhaustive]
    Setting {
        /// The method or argument at fault.
        setting: &'static str,
        /// What it must do.
        requirement: &'static str,
    },
    /// A setting for leader election makes no sense.
    #[error(transparent)]
    Election(#[from] kubeloop_leader::InvalidSetting),
    /// The manager's name, or a setting of its client's, makes no sense.
    #[error(transparent)]
    Client(Box<kubeloop_client::Error>),
    /// The cache is misconfigured, or could not provide a watch.
    #[error(transparent)]
    Cache(#[from] kubeloop_cache::Error),
    /// A server's port is in use, or its address is not this machine's.
    #[error("could not listen on {addr}, the manager's `{setting}`")]
    #[non_exhaustive]
    Listen {
        /// `probe_addr` or `metrics_addr`.
        setting: &'static str,
        /// The address that was asked for.
        addr: SocketAddr,
        /// What the system said.
        #[source]
        error: Arc<io::Error>,
    },
    /// The process has a metrics recorder that is not a manager's.
    #[error("`metrics_addr` cannot be served, because another metrics recorder is installed")]
    ForeignRecorder,
    /// The signal handlers could not be installed.
    #[error("could not listen for signals")]
    Signals(#[source] Arc<io::Error>),
    /// A task, controller or check was given a name that it cannot have.
    #[error("the name {name:?} must {requirement}")]
    #[non_exhaustive]
    InvalidName {
        /// The name.
        name: String,
        /// What it must do.
        requirement: &'static str,
    },
    /// Logs and metrics could not tell two controllers or tasks apart.
    #[error("a controller or task is already called {name:?}; give one of them another `name`")]
    #[non_exhaustive]
    DuplicateName {
        /// The name.
        name: String,
    },
    /// A probe already has a check of this name.
    #[error("the probe already has a check called {name:?}")]
    #[non_exhaustive]
    DuplicateCheck {
        /// The name.
        name: String,
    },
    /// A manager runs only once.
    #[error("the manager has already been run")]
    AlreadyRun,
    /// The manager was made only to be described.
    #[error("a manager from `Manager::offline` cannot be run")]
    Offline,
    /// The manager is stopping, or has stopped.
    #[error("{name:?} cannot start, because the manager is stopping")]
    #[non_exhaustive]
    Stopping {
        /// The controller or task that was refused.
        name: String,
    },
    /// A controller is misconfigured, could not start, or could not go on.
    #[error(transparent)]
    Controller(Box<RunError>),
    /// A task returned an error, or panicked.
    #[error("task {name:?} failed")]
    #[non_exhaustive]
    Task {
        /// The task's name.
        name: String,
        /// Its error.
        #[source]
        error: Arc<dyn StdError + Send + Sync>,
    },
    /// This replica lost its Lease, and all work was aborted.
    #[error(transparent)]
    Lost(Box<kubeloop_leader::Lost>),
    /// This replica is no longer a member of its shard group.
    #[error(transparent)]
    Shard(Box<kubeloop_shard::Error>),
    /// A watch could not be listed afresh within the sync timeout after slots had arrived, so they
    /// were released.
    #[error("could not start this replica's new slots")]
    Handover(#[source] Box<kubeloop_informer::SyncError>),
    /// Work outlasted the grace period, and was aborted.
    #[error("aborted {tasks:?}, still running after the `grace_period` of {grace_period:?}")]
    #[non_exhaustive]
    Overran {
        /// How long it had.
        grace_period: Duration,
        /// The controllers and tasks that did not stop when asked.
        tasks: Vec<String>,
    },
    /// The engine is not running this controller.
    #[error("controller {name:?} is not running")]
    #[non_exhaustive]
    NotRunning {
        /// The controller's name.
        name: String,
    },
    /// A watch that was added to a running controller did not sync.
    #[error(transparent)]
    Watch(#[from] kubeloop_workqueue::SourceError),
}

impl Error {
    pub(crate) fn controller(error: impl Into<RunError>) -> Self {
        Self::Controller(Box::new(error.into()))
    }

    pub(crate) fn is_source_failure(&self) -> bool {
        matches!(self, Self::Controller(error) if matches!(**error, RunError::SourceFailed { .. }))
    }
}

impl From<kubeloop_leader::Lost> for Error {
    fn from(lost: kubeloop_leader::Lost) -> Self {
        Self::Lost(Box::new(lost))
    }
}

//! One run of one task.

use std::sync::Arc;

use kubeloop_controller::Phase;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::{Task, engine::Dynamic, task::Observer};

pub(crate) struct Job {
    pub(crate) name: String,
    pub(crate) needs_leadership: bool,
    /// Present for a controller.
    pub(crate) observer: Option<Arc<dyn Observer>>,
    /// Present if the engine started it. Its failure then stops nothing else.
    pub(crate) dynamic: Option<Dynamic>,
    /// Here until the job is launched.
    pub(crate) task: Mutex<Option<Task>>,
    /// Asks it to stop.
    pub(crate) stop: CancellationToken,
    /// Cancelled once nothing of it is running, nor of an earlier run with its name.
    pub(crate) gone: CancellationToken,
}

impl Job {
    pub(crate) fn new(task: Task, dynamic: Option<Dynamic>, stop: CancellationToken) -> Self {
        Self {
            name: task.name.clone(),
            needs_leadership: task.needs_leadership,
            observer: task.observer(),
            dynamic,
            task: Mutex::new(Some(task)),
            stop,
            gone: CancellationToken::new(),
        }
    }

    /// Whether its controller is ready, and if not, which watches are to blame. It leaves out their
    /// errors, since anyone who can reach the probe can read it.
    pub(crate) fn readiness(&self, is_cold_standby: bool) -> Option<Result<(), String>> {
        let observer = self.observer.as_ref()?;
        let (phase, sources) = (observer.phase(), observer.sources());
        let unready = sources.iter().filter(|source| !source.is_ready());
        let unready: Vec<_> = unready.map(|it| format!("{} ({})", it.name(), it.state())).collect();
        Some(match phase {
            Phase::NotStarted if is_cold_standby && self.needs_leadership => Ok(()),
            Phase::Stopping | Phase::Stopped => Err("stopping".into()),
            _ if !unready.is_empty() => Err(unready.join(", ")),
            Phase::Standby | Phase::Running => Ok(()),
            _ => Err("starting".into()),
        })
    }
}

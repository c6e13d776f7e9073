//! What a manager is busy with at one moment, as plain data.

use kubeloop_controller::Phase;
use kubeloop_informer::Monitor;
use kubeloop_workqueue::{SourceStatus, Standing};

use crate::manager::Manager;

// Hidden: for the test kit, which must know when an operator is idle.
#[doc(hidden)]
#[derive(Debug)]
pub struct Activity {
    pub controllers: Vec<ControllerActivity>,
    pub informers: Vec<Monitor>,
    /// The names of the collections, and of the stores that they read, whose changes are not through.
    pub propagating: Vec<String>,
    pub writes_in_flight: usize,
    /// Whether sharded controllers lack some slot, or have yet to queue its keys.
    pub awaits_slots: bool,
}

// Hidden: as for `Activity`.
#[doc(hidden)]
#[derive(Debug)]
pub struct ControllerActivity {
    pub name: String,
    pub phase: Phase,
    pub sources: Vec<SourceStatus>,
    pub keys: Vec<(String, Standing)>,
}

impl Manager {
    /// It copies every queue's keys, the engine's too.
    // Hidden: as for `Activity`.
    #[doc(hidden)]
    #[inline]
    pub fn activity(&self) -> Activity {
        // First, so that a key which is no longer parked is found in its queue.
        let awaits_slots = self.core.sharding.as_ref().is_some_and(|sharding| {
            !self.core.supervisor.sharded().is_empty() && !sharding.runs_everything()
        });
        // Before the queues too, where their changes end up.
        let propagating = self.core.collections.propagating();
        let jobs = self.core.supervisor.jobs().into_iter();
        let controllers = jobs.filter_map(|job| {
            let it = job.observer.as_ref()?;
            let (name, phase, sources) = (job.name.clone(), it.phase(), it.sources());
            Some(ControllerActivity { name, phase, sources, keys: it.keys() })
        });
        Activity {
            controllers: controllers.collect(),
            informers: self.core.informers().into_iter().map(|(_, informer)| informer).collect(),
            propagating,
            writes_in_flight: self.core.stop_deadline.writes.in_flight(),
            awaits_slots,
        }
    }

    /// Makes every controller's delayed keys due now, and counts them.
    // Hidden: for the test kit, which cannot pause the clock.
    #[doc(hidden)]
    pub fn skip_delays(&self, retries_only: bool) -> usize {
        let jobs = self.core.supervisor.jobs().into_iter();
        jobs.filter_map(|job| Some(job.observer.as_ref()?.skip_delays(retries_only))).sum()
    }
}

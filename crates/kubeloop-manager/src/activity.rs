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
    pub writes_in_flight: usize,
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
    pub fn activity(&self) -> Activity {
        let jobs = self.core.supervisor.jobs().into_iter();
        let controllers = jobs.filter_map(|job| {
            let it = job.observer.as_ref()?;
            let (name, phase, sources) = (job.name.clone(), it.phase(), it.sources());
            Some(ControllerActivity { name, phase, sources, keys: it.keys() })
        });
        Activity {
            controllers: controllers.collect(),
            informers: self.core.informers().into_iter().map(|(_, informer)| informer).collect(),
            writes_in_flight: self.core.stop_deadline.writes.in_flight(),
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

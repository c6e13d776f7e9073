//! Removes a controller's metrics when it has stopped.

use std::collections::BTreeMap;

use kubeloop_controller::ENDED_SOURCES_METRIC;
use kubeloop_exporter::MetricsRegistry;
use kubeloop_reconcile::{SKIPPED_METRIC, UNWATCHED_METRIC};
use parking_lot::Mutex;

/// How many controllers of each name are running. The managers in a process share one registry, so
/// their controllers of one name share series.
static RUNNING: Mutex<BTreeMap<String, usize>> = Mutex::new(BTreeMap::new());

/// A controller's series are served for as long as this lives.
pub(crate) struct Series(String);

impl Series {
    pub(crate) fn of(controller: &str) -> Self {
        *RUNNING.lock().entry(controller.into()).or_default() += 1;
        Self(controller.into())
    }
}

impl Drop for Series {
    fn drop(&mut self) {
        let mut running = RUNNING.lock();
        match running.get_mut(&self.0) {
            Some(count @ 2..) => return *count -= 1,
            _ => running.remove(&self.0),
        };
        // Under the lock, so that a successor's series are not taken too.
        MetricsRegistry::global().remove_if(|key| {
            [
                "controller_runtime_",
                "workqueue_",
                ENDED_SOURCES_METRIC,
                SKIPPED_METRIC,
                UNWATCHED_METRIC,
            ]
            .iter()
            .any(|it| key.name().starts_with(it))
                && key.labels().any(|label| label.key() == "controller" && label.value() == self.0)
        });
    }
}

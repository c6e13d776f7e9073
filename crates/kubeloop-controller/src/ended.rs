//! Notices the sources that end while their controller runs.

use std::{collections::HashMap, error::Error, sync::Arc};

use futures::{StreamExt, stream::FuturesUnordered};
use kubeloop_workqueue::{Key, Running, SourceState, SourceStatus};

use crate::{RunError, config::Config, metrics::EndedSources, sources::Sources};

/// Logs and counts each source that ends. It returns only if one of them is to stop the controller.
pub(crate) async fn watch<K: Key>(sources: &Sources<K>, config: &Config<K>) -> RunError {
    let (controller, gauges) = (&config.name, EndedSources::new(&config.name));
    let mut membership = sources.membership();
    // By address. Each is held, so that no new source can have that address.
    let address = |source: &Arc<Running>| Arc::as_ptr(source).addr();
    let mut reported = HashMap::new();
    loop {
        let (ended, running): (Vec<_>, Vec<_>) =
            sources.running().into_iter().partition(|source| source.has_ended());
        let count = |state| ended.iter().filter(|it| it.status().state() == state).count();
        gauges.set(count(SourceState::Failed), count(SourceState::Finished));
        for source in ended.iter().filter(|it| !reported.contains_key(&address(it))) {
            let status = source.status();
            if status.state() == SourceState::Failed && config.stop_on_source_failure {
                return RunError::SourceFailed { controller: controller.to_string(), status };
            }
            report(controller, &status, running.is_empty());
        }
        reported = ended.into_iter().map(|source| (address(&source), source)).collect();

        let mut ends = FuturesUnordered::from_iter(running.iter().map(|source| source.ended()));
        tokio::select! {
            Some(()) = ends.next() => {}
            // It cannot fail, because `sources` has the sender.
            _ = membership.changed() => {}
        }
    }
}

fn report(controller: &str, status: &SourceStatus, is_last: bool) {
    let source = status.name();
    match status.state() {
        SourceState::Failed => tracing::error!(
            controller,
            source,
            error = status.last_error().map(|error| error as &dyn Error),
            "the controller goes on without this source and misses its changes; to stop it instead, \
             set `stop_on_source_failure`; to follow a cache's routes, read from a `KindStore`"
        ),
        SourceState::Finished if is_last => tracing::warn!(
            controller,
            source,
            "a source has finished and none is left; only requeues and `enqueue` cause reconciles now"
        ),
        SourceState::Finished => tracing::info!(controller, source, "a source has finished"),
        // Whoever stopped it knows.
        _ => {}
    }
}

//! controller-runtime's `controller_runtime_*` metrics.

use std::time::Duration;

use metrics::{Counter, Gauge, Histogram, describe_counter, describe_gauge, describe_histogram};
use tokio::time::Instant;

use crate::{ENDED_SOURCES_METRIC, Error, RECONCILE_TIME, action::Next};

pub(crate) struct Metrics {
    success: Counter,
    requeue: Counter,
    requeue_after: Counter,
    error: Counter,
    errors: Counter,
    terminal_errors: Counter,
    panics: Counter,
    timeouts: Counter,
    active_workers: Gauge,
    time: Histogram,
}

impl Metrics {
    /// Registers every series, so that each exists at zero; without the `metrics` feature, none.
    pub(crate) fn new(controller: &str, workers: usize) -> Self {
        let _muted = mute_without_the_feature();
        let labels = [("controller", controller.to_owned())];
        let counter = |name: &'static str, help: &'static str| {
            describe_counter!(name, help);
            metrics::counter!(name, &labels)
        };
        let gauge = |name: &'static str, help: &'static str| {
            describe_gauge!(name, help);
            metrics::gauge!(name, &labels)
        };
        let result = |result: &'static str| {
            const TOTAL: &str = "controller_runtime_reconcile_total";
            describe_counter!(TOTAL, "Reconciles, by result");
            metrics::counter!(TOTAL, "controller" => controller.to_owned(), "result" => result)
        };
        describe_histogram!(RECONCILE_TIME, "Seconds that a reconcile took");
        gauge("controller_runtime_max_concurrent_reconciles", "Reconciles that may run at once")
            .set(workers as f64);
        Self {
            success: result("success"),
            requeue: result("requeue"),
            requeue_after: result("requeue_after"),
            error: result("error"),
            errors: counter("controller_runtime_reconcile_errors_total", "Reconciles that failed"),
            terminal_errors: counter(
                "controller_runtime_terminal_reconcile_errors_total",
                "Failures that are not retried",
            ),
            panics: counter(
                "controller_runtime_reconcile_panics_total",
                "Reconciles that panicked",
            ),
            timeouts: counter(
                "controller_runtime_reconcile_timeouts_total",
                "Reconciles that passed their timeout",
            ),
            active_workers: gauge("controller_runtime_active_workers", "Reconciles in progress"),
            time: metrics::histogram!(RECONCILE_TIME, &labels),
        }
    }

    pub(crate) fn begin(&self) -> Active<'_> {
        self.active_workers.increment(1);
        Active { metrics: self, since: Instant::now(), took: None }
    }

    pub(crate) fn succeeded(&self, next: Next) {
        match next {
            Next::Done => self.success.increment(1),
            Next::After(_) => self.requeue_after.increment(1),
            Next::Backoff => self.requeue.increment(1),
        }
    }

    pub(crate) fn failed(&self, error: &Error) {
        self.error.increment(1);
        self.errors.increment(1);
        self.terminal_errors.increment(error.is_terminal().into());
        self.panics.increment(error.is_panic().into());
    }

    pub(crate) fn timed_out(&self) {
        self.timeouts.increment(1);
    }
}

fn mute_without_the_feature() -> impl Sized {
    cfg!(not(feature = "metrics"))
        .then(|| metrics::set_default_local_recorder(&metrics::NoopRecorder))
}

/// How many of a controller's sources have ended, and how.
pub(crate) struct EndedSources {
    failed: Gauge,
    finished: Gauge,
}

impl EndedSources {
    pub(crate) fn new(controller: &str) -> Self {
        let _muted = mute_without_the_feature();
        describe_gauge!(ENDED_SOURCES_METRIC, "Sources that add no more keys, by state");
        let gauge = |state: &'static str| metrics::gauge!(ENDED_SOURCES_METRIC, "controller" => controller.to_owned(), "state" => state);
        Self { failed: gauge("failed"), finished: gauge("finished") }
    }

    pub(crate) fn set(&self, failed: usize, finished: usize) {
        self.failed.set(failed as f64);
        self.finished.set(finished as f64);
    }
}

/// A reconcile in progress, until it returns or is aborted.
pub(crate) struct Active<'a> {
    metrics: &'a Metrics,
    pub(crate) since: Instant,
    took: Option<Duration>,
}

impl Active<'_> {
    /// Returns how long it took.
    pub(crate) fn end(mut self) -> Duration {
        *self.took.insert(self.since.elapsed())
    }
}

impl Drop for Active<'_> {
    fn drop(&mut self) {
        self.metrics.active_workers.decrement(1);
        self.metrics.time.record(self.took.unwrap_or_else(|| self.since.elapsed()));
    }
}

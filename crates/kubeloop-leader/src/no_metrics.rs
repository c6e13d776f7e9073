//! Stands in for `metrics.rs` without the `metrics` feature.

pub(crate) struct Metrics;

impl Metrics {
    pub(crate) fn new(_lease: &str) -> Self {
        Self
    }

    pub(crate) fn leading(&self, _leading: bool) {}

    pub(crate) fn slow_path(&self) {}
}

//! Stands in for `metrics.rs` without the `metrics` feature.

use crate::{Error, action::Next};

pub(crate) struct Metrics;

pub(crate) struct Active;

impl Metrics {
    pub(crate) fn new(_controller: &str, _workers: usize) -> Self {
        Self
    }

    pub(crate) fn begin(&self) -> Active {
        Active
    }

    pub(crate) fn succeeded(&self, _next: Next) {}

    pub(crate) fn failed(&self, _error: &Error) {}

    pub(crate) fn timed_out(&self) {}
}

//! Stands in for `metrics.rs` without the `metrics` feature.

use std::sync::Weak;

use tokio::time::Instant;

use crate::{Slot, queue::Shared};

pub(crate) enum Metrics {}

impl Metrics {
    pub(crate) fn new<K>(_name: &str, _queue: Weak<Shared<K>>) -> Option<Box<Self>> {
        None
    }

    pub(crate) fn added(&mut self, _slot: Slot, _priority: i32, _since: Option<Instant>) {}

    pub(crate) fn promoted(&mut self, _from: i32, _to: i32) {}

    pub(crate) fn delayed(&mut self) {}

    pub(crate) fn taken(&mut self, _slot: Slot, _priority: i32) {}

    pub(crate) fn released(&mut self, _slot: Slot) {}

    pub(crate) fn shrink(&mut self) {}
}

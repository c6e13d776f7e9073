//! The `kubeloop_shard_*` metrics.

use metrics::{Gauge, Histogram, Unit, describe_gauge, describe_histogram, gauge, histogram};

const HELD: &str = "kubeloop_shard_slots";
const RUNNING: &str = "kubeloop_shard_slots_running";
const FREE: &str = "kubeloop_shard_slots_free";
const BLOCKED: &str = "kubeloop_shard_blocked";
const HANDOVER: &str = "kubeloop_shard_handover_seconds";

pub(crate) struct Metrics {
    pub(crate) held: Gauge,
    pub(crate) running: Gauge,
    pub(crate) free: Gauge,
    pub(crate) blocked: Gauge,
    pub(crate) drain: Histogram,
    pub(crate) start: Histogram,
}

impl Metrics {
    /// Registers every series, so that each exists at zero; without the `metrics` feature, none.
    pub(crate) fn new(group: &str) -> Self {
        let _muted = cfg!(not(feature = "metrics"))
            .then(|| metrics::set_default_local_recorder(&metrics::NoopRecorder));
        describe_gauge!(HELD, "Slots that this replica holds");
        describe_gauge!(RUNNING, "Slots for which this replica gives permits");
        describe_gauge!(FREE, "Slots that the table gives to no replica");
        describe_gauge!(BLOCKED, "1 while a problem keeps this replica from holding slots");
        describe_histogram!(HANDOVER, Unit::Seconds, "How long a slot took to drain, or to start");
        let labels = [("name", group.to_owned())];
        let phase = |phase| histogram!(HANDOVER, "name" => group.to_owned(), "phase" => phase);
        Self {
            held: gauge!(HELD, &labels),
            running: gauge!(RUNNING, &labels),
            free: gauge!(FREE, &labels),
            blocked: gauge!(BLOCKED, &labels),
            drain: phase("drain"),
            start: phase("start"),
        }
    }
}

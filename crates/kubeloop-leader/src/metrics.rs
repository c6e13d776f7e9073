//! client-go's `leader_election_*` metrics.

use metrics::{Counter, Gauge, counter, describe_counter, describe_gauge, gauge};

const STATUS: &str = "leader_election_master_status";
const SLOW_PATH: &str = "leader_election_slowpath_total";

pub(crate) struct Metrics {
    status: Gauge,
    slow_path: Counter,
}

impl Metrics {
    /// Registers every series, so that each exists at zero; without the `metrics` feature, or
    /// if the Lease is not for an election, none.
    pub(crate) fn new(lease: &str, is_election: bool) -> Self {
        let _muted = (cfg!(not(feature = "metrics")) || !is_election)
            .then(|| metrics::set_default_local_recorder(&metrics::NoopRecorder));
        describe_gauge!(STATUS, "1 while this replica holds the Lease, otherwise 0");
        describe_counter!(SLOW_PATH, "Renewals that had to read the Lease again");
        let labels = [("name", lease.to_owned())];
        Self { status: gauge!(STATUS, &labels), slow_path: counter!(SLOW_PATH, &labels) }
    }

    pub(crate) fn leading(&self, leading: bool) {
        self.status.set(u8::from(leading));
    }

    pub(crate) fn slow_path(&self) {
        self.slow_path.increment(1);
    }
}

//! The command line, which the driver passes on to its replicas.

use std::fmt;

use clap::{Parser, builder::RangedU64ValueParser};

use crate::layout::BUSY_REPORTS;

/// Runs an operator under faults and checks its invariants.
#[derive(Clone, Copy, Parser)]
#[command(bin_name = "cargo xtask soak")]
pub(crate) struct Options {
    /// How long to run, not counting set-up
    #[arg(long, default_value_t = 300, value_parser = clap::value_parser!(u64).range(1..=86_400))]
    pub(crate) seconds: u64,
    /// Chooses the workload and the faults; random by default
    #[arg(long, default_value_t = fastrand::u64(..1_000_000), hide_default_value = true)]
    pub(crate) seed: u64,
    /// How many objects the controller with tracked reads and children has
    #[arg(long, default_value_t = 80, value_parser = objects())]
    pub(crate) objects: usize,
    /// Divide those objects among replicas that come and go
    #[arg(long)]
    pub(crate) sharded: bool,
    /// Keep the logs even if there is no violation
    #[arg(long)]
    pub(crate) keep_logs: bool,
    /// Be the replica with this number, rather than the driver
    #[arg(long, hide = true)]
    pub(crate) replica: Option<usize>,
}

fn objects() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(2 * BUSY_REPORTS as u64..=10_000)
}

impl Options {
    pub(crate) fn has_watch_cache(&self) -> bool {
        self.seed & 1 != 0
    }

    pub(crate) fn has_cluster_wide_watch(&self) -> bool {
        self.seed & 2 != 0
    }
}

impl fmt::Display for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seconds, seed, objects, sharded, .. } = self;
        let sharded = if *sharded { " --sharded" } else { "" };
        write!(f, "--seconds {seconds} --seed {seed} --objects {objects}{sharded}")
    }
}

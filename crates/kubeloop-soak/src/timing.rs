//! The replicas' settings, which the checker holds them to. They are shorter than the library's
//! defaults, so that more failures and recoveries fit in a run.

use std::time::Duration;

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub(crate) const LEASE_DURATION: Duration = ms(5_000);
pub(crate) const RENEW_DEADLINE: Duration = ms(3_000);
pub(crate) const RETRY_PERIOD: Duration = ms(500);
/// How long a replica may lead after one renewal.
pub(crate) const TERM: Duration = RENEW_DEADLINE.saturating_add(RETRY_PERIOD);

pub(crate) const RECONCILE_TIMEOUT: Duration = ms(4_000);
pub(crate) const RECONCILE_BACKOFF: Doubling = Doubling { first: ms(20), cap: ms(2_000) };
/// Jitter makes each of these up to twice as long.
pub(crate) const WATCH_BACKOFF: Doubling = Doubling { first: ms(200), cap: ms(2_000) };
pub(crate) const IDLE_TIMEOUT: Duration = ms(5_000);
/// For the kinds that have a watch in each namespace. Most of those are silent most of the time.
pub(crate) const TENANT_IDLE_TIMEOUT: Duration = ms(12_000);

pub(crate) const SHARD_SETTLE_PERIOD: Duration = ms(1_000);

/// So each minute brings a new certificate, and then a new CA.
pub(crate) const CA_LIFETIME: Duration = ms(90_000);
pub(crate) const CERTIFICATE_LIFETIME: Duration = ms(75_000);
pub(crate) const SWITCH_AFTER: Duration = ms(4_000);
pub(crate) const RETIRE_AFTER: Duration = ms(25_000);
pub(crate) const DRAIN: Duration = ms(500);

/// How long everything has to converge once faults have stopped, counted from the last progress.
pub(crate) const SETTLE_BOUND: Duration = ms(60_000);

/// The same after the staged races. It is less than the 45 s after which the library polls what it
/// cannot watch, so that a poll cannot stand in for a trigger.
pub(crate) const RACE_BOUND: Duration = ms(40_000);

/// How long it has in all. On a busy machine a Lease can be lost without a fault, and each new leader
/// applies every child again.
pub(crate) fn longest_settling(objects: usize) -> Duration {
    ms(300_000 + 300 * objects as u64)
}

pub(crate) struct Doubling {
    pub(crate) first: Duration,
    pub(crate) cap: Duration,
}

impl Doubling {
    /// The delay after this many failures in a row, which is at least one.
    pub(crate) fn after(&self, failures: u32) -> Duration {
        self.first.saturating_mul(2_u32.saturating_pow(failures - 1)).min(self.cap)
    }
}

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

/// How long everything has to converge once faults have stopped.
pub(crate) const SETTLE_BOUND: Duration = ms(60_000);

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

//! The three configured durations, and what follows from them.

use std::time::Duration;

use crate::InvalidSetting;

const SECOND: Duration = Duration::from_secs(1);
const JITTER: f64 = 1.2;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    pub(crate) lease_duration: Duration,
    pub(crate) renew_deadline: Duration,
    pub(crate) retry_period: Duration,
}

impl Default for Timing {
    fn default() -> Self {
        Self { lease_duration: 15 * SECOND, renew_deadline: 10 * SECOND, retry_period: 2 * SECOND }
    }
}

impl Timing {
    pub(crate) fn check(&self) -> Result<(), InvalidSetting> {
        let Self { lease_duration: lease, renew_deadline: deadline, retry_period: retry } = *self;
        let stretched = retry.saturating_add(retry / 5);
        let (setting, problem) = if retry < Duration::from_millis(1) {
            ("retry_period", format!("is {retry:?}, and must be at least 1ms"))
        } else if lease.subsec_nanos() != 0 || i32::try_from(lease.as_secs()).is_err() {
            let max = i32::MAX;
            ("lease_duration", format!("is {lease:?}, and must be whole seconds, at most {max}"))
        } else if lease <= deadline {
            let problem = format!("is {lease:?}, and must exceed `renew_deadline` ({deadline:?})");
            ("lease_duration", problem)
        } else if deadline <= stretched {
            let bound = format!("1.2 times `retry_period` ({retry:?})");
            ("renew_deadline", format!("is {deadline:?}, and must exceed {bound}"))
        } else if self.term() <= stretched {
            let bound = format!("1s plus 1.2 times `retry_period` ({retry:?})");
            ("lease_duration", format!("is {lease:?}, and must exceed {bound}"))
        } else {
            return Ok(());
        };
        Err(InvalidSetting::new(setting, problem))
    }

    /// How long a replica leads after *sending* a write that succeeds.
    ///
    /// client-go compares renewal times in whole seconds, so it can overlook a renewal and start
    /// its count up to a second before this write was sent.
    pub(crate) fn term(&self) -> Duration {
        (self.retry_period + self.renew_deadline).min(self.lease_duration.saturating_sub(SECOND))
    }

    /// Short enough that one silent connection does not use up the term.
    pub(crate) fn request_deadline(&self) -> Duration {
        (self.renew_deadline / 2).max(SECOND)
    }

    pub(crate) fn campaign_pause(&self) -> Duration {
        self.retry_period.mul_f64(1.0 + JITTER * fastrand::f64())
    }
}

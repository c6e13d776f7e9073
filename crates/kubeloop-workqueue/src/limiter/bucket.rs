use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{InvalidSetting, RateLimiter};

/// One limit on the retries of all keys together.
///
/// The bucket starts full and each retry takes a token. When none is left, retries borrow from the
/// future, so the delay grows with the debt, without limit.
#[derive(Debug)]
pub struct TokenBucket {
    per_second: f64,
    burst: f64,
    /// The tokens, negative when in debt, and when they were counted. `None` before the first use.
    level: Mutex<Option<(f64, Instant)>>,
}

impl TokenBucket {
    /// A bucket that holds `burst` tokens and gains `per_second` of them each second.
    ///
    /// # Errors
    ///
    /// If `per_second` is not a finite number above zero, or `burst` is zero.
    pub fn new(per_second: f64, burst: u32) -> Result<Self, InvalidSetting> {
        InvalidSetting::unless(
            per_second.is_finite() && per_second > 0.0,
            "per_second",
            "be a finite number above zero",
        )?;
        InvalidSetting::unless(burst > 0, "burst", "be above zero")?;
        Ok(Self { per_second, burst: burst.into(), level: Mutex::new(None) })
    }
}

impl<K> RateLimiter<K> for TokenBucket {
    fn delay(&self, _key: &K) -> Duration {
        let mut level = self.level.lock();
        let now = Instant::now();
        let (tokens, counted) = level.unwrap_or((self.burst, now));
        let tokens =
            (tokens + (now - counted).as_secs_f64() * self.per_second).min(self.burst) - 1.0;
        *level = Some((tokens, now));
        if tokens >= 0.0 {
            return Duration::ZERO;
        }
        Duration::try_from_secs_f64(-tokens / self.per_second).unwrap_or(Duration::MAX)
    }
}

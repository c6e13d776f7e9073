//! Rate limiters, which decide how long a retry waits.
//!
//! Start from a preset, or combine the parts:
//!
//! ```
//! use std::time::Duration;
//!
//! use kubeloop_workqueue::{Queue, limiter::{Exponential, MaxOf, TokenBucket}};
//!
//! let per_key = Exponential::new(Duration::from_millis(100), Duration::from_secs(60))?;
//! let overall = TokenBucket::new(5.0, 50)?;
//! let queue = Queue::<String>::builder().rate_limiter(MaxOf::new(per_key, overall)).build()?;
//! # Ok::<_, kubeloop_workqueue::InvalidSetting>(())
//! ```

mod bucket;
mod combinators;
mod per_key;

use std::{sync::Arc, time::Duration};

pub use self::{
    bucket::TokenBucket,
    combinators::{MaxOf, MaxWait},
    per_key::{Exponential, FastSlow},
};
use crate::Key;

/// Decides how long a key waits before it is retried.
pub trait RateLimiter<K>: Send + Sync + 'static {
    /// Charges one retry of `key`, and returns how long it must wait.
    fn delay(&self, key: &K) -> Duration;

    /// Drops whatever is remembered of `key`.
    fn forget(&self, _key: &K) {}

    /// How many retries of `key` were charged since it was last forgotten; 0 if keys are not told apart.
    fn retries(&self, _key: &K) -> u32 {
        0
    }
}

impl<K, L: RateLimiter<K> + ?Sized> RateLimiter<K> for Arc<L> {
    fn delay(&self, key: &K) -> Duration {
        (**self).delay(key)
    }

    fn forget(&self, key: &K) {
        (**self).forget(key);
    }

    fn retries(&self, key: &K) -> u32 {
        (**self).retries(key)
    }
}

const VALID: &str = "presets are valid";

fn exponential<K: Key>(base_millis: u64, max_secs: u64) -> Exponential<K> {
    Exponential::new(Duration::from_millis(base_millis), Duration::from_secs(max_secs))
        .expect(VALID)
}

/// controller-runtime's default, and a queue's: per key, 5 ms doubling to 1,000 s.
pub fn controller_runtime<K: Key>() -> impl RateLimiter<K> {
    exponential(5, 1000)
}

/// client-go's default for controllers: per key, 5 ms doubling to 1,000 s; overall, 10 a second after a burst of 100.
pub fn client_go<K: Key>() -> impl RateLimiter<K> {
    MaxOf::new(exponential(5, 1000), TokenBucket::new(10.0, 100).expect(VALID))
}

/// client-go's item-based default: per key, 1 ms doubling to 1,000 s.
pub fn client_go_per_key<K: Key>() -> impl RateLimiter<K> {
    exponential(1, 1000)
}

/// lasso's default: per key, 5 ms doubling to 30 s, and 2 min from the 31st retry on.
pub fn lasso<K: Key>() -> impl RateLimiter<K> {
    let fast_slow =
        FastSlow::new(Duration::from_millis(1), Duration::from_secs(120), 30).expect(VALID);
    MaxOf::new(fast_slow, exponential(5, 30))
}

#[cfg(test)]
mod tests;

use std::time::Duration;

use crate::{InvalidSetting, RateLimiter};

/// Charges two limiters and takes the longer delay. Nest it for more.
#[derive(Debug)]
pub struct MaxOf<A, B>(A, B);

impl<A, B> MaxOf<A, B> {
    /// The stricter of `first` and `second`.
    pub fn new(first: A, second: B) -> Self {
        Self(first, second)
    }
}

impl<K, A: RateLimiter<K>, B: RateLimiter<K>> RateLimiter<K> for MaxOf<A, B> {
    fn delay(&self, key: &K) -> Duration {
        self.0.delay(key).max(self.1.delay(key))
    }

    fn forget(&self, key: &K) {
        self.0.forget(key);
        self.1.forget(key);
    }

    fn retries(&self, key: &K) -> u32 {
        self.0.retries(key).max(self.1.retries(key))
    }
}

/// Caps another limiter's delays.
#[derive(Debug)]
pub struct MaxWait<L> {
    inner: L,
    max: Duration,
}

impl<L> MaxWait<L> {
    /// `inner`, but never waiting longer than `max`.
    ///
    /// # Errors
    ///
    /// If `max` is zero, which would retry without pause.
    pub fn new(inner: L, max: Duration) -> Result<Self, InvalidSetting> {
        InvalidSetting::unless(!max.is_zero(), "max", "be above zero")?;
        Ok(Self { inner, max })
    }
}

impl<K, L: RateLimiter<K>> RateLimiter<K> for MaxWait<L> {
    fn delay(&self, key: &K) -> Duration {
        self.inner.delay(key).min(self.max)
    }

    fn forget(&self, key: &K) {
        self.inner.forget(key);
    }

    fn retries(&self, key: &K) -> u32 {
        self.inner.retries(key)
    }
}

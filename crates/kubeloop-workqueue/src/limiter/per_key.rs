use std::{
    fmt,
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::{InvalidSetting, Key, RateLimiter};

/// Per key, a delay that doubles with each retry, up to a maximum. There is no jitter.
#[derive(Debug)]
pub struct Exponential<K> {
    base: Duration,
    max: Duration,
    counts: Counts<K>,
}

impl<K: Key> Exponential<K> {
    /// The first retry waits `base`, and none waits longer than `max`.
    ///
    /// # Errors
    ///
    /// If `base` is zero or longer than `max`.
    pub fn new(base: Duration, max: Duration) -> Result<Self, InvalidSetting> {
        InvalidSetting::unless(!base.is_zero(), "base", "be above zero")?;
        InvalidSetting::unless(base <= max, "max", "be at least `base`")?;
        Ok(Self { base, max, counts: Counts::new() })
    }
}

impl<K: Key> RateLimiter<K> for Exponential<K> {
    fn delay(&self, key: &K) -> Duration {
        let factor = 2u128.saturating_pow(self.counts.charge(key));
        Duration::from_nanos_u128(
            self.base.as_nanos().saturating_mul(factor).min(self.max.as_nanos()),
        )
    }

    fn forget(&self, key: &K) {
        self.counts.forget(key);
    }

    fn retries(&self, key: &K) -> u32 {
        self.counts.get(key)
    }
}

/// Per key, a short delay for the first retries and a long one for the rest.
#[derive(Debug)]
pub struct FastSlow<K> {
    fast: Duration,
    slow: Duration,
    fast_retries: u32,
    counts: Counts<K>,
}

impl<K: Key> FastSlow<K> {
    /// The first `fast_retries` retries wait `fast`, and later ones `slow`.
    ///
    /// # Errors
    ///
    /// If `slow` is zero or shorter than `fast`.
    pub fn new(fast: Duration, slow: Duration, fast_retries: u32) -> Result<Self, InvalidSetting> {
        InvalidSetting::unless(!slow.is_zero(), "slow", "be above zero")?;
        InvalidSetting::unless(fast <= slow, "slow", "be at least `fast`")?;
        Ok(Self { fast, slow, fast_retries, counts: Counts::new() })
    }
}

impl<K: Key> RateLimiter<K> for FastSlow<K> {
    fn delay(&self, key: &K) -> Duration {
        if self.counts.charge(key) < self.fast_retries { self.fast } else { self.slow }
    }

    fn forget(&self, key: &K) {
        self.counts.forget(key);
    }

    fn retries(&self, key: &K) -> u32 {
        self.counts.get(key)
    }
}

/// Retries per key since it was last forgotten.
struct Counts<K> {
    counts: Mutex<HashMap<K, u32>>,
    /// The map's length. Every success forgets its key, and usually no key is failing, so that takes no lock.
    len: AtomicUsize,
}

impl<K: Key> Counts<K> {
    fn new() -> Self {
        Self { counts: Mutex::default(), len: AtomicUsize::new(0) }
    }

    /// Counts a retry, and returns how many came before it.
    fn charge(&self, key: &K) -> u32 {
        let mut counts = self.counts.lock();
        let count = counts.entry(key.clone()).or_insert(0);
        let earlier = std::mem::replace(count, count.saturating_add(1));
        self.len.store(counts.len(), Ordering::Relaxed);
        earlier
    }

    fn forget(&self, key: &K) {
        if self.len.load(Ordering::Relaxed) > 0 {
            let mut counts = self.counts.lock();
            counts.remove(key);
            if counts.is_empty() {
                counts.shrink_to(64);
            }
            self.len.store(counts.len(), Ordering::Relaxed);
        }
    }

    fn get(&self, key: &K) -> u32 {
        self.counts.lock().get(key).copied().unwrap_or(0)
    }
}

impl<K> fmt::Debug for Counts<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Counts").field("keys", &self.len).finish()
    }
}

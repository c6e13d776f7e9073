use std::{fmt, sync::Arc};

use crate::{Key, Queue, RateLimiter, limiter};

pub(crate) const DEFAULT_AGEING: u32 = 9;

/// Configures a [`Queue`].
#[derive(Clone)]
#[must_use]
pub struct Builder<K> {
    name: Option<String>,
    limiter: Option<Arc<dyn RateLimiter<K>>>,
    ageing: u32,
}

impl<K: Key> Builder<K> {
    pub(crate) fn new() -> Self {
        Self { name: None, limiter: None, ageing: DEFAULT_AGEING }
    }

    /// Names the queue. With the `metrics` feature, a named queue reports to the recorder that is
    /// installed when it is built.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Decides the delay of rate-limited adds and retries. The default is [`limiter::controller_runtime`].
    pub fn rate_limiter(mut self, limiter: impl RateLimiter<K>) -> Self {
        self.limiter = Some(Arc::new(limiter));
        self
    }

    /// How often the longest-waiting key may be passed over for higher priorities before it goes
    /// first. The default is 9, which leaves nine hand-outs in ten to the highest priority.
    ///
    /// So a key that is ready behind `n` older ones is handed out within `(n + 1) × (passes + 1)`
    /// hand-outs, whatever arrives later.
    pub fn ageing(mut self, passes: u32) -> Self {
        self.ageing = passes;
        self
    }

    /// Builds the queue.
    ///
    /// # Errors
    ///
    /// If the name is empty, or ageing is zero, which would make priorities meaningless.
    pub fn build(self) -> Result<Queue<K>, InvalidSetting> {
        InvalidSetting::unless(self.name.as_deref() != Some(""), "name", "not be empty")?;
        InvalidSetting::unless(self.ageing > 0, "ageing", "be above zero")?;
        let limiter = self.limiter.unwrap_or_else(|| Arc::new(limiter::controller_runtime()));
        Ok(Queue::from_parts(self.name, limiter, self.ageing))
    }
}

impl<K> fmt::Debug for Builder<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("name", &self.name)
            .field("ageing", &self.ageing)
            .finish_non_exhaustive()
    }
}

/// A queue or rate limiter was given a setting that makes no sense.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{setting}` must {requirement}")]
pub struct InvalidSetting {
    setting: &'static str,
    requirement: &'static str,
}

impl InvalidSetting {
    pub(crate) fn unless(
        valid: bool,
        setting: &'static str,
        requirement: &'static str,
    ) -> Result<(), Self> {
        if valid { Ok(()) } else { Err(Self { setting, requirement }) }
    }

    /// The name of the method or argument at fault.
    pub fn setting(&self) -> &str {
        self.setting
    }
}

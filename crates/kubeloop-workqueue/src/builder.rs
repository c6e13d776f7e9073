use std::{
    fmt,
    hash::{BuildHasher, Hash, RandomState},
    sync::Arc,
};

use crate::{
    Key, Queue, RateLimiter, limiter,
    order::Order,
    ready::Ready,
    tenants::{TenantOf, Tenants},
};

pub(crate) const DEFAULT_AGEING: u32 = 9;

/// Configures a [`Queue`].
#[derive(Clone)]
#[must_use]
pub struct Builder<K> {
    name: Option<String>,
    limiter: Option<Arc<dyn RateLimiter<K>>>,
    ageing: u32,
    tenant_of: Option<Arc<TenantOf<K>>>,
    max_claims_per_tenant: Option<usize>,
}

impl<K: Key> Builder<K> {
    pub(crate) fn new() -> Self {
        Self {
            name: None,
            limiter: None,
            ageing: DEFAULT_AGEING,
            tenant_of: None,
            max_claims_per_tenant: None,
        }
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

    /// How often the longest-waiting key may be passed over, for higher priorities or other tenants,
    /// before it goes first. The default is 9, which leaves nine hand-outs in ten to the highest priority.
    ///
    /// So a key that is ready behind `n` older ones is handed out within `(n + 1) × (passes + 1)`
    /// hand-outs, whatever arrives later.
    pub fn ageing(mut self, passes: u32) -> Self {
        self.ageing = passes;
        self
    }

    /// Makes tenants take turns within each priority, so that one's backlog does not hold up the others.
    /// A tenant's own keys of one priority keep their order, and the bound of [`ageing`](Self::ageing) holds.
    ///
    /// `tenant_of` is called on every add, by whoever adds and outside the queue's lock. A key keeps
    /// its first tenant for as long as it is queued, delayed or held. Tenants are told apart by a
    /// randomly keyed 64-bit hash, and nothing is kept of one that has no key.
    ///
    /// ```
    /// use kubeloop_workqueue::Queue;
    ///
    /// let queue = Queue::<(&str, u32)>::builder().tenants(|key| key.0).build()?;
    /// (0..1000).for_each(|n| queue.add(("busy", n)));
    /// queue.add(("quiet", 0));
    /// assert_eq!(queue.try_next().unwrap().key(), &("busy", 0));
    /// assert_eq!(queue.try_next().unwrap().key(), &("quiet", 0));
    /// # Ok::<_, kubeloop_workqueue::InvalidSetting>(())
    /// ```
    pub fn tenants<T: Hash>(mut self, tenant_of: impl Fn(&K) -> T + Send + Sync + 'static) -> Self {
        let hasher = RandomState::new();
        self.tenant_of = Some(Arc::new(move |key| hasher.hash_one(tenant_of(key))));
        self
    }

    /// How many keys of one [tenant](Self::tenants) may be held at once. There is no cap by default.
    ///
    /// A tenant at its cap is skipped, whatever its priority and even if workers are idle, and keeps
    /// its turn. Hand-outs meanwhile do not count towards its keys' bound of [`ageing`](Self::ageing).
    /// After shutdown, [`Queue::next`] still waits for such keys.
    pub fn max_claims_per_tenant(mut self, max: usize) -> Self {
        self.max_claims_per_tenant = Some(max);
        self
    }

    /// Builds the queue.
    ///
    /// # Errors
    ///
    /// If the name is empty, or ageing is zero, which would make priorities meaningless. If a
    /// tenant's cap is zero, or is set without tenants.
    pub fn build(self) -> Result<Queue<K>, InvalidSetting> {
        InvalidSetting::unless(self.name.as_deref() != Some(""), "name", "not be empty")?;
        InvalidSetting::unless(self.ageing > 0, "ageing", "be above zero")?;
        if let Some(max) = self.max_claims_per_tenant {
            let setting = "max_claims_per_tenant";
            InvalidSetting::unless(max > 0, setting, "be above zero")?;
            InvalidSetting::unless(self.tenant_of.is_some(), setting, "come with `tenants`")?;
        }
        let max_claims = self.max_claims_per_tenant.unwrap_or(usize::MAX);
        let order = match self.tenant_of {
            Some(_) => Order::InTurns(Tenants::new(self.ageing, max_claims).into()),
            None => Order::Plain(Ready::new(self.ageing)),
        };
        let limiter = self.limiter.unwrap_or_else(|| Arc::new(limiter::controller_runtime()));
        Ok(Queue::from_parts(self.name, limiter, order, self.tenant_of))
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

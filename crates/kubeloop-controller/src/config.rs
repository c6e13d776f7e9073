use std::{fmt, sync::Arc, time::Duration};

use futures::future::{BoxFuture, Shared};
use kubeloop_workqueue::{BoxError, Builder, Key, Queue, RateLimiter};

use crate::{Permit, Reconciler, error::Classifier, history::History, reconciler::DynReconciler};

const MAX_WORKERS: usize = 10_000;

type Issuer<K> = dyn Fn(&K) -> Option<Permit> + Send + Sync;
type StartHook = dyn Fn() -> BoxFuture<'static, Result<(), BoxError>> + Send + Sync;

/// A controller's settings. `Controller`'s methods of the same names describe them.
#[derive(Clone)]
pub(crate) struct Config<K> {
    pub(crate) name: Arc<str>,
    pub(crate) reconciler: Arc<dyn DynReconciler<K>>,
    /// Kept here so that only the constructors need `K: Debug`.
    pub(crate) debug_key: fn(&K, &mut fmt::Formatter<'_>) -> fmt::Result,
    pub(crate) workers: usize,
    pub(crate) rate_limiter: Option<Arc<dyn RateLimiter<K>>>,
    pub(crate) ageing: Option<u32>,
    /// A queue's builder that has been given the tenants, and nothing else.
    pub(crate) tenants: Option<Builder<K>>,
    pub(crate) max_workers_per_tenant: Option<usize>,
    pub(crate) keep_delays: bool,
    pub(crate) timeout: Option<Duration>,
    pub(crate) timeout_grace: Duration,
    pub(crate) sync_timeout: Duration,
    pub(crate) warn_after: Duration,
    pub(crate) history: Option<History>,
    pub(crate) recover_panics: bool,
    pub(crate) stop_on_source_failure: bool,
    pub(crate) conflicts: Option<Arc<Classifier>>,
    pub(crate) permits: Vec<Arc<Issuer<K>>>,
    pub(crate) standby: Option<Shared<BoxFuture<'static, ()>>>,
    pub(crate) on_start: Option<Arc<StartHook>>,
}

impl<K: Key> Config<K> {
    pub(crate) fn new(name: Arc<str>, reconciler: impl Reconciler<K>) -> Self
    where
        K: fmt::Debug,
    {
        Self {
            name,
            reconciler: Arc::new(reconciler),
            debug_key: K::fmt,
            workers: 16,
            rate_limiter: None,
            ageing: None,
            tenants: None,
            max_workers_per_tenant: None,
            keep_delays: false,
            timeout: None,
            timeout_grace: Duration::from_secs(5),
            sync_timeout: Duration::from_secs(120),
            warn_after: Duration::from_secs(30),
            history: None,
            recover_panics: true,
            stop_on_source_failure: false,
            conflicts: None,
            permits: Vec::new(),
            standby: None,
            on_start: None,
        }
    }

    pub(crate) fn validate(&self) -> Result<(), InvalidSetting> {
        let cap = self.max_workers_per_tenant;
        let checks = [
            (!self.name.is_empty(), "name", "not be empty"),
            ((1..=MAX_WORKERS).contains(&self.workers), "workers", "be from 1 to 10000"),
            (self.ageing != Some(0), "ageing", "be above zero"),
            (cap != Some(0), "max_workers_per_tenant", "be above zero"),
            (
                cap.is_none() || self.tenants.is_some(),
                "max_workers_per_tenant",
                "come with `tenants`",
            ),
            (self.timeout != Some(Duration::ZERO), "timeout", "be above zero"),
            (!self.sync_timeout.is_zero(), "sync_timeout", "be above zero"),
            (!self.warn_after.is_zero(), "warn_after", "be above zero"),
        ];
        match checks.into_iter().find(|(valid, ..)| !valid) {
            Some((_, setting, requirement)) => {
                Err(InvalidSetting { controller: self.name.clone(), setting, requirement })
            }
            None => Ok(()),
        }
    }

    /// The settings must be valid.
    pub(crate) fn queue(&self) -> Queue<K> {
        let mut builder = self.tenants.clone().unwrap_or_else(Queue::builder).name(&*self.name);
        if let Some(max) = self.max_workers_per_tenant {
            builder = builder.max_claims_per_tenant(max);
        }
        if let Some(limiter) = &self.rate_limiter {
            builder = builder.rate_limiter(limiter.clone());
        }
        if let Some(passes) = self.ageing {
            builder = builder.ageing(passes);
        }
        let queue = builder.build().expect("`validate` covers the queue's settings");
        self.history.iter().for_each(|_| queue.keep_causes());
        queue
    }

    pub(crate) fn describe(&self, key: &K) -> impl fmt::Display {
        fmt::from_fn(move |f| (self.debug_key)(key, f))
    }
}

/// A controller was given a setting that makes no sense.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("controller {controller:?}: `{setting}` must {requirement}")]
pub struct InvalidSetting {
    controller: Arc<str>,
    setting: &'static str,
    requirement: &'static str,
}

impl InvalidSetting {
    /// The name of the method or argument at fault.
    pub fn setting(&self) -> &str {
        self.setting
    }
}

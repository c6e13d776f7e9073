use std::{
    fmt,
    panic::{RefUnwindSafe, UnwindSafe},
    sync::Arc,
};

use tokio_util::sync::CancellationToken;

/// Leave for a key to be reconciled; see [`Controller::permits`](crate::Controller::permits).
/// Cheap to clone. The default one is always valid.
#[derive(Clone, Default)]
pub struct Permit {
    pub(crate) revoked: Option<CancellationToken>,
    check: Option<Arc<dyn Fn() -> bool + Send + Sync>>,
    /// The worker takes it, so that a `Context` which outlives its run does not keep it.
    pub(crate) guard: Option<Arc<dyn Send + Sync>>,
    pub(crate) on_abort: Option<OnAbort>,
}

pub(crate) type OnAbort = Arc<dyn Fn() + Send + Sync>;

impl Permit {
    /// Valid until `revoked` is cancelled, which also cancels the [`Context`](crate::Context) of
    /// each reconcile that started under it.
    pub fn until(revoked: CancellationToken) -> Self {
        Self { revoked: Some(revoked), ..Self::default() }
    }

    /// Keeps `guard` until the reconcile has returned, so that whoever revokes the permit can wait for that.
    #[must_use]
    pub fn holding(self, guard: impl Send + Sync + 'static) -> Self {
        Self { guard: Some(Arc::new(guard)), ..self }
    }

    /// Calls `tell` if the reconcile is dropped at its timeout, before the guard is.
    // Hidden: a request of that reconcile may still arrive, so its slot must not move yet.
    #[doc(hidden)]
    #[must_use]
    pub fn on_abort(self, tell: impl Fn() + Send + Sync + 'static) -> Self {
        Self { on_abort: Some(Arc::new(tell)), ..self }
    }

    /// Makes it valid only while `check` holds, which must not block. Use it for a deadline: straight
    /// after the process was frozen the clock is right, and no task has cancelled a token yet.
    #[must_use]
    pub fn valid_while(self, check: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        let earlier = self.check;
        let check = move || earlier.as_ref().is_none_or(|earlier| earlier()) && check();
        Self { check: Some(Arc::new(check)), ..self }
    }

    /// Whether a reconcile may start under it now.
    pub fn is_valid(&self) -> bool {
        !self.revoked.as_ref().is_some_and(CancellationToken::is_cancelled)
            && self.check.as_ref().is_none_or(|check| check())
    }
}

// So that a `Context` is too. A permit has no state that a panic could leave half changed.
impl UnwindSafe for Permit {}
impl RefUnwindSafe for Permit {}

impl fmt::Debug for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permit").field("revoked", &self.revoked).finish_non_exhaustive()
    }
}

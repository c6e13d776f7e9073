use std::sync::{
    Arc, LazyLock,
    atomic::{AtomicU64, Ordering},
};

use kubeloop_workqueue::Trigger;
use tokio_util::sync::CancellationToken;

use crate::{Permit, history::Journal};

/// Starts at random, so that replicas which share a log do not repeat each other's numbers.
static NEXT_ID: LazyLock<AtomicU64> = LazyLock::new(|| AtomicU64::new(fastrand::u64(..1 << 52)));

/// What a reconcile may want to know about its own run.
///
/// `Context::default()` is a first attempt that is never cancelled, for calling a reconciler in a test.
#[derive(Clone, Debug)]
pub struct Context {
    cancel: CancellationToken,
    permits: Vec<Permit>,
    attempt: u32,
    id: u64,
    trigger: Option<Trigger>,
    journal: Option<Arc<Journal>>,
}

impl Context {
    pub(crate) fn new(
        cancel: CancellationToken,
        permits: Vec<Permit>,
        attempt: u32,
        trigger: Option<Trigger>,
        journal: Option<Arc<Journal>>,
    ) -> Self {
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Self { cancel, permits, attempt, id, trigger, journal }
    }

    /// Which try this is: 1, plus the runs of this key in a row that failed or asked for [`requeue`](crate::Action::requeue).
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// A number that no other run in this process has. The run's span has it as `id`.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// What caused this run: a source's name, `retry`, `requeue` or `enqueue`.
    ///
    /// It is for logs. One run can serve many changes, so it cannot tell you what changed.
    pub fn trigger(&self) -> &str {
        self.trigger.as_ref().map_or("enqueue", Trigger::as_str)
    }

    /// Whether the run should wrap up, because the controller is stopping, its timeout has passed or
    /// its [`Permit`] was revoked.
    pub fn is_cancelled(&self) -> bool {
        self.cancel.is_cancelled()
    }

    /// Whether the run could still start now, going by its [`Permit`]s. Ask after a long wait, before
    /// something that only the leader may do.
    pub fn is_permitted(&self) -> bool {
        self.permits.iter().all(Permit::is_valid)
    }

    /// Waits until [`is_cancelled`](Self::is_cancelled).
    pub async fn cancelled(&self) {
        self.cancel.cancelled().await;
    }

    /// A token that is cancelled when this run is. Cancelling it does not affect the controller.
    pub fn cancellation_token(&self) -> CancellationToken {
        self.cancel.child_token()
    }

    /// Where to note what the run does, if there is a history.
    // Hidden: as for `Journal`.
    #[doc(hidden)]
    pub fn journal(&self) -> Option<&Journal> {
        self.journal.as_deref()
    }
}

impl Default for Context {
    fn default() -> Self {
        Self::new(CancellationToken::new(), Vec::new(), 1, None, None)
    }
}

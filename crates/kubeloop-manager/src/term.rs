//! This replica's one term as the leader.

use std::sync::OnceLock;

use kubeloop_controller::Permit;
use tokio_util::sync::CancellationToken;

use crate::latch::Latch;

pub(crate) struct Term {
    /// Set when the term begins. Once it is invalid, it stays so.
    permit: OnceLock<Permit>,
    began: Latch,
    stopping: CancellationToken,
}

impl Term {
    pub(crate) fn new(stopping: CancellationToken) -> Self {
        Self { permit: OnceLock::new(), began: Latch::default(), stopping }
    }

    pub(crate) fn begin(&self, permit: Permit) {
        self.permit.get_or_init(|| permit);
        self.began.open();
    }

    pub(crate) fn has_begun(&self) -> bool {
        self.permit.get().is_some()
    }

    pub(crate) fn permit(&self) -> Option<Permit> {
        self.permit.get().cloned()
    }

    /// Completes when a leader's work may begin: never, once the manager is stopping.
    pub(crate) async fn may_start(&self) {
        self.began.opened().await;
        if self.stopping.is_cancelled() || !self.permit.get().is_some_and(Permit::is_valid) {
            std::future::pending().await
        }
    }
}

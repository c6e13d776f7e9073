//! Whether this replica may do a leader's work.

use std::sync::OnceLock;

use tokio_util::sync::CancellationToken;

/// Granted at most once, and never regained after it lapses.
pub(crate) struct Mandate {
    /// Asks the clock rather than a flag, so it is right straight after the process was frozen.
    is_valid: OnceLock<Box<dyn Fn() -> bool + Send + Sync>>,
    granted: CancellationToken,
    stopping: CancellationToken,
}

impl Mandate {
    pub(crate) fn new(stopping: CancellationToken) -> Self {
        Self { is_valid: OnceLock::new(), granted: CancellationToken::new(), stopping }
    }

    pub(crate) fn grant(&self, is_valid: impl Fn() -> bool + Send + Sync + 'static) {
        self.is_valid.get_or_init(|| Box::new(is_valid));
        self.granted.cancel();
    }

    pub(crate) fn was_granted(&self) -> bool {
        self.is_valid.get().is_some()
    }

    pub(crate) fn is_held(&self) -> bool {
        self.is_valid.get().is_some_and(|is_valid| is_valid())
    }

    pub(crate) fn has_lapsed(&self) -> bool {
        self.is_valid.get().is_some_and(|is_valid| !is_valid())
    }

    /// Completes when a leader's work may begin: never, once the manager is stopping.
    pub(crate) async fn may_start(&self) {
        self.granted.cancelled().await;
        if self.stopping.is_cancelled() || !self.is_held() {
            std::future::pending().await
        }
    }
}

//! What a connection is waiting for, and since when.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

pub(crate) struct Activity(Mutex<State>);

struct State {
    /// When it was accepted or last answered; `None` while a handler runs.
    waiting_since: Option<Instant>,
    has_begun: bool,
}

impl Activity {
    pub(crate) fn new() -> Self {
        Self(Mutex::new(State { waiting_since: Some(Instant::now()), has_begun: false }))
    }

    /// The headers of a request have arrived.
    pub(crate) fn begin(&self) {
        *self.0.lock() = State { waiting_since: Some(Instant::now()), has_begun: true };
    }

    pub(crate) fn has_begun(&self) -> bool {
        self.0.lock().has_begun
    }

    /// Runs a handler, during which the client is not to blame for any wait.
    pub(crate) async fn handle<T>(&self, handler: impl Future<Output = T>) -> T {
        self.0.lock().waiting_since = None;
        let output = handler.await;
        self.0.lock().waiting_since = Some(Instant::now());
        output
    }

    pub(crate) fn waiting_since(&self) -> Option<Instant> {
        self.0.lock().waiting_since
    }

    /// Completes once it has waited for its client for `limit`, whether to read or to write.
    pub(crate) async fn idle_for(&self, limit: Duration) {
        loop {
            let deadline = self.waiting_since().unwrap_or_else(Instant::now) + limit;
            if deadline <= Instant::now() {
                return;
            }
            sleep_until(deadline).await;
        }
    }
}

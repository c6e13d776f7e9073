//! Writes that the server may still carry out, and that a successor must therefore not race with.

use std::{error::Error as StdError, iter, sync::Arc, time::Duration};

use http::{Request, Response, StatusCode};
use hyper_util::client::legacy;
use kube_client::{Error, client::Body};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};
use tokio_util::task::{TaskTracker, task_tracker::TaskTrackerToken};

/// The API server's default limit on a request, after which it no longer works on it.
const SERVER_TIMEOUT: Duration = Duration::from_secs(60);

/// When etcd gives up waiting for a write, after this long at the least, the server answers 500.
const STORAGE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct PendingWrites {
    in_flight: TaskTracker,
    /// When a write last ended without its outcome being known.
    outcome_unknown: Mutex<Option<Instant>>,
}

/// A write that has been sent. Dropping it unfinished leaves its outcome unknown.
pub(crate) struct InFlight {
    writes: Arc<PendingWrites>,
    sent: Instant,
    is_known: bool,
    _token: TaskTrackerToken,
}

impl PendingWrites {
    pub(crate) fn begin(self: Arc<Self>) -> InFlight {
        let _token = self.in_flight.token();
        InFlight { writes: self, sent: Instant::now(), is_known: false, _token }
    }

    pub(crate) fn in_flight(&self) -> usize {
        self.in_flight.len()
    }

    pub(crate) fn went_unanswered_since(&self, since: Instant) -> bool {
        self.outcome_unknown.lock().is_some_and(|at| at >= since)
    }

    /// Whether no write can still take effect. Those in flight get `limit` to be answered.
    pub(crate) async fn are_settled(&self, limit: Duration) -> bool {
        self.in_flight.close();
        timeout(limit, self.in_flight.wait()).await.is_ok()
            && self.outcome_unknown.lock().is_none_or(|since| since.elapsed() >= SERVER_TIMEOUT)
    }
}

impl InFlight {
    pub(crate) fn finish(mut self, response: &Result<Response<Body>, Error>) {
        self.is_known = match response {
            // With these, whoever answers has stopped waiting for the write, which may go on.
            Ok(it)
                if matches!(it.status(), StatusCode::BAD_GATEWAY | StatusCode::GATEWAY_TIMEOUT) =>
            {
                false
            }
            Ok(it) => !it.status().is_server_error() || self.sent.elapsed() < STORAGE_TIMEOUT,
            Err(error) => was_never_sent(error),
        };
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        if !self.is_known {
            *self.writes.outcome_unknown.lock() = Some(Instant::now());
        }
    }
}

/// Whether it can get in a successor's way. Dry runs and reviews store nothing, and a late Event
/// does no harm.
pub(super) fn changes_state(request: &Request<Body>) -> bool {
    if request.method().is_safe() {
        return false;
    }
    let is_dry_run = request.uri().query().unwrap_or("").split('&').any(|it| it == "dryRun=All");
    let is_harmless = matches!(
        Vec::from_iter(request.uri().path().split('/').skip(1))[..],
        ["apis", "events.k8s.io" | "authentication.k8s.io" | "authorization.k8s.io", ..]
            | ["api", "v1", "namespaces", _, "events", ..]
    );
    !is_dry_run && !is_harmless
}

fn was_never_sent(error: &Error) -> bool {
    let mut causes = iter::successors(error.source(), |&cause| cause.source());
    matches!(error, Error::Auth(_))
        || causes.any(|cause| cause.downcast_ref().is_some_and(legacy::Error::is_connect))
}

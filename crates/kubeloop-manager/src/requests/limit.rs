//! Gives requests their turns. It bounds those in flight, and so the connections: each takes one of its own.

use std::{
    sync::{Arc, Once, OnceLock},
    task::{Context, Poll, ready},
};

use futures::{FutureExt, future::BoxFuture};
use http::{Request, header};
use kube_client::client::Body;
use kubeloop_client::Unsent;
use metrics::{counter, describe_counter};
use tokio::sync::{AcquireError, OwnedSemaphorePermit, Semaphore};

use super::{RequestRate, is_watch};

/// Half of the usual limit on a process's open files, and more than the API server works on at once
/// for one client.
pub(crate) const DEFAULT_MAX_REQUESTS: usize = 512;
const DELAYED: &str = "kubeloop_requests_delayed_total";

pub(crate) struct RequestLimit {
    /// Set when the manager is built, before it can make a request.
    limits: OnceLock<Arc<Limits>>,
}

struct Limits {
    permits: Arc<Semaphore>,
    max: usize,
    rate: Option<Arc<RequestRate>>,
    warned: Once,
}

/// A request's turn. Requests get theirs in the order in which they began to wait.
pub(super) struct Turn {
    state: State,
    unsent: Option<Unsent>,
    /// Whether the answer will be read without waiting for anything else. Any other might be a
    /// stream, or be held while its reader waits for a turn.
    is_read_promptly: bool,
}

enum State {
    Waiting(BoxFuture<'static, Result<OwnedSemaphorePermit, AcquireError>>),
    Taken(OwnedSemaphorePermit),
}

impl RequestLimit {
    pub(crate) fn new() -> Self {
        Self { limits: OnceLock::new() }
    }

    pub(crate) fn set(&self, max: usize, rate: Option<RequestRate>) {
        let permits = Arc::new(Semaphore::new(max.min(Semaphore::MAX_PERMITS)));
        _ = self.limits.set(Arc::new(Limits {
            permits,
            max,
            rate: rate.map(Arc::new),
            warned: Once::new(),
        }));
    }

    /// `None` for a request that must never wait: a watch, or one for a Lease.
    pub(super) fn turn(&self, request: &Request<Body>) -> Option<Turn> {
        let limits = self.limits.get()?;
        if is_watch(request.uri()) || request.uri().path().starts_with("/apis/coordination.k8s.io/")
        {
            return None;
        }
        let state = match &limits.rate {
            None => limits.place(),
            Some(rate) => {
                let (rate, limits, method) =
                    (rate.clone(), limits.clone(), request.method().clone());
                let place = async move {
                    match limits.place() {
                        State::Waiting(permit) => permit.await,
                        State::Taken(permit) => Ok(permit),
                    }
                };
                State::Waiting(rate.admit(method, place).boxed())
            }
        };
        let agent = request.headers().get(header::USER_AGENT).and_then(|it| it.to_str().ok());
        let is_read_promptly = agent.is_some_and(|agent| agent.contains(" kubeloop/"));
        Some(Turn { state, unsent: request.extensions().get().cloned(), is_read_promptly })
    }
}

impl Limits {
    /// A place among the requests in flight.
    fn place(&self) -> State {
        let Self { permits, max, .. } = self;
        permits.clone().try_acquire_owned().map(State::Taken).unwrap_or_else(|_| {
            self.warned.call_once(|| {
                tracing::warn!(
                    max_requests = max,
                    "requests are waiting for others to finish; if the API server can take more \
                     at once, raise the manager's `max_requests`"
                );
            });
            describe_counter!(DELAYED, "Requests that had to wait because of `max_requests`");
            counter!(DELAYED).increment(1);
            State::Waiting(permits.clone().acquire_owned().boxed())
        })
    }
}

impl Turn {
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let State::Waiting(permit) = &mut self.state {
            let permit = permit.poll_unpin(cx);
            self.unsent.iter().for_each(|unsent| unsent.set(permit.is_pending()));
            self.state = State::Taken(ready!(permit).expect("the semaphore is never closed"));
        }
        Poll::Ready(())
    }

    /// What the answer's body must hold until it ends.
    pub(super) fn for_body(self) -> Option<OwnedSemaphorePermit> {
        match self.state {
            State::Taken(permit) if self.is_read_promptly => Some(permit),
            _ => None,
        }
    }
}

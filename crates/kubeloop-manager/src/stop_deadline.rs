//! Keeps a slow or silent API server from holding up a stop.

use std::{
    io,
    pin::Pin,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use http::{Request, Uri};
use hyper::body::{self, Frame, SizeHint};
use kube_client::{Client, Error, client::Body};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::pending_writes::PendingWrites;

/// How long any request has from the beginning of the stop, and a write from its own if that is later.
pub(crate) const LIMIT: Duration = Duration::from_secs(3);
/// How long a later read has. It is less, since a list or a loop can make any number of slow reads,
/// and giving one up leaves nothing unknown.
const LATE_READ_LIMIT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct StopDeadline {
    /// The manager's.
    pub(crate) stopping: CancellationToken,
    pub(crate) writes: Arc<PendingWrites>,
    began: OnceLock<Instant>,
    has_stopped: AtomicBool,
}

impl StopDeadline {
    /// The same client, whose requests have a short deadline during the stop. An open watch has none.
    pub(crate) fn limit(self: &Arc<Self>, kube: Client) -> Client {
        let (namespace, valid_until) = (kube.default_namespace().to_owned(), *kube.valid_until());
        let stop = self.clone();
        let service = tower::service_fn(move |request: Request<Body>| {
            let (kube, stop) = (kube.clone(), stop.clone());
            async move {
                let is_watch = is_watch(request.uri());
                let limit = if request.method().is_safe() { LATE_READ_LIMIT } else { LIMIT };
                let write = stop.writes.begin(&request);
                let mut deadline = stop.passed(limit).boxed();
                let response = tokio::select! {
                    biased;
                    response = kube.send(request) => response,
                    () = &mut deadline => return Err(timed_out()),
                };
                if let Some(write) = write {
                    write.finish(&response);
                }
                let deadline = (!is_watch).then_some(deadline);
                Ok(response?.map(|body| Limited { body, deadline }))
            }
        });
        Client::new(service, namespace).with_valid_until(valid_until)
    }

    /// Completes when something that begins now, and has at least `limit`, must give way to the stop.
    pub(crate) fn passed(self: &Arc<Self>, limit: Duration) -> impl Future<Output = ()> + use<> {
        let (this, own) = (self.clone(), Instant::now() + limit);
        async move {
            this.stopping.cancelled().await;
            sleep_until(own.max(this.begin() + LIMIT)).await;
            if this.has_stopped.load(SeqCst) {
                std::future::pending().await
            }
        }
    }

    /// Notes that the stop has begun, and says when it first did.
    pub(crate) fn begin(&self) -> Instant {
        *self.began.get_or_init(Instant::now)
    }

    /// The stop is over, and the client may be used for other things.
    pub(crate) fn end(&self) {
        self.has_stopped.store(true, SeqCst);
    }
}

fn timed_out() -> Error {
    let message = "the manager is stopping, and the server did not answer in time";
    Error::Service(io::Error::new(io::ErrorKind::TimedOut, message).into())
}

fn is_watch(uri: &Uri) -> bool {
    uri.query().unwrap_or("").split('&').any(|pair| matches!(pair, "watch=true" | "watch=1"))
}

struct Limited {
    body: Body,
    deadline: Option<BoxFuture<'static, ()>>,
}

impl body::Body for Limited {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let Self { body, deadline } = self.get_mut();
        match (Pin::new(body).poll_frame(cx), deadline) {
            (Poll::Pending, Some(deadline)) => {
                ready!(deadline.poll_unpin(cx));
                // A future must not be polled again once it has completed.
                *deadline = std::future::ready(()).boxed();
                Poll::Ready(Some(Err(timed_out())))
            }
            (frame, _) => frame,
        }
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

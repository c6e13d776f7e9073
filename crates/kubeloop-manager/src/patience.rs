//! Keeps an API server that has gone silent from holding up a stop.

use std::{
    io,
    pin::Pin,
    sync::{
        Arc,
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
use tokio_util::sync::CancellationToken;

/// How long a request may hear nothing from the server while the manager is stopping.
const SILENCE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(crate) struct Patience {
    /// The manager's.
    pub(crate) stopping: CancellationToken,
    has_stopped: AtomicBool,
    gave_up: AtomicBool,
}

impl Patience {
    /// The same client, whose requests fail on silence during the stop. An open watch may be silent.
    pub(crate) fn limit(self: &Arc<Self>, kube: Client) -> Client {
        let (namespace, valid_until) = (kube.default_namespace().to_owned(), *kube.valid_until());
        let patience = self.clone();
        let service = tower::service_fn(move |request: Request<Body>| {
            let (kube, patience) = (kube.clone(), patience.clone());
            async move {
                let for_body = (!is_watch(request.uri())).then(|| patience.clone());
                let response = tokio::select! {
                    biased;
                    response = kube.send(request) => response?,
                    error = patience.run_out() => return Err(error),
                };
                Ok(response.map(|body| Limited { body, patience: for_body, silence: None }))
            }
        });
        Client::new(service, namespace).with_valid_until(valid_until)
    }

    /// Whether a request was given up. The server may yet carry it out.
    pub(crate) fn gave_up(&self) -> bool {
        self.gave_up.load(SeqCst)
    }

    /// The stop is over, and the client may be used for other things.
    pub(crate) fn restore(&self) {
        self.has_stopped.store(true, SeqCst);
    }

    async fn run_out(self: Arc<Self>) -> Error {
        self.stopping.cancelled().await;
        tokio::time::sleep(SILENCE).await;
        if self.has_stopped.load(SeqCst) {
            return std::future::pending().await;
        }
        self.gave_up.store(true, SeqCst);
        let message = format!("the manager is stopping, and the server was silent for {SILENCE:?}");
        Error::Service(io::Error::new(io::ErrorKind::TimedOut, message).into())
    }
}

fn is_watch(uri: &Uri) -> bool {
    uri.query().unwrap_or("").split('&').any(|pair| matches!(pair, "watch=true" | "watch=1"))
}

struct Limited {
    body: Body,
    patience: Option<Arc<Patience>>,
    /// Present while waiting for a frame.
    silence: Option<BoxFuture<'static, Error>>,
}

impl body::Body for Limited {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let Self { body, patience, silence } = self.get_mut();
        let frame = match (Pin::new(body).poll_frame(cx), patience) {
            (Poll::Ready(frame), _) => frame,
            (Poll::Pending, None) => return Poll::Pending,
            (Poll::Pending, Some(patience)) => {
                let silence = silence.get_or_insert_with(|| patience.clone().run_out().boxed());
                Some(Err(ready!(silence.poll_unpin(cx))))
            }
        };
        *silence = None;
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

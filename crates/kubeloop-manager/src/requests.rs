//! The one layer that every request of a manager passes through. It counts each, bounds their rate
//! and how many are in flight, tracks the writes whose outcome is not known yet, and makes each give
//! way to a stop.

mod limit;
mod pending_writes;
mod rate;
mod stop_deadline;

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::{Method, Request, Response, Uri};
use http_body::{Frame, SizeHint};
use kube_client::{Client, Error, client::Body};
use metrics::{counter, describe_counter};
use pin_project::pin_project;
use tokio::sync::OwnedSemaphorePermit;
use tower::{Layer, Service};

use self::{
    limit::Turn,
    pending_writes::{InFlight, PendingWrites, changes_state},
    stop_deadline::{LATE_READ_LIMIT, Passed},
};
pub(crate) use self::{
    limit::{DEFAULT_MAX_REQUESTS, RequestLimit},
    rate::{HISTOGRAM_BUCKETS, RequestRate},
    stop_deadline::{LIMIT, StopDeadline},
};

/// client-go's name for it.
const REQUESTS: &str = "rest_client_requests_total";

/// By default it only counts, for a client that has deadlines of its own and must never wait.
/// The futures of the service inside must do nothing until they are polled.
#[derive(Default)]
pub(crate) struct RequestLayer {
    pub(crate) stop: Option<Arc<StopDeadline>>,
    pub(crate) limit: Option<Arc<RequestLimit>>,
}

impl RequestLayer {
    /// The same client behind this layer.
    pub(crate) fn wrap(&self, kube: Client) -> Client {
        let (namespace, valid_until) = (kube.default_namespace().to_owned(), *kube.valid_until());
        let inner = tower::service_fn(move |request| {
            let kube = kube.clone();
            async move { kube.send(request).await }
        });
        Client::new(self.layer(inner), namespace).with_valid_until(valid_until)
    }
}

impl<S> Layer<S> for RequestLayer {
    type Service = Requests<S>;

    fn layer(&self, inner: S) -> Requests<S> {
        Requests { inner, stop: self.stop.clone(), limit: self.limit.clone() }
    }
}

pub(crate) struct Requests<S> {
    inner: S,
    stop: Option<Arc<StopDeadline>>,
    limit: Option<Arc<RequestLimit>>,
}

impl<S> Service<Request<Body>> for Requests<S>
where
    S: Service<Request<Body>, Response = Response<Body>, Error = Error>,
{
    type Response = Response<ResponseBody>;
    type Error = Error;
    type Future = ResponseFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let limit = if request.method().is_safe() { LATE_READ_LIMIT } else { LIMIT };
        let writes = self.stop.as_ref().map(|stop| &stop.writes);
        ResponseFuture {
            deadline: self.stop.as_ref().map(|stop| stop.passed(limit)),
            turn: self.limit.as_ref().and_then(|limit| limit.turn(&request)),
            unsent_write: writes.filter(|_| changes_state(&request)).cloned(),
            write: None,
            is_watch: is_watch(request.uri()),
            method: request.method().clone(),
            inner: self.inner.call(request),
        }
    }
}

#[pin_project]
pub(crate) struct ResponseFuture<F> {
    #[pin]
    inner: F,
    #[pin]
    deadline: Option<Passed>,
    turn: Option<Turn>,
    /// Where a write is to be tracked, once its turn has come.
    unsent_write: Option<Arc<PendingWrites>>,
    write: Option<InFlight>,
    /// An open watch may be silent for any time.
    is_watch: bool,
    method: Method,
}

impl<F: Future<Output = Result<Response<Body>, Error>>> Future for ResponseFuture<F> {
    type Output = Result<Response<ResponseBody>, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        if this.turn.as_mut().is_some_and(|turn| turn.poll(cx).is_pending()) {
            return poll_deadline(this.deadline, cx).map(Err);
        }
        if let Some(writes) = this.unsent_write.take() {
            *this.write = Some(writes.begin());
        }
        let Poll::Ready(response) = this.inner.poll(cx) else {
            return poll_deadline(this.deadline, cx).map(Err);
        };
        let code = response.as_ref().map_or("<error>".into(), |it| it.status().as_str().to_owned());
        describe_counter!(REQUESTS, "Requests to the API server, by status code and method");
        counter!(REQUESTS, "code" => code, "method" => this.method.to_string()).increment(1);
        if let Some(write) = this.write.take() {
            write.finish(&response);
        }
        let deadline = (*this.deadline).as_ref().filter(|_| !*this.is_watch).cloned();
        let permit = this.turn.take().and_then(Turn::for_body);
        Poll::Ready(Ok(response?.map(|inner| ResponseBody { inner, deadline, permit })))
    }
}

#[pin_project]
pub(crate) struct ResponseBody {
    #[pin]
    inner: Body,
    #[pin]
    deadline: Option<Passed>,
    permit: Option<OwnedSemaphorePermit>,
}

impl http_body::Body for ResponseBody {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let this = self.project();
        match this.inner.poll_frame(cx) {
            Poll::Pending => poll_deadline(this.deadline, cx).map(|error| Some(Err(error))),
            frame @ Poll::Ready(Some(Ok(_))) => frame,
            end => {
                *this.permit = None;
                end
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}

fn poll_deadline(deadline: Pin<&mut Option<Passed>>, cx: &mut Context<'_>) -> Poll<Error> {
    ready!(deadline.as_pin_mut().map_or(Poll::Pending, |deadline| deadline.poll(cx)));
    let message = "the manager is stopping, and the server did not answer in time";
    Poll::Ready(Error::Service(io::Error::new(io::ErrorKind::TimedOut, message).into()))
}

fn is_watch(uri: &Uri) -> bool {
    uri.query().unwrap_or("").split('&').any(|pair| matches!(pair, "watch=true" | "watch=1"))
}

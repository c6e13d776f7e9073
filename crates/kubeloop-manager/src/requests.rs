//! The one layer that every request of a manager passes through. It counts each, tracks the writes
//! whose outcome is not known yet, and makes each give way to a stop.

mod pending_writes;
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
use tower::{Layer, Service};

pub(crate) use self::stop_deadline::{LIMIT, StopDeadline};
use self::{
    pending_writes::InFlight,
    stop_deadline::{LATE_READ_LIMIT, Passed},
};

/// client-go's name for it.
const REQUESTS: &str = "rest_client_requests_total";

/// Without a deadline it only counts, for a client that has deadlines of its own.
pub(crate) struct RequestLayer(pub(crate) Option<Arc<StopDeadline>>);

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
        Requests { inner, stop: self.0.clone() }
    }
}

pub(crate) struct Requests<S> {
    inner: S,
    stop: Option<Arc<StopDeadline>>,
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
        ResponseFuture {
            deadline: self.stop.as_ref().map(|stop| stop.passed(limit)),
            write: self.stop.as_ref().and_then(|stop| stop.writes.begin(&request)),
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
    write: Option<InFlight>,
    /// An open watch may be silent for any time.
    is_watch: bool,
    method: Method,
}

impl<F: Future<Output = Result<Response<Body>, Error>>> Future for ResponseFuture<F> {
    type Output = Result<Response<ResponseBody>, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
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
        Poll::Ready(Ok(response?.map(|inner| ResponseBody { inner, deadline })))
    }
}

#[pin_project]
pub(crate) struct ResponseBody {
    #[pin]
    inner: Body,
    #[pin]
    deadline: Option<Passed>,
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
            frame => frame,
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

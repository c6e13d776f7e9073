//! One connection, and its requests.

use std::{convert::Infallible, panic::AssertUnwindSafe, pin::pin, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::FutureExt;
use http::{Method, StatusCode};
use http_body_util::Full;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use crate::{
    activity::Activity,
    body::Buffered,
    routes::{Request, Response, Routes, text},
};

const MAX_HEAD_BYTES: usize = 64 << 10;
/// From accepting a connection to closing it, unless it is kept alive.
pub(crate) const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);
/// Above Go's 90 s, so that its clients close first, and never send on a closing connection.
pub(crate) const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

/// What the connections of a listener share.
pub(crate) struct Site {
    pub(crate) routes: Routes,
    pub(crate) keeps_alive: bool,
    #[cfg(feature = "tls")]
    pub(crate) tls: Option<tokio_rustls::TlsAcceptor>,
    pub(crate) buffered: Buffered,
    /// Once it is cancelled, a connection goes on only if a request's headers have arrived.
    pub(crate) stop: CancellationToken,
}

impl Site {
    pub(crate) async fn serve(self: Arc<Self>, stream: TcpStream, activity: Arc<Activity>) {
        let connection = self.open(stream, &activity);
        if self.keeps_alive {
            tokio::select! {
                biased;
                () = connection => {}
                () = activity.idle_for(IDLE_TIMEOUT) => {}
            }
        } else if timeout(CONNECTION_TIMEOUT, connection).await.is_err()
            && activity.waiting_since().is_none()
        {
            tracing::warn!("the handler of a route was cancelled after {CONNECTION_TIMEOUT:?}");
        }
    }

    async fn open(&self, stream: TcpStream, activity: &Activity) {
        // An answer is written whole, so there is nothing to wait for.
        _ = stream.set_nodelay(true);
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.tls {
            let handshake = timeout(CONNECTION_TIMEOUT, tls.accept(stream));
            return match self.stop.run_until_cancelled(handshake).await {
                Some(Ok(Ok(stream))) => self.converse(stream, activity).await,
                Some(Ok(Err(error))) => tracing::debug!(%error, "a TLS handshake failed"),
                Some(Err(_)) => tracing::debug!("a TLS handshake took too long"),
                None => {}
            };
        }
        self.converse(stream, activity).await;
    }

    async fn converse(&self, stream: impl AsyncRead + AsyncWrite + Unpin, activity: &Activity) {
        let service = service_fn(|request| {
            activity.begin();
            self.respond(request, activity).map(|it| Ok::<_, Infallible>(it.map(Full::new)))
        });
        let mut builder = http1::Builder::new();
        // Without half-closed connections, a client that hangs up cancels its handler.
        builder.keep_alive(self.keeps_alive).half_close(!self.keeps_alive);
        builder.max_buf_size(MAX_HEAD_BYTES);
        let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
        let outcome = match self.stop.run_until_cancelled(&mut connection).await {
            Some(outcome) => outcome,
            None if activity.has_begun() => {
                connection.as_mut().graceful_shutdown();
                tokio::select! {
                    outcome = connection => outcome,
                    () = activity.idle_for(CONNECTION_TIMEOUT) => Ok(()),
                }
            }
            None => Ok(()),
        };
        if let Err(error) = outcome {
            tracing::debug!(%error, "could not serve a request");
        }
    }

    async fn respond(&self, request: http::Request<Incoming>, activity: &Activity) -> Response {
        let (head, body) = request.into_parts();
        let route = match self.routes.find(&head.method, head.uri.path()) {
            Ok(route) => route,
            Err(refusal) => return *refusal,
        };
        let body = match head.method {
            Method::GET | Method::HEAD => Ok(Bytes::new()),
            _ => self.buffered.read(body, route.max_body_bytes).await,
        };
        let request = body.map(|body| Request::from_parts(head, body));
        let answer = AssertUnwindSafe(async { (route.handler)(request).await });
        activity.handle(answer.catch_unwind()).await.unwrap_or_else(|_| {
            tracing::error!("the handler of a route panicked");
            text(StatusCode::INTERNAL_SERVER_ERROR, "the handler panicked\n")
        })
    }
}

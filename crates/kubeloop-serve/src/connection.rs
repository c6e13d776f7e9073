//! One connection, and its one request.

use std::{
    convert::Infallible,
    panic::AssertUnwindSafe,
    pin::pin,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use futures::{FutureExt, future::OptionFuture};
use http::{Method, StatusCode};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;

use crate::routes::{Request, Response, Routes, text};

const MAX_HEAD_BYTES: usize = 64 << 10;
pub(crate) const MAX_BODY_BYTES: usize = 1 << 20;

/// Once `stop` is cancelled, it goes on only if the request's headers have arrived.
pub(crate) async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    routes: &Routes,
    stop: &CancellationToken,
) {
    let has_begun = AtomicBool::new(false);
    let service = service_fn(|request| {
        has_begun.store(true, Relaxed);
        respond(routes, request).map(|response| Ok::<_, Infallible>(response.map(Full::new)))
    });
    let mut builder = http1::Builder::new();
    builder.keep_alive(false).half_close(true).max_buf_size(MAX_HEAD_BYTES);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    let outcome = match stop.run_until_cancelled(&mut connection).await {
        Some(outcome) => outcome,
        None if has_begun.load(Relaxed) => connection.await,
        None => Ok(()),
    };
    if let Err(error) = outcome {
        tracing::debug!(%error, "could not serve a request");
    }
}

async fn respond(routes: &Routes, request: http::Request<Incoming>) -> Response {
    let (head, body) = request.into_parts();
    let handler = match routes.find(&head.method, head.uri.path()) {
        Ok(handler) => handler,
        Err(refusal) => return *refusal,
    };
    let has_body = ![Method::GET, Method::HEAD].contains(&head.method);
    let body = OptionFuture::from(has_body.then(|| Limited::new(body, MAX_BODY_BYTES).collect()));
    let body = match body.await.transpose() {
        Ok(body) => body.unwrap_or_default().to_bytes(),
        Err(error) if error.is::<LengthLimitError>() => {
            return text(StatusCode::PAYLOAD_TOO_LARGE, "the body is larger than 1 MiB\n");
        }
        Err(_) => return text(StatusCode::BAD_REQUEST, "the body is incomplete\n"),
    };
    let answer = AssertUnwindSafe(async { handler(Request::from_parts(head, body)).await });
    answer.catch_unwind().await.unwrap_or_else(|_| {
        tracing::error!("the handler of a route panicked");
        text(StatusCode::INTERNAL_SERVER_ERROR, "the handler panicked\n")
    })
}

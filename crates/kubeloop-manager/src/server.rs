//! A small HTTP/1 server for probes and metrics, which no client can hold up.

use std::{
    collections::VecDeque,
    convert::Infallible,
    io,
    net::{SocketAddr, TcpListener},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderValue, Method, Request, StatusCode, Uri, header};
use http_body_util::Full;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    net::TcpStream,
    task::{AbortHandle, JoinSet},
    time::{sleep, timeout},
};

use crate::Error;

/// From accepting a connection to closing it. Each connection carries one request.
pub(crate) const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);
/// One more closes the oldest, so that idle connections cannot keep a probe out.
pub(crate) const MAX_CONNECTIONS: usize = 128;
const MAX_HEAD_BYTES: usize = 64 * 1024;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub(crate) type Response = http::Response<Full<Bytes>>;

/// Answers `GET` requests.
pub(crate) trait Pages: Send + Sync + 'static {
    fn get(&self, uri: &Uri) -> impl Future<Output = Response> + Send;
}

/// A bound port. Connections wait in its backlog until it is served.
pub(crate) struct Server {
    /// The builder method that gave the address.
    setting: &'static str,
    addr: SocketAddr,
    listener: TcpListener,
}

impl Server {
    pub(crate) fn bind(setting: &'static str, addr: SocketAddr) -> Result<Self, Error> {
        let bind = || -> io::Result<Self> {
            let listener = TcpListener::bind(addr)?;
            listener.set_nonblocking(true)?;
            Ok(Self { setting, addr: listener.local_addr()?, listener })
        };
        bind().map_err(|error| Error::Listen { setting, addr, error: error.into() })
    }

    pub(crate) fn addr(&self) -> SocketAddr {
        self.addr
    }

    /// Serves until the future is dropped, which closes the port and every connection.
    pub(crate) async fn serve(self, pages: impl Pages) -> Result<Infallible, Error> {
        let Self { setting, addr, listener } = self;
        let listener = tokio::net::TcpListener::from_std(listener)
            .map_err(|error| Error::Listen { setting, addr, error: error.into() })?;
        tracing::info!(setting, %addr, "serving");
        let pages = Arc::new(pages);
        let (mut connections, mut open) = (JoinSet::new(), VecDeque::<AbortHandle>::new());
        loop {
            let stream = match listener.accept().await {
                Ok((stream, _)) => stream,
                Err(error) => {
                    tracing::warn!(%addr, %error, "could not accept a connection");
                    sleep(ACCEPT_RETRY).await;
                    continue;
                }
            };
            while connections.try_join_next().is_some() {}
            open.retain(|connection| !connection.is_finished());
            if open.len() == MAX_CONNECTIONS {
                open.pop_front().inspect(AbortHandle::abort);
            }
            open.push_back(connections.spawn(converse(stream, pages.clone())));
            // Lets a request that has already arrived be answered before a burst can push it out.
            tokio::task::yield_now().await;
        }
    }
}

async fn converse(stream: TcpStream, pages: Arc<impl Pages>) {
    let service = service_fn(|request: Request<Incoming>| {
        let pages = pages.clone();
        async move {
            Ok::<_, Infallible>(match *request.method() {
                Method::GET | Method::HEAD => pages.get(request.uri()).await,
                _ => method_not_allowed(),
            })
        }
    });
    let connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .max_buf_size(MAX_HEAD_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    if let Ok(Err(error)) = timeout(CONNECTION_TIMEOUT, connection).await {
        tracing::debug!(%error, "could not serve a request");
    }
}

pub(crate) fn text(status: StatusCode, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

pub(crate) fn not_found() -> Response {
    text(StatusCode::NOT_FOUND, "not found\n")
}

fn method_not_allowed() -> Response {
    let mut response = text(StatusCode::METHOD_NOT_ALLOWED, "only GET and HEAD are served\n");
    response.headers_mut().insert(header::ALLOW, HeaderValue::from_static("GET, HEAD"));
    response
}

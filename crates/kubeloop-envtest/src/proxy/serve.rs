//! The proxy's thread: accepts connections and forwards their requests.

use std::{future::pending, io, net::SocketAddr, sync::Arc, thread, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, Response, header};
use http_body_util::{
    BodyExt, Full, LengthLimitError, Limited, StreamBody, combinators::UnsyncBoxBody,
};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use kube_client::{Client, Config};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{mpsc, oneshot},
    task::JoinSet,
    time::sleep,
};

use super::{Failure, Request, fault::Action, framing::Framing, relay::Relay, state::State};
use crate::{
    api,
    error::{BoxError, Context, Result},
};

const MAX_REQUEST_BODY: usize = 64 << 20;
const PAUSE: Duration = Duration::from_millis(20);

type Body = UnsyncBoxBody<Bytes, BoxError>;

/// Whether to listen, and where to report that it is so.
type Command = (bool, oneshot::Sender<io::Result<()>>);

pub(super) struct Worker {
    // Declared first: closing the channel is what ends the thread.
    commands: mpsc::Sender<Command>,
    _thread: Joined,
}

struct Joined(Option<thread::JoinHandle<()>>);

impl Drop for Joined {
    fn drop(&mut self) {
        let _ = self.0.take().map(thread::JoinHandle::join);
    }
}

impl Worker {
    pub(super) fn start(
        address: SocketAddr,
        mut upstream: Config,
        state: Arc<State>,
    ) -> Result<Self> {
        // Compression is between the client and the server.
        upstream.disable_compression = true;
        let (commands, inbox) = mpsc::channel(1);
        let (report, started) = std::sync::mpsc::channel();
        let work = move || -> Result<_> {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
                .step("start a runtime")?;
            let listener =
                runtime.block_on(bind(address)).step(format_args!("listen on {address}"))?;
            let upstream = runtime.block_on(async { api::unretried(upstream) })?;
            Ok(move || {
                runtime.block_on(run(address, listener, inbox, Forwarder { upstream, state }))
            })
        };
        let thread =
            thread::Builder::new().name("envtest-proxy".into()).spawn(move || match work() {
                Ok(serve) => {
                    let _ = report.send(Ok(()));
                    serve();
                }
                Err(error) => drop(report.send(Err(error))),
            });
        let worker =
            Self { commands, _thread: Joined(Some(thread.step("start the proxy's thread")?)) };
        started.recv().step("start the proxy")??;
        Ok(worker)
    }

    pub(super) async fn listen(&self, listen: bool) -> Result<(), BoxError> {
        let (report, done) = oneshot::channel();
        self.commands.send((listen, report)).await?;
        Ok(done.await??)
    }
}

async fn run(
    address: SocketAddr,
    listener: TcpListener,
    mut inbox: mpsc::Receiver<Command>,
    forwarder: Forwarder,
) {
    let mut listener = Some(listener);
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            command = inbox.recv() => {
                let Some((listen, report)) = command else { return };
                let mut outcome = Ok(());
                if !listen {
                    listener = None;
                    connections.shutdown().await;
                } else if listener.is_none() {
                    outcome = bind(address).await.map(|bound| listener = Some(bound));
                }
                let _ = report.send(outcome);
            }
            stream = accept(listener.as_ref()) => drop(connections.spawn(forwarder.clone().serve(stream))),
            Some(_) = connections.join_next() => {}
        }
    }
}

async fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    // A process that was being forked as the last listener closed holds it until it has started.
    for _ in 0..250 {
        match TcpListener::bind(address).await {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => sleep(PAUSE).await,
            outcome => return outcome,
        }
    }
    TcpListener::bind(address).await
}

async fn accept(listener: Option<&TcpListener>) -> TcpStream {
    let Some(listener) = listener else { return pending().await };
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            // Out of file descriptors, or the client has gone already.
            Err(_) => sleep(PAUSE).await,
        }
    }
}

#[derive(Clone)]
struct Forwarder {
    upstream: Client,
    state: Arc<State>,
}

impl Forwarder {
    async fn serve(self, stream: TcpStream) {
        let _connection = self.state.connect();
        let _ = stream.set_nodelay(true);
        let service = service_fn(|request| self.clone().exchange(request));
        // Connections are meant to break here, and the client sees it when they do.
        let _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
    }

    /// An error closes the connection, which is also how a server that is down looks to the client.
    async fn exchange(self, request: http::Request<Incoming>) -> Result<Response<Body>, BoxError> {
        let (mut parts, body) = request.into_parts();
        let body = match Limited::new(body, MAX_REQUEST_BODY).collect().await {
            Ok(body) => body.to_bytes(),
            Err(error) if error.is::<LengthLimitError>() => {
                return Ok(whole(Failure::new(413).response()));
            }
            Err(error) => return Err(error),
        };
        let request = Request::new(&parts, &body);
        let (mut ticket, action) = self.state.admit(&request);
        match action {
            Some(Action::Respond(response)) => {
                request.answered(response.status());
                return Ok(whole(*response));
            }
            Some(Action::Disconnect) => return Err("disconnected".into()),
            Some(Action::Silence) => pending().await,
            Some(Action::DelayRequest(delay)) => sleep(delay).await,
            _ => {}
        }

        // Whatever host the request names, it goes to the API server.
        parts.uri = parts.uri.path_and_query().map_or("/", |path| path.as_str()).parse()?;
        remove_connection_headers(&mut parts.headers);
        parts.headers.remove(header::HOST);
        parts.headers.remove(header::AUTHORIZATION);
        if request.is_watch() {
            // Events could not be told apart in a compressed stream.
            parts
                .headers
                .insert(header::ACCEPT_ENCODING, header::HeaderValue::from_static("identity"));
        }
        let (mut parts, body) =
            self.upstream.send(http::Request::from_parts(parts, body.into())).await?.into_parts();
        request.answered(parts.status);
        if parts.status == http::StatusCode::FORBIDDEN {
            self.state.note_forbidden(&request);
        }
        remove_connection_headers(&mut parts.headers);
        match action {
            Some(Action::LoseResponse) => return Err("lost".into()),
            Some(Action::DelayResponse(delay)) => sleep(delay).await,
            Some(Action::HoldResponse) => ticket.released().await,
            _ => {}
        }

        if !parts.status.is_success()
            || !(request.is_watch() || matches!(action, Some(Action::CutAfter(..))))
        {
            return Ok(Response::from_parts(parts, body.map_err(Into::into).boxed_unsync()));
        }
        parts.headers.remove(header::CONTENT_LENGTH);
        let framing =
            if request.is_watch() { Framing::of_watch(&parts.headers) } else { Framing::Chunks };
        let events = Relay::new(ticket, action, framing, body).into_stream();
        Ok(Response::from_parts(parts, StreamBody::new(events).boxed_unsync()))
    }
}

fn whole(response: Response<Bytes>) -> Response<Body> {
    response.map(|bytes| Full::new(bytes).map_err(Into::into).boxed_unsync())
}

fn remove_connection_headers(headers: &mut HeaderMap) {
    for name in [header::CONNECTION, header::TRANSFER_ENCODING, header::UPGRADE, header::EXPECT] {
        headers.remove(name);
    }
}

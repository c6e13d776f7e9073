mod keep_alive;

use std::{future::pending, io, net::SocketAddr, sync::Arc, time::Duration};

use http::{Method, StatusCode};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    sync::Barrier,
    task::JoinHandle,
};
use tokio_util::sync::CancellationToken;

use crate::{connection::CONNECTION_TIMEOUT, listener::MAX_CONNECTIONS, routes::MAX_BODY_BYTES, *};

const GET: &[u8] = b"GET /ok HTTP/1.1\r\n\r\n";

fn bound() -> Listener {
    Listener::bind(([127, 0, 0, 1], 0).into()).unwrap()
}

fn routes() -> Routes {
    let routes = Routes::new();
    routes.get("/ok", async |_| text(StatusCode::OK, "ok")).unwrap();
    routes
}

fn start(server: Listener, routes: &Routes) -> (SocketAddr, JoinHandle<io::Result<()>>) {
    (server.addr(), tokio::spawn(server.serve(routes.clone(), pending())))
}

/// Everything that the server says before it closes the connection.
async fn say(mut stream: impl AsyncRead + AsyncWrite + Unpin, request: &[u8]) -> String {
    let mut answer = Vec::new();
    // The server may hang up on a request before it has read all of it.
    _ = stream.write_all(request).await;
    _ = stream.read_to_end(&mut answer).await;
    String::from_utf8(answer).unwrap()
}

async fn exchange(addr: SocketAddr, request: &[u8]) -> String {
    say(TcpStream::connect(addr).await.unwrap(), request).await
}

#[tokio::test]
async fn the_longest_route_answers_and_a_panic_fails_only_its_request() {
    let routes = routes();
    let (addr, _server) = start(bound(), &routes);
    for path in ["/files/*", "/files/a", "/files/b/*"] {
        routes.get(path, move |_| async move { text(StatusCode::OK, path) }).unwrap();
    }
    routes.add(Method::POST, "/ok", async |it| text(StatusCode::OK, it.into_body())).unwrap();
    routes.get("/panic", async |_| panic!("oops")).unwrap();
    for (request, status, end) in [
        ("GET /panic", 500, "panicked\n"),
        ("GET //ok/?a=b", 200, "ok"),
        ("HEAD /ok", 200, "\r\n\r\n"),
        ("POST /ok", 200, "hi"),
        ("PUT /ok", 405, "use GET, POST, HEAD\n"),
        ("GET /ok/more", 404, "not found\n"),
        ("GET /filesystem", 404, "not found\n"),
        ("GET /files", 200, "/files/*"),
        ("GET /files/a", 200, "/files/a"),
        ("GET /files/a/x", 200, "/files/*"),
        ("GET /files/b/x", 200, "/files/b/*"),
    ] {
        let whole = format!("{request} HTTP/1.1\r\ncontent-length: 2\r\n\r\nhi");
        let answer = exchange(addr, whole.as_bytes()).await;
        let is_right = answer.starts_with(&format!("HTTP/1.1 {status}")) && answer.ends_with(end);
        assert!(is_right, "{request}: {answer}");
    }
    for path in ["/ok/", "ok", "/a b", "/a/*/b", "/users/{id}", "/a?b"] {
        let error = routes.get(path, async |_| pending().await).unwrap_err();
        assert!(error.to_string().contains(path), "{error}");
    }
}

#[tokio::test]
async fn idle_malformed_and_oversized_requests_hold_nothing_up() {
    let routes = routes();
    routes.add(Method::PUT, "/ok", async |_| pending().await).unwrap();
    let (addr, server) = start(bound(), &routes);
    let mut idle = Vec::new();
    for _ in 0..MAX_CONNECTIONS + 10 {
        let mut stream = TcpStream::connect(addr).await.unwrap();
        stream.write_all(b"GET /ok HT").await.unwrap();
        idle.push(stream);
    }
    let long_head = format!("GET /ok HTTP/1.1\r\nx: {}", "x".repeat(100_000));
    let body = "x".repeat(MAX_BODY_BYTES + 1);
    let long_body = format!("PUT /ok HTTP/1.1\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    for (request, status) in [
        (&b"\x16\x03\x01 no HTTP\r\n\r\n"[..], "400"),
        (long_head.as_bytes(), "431"),
        (long_body.as_bytes(), "413"),
        (b"POST /ok HTTP/1.1\r\ncontent-length: 999999999999\r\n\r\n", "405"),
        (b"GET /%ff/../ HTTP/1.1\r\n\r\n", "404"),
        (b"GET /ok HTTP/1.1\r\ncontent-length: 999999999999\r\n\r\n", "200"),
    ] {
        let answer = exchange(addr, request).await;
        assert!(answer.starts_with(&format!("HTTP/1.1 {status}")), "{status}: {answer}");
    }
    // The newest is still open, so none of the above waited for a timeout; the oldest made room.
    let closed = |stream: &TcpStream| match stream.try_read(&mut [0]) {
        Err(error) => error.kind() != io::ErrorKind::WouldBlock,
        Ok(read) => read == 0,
    };
    assert!(closed(&idle[0]) && !closed(idle.last().unwrap()));

    server.abort();
    assert!(matches!(idle.pop().unwrap().read(&mut [0]).await, Ok(0) | Err(_)));
}

#[tokio::test]
async fn a_silent_connection_is_closed_at_the_timeout() {
    let (addr, _server) = start(bound(), &routes());
    let mut silent = TcpStream::connect(addr).await.unwrap();
    // Connections are accepted in order, so the silent one's timer is running after this.
    exchange(addr, GET).await;
    tokio::time::pause();
    tokio::time::sleep(CONNECTION_TIMEOUT + Duration::from_secs(1)).await;
    tokio::time::resume();
    let read = tokio::time::timeout(CONNECTION_TIMEOUT, silent.read(&mut [0])).await;
    assert_eq!(read.unwrap().unwrap(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stop_closes_the_port_and_idle_connections_and_finishes_what_has_arrived() {
    let (routes, step, stop) = (routes(), Arc::new(Barrier::new(2)), CancellationToken::new());
    let inside = step.clone();
    let slow = move |_| {
        let step = inside.clone();
        async move {
            step.wait().await;
            step.wait().await;
            text(StatusCode::OK, "finished")
        }
    };
    routes.get("/slow", slow).unwrap();
    let server = bound();
    let addr = server.addr();
    let server = tokio::spawn(server.serve(routes, stop.clone().cancelled_owned()));
    let idle = TcpStream::connect(addr).await.unwrap();
    let answer = tokio::spawn(exchange(addr, b"GET /slow HTTP/1.1\r\n\r\n"));
    step.wait().await;

    stop.cancel();
    assert_eq!(say(idle, b"").await, "");
    assert!(!server.is_finished());
    step.wait().await;
    assert!(answer.await.unwrap().ends_with("finished"));
    server.await.unwrap().unwrap();
}

#[cfg(feature = "tls")]
#[tokio::test]
async fn a_certificate_is_replaced_only_by_a_good_one() {
    let [old, new] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed(["localhost".into()]).unwrap());
    let [old_chain, new_chain] = [&old, &new].map(|it| it.cert.pem().into_bytes());
    let [old_key, new_key] = [&old, &new].map(|it| it.signing_key.serialize_pem().into_bytes());
    let certificate = Certificate::from_pem(&old_chain, &old_key).unwrap();
    let (addr, _server) = start(bound().tls(certificate.clone()), &routes());
    let is_served = async |trusted: &rcgen::Certificate| {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(trusted.der().clone()).unwrap();
        let config = rustls::ClientConfig::builder_with_provider(tls::provider());
        let config = config.with_safe_default_protocol_versions().unwrap();
        let config = Arc::new(config.with_root_certificates(roots).with_no_client_auth());
        let (name, stream) =
            ("localhost".try_into().unwrap(), TcpStream::connect(addr).await.unwrap());
        match tokio_rustls::TlsConnector::from(config).connect(name, stream).await {
            Ok(stream) => say(stream, GET).await.ends_with("ok"),
            Err(_) => false,
        }
    };
    assert!(!exchange(addr, GET).await.contains("ok"));
    for (chain, key, named) in [
        (&new_chain, &old_key, "with this key"),
        (&new_key, &new_key, "the chain"),
        (&new_chain, &new_chain, "the key"),
    ] {
        let error = certificate.replace(chain, key).unwrap_err();
        assert!(error.to_string().contains(named), "{error}");
    }
    assert!(is_served(&old.cert).await && !is_served(&new.cert).await);
    certificate.replace(&new_chain, &new_key).unwrap();
    assert!(is_served(&new.cert).await && !is_served(&old.cert).await);
}

use std::net::SocketAddr;

use http_body_util::BodyExt;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::*;
use crate::server::{CONNECTION_TIMEOUT, MAX_CONNECTIONS, Pages};

async fn page(manager: &Manager, path: &str) -> (u16, String) {
    let response = manager.core.probes.get(&path.parse().unwrap()).await;
    let status = response.status().as_u16();
    let body = response.into_body().collect().await.unwrap().to_bytes();
    (status, String::from_utf8(body.into()).unwrap())
}

/// Everything that the server says before it closes the connection.
async fn exchange(addr: SocketAddr, request: &[u8]) -> String {
    let (mut stream, mut answer) = (TcpStream::connect(addr).await.unwrap(), Vec::new());
    // The server may hang up on a request before it has read all of it.
    _ = stream.write_all(request).await;
    _ = stream.read_to_end(&mut answer).await;
    String::from_utf8(answer).unwrap()
}

fn serving() -> (Manager, SocketAddr, JoinHandle<Result<(), Error>>) {
    let manager = builder().probe_addr(SocketAddr::from(([127, 0, 0, 1], 0))).build().unwrap();
    assert_eq!(manager.metrics_addr(), None);
    (manager.clone(), manager.probe_addr().unwrap(), run_for(&manager, 9000))
}

#[tokio::test(start_paused = true)]
async fn probes_name_what_fails_and_withhold_why() {
    let manager = builder().build().unwrap();
    manager.add(stuck("shop")).unwrap();
    manager.ready_check("db", async || Err("password=hunter2".into())).unwrap();
    manager.ready_check("hangs", pending).unwrap();
    manager.ready_check("panics", async || panic!("oops")).unwrap();
    manager.health_check("disk", async || Ok(())).unwrap();
    assert!(matches!(manager.health_check("disk", pending), Err(Error::DuplicateCheck { .. })));
    assert!(matches!(manager.health_check("a/b", pending), Err(Error::InvalidName { .. })));
    let _run = run_for(&manager, 100);
    sleep(secs(1)).await;

    let unready = "[+]ping ok\n[+]shutdown ok\n[-]controller/shop failed: widgets (starting)\n\
        [-]db failed: reason withheld\n[-]hangs failed: reason withheld\n\
        [-]panics failed: reason withheld\nreadyz check failed\n";
    for (path, status, body) in [
        ("/healthz", 200, "ok"),
        ("/healthz?verbose", 200, "[+]ping ok\n[+]disk ok\nhealthz check passed\n"),
        ("/healthz/disk", 200, "ok"),
        ("/healthz/db", 404, "not found\n"),
        ("/readyz", 500, unready),
        ("/readyz/db", 500, "[-]db failed: reason withheld\nreadyz check failed\n"),
        ("/readyz?exclude=db&exclude=hangs&exclude=panics&exclude=controller%2Fshop", 200, "ok"),
        ("/metrics", 404, "not found\n"),
    ] {
        assert_eq!(page(&manager, path).await, (status, body.into()), "{path}");
    }
    manager.shut_down();
    assert_eq!(page(&manager, "/readyz/shutdown").await.0, 500);
}

#[tokio::test(start_paused = true)]
async fn a_standby_is_ready_only_while_it_can_see_the_lease() {
    let server = Server::default();
    let [leader, standby] =
        [(); 2].map(|()| server.manager().leader_election("a").build().unwrap());
    let status = async |manager| page(manager, "/readyz/election").await.0;
    let _leader = run_for(&leader, 100);
    sleep(secs(1)).await;
    assert_eq!(status(&standby).await, 500);
    let _standby = run_for(&standby, 100);
    sleep(secs(1)).await;
    assert_eq!((status(&leader).await, status(&standby).await), (200, 200));
    server.0.lock().is_silent = true;
    sleep(secs(10)).await;
    assert_eq!(status(&standby).await, 500);
}

#[tokio::test]
async fn idle_and_malformed_requests_hold_nothing_up() {
    let (manager, addr, run) = serving();
    let mut idle = Vec::new();
    for _ in 0..MAX_CONNECTIONS + 10 {
        let mut stream = TcpStream::connect(addr).await.unwrap();
        stream.write_all(b"GET /healthz HT").await.unwrap();
        idle.push(stream);
    }
    let oversized = format!("GET /healthz HTTP/1.1\r\nx: {}", "x".repeat(100_000));
    for (request, status) in [
        (&b"\x16\x03\x01 no HTTP\r\n\r\n"[..], "400"),
        (oversized.as_bytes(), "431"),
        (b"POST /healthz HTTP/1.1\r\ncontent-length: 999999999999\r\n\r\n", "405"),
        (b"GET /%ff/../ HTTP/1.1\r\n\r\n", "404"),
        (b"GET /healthz HTTP/1.1\r\n\r\n", "200"),
    ] {
        let answer = exchange(addr, request).await;
        assert!(answer.starts_with(&format!("HTTP/1.1 {status}")), "{status}: {answer}");
    }
    // The newest is still open, so none of the above waited for a timeout; the oldest made room.
    let closed = |stream: &TcpStream| match stream.try_read(&mut [0]) {
        Err(error) => error.kind() != std::io::ErrorKind::WouldBlock,
        Ok(read) => read == 0,
    };
    assert!(closed(&idle[0]) && !closed(idle.last().unwrap()));

    manager.shut_down();
    run.await.unwrap().unwrap();
    assert!(matches!(idle.pop().unwrap().read(&mut [0]).await, Ok(0) | Err(_)));
}

#[tokio::test]
async fn a_silent_connection_is_closed_at_the_timeout() {
    let (_manager, addr, _run) = serving();
    let mut silent = TcpStream::connect(addr).await.unwrap();
    // Connections are accepted in order, so the silent one's timer is running after this.
    exchange(addr, b"GET /healthz HTTP/1.1\r\n\r\n").await;
    tokio::time::pause();
    sleep(CONNECTION_TIMEOUT + secs(1)).await;
    tokio::time::resume();
    let read = tokio::time::timeout(CONNECTION_TIMEOUT, silent.read(&mut [0])).await;
    assert_eq!(read.unwrap().unwrap(), 0);
}

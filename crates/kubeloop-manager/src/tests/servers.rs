use std::net::SocketAddr;

use http::StatusCode;
use kubeloop_serve::text;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::*;
use crate::probes::Probe;

pub(super) async fn page(manager: &Manager, path: &str) -> (u16, String) {
    let probe = if path.starts_with("/healthz") { Probe::Health } else { Probe::Ready };
    let response = manager.core.probes.page(probe, &path.parse().unwrap()).await;
    (response.status().as_u16(), String::from_utf8(response.into_body().into()).unwrap())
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
    ] {
        assert_eq!(page(&manager, path).await, (status, body.into()), "{path}");
    }
    manager.shut_down();
    assert_eq!(page(&manager, "/readyz/shutdown").await.0, 500);
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_serves_is_ready_whatever_its_watches_and_its_election_do() {
    let server = Server::default();
    server.0.lock().is_silent = true;
    let manager = server.manager().leader_election("a").warm_standby(true).build().unwrap();
    manager.add(stuck("shop")).unwrap();
    manager.serving_check("webhooks", async || Ok(())).unwrap();
    let _run = run_for(&manager, 100);
    sleep(secs(1)).await;
    let (status, verbose) = page(&manager, "/readyz?verbose").await;
    assert!(status == 200 && verbose.contains("[!]controller/shop failed"), "{verbose}");
    for alone in ["/readyz/controller/shop", "/readyz/election"] {
        assert_eq!(page(&manager, alone).await.0, 500);
    }
    manager.shut_down();
    assert_eq!(page(&manager, "/readyz").await.0, 500);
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

#[tokio::test(flavor = "multi_thread")]
async fn the_probes_and_routes_of_your_own_are_served_until_the_end() {
    let (manager, addr, run) = serving();
    let (routes, held) = (manager.probe_routes().unwrap(), manager.clone());
    let name = move |_| std::future::ready(text(StatusCode::OK, held.name().to_owned()));
    routes.get("/name", name.clone()).unwrap();
    routes.get("/readyz-too", name.clone()).unwrap();
    for taken in ["/healthz", "/readyz/", "/healthz/*", "/readyz/ping", "/readyz/controller/*"] {
        routes.get(taken, name.clone()).unwrap_err();
    }
    drop(name);
    for (request, status, end) in [
        ("GET /healthz", 200, "ok"),
        ("GET /readyz/ping/", 200, "ok"),
        ("HEAD /readyz", 200, "\r\n"),
        ("POST /healthz", 405, "GET, HEAD\n"),
        ("GET /metrics", 404, "not found\n"),
        ("GET /name", 200, "test"),
    ] {
        let answer = exchange(addr, format!("{request} HTTP/1.1\r\n\r\n").as_bytes()).await;
        assert!(
            answer.starts_with(&format!("HTTP/1.1 {status}")) && answer.ends_with(end),
            "{answer}"
        );
    }
    let mut idle = TcpStream::connect(addr).await.unwrap();
    manager.shut_down();
    run.await.unwrap().unwrap();
    assert!(matches!(idle.read(&mut [0]).await, Ok(0) | Err(_)));
    assert_eq!(Arc::strong_count(&manager.core), 1, "the route has let go of the manager");
}

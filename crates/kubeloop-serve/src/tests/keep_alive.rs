use std::num::NonZeroUsize;

use tokio::sync::mpsc;

use super::*;
use crate::{
    body::{BODY_TIMEOUT, MAX_BUFFERED_BYTES},
    connection::IDLE_TIMEOUT,
};

fn kept_alive(connections: usize) -> Listener {
    bound().keep_alive(NonZeroUsize::new(connections).unwrap())
}

/// What arrives next. A short answer comes in one piece.
async fn hear(stream: &mut TcpStream) -> String {
    let mut answer = [0; 1024];
    let length = stream.read(&mut answer).await.unwrap_or(0);
    String::from_utf8(answer[..length].to_vec()).unwrap()
}

async fn ask(stream: &mut TcpStream, request: &[u8]) -> String {
    stream.write_all(request).await.unwrap();
    hear(stream).await
}

async fn skip(time: Duration) {
    tokio::time::pause();
    tokio::time::sleep(time).await;
    tokio::time::resume();
}

/// Adds `POST /hang`, which holds its body. It says `true` when it begins, and `false` when dropped.
fn hanging(routes: &Routes, limit: usize) -> mpsc::UnboundedReceiver<bool> {
    struct Running(mpsc::UnboundedSender<bool>);
    impl Drop for Running {
        fn drop(&mut self) {
            _ = self.0.send(false);
        }
    }
    let (sender, events) = mpsc::unbounded_channel();
    let hang = move |arrival: Result<Request, Box<Response>>| {
        let sender = sender.clone();
        async move {
            let _request = match arrival {
                Ok(request) => request,
                Err(refusal) => return *refusal,
            };
            sender.send(true).unwrap();
            let _running = Running(sender);
            pending().await
        }
    };
    routes.add_limited(Method::POST, "/hang", limit, hang).unwrap();
    events
}

async fn post(addr: SocketAddr, announced: usize, sent: usize) -> TcpStream {
    let mut stream = TcpStream::connect(addr).await.unwrap();
    let head = format!("POST /hang HTTP/1.1\r\ncontent-length: {announced}\r\n\r\n");
    stream.write_all(head.as_bytes()).await.unwrap();
    stream.write_all(&vec![0; sent]).await.unwrap();
    stream
}

#[tokio::test]
async fn a_connection_lasts_until_it_has_been_idle_for_too_long() {
    let (addr, _server) = start(kept_alive(8), &routes());
    let mut stream = TcpStream::connect(addr).await.unwrap();
    for _ in 0..3 {
        assert!(ask(&mut stream, GET).await.ends_with("ok"));
        skip(IDLE_TIMEOUT * 3 / 4).await;
    }
    skip(IDLE_TIMEOUT / 2).await;
    assert_eq!(hear(&mut stream).await, "");
}

#[tokio::test]
async fn idle_connections_make_room_and_running_handlers_do_not() {
    let routes = routes();
    let mut events = hanging(&routes, 10);
    let (addr, _server) = start(kept_alive(2), &routes);
    let busy = post(addr, 0, 0).await;
    assert_eq!(events.recv().await, Some(true));
    let mut idle = TcpStream::connect(addr).await.unwrap();
    assert!(ask(&mut TcpStream::connect(addr).await.unwrap(), GET).await.ends_with("ok"));
    assert_eq!(hear(&mut idle).await, "");
    skip(IDLE_TIMEOUT * 2).await;
    assert!(events.is_empty());

    drop(busy);
    assert_eq!(events.recv().await, Some(false), "hanging up cancels the handler");
}

#[tokio::test]
async fn a_body_is_limited_in_size_in_time_and_together_with_the_others() {
    let (routes, limit) = (routes(), MAX_BUFFERED_BYTES / 2 + 1);
    let mut events = hanging(&routes, limit);
    let (addr, _server) = start(kept_alive(8), &routes);
    let mut slow = post(addr, 10, 0).await;
    assert!(hear(&mut post(addr, limit + 1, limit + 1).await).await.starts_with("HTTP/1.1 413"));

    let first = post(addr, limit, limit).await;
    assert_eq!(events.recv().await, Some(true));
    let refusal = hear(&mut post(addr, limit, limit).await).await;
    assert!(refusal.starts_with("HTTP/1.1 429") && refusal.contains("retry-after: 1"), "{refusal}");
    let rest = post(addr, limit - 2, limit - 2).await;
    assert_eq!(events.recv().await, Some(true));
    let small = post(addr, 10_000, 10_000).await;
    assert_eq!(events.recv().await, Some(true), "although the others have taken everything");
    for connection in [first, rest, small] {
        drop(connection);
        assert_eq!(events.recv().await, Some(false));
    }
    let _second = post(addr, limit, limit).await;
    assert_eq!(events.recv().await, Some(true));

    skip(BODY_TIMEOUT).await;
    assert!(hear(&mut slow).await.starts_with("HTTP/1.1 408"));
}

#[tokio::test]
async fn a_stop_closes_a_connection_between_its_requests() {
    let (server, stop) = (kept_alive(8), CancellationToken::new());
    let addr = server.addr();
    let server = tokio::spawn(server.serve(routes(), stop.clone().cancelled_owned()));
    let mut stream = TcpStream::connect(addr).await.unwrap();
    assert!(ask(&mut stream, GET).await.ends_with("ok"));
    stop.cancel();
    server.await.unwrap().unwrap();
    assert_eq!(hear(&mut stream).await, "");
}

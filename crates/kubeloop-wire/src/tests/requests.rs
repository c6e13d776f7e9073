use super::*;
use crate::{path, send};
use parking_lot::Mutex;
use std::{error::Error as _, sync::Arc};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpSocket},
};

fn default_client(address: std::net::SocketAddr) -> Client {
    kube_client::Config::new(format!("http://{address}").parse().unwrap()).try_into().unwrap()
}

#[tokio::test]
async fn a_default_client_does_not_repeat_a_request() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = default_client(listener.local_addr().unwrap());
    let server = async {
        for status in ["429 No\r\nretry-after: 3", "503 No", "504 No", "429 No", "200 OK"] {
            let mut stream = BufReader::new(listener.accept().await.unwrap().0);
            while stream.read_line(&mut String::new()).await.unwrap() > 2 {}
            let head =
                format!("HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: 0\r\n\r\n");
            stream.write_all(head.as_bytes()).await.unwrap();
        }
    };
    let requests = async {
        let error = send(&client, Request::default(), MINUTE).await.unwrap_err();
        assert_eq!((error.code(), error.retry_after()), (Some(429), Some(Duration::from_secs(3))));
        let query = Query::new(config_maps());
        let list = query.list(&client, ListOptions::default()).await;
        assert_eq!(list.unwrap_err().code(), Some(503));
        let watch = query.watch(&client, WatchStart::After("1".into()), MINUTE).await;
        assert_eq!(watch.unwrap_err().code(), Some(504));
        // The same client does repeat an ordinary request, so the above proves something.
        assert_eq!(client.send(Request::new(Body::empty())).await.unwrap().status(), 200);
    };
    tokio::join!(server, requests);
}

#[tokio::test]
async fn a_refused_connection_differs_from_a_broken_one() {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let client = default_client(socket.local_addr().unwrap());
    let error = send(&client, Request::default(), MINUTE).await.unwrap_err();
    assert!(error.is_connect() && !error.is_transport() && error.source().is_some());

    let listener = socket.listen(1).unwrap();
    let hang_up = async { drop(listener.accept().await) };
    let (outcome, ()) = tokio::join!(send(&client, Request::default(), MINUTE), hang_up);
    let error = outcome.unwrap_err();
    assert!(error.is_transport() && !error.is_connect());
}

#[tokio::test(start_paused = true)]
async fn silence_and_trickling_meet_their_deadlines() {
    let never = |_| std::future::pending::<io::Result<Reply>>();
    let silent = Client::new(tower::service_fn(never), "default");
    let query = Query::new(config_maps()).idle_timeout(Duration::from_secs(5));
    let start = tokio::time::Instant::now();
    assert!(query.list(&silent, ListOptions::default()).await.unwrap_err().is_timeout());
    assert_eq!(start.elapsed().as_secs(), 5);

    let trickle = futures::stream::repeat(()).then(|()| async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        Ok(Bytes::from_static(b" "))
    });
    let outcome = send(&answering(streamed(JSON, trickle)), Request::default(), MINUTE).await;
    assert!(outcome.unwrap_err().is_timeout());
    assert_eq!(start.elapsed().as_secs(), 65);
}

#[tokio::test]
async fn a_plain_text_refusal_becomes_one_line_with_advice() {
    let body = format!("denied\r\n\tby \x1b proxy\n{}", "x".repeat(100_000));
    let query = Query::new(config_maps()).namespace(Some("shop"));
    let message = list_with(&query, reply(403, &body)).await.unwrap_err().to_string();
    let start =
        "could not list configmaps in namespace shop: the server answered 403: denied by proxy x";
    assert!(message.starts_with(start), "{message}");
    assert!(message.contains(r#"verb "list" on the resource "configmaps""#));
    assert!(message.len() < 1500);
}

#[tokio::test]
async fn a_missing_resource_differs_from_a_missing_object() {
    let not_served = async |body| list(reply(404, body)).await.unwrap_err().is_not_served();
    assert!(not_served("404 page not found").await);
    assert!(not_served(r#"{"status":"Failure","code":404,"details":{}}"#).await);
    assert!(!not_served(r#"{"status":"Failure","code":404,"details":{"name":"a"}}"#).await);
}

#[test]
fn names_stay_data() {
    let path = |namespace, name, sub| path(&config_maps(), namespace, name, sub).ok();
    assert_eq!(path(None, None, None).unwrap(), "/api/v1/configmaps");
    assert_eq!(
        path(Some("n?"), Some("a#%é.b"), Some("status")).unwrap(),
        "/api/v1/namespaces/n%3F/configmaps/a%23%25%C3%A9.b/status"
    );
    for bad in ["", ".", "..", "a/status"].map(Some) {
        assert_eq!(path(bad, None, None), None);
        assert_eq!(path(Some("n"), bad, None), None);
        assert_eq!(path(Some("n"), Some("a"), bad), None);
    }
    assert_eq!(path(None, Some("a"), None), None);
    assert_eq!(path(Some("n"), None, Some("status")), None);
}

#[tokio::test]
async fn options_and_selectors_become_query_parameters() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let record = seen.clone();
    let client = scripted(move |request| {
        record.lock().push(request.uri().query().unwrap().to_owned());
        reply(200, "")
    });
    let query = Query::new(config_maps()).labels("a=b&watch=1");
    let first = ListOptions::default().not_older_than(&"7".into()).limit(2);
    query.list(&client, first.clone()).await.unwrap();
    query.list(&client, first.continue_from("t+")).await.unwrap();
    let start = WatchStart::streaming_list(None);
    query.labels("").watch(&client, start, Duration::ZERO).await.unwrap();
    assert_eq!(
        *seen.lock(),
        [
            "limit=2&resourceVersion=7&resourceVersionMatch=NotOlderThan&labelSelector=a%3Db%26watch%3D1",
            "limit=2&continue=t%2B&labelSelector=a%3Db%26watch%3D1",
            "watch=true&allowWatchBookmarks=true&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&timeoutSeconds=1",
        ]
    );
}

#[tokio::test]
async fn a_refused_patch_quotes_no_object_however_many_causes_it_has() {
    for count in [1, 50_000] {
        let quote = r#"Invalid value: "{\"data\":\"hunter2\"}": not base64"#;
        let causes = vec![serde_json::json!({"field": "patch", "message": quote}); count];
        let message = format!("patch: {quote}; ").repeat(count);
        let status = serde_json::json!({
            "status": "Failure", "message": message, "details": {"causes": causes},
        });
        let client = answering(reply(422, &status.to_string()));
        let error = send(&client, Request::default(), MINUTE).await.unwrap_err();
        assert!(!format!("{error} {error:?}").contains("hunter2"));
        assert!(count > 1 || error.to_string().contains("patch: Invalid value: not base64"));
    }
}

use super::*;

#[tokio::test(start_paused = true)]
async fn a_silent_server_meets_the_deadline() {
    let server = Server::default();
    let client = server.client().request_timeout(5 * SECOND).build().unwrap();
    (0..3).for_each(|_| server.answer_after(999 * SECOND, 200, Value::Null));
    let start = Instant::now();
    assert!(touch(&client, "a").await.unwrap_err().is_timeout());
    assert!(client.get::<ConfigMap>(&key("a")).await.unwrap_err().is_timeout());
    assert!(client.list::<ConfigMap>(&Selection::new()).await.unwrap_err().is_timeout());
    assert_eq!(start.elapsed(), 15 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn only_throttling_is_retried_and_only_within_the_deadline() {
    let server = Server::default();
    let client = server.client().request_timeout(5 * SECOND).build().unwrap();
    let busy = json!({ "status": "Failure", "details": { "retryAfterSeconds": 2 } });
    (0..4).for_each(|_| server.answer(429, busy.clone()));
    server.refuse(503, "ServiceUnavailable");
    let start = Instant::now();
    assert!(touch(&client, "a").await.unwrap_err().is_throttled());
    assert_eq!((server.take().len(), start.elapsed()), (3, 4 * SECOND));
    assert_eq!(touch(&client, "a").await.unwrap_err().code(), Some(503));
    assert_eq!(server.take().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_list_follows_pages_and_starts_again_if_a_token_expires() {
    let server = Server::default();
    let client = server.client().build().unwrap();
    let page = |name| json!({ "metadata": { "continue": name }, "items": [object(name, 1)] });
    let all = Selection::<ConfigMap>::new();
    server.answer(200, page("a"));
    server.answer(200, page("b"));
    assert_eq!(client.list(&all.clone().limit(2)).await.unwrap().len(), 2);
    assert!(server.take()[1].0.contains("continue=a"));

    server.answer(200, page("a"));
    server.refuse(410, "Expired");
    server.answer_list(2, &[object("b", 1), object("a", 1), object("c", 2)]);
    let listed = client.list(&all).await.unwrap();
    let keys = Vec::from_iter(listed.iter().map(|it| ObjectKey::of(&**it)));
    assert_eq!(keys, ["a", "b", "c"].map(key));
    assert_eq!(server.take()[2].0, "GET /api/v1/configmaps");
}

#[tokio::test(start_paused = true)]
async fn endless_conflicts_are_returned_after_five_tries() {
    let server = Server::default();
    let client = server.client().build().unwrap();
    for version in 2..9 {
        server.refuse(409, "Conflict");
        server.answer(200, object("a", version));
    }
    let stale = Arc::new(serde_json::from_value::<ConfigMap>(object("a", 1)).unwrap());
    let outcome = client.modify(&stale, |it| it.immutable = Some(true)).await;
    assert!(outcome.unwrap_err().is_conflict());
    let log = server.take();
    let last = json!({ "immutable": true, "metadata": { "resourceVersion": "5" } });
    assert_eq!((log.len(), &log[8].1), (9, &last));
}

#[tokio::test]
async fn a_setting_that_cannot_work_is_named() {
    let server = Server::default();
    for (builder, named) in [
        (server.client().request_timeout(Duration::ZERO), "request_timeout"),
        (server.client().request_timeout(Duration::MAX), "request_timeout"),
        (server.client().cache_wait(Duration::MAX), "cache_wait"),
        (server.client().namespace("a/b"), "a/b"),
        (Client::builder("", server.kube()), "field manager"),
    ] {
        let error = builder.build().unwrap_err().to_string();
        assert!(error.contains(named), "{error}");
    }
}

use super::*;
use crate::ledger::CAPACITY;

const NOW: Duration = Duration::ZERO;
const HALF: Duration = Duration::from_millis(500);

/// The version that a get returns, and how long it took. Asking the server unscripted fails.
async fn read(client: &Client, name: &str) -> (Option<String>, Duration) {
    let start = Instant::now();
    let found = client.get::<ConfigMap>(&key(name)).await.unwrap();
    (found.and_then(|it| it.metadata.resource_version.clone()), start.elapsed())
}

fn at(version: &str, wait: Duration) -> (Option<String>, Duration) {
    (Some(version.into()), wait)
}

async fn emit_after(server: &Server, delay: Duration, change: &str, object: Value) {
    sleep(delay).await;
    server.emit(change, object);
}

fn deleted(uid: &str) -> Value {
    json!({ "apiVersion": "v1", "kind": "Status", "status": "Success", "details": { "uid": uid } })
}

#[tokio::test(start_paused = true)]
async fn a_get_waits_for_its_own_key_and_a_list_for_any() {
    let server = Server::default();
    let (client, _informer) = server.watched(server.client()).await;
    server.answer(200, object("b", 11));
    touch(&client, "b").await.unwrap();
    assert_eq!(read(&client, "a").await, at("10", NOW));

    let all = Selection::<ConfigMap>::new();
    let event = emit_after(&server, HALF, "ADDED", object("b", 11));
    let (got, listed, ()) = tokio::join!(read(&client, "b"), client.list(&all), event);
    assert_eq!((got, listed.unwrap().len()), (at("11", HALF), 2));
}

#[tokio::test(start_paused = true)]
async fn a_stalled_watch_delays_one_read_and_then_the_server_answers() {
    let server = Server::default();
    let (client, _informer) = server.watched(server.client()).await;
    (0..3).for_each(|_| server.answer(200, object("a", 11)));
    touch(&client, "a").await.unwrap();
    assert_eq!(read(&client, "a").await, at("11", SECOND));
    sleep(200 * SECOND).await;
    assert_eq!(read(&client, "a").await, at("11", NOW));
}

#[tokio::test(start_paused = true)]
async fn a_read_waits_for_a_write_in_flight_whose_event_may_come_first() {
    let server = Server::default();
    let (client, _informer) = server.watched(server.client()).await;
    server.answer_after(HALF, 200, object("a", 11));
    let reader = async {
        sleep(HALF / 5).await;
        tokio::join!(read(&client, "a"), emit_after(&server, HALF / 5, "MODIFIED", object("a", 11)))
    };
    let (written, (got, ())) = tokio::join!(touch(&client, "a"), reader);
    written.unwrap();
    assert_eq!(got, at("11", HALF / 5 * 4));
}

#[tokio::test(start_paused = true)]
async fn a_deletion_waits_for_the_uid_to_go_and_not_the_name() {
    let server = Server::default();
    let (client, _informer) = server.watched(server.client()).await;
    server.answer(200, deleted("a"));
    assert_eq!(client.delete::<ConfigMap>(&key("a")).await.unwrap(), Deleted::Now);
    let mut successor = object("a", 12);
    successor["metadata"]["uid"] = "another".into();
    let (got, ()) = tokio::join!(read(&client, "a"), emit_after(&server, HALF, "ADDED", successor));
    assert_eq!(got, at("12", HALF));
}

#[tokio::test(start_paused = true)]
async fn an_object_created_and_deleted_never_shows_as_the_watch_catches_up() {
    let server = Server::default();
    let (client, _informer) = server.watched(server.client()).await;
    server.answer(200, object("b", 11));
    server.answer(200, deleted("b"));
    touch(&client, "b").await.unwrap();
    client.delete::<ConfigMap>(&key("b")).await.unwrap();
    let events = async {
        emit_after(&server, HALF / 2, "ADDED", object("b", 11)).await;
        emit_after(&server, HALF / 2, "DELETED", object("b", 12)).await;
    };
    assert_eq!(tokio::join!(read(&client, "b"), events).0, (None, HALF));
}

#[tokio::test(start_paused = true)]
async fn a_deletion_also_hides_the_earlier_object_that_the_cache_still_has() {
    let server = Server::default();
    let (client, _informer) = server.watched(server.client()).await;
    server.answer(200, deleted("successor"));
    assert_eq!(client.delete::<ConfigMap>(&key("a")).await.unwrap(), Deleted::Now);
    let event = emit_after(&server, HALF, "DELETED", object("a", 11));
    assert_eq!(tokio::join!(read(&client, "a"), event).0, (None, HALF));
}

#[tokio::test(start_paused = true)]
async fn a_stalled_watch_cannot_bring_back_a_deleted_object_that_it_never_had() {
    let server = Server::default();
    let (client, _informer) = server.watched(server.client()).await;
    server.answer(200, deleted("b"));
    client.delete::<ConfigMap>(&key("b")).await.unwrap();
    sleep(200 * SECOND).await;
    assert_eq!(read(&client, "b").await, (None, NOW));

    server.emit("ADDED", object("b", 11));
    sleep(HALF).await;
    server.refuse(404, "NotFound");
    assert_eq!(read(&client, "b").await, (None, NOW));
    server.emit("DELETED", object("b", 12));
    sleep(20 * SECOND).await;
    assert_eq!(client.shared.ledger.len(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_stalled_watch_cannot_bring_back_a_version_from_inside_its_selector() {
    let server = Server::default();
    let scope = Scope::new().labels("!retired".parse().unwrap());
    let (client, informer) = server.watched_in(scope, server.client()).await;
    let mut retired = object("b", 12);
    retired["metadata"]["labels"] = json!({ "retired": "yes" });
    server.answer(200, retired.clone());
    touch(&client, "b").await.unwrap();
    sleep(200 * SECOND).await;
    assert_eq!(client.get_from(&informer, &key("b")).await.unwrap(), None);

    server.emit("ADDED", object("b", 11));
    sleep(HALF).await;
    server.answer(200, retired);
    assert_eq!(read(&client, "b").await, at("12", NOW));
    server.emit("DELETED", object("b", 12));
    sleep(20 * SECOND).await;
    assert_eq!(client.shared.ledger.len(), 0);
}

#[tokio::test(start_paused = true)]
async fn refused_dry_and_unordered_writes_cause_no_wait() {
    let server = Server::default();
    let (client, _informer) = server.watched(server.client()).await;
    server.refuse(409, "Conflict");
    assert!(touch(&client, "a").await.unwrap_err().is_conflict());
    server.answer(200, deleted("a"));
    client.dry_run().delete::<ConfigMap>(&key("a")).await.unwrap();
    server.answer(200, object("a", "not-a-number"));
    touch(&client, "a").await.unwrap();
    assert_eq!(read(&client, "a").await, at("10", NOW));
}

#[tokio::test(start_paused = true)]
async fn a_write_that_a_field_selector_may_hide_is_confirmed_by_a_bookmark() {
    let server = Server::default();
    let scope = Scope::new().fields("metadata.name=a".parse().unwrap());
    let (client, informer) = server.watched_in(scope, server.client()).await;
    server.answer(200, object("b", 11));
    touch(&client, "b").await.unwrap();

    let start = Instant::now();
    server.answer_list(11, &[]);
    assert_eq!(client.get_from(&informer, &key("b")).await.unwrap(), None);
    assert_eq!((server.take().len(), start.elapsed()), (2, NOW));
    server.emit("BOOKMARK", object("", 11));
    sleep(HALF).await;
    assert_eq!(client.get_from(&informer, &key("b")).await.unwrap(), None);
    assert!(server.take().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_write_that_met_a_server_error_may_have_been_made() {
    let server = Server::default();
    let (client, _informer) = server.watched(server.client()).await;
    server.refuse(504, "Timeout");
    assert!(touch(&client, "a").await.unwrap_err().is_timeout());
    server.answer(200, object("a", 11));
    assert_eq!(read(&client, "a").await, at("11", NOW));
}

#[tokio::test(start_paused = true)]
async fn waiting_can_be_turned_off() {
    let server = Server::default();
    let (client, _informer) = server.watched(server.client().read_your_writes(false)).await;
    server.answer(200, object("a", 11));
    touch(&client, "a").await.unwrap();
    assert_eq!(read(&client, "a").await, at("10", NOW));
}

#[tokio::test(start_paused = true)]
async fn a_write_that_the_server_has_lost_is_no_longer_awaited() {
    let server = Server::default();
    let (client, _informer) = server.watched(server.client()).await;
    for name in ["a", "b"] {
        server.answer(200, object(name, 900));
        touch(&client, name).await.unwrap();
    }
    server.answer(200, object("a", 10));
    assert_eq!(read(&client, "a").await, at("10", SECOND));
    assert_eq!(read(&client, "a").await, at("10", NOW));
    server.answer_list(10, &[object("a", 10)]);
    client.list::<ConfigMap>(&Selection::new()).await.unwrap();
    assert_eq!(read(&client, "b").await, (None, NOW));
}

#[tokio::test(start_paused = true)]
async fn crossed_answers_leave_the_newer_version_awaited() {
    let server = Server::default();
    let (client, _informer) = server.watched(server.client()).await;
    server.answer_after(HALF, 200, object("a", 11));
    server.answer(200, object("a", 12));
    let later = async {
        sleep(HALF / 2).await;
        touch(&client, "a").await
    };
    tokio::try_join!(touch(&client, "a"), later).unwrap();
    server.emit("MODIFIED", object("a", 11));
    let event = emit_after(&server, HALF, "MODIFIED", object("a", 12));
    assert_eq!(tokio::join!(read(&client, "a"), event).0, at("12", HALF));
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_write_sends_reads_to_the_server_for_a_while() {
    let server = Server::default();
    let (client, _informer) = server.watched(server.client()).await;
    server.answer_after(9 * SECOND, 200, object("a", 11));
    tokio::time::timeout(SECOND, touch(&client, "a")).await.unwrap_err();
    sleep(69 * SECOND).await;
    server.answer(200, object("a", 11));
    assert_eq!(read(&client, "a").await, at("11", NOW));
    sleep(SECOND).await;
    assert_eq!(read(&client, "a").await, at("10", NOW));
}

#[tokio::test(start_paused = true)]
async fn bookkeeping_is_bounded_and_forgetting_never_gives_a_stale_read() {
    let server = Server::default();
    let (client, _informer) = server.watched(server.client()).await;
    let last = CAPACITY + 20;
    for version in 11..=last {
        server.answer(200, object(&format!("n{version}"), version));
        touch(&client, &format!("n{version}")).await.unwrap();
    }
    assert_eq!(client.shared.ledger.len(), CAPACITY);
    server.answer(200, object("n11", 11));
    assert_eq!(read(&client, "n11").await, at("11", NOW));

    server.emit("MODIFIED", object("a", last + 1));
    sleep(70 * SECOND).await;
    assert_eq!(client.shared.ledger.len(), 0);
    assert_eq!(read(&client, "n11").await, (None, NOW));
}

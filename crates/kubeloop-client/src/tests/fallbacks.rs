//! What a read costs when the cache cannot answer all of it.

use futures::future::join_all;
use kube_core::PartialObjectMeta;
use kubeloop_informer::Settings;
use kubeloop_store::Index;

use super::*;

const HALF: Duration = Duration::from_millis(500);

/// A client whose cache holds `count` objects, `n0000` and so on.
async fn holding(server: &Server, count: usize) -> (Client, Informer<ConfigMap>) {
    let objects = Vec::from_iter((0..count).map(|number| object(&format!("n{number:04}"), 10)));
    server.holding(&objects, Scope::new(), Settings::default(), server.client()).await
}

async fn selective(server: &Server) -> (Client, Informer<ConfigMap>) {
    server.watched_in(Scope::new().labels("!retired".parse().unwrap()), server.client()).await
}

fn named(name: &str) -> Selection<ConfigMap> {
    let names = Index::new("name", |it: &ConfigMap| Vec::from_iter(it.metadata.name.clone()));
    Selection::new().index(&names, name.to_owned())
}

/// Each as `name@version`.
async fn list(client: &Client, selection: Selection<ConfigMap>) -> Vec<String> {
    let describe = |it: &Arc<ConfigMap>| {
        let (name, version) = (it.metadata.name.as_ref(), it.metadata.resource_version.as_ref());
        format!("{}@{}", name.unwrap(), version.unwrap())
    };
    client.list(&selection).await.unwrap().iter().map(describe).collect()
}

/// For each read since the last call, the name that it asked about, or `*`.
fn asked(server: &Server) -> Vec<String> {
    let name = |line: &str| match line.split_once("metadata.name%3D") {
        Some((_, rest)) => rest.split('&').next().unwrap().to_owned(),
        None => "*".to_owned(),
    };
    server.take().iter().filter(|it| it.0.starts_with("GET")).map(|it| name(&it.0)).collect()
}

async fn fail_to_touch(server: &Server, client: &Client, name: &str) {
    server.refuse(500, "InternalError");
    touch(client, name).await.unwrap_err();
}

fn lists_at(version: u64, items: &[Value]) -> Value {
    json!({ "metadata": { "resourceVersion": version.to_string() }, "items": items })
}

#[tokio::test(start_paused = true)]
async fn after_an_unknown_outcome_a_list_asks_only_about_that_key() {
    let server = Server::default();
    let (client, _informer) = holding(&server, 20).await;
    fail_to_touch(&server, &client, "n0001").await;
    let first = |limit| list(&client, Selection::new().limit(limit));

    server.answer_list(11, &[object("n0001", 11)]);
    assert_eq!(first(3).await, ["n0000@10", "n0001@11", "n0002@10"]);
    server.answer_list(12, &[]);
    assert_eq!(first(3).await, ["n0000@10", "n0002@10", "n0003@10"]);
    server.answer_list(13, &[object("n0001", 13)]);
    assert_eq!(list(&client, named("n0007")).await, ["n0007@10"]);
    assert_eq!(asked(&server), ["n0001"; 3]);

    assert!(list(&client, Selection::new().namespace("other")).await.is_empty());
    sleep(70 * SECOND).await;
    assert_eq!((first(99).await.len(), asked(&server).len()), (20, 0));
}

#[tokio::test(start_paused = true)]
async fn after_a_lost_create_by_generate_name_it_asks_for_the_labels() {
    let server = Server::default();
    let (client, _informer) = holding(&server, 2).await;
    let lose = async |labels: Value| {
        let metadata = json!({ "namespace": "ns", "generateName": "n", "labels": labels });
        let new: ConfigMap = serde_json::from_value(json!({ "metadata": metadata })).unwrap();
        server.refuse(500, "InternalError");
        client.create(&new).await.unwrap_err();
        server.take();
    };
    lose(json!({ "owner": "o7", "not valid": "a,b" })).await;
    server.answer_list(12, &[object("n0001", 11), object("new", 12)]);
    let selection = Selection::new().labels("!retired".parse().unwrap());
    assert_eq!(list(&client, selection).await, ["n0000@10", "n0001@11", "new@12"]);
    let (line, _) = server.take().remove(0);
    let selector = line.split(['?', '&']).find_map(|it| it.strip_prefix("labelSelector="));
    assert_eq!(selector, Some("%21retired%2Cowner%3Do7"), "{line}");

    lose(json!({})).await;
    server.answer_list(13, &[object("other", 13)]);
    assert_eq!(list(&client, Selection::new()).await, ["other@13"]);
    assert!(client.get::<ConfigMap>(&key("n0000")).await.unwrap().is_some());
    assert_eq!(asked(&server), ["*"]);
}

#[tokio::test(start_paused = true)]
async fn a_slow_write_and_a_stalled_watch_cost_a_list_one_key_each() {
    let server = Server::default();
    let (client, _informer) = holding(&server, 3).await;
    server.answer_after(5 * SECOND, 200, object("n0001", 11));
    let reader = async {
        sleep(HALF).await;
        server.answer_list(10, &[object("n0001", 10)]);
        list(&client, Selection::new()).await
    };
    assert_eq!(tokio::join!(touch(&client, "n0001"), reader).1.len(), 3);
    assert_eq!(asked(&server), ["n0001"]);

    server.answer(
        200,
        json!({ "apiVersion": "v1", "kind": "Status", "details": { "uid": "n0000" } }),
    );
    client.delete::<ConfigMap>(&key("n0000")).await.unwrap();
    (0..2).for_each(|_| server.answer_list(12, &[object("n0001", 11)]));
    assert_eq!(list(&client, Selection::new().limit(2)).await, ["n0001@11", "n0002@10"]);
    assert_eq!(asked(&server), ["n0000", "n0001"]);
}

#[tokio::test(start_paused = true)]
async fn a_list_waits_for_a_deletion_only_if_it_finds_the_object() {
    let server = Server::default();
    let (client, _informer) = holding(&server, 2).await;
    server.answer(
        200,
        json!({ "apiVersion": "v1", "kind": "Status", "details": { "uid": "n0000" } }),
    );
    client.delete::<ConfigMap>(&key("n0000")).await.unwrap();
    let start = Instant::now();
    assert_eq!((list(&client, named("n0001")).await.len(), start.elapsed()), (1, Duration::ZERO));
    let event = async {
        sleep(HALF).await;
        server.emit("DELETED", object("n0000", 11));
    };
    assert_eq!(tokio::join!(list(&client, Selection::new()), event).0, ["n0001@10"]);
    assert_eq!((start.elapsed(), asked(&server).len()), (HALF, 0));
}

#[tokio::test(start_paused = true)]
async fn an_unknown_outcome_keeps_its_key_while_other_writes_fill_the_ledger() {
    let server = Server::default();
    let (client, informer) = holding(&server, 2).await;
    fail_to_touch(&server, &client, "n0001").await;
    for number in 0..crate::ledger::CAPACITY + 10 {
        let write =
            client.shared.ledger.begin(informer.gvk(), Some(&key(&number.to_string())), vec![]);
        write.end(crate::ledger::Effect::Reached("10".into()));
    }
    assert!(client.get::<ConfigMap>(&key("n0000")).await.unwrap().is_some());
    server.answer_list(11, &[object("n0001", 11)]);
    assert_eq!(list(&client, Selection::new()).await, ["n0000@10", "n0001@11"]);
    assert_eq!(asked(&server), ["n0001"]);
}

#[tokio::test(start_paused = true)]
async fn many_uncertain_keys_make_one_list() {
    let server = Server::default();
    let (client, _informer) = holding(&server, 20).await;
    for number in 0..9 {
        fail_to_touch(&server, &client, &format!("n{number:04}")).await;
    }
    server.answer_list(11, &[object("n0001", 11)]);
    assert_eq!(list(&client, Selection::new()).await, ["n0001@11"]);
    assert_eq!(asked(&server), ["*"]);
}

#[tokio::test(start_paused = true)]
async fn lists_share_a_request_but_never_one_that_was_sent_before_they_began() {
    let server = Server::default();
    let (client, _informer) = selective(&server).await;
    server.answer_after(HALF, 200, lists_at(10, &[object("a", 10)]));
    server.answer_list(12, &[object("a", 11), object("b", 12)]);
    let later = async {
        sleep(HALF / 2).await;
        join_all((0..20).map(|number| list(&client, named(["a", "b"][number % 2])))).await
    };
    let (first, later) = tokio::join!(list(&client, named("a")), later);
    assert_eq!(first, ["a@10"]);
    assert_eq!(later.concat(), ["a@11", "b@12"].repeat(10));
    assert_eq!(asked(&server), ["*"; 2]);
    assert!(client.shared.batches.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_shared_request_outlasts_a_cancelled_read_and_overtakes_a_slow_one() {
    let server = Server::default();
    let (client, _informer) = selective(&server).await;
    (0..2).for_each(|_| server.answer_after(50 * SECOND, 200, object("b", 11)));
    server.answer(200, object("b", 12));
    let (mut reads, start) = (Vec::new(), Instant::now());
    for _ in 0..4 {
        let client = client.clone();
        reads.push(tokio::spawn(async move { client.get::<ConfigMap>(&key("b")).await }));
        sleep(SECOND / 10).await;
    }
    // By now the second read is asking for the last three.
    sleep(2 * SECOND).await;
    reads[1].abort();
    for read in reads.split_off(2) {
        let found = read.await.unwrap().unwrap().unwrap();
        assert_eq!(found.metadata.resource_version.as_deref(), Some("12"));
    }
    assert!(start.elapsed() < 4 * SECOND && server.take().len() == 3);
    join_all(reads).await;
    assert!(client.shared.batches.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_list_of_many_slow_pages_stays_shared_past_one_deadline() {
    let server = Server::default();
    let (client, _informer) = selective(&server).await;
    // For the first read, and then for those that came too late for its request.
    server.answer_after(HALF, 200, json!({ "metadata": {}, "items": [] }));
    for (name, token) in [("b", "1"), ("c", "2"), ("d", "3"), ("a", "")] {
        let metadata = json!({ "resourceVersion": "11", "continue": token });
        let page = json!({ "metadata": metadata, "items": [object(name, 11)] });
        server.answer_after(50 * SECOND, 200, page);
    }
    let lists = join_all((0..20).map(|_| list(&client, named("a")))).await;
    assert_eq!(lists.concat(), ["a@11"; 19]);
    assert_eq!(server.take().len(), 1 + 4);
}

#[tokio::test(start_paused = true)]
async fn a_read_that_is_no_longer_polled_holds_up_the_others_for_one_deadline() {
    let server = Server::default();
    let (client, _informer) = selective(&server).await;
    (11..14).for_each(|version| server.answer_after(HALF, 200, object("b", version)));
    let (key, start) = (key("b"), Instant::now());
    let [mut first, mut second, mut third] =
        [(); 3].map(|()| Box::pin(client.get::<ConfigMap>(&key)));
    for read in [&mut first, &mut second, &mut third] {
        assert!(futures::poll!(read).is_pending());
    }
    first.await.unwrap();
    // It begins to ask for both, and is then left alone.
    tokio::time::timeout(HALF / 2, &mut second).await.unwrap_err();
    let found = tokio::time::timeout(100 * SECOND, third).await.unwrap().unwrap().unwrap();
    assert_eq!(found.metadata.resource_version.as_deref(), Some("13"));
    assert!(start.elapsed() > 60 * SECOND);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn no_shared_answer_is_older_than_its_read_on_any_thread() {
    use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
    let state = Arc::new((crate::batches::Batches::new(600 * SECOND), AtomicU64::new(0)));
    let reads = Vec::from_iter((0..4000).map(|number: u64| {
        let state = state.clone();
        tokio::spawn(async move {
            let (batches, clock) = &*state;
            let began = clock.fetch_add(1, SeqCst);
            let ask = |all: Vec<Arc<u64>>| async move {
                let sent = clock.load(SeqCst);
                tokio::task::yield_now().await;
                Ok(all.iter().map(|question| (**question, sent)).collect())
            };
            let (question, sent) = batches.share("list".into(), number, ask).await.unwrap();
            question == number && sent > began
        })
    }));
    reads.iter().step_by(5).for_each(tokio::task::JoinHandle::abort);
    let is_right =
        |read: Result<bool, tokio::task::JoinError>| read.unwrap_or_else(|it| it.is_cancelled());
    assert!(join_all(reads).await.into_iter().all(is_right));
    assert!(state.0.is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_informer_that_is_an_event_behind_is_waited_for_and_a_stalled_one_once() {
    let server = Server::default();
    let (client, _informer) = server.watched(server.client()).await;
    server.answer_list(10, &[object("a", 10)]);
    let cache = client.cache.clone().unwrap();
    let _slim = cache.informer(&KindOf::<PartialObjectMeta<ConfigMap>>::new()).await.unwrap();
    sleep(SECOND).await;
    server.take();
    let tell_the_other = async |version| {
        server.emit_to(1, "MODIFIED", object("a", version));
        sleep(HALF).await;
        Instant::now()
    };

    let (start, key) = (tell_the_other(11).await, key("a"));
    let event = async {
        sleep(HALF).await;
        server.emit_to(0, "MODIFIED", object("a", 11));
    };
    let (listed, got, ()) =
        tokio::join!(list(&client, named("a")), client.get::<ConfigMap>(&key), event);
    assert_eq!(listed, ["a@11"]);
    assert_eq!(got.unwrap().unwrap().metadata.resource_version.as_deref(), Some("11"));
    assert_eq!((start.elapsed(), asked(&server).len()), (HALF, 0));

    let start = tell_the_other(12).await;
    for _ in 0..3 {
        server.answer_list(12, &[object("a", 12)]);
        assert_eq!(list(&client, named("a")).await, ["a@12"]);
    }
    assert_eq!(start.elapsed(), SECOND);
}

#[tokio::test(start_paused = true)]
async fn a_watch_of_everything_is_waited_for_when_a_narrower_one_is_ahead() {
    use kubeloop_cache::{Intent, Request, Variant};
    let server = Server::default();
    let (client, _informer) = server.watched(server.client()).await;
    server.answer_list(10, &[object("a", 10)]);
    let scope = Scope::new().labels("!retired".parse().unwrap());
    let variant = Arc::new(Variant { name: "narrow".into(), scope });
    let request = Request::new(&KindOf::<ConfigMap>::new(), Intent::Watch).with_variant(variant);
    let _narrow = client.cache.clone().unwrap().acquire(request).await.unwrap();
    sleep(SECOND).await;
    server.take();
    server.emit_to(1, "MODIFIED", object("a", 11));
    sleep(HALF).await;
    let event = async {
        sleep(HALF).await;
        server.emit_to(0, "MODIFIED", object("a", 11));
    };
    assert_eq!(tokio::join!(list(&client, named("a")), event).0, ["a@11"]);
    assert!(server.take().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_write_that_was_held_back_to_its_deadline_leaves_no_key_uncertain() {
    let server = Server::default();
    let kube = server.kube();
    let holding_back = tower::service_fn(move |request: http::Request<_>| {
        let kube = kube.clone();
        async move {
            if let Some(unsent) = request.extensions().get::<Unsent>().cloned() {
                unsent.set(true);
                std::future::pending::<()>().await;
            }
            kube.send(request).await
        }
    });
    let builder = Client::builder("test", kube_client::Client::new(holding_back, "ns"));
    let (client, _informer) = server.watched(builder).await;
    assert!(touch(&client, "a").await.unwrap_err().is_timeout());
    assert_eq!(list(&client, Selection::new()).await, ["a@10"]);
}

#[tokio::test(start_paused = true)]
async fn each_read_from_the_server_is_counted_and_each_reason_is_logged_once() {
    struct Log(Arc<parking_lot::Mutex<Vec<u8>>>);
    impl std::io::Write for Log {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0.lock().write(bytes)
        }
        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    let log = Arc::<parking_lot::Mutex<Vec<u8>>>::default();
    let sink = log.clone();
    let subscriber = tracing_subscriber::fmt().with_writer(move || Log(sink.clone())).finish();
    // With one subscriber, another test's thread could mark an event as never wanted.
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());
    let _logging = tracing::subscriber::set_default(subscriber);
    let recorder = metrics_exporter_prometheus::PrometheusBuilder::new().build_recorder();
    let _counting = metrics::set_default_local_recorder(&recorder);

    let server = Server::default();
    let (client, _informer) = selective(&server).await;
    for client in [&client, &client, &client.live()] {
        server.answer_list(10, &[]);
        list(client, Selection::new()).await;
    }
    list(&client, Selection::new().labels("!retired".parse().unwrap())).await;

    let log = String::from_utf8(log.lock().clone()).unwrap();
    let lines = Vec::from_iter(log.lines().filter(|line| line.contains("asks the server")));
    assert!(matches!(lines[..], [line] if line.contains("repeat its selector")), "{log}");
    let page = recorder.handle().render();
    for (reason, count) in [("selector", 2), ("live", 1)] {
        let series = format!(r#"{{kind="v1 ConfigMap",verb="list",reason="{reason}"}} {count}"#);
        assert_eq!(page.contains(&series), cfg!(feature = "metrics"), "{page}");
    }
}

use super::*;

fn setup() -> (Server, Recorder, ConfigMap) {
    let server = Server::default();
    let recorder = Recorder::new("test", server.kube());
    (server, recorder, serde_json::from_value(object("a", 1)).unwrap())
}

/// The requests after `wait`, each as its method and count.
async fn sent(server: &Server, wait: Duration) -> Vec<String> {
    sleep(wait).await;
    let describe = |(line, body): (String, Value)| {
        let count = body["series"]["count"].as_u64().unwrap_or(1);
        format!("{} {count}", line.split(' ').next().unwrap())
    };
    server.take().into_iter().map(describe).collect()
}

#[tokio::test(start_paused = true)]
async fn repeats_are_counted_and_written_once_a_minute() {
    let (server, recorder, object) = setup();
    (0..4).for_each(|_| server.answer(200, Value::Null));
    let mut log = Vec::new();
    for _ in 0..30 {
        recorder.warning(&object, "Failed", "again");
        log.extend(sent(&server, SECOND).await);
    }
    assert_eq!(log, ["POST 1", "PATCH 2"]);
    assert_eq!(sent(&server, 32 * SECOND).await, ["PATCH 30"]);

    assert!(sent(&server, 360 * SECOND).await.is_empty());
    recorder.warning(&object, "Failed", "again");
    assert_eq!(sent(&server, SECOND).await, ["POST 1"]);
}

#[tokio::test(start_paused = true)]
async fn ever_changing_notes_make_at_most_ten_events() {
    let (server, recorder, object) = setup();
    (0..10).for_each(|_| server.answer(200, Value::Null));
    (0..100).for_each(|n| recorder.warning(&object, "Failed", format!("attempt {n}")));
    let log = sent(&server, SECOND).await;
    assert_eq!((log.len(), log[9].as_str()), (10, "POST 91"));
}

#[tokio::test(start_paused = true)]
async fn an_expired_event_is_created_again_and_a_duplicate_is_patched() {
    let (server, recorder, object) = setup();
    server.answer(200, Value::Null);
    server.refuse(404, "NotFound");
    server.refuse(409, "AlreadyExists");
    server.answer(200, Value::Null);
    for _ in 0..2 {
        recorder.normal(&object, "Done", "");
        recorder.flush().await;
    }
    assert_eq!(sent(&server, 99 * SECOND).await, ["POST 1", "PATCH 2", "POST 2", "PATCH 2"]);
}

#[tokio::test(start_paused = true)]
async fn a_failure_is_tried_twelve_times_and_a_refusal_once() {
    let (server, recorder, object) = setup();
    recorder.normal(&object, "First", "");
    assert_eq!(sent(&server, 999 * SECOND).await.len(), 12);
    server.refuse(403, "Forbidden");
    recorder.normal(&object, "Second", "");
    assert_eq!(sent(&server, 999 * SECOND).await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_flood_is_cut_off_and_stopping_leaves_no_task() {
    let (server, recorder, object) = setup();
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let before = tasks();
    (0..2100).for_each(|_| server.answer(200, Value::Null));
    (0..2100).for_each(|n| recorder.normal(&object, &format!("Reason{n}"), ""));
    recorder.stop().await;
    assert_eq!(server.take().len(), 2048);
    sleep(SECOND).await;
    assert_eq!(tasks(), before);
}

use super::*;
use crate::{DecodeError, MAX_DEPTH, MAX_OBJECT_BYTES, WatchEvent};
use serde::Deserialize;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use tokio::time::{Instant, timeout};

const LIST: &str = r#" { "items" : [
    {"data": {"a": "}\"]\\", "managedFields": "kept"}, "n": -1.5e3, "metadata": {
        "managedFields": [{"fieldsV1": {"k:{\"a\":1}": {}}}], "name": "a", "namespace": "ns",
        "uid": "u", "resourceVersion": "7", "labels": {"x": "\u0031"},
        "ownerReferences": [{"uid": "first"}, {"uid": "boss", "controller": true}]}},
    {"kind": "PartialObjectMetadata", "apiVersion": "meta.k8s.io/v1",
     "metadata": {"name": "b", "ownerReferences": [{"uid": "first"}, {"uid": "second"}]}}
], "metadata": {"continue": "next", "resourceVersion": "9"}}"#;

const ADDED: &str = r#"{"type":"ADDED","object":{"metadata":{"name":"a"}}}"#;

#[tokio::test]
async fn a_list_reads_the_same_in_chunks_of_any_size() {
    for size in [1, 2, 3, 7, 64, 4096] {
        let client = answering(chunked(JSON, LIST.as_bytes(), size));
        let query = Query::new(config_maps());
        let mut list = query.list(&client, ListOptions::default()).await.unwrap();

        let a = list.next().await.unwrap().unwrap();
        assert_eq!(a.summary().key().to_string(), "ns/a");
        assert_eq!((a.summary().uid(), a.summary().labels().get("x")), ("u", Some("1")));
        assert_eq!(a.owner_uid(), Some("boss"));
        let value: Value = a.decode().unwrap();
        assert_eq!(value["data"], json!({"a": "}\"]\\", "managedFields": "kept"}));
        assert_eq!((&value["kind"], &value["n"]), (&json!("ConfigMap"), &json!(-1500.0)));
        assert_eq!(value["metadata"].get("managedFields"), None);

        let b = list.next().await.unwrap().unwrap();
        assert_eq!(b.owner_uid(), Some("first"));
        let value: Value = b.decode().unwrap();
        assert_eq!((&value["apiVersion"], &value["kind"]), (&json!("v1"), &json!("ConfigMap")));

        assert_eq!(list.resource_version(), None);
        assert!(list.next().await.unwrap().is_none());
        assert_eq!(list.resource_version(), Some(&"9".into()));
        assert_eq!(list.continue_token(), Some("next"));
    }
}

#[tokio::test]
async fn managed_fields_can_be_kept() {
    let query = Query::new(config_maps()).keep_managed_fields(true);
    let objects = list_with(&query, reply(200, LIST)).await.unwrap();
    assert!(objects[0].decode::<Value>().unwrap()["metadata"]["managedFields"].is_array());
}

#[tokio::test]
async fn only_a_list_can_be_an_empty_list() {
    for body in [r#"{"metadata":{"continue":""},"items":null}"#, r#"{"items":[]}"#] {
        assert!(list(reply(200, body)).await.unwrap().is_empty());
    }
    for body in ["{}", "[]", "ok", r#"{"items":[]}{"#, r#"{"items":[{}]}"#, r#"{"items":[1]}"#] {
        assert!(list(reply(200, body)).await.is_err(), "{body}");
    }
}

#[tokio::test]
async fn an_escape_changes_no_name() {
    let object = r#"{"kind":"PartialObjectMetadata","apiVersion":"meta.k8s.io/v1",
        "metadata":{"name":"a","managedFields":[]}}"#;
    let escaped = |text: String| text.replace('e', r"\u0065").replace('D', r"\u0044");
    let expected = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}});

    let objects = list(reply(200, &escaped(format!(r#"{{"items":[{object}]}}"#)))).await.unwrap();
    assert_eq!(objects[0].decode::<Value>().unwrap(), expected);
    let event = escaped(format!(r#"{{"type":"ADDED","object":{object}}}"#));
    let event = watch(reply(200, &event)).await.next().await.unwrap();
    assert!(matches!(event, Some(WatchEvent::Added(it)) if it.bytes() == objects[0].bytes()));
}

#[tokio::test]
async fn a_frame_must_be_json() {
    for body in [r#"{"items":n u l l}"#, "{\x0c\"items\":[]}"] {
        let error = list(reply(200, body)).await.expect_err(body);
        assert!(error.to_string().contains("not the JSON"), "{error}");
    }
}

#[tokio::test]
async fn the_metadata_of_a_list_is_a_map_or_null() {
    list(reply(200, r#"{"items":[],"metadata":null}"#)).await.unwrap();
    list(reply(200, r#"{"items":[],"metadata":["5"]}"#)).await.unwrap_err();
}

#[tokio::test]
async fn a_member_that_says_which_objects_there_are_cannot_come_twice() {
    let named = r#""metadata":{"name":"a"}"#;
    let event = format!(r#"{{"type":"ADDED","object":{{{named}}},"object":{{{named}}}}}"#);
    for outcome in [
        list(reply(200, &format!(r#"{{"items":[{{{named}}}],"items":[]}}"#))).await.map(drop),
        list(reply(200, &format!(r#"{{"items":[{{{named},"metadata":null}}]}}"#))).await.map(drop),
        watch(reply(200, &event)).await.next().await.map(drop),
    ] {
        assert!(outcome.unwrap_err().to_string().contains("twice"));
    }
}

#[tokio::test]
async fn a_response_cut_anywhere_is_a_transport_error() {
    for end in 0..LIST.len() {
        assert!(list(reply(200, &LIST[..end])).await.unwrap_err().is_transport(), "{end}");
    }
    for end in 1..ADDED.len() {
        let mut watch = watch(reply(200, &ADDED[..end])).await;
        assert!(watch.next().await.unwrap_err().is_transport(), "{end}");
        assert!(watch.next().await.is_err(), "an error must not turn into a clean close");
    }
}

#[tokio::test]
async fn a_watch_reports_changes_bookmarks_and_errors() {
    let body = r#"{"object":{"metadata":{"name":"a"}},"type":"DELETED"}
        {"type":"BOOKMARK","object":{"metadata":{"resourceVersion":"5","annotations":{"k8s.io/initial-events-end":"true"}}}}
        {"type":"ERROR","object":{"kind":"Status","apiVersion":"v1","metadata":{},"status":"Failure","code":410}}"#;
    let mut watch = watch(chunked(JSON, body.as_bytes(), 5)).await;
    assert!(matches!(watch.next().await, Ok(Some(WatchEvent::Deleted(_)))));
    assert!(matches!(
        watch.next().await,
        Ok(Some(WatchEvent::Bookmark { resource_version, initial_events_end: true }))
            if resource_version == "5".into()
    ));
    assert!(watch.next().await.unwrap_err().is_expired());
}

#[tokio::test(start_paused = true)]
async fn cancelling_a_wait_loses_no_bytes_and_does_not_postpone_the_deadline() {
    let (sender, chunks) = futures::channel::mpsc::unbounded();
    let mut watch = watch(streamed(JSON, chunks)).await;
    for byte in ADDED.as_bytes().chunks(1) {
        assert!(timeout(Duration::from_secs(1), watch.next()).await.is_err());
        sender.unbounded_send(Ok(Bytes::from_static(byte))).unwrap();
    }
    assert!(matches!(watch.next().await, Ok(Some(WatchEvent::Added(_)))));

    let start = Instant::now();
    let outcome = loop {
        if let Ok(outcome) = timeout(Duration::from_secs(3), watch.next()).await {
            break outcome;
        }
    };
    assert!(outcome.unwrap_err().is_timeout());
    assert_eq!(start.elapsed(), Duration::from_secs(70));
    assert!(sender.is_closed(), "a failed watch lets go of its connection");
}

#[tokio::test]
async fn an_object_beyond_a_limit_hurts_only_itself() {
    let nested = |depth: usize| "[".repeat(depth - 1) + &"]".repeat(depth - 1);
    let huge = format!("\"{}\"", "x".repeat(MAX_OBJECT_BYTES));
    let items = [huge, nested(100_000), nested(MAX_DEPTH + 1), nested(MAX_DEPTH)]
        .map(|data| format!(r#"{{"data":{data},"metadata":{{"name":"a"}}}}"#));
    let body = format!(r#"{{"items":[{}]}}"#, items.join(","));
    let objects = list(chunked(JSON, body.as_bytes(), 1 << 16)).await.unwrap();
    let problem = |index: usize| objects[index].decode::<Value>().unwrap_err().to_string();
    assert_eq!(objects[0].summary().key().name(), "a");
    assert!(problem(0).contains("16 MiB"));
    assert!(problem(1).contains("127 levels") && problem(2).contains("127 levels"));
    objects[3].decode::<Value>().unwrap();
}

#[tokio::test]
async fn malformed_metadata_hurts_only_its_object_unless_that_cannot_be_identified() {
    let query = Query::new(config_maps()).keep_managed_fields(true);
    let list = |member: &[u8]| {
        let start = br#"{"items":[{"metadata":{"name":"a","uid":"u","resourceVersion":"7","#;
        let body = [&start[..], member, br#"}},{"metadata":{"name":"b"}}]}"#].concat();
        list_with(&query, chunked(JSON, &body, 64))
    };
    for (member, path) in [
        (&br#""labels":{"x":1}"#[..], "metadata.labels.x"),
        (br#""ownerReferences":"none""#, "metadata.ownerReferences"),
        (b"\"managedFields\":[{\"manager\":\"\xff\"}]", "metadata.managedFields[0].manager"),
    ] {
        let objects = list(member).await.unwrap();
        let summary = objects[0].summary();
        assert_eq!((summary.key().name(), summary.uid()), ("a", "u"));
        assert_eq!(summary.resource_version(), &"7".into());
        assert_eq!(objects[0].decode::<Value>().unwrap_err().path(), path);
        objects[1].decode::<Value>().unwrap();
    }
    assert!(list(br#""namespace":1"#).await.is_err());
}

#[test]
fn an_error_after_deep_nesting_is_still_located() {
    #[derive(Debug, Deserialize)]
    struct Slim {
        #[expect(dead_code, reason = "only decoded")]
        n: Vec<u8>,
    }
    let deep = r#"[0,{"k":"#.repeat(1000) + "0" + &"}]".repeat(1000);
    let text = format!(r#"{{"metadata":{{"name":"a"}},"ignored":{deep},"n":[1,-1]}}"#);
    let object = RawObject::from_json(config_maps().gvk(), text.as_bytes()).unwrap();
    assert_eq!(object.decode::<Slim>().unwrap_err().path(), "n[1]");
}

#[test]
fn decode_errors_name_the_field_and_never_the_value() {
    #[derive(Debug, Deserialize)]
    #[expect(dead_code, reason = "only decoded")]
    struct Spec {
        ports: Option<Vec<BTreeMap<String, u16>>>,
        mode: Option<Mode>,
        key: Option<k8s_openapi::ByteString>,
        inner: Option<Inner>,
    }
    #[derive(Debug, Deserialize)]
    enum Mode {
        On,
    }
    #[derive(Debug, Deserialize)]
    #[expect(dead_code, reason = "only decoded")]
    struct Inner {
        needed: u8,
    }

    let refused = format!("key: {}", DecodeError::REFUSED);
    for (member, expected) in [
        (r#""ports":[{"a":1},{"b":2,"c":-1}]"#, "ports[1].c: expected u16"),
        (r#""ports":[{"a":"x, expected hunter2"}]"#, "ports[0].a: expected u16"),
        (r#""ports":[{"a":["hunter2"]}]"#, "ports[0].a: expected u16"),
        (r#""mode":"hunter2""#, "mode: expected `On`"),
        (r#""key":"hunter2!""#, &refused),
        (r#""inner":{"other":"hunter2"}"#, "inner: missing field `needed`"),
    ] {
        for tail in ["", r#","z":0"#] {
            let text = format!(r#"{{"metadata":{{"name":"a"}},{member}{tail}}}"#);
            let object = RawObject::from_json(config_maps().gvk(), text.as_bytes()).unwrap();
            assert_eq!(object.decode::<Spec>().unwrap_err().to_string(), expected);
            assert!(!format!("{object:?}").contains("hunter2"));
        }
    }
}

#[tokio::test]
async fn corrupt_json_never_panics() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut refused = 0;
    for _ in 0..2000 {
        let mut body = LIST.as_bytes().to_vec();
        for _ in 0..random.usize(1..4) {
            body[random.usize(..LIST.len())] = random.choice(*b"{}[]\",:\\ n0\xff").unwrap();
        }
        let objects = list(chunked(JSON, &body, random.usize(1..200))).await;
        let intact = objects.is_ok_and(|all| all.iter().all(|o| o.decode::<Value>().is_ok()));
        refused += usize::from(!intact);
    }
    assert!(refused > 1000, "{refused}");
}

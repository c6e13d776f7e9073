use super::*;
use crate::{Format, MAX_DEPTH, MAX_OBJECT_BYTES, WatchEvent};
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use std::collections::BTreeMap;

pub(super) const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

fn varint(mut value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}

pub(super) fn int(number: u64, value: i64) -> Vec<u8> {
    [varint(number << 3), varint(value.cast_unsigned())].concat()
}

pub(super) fn text(number: u64, value: impl AsRef<[u8]>) -> Vec<u8> {
    let value = value.as_ref();
    [&varint(number << 3 | 2), &varint(value.len() as u64), value].concat()
}

pub(super) fn message<const N: usize>(number: u64, fields: [Vec<u8>; N]) -> Vec<u8> {
    text(number, fields.concat())
}

pub(super) fn envelope(kind: &str, payload: &[u8]) -> Vec<u8> {
    let object_type = message(1, [text(1, "v1"), text(2, kind)]);
    [b"k8s\0".to_vec(), object_type, text(2, payload), text(3, ""), text(4, "")].concat()
}

fn list_body(kind: &str, items: &[Vec<u8>]) -> Vec<u8> {
    let mut payload = message(1, [text(2, "9"), text(3, "")]);
    payload.extend(items.iter().flat_map(|item| text(2, item)));
    envelope(&format!("{kind}List"), &payload)
}

pub(super) fn frame(event_type: &str, kind: &str, object: &[u8]) -> Vec<u8> {
    let event = [text(1, event_type), message(2, [text(1, envelope(kind, object))])].concat();
    [&(event.len() as u32).to_be_bytes()[..], &event].concat()
}

/// An object named `a`, with `fields` after its metadata.
pub(super) fn named<const N: usize>(fields: [Vec<u8>; N]) -> Vec<u8> {
    [message(1, [text(1, "a")]), fields.concat()].concat()
}

fn query(group: &str, kind: &str) -> Query {
    Query::new(ResourceInfo::cluster(GroupVersionKind::gvk(group, "v1", kind), "things"))
}

pub(super) async fn cut(
    group: &str,
    kind: &str,
    items: &[Vec<u8>],
) -> Result<Vec<RawObject>, Error> {
    list_with(&query(group, kind), chunked(PROTOBUF, &list_body(kind, items), 1 << 16)).await
}

fn pod() -> Vec<u8> {
    let managed = message(17, [text(1, "m"), message(7, [text(1, r#"{"f:a":[1,null]}"#)])]);
    let metadata = [
        text(1, "a"),
        text(2, ""),
        text(3, "ns"),
        text(5, "u"),
        text(6, "7"),
        message(8, [int(1, 0), int(2, 0)]),
        message(11, [text(1, "bare")]),
        message(11, [text(1, "x"), text(2, b"a\xe2\x82b\xff")]),
        message(13, [text(4, "first"), int(6, 0)]),
        message(13, [text(4, "boss"), int(6, 1)]),
        managed.clone(),
        managed,
    ];
    let port = message(1, [message(3, [message(1, [int(1, 1), int(2, 0), text(3, "http")])])]);
    let limits = message(8, [message(1, [text(1, "cpu"), message(2, [text(1, "1m")])])]);
    let spec = [
        message(1, [text(1, "v"), message(2, [message(2, [])])]),
        message(2, [text(1, "c"), limits, message(10, [port])]),
        int(11, 0),
        message(14, [text(4, [1, 2]), int(4, 0)]),
        int(21, 0),
        int(25, -5),
    ];
    let times = [message(3, []), message(4, [int(1, 253_402_300_799), int(2, 5)])];
    [message(1, metadata), message(2, spec), message(3, [message(2, times)])].concat()
}

#[tokio::test]
async fn a_list_decodes_as_its_json_would_in_chunks_of_any_size() {
    let expected = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": "a", "namespace": "ns", "uid": "u", "resourceVersion": "7",
            "creationTimestamp": "1970-01-01T00:00:00Z",
            "labels": {"bare": "", "x": "a\u{fffd}\u{fffd}b\u{fffd}"},
            "ownerReferences": [
                {"uid": "first", "controller": false}, {"uid": "boss", "controller": true},
            ],
        },
        "spec": {
            "volumes": [{"name": "v", "emptyDir": {}}],
            "containers": [{
                "name": "c",
                "resources": {"limits": {"cpu": "1m"}},
                "livenessProbe": {"tcpSocket": {"port": "http"}},
            }],
            "securityContext": {"supplementalGroups": [1, 2, 0]},
            "automountServiceAccountToken": false,
            "priority": -5,
        },
        "status": {
            "conditions": [{"lastProbeTime": null, "lastTransitionTime": "9999-12-31T23:59:59Z"}],
        },
    });
    for size in [1, 2, 3, 7, 64, 4096] {
        let reply = chunked(PROTOBUF, &list_body("Pod", &[pod(), pod()]), size);
        let objects = list_with(&query("", "Pod"), reply).await.unwrap();
        assert_eq!((objects.len(), objects[1].decoder().format()), (2, Format::Protobuf));
        assert_eq!(objects[1].decode::<Value>().unwrap(), expected);

        let text = expected.to_string();
        let json = RawObject::from_json(objects[1].decoder().gvk(), text.as_bytes()).unwrap();
        assert_eq!((objects[1].summary(), objects[1].owner_uid()), (json.summary(), Some("boss")));
    }
}

#[tokio::test]
async fn a_slim_struct_can_use_all_of_serde() {
    #[derive(Debug, Deserialize)]
    struct Slim {
        kind: Kind,
        data: BTreeMap<u8, Mode>,
        metadata: Box<RawValue>,
        #[serde(flatten)]
        rest: BTreeMap<String, Value>,
    }
    #[derive(Debug, Deserialize, PartialEq)]
    struct Kind(String);
    #[derive(Debug, Deserialize, PartialEq)]
    enum Mode {
        On,
    }

    let with = |mode| {
        named([
            message(2, [text(1, "1"), text(2, mode)]),
            message(3, [text(1, "b"), text(2, [255])]),
        ])
    };
    let objects = cut("", "ConfigMap", &[with("On"), with("hunter2")]).await.unwrap();
    let slim: Slim = objects[0].decode().unwrap();
    assert_eq!((slim.kind, slim.data), (Kind("ConfigMap".into()), [(1, Mode::On)].into()));
    assert_eq!(slim.metadata.get(), r#"{"name":"a"}"#);
    assert_eq!(slim.rest["binaryData"], json!({"b": "/w=="}));
    let error = objects[1].decode::<Slim>().unwrap_err();
    assert_eq!(error.to_string(), "data.1: expected one of `On`");
}

#[tokio::test]
async fn a_missing_list_is_null_or_empty_as_the_type_prefers() {
    #[derive(Deserialize)]
    struct Role<T> {
        rules: T,
    }
    let role = &cut("rbac.authorization.k8s.io", "Role", &[named([])]).await.unwrap()[0];
    assert!(role.decode::<Role<Option<Vec<Value>>>>().unwrap().rules.is_none());
    assert!(role.decode::<Role<Vec<Value>>>().unwrap().rules.is_empty());
}

#[tokio::test]
async fn a_time_can_name_a_variant_as_any_other_text_can() {
    #[derive(Debug, Deserialize)]
    struct Lease {
        spec: BTreeMap<String, Time>,
    }
    #[derive(Debug, Deserialize, PartialEq)]
    enum Time {
        #[serde(rename = "1970-01-01T00:00:00.000000Z")]
        Never,
    }
    let lease = named([message(2, [message(4, [int(1, 0)])])]);
    let lease = &cut("coordination.k8s.io", "Lease", &[lease]).await.unwrap()[0];
    assert_eq!(lease.decode::<Lease>().unwrap().spec["renewTime"], Time::Never);
}

#[tokio::test]
async fn an_embedded_null_is_none_with_space_around_it_too() {
    #[derive(Deserialize)]
    struct Revision {
        data: Option<BTreeMap<String, Value>>,
    }
    let revision = named([message(2, [text(1, " null\n")])]);
    let revision = &cut("apps", "ControllerRevision", &[revision]).await.unwrap()[0];
    assert_eq!(revision.decode::<Revision>().unwrap().data, None);
}

#[tokio::test]
async fn a_number_that_json_cannot_hold_is_corrupt_and_not_null() {
    let crds = [f64::NAN, f64::INFINITY].map(|number| {
        let maximum = [varint(9 << 3 | 1), number.to_le_bytes().into()];
        named([message(2, [message(7, [message(4, [message(1, maximum)])])])])
    });
    for crd in cut("apiextensions.k8s.io", "CustomResourceDefinition", &crds).await.unwrap() {
        let error = crd.decode::<Value>().unwrap_err();
        assert_eq!(error.path(), "spec.versions[0].schema.openAPIV3Schema.maximum");
    }
}

#[tokio::test]
async fn a_field_that_the_table_lacks_asks_for_json_even_when_zero() {
    let in_map_value = message(32, [text(1, "cpu"), message(2, [text(9, "")])]);
    for unknown in [
        named([int(9, 1)]),
        named([message(2, [int(900, 0)])]),
        named([message(2, [message(2, [text(63, "")])])]),
        named([message(2, [in_map_value])]),
        message(1, [text(1, "a"), int(40, 0)]),
    ] {
        assert!(cut("", "Pod", &[pod(), unknown]).await.unwrap_err().needs_json());
    }
    let cbor = named([message(2, [text(1, [0xd9, 0xd9, 0xf7, 0xa0])])]);
    assert!(cut("apps", "ControllerRevision", &[cbor]).await.unwrap_err().needs_json());

    let event = frame("ADDED", "ConfigMap", &named([int(9, 0)]));
    assert!(watch(chunked(PROTOBUF, &event, 9)).await.next().await.unwrap_err().needs_json());
}

#[tokio::test]
async fn another_kind_is_refused_rather_than_misread() {
    assert!(list(chunked(PROTOBUF, &list_body("Secret", &[]), 9)).await.is_err());
    let event = frame("ADDED", "Secret", &named([]));
    assert!(watch(chunked(PROTOBUF, &event, 9)).await.next().await.is_err());
}

#[tokio::test]
async fn a_response_cut_anywhere_is_a_transport_error() {
    let body = list_body("Pod", &[pod()]);
    // The last four bytes are two empty fields that follow the payload.
    for end in 0..body.len() - 4 {
        let outcome = list_with(&query("", "Pod"), chunked(PROTOBUF, &body[..end], 50)).await;
        assert!(outcome.unwrap_err().is_transport(), "{end}");
    }
    let body = frame("MODIFIED", "ConfigMap", &named([int(4, 1)]));
    for end in 1..body.len() {
        let outcome = watch(chunked(PROTOBUF, &body[..end], 50)).await.next().await;
        assert!(outcome.unwrap_err().is_transport(), "{end}");
    }
    let mut whole = watch(chunked(PROTOBUF, &body, 1)).await;
    assert!(matches!(whole.next().await, Ok(Some(WatchEvent::Modified(_)))));
    assert!(matches!(whole.next().await, Ok(None)));
}

#[tokio::test(start_paused = true)]
async fn an_absurd_length_is_refused_without_waiting_for_its_bytes() {
    let then_silence = |start: Vec<u8>| {
        streamed(
            PROTOBUF,
            futures::stream::iter([Ok(start.into())]).chain(futures::stream::pending()),
        )
    };
    let error = watch(then_silence(vec![0xff; 4])).await.next().await.unwrap_err();
    assert!(error.to_string().contains("256 MiB"), "{error}");

    let start = [b"k8s\0".to_vec(), message(1, [text(2, "ConfigMapList")])].concat();
    let body = [start, vec![0x12], varint(1 << 60), vec![0x12], varint(1 << 50)].concat();
    let error = list(then_silence(body)).await.unwrap_err();
    assert!(error.to_string().contains("256 MiB"), "{error}");
}

/// A CRD whose JSON is `depth` levels deep.
fn nested_crd(depth: usize) -> Vec<u8> {
    // The CRD, its spec, the versions, one version, its validation and the root schema make six.
    let schema = (6..depth).fold(Vec::new(), |schema, _| text(28, schema));
    named([message(2, [message(7, [message(4, [text(1, schema)])])])])
}

#[tokio::test]
async fn an_object_that_is_corrupt_or_beyond_a_limit_hurts_only_itself() {
    let items = [
        named([message(2, [text(1, "x".repeat(MAX_OBJECT_BYTES))])]),
        nested_crd(10_000),
        nested_crd(MAX_DEPTH + 1),
        named([message(2, [int(1, 5)])]),
        named([message(2, [text(1, "once"), text(1, "twice")])]),
        nested_crd(MAX_DEPTH),
    ];
    let objects = cut("apiextensions.k8s.io", "CustomResourceDefinition", &items).await.unwrap();
    let problem = |index: usize| objects[index].decode::<Value>().unwrap_err().to_string();
    assert!(objects.iter().all(|object| object.summary().key().name() == "a"));
    assert!(problem(0).contains("16 MiB"));
    assert!(problem(1).contains("127 levels") && problem(2).contains("127 levels"));
    assert_eq!(problem(3), "spec.group: the protobuf is corrupt");
    assert_eq!(problem(4), "spec: the protobuf is corrupt");
    objects[5].decode::<Value>().unwrap();
}

/// The largest recursive type, on a thread with the stack of one of tokio's workers.
#[tokio::test]
async fn the_deepest_typed_object_fits_the_stack() {
    use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
    let items = [nested_crd(MAX_DEPTH)];
    let objects = cut("apiextensions.k8s.io", "CustomResourceDefinition", &items).await.unwrap();
    let decode = move || objects[0].decode::<CustomResourceDefinition>().map(drop);
    let thread = std::thread::Builder::new().stack_size(2 << 20).spawn(decode).unwrap();
    thread.join().unwrap().unwrap();
}

#[tokio::test]
async fn corrupt_protobuf_never_panics() {
    let pods = query("", "Pod").keep_managed_fields(true);
    let bookmark = message(1, [text(6, "8"), message(12, [text(1, "k"), text(2, "v")])]);
    let events = [
        frame("ADDED", "Pod", &pod()),
        frame("BOOKMARK", "Pod", &bookmark),
        frame("ERROR", "Status", &[text(3, "gone"), int(6, 410)].concat()),
    ];
    let originals = [list_body("Pod", &[pod(), pod()]), events.concat()];
    let mut random = fastrand::Rng::with_seed(7);
    let (mut decoded, mut undecodable, mut refused) = (0, 0, 0);
    for round in 0..6000 {
        let mut body = originals[round % 2].clone();
        for _ in 0..random.usize(1..3) {
            let at = random.usize(..body.len());
            match random.u8(..8) {
                0 => _ = body.remove(at),
                1 => _ = body.splice(at..at, varint(random.u64(..) >> random.u8(..64))),
                2..5 => body[at] ^= 1 << random.u8(..8),
                _ => body[at] = random.u8(..),
            }
        }
        let reply = chunked(PROTOBUF, &body, random.usize(1..400));
        let objects = if round % 2 == 0 {
            list_with(&pods, reply).await.inspect_err(|_| refused += 1).unwrap_or_default()
        } else {
            let start = WatchStart::After("1".into());
            let mut watch = pods.watch(&answering(reply), start, MINUTE).await.unwrap();
            let mut objects = Vec::new();
            while let Ok(Some(event)) = watch.next().await {
                if let WatchEvent::Added(object) = event {
                    objects.push(object);
                }
            }
            objects
        };
        for object in objects {
            assert!(object.bytes().len() <= body.len());
            *object.decode::<Value>().map_or(&mut undecodable, |_| &mut decoded) += 1;
        }
    }
    assert!(
        decoded > 100 && undecodable > 100 && refused > 100,
        "{decoded} {undecodable} {refused}"
    );
}

//! Small input that would take much memory is refused before it has taken it.

use super::{
    protobuf::{PROTOBUF, cut, envelope, frame, int, message, named, text},
    *,
};
use crate::{Discovery, MAX_DECODED_BYTES};
use k8s_openapi::api::core::v1::{Pod, PodSpec};
use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::{Value, json};

const MIB: usize = 1 << 20;

fn peak<T>(work: impl FnOnce() -> T) -> (T, usize) {
    let mut result = None;
    let peak = allocation_counter::measure(|| result = Some(work())).bytes_max;
    (result.unwrap(), peak as usize)
}

fn run<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(work)
}

fn repeated(element: &str, count: usize) -> String {
    format!("[{}{element}]", format!("{element},").repeat(count - 1))
}

fn with_spec(spec: &str) -> RawObject {
    let text = format!(r#"{{"metadata":{{"name":"a"}},"spec":{spec}}}"#);
    RawObject::from_json(&GroupVersionKind::gvk("", "v1", "Pod"), text.as_bytes()).unwrap()
}

fn with_volumes(count: usize) -> [RawObject; 2] {
    let binary = named([text(2, message(1, []).repeat(count))]);
    let json = format!(r#"{{"volumes":{}}}"#, repeated(r#"{"name":""}"#, count));
    [run(cut("", "Pod", &[binary])).unwrap().remove(0), with_spec(&json)]
}

#[track_caller]
fn refusal<T: DeserializeOwned>(object: &RawObject, limit: usize) -> String {
    let (outcome, peak) = peak(|| object.decode_within::<T>(limit).map(drop));
    // A `Vec` that doubles holds its old block too, for a moment.
    assert!(peak <= limit + limit / 2, "it took {peak} bytes");
    outcome.unwrap_err().to_string()
}

#[test]
fn a_great_many_empty_volumes_are_refused_by_path_in_either_format() {
    for object in with_volumes(120_000) {
        let error = refusal::<Pod>(&object, MAX_DECODED_BYTES);
        assert!(error.starts_with("spec.volumes"), "{error}");
        assert!(error.ends_with("takes more memory than the limit of 128 MiB"), "{error}");
        assert!(object.decode::<Pod>().is_err() && object.vouch(MAX_DECODED_BYTES).is_none());
    }
}

#[test]
fn the_estimate_is_near_the_truth_and_the_limit_can_be_raised() {
    for object in with_volumes(3000) {
        refusal::<Pod>(&object, MIB);
        let decode = || object.decoder().decode_sized::<Pod>(object.bytes(), usize::MAX);
        let (outcome, peak) = peak(decode);
        let size = outcome.unwrap().1;
        assert!((peak / 2..peak * 2).contains(&size), "{size} for {peak}");
        assert!(object.decode_within::<Pod>(size).is_ok());
        assert!(object.decode_within::<Pod>(size - 1).is_err());
    }
}

#[test]
#[expect(dead_code, reason = "only their sizes matter")]
fn no_way_of_holding_a_value_escapes_the_limit() {
    #[derive(Deserialize)]
    struct Of<T> {
        spec: T,
    }
    #[derive(Deserialize)]
    struct Flat {
        #[serde(flatten)]
        pod: PodSpec,
    }
    #[derive(Deserialize)]
    enum Choice {
        Boxed(Box<PodSpec>),
    }
    struct Forgiving;
    impl<'de> Deserialize<'de> for Forgiving {
        fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
            _ = Vec::<PodSpec>::deserialize(from);
            Ok(Self)
        }
    }

    let empty = repeated("{}", 10_000);
    for object in with_volumes(10_000) {
        refusal::<Of<Flat>>(&object, 4 * MIB);
    }
    refusal::<Of<Vec<Option<Box<PodSpec>>>>>(&with_spec(&empty), 4 * MIB);
    refusal::<Of<Vec<Choice>>>(&with_spec(&repeated(r#"{"Boxed":{}}"#, 10_000)), 4 * MIB);
    refusal::<Value>(&with_spec(&repeated(r#"{"a":0}"#, 10_000)), 4 * MIB);
    assert!(refusal::<Of<Forgiving>>(&with_spec(&empty), 4 * MIB).contains("limit of 4 MiB"));
    let map = Value::from_iter((0..10_000).map(|key| (key.to_string(), json!({}))));
    refusal::<Of<std::collections::BTreeMap<String, PodSpec>>>(&with_spec(&map.to_string()), MIB);
}

#[test]
fn an_object_with_millions_of_labels_keeps_only_its_name() {
    let labels = message(11, []).repeat(1_500_000);
    let object = message(1, [text(1, "a"), labels]);
    let (objects, peak) = peak(|| run(cut("", "Pod", &[object])).unwrap());
    assert!(peak < MAX_DECODED_BYTES * 2 / 3, "{peak}");
    assert_eq!(objects[0].summary().key().name(), "a");
    let error = objects[0].decode::<serde::de::IgnoredAny>().unwrap_err();
    assert_eq!(error.path(), "metadata.labels");
}

#[test]
fn a_status_with_a_great_many_causes_is_refused_in_a_watch_and_cut_short_in_a_response() {
    let json = repeated("{}", 400_000);
    let json = format!(r#"{{"type":"ERROR","object":{{"details":{{"causes":{json}}}}}}}"#);
    let status =
        [text(2, "Failure"), text(5, message(4, []).repeat(400_000)), int(6, 422)].concat();
    for (format, body) in [(JSON, json.into_bytes()), (PROTOBUF, frame("ERROR", "Status", &status))]
    {
        let reply = chunked(format, &body, 1 << 16);
        let (error, peak) = peak(|| run(async { watch(reply).await.next().await.unwrap_err() }));
        assert!(error.to_string().ends_with("the limit of 4 MiB"), "{error}");
        assert!(peak < 10 * MIB, "{peak}");
    }
    let mut reply = chunked(PROTOBUF, &envelope("Status", &status), 1 << 16);
    *reply.status_mut() = http::StatusCode::UNPROCESSABLE_ENTITY;
    let (error, peak) = peak(|| run(list(reply)).unwrap_err());
    assert!(error.code() == Some(422) && peak < 10 * MIB, "{peak}");
}

#[test]
fn one_setting_raises_the_limits_on_a_refusal_and_lowers_none() {
    // How many causes are kept, each time within the memory that the limit allows a `Status`.
    let kept = |limit: usize, code: u16, format, body: &[u8]| {
        let mut reply = chunked(format, body, 1 << 16);
        *reply.status_mut() = code.try_into().unwrap();
        let query = Query::new(config_maps()).max_decoded_bytes(limit);
        let (error, peak) = peak(|| {
            run(async {
                let start = WatchStart::After("1".into());
                query.watch(&answering(reply), start, MINUTE).await?.next().await
            })
        });
        assert!(peak < limit.max(MAX_DECODED_BYTES) / 16, "{peak}");
        let details = error.unwrap_err().status().and_then(|status| status.details.clone());
        details.map_or(0, |details| details.causes.len())
    };
    for (count, by_default, if_raised) in
        [(500, [500; 4], [500; 4]), (140_000, [1000, 0, 0, 0], [8000, 140_000, 140_000, 140_000])]
    {
        let causes = repeated("{}", count);
        let json = format!(r#"{{"status":"Failure","details":{{"causes":{causes}}}}}"#);
        let binary = [text(2, "Failure"), text(5, message(4, []).repeat(count))].concat();
        let answers = [
            (422, JSON, json.clone().into_bytes()),
            (422, PROTOBUF, envelope("Status", &binary)),
            (200, JSON, format!(r#"{{"type":"ERROR","object":{json}}}"#).into_bytes()),
            (200, PROTOBUF, frame("ERROR", "Status", &binary)),
        ];
        let all = |limit| answers.each_ref().map(|(code, it, body)| kept(limit, *code, it, body));
        assert_eq!([all(1), all(MAX_DECODED_BYTES)], [by_default; 2]);
        assert_eq!(all(8 * MAX_DECODED_BYTES), if_raised);
    }
}

#[test]
fn the_same_setting_raises_the_limit_on_labels() {
    let object = message(1, [text(1, "a"), message(11, []).repeat(600_000)]);
    let binary = envelope("ConfigMapList", &text(2, object));
    let labels = r#""":"","#.repeat(1_200_000);
    let json = format!(r#"{{"items":[{{"metadata":{{"name":"a","labels":{{{labels}"":""}}}}}}]}}"#);
    for (format, body) in [(PROTOBUF, binary), (JSON, json.into_bytes())] {
        let decodes = |limit| {
            let query = Query::new(config_maps()).max_decoded_bytes(limit);
            let reply = chunked(format, &body, 1 << 16);
            let (objects, peak) = peak(|| run(list_with(&query, reply)).unwrap());
            assert!(peak < limit, "{peak}");
            !objects[0].decoder().is_failing()
        };
        assert_eq!(
            [1, 2].map(|times| decodes(times * MAX_DECODED_BYTES)),
            [false, true],
            "{format}"
        );
    }
}

#[test]
fn a_discovery_document_is_limited_in_its_text_its_decoded_size_and_its_names() {
    let discover = |groups: String, limit: Option<usize>| {
        let groups = Bytes::from(groups);
        let serve = move |request: &Request<Body>| match request.uri().path() {
            "/api" => reply(200, r#"{"items":[]}"#),
            _ => streamed(JSON, futures::stream::iter([Ok(groups.clone())])),
        };
        let (outcome, peak) = peak(|| {
            run(async {
                let discovery = match limit {
                    Some(limit) => Discovery::with_max_document_bytes(scripted(serve), limit),
                    None => Discovery::new(scripted(serve)),
                };
                discovery.served().await.map(drop).map_err(|error| error.to_string())
            })
        });
        assert!(peak < 40 * MIB, "{peak}");
        outcome
    };
    let padded = |length| format!(r#"{{"items":[],"pad":"{}"}}"#, "x".repeat(length));
    let error = discover(padded(100 * MIB), None).unwrap_err();
    assert!(
        error.ends_with("the discovery document is larger than the limit of 16 MiB"),
        "{error}"
    );
    assert!(discover(padded(2000), Some(1000)).is_err());
    assert_eq!(discover(padded(2000), Some(3000)), Ok(()));

    let error = discover(format!(r#"{{"items":{}}}"#, repeated("{}", 1_000_000)), None);
    assert!(error.unwrap_err().ends_with("more memory than the limit of 32 MiB"));
    let long = json!({"groups": [{"name": "x".repeat(MIB), "versions": vec![json!({"version": "v"}); 100]}]});
    assert!(discover(long.to_string(), None).unwrap_err().contains("at most 253 bytes"));

    let resource = json!({
        "resource": "widgets", "responseKind": {"kind": "Widget"}, "scope": "Namespaced",
        "verbs": ["create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"],
    });
    let resources = repeated(&resource.to_string(), 20_000);
    let real =
        format!(r#"{{"items":[{{"versions":[{{"version":"v1","resources":{resources}}}]}}]}}"#);
    assert_eq!(discover(real, None), Ok(()));
}

//! Cutting and framing must agree with serde_json, which reads the whole body at once. An
//! object that the wire vouches for must decode as every tolerant type.
//!
//! An input is a byte of flags, a byte that chooses the chunks, and the body.

mod model;

use bytes::Bytes;
use kube_core::GroupVersionKind;
use kubeloop_core::ResourceInfo;
use kubeloop_wire::{MAX_DECODED_BYTES, Query, RawObject};
use serde_json::{Value, json};

use self::model::{Expected, Model};
use crate::{
    decoding, memory,
    response::{Object, Response, Step, Verb, one_line},
    survey::Survey,
    vouched,
};

/// The two lowest bits of the flags.
const LIST: u8 = 0;
const WATCH: u8 = 1;
const SINGLE: u8 = 2;
const REFUSAL: u8 = 3;
const KEEP_MANAGED_FIELDS: u8 = 4;

pub(crate) fn check(input: &[u8]) {
    let [flags, choice, ref body @ ..] = *input else { return };
    let (form, kind) = (flags & 3, GroupVersionKind::gvk("", "v1", "Thing"));
    if let Ok(object) = RawObject::from_json_with(&kind, body, true, MAX_DECODED_BYTES) {
        vouched::check(&object, false);
    }
    if decoding::has_private_key(body) {
        return;
    }
    let keep = flags & KEEP_MANAGED_FIELDS != 0 && form != SINGLE;
    let query = Query::new(ResourceInfo::cluster(kind.clone(), "things"));
    let steps = |verb| {
        let query = query.protobuf(false).keep_managed_fields(keep);
        let body = Bytes::copy_from_slice(body);
        Response { query, verb, content_type: "application/json", body }.steps(choice)
    };
    let model = Model { keep_managed_fields: keep };
    let checker = Checker { model, choice };
    match form {
        LIST => checker.list(body, &steps(Verb::List)),
        WATCH => checker.watch(body, &steps(Verb::Watch)),
        SINGLE => {
            let step = match memory::READING.check(body.len(), || RawObject::from_json(&kind, body))
            {
                Ok(object) => Step::Object("", Object(object)),
                Err(error) => Step::Failed(one_line(&error)),
            };
            checker.single(body, &step);
        }
        _ => assert!(matches!(steps(Verb::Refusal)[..], [Step::Failed(_)])),
    }
}

struct Checker {
    model: Model,
    choice: u8,
}

impl Checker {
    fn list(&self, body: &[u8], steps: &[Step]) {
        let survey = Survey::of(body);
        match serde_json::from_slice(body) {
            Ok(list) => match (self.model.list(&list), steps.last()) {
                (_, Some(Step::Failed(_))) if survey.has_duplicates => {}
                (None, last) => assert!(matches!(last, Some(Step::Failed(_))), "{steps:?}"),
                (Some(expected), _) => {
                    assert_eq!(steps.len(), expected.len(), "{steps:?}");
                    for (step, expected) in steps.iter().zip(expected) {
                        self.compare(step, expected, &survey);
                    }
                }
            },
            Err(error) => self.refuse(steps, &error, self.is_kept(&survey.path, "items")),
        }
    }

    fn watch(&self, body: &[u8], steps: &[Step]) {
        let mut events = serde_json::Deserializer::from_slice(body).into_iter();
        for step in steps {
            let survey = Survey::of(&body[events.byte_offset()..]);
            match events.next() {
                None => self.compare(step, Expected::End(None, None), &survey),
                Some(Ok(event)) => self.compare(step, self.model.event(&event), &survey),
                // Only the metadata of a bookmark is read.
                Some(Err(_)) if matches!(step, Step::Bookmark { .. }) => return,
                Some(Err(error)) => {
                    let is_kept = self.is_kept(&survey.path, "object");
                    return self.refuse(std::slice::from_ref(step), &error, is_kept);
                }
            }
        }
    }

    fn single(&self, body: &[u8], step: &Step) {
        let survey = Survey::of(body);
        match serde_json::from_slice(body) {
            Ok(object) => self.compare(step, self.model.object("", &object), &survey),
            Err(error) => {
                let is_kept = self.model.keeps(&survey.path);
                self.refuse(std::slice::from_ref(step), &error, is_kept);
            }
        }
    }

    /// Whether `path` leads to the frame itself, or to a kept part of an object under `member`.
    fn is_kept(&self, path: &[String], member: &str) -> bool {
        path.split_first().is_none_or(|(first, rest)| first == member && self.model.keeps(rest))
    }

    /// What is not JSON must fail somewhere, unless the fault is in a part that is thrown away.
    fn refuse(&self, steps: &[Step], error: &serde_json::Error, is_kept: bool) {
        let failures = steps.iter().filter(|step| match step {
            Step::Object(_, object) => decoding::decode(&object.0, self.choice).is_none(),
            step => matches!(step, Step::Failed(_)),
        });
        // serde_json counts the levels of the frame too.
        let is_too_deep = error.to_string().starts_with("recursion limit");
        assert!(failures.count() > 0 || !is_kept || is_too_deep, "passed over: {error}");
    }

    /// A document with a key twice may be refused, but may not be read in another way.
    fn compare(&self, step: &Step, expected: Expected, survey: &Survey) {
        match (step, expected) {
            (Step::Failed(_), Expected::Failure) => {}
            (Step::Failed(_), _) if survey.has_duplicates => {}
            (Step::End { version, token }, Expected::End(a, b)) => {
                assert_eq!((version, token), (&a, &b));
            }
            (Step::Bookmark { version, is_end }, Expected::Bookmark(a, b)) => {
                assert_eq!((version, is_end), (&a, &b));
            }
            (Step::Object(event, Object(object)), Expected::Object(expected)) => {
                let (summary, wanted) = (object.summary(), &expected.summary);
                assert_eq!(*event, expected.event);
                assert_eq!(
                    (summary.key(), summary.uid(), summary.resource_version()),
                    (wanted.key(), wanted.uid(), wanted.resource_version()),
                );
                let Some(value) = decoding::decode(object, self.choice) else {
                    assert!(!expected.is_well_typed || survey.has_duplicates, "it is undecodable");
                    return;
                };
                assert_eq!(value, expected.value);
                if expected.is_well_typed {
                    assert_eq!((summary, object.owner_uid()), (wanted, expected.owner.as_deref()));
                    assert_eq!(object.controller_name(), expected.controller_name.as_deref());
                }
            }
            (step, expected) => panic!("got {step:?} in place of {expected:?}"),
        }
    }
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let objects = [
        json!({"metadata": {"name": "a"}}),
        json!({"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata", "metadata": {
            "name": "é", "namespace": "ns", "uid": "u", "resourceVersion": "7",
            "labels": {"a": "1", "b": null},
            "ownerReferences": [{"uid": "first"}, {"uid": "boss", "name": "b", "controller": true}],
            "managedFields": [{"fieldsV1": {"k:{\"a\":1}": {}}}],
        }}),
        json!({"apiVersion": "v2", "kind": "Other", "metadata": {"name": "b", "labels": 1}, "n": 1}),
        json!({"metadata": {"name": "c"}, "spec": {"1": [-1, 1.5e30, true, null, "}\"]\\\n\u{1}"]}}),
    ];
    let deep = (2..kubeloop_wire::MAX_DEPTH).fold(json!([]), |inner, _| json!([inner]));
    let status = json!({"kind": "Status", "status": "Failure", "code": 422, "message": "m", "details":
        {"causes": [{"field": "patch", "message": "Invalid value: \"{\\\"a\\\"}\": no"}]}});
    let position = json!({"resourceVersion": "9", "continue": "next",
        "annotations": {"k8s.io/initial-events-end": "true"}});
    let event = |name: &str, object: &Value| json!({"type": name, "object": object});

    let mut documents = vec![
        (LIST, json!({"kind": "ThingList", "metadata": position, "items": objects[..2]})),
        (LIST, json!({"items": null, "metadata": null})),
        (WATCH, event("BOOKMARK", &json!({"metadata": position}))),
        (WATCH, event("ERROR", &status)),
        (SINGLE, json!({"metadata": {"name": "deep"}, "spec": deep})),
        (REFUSAL, status),
    ];
    for (object, name) in objects.iter().zip(["ADDED", "MODIFIED", "DELETED", "ADDED"]) {
        documents.push((LIST | KEEP_MANAGED_FIELDS, json!({"items": [object]})));
        documents.extend([(WATCH, event(name, object)), (SINGLE, object.clone())]);
    }
    let twice = r#"{"items":[{"metadata":{"name":"a"},"kind":"A","kind":"B"}],"x":1,"x":2}"#;
    let mut seeds = vec![[&[LIST, 0], twice.as_bytes()].concat()];
    for (choice, (flags, document)) in (0..).zip(documents) {
        let compact = document.to_string();
        let escaped = compact.replace('e', r"\u0065").replace(r"tru\u0065", "true");
        let spaced = compact.replace(':', " :\t").replace(',', "\r\n, ");
        for text in [compact, escaped.replace(r"5\u0065", "5e"), spaced] {
            let times = if flags == WATCH { 2 } else { 1 };
            seeds.push([&[flags, choice], text.repeat(times).as_bytes()].concat());
        }
    }
    seeds
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_vouched_for_among_thousands_of_mutations_decodes() {
        let count = |object: &[u8]| {
            let before = vouched::COUNT.get();
            check(&[&[SINGLE, 0], object].concat());
            vouched::COUNT.get() - before
        };
        let with_spec = |spec: &str| {
            let metadata = r#"{"name":"a","generation":2,"creationTimestamp":"2020-01-01T00:00:00Z",
                "annotations":{"k":"v"},"finalizers":["f"],"ownerReferences":[{"name":"o"}]}"#;
            format!(r#"{{"kind":"A","metadata":{metadata},"spec":{spec}}}"#).into_bytes()
        };
        let deep = |levels| "[".repeat(levels) + &"]".repeat(levels);
        let reserved = r#"{"$serde_json::private::RawValue":"?"}"#;
        for refused in ["1e999", r#""\ud800""#, "nul", reserved, &deep(kubeloop_wire::MAX_DEPTH)] {
            assert_eq!(count(&with_spec(refused)), 0, "{refused}");
        }
        let maps = format!("[{}]", [r#"{"a":0}"#; 500].join(","));
        let sample = r#"{"$ref":[-1,1e300,true,null,"\ud83d\ude00",{"a":{}}]}"#;
        for accepted in [sample, &maps, &deep(kubeloop_wire::MAX_DEPTH - 1)] {
            assert_eq!(count(&with_spec(accepted)), 1, "{accepted}");
        }
        let mut random = fastrand::Rng::with_seed(1);
        let mutate = |_| {
            let mut object = with_spec(sample);
            let at = random.usize(..object.len());
            let end = (at + random.usize(..4)).min(object.len());
            object.splice(at..end, random.choice(b"09e-{}[]\",:\\\xff").copied());
            count(&object)
        };
        let total: usize = (0..2000).map(mutate).sum();
        assert!(total > 100, "only {total} were vouched for");
    }

    #[test]
    fn a_great_many_labels_or_owners_take_bounded_memory() {
        let labels = Vec::from_iter((0..20_000).map(|key| format!(r#""{key:x}":"""#))).join(",");
        let owners = ["{}"; 50_000].join(",");
        for member in
            [format!(r#""labels":{{{labels}}}"#), format!(r#""ownerReferences":[{owners}]"#)]
        {
            let object = format!(r#"{{"metadata":{{"name":"a",{member}}}}}"#);
            check(&[&[SINGLE, 0], object.as_bytes()].concat());
        }
    }
}

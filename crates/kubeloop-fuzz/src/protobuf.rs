//! An object that decodes from protobuf must be, to every reader, the same as its JSON. One
//! that the wire vouches for must decode as every tolerant type.
//!
//! An input is a byte of flags, a byte that chooses the kind, one for the chunks, and the body.

mod recipe;

use kube_core::GroupVersionKind;
use kubeloop_core::ResourceInfo;
use kubeloop_wire::{Query, RawObject};

use crate::{
    decoding,
    response::{Object, Response, Step, Verb},
    vouched,
};

/// The two lowest bits of the flags. The fourth form is one object, which is put into a list here.
const LIST: u8 = 0;
const WATCH: u8 = 1;
const REFUSAL: u8 = 2;
const SINGLE: u8 = 3;
const KEEP_MANAGED_FIELDS: u8 = 4;
const METADATA_ONLY: u8 = 8;
/// The body is a [`recipe`].
const RECIPE: u8 = 16;

/// Groups, kinds and what follows their metadata. Between them they have every form in the table.
const KINDS: [(&str, &str, &str); 10] = [
    (
        "",
        "Pod",
        "2{1{1{'v'} 2{2{}}} 2{1{'c'} 3{'sh'} 8{1{1{'cpu'} 2{1{'1m'}}}} 10{1{3{1{1=1 2=0 3{'http'}}}}}
         11{1{2{2{1=0 2=80}}}}} 11=0 14{4{'\x01\x02'} 4=0} 21=1 25=18446744073709551611}
         3{2{3{} 4{1=253402300799 2=5}}}",
    ),
    (
        "apiextensions.k8s.io",
        "CustomResourceDefinition",
        "2{1{'g'} 7{1{'v1'} 4{1{5{'object'} 8{1{'[1.5,null]'}} 9#4609434218613702656
         11#13830554455654793216 20{1{'null'}} 24{2{5{'a'}} 2{}} 28{28{}}
         29{1{'p'} 2{30{1=1}}} 32{1{'d'} 2{2{'x'}}} 33{1=0 2{}}}}}}",
    ),
    ("apps", "ControllerRevision", "2{1{'{\"a\":{\"1\":[-1,true,\"b\"]}}'}} 3=4"),
    ("apps", "StatefulSet", "2{1=3 4{1{1{'claim'}} 2{1{'ReadWriteOnce'}}}}"),
    ("", "ConfigMap", "2{1{'1'} 2{'é'}} 2{1{'b'}} 3{1{'c'} 2{'\x00'}} 4=1"),
    ("coordination.k8s.io", "Lease", "2{1{'me'} 2=15 4{1=1700000000 2=999999000}}"),
    ("certificates.k8s.io", "CertificateSigningRequest", "2{1{'pem'} 6{1{'k'} 2{1{'a'} 1{'b'}}}}"),
    ("rbac.authorization.k8s.io", "Role", "2{1{'get'}} 2{}"),
    ("", "PersistentVolume", "2{1{1{'storage'} 2{1{'1Gi'}}} 2{3{1{'/data'}}}}"),
    ("", "Service", "2{1{3=80 4{1=1 3{'web'}}}} 3{2{1{'Ready'} 4{1=1700000000}}}"),
];

/// Objects that are vouched for, each with its kind's place in `KINDS`.
const VOUCHED: [(u8, &str); 5] = [
    (
        0,
        "1{1{'a'} 7=2 8{1=253380000000 2=0} 9{1=1} 12{1{'a'} 2{'1'}} 12{1{'b'} 2{}}
         13{1{'Job'} 3{'j'} 4{'u'} 5{'batch/v1'} 6=1} 14{'f'}}
         2{1{1{'v'} 2{2{}}} 2{1{'c'} 8{1{1{'cpu'} 2{1{'1m'}}}} 10{1{3{1{1=1 2=0 3{'http'}}}}}}
         14{4=1 4=2} 25=18446744073709551611} 3{2{3{} 4{1=1700000000 2=5}}}",
    ),
    (1, "1{1{'a'}} 2{1{'g'} 7{1{'v1'} 4{1{5{'object'} 8{} 28{28{}} 29{1{'p'} 2{30{}}}}}}}"),
    (4, "1{1{'a'}} 2{1{'1'} 2{'é'}} 3{1{'c'} 2{'x'}} 4=1"),
    (5, "1{1{'a'}} 2{1{'me'} 2=15 4{1=1700000000 2=999999000}}"),
    (9, "1{1{'a'}} 2{1{3=80 4{1=1 3{'web'}}}} 3{2{1{'Ready'} 4{1=1700000000}}}"),
];

pub(crate) fn check(input: &[u8]) {
    let [flags, kind, choice, ref body @ ..] = *input else { return };
    let (group, kind, _) = KINDS[usize::from(kind) % KINDS.len()];
    let has = |flag| flags & flag != 0;
    let body = if has(RECIPE) { recipe::build(body) } else { body.to_vec() };
    if decoding::has_private_key(&body) {
        return;
    }
    let sent_kind = if has(METADATA_ONLY) { "PartialObjectMetadata" } else { kind };
    let (verb, body) = match flags & 3 {
        LIST => (Verb::List, body),
        WATCH => (Verb::Watch, body),
        REFUSAL => (Verb::Refusal, body),
        _ => {
            let start = recipe::build(format!("'k8s\0' 1{{2{{'{sent_kind}List'}}}}").as_bytes());
            (Verb::List, [start, recipe::field(2, &recipe::field(2, &body))].concat())
        }
    };
    let gvk = GroupVersionKind::gvk(group, "v1", kind);
    let query = Query::new(ResourceInfo::cluster(gvk.clone(), "things"))
        .keep_managed_fields(has(KEEP_MANAGED_FIELDS))
        .metadata_only(has(METADATA_ONLY));
    let content_type = "application/vnd.kubernetes.protobuf";
    for step in (Response { query, verb, content_type, body: body.into() }).steps(choice) {
        let Step::Object(_, Object(object)) = step else { continue };
        vouched::check(&object, has(METADATA_ONLY));
        let Some(value) = decoding::decode(&object, choice) else { continue };
        assert_eq!(value["kind"], kind);
        assert!(has(KEEP_MANAGED_FIELDS) || value["metadata"].get("managedFields").is_none());
        let json = RawObject::from_json(&gvk, value.to_string().as_bytes()).unwrap();
        assert_eq!((object.summary(), object.owner_uid()), (json.summary(), json.owner_uid()));
        assert_eq!(object.controller_name(), json.controller_name());
    }
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    const NAMED: &str = "1{1{'a'}}";
    const METADATA: &str = "1{1{'a'} 2{} 3{'ns'} 5{'u'} 6{'7'} 7=2 8{1=0 2=0} 11{1{'bare'}}
        11{1{'x'} 2{'y'}} 13{4{'first'} 6=0} 13{4{'boss'} 6=1} 17{1{'m'} 7{1{'{\"f:a\":{}}'}}} 17{}}";
    const BOOKMARK: &str = "1{6{'8'} 12{1{'k8s.io/initial-events-end'} 2{'true'}}}";
    const STATUS: &str =
        "1{} 2{'Failure'} 3{'gone'} 5{4{2{'Invalid value: \"a\"'} 3{'patch'}}} 6=410";
    let envelope = |kind: &str, payload: &str| {
        format!("'k8s\0' 1{{1{{'v1'}} 2{{'{kind}'}}}} 2{{{payload}}} 3{{}} 4{{}}")
    };
    let frame = |name: &str, kind: &str, object: &str| {
        format!("[1{{'{name}'}} 2{{1{{{}}}}}]", envelope(kind, object))
    };
    let list = |kind: &str, item: &str| {
        envelope(
            &format!("{kind}List"),
            &format!("1{{2{{'9'}} 3{{'next'}}}} 2{{{item}}} 2{{{NAMED}}}"),
        )
    };

    let mut recipes = vec![
        (LIST, 0, list("Pod", METADATA)),
        (LIST | METADATA_ONLY, 1, list("PartialObjectMetadata", METADATA)),
        (WATCH, 0, frame("ADDED", "Pod", METADATA) + &frame("DELETED", "Pod", NAMED)),
        (WATCH, 0, frame("BOOKMARK", "Pod", BOOKMARK) + &frame("ERROR", "Status", STATUS)),
        (REFUSAL, 0, envelope("Status", STATUS)),
        (SINGLE | KEEP_MANAGED_FIELDS, 0, METADATA.to_owned()),
        (SINGLE, 1, format!("{NAMED} 2{{7{{4{{1{{{}", "28{".repeat(kubeloop_wire::MAX_DEPTH - 6))),
    ];
    recipes.extend(VOUCHED.map(|(kind, object)| (SINGLE, kind, object.to_owned())));
    for (number, (_, kind, fields)) in (0..).zip(KINDS) {
        let object = format!("{NAMED} {fields}");
        recipes
            .extend([(WATCH, number, frame("MODIFIED", kind, &object)), (SINGLE, number, object)]);
    }
    let both_ways = (0..).zip(recipes).flat_map(|(choice, (flags, kind, recipe))| {
        [
            [&[flags | RECIPE, kind, choice], recipe.as_bytes()].concat(),
            [vec![flags, kind, choice], recipe::build(recipe.as_bytes())].concat(),
        ]
    });
    both_ways.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A seed that fails early would lead the fuzzer nowhere.
    #[test]
    fn the_sample_of_each_kind_decodes() {
        for (group, kind, fields) in KINDS {
            let list = format!("'k8s\0' 1{{2{{'{kind}List'}}}} 2{{2{{1{{1{{'a'}}}} {fields}");
            let gvk = GroupVersionKind::gvk(group, "v1", kind);
            let response = Response {
                query: Query::new(ResourceInfo::cluster(gvk, "things")),
                verb: Verb::List,
                content_type: "application/vnd.kubernetes.protobuf",
                body: recipe::build(list.as_bytes()).into(),
            };
            match &response.steps(0)[0] {
                Step::Object(_, object) => _ = object.0.decode::<serde_json::Value>().unwrap(),
                other => panic!("{kind}: {other:?}"),
            }
        }
    }

    #[test]
    fn what_is_vouched_for_among_thousands_of_mutations_decodes() {
        let mut random = fastrand::Rng::with_seed(1);
        let count = |kind: u8, recipe: &[u8]| {
            let before = vouched::COUNT.get();
            check(&[&[SINGLE | RECIPE, kind, 0], recipe].concat());
            vouched::COUNT.get() - before
        };
        let mut total = 0;
        for (kind, sample) in VOUCHED {
            assert!(count(kind, sample.as_bytes()) > 0, "{sample}");
            for _ in 0..400 {
                let mut recipe = sample.as_bytes().to_vec();
                let at = random.usize(..recipe.len());
                let end = (at + random.usize(..8)).min(recipe.len());
                recipe.splice(at..end, random.choice(b"0123456789{}= ").copied());
                total += count(kind, &recipe);
            }
        }
        assert!(total > 100, "only {total} were vouched for");
    }

    #[test]
    fn a_great_many_labels_take_bounded_memory() {
        for labels in ["11{}", "11{1{'b'}} 11{}"] {
            let object = format!("1{{1{{'a'}} {}}}", labels.repeat(20_000));
            check(&[&[SINGLE | RECIPE, 0, 7], object.as_bytes()].concat());
        }
    }
}

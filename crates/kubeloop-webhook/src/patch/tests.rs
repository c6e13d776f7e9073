use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::json;

use super::*;

/// The raw object after `edit` was made to its type, and the number of operations.
fn patched<T: Serialize + DeserializeOwned>(
    raw: &Value,
    edit: impl FnOnce(&mut T),
) -> (Value, usize) {
    let mut object: T = serde_json::from_value(raw.clone()).unwrap();
    let before = encode(&object);
    edit(&mut object);
    let edits = between(&before, &encode(&object), &raw.to_string());
    (apply(&edits, raw.to_string().as_bytes(), usize::MAX).unwrap(), edits.len())
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Spec {
    replicas: u32,
    note: Option<String>,
    strategy: Strategy,
    labels: BTreeMap<String, String>,
    tags: BTreeSet<String>,
    containers: Vec<Container>,
    ports: Vec<Port>,
    sorted: BTreeSet<Port>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Strategy {
    kind: String,
    surge: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Container {
    name: String,
    image: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    ports: Vec<Port>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Port {
    port: u32,
    target: u32,
}

fn container(name: &str, image: &str) -> Container {
    Container { name: name.into(), image: image.into(), ports: Vec::new() }
}

#[track_caller]
fn check(raw: Value, edit: impl FnOnce(&mut Spec), expected: Value) {
    assert_eq!(patched(&raw, edit).0, expected);
}

#[test]
fn only_what_the_handler_changed_is_written() {
    let raw = json!({ "unknown": { "a": [1] }, "tags": ["b", "a", "b"], "note": null });
    assert_eq!(patched::<Spec>(&raw, |_| {}), (raw.clone(), 0));
    assert_eq!(patched::<Spec>(&raw, |it| it.replicas = 0), (raw, 0), "that is its default");

    check(
        json!({ "x": 1 }),
        |it| it.strategy.surge = 2,
        json!({ "x": 1, "strategy": { "surge": 2 } }),
    );
    check(json!({ "note": null }), |it| it.note = Some("a".into()), json!({ "note": "a" }));
    check(json!({ "note": "a", "x": 1 }), |it| it.note = None, json!({ "x": 1 }));
    check(
        json!({ "labels": { "a/b": "1", "~": "2" } }),
        |it| it.labels = [("a/b", "3"), ("~0/\"", "4")].map(|(k, v)| (k.into(), v.into())).into(),
        json!({ "labels": { "a/b": "3", "~0/\"": "4" } }),
    );
}

#[test]
fn unknown_fields_stay_with_their_items() {
    let (a, b) = (
        json!({ "name": "a", "image": "1", "x": "a" }),
        json!({ "name": "b", "image": "2", "x": "b" }),
    );
    let (raw, new) = (json!({ "containers": [a, b] }), json!({ "name": "n", "image": "3" }));
    let case = |edit: fn(&mut Vec<Container>), expected: Value| {
        check(raw.clone(), |it| edit(&mut it.containers), json!({ "containers": expected }));
    };
    case(|it| it.insert(0, container("n", "3")), json!([new, a, b]));
    case(|it| it.reverse(), json!([b, a]));
    case(|it| drop(it.remove(0)), json!([b]));
    case(|it| it[0] = container("n", "3"), json!([new, b]));
    case(|it| it[0].name = "c".into(), json!([{ "name": "c", "image": "1", "x": "a" }, b]));

    let port = |port: u32, x: u32| json!({ "port": port, "target": port, "x": x });
    check(
        json!({ "ports": [port(1, 1), port(1, 2), port(1, 3)] }),
        |it| {
            (it.ports[0], it.ports[2]) = (Port { port: 4, target: 4 }, Port { port: 5, target: 5 })
        },
        json!({ "ports": [port(4, 1), port(1, 2), port(5, 3)] }),
    );
}

#[test]
fn a_set_is_edited_by_its_values_and_not_by_its_order() {
    check(json!({ "tags": ["b", "a"] }), |it| _ = it.tags.remove("a"), json!({ "tags": ["b"] }));
    let port = |port: u32| json!({ "port": port, "target": 0, "x": port });
    check(
        json!({ "sorted": [port(2), port(1)] }),
        |it| _ = it.sorted.pop_first(),
        json!({ "sorted": [port(2)] }),
    );
    check(
        json!({ "tags": ["b", "a", "b"] }),
        |it| _ = it.tags.remove("b"),
        json!({ "tags": ["a"] }),
    );
}

#[test]
fn items_that_are_alike_do_not_trade_unknown_fields() {
    let port = |port: u32, x: &str| json!({ "port": port, "target": 0, "x": x });
    check(
        json!({ "ports": [port(1, "a"), port(2, "b")] }),
        |it| {
            it.ports.remove(0);
            it.ports.push(Port { port: 3, target: 0 });
        },
        json!({ "ports": [port(2, "b"), { "port": 3, "target": 0 }] }),
    );

    let item = |name: String, x: u32| json!({ "name": name, "image": "same", "x": x });
    let all =
        |prefix: &str, count| Vec::from_iter((0..count).map(|n| item(format!("{prefix}{n}"), n)));
    let rename = |it: &mut Spec| it.containers.iter_mut().for_each(|it| it.name.insert(0, 'p'));
    check(json!({ "containers": all("", 1000) }), rename, json!({ "containers": all("p", 1000) }));
    let expected = [vec![json!({ "name": "n", "image": "other" })], all("p", 2)].concat();
    let rename_and_insert = |it: &mut Spec| {
        rename(it);
        it.containers.insert(0, container("n", "other"));
    };
    check(
        json!({ "containers": all("", 2) }),
        rename_and_insert,
        json!({ "containers": expected }),
    );
}

#[test]
fn go_may_spell_a_string_in_another_way() {
    let raw = r#"{"tags":["b\u0026","a\u0026"]}"#;
    let [before, after] =
        [json!({ "tags": ["a&", "b&"] }), json!({ "tags": ["b&"] })].map(|it| encode(&it));
    let patched = apply(&between(&before, &after, raw), raw.as_bytes(), usize::MAX).unwrap();
    assert_eq!(patched, json!({ "tags": ["b&"] }));
}

#[test]
fn a_default_that_is_edited_keeps_its_other_parts() {
    #[derive(Serialize, Deserialize)]
    struct Rollout {
        #[serde(default = "rolling")]
        strategy: Strategy,
    }
    fn rolling() -> Strategy {
        Strategy { kind: "Rolling".into(), surge: 1 }
    }
    let (patched, _) = patched::<Rollout>(&json!({}), |it| it.strategy.surge = 0);
    assert_eq!(patched, json!({ "strategy": { "kind": "Rolling", "surge": 0 } }));
}

#[test]
fn a_long_list_is_reordered_in_one_operation() {
    let item = |n: u32| json!({ "name": n.to_string(), "image": "", "x": n });
    let raw = json!({ "containers": Vec::from_iter((0..20_000).map(item)) });
    let reversed = json!({ "containers": Vec::from_iter((0..20_000).rev().map(item)) });
    assert_eq!(patched::<Spec>(&raw, |it| it.containers.reverse()), (reversed, 1));
}

/// Makes raw objects, and edits them as a handler would edit their types. No value is used twice,
/// so each item can be told from every other.
struct Model {
    rng: Rng,
    last: u32,
}

impl Model {
    fn fresh(&mut self) -> u32 {
        self.last += 1;
        self.last
    }

    fn list(&mut self, item: fn(&mut Self, bool) -> Value) -> Value {
        (0..self.rng.usize(..5)).map(|_| item(self, true)).collect()
    }

    fn with_unknown(&mut self, mut item: Value, is_raw: bool) -> Value {
        if is_raw && self.rng.u8(..4) > 0 {
            item["unknown"] = json!({ "of": [self.fresh()] });
        }
        item
    }

    fn port(&mut self, is_raw: bool) -> Value {
        let port = json!({ "port": self.fresh(), "target": self.fresh() });
        self.with_unknown(port, is_raw)
    }

    fn container(&mut self, is_raw: bool) -> Value {
        let mut item =
            json!({ "name": self.fresh().to_string(), "image": self.fresh().to_string() });
        let ports = if is_raw { self.list(Self::port) } else { json!([]) };
        if ports != json!([]) {
            item["ports"] = ports;
        }
        self.with_unknown(item, is_raw)
    }

    fn rearrange(&mut self, list: &mut Vec<Value>, item: fn(&mut Self, bool) -> Value) {
        if self.rng.u8(..4) == 0 {
            self.rng.shuffle(list);
        }
        if self.rng.bool() {
            list.insert(self.rng.usize(..=list.len()), item(self, false));
        }
    }

    /// Without a name, an item that is both moved and edited looks like a new one, and one that is
    /// replaced looks edited. So this does one thing at a time, but for inserting.
    fn edit_ports(&mut self, ports: &mut Vec<Value>) {
        match self.rng.u8(..3) {
            0 => return self.rearrange(ports, Self::port),
            1 if ports.len() > 1 => _ = ports.remove(self.rng.usize(..ports.len())),
            _ => {
                let at = self.rng.usize(..=ports.len());
                ports.insert(at, self.port(false));
            }
        }
        for port in ports.iter_mut() {
            if self.rng.bool() {
                port["target"] = self.fresh().into();
            }
        }
    }

    fn edit(&mut self, spec: &mut Value) {
        self.edit_ports(spec["ports"].as_array_mut().unwrap());
        let containers = spec["containers"].as_array_mut().unwrap();
        containers.retain(|_| self.rng.u8(..4) > 0);
        for container in containers.iter_mut() {
            if self.rng.bool() {
                container["image"] = self.rng.u8(..3).to_string().into();
            }
            if let Some(Value::Array(ports)) = container.get_mut("ports") {
                self.edit_ports(ports);
            }
        }
        self.rearrange(containers, Self::container);
        if self.rng.bool() {
            spec["strategy"]["surge"] = self.fresh().into();
        }
    }
}

#[test]
fn any_patch_applies_and_gives_what_editing_the_raw_object_would() {
    for seed in 0..3000 {
        let mut model = Model { rng: Rng::with_seed(seed), last: 0 };
        let raw =
            json!({ "containers": model.list(Model::container), "ports": model.list(Model::port) });
        let raw = model.with_unknown(raw, true);
        let mut expected = raw.clone();
        model.edit(&mut expected);
        let edit = |spec: &mut Spec| *spec = serde_json::from_value(expected.clone()).unwrap();
        assert_eq!(patched(&raw, edit).0, expected, "seed {seed}, from {raw}");
    }
}

#[test]
fn a_raw_mutator_gets_exactly_its_result() {
    fn any(rng: &mut Rng, depth: u8) -> Value {
        let keys = ["name", "a", "~/", ""];
        match rng.u8(..if depth == 0 { 2 } else { 5 }) {
            0 => rng.u8(..3).into(),
            1 => keys[rng.usize(..4)].into(),
            2 => (0..rng.u8(..5)).map(|_| any(rng, depth - 1)).collect(),
            _ => (0..rng.u8(..4)).map(|_| (keys[rng.usize(..4)], any(rng, depth - 1))).collect(),
        }
    }
    for seed in 0..5000 {
        let rng = &mut Rng::with_seed(seed);
        let [raw, wanted] = [(); 2].map(|()| json!({ "list": [any(rng, 3), any(rng, 3)] }));
        assert_eq!(patched::<Value>(&raw, |it| *it = wanted.clone()).0, wanted, "seed {seed}");
    }
}

mod costs;

use futures::future::BoxFuture;
use kube_core::{DynamicObject, ResourceExt};
use kubeloop_store::Snapshot;
use serde_json::json;

use super::*;

#[test]
fn conditions_are_anded_and_the_limit_comes_last() {
    let (writer, store) = Store::new("things");
    for (namespace, name, app, spec) in [
        ("a", "one", "web", json!({"node": "n1", "port": 80, "host": true})),
        ("a", "two", "db", json!({"node": "n1"})),
        ("b", "three", "web", json!({"node": "n2", "port": 80})),
        ("b", "four", "web", json!(null)),
    ] {
        let metadata = json!({"namespace": namespace, "name": name, "labels": {"app": app}});
        let object: DynamicObject =
            serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap();
        writer.insert(ObjectKey::of(&object), object);
    }
    let all = Selection::<DynamicObject>::new;
    let labels = |text: &str| all().labels(text.parse().unwrap());
    let fields = |text: &str| all().fields(text.parse().unwrap());
    let length = Index::new("length", |object: &DynamicObject| [object.name_any().len()]);
    for (selection, expected) in [
        (all(), "one two four three"),
        (all().namespace("b"), "four three"),
        (labels("app=web").namespace("a"), "one"),
        (labels("app!=web"), "two"),
        (labels("app=web").limit(2), "one four"),
        (all().limit(0), ""),
        (fields("spec.node=n1,spec.port=80"), "one"),
        (fields("spec.node="), "four"),
        (fields("spec.host=false,metadata.namespace!=b"), "two"),
        (fields("metadata.name=three"), "three"),
        (labels("app=db").index(&length, 3), "two"),
    ] {
        let names = Vec::from_iter(selection.select(&store).iter().map(|it| it.name_any()));
        assert_eq!(names.join(" "), expected, "{selection:?}");
    }
}

/// A condition that everything meets, and that writes to the store just after its lookup.
struct Meddler<F>(F);

impl<F: Fn() + Send + Sync> Term<DynamicObject> for Meddler<F> {
    fn build<'a>(&'a self, _: &'a Store<ObjectKey, DynamicObject>) -> Option<BoxFuture<'a, ()>> {
        None
    }

    fn count(&self, _: &Store<ObjectKey, DynamicObject>) -> usize {
        0
    }

    fn lookup(
        &self,
        store: &Store<ObjectKey, DynamicObject>,
    ) -> Snapshot<ObjectKey, DynamicObject> {
        let found = store.snapshot();
        self.0();
        found
    }

    fn is_filed(
        &self,
        _: &Store<ObjectKey, DynamicObject>,
        _: &ObjectKey,
        _: &Entry<DynamicObject>,
    ) -> bool {
        true
    }

    fn holds(&self, _: &Entry<DynamicObject>) -> bool {
        true
    }

    fn erased(&self) -> (Arc<dyn filing::AnyIndex<DynamicObject>>, u64) {
        unreachable!("a search does not ask")
    }
}

#[test]
fn every_condition_is_judged_on_one_snapshot() {
    let thing = |name: &str, phase: &str| -> DynamicObject {
        serde_json::from_value(json!({"metadata": {"name": name}, "phase": phase})).unwrap()
    };
    for fields in ["phase=new", "phase!=done"] {
        let (writer, store) = Store::new("things");
        for (name, phase) in [("a", "new"), ("b", "done"), ("c", "done"), ("d", "new")] {
            writer.insert(ObjectKey::cluster(name), thing(name, phase));
        }
        let mut selection = Selection::new().fields(fields.parse().unwrap());
        selection.index_terms.push(Arc::new(Meddler(move || {
            writer.insert(ObjectKey::cluster("a"), thing("a", "done"));
            writer.insert(ObjectKey::cluster("b"), thing("b", "new"));
            writer.remove(ObjectKey::cluster("c"));
        })));
        let names = Vec::from_iter(selection.select(&store).iter().map(|it| it.name_any()));
        assert_eq!(names, ["a", "d"], "{fields}");
    }
}

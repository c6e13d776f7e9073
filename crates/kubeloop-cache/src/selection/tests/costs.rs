//! How many objects a list looks at, in all and in one poll.

use std::{
    any::Any,
    future::poll_fn,
    pin::pin,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use kubeloop_core::{GroupVersionKind, ResourceInfo, Summary};
use kubeloop_store::{Access, Changes, Record};

use super::*;

#[derive(Default)]
struct Counts {
    summaries: AtomicUsize,
    decodes: AtomicUsize,
}

struct Counted(Arc<DynamicObject>, Summary, Arc<Counts>);

impl Record<DynamicObject> for Counted {
    fn read(self: Arc<Self>, _: Access) -> Arc<DynamicObject> {
        self.2.decodes.fetch_add(1, Relaxed);
        self.0.clone()
    }

    fn summary(&self) -> Option<&dyn Any> {
        self.2.summaries.fetch_add(1, Relaxed);
        Some(&self.1)
    }
}

/// All have `by=op`. Each `instance` has 2, each `node` 10, and the namespace `small` 40.
fn things(len: usize) -> (Store<ObjectKey, DynamicObject>, Arc<Counts>) {
    let ((writer, store), counts) = (Store::new("things"), Arc::<Counts>::default());
    let mut changes = Changes::new();
    for n in 0..len {
        let labels = json!({"by": "op", "instance": format!("o{}", n / 2)});
        let namespace = if n < 40 { "small" } else { "big" };
        let metadata = json!({"namespace": namespace, "name": n.to_string(), "labels": labels});
        let object: DynamicObject =
            serde_json::from_value(json!({"metadata": metadata, "node": n / 10})).unwrap();
        let (key, summary) = (ObjectKey::of(&object), Summary::of(&object));
        let record = Counted(object.into(), summary, counts.clone());
        changes.insert(key, Entry::from_record(Arc::new(record)));
    }
    writer.apply(changes);
    (store, counts)
}

fn labels(text: &str) -> Selection<DynamicObject> {
    Selection::new().labels(text.parse().unwrap())
}

/// Each with how many objects it selects.
fn narrow_selections() -> Vec<(Selection<DynamicObject>, usize)> {
    let kind = Index::new("kind", |_: &DynamicObject| ["thing"]);
    vec![
        (labels("by=op,instance=o7"), 2),
        (labels("instance=o7,by=op"), 2),
        (labels("by=op").namespace("small"), 40),
        (labels("instance=o70").namespace("big"), 2),
        (labels("by in (op,other),instance in (o7,o8)"), 4),
        (labels("by=op").fields("node=3".parse().unwrap()), 10),
        (labels("instance=o7").index(&kind, "thing"), 2),
    ]
}

#[test]
fn a_list_looks_only_at_what_meets_its_rarest_condition() {
    let (store, counts) = things(1000);
    for (selection, len) in narrow_selections() {
        selection.select(&store);
        counts.summaries.store(0, Relaxed);
        counts.decodes.store(0, Relaxed);
        assert_eq!(selection.select(&store).len(), len, "{selection:?}");
        let looked = (counts.summaries.load(Relaxed), counts.decodes.load(Relaxed));
        assert_eq!(looked, (len, len), "{selection:?}");
    }
}

#[test]
fn a_selection_is_filed_where_its_matches_look_and_few_others() {
    let (store, _) = things(200);
    let gvk = GroupVersionKind::gvk("example.com", "v1", "Thing");
    let resource = ResourceInfo::namespaced(gvk, "things");
    for (selection, len) in narrow_selections() {
        selection.select(&store);
        let (filing, terms) = selection.filed_under(&resource, Some(&store)).unwrap();
        assert_eq!(filing, selection.filed_under(&resource, Some(&store)).unwrap().0);
        let mut found = store.entries();
        found.retain(|(_, entry)| filing.terms_of(entry).iter().any(|it| terms.contains(it)));
        assert_eq!(found.len(), len, "{selection:?}");
        assert!(found.iter().all(|(key, entry)| selection.matches_entry(&resource, key, entry)));
    }
    assert!(labels("by!=op").filed_under(&resource, Some(&store)).is_none());
}

#[tokio::test(start_paused = true)]
async fn a_first_index_and_a_big_list_give_way() {
    let (store, counts) = things(3000);
    let by_field = Selection::new().fields("node=3".parse().unwrap());
    for (selection, len) in [(by_field, 10), (labels("instance=o7"), 2), (Selection::new(), 3000)] {
        let mut list = pin!(selection.select_in_steps(&store));
        let count = || counts.decodes.load(Relaxed) + counts.summaries.load(Relaxed);
        let found = poll_fn(|cx| {
            let before = count();
            let poll = list.as_mut().poll(cx);
            assert!(count() - before <= 600, "{selection:?}");
            poll
        });
        let found = found.await;
        assert_eq!(found.len(), len);
        assert!(found.is_sorted_by_key(|it| ObjectKey::of(&**it)));
    }
}

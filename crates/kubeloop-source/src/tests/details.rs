//! What an informer keeps in a summary is not decoded again.

use k8s_openapi::{api::apps::v1::Deployment, apimachinery::pkg::apis::meta::v1::OwnerReference};
use kubeloop_core::Details;

use super::*;

fn entry(cache: &Fake, edit: impl FnOnce(&mut ObjectMeta)) -> Entry<ConfigMap> {
    let mut value = object("a");
    edit(&mut value.metadata);
    let summary = Summary::of(&value).with_details(Details::of(&value.metadata));
    Entry::from_record(Arc::new(Packed { summary, value, decodes: cache.decodes.clone() }))
}

#[test]
fn generations_annotations_and_finalizers_are_compared_without_decoding() {
    let cache = Fake::unsynced();
    let finalizers = |names: &[&str]| Some(names.iter().map(|name| name.to_string()).collect());
    let verdicts = |edit: &dyn Fn(&mut ObjectMeta)| {
        let before = |meta: &mut ObjectMeta| meta.finalizers = finalizers(&["x", "y"]);
        let after = |meta: &mut ObjectMeta| [&before as &dyn Fn(&mut _), edit].map(|it| it(meta));
        let change = Change::update(entry(&cache, before), entry(&cache, |meta| _ = after(meta)));
        [
            Predicate::generation_changed().passes(&change),
            Predicate::<Metadata>::annotations_changed().for_kind().passes(&change),
            change.as_add_if_finalizer_added().is_some(),
        ]
    };
    assert_eq!(verdicts(&|meta| meta.annotations = Some([].into())), [false; 3]);
    assert_eq!(verdicts(&|meta| meta.finalizers = finalizers(&["y"])), [false; 3]);
    assert_eq!(verdicts(&|meta| meta.generation = None), [true, false, false]);
    let annotated = [("k".into(), "v".into())];
    let annotate = |meta: &mut ObjectMeta| meta.annotations = Some(annotated.clone().into());
    assert_eq!(verdicts(&annotate), [false, true, false]);
    assert_eq!(verdicts(&|meta| meta.finalizers = finalizers(&["y", "z"])), [false, false, true]);
    assert_eq!(cache.decodes.load(Relaxed), 0);
}

#[tokio::test(start_paused = true)]
async fn old_and_new_owners_are_found_without_decoding() {
    let cache = Fake::with([]);
    let owners = Enqueue::owner(cache.clone(), &KindOf::<Deployment>::new(), Owners::Controller);
    let (queue, _running) = synced(cache.source(owners)).await;
    for (name, expected) in [("boss", &[("boss", 0)][..]), ("heir", &[("boss", 0), ("heir", 0)])] {
        let owner = OwnerReference {
            api_version: "apps/v1".into(),
            kind: "Deployment".into(),
            name: name.into(),
            controller: Some(true),
            ..OwnerReference::default()
        };
        let child = entry(&cache, |meta| meta.owner_references = Some(vec![owner]));
        cache.apply(|changes| changes.insert(key("a"), child));
        assert_keys(drain(&queue).await, expected);
    }
    assert_eq!(cache.decodes.load(Relaxed), 0);
}

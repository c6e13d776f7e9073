use k8s_openapi::api::{core::v1::Namespace, events::v1::Event};
use kube_core::Resource;
use kubeloop::client::{ConditionsExt, Lifecycle, NewCondition, NewEvent, Recorder};

use super::*;

const MINE: &str = "example.com/mine";

async fn set_finalizers(rig: &Rig, finalizers: &[&str]) {
    let patch = kube_client::api::Patch::Merge(json!({ "metadata": { "finalizers": finalizers } }));
    rig.env.api::<ConfigMap>().patch("a", &Default::default(), &patch).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_finalizer_comes_and_goes_among_those_of_others() {
    let rig = Rig::new().await;
    let (client, api) = (&rig.client, rig.env.api::<ConfigMap>());
    let stale = Arc::new(rig.env.put_config_map("a", "1").await);
    set_finalizers(&rig, &["example.com/x", "example.com/y"]).await;
    let Ok(Lifecycle::Live(live)) = client.finalizer(&stale, MINE).await else { panic!() };
    assert_eq!(live.finalizers(), ["example.com/x", "example.com/y", MINE]);
    rig.proxy.clear_requests();
    assert!(matches!(client.finalizer(&live, MINE).await, Ok(Lifecycle::Live(_))));
    assert_eq!(rig.count(Select::all()), 0);

    api.delete("a", &Default::default()).await.unwrap();
    assert!(matches!(client.finalizer(&live, "example.com/late").await, Ok(Lifecycle::Released)));
    let deleting = Arc::new(api.get("a").await.unwrap());
    let Ok(Lifecycle::Deleting(cleanup)) = client.finalizer(&deleting, MINE).await else {
        panic!()
    };
    set_finalizers(&rig, &["example.com/y", MINE]).await;
    cleanup.finish().await.unwrap();
    assert_eq!(api.get("a").await.unwrap().finalizers(), ["example.com/y"]);
    assert!(matches!(client.finalizer(&deleting, MINE).await, Ok(Lifecycle::Released)));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_object_of_the_same_name_is_left_alone() {
    let rig = Rig::new().await;
    let (client, api) = (&rig.client, rig.env.api::<ConfigMap>());
    let old = Arc::new(rig.env.put_config_map("a", "1").await);
    api.delete("a", &Default::default()).await.unwrap();
    let new = rig.env.put_config_map("a", "2").await;
    assert!(matches!(client.finalizer(&old, MINE).await, Ok(Lifecycle::Released)));
    assert!(client.modify(&old, |it| it.data = None).await.unwrap_err().is_not_found());
    assert_eq!(api.get("a").await.unwrap(), new);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_condition_is_written_only_when_it_changes() {
    let (rig, kind) = (Rig::new().await, WidgetKind::shared().await);
    kind.put(&rig.env, "w", 1).await;
    let get = async || rig.client.get::<Widget>(&rig.key("w")).await.unwrap().unwrap();
    let set = async |widget: &Arc<Widget>, ready: bool| {
        let edit = |it: &mut Widget| {
            let condition = NewCondition::new("Ready", ready, "Checked");
            let condition = condition.observed_generation(widget.metadata.generation);
            it.status.get_or_insert_default().conditions.set_condition(condition);
        };
        !rig.client.modify_status(widget, edit).await.unwrap().was_skipped()
    };
    assert!(set(&get().await, true).await);
    let ready = get().await;
    assert!(!set(&ready, true).await);
    assert_eq!(rig.count(Select::writes()), 1);

    // Against the object in hand, the second of these looks like no change.
    assert!(set(&ready, false).await && set(&ready, true).await);
    assert!(get().await.status.as_ref().unwrap().conditions.is_condition_true("Ready"));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_server_takes_repeated_oversized_and_oddly_named_events() {
    let rig = Rig::new().await;
    let object = rig.env.put_config_map(&"a".repeat(253), "1").await;
    let recorder = Recorder::new(&format!("My operator! {}", "x".repeat(200)), rig.proxy.client());
    for _ in 0..3 {
        let event = NewEvent::warning(object.object_ref(&()), &"R".repeat(200)).action("");
        recorder.record(event.note("é".repeat(2000)).related(object.object_ref(&())));
        recorder.flush().await;
    }
    rig.client.dry_run().recorder().normal(&object, "Dry", "");
    rig.client.recorder().stop().await;
    let events = rig.env.api::<Event>().list(&Default::default()).await.unwrap().items;
    let [event] = &events[..] else { panic!("expected one Event, not {events:?}") };
    assert_eq!(event.series.as_ref().unwrap().count, 3);
    assert_eq!(event.note.as_ref().unwrap().len(), 1023);
    assert_eq!(event.regarding.as_ref().unwrap().uid, object.uid());

    let namespace = rig.client.get::<Namespace>(&rig.key(&rig.env.namespace)).await.unwrap();
    rig.client.recorder().normal(&*namespace.unwrap(), "Seen", "it has no namespace");
    let regarding = format!("regarding.name={}", rig.env.namespace).parse().unwrap();
    let selection = Selection::<Event>::new().namespace("default").fields(regarding);
    eventually_eq("the Events", 1, async || rig.names(selection.clone()).await.len()).await;
}

use kubeloop_routed_cache::RoutedCache;
use kubeloop_store::{Ended, Subscription};

use super::*;

on_both_runtimes!(
    a_route_change_is_one_step_once_the_new_informer_has_synced,
    it_equals_the_routed_informer_through_any_mix_of_writes_lags_and_route_changes
);

fn route(cache: &RoutedCache, to: &Arc<Fake>) {
    cache.route(KindOf::<ConfigMap>::new().gvk().clone(), to.clone());
}

/// By key, and otherwise in order.
async fn events(changes: &mut Subscription<ObjectKey, ConfigMap>) -> Vec<String> {
    settle().await;
    let mut events = Vec::from_iter(changes.try_batch().into_iter().flat_map(Result::unwrap));
    events.sort_by_key(|(key, _)| key.clone());
    let describe = |(key, event): &(ObjectKey, _)| match event {
        Event::Add { .. } => format!("add {}", key.name()),
        Event::Update { .. } => format!("update {}", key.name()),
        Event::Delete { final_state_unknown: true, .. } => format!("lose {}", key.name()),
        Event::Delete { .. } => format!("delete {}", key.name()),
    };
    events.iter().map(describe).collect()
}

async fn a_route_change_is_one_step_once_the_new_informer_has_synced() {
    let (old, new) = (Fake::with(["gone", "kept", "reused"].map(object)), Fake::unsynced());
    let cache = RoutedCache::new(old.clone());
    let maps = KindStore::<ConfigMap>::builder(cache.clone(), KindOf::new()).start();
    let mut changes = maps.store().subscribe();
    assert_eq!(events(&mut changes).await, ["add gone", "add kept", "add reused"]);

    route(&cache, &new);
    let mut reused = object("reused");
    reused.metadata.uid = Some("another".into());
    [object("fresh"), object("kept"), reused].into_iter().for_each(|object| new.put(object));
    assert_eq!(events(&mut changes).await, [""; 0]);
    assert_eq!(maps.status().state(), SourceState::Retrying);

    new.mark_synced();
    let expected = ["add fresh", "lose gone", "update kept", "lose reused", "add reused"];
    assert_eq!(events(&mut changes).await, expected);
    assert!(maps.status().is_ready());
    assert_eq!(maps.store().origin(), Some(new.store().id()));
    drop(maps);

    old.put(object("unseen"));
    new.delete("fresh");
    new.resync("kept");
    assert_eq!(events(&mut changes).await, ["delete fresh", "update kept"]);
    route(&cache, &new);
    assert_eq!(events(&mut changes).await, [""; 0]);

    let weak = changes.store().downgrade();
    drop(changes);
    assert_eq!(weak.ended().await, Ended::Stopped);
    assert_eq!((old.store().subscriptions(), new.store().subscriptions()), (0, 0));
}

async fn it_equals_the_routed_informer_through_any_mix_of_writes_lags_and_route_changes() {
    let fakes =
        [0, 1000].map(|from| Fake::with((from..from + 5000).map(|n| object(&n.to_string()))));
    let cache = RoutedCache::new(fakes[0].clone());
    let maps = KindStore::<ConfigMap>::builder(cache.clone(), KindOf::new());
    let store = maps.backlog_bytes(0).start().store();
    let (mut rng, mut routed) = (fastrand::Rng::with_seed(7), 0);
    for round in 0..10 {
        for _ in 0..if round == 5 { 20_000 } else { 300 } {
            let (fake, name) = (&fakes[routed], rng.u32(..6000).to_string());
            match rng.u8(..100) {
                0 if round != 5 => {
                    routed = 1 - routed;
                    route(&cache, &fakes[routed]);
                }
                1 if round != 5 => tokio::task::yield_now().await,
                2..10 => fake.delete(&name),
                _ => fake.put(object(&name)),
            }
        }
        settle().await;
        let expected = fakes[routed].store().entries();
        assert_eq!(store.len(), expected.len());
        assert!(expected.iter().all(|(key, entry)| store.entry(key).unwrap().ptr_eq(entry)));
    }
    assert!(fakes.iter().all(|fake| fake.decodes.load(Relaxed) == 0));
}

#[tokio::test(start_paused = true)]
async fn it_keeps_asking_and_an_optional_kind_is_empty_meanwhile() {
    let fake = Fake::with([object("a")]);
    fake.fail(Some(not_served().await));
    let [required, optional] = [IfMissing::Fail, IfMissing::Empty].map(|if_missing| {
        KindStore::<ConfigMap>::builder(fake.clone(), KindOf::new()).if_missing(if_missing).start()
    });
    sleep(secs(15)).await;
    assert!(!required.store().is_synced() && required.status().last_error().is_some());
    assert!(optional.store().is_synced() && optional.store().is_empty());
    fake.fail(None);
    sleep(secs(6)).await;
    assert_eq!([&required, &optional].map(|it| it.store().len()), [1, 1]);

    fake.fail(Some(not_served().await));
    *fake.view.lock() = Store::new("stopped");
    settle().await;
    assert_eq!([&required, &optional].map(|it| it.store().len()), [1, 0]);
    assert_eq!([&required, &optional].map(|it| it.status().is_ready()), [false, true]);
}

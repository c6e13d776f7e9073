//! When packed objects are decoded.

use kubeloop_core::Summary;

use super::*;

fn decodes_in<R>(work: impl FnOnce() -> R) -> usize {
    let before = DECODES.get();
    work();
    DECODES.get() - before
}

/// A hundred objects, of which about ten fit the budget.
async fn hundred(packing: Packing) -> (Server, Informer<Thing>) {
    let server = Server::default();
    (0..100).for_each(|n| server.put(&n.to_string(), n));
    let settings = Settings::default().packing(packing).decoded_budget(3000);
    let (informer, _) = synced(builder(&server).settings(settings)).await;
    (server, informer)
}

#[tokio::test(start_paused = true)]
async fn a_small_kind_and_an_unpacked_one_are_never_decoded_again() {
    let server = Server::default();
    (0..100).for_each(|n| server.put(&n.to_string(), n));
    let (small, _) = synced(builder(&server)).await;
    let (_server, unpacked) = hundred(Packing::Never).await;
    assert_eq!(decodes_in(|| (small.store().values(), unpacked.store().values())), 0);
}

#[tokio::test(start_paused = true)]
async fn hot_keys_outlast_scans_and_streams_of_cold_reads_within_the_budget() {
    let (_server, informer) = hundred(Packing::default()).await;
    let store = informer.store();
    let get = |n: u32| assert_eq!(store.get(&key(&n.to_string())).unwrap().size, n);
    get(50);
    assert!((85..100).contains(&decodes_in(|| store.values())));
    for cold in 0..100 {
        assert_eq!(decodes_in(|| get(50)), 0);
        get(cold);
    }
    assert!((85..100).contains(&decodes_in(|| store.values())), "the set is still bounded");
}

#[tokio::test(start_paused = true)]
async fn replaced_objects_give_their_room_back() {
    let server = Server::default();
    server.put("idle", 1);
    let settings = Settings::default().decoded_budget(3000);
    let (informer, events) = synced(builder(&server).settings(settings)).await;
    drop(events);
    (0..100).for_each(|size| server.put("busy", size));
    sleep(SECOND).await;
    assert_eq!(decodes_in(|| informer.store().values()), 0);
}

#[tokio::test(start_paused = true)]
async fn a_relist_decodes_only_what_changed_and_summaries_nothing() {
    let (server, informer) = hundred(Packing::default()).await;
    let before = DECODES.get();
    server.unseen(|server| server.put("7", 700));
    sleep(MINUTE).await;
    let entry = informer.store().entry(&key("7")).unwrap();
    assert_eq!(entry.summary::<Summary>().unwrap().labels().get("size"), Some("700"));
    assert_eq!((informer.status().lists(), DECODES.get() - before), (2, 1));
}

#[tokio::test(start_paused = true)]
async fn metadata_is_decoded_alone_unless_a_transform_may_have_changed_it() {
    let (server, informer) = hundred(Packing::default()).await;
    let entry = informer.store().entry(&key("99")).unwrap();
    assert_eq!(decodes_in(|| assert_eq!(metadata_of(&entry).name.unwrap(), "99")), 0);

    for packing in [Packing::Always, Packing::Never] {
        let settings = Settings::default().packing(packing).decoded_budget(0);
        let builder = builder(&server).transform(|thing| thing.metadata.generation = Some(7));
        let (informer, _) = synced(builder.settings(settings)).await;
        let entry = informer.store().entry(&key("99")).unwrap();
        let details = entry.summary::<Summary>().unwrap().details().unwrap();
        assert_eq!((metadata_of(&entry).generation, details.generation()), (Some(7), Some(7)));
    }
}

#[tokio::test(start_paused = true)]
async fn an_object_counts_for_its_decoded_size_and_past_the_limit_is_undecodable() {
    /// Small on the wire, and 32 kB in memory.
    #[derive(Deserialize, kube::Resource)]
    #[resource(inherit = Thing)]
    struct Bloated {
        metadata: ObjectMeta,
        #[serde(skip)]
        _room: [[u128; 32]; 32],
        #[serde(skip)]
        _more: [[u128; 32]; 32],
        #[serde(rename = "size", deserialize_with = "counted")]
        _size: u32,
    }

    let (server, _) = hundred(Packing::default()).await;
    let start = async |settings: Settings| {
        let informer = Informer::<Bloated>::builder(server.client()).settings(settings);
        let informer = informer.start().unwrap();
        informer.wait_synced(MINUTE).await.unwrap();
        informer
    };
    // By their wire sizes all would fit.
    let informer = start(Settings::default().decoded_budget(50_000)).await;
    assert!((70..80).contains(&decodes_in(|| informer.store().values())));

    let informer = start(Settings::default().max_decoded_bytes(30_000)).await;
    let problem = informer.status().undecodable()[&key("7")].to_string();
    assert_eq!(
        problem,
        "ns/7 was skipped: decoding it takes more memory than the limit of 30000 bytes"
    );
}

#[tokio::test(start_paused = true)]
async fn what_the_server_sent_can_be_read_within_a_raised_limit() {
    let server = Server::default();
    server.put("wide", 1);
    // `Thing` ignores them. As a `Value`, they are reckoned at more than the default limit.
    let maps = vec![serde_json::json!({ "a": 0 }); 150_000];
    server.state().objects.get_mut(&key("wide")).unwrap()["ignored"] = maps.into();
    for (limit, is_read) in [(128 << 20, false), (512 << 20, true)] {
        let settings = Settings::default().max_decoded_bytes(limit);
        let (informer, _) = synced(builder(&server).settings(settings)).await;
        let entry = informer.store().entry(&key("wide")).unwrap();
        assert_eq!(served_json(&entry).is_some(), is_read);
    }
}

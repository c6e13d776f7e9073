//! What reaches the store, and what subscribers are told.

use std::{
    sync::{Arc, mpsc},
    task::{Context, Wake, Waker},
};

use kube_core::DynamicObject;

use super::*;

/// Packed and kept decoded, as any small kind is by default; packed and decoded at each read; unpacked.
fn storage() -> [Settings; 3] {
    let default = Settings::default;
    [default(), default().decoded_budget(0), default().packing(Packing::Never)]
}

#[tokio::test(start_paused = true)]
async fn a_relist_announces_only_the_differences() {
    for settings in storage() {
        let server = Server::default();
        ["same", "edited", "deleted", "reused"].iter().for_each(|name| server.put(name, 1));
        let (_informer, mut events) = synced(builder(&server).settings(settings)).await;
        server.unseen(|server| {
            server.put("edited", 2);
            server.delete("deleted");
            server.delete("reused");
            server.put("reused", 3);
            server.put("new", 4);
        });
        assert_eq!(
            after(MINUTE, &mut events).await,
            "?deleted=1 edited=2 +new=4 ?reused=1 +reused=3"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_undecodable_version_leaves_the_last_good_one_until_the_object_is_gone() {
    for settings in storage() {
        let server = Server::default();
        ["a", "b"].iter().for_each(|name| server.put(name, 1));
        let (informer, mut events) = synced(builder(&server).settings(settings)).await;
        server.put("a", -1);
        server.unseen(|server| server.put("b", -1));
        assert_eq!(after(MINUTE, &mut events).await, "");
        assert_eq!((informer.store().len(), informer.status().undecodable().len()), (2, 2));

        server.delete("a");
        server.unseen(|server| {
            server.delete("b");
            server.put("b", -1);
        });
        assert_eq!(after(MINUTE, &mut events).await, "?a=1 ?b=1");
        assert_eq!(Vec::from_iter(informer.status().undecodable().keys()), [&key("b")]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_deletion_that_orphans_is_remembered_until_the_object_is_gone() {
    for settings in storage() {
        let (server, names) = (Server::default(), ["good", "broken", "repaired", "plain"]);
        names.iter().for_each(|name| server.put(name, 1));
        let (informer, _) = synced(builder(&server).settings(settings)).await;
        let uids = names.map(|name| informer.store().get(&key(name)).unwrap().metadata.uid.clone());
        let remembered = async || {
            sleep(MINUTE).await;
            let (status, all) = (informer.status(), names.into_iter().zip(uids.iter().flatten()));
            let found = all.filter(|(name, uid)| status.has_seen_orphaning(&key(name), uid));
            Vec::from_iter(found.map(|(name, _)| name))
        };
        ["broken", "repaired"].iter().for_each(|name| server.put(name, -1));
        names[..3].iter().for_each(|name| server.hold(name, "orphan"));
        names.iter().for_each(|name| server.hold(name, "example.com/other"));
        server.put("repaired", 2);
        assert_eq!(remembered().await, names[..3]);
        assert!(!informer.status().has_seen_orphaning(&key("good"), "another UID"));

        server.unseen(|server| server.delete("good"));
        assert_eq!(remembered().await, ["broken", "repaired"]);
        server.delete("broken");
        assert_eq!(remembered().await, ["repaired"]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_filter_turns_changes_into_adds_and_deletes() {
    for settings in storage() {
        let server = Server::default();
        let (_informer, mut events) =
            synced(builder(&server).settings(settings).filter(|thing| thing.size > 5)).await;
        [1, 6, 7, 2, 3].into_iter().for_each(|size| server.put("a", size));
        server.delete("a");
        assert_eq!(after(SECOND, &mut events).await, "+a=6 a=7 -a=7");
    }
}

#[tokio::test(start_paused = true)]
async fn a_version_that_is_no_update_is_stored_but_not_announced() {
    for settings in storage() {
        let server = Server::default();
        let builder = builder(&server)
            .settings(settings)
            .is_update(|old, new| old.size / 10 != new.size / 10);
        let (informer, mut events) = synced(builder).await;
        [1, 2, 11, 12].into_iter().for_each(|size| server.put("a", size));
        assert_eq!(after(SECOND, &mut events).await, "+a=1 a=11");
        assert_eq!(informer.store().get(&key("a")).unwrap().size, 12);
    }
}

#[tokio::test(start_paused = true)]
async fn a_panicking_transform_hurts_only_that_object() {
    for packing in [Packing::UnlessTransformed, Packing::Always] {
        let server = Server::default();
        let settings = Settings::default().packing(packing).decoded_budget(0);
        let builder = builder(&server).settings(settings).transform(|it| it.size = 60 / it.size);
        let (informer, mut events) = synced(builder).await;
        server.put("bad", 0);
        server.put("good", 2);
        assert_eq!(after(SECOND, &mut events).await, "+good=30");
        let problem = informer.status().undecodable()[&key("bad")].to_string();
        assert!(problem.contains("ns/bad") && problem.contains("panicked"), "{problem}");
    }
}

#[tokio::test(start_paused = true)]
async fn one_namespace_can_be_awaited_while_another_is_refused() {
    let server = Server::default();
    server.put("a/1", 1);
    server.put("b/1", 1);
    server.state().faults = [Fault::Status(403), Fault::Status(403)].into();
    let informer = builder(&server).namespace("a").namespace("b").start().unwrap();
    sleep(SECOND / 2).await;
    let refused = informer.watches().iter().position(|it| it.status().refusal().is_some()).unwrap();
    let watches = informer.watches();
    let healthy = watches[1 - refused].namespace();
    informer.wait_synced_in(|watch| watch.namespace() == healthy, SECOND).await.unwrap();
    assert!(matches!(informer.wait_synced(SECOND).await, Err(SyncError::Refused(_))));
    assert_eq!((informer.store().is_synced(), informer.store().len()), (false, 1));
    informer.store().synced().await.unwrap();
    assert_eq!(informer.store().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn nonsense_settings_are_refused() {
    let server = Server::default();
    let settings = Settings::default;
    let foreign = Scope::new().transform(Transform::object(|_: &mut DynamicObject| {}));
    for (builder, expected) in [
        (builder(&server).namespace(""), "not a namespace name"),
        (builder(&server).namespace("a/../b"), "not a namespace name"),
        (builder(&server).node(""), "node name"),
        (builder(&server).settings(settings().resync(Duration::ZERO)), "`resync`"),
        (builder(&server).settings(settings().idle_timeout(SECOND / 2)), "`idle_timeout`"),
        (builder(&server).scope(foreign), "DynamicObject"),
    ] {
        let error = builder.start().unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_longest_periods_do_not_overflow() {
    let server = Server::default();
    let settings = Settings::default().resync(Duration::MAX).idle_timeout(Duration::MAX);
    let (informer, mut events) = synced(builder(&server).settings(settings)).await;
    informer.wait_synced(Duration::MAX).await.unwrap();
    server.state().cut(Cut::Silent);
    server.put("a", 1);
    assert_eq!(after(11 * MINUTE, &mut events).await, "+a=1", "a watch has a deadline of its own");
}

#[tokio::test(start_paused = true)]
async fn whoever_learns_of_the_sync_finds_the_status_of_that_list() {
    /// Reads the status on another thread, and gives that a head start on the informer.
    struct Reader(WatchHandle, mpsc::Sender<Status>);

    impl Wake for Reader {
        fn wake(self: Arc<Self>) {
            let (done, wait) = mpsc::channel::<()>();
            std::thread::spawn(move || (self.1.send(self.0.status()).is_ok(), done));
            _ = wait.recv_timeout(SECOND / 10);
        }
    }

    let server = Server::default();
    server.put("bad", -1);
    let informer = builder(&server).start().unwrap();
    let (store, (sender, seen)) = (informer.store(), mpsc::channel());
    let waker = Waker::from(Arc::new(Reader(informer.watches()[0].clone(), sender)));
    let mut notices = store.subscribe();
    assert!(notices.poll_batch(&mut Context::from_waker(&waker)).is_pending());
    store.synced().await.unwrap();

    let status = seen.recv().unwrap();
    assert_eq!((status.is_synced(), status.undecodable().len()), (true, 1));
}

#[tokio::test(start_paused = true)]
async fn the_latest_change_follows_events_and_relists_but_not_bookmarks() {
    let server = Server::default();
    server.put("a", 1);
    let (informer, mut events) = synced(builder(&server)).await;
    let latest = || informer.status().latest_change().cloned().unwrap();
    let stored = informer.monitor().summary(&key("a")).unwrap();
    server.state().version += 5;
    server.state().bookmark();
    sleep(SECOND).await;
    assert_eq!(&latest(), stored.resource_version());
    assert_ne!(informer.status().applied_version(), Some(&latest()));

    server.put("b", 1);
    assert_eq!(after(SECOND, &mut events).await, "+b=1");
    assert_eq!(informer.status().applied_version(), Some(&latest()));
    server.unseen(|server| server.delete("a"));
    assert_eq!(after(MINUTE, &mut events).await, "?a=1");
    assert_eq!(informer.status().applied_version(), Some(&latest()));
}

#[tokio::test(start_paused = true)]
async fn an_object_from_elsewhere_is_admitted_as_a_watched_one_would_be() {
    let builder = builder(&Server::default()).namespace("ns").transform(|thing| thing.size *= 2);
    let informer = builder.filter(|thing| thing.size > 5).start().unwrap();
    let admit = |namespace: &str, size| {
        let metadata = ObjectMeta { namespace: Some(namespace.into()), ..ObjectMeta::default() };
        informer.admit(Thing { metadata, size }).map(|thing| thing.size)
    };
    assert_eq!([admit("ns", 3), admit("ns", 2), admit("other", 3)], [Some(6), None, None]);
}

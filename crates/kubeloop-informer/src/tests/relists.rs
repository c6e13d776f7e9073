//! A list that changes much is taken in steps, and one that covers little looks at little.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use kubeloop_store::Index;

use super::*;

#[tokio::test(start_paused = true)]
async fn a_relist_in_which_all_changed_gives_way_and_shows_at_once() {
    const LEN: usize = 2000;
    let server = Server::default();
    let put_all = |server: &Server, size| (0..LEN).for_each(|n| server.put(&n.to_string(), size));
    put_all(&server, 1);
    let (informer, _) = synced(builder(&server)).await;
    let (store, calls) = (informer.store(), Arc::new(AtomicUsize::new(0)));
    let counted = calls.clone();
    let by_size = Index::new("size", move |thing: &Thing| {
        counted.fetch_add(1, Relaxed);
        [thing.size]
    });
    store.build_index(&by_size).await;
    calls.store(0, Relaxed);

    server.unseen(|server| put_all(server, 2));
    let mut longest = 0;
    while store.count(&by_size, &2) < LEN {
        assert_eq!(store.count(&by_size, &1), LEN);
        let before = calls.load(Relaxed);
        // This yields once, where a sleep would wait until all the steps are done.
        tokio::time::advance(SECOND / 1000).await;
        longest = longest.max(calls.load(Relaxed) - before);
    }
    assert_eq!(calls.load(Relaxed), LEN);
    assert!(longest <= 600, "{longest} index calls in one step");
}

#[tokio::test(start_paused = true)]
async fn each_namespace_finds_its_own_missed_deletions() {
    let server = Server::default();
    ["a/listed", "a/kept", "b/listed", "c/listed"].iter().for_each(|name| server.put(name, 1));
    let watched = builder(&server).namespace("a").namespace("b");
    let (informer, mut events) = synced(watched).await;
    server.put("a/watched", 2);
    server.put("b/broken", 3);
    assert_eq!(after(SECOND, &mut events).await.len(), "+watched=2 +broken=3".len());

    // It keeps its last good version through one list, and must still be missed by the next.
    server.unseen(|server| server.put("b/broken", -1));
    assert_eq!(after(MINUTE, &mut events).await, "");
    server.unseen(|server| {
        ["a/listed", "a/watched", "b/broken"].iter().for_each(|name| server.delete(name));
    });
    sleep(MINUTE).await;
    let mut left = informer.store().keys();
    left.sort();
    assert_eq!(left, [key("a/kept"), key("b/listed")]);
}

#[test]
fn a_relist_over_500_namespaces_costs_each_what_it_does_among_50() {
    // Returns the bytes allocated for each namespace.
    let costs = |namespaces: usize| {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().start_paused(true).build().unwrap();
        let (server, all) = (Server::default(), || (0..namespaces).map(|n| format!("n{n:03}")));
        for name in ["same", "changed", "deleted"] {
            all().for_each(|namespace| server.put(&format!("{namespace}/{name}"), 1));
        }
        let (informer, _) = runtime.block_on(async {
            synced(all().fold(builder(&server), |all, it| all.namespace(&it))).await
        });
        runtime.block_on(async { sleep(2 * SECOND).await });
        server.unseen(|server| {
            all().for_each(|namespace| server.put(&format!("{namespace}/changed"), 2));
            all().for_each(|namespace| server.delete(&format!("{namespace}/deleted")));
        });
        server.state().log.clear();
        KEYS_SEARCHED.set(0);
        DECODES.set(0);
        let memory =
            allocation_counter::measure(|| runtime.block_on(async { sleep(MINUTE).await }));
        assert_eq!(informer.store().len(), 2 * namespaces);
        let lists = server.verbs().into_iter().filter(|verb| *verb != Verb::Watch).count();
        assert_eq!(
            [lists, KEYS_SEARCHED.get(), DECODES.get()],
            [1, 3, 1].map(|it| it * namespaces)
        );
        memory.bytes_total / namespaces as u64
    };
    let (few, many) = (costs(50), costs(500));
    assert!(many < few + few / 4, "{few} and {many} bytes for each namespace");
}

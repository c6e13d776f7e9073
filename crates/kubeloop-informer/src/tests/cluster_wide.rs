//! A set of namespaces behind one cluster-wide watch.

use std::collections::BTreeMap;

use kubeloop_core::{GroupVersionKind, Layout, ResourceInfo, Slots};
use tokio::sync::watch;

use super::*;

/// More changes than an inbox holds.
const FLOOD: i64 = 8000;

fn following(server: &Server, names: &[&str]) -> (NamespaceSet, Builder<Thing>) {
    let set = NamespaceSet::new(names.iter().copied()).unwrap().cluster_wide_watch(true);
    let gvk = GroupVersionKind::gvk("example.com", "v1", "Thing");
    (set.clone(), builder(server).namespace_set(set, ResourceInfo::namespaced(gvk, "things")))
}

fn status(informer: &Informer<Thing>, namespace: &str) -> Status {
    informer.watches().iter().find(|it| it.namespace() == Some(namespace)).unwrap().status()
}

fn lists(informer: &Informer<Thing>) -> Vec<u64> {
    informer.watches().iter().map(|it| it.status().lists()).collect()
}

/// For changes in several namespaces, between which there is no order.
fn sorted(words: &str) -> Vec<&str> {
    let mut words = Vec::from_iter(words.split(' '));
    words.sort_unstable();
    words
}

#[tokio::test(start_paused = true)]
async fn one_watch_serves_all_members_and_decodes_nothing_else() {
    let server = Server::default();
    let (set, builder) = following(&server, &["a", "b"]);
    let (informer, mut changes) = synced(builder).await;
    let decodes = DECODES.get();
    server.put("other/z", 1);
    assert_eq!(after(SECOND, &mut changes).await, "");
    assert_eq!((DECODES.get(), server.state().watched()), (decodes, vec!["*".into()]));
    server.put("a/x", 1);
    server.put("b/y", 1);
    assert_eq!(sorted(&after(SECOND, &mut changes).await), ["+x=1", "+y=1"]);

    server.state().log.clear();
    set.insert("other").unwrap();
    assert_eq!(after(SECOND, &mut changes).await, "+z=1");
    assert_eq!((server.verbs(), lists(&informer)), (vec![Verb::List], vec![1, 1, 1]));

    set.remove("a").await;
    let left = drain(&mut changes);
    assert!(matches!(&left[..], [Notice::Change(_, event)] if event.is_out_of_scope()));
    server.put("a/x", 2);
    server.delete("b/y");
    assert_eq!(after(SECOND, &mut changes).await, "-y=1");
    assert_eq!(server.verbs(), [Verb::List]);
}

#[tokio::test(start_paused = true)]
async fn an_empty_set_watches_nothing() {
    let server = Server::default();
    let (set, builder) = following(&server, &[]);
    let (_informer, mut changes) = synced(builder).await;
    for size in [1, 2] {
        server.put("a/x", size);
        assert_eq!(after(MINUTE, &mut changes).await, "");
        assert_eq!(server.state().open_watches(), 0);
        set.insert("a").unwrap();
        assert_eq!(after(SECOND, &mut changes).await, format!("+x={size}"));
        assert_eq!(server.state().watched(), ["*"]);
        set.remove("a").await;
        drain(&mut changes);
    }
}

#[tokio::test(start_paused = true)]
async fn changes_during_a_slow_list_follow_it_and_nothing_else_pauses() {
    let server = Server::default();
    let (set, builder) = following(&server, &["a"]);
    let (informer, mut changes) = synced(builder).await;
    server.put("b/y", 1);
    server.state().slow = Some(("b", 10 * SECOND));
    set.insert("b").unwrap();
    sleep(SECOND).await;
    server.put("b/y", 2);
    server.state().bookmark();
    server.delete("b/y");
    server.put("a/x", 1);
    assert_eq!(after(SECOND, &mut changes).await, "+x=1");
    assert!(informer.store().is_out_of_scope(&key("b/y")));
    assert_eq!(status(&informer, "b").applied_version(), None);
    assert_eq!(after(10 * SECOND, &mut changes).await, "+y=1 y=2 -y=2");
    assert_eq!(server.verbs().iter().filter(|it| **it != Verb::List).count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_lags_a_list_brings_nothing_stale() {
    let server = Server::default();
    let (set, builder) = following(&server, &["a"]);
    let (_informer, mut changes) = synced(builder).await;
    sleep(SECOND).await;
    server.state().cut(Cut::Silent);
    server.put("b/gone", 1);
    server.delete("b/gone");
    server.put("b/y", 1);
    server.put("b/y", 2);
    set.insert("b").unwrap();
    assert_eq!(after(SECOND, &mut changes).await, "+y=2");
    server.put("b/y", 3);
    assert_eq!(after(2 * MINUTE, &mut changes).await, "y=3");
}

#[tokio::test(start_paused = true)]
async fn a_reconnect_lists_nothing_and_an_outage_shows_in_each_namespace() {
    let server = Server::default();
    let (informer, mut changes) = synced(following(&server, &["a", "b"]).1).await;
    for (size, cut) in [(1, Cut::Clean), (2, Cut::Broken), (3, Cut::Truncated)] {
        sleep(20 * SECOND).await;
        server.state().cut(cut);
        server.put("a/x", size);
        assert!(after(5 * SECOND, &mut changes).await.ends_with(&format!("x={size}")));
    }
    let states = || ["a", "b"].map(|it| status(&informer, it).state());
    server.state().standing = vec![(Verb::Watch, Fault::Refuse)];
    server.state().cut(Cut::Clean);
    server.delete("a/x");
    assert_eq!(after(MINUTE, &mut changes).await, "");
    assert_eq!(states(), [State::Failing; 2]);
    server.state().standing.clear();
    for _ in 0..120 {
        if server.state().open_watches() == 0 {
            sleep(SECOND).await;
        }
    }
    assert_eq!(after(SECOND, &mut changes).await, "-x=3");
    assert_eq!((states(), lists(&informer)), ([State::Watching; 2], vec![1, 1]));
    assert_eq!(server.state().watched(), ["*"]);
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_keeps_breaking_makes_no_quiet_namespace_list() {
    let server = Server::default();
    let (informer, mut changes) = synced(following(&server, &["a", "quiet"]).1).await;
    for size in 1..=12 {
        sleep(4 * SECOND).await;
        server.put("a/x", size);
        assert!(after(SECOND, &mut changes).await.ends_with(&format!("x={size}")));
        server.state().cut(Cut::Broken);
    }
    sleep(MINUTE).await;
    assert_eq!(lists(&informer), [1, 1]);
}

#[tokio::test(start_paused = true)]
async fn after_a_410_each_namespace_lists_again_even_one_that_was_listing() {
    let server = Server::default();
    server.put("a/x", 1);
    server.put("b/y", 1);
    let (set, builder) = following(&server, &["a"]);
    let (informer, mut changes) = synced(builder).await;
    server.state().slow = Some(("b", 20 * SECOND));
    set.insert("b").unwrap();
    sleep(SECOND).await;
    server.unseen(|server| {
        server.delete("a/x");
        server.put("b/y", 2);
    });
    assert_eq!(after(15 * SECOND, &mut changes).await, "?x=1");
    assert_eq!(after(MINUTE, &mut changes).await, "+y=1 y=2");
    assert_eq!((lists(&informer), server.state().watched()), (vec![2, 2], vec!["*".into()]));
}

#[tokio::test(start_paused = true)]
async fn a_server_that_went_back_behind_a_list_is_noticed() {
    let server = Server::default();
    let (set, builder) = following(&server, &["a"]);
    let (_informer, mut changes) = synced(builder).await;
    server.state().version += 100;
    set.insert("b").unwrap();
    sleep(SECOND).await;
    server.state().version -= 50;
    server.put("b/y", 1);
    assert_eq!(after(3 * MINUTE, &mut changes).await, "+y=1");
}

#[tokio::test(start_paused = true)]
async fn quiet_namespaces_move_on_with_bookmarks_and_without() {
    let server = Server::default();
    let (informer, _changes) = synced(following(&server, &["a"]).1).await;
    let is_current = async || {
        sleep(SECOND).await;
        let current = (server.state().version + 1).to_string();
        status(&informer, "a").applied_version().unwrap().to_string() == current
    };
    assert!(is_current().await);
    server.state().bookmark();
    assert!(is_current().await);
    server.put("other/z", 1);
    assert!(!is_current().await);
    sleep(MINUTE).await;
    server.put("other/z", 2);
    assert!(is_current().await);
}

#[tokio::test(start_paused = true)]
async fn a_namespace_that_overflows_catches_up_on_a_watch_of_its_own() {
    let server = Server::default();
    let (set, builder) = following(&server, &["a"]);
    let (informer, mut changes) = synced(builder).await;
    server.state().slow = Some(("b", 10 * SECOND));
    set.insert("b").unwrap();
    sleep(SECOND).await;
    (0..FLOOD).for_each(|size| server.put("b/y", size));
    let expected = Vec::from_iter((0..FLOOD).map(|size| format!("y={size}"))).join(" ");
    assert!(after(30 * SECOND, &mut changes).await == format!("+{expected}"));
    let watches = || server.verbs().iter().filter(|it| **it == Verb::Watch).count();
    assert_eq!((watches(), server.state().watched()), (2, vec!["*".into()]));

    // One that is being read keeps up.
    (0..FLOOD).for_each(|size| server.put("b/y", size));
    assert!(after(30 * SECOND, &mut changes).await == expected);
    assert_eq!((watches(), lists(&informer)), (2, vec![1, 1]));
}

#[tokio::test(start_paused = true)]
async fn a_namespace_whose_list_fails_holds_up_only_itself() {
    let server = Server::default();
    server.state().forbidden = Some("b");
    let (informer, mut changes) = synced(following(&server, &["a", "b"]).1).await;
    server.put("a/x", 1);
    server.put("b/y", 1);
    server.put("b/y", 2);
    assert_eq!(after(MINUTE, &mut changes).await, "+x=1");
    assert!(status(&informer, "b").is_forbidden() && status(&informer, "a").failures() == 0);
    server.state().forbidden = None;
    assert_eq!(after(MINUTE, &mut changes).await, "+y=2");
}

#[tokio::test(start_paused = true)]
async fn without_cluster_wide_permission_each_namespace_says_so() {
    let server = Server::default();
    server.put("a/x", 1);
    server.state().forbidden = Some("*");
    let informer = following(&server, &["a", "b"]).1.start().unwrap();
    sleep(MINUTE).await;
    for namespace in ["a", "b"] {
        let status = status(&informer, namespace);
        assert!(status.is_forbidden());
        assert!(status.failure().unwrap().to_string().contains("cluster-wide"));
    }
    server.state().forbidden = None;
    sleep(2 * MINUTE).await;
    assert_eq!(informer.store().keys(), [key("a/x")]);
}

#[tokio::test(start_paused = true)]
async fn a_kind_that_goes_is_not_asked_for_until_it_is_back() {
    let server = Server::default();
    server.put("a/x", 1);
    let (_informer, mut changes) = synced(following(&server, &["a"]).1).await;
    sleep(SECOND).await;
    server.state().uninstall();
    assert_eq!(after(MINUTE, &mut changes).await, "-x=1");
    server.state().log.clear();
    sleep(MINUTE).await;
    assert_eq!(server.verbs(), []);
    server.state().absent = false;
    server.put("a/x", 2);
    assert_eq!(after(15 * SECOND, &mut changes).await, "+x=2");
    assert_eq!(server.state().watched(), ["*"]);
}

#[tokio::test(start_paused = true)]
async fn own_selectors_and_kinds_without_versions_get_watches_of_their_own() {
    let labels = |text: &str| Scope::new().labels(text.parse().unwrap());
    for (no_list_versions, expected) in [(false, ["*", "b"].as_slice()), (true, &["a", "b", "c"])] {
        let server = Server::default();
        server.state().no_list_versions = no_list_versions;
        server.state().no_streaming = true;
        let builder = following(&server, &["a", "b", "c"]).1.other_namespaces(labels("size"));
        let (_informer, mut changes) = synced(builder.namespace_with("b", labels("size=1"))).await;
        server.put("a/x", 1);
        server.put("b/y", 1);
        assert_eq!(sorted(&after(SECOND, &mut changes).await), ["+x=1", "+y=1"]);
        assert_eq!(server.state().watched(), expected);
        assert!(server.state().log.iter().all(|it| it.2.contains_key("labelSelector")));
    }
}

#[tokio::test(start_paused = true)]
async fn slots_come_and_go_on_top() {
    let slot = |name| Slots::from_iter([Layout::Key.slot(&key(name))]);
    let (server, held) = (Server::default(), watch::Sender::new(slot("a/x")));
    let share = Share { layout: Layout::Key, sieve: Sieve::Key, held: held.subscribe() };
    let (informer, mut changes) =
        synced(following(&server, &["a", "b"]).1.share(Some(share))).await;
    server.put("a/x", 1);
    server.put("b/y", 1);
    assert_eq!(after(SECOND, &mut changes).await, "+x=1");

    server.state().slow = Some(("b", 10 * SECOND));
    held.send_replace(slot("a/x") | slot("b/y"));
    informer.monitor().claimed(slot("b/y"), false);
    sleep(SECOND).await;
    server.put("b/y", 2);
    informer.monitor().wait_fresh(|_| true, MINUTE).await.unwrap();
    assert_eq!(after(MINUTE, &mut changes).await, "+y=1 y=2");
    held.send_replace(slot("b/y"));
    sleep(SECOND).await;
    assert_eq!(informer.store().keys(), [key("b/y")]);
    assert_eq!(server.verbs().iter().filter(|it| **it != Verb::List).count(), 1);
}

#[tokio::test(start_paused = true)]
async fn any_history_converges_and_never_goes_back() {
    const NAMES: [&str; 3] = ["a", "b", "c"];
    for seed in 0..100 {
        // The informer's jitter comes from the same generator, so a seed repeats.
        fastrand::seed(seed);
        let server = Server::default();
        let (set, builder) = following(&server, &["a"]);
        let (informer, mut changes) = synced(builder).await;
        for size in 0..150 {
            let namespace = NAMES[fastrand::usize(..3)];
            let name = format!("{namespace}/{}", fastrand::u8(..3));
            let cuts = [Cut::Clean, Cut::Broken, Cut::Truncated, Cut::Silent, Cut::Error(410)];
            let cut = cuts[fastrand::usize(..cuts.len())];
            match fastrand::u8(..24) {
                0 | 1 => set.insert(namespace).unwrap(),
                2 => drop(set.remove(namespace)),
                3 => server.state().cut(cut),
                4 => server.unseen(|server| server.put(&name, size)),
                5 => server.state().bookmark(),
                6 => server.state().slow = Some((namespace, fastrand::u32(..8) * SECOND)),
                7 => server.state().faults.push_back(Fault::Status(429)),
                8 | 9 => server.delete(&name),
                10..16 => sleep(fastrand::u32(..12) * SECOND).await,
                16 => tokio::task::yield_now().await,
                _ => server.put(&name, size),
            }
        }
        sleep(10 * MINUTE).await;

        let mut seen = BTreeMap::new();
        for notice in drain(&mut changes) {
            let Notice::Change(key, event) = notice else { continue };
            let size = event.latest().size;
            assert!(seen.insert(key, size) <= Some(size), "seed {seed}");
        }
        let served = server.state().objects.clone().into_iter();
        let served = served.filter(|(key, _)| set.contains(key.namespace().unwrap()));
        let served = BTreeMap::from_iter(served.map(|(key, it)| (key, it["size"].to_string())));
        let store = informer.store();
        let stored = store.keys().into_iter().map(|key| {
            let size = store.get(&key).unwrap().size.to_string();
            (key, size)
        });
        assert_eq!(BTreeMap::from_iter(stored), served, "seed {seed}");
        assert!(server.state().watched().iter().all(|it| it == "*"), "seed {seed}");
    }
}

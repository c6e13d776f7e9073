use std::pin::pin;

use futures::FutureExt;
use kubeloop_store::Store;
use tokio::time::sleep;

use super::*;

#[tokio::test(start_paused = true)]
async fn a_leave_waits_for_its_runs_and_a_rejoin_for_the_leave() {
    let set = NamespaceSet::new(["a", "b"]).unwrap();
    let (revoked, run) = set.hold("a").unwrap();
    let mut left = pin!(set.remove("a"));
    assert!(revoked.is_cancelled());

    set.insert("a").unwrap();
    set.remove("b").await;
    sleep(SLOW_LEAVE * 3).await;
    assert!(left.as_mut().now_or_never().is_none() && set.hold("a").is_none());

    drop(run);
    left.await;
    assert!(!set.hold("a").unwrap().0.is_cancelled());
    assert_eq!(set.names(), ["a"]);
}

#[tokio::test(start_paused = true)]
async fn it_follows_a_store_once_that_has_synced_and_skips_bad_names() {
    assert!(NamespaceSet::new(["../a"]).is_err());
    let (writer, store) = Store::new("tenants");
    let set = NamespaceSet::from_store(store, |name: &&str| (*name).into());
    let settled = async || {
        sleep(Duration::from_secs(1)).await;
        set.names()
    };
    set.start();
    ["a", "b", "Not a name"].into_iter().for_each(|name| writer.insert(name, ()));
    assert!(settled().await.is_empty());
    writer.mark_synced();
    assert_eq!(settled().await, ["a", "b"]);
    writer.remove("a");
    assert_eq!(settled().await, ["b"]);
    drop(writer);
    assert_eq!(settled().await, ["b"]);
}

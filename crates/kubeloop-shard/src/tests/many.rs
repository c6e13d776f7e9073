//! Large groups. The drivers are real; they share views in memory, as JSON for each would take minutes.

use std::{
    num::NonZeroU32,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use tokio::sync::watch;

use super::*;
use crate::{
    driver::Driver,
    machine::{Answer, Request, Settings},
    view::{MemberLease, TableLease, View},
};

const SETTINGS: Settings = Settings {
    layout: "key",
    lease_seconds: NonZeroU32::new(15).unwrap(),
    retry_period: Duration::from_secs(2),
    settle_period: Duration::from_secs(10),
    spacing: builder::SPACING,
    has_leader_lease: false,
};

#[derive(Clone, Default)]
struct Cluster {
    views: watch::Sender<Arc<View>>,
    /// Every request but renewals, refused or not.
    writes: Arc<AtomicUsize>,
    ledger: Ledger,
}

impl Cluster {
    fn join(&self, uid: String) -> (Shard, CancellationToken) {
        let (name, version, layout) = (uid.clone(), String::new(), Some("key".into()));
        let lease = MemberLease { name, version, seconds: SETTINGS.lease_seconds, layout };
        self.change_members(|members| _ = members.insert(uid.clone(), lease));
        let (shard, stop) =
            (Shard::new("web", Layout::Key, secs(15), None), CancellationToken::new());
        self.ledger.employ(shard.clone(), Layout::Key, ms(500));
        let driver =
            Driver::new(SETTINGS, Some(uid.clone()), shard.clone(), self.views.subscribe());
        let (cluster, stopping) = (self.clone(), stop.clone());
        tokio::spawn(async move {
            driver.run(&stopping, secs(10), |request| cluster.serve(request)).await.unwrap();
            cluster.change_members(|members| _ = members.remove(&uid));
        });
        (shard, stop)
    }

    fn change_members(&self, change: impl FnOnce(&mut BTreeMap<String, MemberLease>)) {
        self.views.send_modify(|view| change(Arc::make_mut(&mut Arc::make_mut(view).members)));
    }

    async fn renew(self) {
        for round in 0.. {
            sleep(SETTINGS.retry_period).await;
            self.change_members(|members| {
                members.values_mut().for_each(|it| it.version = format!("{round}"))
            });
        }
    }

    async fn serve(&self, request: Request) -> Answer {
        let version = self.writes.fetch_add(1, Relaxed).to_string();
        sleep(ms(10)).await;
        let (base, content) = match request {
            Request::Create => (None, Err(Blocked::MissingTable)),
            Request::Write { base, table } => (Some(base.version.clone()), Ok(table)),
            other => panic!("{other:?} among healthy members"),
        };
        if self.views.borrow().table_version() != base.as_deref() {
            return Answer::Refused;
        }
        let table = TableLease { uid: String::new(), version, content, json: Vec::new() };
        self.views.send_modify(|view| Arc::make_mut(view).table = Some(Arc::new(table)));
        Answer::Done
    }
}

/// The writes that it takes to start half of the replicas, to double them, and to lose one.
async fn writes(replicas: usize) -> [usize; 3] {
    let cluster = Cluster::default();
    let renewals = tokio::spawn(cluster.clone().renew());
    let (mut members, mut totals) = (Vec::new(), Vec::new());
    for size in [replicas / 2, replicas, replicas - 1] {
        members.extend((members.len()..size).map(|n| {
            cluster.join(format!("{:016x}", kubeloop_core::slot_hash(&[&n.to_string()])))
        }));
        members.drain(size..).for_each(|(_, stop)| stop.cancel());
        cluster.ledger.balanced(&Vec::from_iter(members.iter().map(|it| &it.0))).await;
        sleep(secs(20)).await;
        cluster.ledger.balanced(&Vec::from_iter(members.iter().map(|it| &it.0))).await;
        totals.push(cluster.writes.load(Relaxed));
    }
    sleep(secs(20)).await;
    assert_eq!(cluster.writes.load(Relaxed), totals[2], "the group is not at rest");
    renewals.abort();
    [totals[0], totals[1] - totals[0], totals[2] - totals[1]]
}

#[test]
fn a_hundred_replicas_end_balanced_with_writes_that_grow_linearly() {
    for replicas in [12, 25, 50, 100] {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let writes =
            runtime.enable_time().start_paused(true).build().unwrap().block_on(writes(replicas));
        println!("{replicas} replicas: {writes:?}");
        assert!(writes.iter().all(|&writes| writes <= 5 * replicas), "{replicas}: {writes:?}");
    }
}

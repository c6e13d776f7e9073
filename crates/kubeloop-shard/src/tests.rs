//! The protocol under a model checker, and members on the paused clock.

mod bad_input;
mod balance;
mod checker;
mod formats;
mod many;
mod model;
mod protocol;
mod server;
mod work;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    task::JoinHandle,
    time::{Instant, sleep, timeout},
};

use self::server::{Fault, Server};
use crate::*;

const TABLE: &str = "web-slots";

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// Returns how long it took.
async fn until(what: &str, mut condition: impl FnMut() -> bool) -> Duration {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < secs(300), "gave up waiting for {what}");
        sleep(ms(50)).await;
    }
    start.elapsed()
}

/// Keeps one piece of work going on every slot, and notes overlaps and pauses.
#[derive(Clone, Default)]
struct Ledger(Arc<Mutex<Records>>);

#[derive(Default)]
struct Records {
    workers: BTreeMap<Slot, (Shard, Layout)>,
    stopped: BTreeMap<Slot, Instant>,
    longest_pause: Duration,
    starts: usize,
    overlaps: usize,
}

impl Ledger {
    /// Work takes `drain` to end.
    fn employ(&self, shard: Shard, layout: Layout, drain: Duration) {
        let ledger = self.clone();
        tokio::spawn(async move {
            while let Some(claim) = shard.next_claim().await {
                for slot in claim.start().iter() {
                    let Some(permit) = shard.permit(slot) else { continue };
                    ledger.begin(slot, &shard, layout);
                    let (ledger, shard) = (ledger.clone(), shard.clone());
                    tokio::spawn(async move {
                        permit.revoked().cancelled().await;
                        ledger.0.lock().stopped.insert(slot, Instant::now());
                        sleep(drain).await;
                        let workers = &mut ledger.0.lock().workers;
                        if workers.get(&slot).is_some_and(|it| Arc::ptr_eq(&it.0.0, &shard.0)) {
                            workers.remove(&slot);
                        }
                    });
                }
            }
        });
    }

    fn begin(&self, slot: Slot, shard: &Shard, layout: Layout) {
        let records = &mut *self.0.lock();
        let rivals = records.workers.iter().filter(|(at, it)| **at == slot || it.1 != layout);
        records.overlaps += rivals.filter(|(_, it)| it.0.is_in_term()).count();
        records.workers.insert(slot, (shard.clone(), layout));
        records.starts += 1;
        let pause = records.stopped.remove(&slot).map(|since| since.elapsed());
        records.longest_pause = records.longest_pause.max(pause.unwrap_or_default());
    }

    /// Waits until these shards, and no others, work on equal shares of all slots.
    async fn balanced(&self, shards: &[&Shard]) -> Duration {
        let share = 256 / shards.len()..=256_usize.div_ceil(shards.len());
        until("balance", || {
            let records = self.0.lock();
            assert_eq!(records.overlaps, 0, "a slot had two holders");
            records.workers.len() == 256
                && records.stopped.is_empty()
                && shards.iter().all(|shard| share.contains(&shard.held().len()))
                && shards.iter().fold(Slots::NONE, |all, shard| all | shard.held()) == Slots::ALL
        })
        .await
    }

    /// The number of slots that started, and the longest pause, since the last call.
    fn take(&self) -> (usize, Duration) {
        let records = &mut *self.0.lock();
        (std::mem::take(&mut records.starts), std::mem::take(&mut records.longest_pause))
    }
}

/// A group on a scripted server.
#[derive(Default)]
struct Group {
    server: Server,
    ledger: Ledger,
}

struct Replica {
    server: Server,
    shard: Shard,
    stop: CancellationToken,
    run: JoinHandle<Result<(), Error>>,
}

impl Group {
    /// Its work takes 500 ms to end.
    fn join(&self) -> Replica {
        self.join_with(Layout::Key, |builder| builder)
    }

    fn join_with(&self, layout: Layout, configure: impl FnOnce(Builder) -> Builder) -> Replica {
        let replica = self.join_idle(|builder| configure(builder.layout(layout)));
        self.ledger.employ(replica.shard.clone(), layout, ms(500));
        replica
    }

    /// Nothing takes its claims.
    fn join_idle(&self, configure: impl FnOnce(Builder) -> Builder) -> Replica {
        let (server, stop) = (self.server.fork(), CancellationToken::new());
        let member = configure(Member::builder("web", server.client())).build().unwrap();
        Replica {
            server,
            shard: member.shard(),
            stop: stop.clone(),
            run: tokio::spawn(member.run(stop)),
        }
    }

    async fn settled<const N: usize>() -> (Self, [Replica; N]) {
        let group = Self::default();
        let replicas = [(); N].map(|()| group.join());
        group.balanced(&replicas.each_ref()).await;
        sleep(secs(11)).await;
        group.ledger.take();
        (group, replicas)
    }

    async fn balanced(&self, replicas: &[&Replica]) -> Duration {
        self.ledger.balanced(&Vec::from_iter(replicas.iter().map(|replica| &replica.shard))).await
    }

    fn set_table(&self, text: &str) {
        self.server
            .edit(TABLE, |lease| lease["metadata"]["annotations"]["kubeloop/slots"] = text.into());
    }

    fn table(&self) -> Value {
        let text = &self.server.get(TABLE)["metadata"]["annotations"]["kubeloop/slots"];
        serde_json::from_str(text.as_str().unwrap()).unwrap()
    }
}

impl Replica {
    fn lease(&self) -> String {
        let log = self.server.log();
        log.iter()
            .find_map(|line| line.strip_prefix("PUT ").filter(|it| *it != TABLE))
            .unwrap()
            .into()
    }

    async fn outcome(self) -> Result<(), Error> {
        timeout(secs(300), self.run).await.unwrap().unwrap()
    }

    async fn leave(self) {
        self.stop.cancel();
        self.outcome().await.unwrap();
    }
}

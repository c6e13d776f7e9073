//! Sharded managers, and what their tests share.

mod bad_input;
mod handovers;
mod rolling;
mod stores;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use k8s_openapi::api::{coordination::v1::Lease, core::v1::ConfigMap};
use kube_client::api::{Patch as KubePatch, PatchParams};
use kubeloop::{
    controller::Controller,
    manager::Builder,
    prelude::*,
    shard::{Layout, Slots},
};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::sleep;

use super::{Running, any_port};
use crate::support::*;

const LEASE_DURATION: Duration = Duration::from_secs(7);
const TABLE: &str = "test-slots";
/// How long a cancelled reconcile takes to return.
const WRAP_UP: Duration = Duration::from_millis(400);

/// A namespace with an empty table, since a new one would wait out a Lease duration.
async fn group(layout: &str) -> Env {
    let env = Env::new().await;
    let metadata = json!({ "name": TABLE, "labels": { "kubeloop/shard-group": "test" } });
    let lease = serde_json::from_value(json!({ "metadata": metadata })).unwrap();
    let uid = env.api::<Lease>().create(&Default::default(), &lease).await.unwrap().uid();
    let table = json!({ "v": 1, "uid": uid, "serial": 0, "layout": layout, "members": {} });
    write_table(&env, &table.to_string()).await;
    env
}

async fn write_table(env: &Env, text: &str) {
    let patch =
        KubePatch::Merge(json!({ "metadata": { "annotations": { "kubeloop/slots": text } } }));
    env.api::<Lease>().patch(TABLE, &PatchParams::default(), &patch).await.unwrap();
}

fn sharded(env: &Env, client: kube::Client) -> Builder {
    let namespace = env.namespace.clone();
    Manager::builder("test", client)
        .cache(|cache| cache.namespaces([&*env.namespace]))
        .probe_addr(any_port())
        .sharding(true)
        .shard_settle_period(Duration::from_millis(250))
        .elector(|it| {
            it.namespace(namespace)
                .lease_duration(LEASE_DURATION)
                .renew_deadline(Duration::from_secs(6))
                .retry_period(Duration::from_millis(250))
        })
}

fn slots(manager: &Manager) -> Slots {
    Slots::parse(&manager.inspect().shard.unwrap().ranges).unwrap_or_default()
}

fn holds(manager: &Manager, env: &Env, name: &str) -> bool {
    slots(manager).contains(Layout::Key.slot(&ObjectKey::namespaced(&env.namespace, name)))
}

async fn until_balanced(managers: &[&Manager]) {
    eventually("balance", async || {
        let all = Vec::from_iter(managers.iter().map(|it| slots(it).len()));
        all.iter().sum::<usize>() == 256 && all.iter().all(|&it| it >= 256 / managers.len())
    })
    .await;
}

async fn until_problem(manager: &Manager, text: &str) {
    let problem = || manager.inspect().shard.unwrap().blocked.unwrap_or_default();
    eventually(text, async || problem().contains(text)).await;
}

fn stored(manager: &Manager, kind: &str) -> usize {
    let watches = manager.inspect().watches.into_iter().filter(|it| it.kind.ends_with(kind));
    BTreeMap::from_iter(watches.map(|it| (it.store, it.objects))).values().sum()
}

/// Makes ConfigMaps with the value 0.
async fn create(env: &Env, prefix: &str, count: usize) -> Vec<String> {
    let names = Vec::from_iter((0..count).map(|n| format!("{prefix}-{n}")));
    stream::iter(&names)
        .for_each_concurrent(16, async |it| _ = env.put_config_map(it, "0").await)
        .await;
    names
}

fn value(map: &ConfigMap) -> u32 {
    map.data.as_ref().unwrap()["value"].parse().unwrap()
}

/// What all replicas have done with ConfigMaps. One whose name begins with `long` is reconciled
/// until that is cancelled, so any second holder overlaps with it.
#[derive(Clone, Default)]
struct Work(Arc<Mutex<Record>>);

#[derive(Default)]
struct Record {
    keys: BTreeMap<String, LastRun>,
    faults: Vec<String>,
}

#[derive(Default)]
struct LastRun {
    replica: String,
    value: u32,
    running: u32,
}

struct Run(Work, String);

impl Drop for Run {
    fn drop(&mut self) {
        self.0.0.lock().keys.get_mut(&self.1).unwrap().running -= 1;
    }
}

struct Replica {
    name: String,
    manager: Manager,
    running: Running,
}

impl Work {
    fn controller(&self, manager: &Manager, replica: &str) -> Controller<ObjectKey> {
        let (work, replica) = (self.clone(), replica.to_owned());
        let controller = manager.controller::<ConfigMap>().reconcile(move |map, cx| {
            let run = work.begin(&replica, &map);
            async move {
                if run.1.starts_with("long") {
                    cx.cancelled().await;
                    sleep(WRAP_UP).await;
                }
                drop(run);
                Ok(Action::done())
            }
        });
        controller.workers(64)
    }

    fn begin(&self, replica: &str, map: &ConfigMap) -> Run {
        let (Record { keys, faults }, name) = (&mut *self.0.lock(), map.name_any());
        let last = keys.entry(name.clone()).or_default();
        if last.running > 0 {
            faults.push(format!("{name} ran on {} and {replica} at once", last.replica));
        } else if value(map) < last.value {
            faults.push(format!("{replica} saw an older {name} than {}", last.replica));
        }
        *last = LastRun { replica: replica.into(), value: value(map), running: last.running + 1 };
        Run(self.clone(), name)
    }

    fn start(&self, builder: Builder) -> Replica {
        let (manager, name) = (builder.build().unwrap(), unique("replica"));
        manager.add(self.controller(&manager, &name)).unwrap();
        Replica { name, running: Running::new(&manager), manager }
    }

    fn read<R>(&self, read: impl FnOnce(&BTreeMap<String, LastRun>) -> R) -> R {
        let record = self.0.lock();
        assert_eq!(record.faults, [""; 0]);
        read(&record.keys)
    }

    fn running(&self) -> u32 {
        self.read(|keys| keys.values().map(|it| it.running).sum())
    }

    /// Waits until the replicas have equal shares, and each of `count` keys was last run by its holder.
    async fn until_divided(&self, env: &Env, replicas: &[&Replica], count: usize) {
        until_balanced(&Vec::from_iter(replicas.iter().map(|it| &it.manager))).await;
        eventually_eq("the keys that their holder has run", count, async || {
            let held =
                BTreeMap::from_iter(replicas.iter().map(|it| (&it.name, slots(&it.manager))));
            let is_done = |(name, last): &(&String, &LastRun)| {
                let slot = Layout::Key.slot(&ObjectKey::namespaced(&env.namespace, name));
                held.get(&last.replica).is_some_and(|slots| slots.contains(slot))
                    && (last.running == 1 || !name.starts_with("long"))
            };
            self.read(|keys| keys.iter().filter(is_done).count())
        })
        .await;
    }

    async fn until_all_run_on(&self, replica: &Replica, count: usize) {
        let is_there = |last: &&LastRun| last.replica == replica.name && last.running == 1;
        let there = async || self.read(|keys| keys.values().filter(is_there).count());
        eventually_eq("the keys on one replica", count, there).await;
    }
}

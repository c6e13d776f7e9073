//! Holds the replicas' journals and requests to the invariants. It uses no part of the library.

mod history;
mod levels;
mod reads;
mod retries;
mod runs;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, ensure};
use history::History;
use levels::Levels;
use reads::Reads;
use runs::Runs;

use crate::{
    clock::Time,
    journal::{Contents, Entry, Outcome, StoreName},
};

/// Later violations are only counted.
const PRINTED: u64 = 50;

#[derive(Default)]
pub(crate) struct Checker {
    /// How many of the workload's changes the server accepted.
    pub(crate) changes: u64,
    replicas: Vec<Replica>,
    /// When anyone first set out to delete each UID.
    deletions: HashMap<String, Time>,
    events: u64,
    duplicates: u64,
    retries: usize,
    violations: u64,
}

#[derive(Default)]
struct Replica {
    managers: Vec<Time>,
    outages: Vec<Outage>,
    exchanges: Vec<Exchange>,
    stores: BTreeMap<StoreName, History>,
    runs: Runs,
    reads: Reads,
    levels: Levels,
}

impl Replica {
    /// How many managers it had made by then.
    fn manager(&self, at: Time) -> usize {
        self.managers.partition_point(|&began| began <= at)
    }
}

/// A time in which a replica was paused, or else cut off.
pub(crate) struct Outage {
    pub(crate) from: Time,
    pub(crate) to: Time,
    pub(crate) paused: bool,
}

/// A request as a replica's proxy saw it.
pub(crate) struct Exchange {
    pub(crate) purpose: Purpose,
    pub(crate) at: Time,
    pub(crate) status: Option<u16>,
}

#[derive(PartialEq)]
pub(crate) enum Purpose {
    /// Takes or renews the Lease.
    Renewal,
    /// An informer's list or watch.
    Sync { resource: String, streaming: bool },
}

impl Checker {
    /// Returns the new replica's number.
    pub(crate) fn add_replica(&mut self) -> usize {
        self.replicas.push(Replica::default());
        self.replicas.len() - 1
    }

    pub(crate) fn take(&mut self, number: usize, at: Time, entry: Entry) {
        let Replica { managers, stores, runs, reads, levels, .. } = &mut self.replicas[number];
        let mut verdict = Ok(());
        match entry {
            Entry::Manager => {
                managers.push(at);
                stores.clear();
            }
            Entry::Change { store, name, old, new } => {
                self.events += 1;
                verdict = stores.entry(store).or_default().apply(&name, old, new);
                verdict = verdict.with_context(|| format!("the history of {name} in {store:?}"));
            }
            Entry::Contents { store, contents } => {
                stores.entry(store).or_default().read = Some(contents);
            }
            Entry::Started { name, woke } => verdict = runs.start(name, woke, at),
            Entry::Finished { name, outcome } => verdict = runs.finish(&name, outcome, at),
            Entry::Read { scope, contents } => verdict = reads.read(&scope, &contents, at),
            Entry::Wrote { scope, name, uid, version } => {
                reads.acknowledged(scope, name, uid, Some(version));
            }
            Entry::Deleted { scope, name, uid } => reads.acknowledged(scope, name, uid, None),
            Entry::Created { scope, slot, uid } => reads.created(scope, slot, uid, at),
            Entry::Deleting { uid, duplicate } => {
                self.duplicates += u64::from(duplicate && !self.deletions.contains_key(&uid));
                self.deleting(uid, at);
            }
            Entry::Level(level) => verdict = levels.sample(level, at),
        }
        self.judge(number, verdict.err());
    }

    pub(crate) fn deleting(&mut self, uid: String, at: Time) {
        self.deletions.entry(uid).and_modify(|first| *first = at.min(*first)).or_insert(at);
    }

    pub(crate) fn outage(&mut self, number: usize, outage: Outage) {
        self.replicas[number].outages.push(outage);
    }

    pub(crate) fn replica_ended(&mut self, number: usize, at: Time, exchanges: Vec<Exchange>) {
        self.replicas[number].runs.end_all(at);
        self.replicas[number].exchanges = exchanges;
    }

    /// Fails unless a replica's stores, and what its subscribers made of their events, are as expected.
    pub(crate) fn compare(
        &self,
        number: usize,
        expected: &BTreeMap<StoreName, Contents>,
    ) -> Result<()> {
        expected.iter().try_for_each(|(store, contents)| {
            let history = self.replicas[number].stores.get(store).context("it has not synced");
            let verdict = history.and_then(|history| history.compare(contents));
            verdict.with_context(|| format!("{store:?} in replica {number}"))
        })
    }

    /// Fails until the journals show life after `since`: a retry, since retries that have stopped
    /// leave no gap to check, and a fresh sample of each replica's size.
    pub(crate) fn check_alive(&self, numbers: &[usize], since: Time) -> Result<()> {
        let retried = self.replicas.iter().any(|replica| retries::any_since(replica, since));
        ensure!(retried, "the Order that always fails is not being retried");
        for &number in numbers {
            ensure!(self.replicas[number].levels.sampled > since, "replica {number} is silent");
        }
        Ok(())
    }

    pub(crate) fn at_rest(&mut self, numbers: &[usize]) {
        for &number in numbers {
            let verdict = self.replicas[number].levels.at_rest();
            self.judge(number, verdict.err());
        }
    }

    /// Runs the checks that need every journal, once all replicas have ended.
    pub(crate) fn finish(&mut self) {
        for number in 0..self.replicas.len() {
            let replica = &self.replicas[number];
            let mut found = replica.reads.unexplained(&self.deletions);
            found.extend(runs::outside_terms(replica));
            let gaps = retries::gaps(replica);
            self.retries += gaps.len();
            found.extend(gaps.iter().filter_map(|gap| gap.check(replica).err()));
            self.judge(number, found);
        }
        runs::overlaps(&self.replicas).into_iter().for_each(|overlap| self.violated(overlap));
    }

    fn judge(&mut self, number: usize, errors: impl IntoIterator<Item = anyhow::Error>) {
        errors.into_iter().for_each(|error| self.violated(format!("replica {number}: {error:#}")));
    }

    pub(crate) fn violated(&mut self, message: String) {
        self.violations += 1;
        if self.violations <= PRINTED {
            println!("VIOLATION {message}");
        }
    }

    pub(crate) fn violations(&self) -> u64 {
        self.violations
    }

    pub(crate) fn print(&self) {
        let sum =
            |count: &dyn Fn(&Replica) -> usize| self.replicas.iter().map(count).sum::<usize>();
        println!("{:>9}  changes made by the workload", self.changes);
        println!("{:>9}  events checked", self.events);
        println!("{:>9}  reconciles checked", sum(&|it| it.runs.finished.len()));
        for outcome in [Outcome::Failed, Outcome::Panicked, Outcome::Dropped] {
            let count =
                sum(&|it| it.runs.finished.iter().filter(|it| it.outcome == outcome).count());
            println!("{count:>13}  {}", format!("{outcome:?}").to_lowercase());
        }
        println!("{:>9}  reads checked against acknowledged writes", sum(&|it| it.reads.checked));
        println!("{:>9}  retry delays checked", self.retries);
        println!("{:>9}  children created", sum(&|it| it.reads.creations));
        println!("{:>13}  removed as duplicates of an unacknowledged create", self.duplicates);
        println!(
            "{:>9}  managers, in {} processes",
            sum(&|it| it.managers.len()),
            self.replicas.len()
        );
        println!("{:>9}  {}", "", self.replicas[0].levels);
    }
}

//! Holds the replicas' journals and requests to the invariants. It uses no part of the library.

mod absences;
mod calls;
mod deletions;
mod history;
mod levels;
mod reads;
mod reports;
mod retries;
mod runs;
#[cfg(test)]
mod tests;
mod timeline;
mod wakeups;

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, ensure};
pub(crate) use calls::{Answer, Call, Calls};
pub(crate) use deletions::{Found, Rest};
use history::History;
use levels::Levels;
use reads::Reads;
pub(crate) use reports::Reports;
use runs::Runs;

use crate::{
    clock::Time,
    journal::{Contents, Entry, Outcome, Ports, StoreName},
};

/// Later violations are only counted.
const PRINTED: u64 = 50;

#[derive(Default)]
pub(crate) struct Checker {
    /// How many of the workload's changes the server accepted.
    pub(crate) changes: u64,
    pub(crate) reports: Reports,
    pub(crate) calls: Calls,
    objects: usize,
    is_sharded: bool,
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
    has_ended: bool,
    ports: Option<Ports>,
    outages: Vec<Outage>,
    /// In order of time.
    exchanges: Vec<Exchange>,
    stores: BTreeMap<StoreName, History>,
    runs: Runs,
    /// Those that have yet to be judged.
    report_runs: Runs,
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
    /// Takes or renews a member's own Lease.
    Membership,
    /// Writes the Report with this number, or a child of it.
    Write { report: usize },
    /// Deletes the Output with this key, on condition of this UID.
    Delete { report: usize, key: String, uid: Option<String> },
    /// An informer's list or watch.
    Sync { resource: String, streaming: bool },
}

impl Checker {
    pub(crate) fn new(objects: usize, is_sharded: bool) -> Self {
        Self { objects, is_sharded, ..Self::default() }
    }

    /// Returns the new replica's number.
    pub(crate) fn add_replica(&mut self) -> usize {
        self.replicas.push(Replica::default());
        self.replicas.len() - 1
    }

    pub(crate) fn take(&mut self, number: usize, at: Time, entry: Entry) {
        let Replica { managers, ports, stores, runs, report_runs, reads, levels, .. } =
            &mut self.replicas[number];
        let mut verdict = Ok(());
        match entry {
            Entry::Manager => {
                managers.push(at);
                *ports = None;
                stores.clear();
                self.reports.absences.began(number, at);
            }
            Entry::Listening(now) => *ports = Some(now),
            Entry::OutOfScope { key } => {
                verdict = stores.entry(StoreName::Inputs).or_default().leave(&key);
                self.reports.absences.left(number, &key, at);
            }
            Entry::Report(report, step) => {
                let manager = (number, managers.len());
                verdict = self.reports.take(manager, report_runs, report, step, at);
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

    pub(crate) fn requested(&mut self, number: usize, exchanges: Vec<Exchange>) {
        let known = &mut self.replicas[number].exchanges;
        for exchange in exchanges {
            if let Purpose::Write { .. } | Purpose::Delete { .. } = exchange.purpose {
                self.reports.requested(number, exchange);
            } else {
                known.insert(known.partition_point(|it| it.at <= exchange.at), exchange);
            }
        }
    }

    pub(crate) fn replica_ended(&mut self, number: usize, at: Time) {
        let replica = &mut self.replicas[number];
        replica.runs.end_all(at);
        replica.report_runs.end_all(at);
        replica.stores.clear();
        (replica.ports, replica.has_ended) = (None, true);
    }

    /// When a run of a Report last succeeded, or a manager last started.
    pub(crate) fn last_progress(&self) -> Time {
        let managers = self.replicas.iter().filter_map(|replica| replica.managers.last().copied());
        managers.fold(self.reports.last_success, Time::max)
    }

    pub(crate) fn ports(&self, number: usize) -> Option<Ports> {
        self.replicas[number].ports
    }

    pub(crate) fn called(&mut self, call: &Call) {
        let verdict = self.calls.judge(call);
        self.judge(call.replica, verdict.err());
    }

    /// Fails unless a Report's last good run saw `expected`, and its manager is still at work.
    pub(crate) fn check_last_run(&self, report: usize, expected: &Contents) -> Result<()> {
        let (number, manager) = self.reports.last_runs.compare(report, expected)?;
        let replica = &self.replicas[number];
        let is_current = !replica.has_ended && replica.managers.len() == manager;
        ensure!(is_current, "it has not run since replica {number} gave it up");
        Ok(())
    }

    /// Judges, and then forgets, all that concerns Reports before `now`. Every journal and every
    /// request must have been taken up to then.
    pub(crate) fn judge_reports(&mut self, now: Time, rest: Option<&Rest>) {
        let lease = if self.is_sharded { Purpose::Membership } else { Purpose::Renewal };
        let all = Vec::from_iter(self.replicas.iter_mut().map(|it| it.report_runs.take_until(now)));
        for (number, runs) in all.iter().enumerate() {
            let mut found = runs::outside_terms(&self.replicas[number], runs, &lease);
            found.extend(
                runs.iter().filter_map(|it| self.reports.absences.check_run(number, it).err()),
            );
            self.judge(number, found);
        }
        let mut found = runs::overlaps(self.replicas.iter().zip(&all));
        found.extend(self.reports.judge_requests(now, rest));
        found.into_iter().for_each(|message| self.violated(message));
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
            let verdict = self.replicas[number].levels.at_rest(self.objects);
            self.judge(number, verdict.err());
        }
    }

    /// Runs the checks that need every journal, once all replicas have ended.
    pub(crate) fn finish(&mut self) {
        self.judge_reports(Time::MAX, None);
        for number in 0..self.replicas.len() {
            let replica = &self.replicas[number];
            let mut found = replica.reads.unexplained(&self.deletions);
            found.extend(runs::outside_terms(replica, &replica.runs.finished, &Purpose::Renewal));
            let gaps = retries::gaps(replica);
            self.retries += gaps.len();
            found.extend(gaps.iter().filter_map(|gap| gap.check(replica).err()));
            self.judge(number, found);
        }
        let overlaps = runs::overlaps(self.replicas.iter().map(|it| (it, &it.runs.finished)));
        overlaps.into_iter().for_each(|overlap| self.violated(overlap));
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
        println!("{:>9}  reconciles of Orders checked", sum(&|it| it.runs.finished.len()));
        for outcome in [Outcome::Failed, Outcome::Panicked, Outcome::Dropped] {
            let count =
                sum(&|it| it.runs.finished.iter().filter(|it| it.outcome == outcome).count());
            println!("{count:>13}  {}", format!("{outcome:?}").to_lowercase());
        }
        println!("{:>9}  reads checked against acknowledged writes", sum(&|it| it.reads.checked));
        println!("{:>9}  retry delays checked", self.retries);
        println!("{:>9}  children created", sum(&|it| it.reads.creations));
        println!("{:>13}  removed as duplicates of an unacknowledged create", self.duplicates);
        self.reports.print();
        self.calls.print();
        println!(
            "{:>9}  managers, in {} processes",
            sum(&|it| it.managers.len()),
            self.replicas.len()
        );
        println!("{:>9}  {}", "", self.replicas[0].levels);
    }
}

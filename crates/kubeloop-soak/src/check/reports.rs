//! Hands what replicas do with Reports to the checks that it concerns.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;

use super::{
    Exchange, Purpose,
    absences::Absences,
    deletions::{Deletions, Rest},
    runs::Runs,
    wakeups::{LastRuns, Manager},
};
use crate::{clock::Time, journal::Step, layout};

#[derive(Default)]
pub(crate) struct Reports {
    pub(crate) absences: Absences,
    pub(crate) deletions: Deletions,
    pub(crate) quiet_changes: u64,
    /// How often each was staged.
    pub(crate) races: BTreeMap<&'static str, u64>,
    /// When a run last succeeded.
    pub(super) last_success: Time,
    /// When each last had a run that was between its reads and its writes.
    pub(crate) working: HashMap<usize, Time>,
    /// When each last had a run that ended.
    pub(crate) finished: HashMap<usize, Time>,
    pub(super) last_runs: LastRuns,
    /// When each run that is open began, by replica and Report.
    began: HashMap<(usize, usize), Time>,
    /// With their replicas. They wait until the journals have caught up with them.
    writes: Vec<(usize, Exchange)>,
    runs: u64,
}

impl Reports {
    pub(super) fn take(
        &mut self,
        manager: Manager,
        runs: &mut Runs,
        report: usize,
        step: Step,
        at: Time,
    ) -> Result<()> {
        let run = (manager.0, report);
        match step {
            Step::Started { woke } => {
                self.runs += 1;
                self.began.insert(run, at);
                runs.start(layout::report_key(report), woke, at)?;
            }
            Step::Working => _ = self.working.insert(report, at),
            Step::Created { key, uid, owner } => self.deletions.created(key, uid, owner, at),
            Step::Pruning { owner, applied } => self.deletions.pruning(run, owner, applied, at),
            Step::Saw(saw) => {
                let began = self.began.get(&run).copied().unwrap_or(at);
                self.last_success = self.last_success.max(at);
                self.last_runs.succeeded(report, manager, began, saw);
            }
            Step::Finished(outcome) => {
                self.began.remove(&run);
                self.finished.insert(report, at);
                self.deletions.finished(run, at);
                runs.finish(&layout::report_key(report), outcome, at)?;
            }
        }
        Ok(())
    }

    pub(super) fn requested(&mut self, replica: usize, write: Exchange) {
        self.writes.push((replica, write));
    }

    pub(super) fn judge_requests(&mut self, now: Time, rest: Option<&Rest>) -> Vec<String> {
        let mut found = Vec::new();
        for (replica, Exchange { purpose, at, status }) in
            self.writes.extract_if(.., |it| it.1.at < now)
        {
            let verdict = match purpose {
                Purpose::Write { report } => self.absences.check_write(replica, report, at),
                Purpose::Delete { report, key, uid } => {
                    let reason = self.deletions.requested(
                        (replica, report),
                        &key,
                        uid.as_deref(),
                        at,
                        status,
                    );
                    self.absences.check_write(replica, report, at).and(reason)
                }
                _ => Ok(()),
            };
            found.extend(verdict.err().map(|error| format!("replica {replica}: {error:#}")));
        }
        found.extend(rest.into_iter().flat_map(|rest| self.deletions.at_rest(rest)));
        found
    }

    pub(super) fn print(&self) {
        let Deletions { judged, foreign, left_behind, .. } = &self.deletions;
        println!("{:>9}  reconciles of Reports checked", self.runs);
        println!("{:>9}  changes that were then left alone", self.quiet_changes);
        println!("{:>9}  races staged", self.races.values().sum::<u64>());
        self.races.iter().for_each(|(name, count)| println!("{count:>13}  {name}"));
        println!("{judged:>9}  deletions of children checked, beside {foreign} foreign objects");
        println!("{left_behind:>13}  children came too late for their owner's finalizer");
    }
}

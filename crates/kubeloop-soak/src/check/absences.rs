//! Nothing is reconciled, pruned or finalized in a namespace that has left.
//!
//! A replica has until its own store drops the namespace's objects, which it must do before the next
//! rest. A manager that starts after the label has gone has no such time.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::runs::Run;
use crate::{clock::Time, layout};

/// For a proxy that is slow to read a request, or a list that is served from the watch cache.
const LAG: Duration = Duration::from_secs(2);

/// At most one namespace is out at a time.
#[derive(Default)]
pub(crate) struct Absences(Vec<Absence>);

struct Absence {
    namespace: &'static str,
    /// When the label's removal was acknowledged. A replica may learn of it sooner than the driver.
    from: Time,
    /// When the driver set out to put it back.
    to: Time,
    /// Since when replicas are known to be without it.
    known: Vec<(usize, Time)>,
}

impl Absences {
    pub(crate) fn count(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn current(&self) -> Option<&'static str> {
        self.0.last().filter(|it| it.to == Time::MAX).map(|it| it.namespace)
    }

    /// Before the label's removal is sent.
    pub(crate) fn begin(&mut self, namespace: &'static str) {
        self.0.push(Absence { namespace, from: Time::MAX, to: Time::MAX, known: Vec::new() });
    }

    pub(crate) fn acknowledge(&mut self, at: Time) {
        self.0.last_mut().into_iter().for_each(|absence| absence.from = at);
    }

    /// Returns the namespace that was out, if one was.
    pub(crate) fn end(&mut self, at: Time) -> Option<&'static str> {
        let absence = self.0.last_mut().filter(|it| it.to == Time::MAX)?;
        absence.to = at;
        Some(absence.namespace)
    }

    /// A replica has made a new manager.
    pub(super) fn began(&mut self, replica: usize, at: Time) {
        if let Some(absence) = self.0.last_mut().filter(|it| it.from < at.saturating_sub(LAG)) {
            absence.known.push((replica, at));
        }
    }

    /// A replica's store has dropped the object with this key.
    pub(super) fn left(&mut self, replica: usize, key: &str, at: Time) {
        if let Some(absence) = self.0.last_mut().filter(|it| it.namespace == layout::split(key).0)
            && absence.known.iter().all(|(known, _)| *known != replica)
        {
            absence.known.push((replica, at));
        }
    }

    pub(super) fn check_run(&self, replica: usize, run: &Run) -> Result<()> {
        let is_out = |report| self.covers(replica, report, run.from, run.to);
        let report = layout::report_of(&run.name);
        ensure!(!report.is_some_and(is_out), "{} ran after its namespace had left", run.name);
        Ok(())
    }

    pub(super) fn check_write(&self, replica: usize, report: usize, at: Time) -> Result<()> {
        let is_out = self.covers(replica, report, at, at.saturating_sub(LAG));
        ensure!(
            !is_out,
            "it wrote for {} after that namespace had left",
            layout::report_key(report)
        );
        Ok(())
    }

    /// Whether something began before an absence ended, and ended after the replica knew of that.
    fn covers(&self, replica: usize, report: usize, began: Time, ended: Time) -> bool {
        let own = self.0.iter().filter(|it| it.namespace == layout::namespace(report));
        own.filter(|it| began < it.to).any(|absence| {
            absence
                .known
                .iter()
                .any(|&(who, since)| who == replica && since < ended.min(absence.to))
        })
    }
}

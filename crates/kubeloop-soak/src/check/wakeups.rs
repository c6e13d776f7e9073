//! No run is missed: at rest, each key's last good run has seen the final version of all it read.

use std::collections::HashMap;

use anyhow::{Context, Result, bail};

use crate::{clock::Time, journal::Contents};

/// A replica's number, and how many managers it had made.
pub(super) type Manager = (usize, usize);

/// By Report.
#[derive(Default)]
pub(super) struct LastRuns(HashMap<usize, LastRun>);

struct LastRun {
    manager: Manager,
    began: Time,
    saw: Contents,
}

impl LastRuns {
    /// The journals of different replicas are read in no particular order.
    pub(super) fn succeeded(
        &mut self,
        report: usize,
        manager: Manager,
        began: Time,
        saw: Contents,
    ) {
        if self.0.get(&report).is_none_or(|last| last.began <= began) {
            self.0.insert(report, LastRun { manager, began, saw });
        }
    }

    /// Returns who made the run.
    pub(super) fn compare(&self, report: usize, expected: &Contents) -> Result<Manager> {
        let LastRun { manager, saw, .. } = self.0.get(&report).context("it has had no good run")?;
        let mut keys = saw.keys().chain(expected.keys());
        if let Some(key) = keys.find(|key| saw.get(*key) != expected.get(*key)) {
            let (replica, saw, now) = (manager.0, saw.get(key), expected.get(key));
            bail!(
                "a run was missed: the last good one, on replica {replica}, saw {key} as {saw:?}, not {now:?}"
            );
        }
        Ok(*manager)
    }
}

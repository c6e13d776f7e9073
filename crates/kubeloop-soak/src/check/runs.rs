//! A key never has two reconciles at once, and none starts after its replica's term has ended.

use std::collections::HashMap;

use anyhow::{Context, Error, Result, anyhow, ensure};

use super::{Purpose, Replica};
use crate::{clock::Time, journal::Outcome, timing::TERM};

#[derive(Default)]
pub(super) struct Runs {
    pub(super) finished: Vec<Run>,
    /// When each key's thread woke, and when its run began.
    open: HashMap<String, (Time, Time)>,
}

pub(super) struct Run {
    pub(super) name: String,
    pub(super) woke: Time,
    pub(super) from: Time,
    pub(super) to: Time,
    pub(super) outcome: Outcome,
}

impl Runs {
    pub(super) fn start(&mut self, name: String, woke: Time, at: Time) -> Result<()> {
        let earlier = self.open.insert(name.clone(), (woke, at));
        ensure!(earlier.is_none(), "{name} has two reconciles at once");
        Ok(())
    }

    pub(super) fn finish(&mut self, name: &str, outcome: Outcome, to: Time) -> Result<()> {
        let open = self.open.remove_entry(name);
        let (name, (woke, from)) = open.with_context(|| format!("{name} finished twice"))?;
        self.finished.push(Run { name, woke, from, to, outcome });
        Ok(())
    }

    /// Takes the runs that began before `now`. One that is still open counts until then, and stays.
    pub(super) fn take_until(&mut self, now: Time) -> Vec<Run> {
        let mut taken = Vec::from_iter(self.finished.extract_if(.., |run| run.from < now));
        let open = self.open.iter().filter(|(_, (_, from))| *from < now);
        taken.extend(open.map(|(name, &(woke, from))| Run {
            name: name.clone(),
            woke,
            from,
            to: now,
            outcome: Outcome::Dropped,
        }));
        taken
    }

    pub(super) fn end_all(&mut self, to: Time) {
        for (name, (woke, from)) in self.open.drain() {
            self.finished.push(Run { name, woke, from, to, outcome: Outcome::Dropped });
        }
    }
}

/// A term counts from when a renewal was sent, which is before the proxy received it.
pub(super) fn outside_terms(replica: &Replica, runs: &[Run], lease: &Purpose) -> Vec<Error> {
    let renewals = replica.exchanges.iter().filter(|exchange| {
        exchange.purpose == *lease && matches!(exchange.status, Some(200 | 201))
    });
    let renewals: Vec<Time> = renewals.map(|exchange| exchange.at).collect();
    let is_late = |run: &&Run| {
        let earlier = &renewals[..renewals.partition_point(|&at| at <= run.from)];
        earlier.last().is_none_or(|&renewed| run.woke > renewed + TERM)
    };
    let late = runs.iter().filter(is_late);
    late.map(|run| anyhow!("a reconcile of {} started without the Lease", run.name)).collect()
}

/// Between replicas. A run counts until its process is paused: it is dropped only on waking.
pub(super) fn overlaps<'a>(
    replicas: impl Iterator<Item = (&'a Replica, &'a Vec<Run>)>,
) -> Vec<String> {
    let mut spans = Vec::new();
    for (number, (replica, runs)) in replicas.enumerate() {
        for run in runs {
            let pause = replica.outages.iter().find(|it| it.paused && it.to >= run.woke);
            let to = pause.map_or(run.to, |pause| pause.from.min(run.to));
            spans.extend((run.from < to).then_some((&run.name, run.from, to, number)));
        }
    }
    spans.sort();
    let overlap = |&[(name, _, to, first), (next, from, _, second)]: &[_; 2]| {
        (name == next && from < to && first != second)
            .then(|| format!("replicas {first} and {second} reconciled {name} at once"))
    };
    spans.array_windows().filter_map(overlap).collect()
}

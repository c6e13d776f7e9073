//! Retries come no sooner than their backoff allows, and not much later than its cap.

use std::{collections::HashMap, time::Duration};

use anyhow::{Result, ensure};

use super::{Purpose, Replica, runs::Run};
use crate::{
    clock::Time,
    kinds::DOOMED,
    timing::{RECONCILE_BACKOFF, WATCH_BACKOFF},
};

/// For a busy machine.
const SLACK: Duration = Duration::from_secs(10);
/// How long after a manager's start a request cannot be told from its predecessor's.
const HANDOVER: Duration = Duration::from_secs(2);

/// The time from a failure to the next attempt.
pub(super) struct Gap {
    what: String,
    from: Time,
    to: Time,
    least: Duration,
    most: Duration,
}

impl Gap {
    pub(super) fn check(&self, replica: &Replica) -> Result<()> {
        let Self { what, from, to, least, most } = self;
        let gap = *to - *from;
        ensure!(gap >= *least, "{what} was retried after {gap:?}, before {least:?}");
        let interrupted = replica.outages.iter().any(|it| it.from < *to && it.to > *from);
        ensure!(interrupted || gap <= *most + SLACK, "{what} was retried only after {gap:?}");
        Ok(())
    }
}

/// Whether the key that always fails has run after `since`, and not for its manager's first time.
pub(super) fn any_since(replica: &Replica, since: Time) -> bool {
    let mut runs = replica.runs.finished.iter().rev().filter(|run| run.name == DOOMED);
    let (Some(last), Some(before)) = (runs.next(), runs.next()) else { return false };
    last.from > since && replica.manager(last.from) == replica.manager(before.from)
}

pub(super) fn gaps(replica: &Replica) -> Vec<Gap> {
    // Each manager starts its backoffs afresh.
    let manager = |at: Time| replica.manager(at);
    let mut gaps = Vec::new();

    let mut failed = HashMap::new();
    for runs in replica.runs.finished.split_inclusive(|run| run.name == DOOMED) {
        let Some((run, others)) = runs.split_last().filter(|it| it.0.name == DOOMED) else { break };
        let (failures, last) = failed.entry(manager(run.from)).or_insert((0, run.to));
        if *failures > 0 {
            let least = RECONCILE_BACKOFF.after(*failures);
            // It keeps the low priority of the first list, so other keys get a worker before it.
            let most = RECONCILE_BACKOFF.cap + time_in_runs(others, *last, run.from);
            gaps.push(Gap { what: "a reconcile".into(), from: *last, to: run.from, least, most });
        }
        (*failures, *last) = (*failures + 1, run.to);
    }

    let mut refused = HashMap::new();
    for exchange in &replica.exchanges {
        let Purpose::Sync { resource, streaming } = &exchange.purpose else { continue };
        // It may be the last request of the manager before, which the proxy was slow to read.
        if manager(exchange.at.saturating_sub(HANDOVER)) != manager(exchange.at) {
            continue;
        }
        let (failures, last) = refused.entry((manager(exchange.at), resource)).or_insert((0, None));
        if let Some(from) = last.take() {
            let (least, most) = (WATCH_BACKOFF.after(*failures), WATCH_BACKOFF.cap * 2);
            let what = format!("the watch of {resource}");
            gaps.push(Gap { what, from, to: exchange.at, least, most });
        }
        match exchange.status {
            // An ordinary list follows at once, as part of the same attempt.
            Some(403 | 500) if *streaming => {}
            Some(403 | 429 | 500) => (*failures, *last) = (*failures + 1, Some(exchange.at)),
            _ => *failures = 0,
        }
    }
    gaps
}

/// How much of this time had any of `runs`, which are in the order of their ends.
fn time_in_runs(runs: &[Run], from: Time, mut to: Time) -> Duration {
    let mut sum = Duration::ZERO;
    for run in runs.iter().rev() {
        sum += run.to.min(to).saturating_sub(run.from.max(from));
        to = to.min(run.from);
    }
    sum
}

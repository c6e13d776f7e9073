//! Counts, finds and pages the keys of controllers.

use std::{collections::HashSet, sync::Arc};

use kubeloop_controller::history::{KeyStanding, Record};
use kubeloop_workqueue::Standing;
use tokio::time::Instant;

use super::{describe, runs};
use crate::{
    inspection::{
        ControllerReport, KeyHistory, KeyPage, KeyQuery, KeyReport, KeyState, RunCount,
        SourceReport,
    },
    job::Job,
    manager::Manager,
    observer::Observer,
    placement::Placement,
};

const KEYS_SHOWN: usize = 20;

/// A key before its history has been looked up, which is done only for one page.
struct Row<'a> {
    controller: &'a str,
    key: String,
    standing: KeyStanding,
    is_in_history: bool,
}

impl Manager {
    /// One page of the keys that are queued, running or failing, or that the history has a run of.
    ///
    /// It takes time in proportion to all of those, like [`inspect`](Self::inspect).
    #[inline]
    pub fn inspect_keys(&self, query: &KeyQuery) -> KeyPage {
        let mut controllers = self.observers();
        controllers.retain(|(name, _)| query.controller.as_ref().is_none_or(|it| it == name));
        let mut rows = Vec::new();
        for (controller, observer) in &controllers {
            let (busy, idle) = self.rows(controller, &**observer);
            let idle = idle.into_iter().map(|key| Row::idle(controller, &key));
            rows.extend(busy.into_iter().chain(idle).filter(|row| row.matches(query)));
        }
        let follows = self.core.leadership.as_ref().is_some_and(|it| !it.is_leading());
        let is_standby = follows && !controllers.iter().any(|(name, _)| self.is_sharded(name));
        KeyPage { is_standby, total: rows.len(), keys: self.page(rows, query.skip, query.limit) }
    }

    /// One key, as [`KeyReport::key`] writes it, with its latest runs. `None` if there is no such
    /// controller. A key of which nothing is known is idle, and has no runs.
    #[inline]
    pub fn inspect_key(&self, controller: &str, key: &str) -> Option<KeyHistory> {
        let (_, observer) = self.observers().into_iter().find(|(name, _)| name == controller)?;
        let standing = observer.standings().find(|(other, _)| other == key).unwrap_or_default().1;
        let mut row = Row { standing, ..Row::idle(controller, key) };
        let past = self.runs_of(&row);
        // It may have ended since.
        row.standing.run.take_if(|run| past.iter().any(|it| it.id == run.id));
        let all = row.standing.run.as_deref().into_iter().chain(past.iter().map(|it| &**it));
        Some(KeyHistory { runs: all.map(runs::report).collect(), now: row.report(&past) })
    }

    #[inline]
    pub(super) fn controller_reports(&self) -> Vec<ControllerReport> {
        self.observers().iter().map(|(name, it)| self.controller_report(name, &**it)).collect()
    }

    #[inline]
    fn controller_report(&self, controller: &str, observer: &dyn Observer) -> ControllerReport {
        let (rows, _) = self.rows(controller, observer);
        let count = |test: &dyn Fn(&Row<'_>) -> bool| rows.iter().filter(|row| test(row)).count();
        let sources = observer.sources().into_iter().map(|it| SourceReport {
            name: it.name().into(),
            state: it.state(),
            error: it.last_error().map(|error| describe(error)),
            store: it.store(),
        });
        let pulse = observer.pulse().into_iter();
        ControllerReport {
            name: controller.into(),
            phase: observer.phase(),
            is_sharded: self.is_sharded(controller),
            workers: observer.workers(),
            sources: sources.collect(),
            running: count(&|row| row.state() == KeyState::Running),
            slow: count(&|row| row.standing.is_slow),
            waiting: count(&|row| row.state() == KeyState::Waiting),
            delayed: count(&|row| row.state() == KeyState::Delayed),
            failing: count(&|row| row.is_failing()),
            keys: self.page(rows, 0, KEYS_SHOWN),
            recent_runs: pulse.map(|it| RunCount { good: it.good, failed: it.failed }).collect(),
        }
    }

    /// The keys that the controller has in hand, and the others that are in the history.
    fn rows<'a>(
        &self,
        controller: &'a str,
        observer: &dyn Observer,
    ) -> (Vec<Row<'a>>, HashSet<Arc<str>>) {
        let history = self.core.supervisor.history.iter();
        let mut others = HashSet::from_iter(history.flat_map(|it| it.keys(controller)));
        let rows = observer.standings().map(|(key, standing)| Row {
            controller,
            is_in_history: others.remove(&*key),
            key,
            standing,
        });
        (rows.collect(), others)
    }

    fn is_sharded(&self, controller: &str) -> bool {
        let is_it = |job: &Arc<Job>| job.name == controller && job.placement == Placement::Sharded;
        self.core.sharding.is_some() && self.core.supervisor.jobs().iter().any(is_it)
    }

    fn observers(&self) -> Vec<(String, Arc<dyn Observer>)> {
        let jobs = self.core.supervisor.jobs().into_iter();
        jobs.filter_map(|job| Some((job.name.clone(), job.observer.clone()?))).collect()
    }

    #[inline]
    fn page(&self, mut rows: Vec<Row<'_>>, skip: usize, limit: usize) -> Vec<KeyReport> {
        let (end, order) =
            (skip.saturating_add(limit), |a: &Row<'_>, b: &Row<'_>| a.rank().cmp(&b.rank()));
        if end < rows.len() {
            rows.select_nth_unstable_by(end, order);
            rows.truncate(end);
        }
        rows.sort_unstable_by(order);
        rows.iter().skip(skip).map(|row| row.report(&self.runs_of(row))).collect()
    }

    fn runs_of(&self, row: &Row<'_>) -> Vec<Arc<Record>> {
        let history = self.core.supervisor.history.as_ref();
        history.map(|it| it.runs(row.controller, &row.key)).unwrap_or_default()
    }
}

impl<'a> Row<'a> {
    fn idle(controller: &'a str, key: &str) -> Self {
        Self { controller, key: key.into(), standing: KeyStanding::default(), is_in_history: true }
    }

    fn state(&self) -> KeyState {
        match self.standing.queued {
            Some(Standing::Held) => KeyState::Running,
            Some(Standing::Ready) => KeyState::Waiting,
            Some(Standing::Delayed { .. }) => KeyState::Delayed,
            None => KeyState::Idle,
        }
    }

    fn is_failing(&self) -> bool {
        self.standing.failures > 0
    }

    fn matches(&self, query: &KeyQuery) -> bool {
        query.state.is_none_or(|state| state == self.state())
            && (self.is_failing() || !query.is_failing)
            && (query.text.is_empty() || self.key.to_lowercase().contains(&query.text))
    }

    /// A failing key keeps its place while it goes through its retries.
    fn rank(&self) -> (bool, Option<KeyState>, bool, &str, &str) {
        let state = (!self.is_failing()).then(|| self.state());
        let lacks_error = self.is_failing() && !self.is_in_history;
        (!self.standing.is_slow, state, lacks_error, &self.key, self.controller)
    }

    #[inline]
    fn report(&self, past: &[Arc<Record>]) -> KeyReport {
        let KeyStanding { queued, failures, ref run, is_slow } = self.standing;
        let delay = match queued {
            Some(Standing::Delayed { until, is_retry }) => Some((until - Instant::now(), is_retry)),
            _ => None,
        };
        KeyReport {
            controller: self.controller.into(),
            key: self.key.clone(),
            state: self.state(),
            running_for: run.as_ref().map(|it| it.took),
            is_slow,
            next_run_in: delay.map(|(left, _)| left),
            is_retry: delay.is_some_and(|(_, is_retry)| is_retry),
            failures,
            error: past.first().filter(|_| self.is_failing()).and_then(|it| it.error.clone()),
            last_run_ago: past.first().map(|it| (it.started + it.took).elapsed()),
        }
    }
}

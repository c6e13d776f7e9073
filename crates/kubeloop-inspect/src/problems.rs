//! What in a snapshot needs someone's attention.

use std::collections::HashSet;

use kubeloop_controller::Phase;
use kubeloop_informer::State;
use kubeloop_manager::inspection::{ControllerReport, Inspection, KeyReport, WatchReport};
use kubeloop_workqueue::SourceState;

use crate::{
    html::words::{Tone, brief, count, key_state, source_name},
    view::{Filter, KeyList, controller_link, key_link},
};

const KEYS_PER_CONTROLLER: usize = 5;

pub(crate) struct Problem {
    pub(crate) tone: Tone,
    pub(crate) label: &'static str,
    pub(crate) subject: String,
    pub(crate) link: Option<String>,
    pub(crate) remark: String,
    pub(crate) error: Option<String>,
    /// How many things it stands for.
    pub(crate) count: usize,
}

impl Problem {
    fn new(tone: Tone, label: &'static str, subject: &str, remark: impl Into<String>) -> Self {
        let (subject, remark) = (subject.into(), remark.into());
        Self { tone, label, subject, link: None, remark, error: None, count: 1 }
    }

    fn error(self, error: Option<&String>) -> Self {
        Self { error: error.cloned(), ..self }
    }

    fn link(self, link: String) -> Self {
        Self { link: Some(link), ..self }
    }
}

/// The worst first, and among those, likely causes before their effects.
pub(crate) fn find(state: &Inspection) -> Vec<Problem> {
    let mut found = Vec::new();
    if let Some(error) = state.leadership.as_ref().and_then(|it| it.error.as_ref()) {
        let problem =
            Problem::new(Tone::Bad, "lease", "Leader election", "the last attempt failed");
        found.push(problem.error(Some(error)));
    }
    if let Some(shard) = &state.shard {
        let failed = Problem::new(Tone::Bad, "lease", "Sharding", "the last request failed");
        found.extend(shard.error.as_ref().map(|error| failed.error(Some(error))));
        found.extend(
            shard.blocked.as_ref().map(|it| Problem::new(Tone::Warn, "no slots", "Sharding", it)),
        );
    }
    if let Some(webhooks) = &state.webhooks {
        found.extend(
            webhooks
                .problem
                .as_ref()
                .map(|it| Problem::new(Tone::Bad, "not ready", "Webhooks", it)),
        );
    }
    found.extend(state.watches.iter().flat_map(of_failing_watch));
    found.extend(of_undecodable(state));
    for it in state.collections.iter().filter(|it| it.is_busy) {
        found.push(Problem::new(
            Tone::Warn,
            "slow",
            &it.name,
            "its function has run for over a second",
        ));
    }
    for (name, error) in &state.failed_controllers {
        let remark = "the controller has failed, and stays stopped until it is started again";
        found.push(Problem::new(Tone::Bad, "stopped", name, remark).error(Some(error)));
    }
    found.extend(state.controllers.iter().flat_map(|it| of_controller(it, &state.watches)));
    found.sort_by_key(|it| it.tone != Tone::Bad);
    found
}

fn watch_name(watch: &WatchReport) -> String {
    let place = watch.namespace.as_ref().map(|it| format!(" in {it}")).unwrap_or_default();
    format!("{}{place}", watch.kind)
}

fn of_failing_watch(watch: &WatchReport) -> Option<Problem> {
    (watch.state == State::Failing).then(|| {
        let remark = format!("its watch has failed {}", count(watch.failures as usize, "time"));
        Problem::new(Tone::Bad, "watch", &watch_name(watch), remark).error(watch.error.as_ref())
    })
}

/// Each only once, though several watches may have skipped it, and its key may be failing for it.
fn of_undecodable(state: &Inspection) -> Vec<Problem> {
    let watches = || state.watches.iter().filter(|it| it.undecodable > 0);
    let errors = |it: &'_ WatchReport| (it.kind.clone(), it.undecodable_errors.clone());
    let as_keys = watches().filter(|it| is_shown_as_keys(it, &state.controllers));
    let mut told = HashSet::<_>::from_iter(as_keys.map(errors));
    let problems = watches().filter(|it| told.insert(errors(it))).map(|watch| {
        let remark = format!("{} could not be decoded", count(watch.undecodable, "object"));
        let errors = watch.undecodable_errors.join("\n");
        Problem::new(Tone::Warn, "skipped", &watch_name(watch), remark).error(Some(&errors))
    });
    problems.collect()
}

/// Whether each object that it skipped is listed as a key that fails for the same cause.
fn is_shown_as_keys(watch: &WatchReport, controllers: &[ControllerReport]) -> bool {
    let is_primary =
        |it: &&ControllerReport| it.sources.first().is_some_and(|it| it.store == Some(watch.store));
    let is_shown = |skipped: &String| {
        controllers.iter().filter(is_primary).flat_map(shown_keys).any(|it| {
            let cause = skipped.strip_prefix(&format!("{} was skipped: ", it.key));
            cause.zip(it.error.as_ref()).is_some_and(|(cause, error)| error.contains(cause))
        })
    };
    watch.undecodable == watch.undecodable_errors.len()
        && watch.undecodable_errors.iter().all(is_shown)
}

fn of_controller(controller: &ControllerReport, watches: &[WatchReport]) -> Vec<Problem> {
    let (name, mut found) = (&controller.name, Vec::new());
    for source in &controller.sources {
        // By its own watch, or by that of the namespace selector.
        let is_told = |it: &WatchReport| {
            let is_cause = it
                .error
                .as_ref()
                .zip(source.error.as_ref())
                .is_some_and(|(its, own)| own.ends_with(its));
            it.state == State::Failing && (Some(it.store) == source.store || is_cause)
        };
        let (tone, label, verb) = match source.state {
            SourceState::Retrying if watches.iter().any(is_told) => continue,
            SourceState::Retrying => (Tone::Bad, "source", "keeps trying to follow"),
            SourceState::Failed => (Tone::Bad, "source", "no longer hears of"),
            SourceState::Starting if controller.phase == Phase::Syncing => {
                (Tone::Warn, "syncing", "is waiting for")
            }
            _ => continue,
        };
        let problem =
            Problem::new(tone, label, name, format!("{verb} {}", source_name(&source.name)));
        found.push(problem.error(source.error.as_ref()).link(controller_link(name)));
    }

    let keys = Vec::from_iter(shown_keys(controller));
    found.extend(keys.iter().copied().map(of_key));
    let shown = |test: fn(&KeyReport) -> bool| keys.iter().filter(|key| test(key)).count();
    for (left, tone, label, filter) in [
        (controller.failing - shown(|key| key.failures > 0), Tone::Bad, "failing", Filter::Failing),
        (controller.slow - shown(|key| key.is_slow), Tone::Warn, "slow", Filter::Running),
    ] {
        if left > 0 {
            let more = Problem::new(tone, label, &count(left, "more key"), format!("in {name}"));
            found
                .push(Problem { count: left, ..more.link(KeyList::of(name, Some(filter)).link()) });
        }
    }
    found
}

fn shown_keys(controller: &ControllerReport) -> impl Iterator<Item = &KeyReport> {
    controller.keys.iter().filter(|key| key.is_slow || key.failures > 0).take(KEYS_PER_CONTROLLER)
}

fn of_key(key: &KeyReport) -> Problem {
    let (tone, label, remark) = key_state(key);
    let problem = Problem::new(tone, label, &key.key, format!("in {} · {remark}", key.controller));
    // An earlier run's error does not say why this one is slow.
    let error = key.error.as_deref().filter(|_| !key.is_slow).map(brief);
    problem.error(error.as_ref()).link(key_link(&key.controller, &key.key))
}

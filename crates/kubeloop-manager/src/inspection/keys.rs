//! Keys and their runs.

use std::time::Duration;

use serde::Serialize;

use super::seconds;

/// Which keys [`Manager::inspect_keys`](crate::Manager::inspect_keys) returns. The default is the
/// first 100 of all controllers.
#[derive(Clone, Debug)]
#[must_use]
pub struct KeyQuery {
    pub(crate) controller: Option<String>,
    /// In lower case.
    pub(crate) text: String,
    pub(crate) state: Option<KeyState>,
    pub(crate) is_failing: bool,
    pub(crate) skip: usize,
    pub(crate) limit: usize,
}

impl Default for KeyQuery {
    fn default() -> Self {
        let (controller, text, state, is_failing, skip) = Default::default();
        Self { controller, text, state, is_failing, skip, limit: 100 }
    }
}

impl KeyQuery {
    /// Only those of this controller.
    pub fn controller(self, name: &str) -> Self {
        Self { controller: Some(name.into()), ..self }
    }

    /// Only those that contain this text, in either case.
    pub fn containing(self, text: &str) -> Self {
        Self { text: text.to_lowercase(), ..self }
    }

    /// Only those in this state.
    pub fn state(self, state: KeyState) -> Self {
        Self { state: Some(state), ..self }
    }

    /// Only those whose last run ended with an error.
    pub fn failing(self) -> Self {
        Self { is_failing: true, ..self }
    }

    /// Leaves out the first `skip`, and returns at most `limit` of the rest.
    pub fn page(self, skip: usize, limit: usize) -> Self {
        Self { skip, limit, ..self }
    }
}

/// The answer to a [`KeyQuery`].
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct KeyPage {
    /// Whether this replica is waiting to lead, so that the keys of most controllers are elsewhere.
    pub is_standby: bool,
    /// How many keys match, on all pages.
    pub total: usize,
    /// The slow ones, then the failing ones, then the rest by [state](KeyState); each group by name.
    /// Failing keys whose error has left the history come after the others that fail.
    pub keys: Vec<KeyReport>,
}

/// What a key is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum KeyState {
    /// A worker has it.
    Running,
    /// It runs as soon as a worker is free.
    Waiting,
    /// It runs after a delay, or when something changes before that.
    Delayed,
    /// It runs when something changes.
    Idle,
}

/// One key of one controller.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct KeyReport {
    /// The controller's name.
    pub controller: String,
    /// As in the controller's logs, and cut to 512 bytes.
    pub key: String,
    /// What it is doing.
    pub state: KeyState,
    /// For how long its current run has lasted.
    #[serde(serialize_with = "seconds")]
    pub running_for: Option<Duration>,
    /// Whether that has passed [`warn_after`](kubeloop_controller::Controller::warn_after).
    pub is_slow: bool,
    /// When it runs next, if it is delayed.
    #[serde(serialize_with = "seconds")]
    pub next_run_in: Option<Duration>,
    /// Whether that delay is a backoff.
    pub is_retry: bool,
    /// How many runs in a row have not succeeded, if the last ended with an error; otherwise 0.
    pub failures: u32,
    /// That error, if the history has it.
    pub error: Option<String>,
    /// How long ago its last run ended, if the history has it.
    #[serde(serialize_with = "seconds")]
    pub last_run_ago: Option<Duration>,
}

/// A key with its runs.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct KeyHistory {
    /// The key as it stands.
    #[serde(flatten)]
    pub now: KeyReport,
    /// The one in progress, and then up to eight from the history, the latest first.
    pub runs: Vec<RunReport>,
}

/// One reconcile. Without a history, nothing is known of what triggered it or what it did.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RunReport {
    /// As in the `id` of its span.
    pub id: u64,
    /// See [`Context::attempt`](kubeloop_controller::Context::attempt).
    pub attempt: u32,
    /// How long ago it started.
    #[serde(serialize_with = "seconds")]
    pub started_ago: Duration,
    /// How long it took, or has taken so far.
    #[serde(serialize_with = "seconds")]
    pub duration: Duration,
    /// How it ended.
    pub outcome: RunOutcome,
    /// Its error with the causes, cut to 4,096 bytes.
    pub error: Option<String>,
    /// The first four of the events that it serves.
    pub triggers: Vec<TriggerReport>,
    /// How many more there were.
    pub more_triggers: u32,
    /// The first 50 different reads that were tracked, which takes
    /// [`reconcile_with`](crate::ControllerBuilder::reconcile_with).
    pub reads: Vec<ReadReport>,
    /// How many other reads it made, repeats included.
    pub more_reads: u32,
    /// The first 50 children that it applied, kept or pruned.
    pub children: Vec<ChildReport>,
    /// How many more there were.
    pub more_children: u32,
}

/// How a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum RunOutcome {
    /// It has not.
    Running,
    /// With nothing more to do.
    Done,
    /// By asking to run again after a delay.
    RequeueAfter,
    /// By asking to run again with backoff.
    Requeue,
    /// With a lost race, which is retried.
    Conflict,
    /// With an error or a timeout, which is retried.
    Failed,
    /// With a panic.
    Panicked,
    /// With an error that is not retried.
    Terminal,
}

/// One reason for a reconcile.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TriggerReport {
    /// A source's name, or another [trigger](kubeloop_controller::Context::trigger).
    pub trigger: String,
    /// What happened, in words for people, such as `changed` or `deleted`.
    pub event: Option<&'static str>,
    /// The name of the object that it happened to.
    pub object: Option<String>,
    /// That object's resourceVersion.
    pub resource_version: Option<String>,
}

/// One get or list.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ReadReport {
    /// `get` or `list`.
    pub verb: &'static str,
    /// As `v1 Secret`.
    pub kind: String,
    /// The object's key; for a list, where it looked and by what, without the selector's values.
    pub target: String,
    /// For a get that has been answered, `found`, `not found` or `being deleted`.
    pub result: Option<&'static str>,
    /// The resourceVersion that it found.
    pub resource_version: Option<String>,
    /// Why it went to the server, as in [`ServerReads`](super::ServerReads).
    pub server_reason: Option<&'static str>,
    /// Whether no watch can see it change, so that the key is polled.
    pub is_unwatched: bool,
}

/// What a run did with one child.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ChildReport {
    /// As `Deployment.apps`.
    pub kind: String,
    /// Its key.
    pub key: String,
    /// In words for people, such as `created`, `unchanged` or `pruned`; `None` until that is known.
    pub result: Option<&'static str>,
    /// Its resourceVersion after an apply.
    pub resource_version: Option<String>,
}

//! What [`Manager::inspect`](crate::Manager::inspect) and its siblings return: plain data that can
//! be serialised.
//!
//! It has names, versions and error text, and no object's contents. Serialised, names are in camel
//! case and a duration is a number of seconds. Later releases may add fields and states.

mod keys;
mod parts;

use std::{collections::BTreeMap, fmt, time::Duration};

use kubeloop_controller::Phase;
use kubeloop_workqueue::SourceState;
use serde::{Serialize, Serializer};

pub use self::{
    keys::{
        ChildReport, KeyHistory, KeyPage, KeyQuery, KeyReport, KeyState, ReadReport, RunOutcome,
        RunReport, TriggerReport,
    },
    parts::{
        CollectionReport, HistoryReport, LeadershipReport, NamespaceReport, NamespaceState,
        ServerReads, ShardReport, WatchReport, WebhookReport, WebhooksReport,
    },
};

/// A manager at about one moment. Its parts are read one after another, while work goes on.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Inspection {
    /// The manager's name.
    pub name: String,
    /// Whether its stop has begun.
    pub is_stopping: bool,
    /// `None` without an election.
    pub leadership: Option<LeadershipReport>,
    /// `None` without sharding.
    pub shard: Option<ShardReport>,
    /// One for each informer and namespace.
    pub watches: Vec<WatchReport>,
    /// Those that have watches of their own, from a set or a fixed list, by name.
    pub namespaces: Vec<NamespaceReport>,
    /// By name, the engine's too.
    pub controllers: Vec<ControllerReport>,
    /// The error of each controller that the engine has given up on, by name; see
    /// [`Engine::error`](crate::Engine::error).
    pub failed_controllers: BTreeMap<String, String>,
    /// Those in [`Manager::collections`](crate::Manager::collections), and the stores that they read.
    pub collections: Vec<CollectionReport>,
    /// `None` unless it serves any.
    pub webhooks: Option<WebhooksReport>,
    /// The reads that the cache did not answer, the most frequent first.
    pub server_reads: Vec<ServerReads>,
    /// `None` unless it keeps a [history](crate::Builder::history_bytes).
    pub history: Option<HistoryReport>,
}

/// One controller and its queue.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ControllerReport {
    /// Its name.
    pub name: String,
    /// Where it is in its life.
    #[serde(serialize_with = "variant")]
    pub phase: Phase,
    /// Whether it runs on every replica with a share of the keys.
    pub is_sharded: bool,
    /// How many workers it has now.
    pub workers: usize,
    /// Those that have begun.
    pub sources: Vec<SourceReport>,
    /// How many keys are being reconciled.
    pub running: usize,
    /// How many of those have passed [`warn_after`](kubeloop_controller::Controller::warn_after).
    pub slow: usize,
    /// How many are waiting for a worker.
    pub waiting: usize,
    /// How many are waiting for a retry or another delay.
    pub delayed: usize,
    /// How many ended their last run with an error, whatever they are doing now.
    pub failing: usize,
    /// The first 20 of all those keys, in the order of a [`KeyPage`].
    pub keys: Vec<KeyReport>,
    /// The runs that ended in each 5 s of the last 5 min, the oldest first. Empty without a
    /// history, and before the first run has ended.
    // Hidden: for the debug page's chart.
    #[doc(hidden)]
    pub recent_runs: Vec<RunCount>,
}

/// One of a controller's sources.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct SourceReport {
    /// Its name, which is also the trigger of the runs that it causes.
    pub name: String,
    /// What it is doing.
    #[serde(serialize_with = "variant")]
    pub state: SourceState,
    /// The error that it is retrying, or ended with.
    pub error: Option<String>,
    /// The `store` of the watch or collection that it follows, if it follows any store.
    pub store: Option<u64>,
}

/// The runs that ended in one period.
// Hidden: for the debug page's chart.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct RunCount {
    /// Those without an error.
    pub good: u32,
    /// Those with one.
    pub failed: u32,
}

/// For an enum of another crate, whose variants have no fields.
fn variant<S: Serializer>(value: &impl fmt::Debug, serializer: S) -> Result<S::Ok, S::Error> {
    let mut name = format!("{value:?}");
    name[..1].make_ascii_lowercase();
    serializer.serialize_str(&name)
}

fn seconds<S: Serializer>(
    value: &(impl Into<Option<Duration>> + Copy),
    serializer: S,
) -> Result<S::Ok, S::Error> {
    (*value).into().map(|it| it.as_secs_f64()).serialize(serializer)
}

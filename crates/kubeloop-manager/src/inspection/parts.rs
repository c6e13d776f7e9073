//! What a manager has besides controllers.

use std::time::Duration;

use serde::Serialize;

use super::{seconds, variant};

/// One namespace, over all its watches.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct NamespaceReport {
    /// Its name.
    pub name: String,
    /// The state of the watch that is furthest from active.
    pub state: NamespaceState,
    /// The kinds that are unlisted or forbidden in it.
    pub waiting_for: Vec<String>,
}

/// Where a namespace stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum NamespaceState {
    /// Every watch has listed it.
    Active,
    /// A watch has yet to list it, and the keys of that watch's controllers wait.
    Listing,
    /// RBAC forbids a watch, which keeps trying.
    Forbidden,
    /// It is no longer in the set, and its last reconciles have yet to return.
    Leaving,
}

/// One watch of one kind.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct WatchReport {
    /// As `apps/v1 Deployment`.
    pub kind: String,
    /// The Rust type of its objects.
    pub rust_type: &'static str,
    /// The cache that has it, as in the metrics' `cache` label.
    pub cache: String,
    /// `None` for all of them.
    pub namespace: Option<String>,
    /// Its label and field selectors; empty if it has none.
    pub selector: String,
    /// Whether it stores only the objects of this replica's slots.
    pub is_sharded: bool,
    /// Whether it has yet to catch up since slots arrived, so that the client asks the server.
    pub is_stale: bool,
    /// What it is doing.
    #[serde(serialize_with = "variant")]
    pub state: kubeloop_informer::State,
    /// The failure that it has not recovered from.
    pub error: Option<String>,
    /// How many attempts have failed since it was last healthy.
    pub failures: u32,
    /// How many complete lists it has stored.
    pub lists: u64,
    /// The resourceVersion up to which its store has every change.
    pub resource_version: Option<String>,
    /// How long ago the server was last heard.
    #[serde(serialize_with = "seconds")]
    pub quiet_for: Option<Duration>,
    /// How many objects it skipped because they do not fit the type.
    pub undecodable: usize,
    /// The name and the fault of the first five of those.
    pub undecodable_errors: Vec<String>,
    /// Identifies its store within the process. An informer's watches of several namespaces share one.
    pub store: u64,
    /// How many objects that store holds.
    pub objects: usize,
    /// How many changes are waiting for that store's slowest subscriber.
    pub backlog: usize,
}

/// A derived collection, or a store that one reads.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct CollectionReport {
    /// Its name.
    pub name: String,
    /// Identifies it within the process. An informer's is also that of its watches.
    pub store: u64,
    /// Whether it has its initial contents.
    pub is_synced: bool,
    /// Whether its function ran for the whole second that was waited. Its sources are then unknown.
    pub is_busy: bool,
    /// How many values it holds.
    pub values: usize,
    /// The stores that it is derived from.
    pub inputs: Vec<u64>,
    /// The stores that its function fetches from.
    pub fetches: Vec<u64>,
}

/// This replica's standing in the election.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct LeadershipReport {
    /// Where it stands.
    #[serde(serialize_with = "variant")]
    pub state: kubeloop_leader::State,
    /// Its name in the Lease.
    pub identity: String,
    /// The holder that the Lease named when it was last read.
    pub holder: Option<String>,
    /// Why the latest attempt on the Lease failed, if it did.
    pub error: Option<String>,
}

/// This replica's part in its shard group.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ShardReport {
    /// How keys are divided.
    #[serde(serialize_with = "variant")]
    pub layout: kubeloop_shard::Layout,
    /// How many of the 256 slots it holds, including those that are starting or draining.
    pub slots: usize,
    /// Which those are, as `0-63,200`.
    pub ranges: String,
    /// What keeps it from holding any, if anything does.
    pub blocked: Option<String>,
    /// Why the latest request for the group's Leases failed, if it did.
    pub error: Option<String>,
}

/// The webhook server.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct WebhooksReport {
    /// Why it is not ready, if it is not.
    pub problem: Option<String>,
    /// One for each path.
    pub paths: Vec<WebhookReport>,
}

/// The requests to one webhook since the start.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct WebhookReport {
    /// Where it is served.
    pub path: String,
    /// Those that it allowed, patched or converted.
    pub accepted: u64,
    /// Those that it refused.
    pub denied: u64,
    /// Those that it could not answer.
    pub failed: u64,
}

/// The reads of one kind that went to the server for one reason, since the start.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ServerReads {
    /// As `v1 Secret`.
    pub kind: String,
    /// `get` or `list`.
    pub verb: &'static str,
    /// As in the `reason` label of `kubeloop_client_server_reads_total`.
    pub reason: &'static str,
    /// What to change; `None` if the program asked for just this.
    pub advice: Option<String>,
    /// How many.
    pub count: u64,
}

/// How full the history is.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct HistoryReport {
    /// What it holds.
    pub bytes: usize,
    /// What it may hold.
    pub limit: usize,
}

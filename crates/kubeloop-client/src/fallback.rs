//! Why a read went to the server. Each such read is counted, and each reason is logged once.

use std::collections::HashMap;

use kubeloop_core::{GroupVersionKind, describe_kind};
use metrics::{counter, describe_counter};
use parking_lot::Mutex;

use crate::Client;

const SERVER_READS: &str = "kubeloop_client_server_reads_total";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Reason {
    /// The caller asked for it.
    Live,
    Unwatched,
    Namespace,
    Selector,
    Transform,
    /// The cache cannot select by the fields as the server would.
    Fields,
    Unsynced,
    /// It may be about objects in other replicas' slots.
    Shard,
    /// The watch may not have all that the last holder of a slot wrote.
    Handover,
    /// Another informer of the kind has seen more.
    Behind,
    /// The watch has not shown a write of this client's.
    OwnWrite,
    UnknownOutcome,
    Undecodable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Verb {
    /// For one key, which may be part of a list.
    Get,
    List,
}

/// How often each has happened.
#[derive(Default)]
pub(crate) struct Fallbacks(Mutex<HashMap<(GroupVersionKind, Verb, Reason), u64>>);

/// The reads of one kind that went to the server for one reason.
// Hidden: for a manager's snapshot.
#[doc(hidden)]
#[derive(Debug)]
pub struct FallbackCount {
    pub kind: String,
    pub verb: &'static str,
    pub reason: &'static str,
    pub advice: Option<&'static str>,
    pub count: u64,
}

impl Client {
    // Hidden: as for `FallbackCount`.
    #[doc(hidden)]
    pub fn fallbacks(&self) -> Vec<FallbackCount> {
        let all = self.shared.fallbacks.0.lock().clone();
        let counts = all.into_iter().map(|((gvk, verb, reason), count)| {
            let (reason, advice) = reason.describe();
            FallbackCount { kind: describe_kind(&gvk), verb: verb.label(), reason, advice, count }
        });
        counts.collect()
    }
}

impl Verb {
    fn label(self) -> &'static str {
        if self == Self::Get { "get" } else { "list" }
    }
}

impl Fallbacks {
    pub(crate) fn note(&self, gvk: &GroupVersionKind, verb: Verb, reason: Reason) {
        let (label, why) = reason.describe();
        if cfg!(feature = "metrics") {
            let (kind, verb) = (describe_kind(gvk), verb.label());
            describe_counter!(SERVER_READS, "Reads that the cache did not answer, and why");
            counter!(SERVER_READS, "kind" => kind, "verb" => verb, "reason" => label).increment(1);
        }
        let count =
            *self.0.lock().entry((gvk.clone(), verb, reason)).and_modify(|n| *n += 1).or_insert(1);
        let Some(why) = why.filter(|_| count == 1) else { return };
        let kind = describe_kind(gvk);
        let recurs = matches!(
            reason,
            Reason::Namespace | Reason::Selector | Reason::Transform | Reason::Shard
        );
        match verb {
            _ if reason == Reason::Handover => {
                tracing::debug!(kind, reason = label, "a read asks the server: {why}");
            }
            Verb::List if recurs => {
                tracing::warn!(kind, reason = label, "every such list asks the server: {why}");
            }
            Verb::List => tracing::info!(kind, reason = label, "a list asks the server: {why}"),
            Verb::Get => tracing::info!(kind, reason = label, "a read asks the server: {why}"),
        }
    }
}

impl Reason {
    /// Its label, and what to tell the user unless that is just what they asked for.
    pub(crate) fn describe(self) -> (&'static str, Option<&'static str>) {
        let (label, why) = match self {
            Self::Live => return ("live", None),
            Self::Unwatched => return ("unwatched", None),
            Self::Namespace => (
                "namespace",
                "the cache does not watch every namespace that it is about; name a watched \
                 namespace, or confine the client to the cache's",
            ),
            Self::Selector => (
                "selector",
                "the watch's selector or filter may hide objects; repeat its selector in the \
                 `Selection`, or read from the cache itself to see only what it holds",
            ),
            Self::Transform => (
                "transform",
                "the cache's objects are transformed; read from the cache itself to get those, \
                 or replace the transform with a type that has fewer fields",
            ),
            Self::Fields => (
                "fields",
                "the cache cannot select by these fields; watch the full type, or use labels",
            ),
            Self::Unsynced => ("unsynced", "the watch is not synced; see its own errors"),
            Self::Shard => (
                "shard",
                "this replica caches only its share of the kind; if that recurs, watch the kind \
                 `unsharded`",
            ),
            Self::Handover => ("handover", "this is normal for a moment after slots have arrived"),
            Self::Behind => (
                "behind",
                "another informer of the kind is ahead; if that recurs, watch it as one Rust type",
            ),
            Self::OwnWrite => (
                "own_write",
                "the watch has not shown a write in time; if that recurs, raise `cache_wait`",
            ),
            Self::UnknownOutcome => {
                ("unknown_outcome", "a write had no clear answer, and may take effect for 70 s")
            }
            Self::Undecodable => {
                ("undecodable", "the object does not fit its Rust type; mend one or the other")
            }
        };
        (label, Some(why))
    }
}

//! What a replica tells the checker: one JSON line per entry, on standard output.

use std::{collections::BTreeMap, io::Write};

use kube::{Resource, ResourceExt};
use serde::{Deserialize, Serialize};

use crate::{
    clock::{self, Time},
    layout::NOTE,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum StoreName {
    Orders,
    Gadgets,
    Children,
    /// The derived collection.
    Summaries,
    Inputs,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum State {
    Object { uid: String, version: u64 },
    Summary(String),
}

/// By name, or by `namespace/name` outside the default namespace.
pub(crate) type Contents = BTreeMap<String, State>;

/// A `scope` is the set of objects that one read returns: an Order, or an Order's children.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Entry {
    /// A new manager, with empty stores and queues. A replica makes one each time it loses the Lease.
    Manager,
    /// An event, as a subscriber got it.
    Change {
        store: StoreName,
        name: String,
        old: Option<State>,
        new: Option<State>,
    },
    /// An Input has left its store with its namespace, which comes after that namespace's last run.
    OutOfScope {
        key: String,
    },
    /// Where the newest manager listens.
    Listening(Ports),
    /// A step in a reconcile of the Report with this number.
    Report(usize, Step),
    /// A store, as a reader sees it.
    Contents {
        store: StoreName,
        contents: Contents,
    },
    /// A reconcile began. `woke` is when its thread last woke, which is before the library decided
    /// to start it; the process may have been paused in between.
    Started {
        name: String,
        woke: Time,
    },
    Finished {
        name: String,
        outcome: Outcome,
    },
    Read {
        scope: String,
        contents: Contents,
    },
    /// The server acknowledged a write.
    Wrote {
        scope: String,
        name: String,
        uid: String,
        version: u64,
    },
    /// The server acknowledged the creation of a child.
    Created {
        scope: String,
        slot: u32,
        uid: String,
    },
    /// A delete is about to be sent.
    Deleting {
        uid: String,
        duplicate: bool,
    },
    /// The server acknowledged that an object is gone.
    Deleted {
        scope: String,
        name: String,
        uid: String,
    },
    Level(Level),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Step {
    /// As for [`Entry::Started`].
    Started {
        woke: Time,
    },
    /// It has made its reads, and now takes its time.
    Working,
    /// The server acknowledged the creation of a child for the Report with the UID `owner`.
    Created {
        key: String,
        uid: String,
        owner: String,
    },
    /// It has applied the children with these keys, and is about to prune.
    Pruning {
        owner: String,
        applied: Vec<String>,
    },
    /// It has succeeded, and still has its permit. It saw these objects, and none of the others
    /// that it asked for.
    Saw(Contents),
    Finished(Outcome),
}

/// On loopback.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ports {
    pub(crate) webhooks: u16,
    pub(crate) probes: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Outcome {
    Succeeded,
    Failed,
    Panicked,
    Dropped,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Level {
    pub(crate) heap_kib: usize,
    pub(crate) tasks: usize,
    pub(crate) sockets: usize,
}

impl State {
    pub(crate) fn of(object: &impl Resource) -> Self {
        Self::Object { uid: object.uid().unwrap_or_default(), version: version(object) }
    }

    /// A Report, less what its own reconciles write.
    pub(crate) fn of_report(report: &impl Resource) -> Self {
        let (uid, generation) = (report.uid().unwrap_or_default(), report.meta().generation);
        let note = report.annotations().get(NOTE).map_or("none", String::as_str);
        Self::Summary(format!("{uid}, generation {}, note {note}", generation.unwrap_or(0)))
    }
}

pub(crate) fn version(object: &impl Resource) -> u64 {
    object.resource_version().and_then(|version| version.parse().ok()).unwrap_or(0)
}

impl Entry {
    pub(crate) fn record(self) {
        let mut line = serde_json::to_vec(&(clock::now(), self)).expect("entries are plain data");
        line.push(b'\n');
        if std::io::stdout().write_all(&line).is_err() {
            // The driver is gone.
            std::process::exit(1);
        }
    }
}

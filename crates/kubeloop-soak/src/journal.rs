//! What a replica tells the checker: one JSON line per entry, on standard output.

use std::{collections::BTreeMap, io::Write};

use serde::{Deserialize, Serialize};

use crate::clock::{self, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum StoreName {
    Orders,
    Gadgets,
    Children,
    /// The derived collection.
    Summaries,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum State {
    Object { uid: String, version: u64 },
    Summary(String),
}

/// By name.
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

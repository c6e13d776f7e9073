//! The slot table, as it is stored.

use std::{collections::BTreeMap, num::NonZeroU32, time::Duration};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::{Blocked, Slots};

const FORMAT: u64 = 1;
/// Starts the name of the entry that stands for members whose Lease went with the table.
pub(crate) const UNKNOWN: &str = "unknown-";

/// Who may be working on which slots. Entries overlap only after a rebuild.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Table {
    v: u64,
    /// Of the Lease that it was written on. A copy, as from a backup, is out of date.
    uid: String,
    /// Makes every write a change. The server keeps the version after a write that changes nothing,
    /// and an earlier write that is still on its way could then succeed.
    pub(crate) serial: u64,
    pub(crate) layout: String,
    /// An unsharded leader wants every slot released.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) recalled: bool,
    /// By the UID of the member's Lease. A member without slots has no entry, unless it is leaving.
    pub(crate) members: BTreeMap<String, Entry>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Entry {
    #[serde(serialize_with = "print_slots", deserialize_with = "parse_slots")]
    pub(crate) slots: Slots,
    /// The duration of the member's Lease, for when that is gone.
    pub(crate) seconds: NonZeroU32,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) leaving: bool,
}

impl Table {
    pub(crate) fn new(uid: &str, layout: &str, members: BTreeMap<String, Entry>) -> Self {
        let (uid, layout) = (uid.into(), layout.into());
        Self { v: FORMAT, uid, serial: 0, layout, recalled: false, members }
    }

    /// Reads the annotation of the Lease with this UID.
    pub(crate) fn parse(text: &str, uid: &str) -> Result<Self, Blocked> {
        #[derive(Deserialize)]
        struct Versioned {
            v: u64,
        }
        let damaged = |reason: &str| Blocked::DamagedTable { reason: reason.into() };
        // serde's message would quote the text.
        let malformed = |error: serde_json::Error| {
            damaged(&format!("it is malformed at column {}", error.column()))
        };
        match serde_json::from_str::<Versioned>(text).map_err(malformed)?.v {
            FORMAT => {}
            0 => return Err(damaged("there is no format 0")),
            format => return Err(Blocked::NewerTable { format }),
        }
        let table: Self = serde_json::from_str(text).map_err(malformed)?;
        if table.members.values().any(|entry| entry.slots.is_empty() && !entry.leaving) {
            return Err(damaged("a member has no slots, and is not leaving"));
        }
        if table.uid == uid { Ok(table) } else { Err(damaged("it was copied from another Lease")) }
    }

    pub(crate) fn print(&self) -> String {
        serde_json::to_string(self).expect("a table has only string keys")
    }

    pub(crate) fn free(&self) -> Slots {
        self.members.values().fold(Slots::ALL, |free, entry| free - entry.slots)
    }

    pub(crate) fn is_rebuilding(&self) -> bool {
        let next = self.members.range(UNKNOWN.to_owned()..).next();
        next.is_some_and(|(id, _)| id.starts_with(UNKNOWN))
    }
}

pub(crate) fn duration(seconds: NonZeroU32) -> Duration {
    Duration::from_secs(seconds.get().into())
}

fn print_slots<S: Serializer>(slots: &Slots, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(slots)
}

fn parse_slots<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Slots, D::Error> {
    match &*String::deserialize(deserializer)? {
        "" => Ok(Slots::NONE),
        text => Slots::parse(text).ok_or_else(|| de::Error::custom("bad slots")),
    }
}

//! What a replica knows of its group's Leases.

use std::{collections::BTreeMap, num::NonZeroU32, sync::Arc};

use crate::{Blocked, table::Table};

/// The group's Leases as they all were at one moment, however long ago.
///
/// The protocol relies on that, and on views that never go back in time. So they come from one
/// watch, and the answers to writes are never merged in.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct View {
    pub(crate) table: Option<Arc<TableLease>>,
    /// By UID, so a Lease that is created again is another member.
    pub(crate) members: Arc<BTreeMap<String, MemberLease>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct TableLease {
    pub(crate) uid: String,
    pub(crate) version: String,
    pub(crate) content: Result<Table, Blocked>,
    /// The whole Lease as JSON, so that a write erases nothing.
    pub(crate) json: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct MemberLease {
    pub(crate) name: String,
    pub(crate) version: String,
    pub(crate) seconds: NonZeroU32,
    /// `None` if its label is of another format.
    pub(crate) layout: Option<String>,
}

impl View {
    /// The table, if there is one that can be read.
    pub(crate) fn table(&self) -> Option<&Table> {
        self.table.as_ref()?.content.as_ref().ok()
    }

    pub(crate) fn table_version(&self) -> Option<&str> {
        self.table.as_ref().map(|lease| lease.version.as_str())
    }
}

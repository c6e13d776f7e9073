//! Why a member has no slots, or ended.

use std::time::Duration;

use crate::{LeaseError, Lost};

/// Why a [`Member`](crate::Member) ended without being asked to.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Its term ended. Every permit is invalid, and work that still runs must be aborted.
    #[error(transparent)]
    Lost(#[from] Lost),
    /// It could not follow the group's Leases, so it left rather than keep a share that it cannot claim.
    #[error("left the shard group: its Leases could not be listed or watched for {silence:?}")]
    #[non_exhaustive]
    Unwatched {
        /// How long it heard nothing.
        silence: Duration,
        /// The latest failure.
        source: Option<LeaseError>,
    },
}

/// Why a member keeps no slots for now. It stays a member, and resumes when the cause has gone.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[non_exhaustive]
pub enum Blocked {
    /// There is no table yet, or it was deleted.
    #[error("the slot table is missing; a new one is being made")]
    MissingTable,
    /// The table cannot be read.
    #[error("the slot table is damaged, and is being rebuilt: {reason}")]
    #[non_exhaustive]
    DamagedTable {
        /// What is wrong with it.
        reason: String,
    },
    /// The table is new, so it cannot tell who still works under an earlier one.
    #[error("the slot table is new or was rebuilt; waiting one Lease duration for earlier holders")]
    RebuiltTable,
    /// A later release wrote the table. It is left alone.
    #[error(
        "the slot table has format {format}, which this release cannot read; upgrade this replica, or delete the table's Lease once the newer replicas are gone"
    )]
    #[non_exhaustive]
    NewerTable {
        /// The table's format.
        format: u64,
    },
    /// The other members divide keys differently.
    #[error(
        "the slot table has the layout {layout:?}, and this replica another; waiting until the replicas with that layout are gone"
    )]
    #[non_exhaustive]
    OtherLayout {
        /// The table's layout, cut to 63 characters.
        layout: String,
    },
    /// A replica that runs every key holds the Lease of the manager's election.
    #[error("an unsharded replica holds the leader's Lease; waiting until it no longer does")]
    UnshardedLeader,
    /// The Lease of the manager's election is missing, or names nobody and was not
    /// released. An unsharded leader may still be at work.
    #[error(
        "the leader's Lease is missing or blank; waiting until a replica takes it, so sharded replicas must stand in that election"
    )]
    UnknownLeader,
}

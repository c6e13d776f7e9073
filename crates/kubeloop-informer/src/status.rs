use std::{collections::BTreeMap, sync::Arc};

use foldhash::HashMap;
use kubeloop_core::{ObjectKey, ResourceInfo, ResourceVersion, Summary};
use kubeloop_wire::DecodeError;
use tokio::time::Instant;

use crate::Error;

/// A snapshot of one watch's health and progress.
#[derive(Clone, Debug, Default)]
pub struct Status {
    pub(crate) state: State,
    pub(crate) resource: Option<ResourceInfo>,
    pub(crate) synced: bool,
    pub(crate) void: bool,
    pub(crate) failures: u32,
    pub(crate) lists: u64,
    pub(crate) last_contact: Option<Instant>,
    pub(crate) last_error: Option<Error>,
    pub(crate) applied: Option<ResourceVersion>,
    pub(crate) latest_change: Option<ResourceVersion>,
    pub(crate) undecodable: Arc<BTreeMap<ObjectKey, Undecodable>>,
    /// By key, the UIDs for [`Status::has_seen_orphaning`].
    pub(crate) orphaning: Arc<HashMap<ObjectKey, String>>,
}

/// What a watch is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum State {
    /// Fetching the first list.
    #[default]
    Starting,
    /// Following changes.
    Watching,
    /// An attempt failed and no watch has opened since. The store may be out of date.
    Failing,
    /// The kind is not served and the informer is optional. The store is empty, which is right.
    Absent,
    /// The informer has stopped.
    Stopped,
}

impl Status {
    /// What the watch is doing.
    pub fn state(&self) -> State {
        self.state
    }

    /// How the kind was served when discovery was last asked. A recreated CRD can change it.
    pub fn resource(&self) -> Option<&ResourceInfo> {
        self.resource.as_ref()
    }

    /// Whether its first list is in the store. This never reverts.
    pub fn is_synced(&self) -> bool {
        self.synced
    }

    /// Whether the kind has gone, and no list has been stored since. It may be back already, so the
    /// store says nothing about what exists, unless the state is [`Absent`](State::Absent).
    // Hidden: for the cache and the client, which must not believe such a watch.
    #[doc(hidden)]
    pub fn is_void(&self) -> bool {
        self.void
    }

    /// How many attempts have failed since the watch was last healthy.
    pub fn failures(&self) -> u32 {
        self.failures
    }

    /// How many complete lists it has stored.
    pub fn lists(&self) -> u64 {
        self.lists
    }

    /// When the server last opened a watch, finished a list, or sent a change or a bookmark.
    pub fn last_contact(&self) -> Option<Instant> {
        self.last_contact
    }

    /// The most recent failure, which stays after the watch recovers.
    pub fn last_error(&self) -> Option<&Error> {
        self.last_error.as_ref()
    }

    /// The most recent failure, if the watch has not recovered from it.
    pub fn failure(&self) -> Option<&Error> {
        self.last_error().filter(|_| self.state == State::Failing)
    }

    /// Whether it is failing because RBAC forbids it.
    pub fn is_forbidden(&self) -> bool {
        self.failure().is_some_and(Error::is_forbidden)
    }

    /// The failure that keeps it from syncing, if waiting is unlikely to cure that: a kind that is
    /// not served, or the status 400, 401, 403, 404 or 405.
    pub fn refusal(&self) -> Option<&Error> {
        self.failure().filter(|error| {
            let lasting = matches!(error.code(), Some(400 | 401 | 403 | 404 | 405));
            !self.synced && (lasting || error.is_not_served())
        })
    }

    /// The version up to which every change is in the store, undecodable objects apart. A kind
    /// whose lists have no resourceVersion has none.
    pub fn applied_version(&self) -> Option<&ResourceVersion> {
        self.applied.as_ref()
    }

    /// The version of the newest change that the store holds or is about to take. Bookmarks do not
    /// move it, so another watch of the same objects that has applied it has missed nothing.
    pub fn latest_change(&self) -> Option<&ResourceVersion> {
        self.latest_change.as_ref()
    }

    /// The objects whose latest version could not be decoded.
    pub fn undecodable(&self) -> &BTreeMap<ObjectKey, Undecodable> {
        &self.undecodable
    }

    /// Whether any version of an object that still exists was being deleted with the finalizer `orphan`.
    // Hidden: for the clean-up of children. The finalizer soon goes, and a skipped version has no event.
    #[doc(hidden)]
    pub fn has_seen_orphaning(&self, key: &ObjectKey, uid: &str) -> bool {
        self.orphaning.get(key).is_some_and(|it| it == uid)
    }
}

/// A version of an object that could not be stored.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{} was skipped: {cause}", .summary.key())]
pub struct Undecodable {
    pub(crate) summary: Summary,
    pub(crate) cause: Cause,
}

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Cause {
    #[error(transparent)]
    Decode(DecodeError),
    #[error("decoding, transforming or filtering it panicked")]
    Panicked,
}

impl Undecodable {
    /// The key, UID, version and labels of the object as the server has it.
    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    /// Where the object does not fit its Rust type; `None` if the cause was a panic.
    pub fn decode_error(&self) -> Option<&DecodeError> {
        match &self.cause {
            Cause::Decode(error) => Some(error),
            Cause::Panicked => None,
        }
    }
}

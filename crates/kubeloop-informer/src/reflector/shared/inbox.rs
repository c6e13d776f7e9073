//! The changes to one namespace that its reflector has yet to take.

use std::collections::VecDeque;

use kubeloop_core::ResourceVersion;
use kubeloop_wire::RawObject;

use super::is_at_most;
use crate::{Error, reflector::events::Next};

/// Beyond this the oldest changes are dropped, though never the only one.
const MAX_BYTES: usize = 4 << 20;
/// Roughly what a change takes besides its wire bytes.
const OVERHEAD: usize = 512;

pub(super) struct Inbox {
    /// Every change that was routed after this version is here, or has been taken.
    since: ResourceVersion,
    changes: VecDeque<Change>,
    bytes: usize,
    /// Holds only once all of `changes` have been taken.
    bookmark: Option<ResourceVersion>,
    /// Why the watch could not resume. Nothing is added after that.
    end: Option<Error>,
}

pub(super) struct Change {
    pub(super) object: RawObject,
    pub(super) is_delete: bool,
}

/// How full an inbox is, in bytes.
#[derive(Default)]
pub(super) struct Level(usize);

impl Inbox {
    pub(super) fn new(since: ResourceVersion) -> Self {
        Self { since, changes: VecDeque::new(), bytes: 0, bookmark: None, end: None }
    }

    pub(super) fn push(&mut self, change: Change) -> Level {
        if self.end.is_some() {
            return Level::default();
        }
        self.bytes += change.size();
        self.changes.push_back(change);
        while self.bytes > MAX_BYTES
            && self.changes.len() > 1
            && let Some(dropped) = self.pop()
        {
            self.since = dropped.version().clone();
        }
        Level(self.bytes)
    }

    pub(super) fn bookmark(&mut self, version: &ResourceVersion) {
        if self.end.is_none() {
            self.bookmark = Some(version.clone());
        }
    }

    pub(super) fn close(&mut self, error: &Error) {
        self.end.get_or_insert_with(|| error.clone());
    }

    pub(super) fn end(&self) -> Option<&Error> {
        self.end.as_ref()
    }

    /// Whether it lacks no change that was routed after `applied`.
    pub(super) fn reaches_back_to(&self, applied: &ResourceVersion) -> bool {
        is_at_most(&self.since, applied)
    }

    /// What comes next for a store that is at `applied`, if that has arrived.
    pub(super) fn take(&mut self, applied: &ResourceVersion) -> Option<Result<Next, Error>> {
        if !self.reaches_back_to(applied) {
            return Some(Ok(Next::Switch));
        }
        while let Some(change) = self.pop() {
            if !is_at_most(change.version(), applied) {
                let next = if change.is_delete { Next::Delete } else { Next::Put };
                return Some(Ok(next(change.object)));
            }
        }
        self.changes.shrink_to(16);
        self.bookmark.take().map(|it| Ok(Next::Bookmark(it))).or_else(|| self.end.clone().map(Err))
    }

    fn pop(&mut self) -> Option<Change> {
        self.changes.pop_front().inspect(|change| self.bytes -= change.size())
    }
}

impl Change {
    pub(super) fn version(&self) -> &ResourceVersion {
        self.object.summary().resource_version()
    }

    fn size(&self) -> usize {
        self.object.bytes().len() + OVERHEAD
    }
}

impl Level {
    pub(super) fn is_filling(&self) -> bool {
        self.0 > MAX_BYTES / 4
    }
}

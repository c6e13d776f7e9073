//! What the writes to one object demand of a watch.

use std::time::Duration;

use kubeloop_core::{Labels, ObjectKey, ResourceVersion, Summary};
use kubeloop_informer::{Monitor, Status, WatchHandle};
use tokio::time::Instant;

use super::Tick;

/// How long the outcome of an unanswered write is unknown: the server's limit on a request, and some
/// time for the event to arrive.
const UNKNOWN_FOR: Duration = Duration::from_secs(70);
/// How many deleted objects of one name are remembered.
const MAX_DELETED: usize = 8;

/// What a write did.
#[derive(Debug, PartialEq)]
pub(crate) enum Effect {
    /// It was refused.
    None,
    /// The object now has this version.
    Stored(Summary),
    /// The object now has this version, and nothing else is known of it.
    Reached(ResourceVersion),
    /// The object is gone. Its version may be that of the deletion or the one before.
    Finalized(Summary),
    /// The objects with these UIDs are gone, at a version that the server does not tell.
    Deleted(Vec<String>),
    /// There was no clear answer.
    Unknown,
}

#[derive(Clone)]
pub(crate) struct Expectation {
    /// When the latest write ended.
    pub(crate) tick: Tick,
    pub(crate) at: Instant,
    /// The version that a watch must reach, and the object's labels at that version if known.
    written: Option<(ResourceVersion, Option<Labels>)>,
    /// UIDs that must not be in the store.
    deleted: Vec<String>,
    unknown_until: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Progress {
    Seen,
    /// An event will show the write.
    Coming,
    /// No event may ever show it, so waiting is no use.
    Unsure,
}

/// Versions without an order demand nothing of each other.
pub(crate) fn is_older(a: &ResourceVersion, b: &ResourceVersion) -> bool {
    a.compare(b).is_some_and(|order| order.is_lt())
}

impl Expectation {
    pub(super) fn new(earlier: Option<&Self>, effect: &Effect, began: Tick, tick: Tick) -> Self {
        let at = Instant::now();
        let mut expected = match earlier {
            Some(earlier) => Self { tick, at, ..earlier.clone() },
            None => Self { tick, at, written: None, deleted: Vec::new(), unknown_until: None },
        };
        let written = match effect {
            Effect::Stored(it) | Effect::Finalized(it) => {
                Some((it.resource_version(), Some(it.labels())))
            }
            Effect::Reached(version) => Some((version, None)),
            Effect::None | Effect::Deleted(_) | Effect::Unknown => None,
        };
        if let Some((version, labels)) = written {
            // Answers to overlapping writes can cross. Otherwise the later one is right even if its
            // version is lower, as after a restore from a backup.
            let overlapped = earlier.is_some_and(|earlier| earlier.tick > began);
            if !(overlapped && expected.is_ahead_of(version)) {
                expected.written = Some((version.clone(), labels.cloned()));
            }
        }
        match effect {
            Effect::Finalized(object) => expected.add_deleted(object.uid()),
            Effect::Deleted(uids) => uids.iter().for_each(|uid| expected.add_deleted(uid)),
            Effect::Unknown => expected.unknown_until = Some(at + UNKNOWN_FOR),
            Effect::None | Effect::Stored(_) | Effect::Reached(_) => {}
        }
        expected
    }

    fn add_deleted(&mut self, uid: &str) {
        if !uid.is_empty() && !self.deleted.iter().any(|known| known == uid) {
            if self.deleted.len() == MAX_DELETED {
                self.deleted.remove(0);
            }
            self.deleted.push(uid.to_owned());
        }
    }

    /// One expectation, of no object in particular, that demands as much as this one and `rest`.
    /// A delete returns no resourceVersion to wait for, so its outcome counts as unknown.
    pub(super) fn merged_into(&self, rest: Option<&Self>) -> Self {
        let deletion = (!self.deleted.is_empty()).then(|| Instant::now() + UNKNOWN_FOR);
        let until = self.unknown_until.max(deletion).max(rest.and_then(|it| it.unknown_until));
        let ahead = |rest: &&Self| self.written.as_ref().is_none_or(|it| rest.is_ahead_of(&it.0));
        let newest = rest.filter(|rest| rest.written.is_some()).filter(ahead).unwrap_or(self);
        Self { tick: self.tick, deleted: Vec::new(), unknown_until: until, ..newest.clone() }
    }

    pub(super) fn is_ahead_of(&self, version: &ResourceVersion) -> bool {
        self.written.as_ref().is_some_and(|(written, _)| is_older(version, written))
    }

    /// The version that the latest write left, if it told.
    pub(crate) fn version(&self) -> Option<&ResourceVersion> {
        self.written.as_ref().map(|(version, _)| version)
    }

    pub(crate) fn outcome_unknown(&self) -> bool {
        self.unknown_until.is_some_and(|until| Instant::now() < until)
    }

    /// Whether `object` is from before these writes.
    pub(crate) fn outdates(&self, object: &Summary) -> bool {
        self.is_ahead_of(object.resource_version()) || self.has_deleted(object)
    }

    pub(super) fn has_deletion(&self) -> bool {
        !self.deleted.is_empty()
    }

    pub(crate) fn has_deleted(&self, object: &Summary) -> bool {
        self.deleted.iter().any(|uid| uid == object.uid())
    }

    /// Whether the watch's status alone proves that it has seen these writes.
    pub(crate) fn is_passed_by(&self, status: &Status) -> bool {
        self.deleted.is_empty()
            && !self.outcome_unknown()
            && self.is_reached(status.applied_version())
    }

    fn is_reached(&self, version: Option<&ResourceVersion>) -> bool {
        self.written.is_none() || version.is_some_and(|version| !self.is_ahead_of(version))
    }

    fn is_reached_by(&self, status: &Status, stored: Option<&Summary>) -> bool {
        self.is_reached(status.applied_version())
            || self.is_reached(stored.map(Summary::resource_version))
    }

    /// `stored` is the watch's copy of the object, read after `status`.
    pub(crate) fn progress(
        &self,
        watch: &WatchHandle,
        status: &Status,
        stored: Option<&Summary>,
    ) -> Progress {
        let reached = self.is_reached_by(status, stored);
        let labels = self.written.as_ref().and_then(|(_, labels)| labels.as_ref());
        let selected = labels.is_none_or(|labels| watch.labels().matches(labels));
        if self.outcome_unknown() {
            Progress::Unsure
        } else if reached && !stored.is_some_and(|stored| self.has_deleted(stored)) {
            Progress::Seen
        } else if status.applied_version().is_none() {
            Progress::Unsure
        } else if stored.is_some() {
            // Whether it changed, left the selectors or was deleted, the watch will hear of it.
            Progress::Coming
        } else if !selected {
            Progress::Seen
        } else if watch.fields().is_empty() && (labels.is_some() || watch.labels().is_empty()) {
            Progress::Coming
        } else {
            Progress::Unsure
        }
    }

    /// Whether these writes can be forgotten. An object's absence is enough for one read, which
    /// checks what it finds, but not for this: a stalled watch may yet bring in an old version.
    pub(super) fn is_seen_by(&self, readers: &[Monitor], key: &ObjectKey) -> bool {
        readers.iter().filter(|reader| reader.is_running()).all(|reader| {
            reader.watches().iter().find(|watch| watch.covers(key)).is_none_or(|watch| {
                let (status, stored) = (watch.status(), reader.summary(key));
                // A deletion has no version, so a sign of life since then has to do.
                let alive = status.last_contact().is_some_and(|contact| contact > self.at);
                self.is_reached_by(&status, stored.as_ref())
                    && (alive || self.deleted.is_empty())
                    && self.progress(watch, &status, stored.as_ref()) == Progress::Seen
            })
        })
    }
}

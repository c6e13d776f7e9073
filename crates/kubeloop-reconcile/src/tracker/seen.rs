//! What a reconcile saw of one object, and whether an event is news to it.

use std::{cmp::Ordering, hash::BuildHasher};

use foldhash::quality::FixedState;
use kube_core::ObjectMeta;
use kubeloop_core::{ResourceVersion, Summary};

/// One version of one object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Version {
    uid: u64,
    pub(crate) number: ResourceVersion,
}

pub(crate) fn uid_hash(uid: &str) -> u64 {
    FixedState::default().hash_one(uid)
}

impl Version {
    pub(crate) fn new(uid: &str, number: ResourceVersion) -> Self {
        Self { uid: uid_hash(uid), number }
    }

    pub(crate) fn of(summary: &Summary) -> Self {
        Self::new(summary.uid(), summary.resource_version().clone())
    }

    pub(crate) fn of_meta(meta: &ObjectMeta) -> Self {
        let number = meta.resource_version.as_deref().unwrap_or_default();
        Self::new(meta.uid.as_deref().unwrap_or_default(), number.into())
    }

    pub(crate) fn is_same_object(&self, other: &Self) -> bool {
        self.uid == other.uid
    }

    /// Whether this is known to be `other`, or a later version of the same object.
    pub(crate) fn includes(&self, other: &Self) -> bool {
        self.is_same_object(other)
            && !self.number.is_empty()
            && (self.number == other.number
                || self.number.compare(&other.number) == Some(Ordering::Greater))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Seen {
    /// A read has begun, and has not answered or has failed.
    Nothing,
    /// Any news counts: two reads disagreed, and there is no telling which came first, or the kind
    /// was not served.
    Unclear,
    Absent,
    Read(Version),
    Written(Version),
}

/// What a watch says of an object.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum News {
    Stored(Version),
    /// A deletion, or anything else that no version can tell.
    Changed,
}

impl Seen {
    pub(crate) fn of(found: Option<Version>) -> Self {
        found.map_or(Self::Absent, Self::Read)
    }

    pub(crate) fn version(&self) -> Option<&Version> {
        match self {
            Self::Read(version) | Self::Written(version) => Some(version),
            _ => None,
        }
    }

    /// Adds another read. The older of the two counts.
    pub(crate) fn merge(&mut self, other: Self) {
        match (self.version(), other.version()) {
            _ if *self == Self::Nothing => *self = other,
            (Some(own), Some(its)) if its.includes(own) => {}
            (Some(own), Some(its)) if own.includes(its) => *self = other,
            _ if *self == other => {}
            _ => *self = Self::Unclear,
        }
    }

    /// Moves to `stored` if nobody else's write can lie between: for a creation of what was absent,
    /// and for a write on condition of the version that was seen.
    pub(crate) fn advance(&mut self, stored: &Version, from: Option<&ResourceVersion>) {
        let follows = match (self.version(), from) {
            (Some(seen), Some(from)) => seen.is_same_object(stored) && seen.number == *from,
            (_, None) => *self == Self::Absent,
            (None, Some(_)) => false,
        };
        if follows && self.version() != Some(stored) {
            *self = Self::Written(stored.clone());
        }
    }

    pub(crate) fn includes(&self, news: &News) -> bool {
        matches!((self.version(), news), (Some(seen), News::Stored(it)) if seen.includes(it))
    }

    /// Whether it is exactly what a store holds.
    pub(crate) fn equals(&self, stored: Option<&Version>) -> bool {
        match stored {
            Some(stored) => self.version() == Some(stored) && !stored.number.is_empty(),
            None => *self == Self::Absent,
        }
    }
}

impl News {
    /// Adds later news, which may be from a watch that lags behind another.
    pub(crate) fn merge(&mut self, later: &Self) {
        match (&*self, later) {
            (Self::Stored(own), Self::Stored(its)) if own.includes(its) => {}
            (Self::Stored(own), Self::Stored(its)) if its.includes(own) => self.clone_from(later),
            _ => *self = Self::Changed,
        }
    }
}

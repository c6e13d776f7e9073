//! A watch, read event by event.

use crate::{
    Error, RawObject,
    error::{Action, Cause},
    query::{Parameters, Reader},
    steps::Steps,
};
use kubeloop_core::ResourceVersion;
use std::fmt;

/// The annotation, set to `true`, on the bookmark that ends a streaming list.
pub(crate) const INITIAL_EVENTS_END: &str = "k8s.io/initial-events-end";

/// One open watch. Dropping it closes the connection.
pub struct Watch(Steps<Option<WatchEvent>>);

impl Watch {
    pub(crate) fn new(reader: Reader, action: Action) -> Self {
        Self(match reader {
            Reader::Json(reader) => Steps::new(reader.into_watch(), action),
            Reader::Protobuf(reader) => Steps::new(reader.into_watch(), action),
        })
    }

    /// The next event, or `None` if the server closed the watch between two events.
    ///
    /// Cancel-safe: no event is lost, and the idle timeout keeps running.
    ///
    /// # Errors
    ///
    /// The server sent an `ERROR` event, which looks just like a refused request, or the response
    /// broke off, stalled or is malformed. Later calls return the same error.
    pub async fn next(&mut self) -> Result<Option<WatchEvent>, Error> {
        self.0.next().await
    }
}

impl fmt::Debug for Watch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch").finish_non_exhaustive()
    }
}

/// Where a watch begins.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WatchStart {
    /// With the first change after this version. After an empty one, with an `Added` for every
    /// object first, and no bookmarks.
    After(ResourceVersion),
    /// With an `Added` for every object, in no order, and then a bookmark that marks their end.
    ///
    /// A server that cannot do this answers 422, or sends a 500 as the first event.
    #[non_exhaustive]
    StreamingList {
        /// How recent the listed state must be; `None` asks for the current state.
        not_older_than: Option<ResourceVersion>,
    },
}

impl WatchStart {
    /// A [streaming list](Self::StreamingList).
    pub fn streaming_list(not_older_than: Option<ResourceVersion>) -> Self {
        Self::StreamingList { not_older_than }
    }

    pub(crate) fn parameters(self) -> Parameters {
        let mut parameters = vec![("watch", "true".into())];
        // With bookmarks and no version, a server may take it for a streaming list, and refuse that.
        if !matches!(&self, Self::After(version) if version.is_empty()) {
            parameters.push(("allowWatchBookmarks", "true".into()));
        }
        let version = match self {
            Self::After(version) => Some(version),
            Self::StreamingList { not_older_than } => {
                parameters.push(("sendInitialEvents", "true".into()));
                parameters.push(("resourceVersionMatch", "NotOlderThan".into()));
                not_older_than
            }
        };
        parameters.extend(version.map(|version| ("resourceVersion", version.to_string())));
        parameters
    }
}

/// What a watch reports. The protocol has no other events, so this enum is exhaustive.
#[derive(Clone, Debug)]
pub enum WatchEvent {
    /// The object was created, or entered the selection.
    Added(RawObject),
    /// The object changed.
    Modified(RawObject),
    /// The object was deleted or left the selection. It has its old content and a new version.
    Deleted(RawObject),
    /// Every change up to a version has been reported.
    #[non_exhaustive]
    Bookmark {
        /// The version to resume from.
        resource_version: ResourceVersion,
        /// Whether this ends the initial events of a streaming list.
        initial_events_end: bool,
    },
}

impl WatchEvent {
    pub(crate) fn bookmark(version: &str, initial_events_end: bool) -> Result<Self, Cause> {
        if version.is_empty() {
            return Err(Cause::Malformed("a bookmark has no resourceVersion"));
        }
        Ok(Self::Bookmark { resource_version: ResourceVersion::new(version), initial_events_end })
    }
}

/// An event's `type`.
#[derive(Clone, Copy)]
pub(crate) enum EventType {
    Change(fn(RawObject) -> WatchEvent),
    Bookmark,
    Error,
}

impl EventType {
    pub(crate) fn parse(name: &[u8]) -> Result<Self, Cause> {
        match name {
            b"ADDED" => Ok(Self::Change(WatchEvent::Added)),
            b"MODIFIED" => Ok(Self::Change(WatchEvent::Modified)),
            b"DELETED" => Ok(Self::Change(WatchEvent::Deleted)),
            b"BOOKMARK" => Ok(Self::Bookmark),
            b"ERROR" => Ok(Self::Error),
            _ => Err(Cause::Malformed("a watch event has an unknown type")),
        }
    }
}

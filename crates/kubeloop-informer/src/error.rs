use std::time::Duration;

use kubeloop_store::Ended;

/// Why a watch is failing. The informer keeps trying; this is what its [`Status`](crate::Status) shows.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A request failed. The message says what to do, where there is something to do.
    #[error(transparent)]
    Request(#[from] kubeloop_wire::Error),
    /// A watch was accepted and then closed at once, with no change in it.
    #[error("the watch closed as soon as it opened; check any proxy in front of the API server")]
    VeryShortWatch,
    /// A streaming list did not finish.
    #[error("the streaming list ended or stalled before its end marker")]
    NoEndMarker,
    /// The kind has neither resourceVersions nor the verb `watch`, so the informer can only list again.
    #[error("this resource cannot be watched, only listed")]
    NotWatchable,
    /// The pages of a list lead nowhere, as when a continue token comes twice.
    #[error("the pages of the list do not end")]
    RepeatedPage,
    /// The server is behind what it has already sent, as after a restore from a backup.
    #[error("the server's resourceVersion went backwards")]
    Regressed,
}

impl Error {
    /// The server's HTTP status code, if it refused a request.
    pub fn code(&self) -> Option<u16> {
        self.request()?.code()
    }

    /// Whether RBAC forbids the list or the watch.
    pub fn is_forbidden(&self) -> bool {
        self.code() == Some(403)
    }

    /// Whether the server has no such kind.
    pub fn is_not_served(&self) -> bool {
        self.is(kubeloop_wire::Error::is_not_served)
    }

    pub(crate) fn is(&self, test: impl FnOnce(&kubeloop_wire::Error) -> bool) -> bool {
        self.request().is_some_and(test)
    }

    pub(crate) fn request(&self) -> Option<&kubeloop_wire::Error> {
        match self {
            Self::Request(error) => Some(error),
            _ => None,
        }
    }
}

/// Why a wait for sync gave up.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SyncError {
    /// The server refused in a way that waiting is unlikely to cure; see
    /// [`Status::refusal`](crate::Status::refusal).
    #[error(transparent)]
    Refused(Error),
    /// The time ran out. The source is the watch's last error, if it had one.
    #[error("the informer for {kind} did not sync within {limit:?}")]
    #[non_exhaustive]
    TimedOut {
        /// The kind, as `apps/v1 Deployment`.
        kind: String,
        /// How long was allowed.
        limit: Duration,
        /// The last error of a watch that had not synced.
        source: Option<Error>,
    },
    /// The informer stopped, or this handle was revoked.
    #[error(transparent)]
    Ended(Ended),
}

/// A setting that cannot work.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidSetting {
    /// Not a name that a namespace can have.
    #[error("{0:?} is not a namespace name: up to 63 lower-case letters, digits and inner hyphens")]
    Namespace(String),
    /// An empty node name, which would select every unscheduled Pod.
    #[error("the node name is empty")]
    EmptyNode,
    /// A period that is too short.
    #[error("the setting `{0}` must be at least one second")]
    TooShort(&'static str),
    /// A transform written for another type than the informer's.
    #[error("the transform is for `{expected}`, but the informer holds `{found}`")]
    #[non_exhaustive]
    TransformType {
        /// The type that the transform takes.
        expected: &'static str,
        /// The informer's type.
        found: &'static str,
    },
    /// An empty list of namespaces, which could mean none or all.
    #[error("the list of namespaces is empty; to watch all of them, give no list")]
    NoNamespaces,
}

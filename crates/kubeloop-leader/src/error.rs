//! Why an elector cannot be built, cannot reach its Lease, or stopped leading.

use std::{sync::Arc, time::Duration};

/// A setting that an [`Elector`](crate::Elector) cannot work with.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the {subject} setting `{setting}` {problem}")]
pub struct InvalidSetting {
    subject: &'static str,
    setting: &'static str,
    problem: String,
}

impl InvalidSetting {
    pub(crate) fn new(setting: &'static str, problem: impl Into<String>) -> Self {
        Self::of("leader election", setting, problem.into())
    }

    /// The same error for another feature that stands on Leases.
    // Hidden: for `kubeloop-shard`, which has an elector's settings and a few more.
    #[doc(hidden)]
    pub fn of(subject: &'static str, setting: &'static str, problem: String) -> Self {
        Self { subject, setting, problem }
    }

    /// Says that the setting belongs to `subject`.
    // Hidden: as above.
    #[doc(hidden)]
    pub fn about(self, subject: &'static str) -> Self {
        Self { subject, ..self }
    }

    /// The [`Builder`](crate::Builder) method to change, or `name` for the Lease's name.
    pub fn setting(&self) -> &str {
        self.setting
    }
}

/// One failed attempt to read or write the Lease.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LeaseError {
    /// The server refused, or did not answer in time.
    #[error(transparent)]
    Request(#[from] kubeloop_wire::Error),
    /// The server's answer was something else than a Lease.
    #[error("the server's answer is not a Lease")]
    Malformed(#[source] Arc<serde_json::Error>),
}

impl LeaseError {
    pub(crate) fn is_conflict(&self) -> bool {
        matches!(self, Self::Request(error) if error.code() == Some(409))
    }

    /// How long to wait, if the server is shedding load.
    pub(crate) fn retry_after(&self) -> Option<Duration> {
        let Self::Request(error) = self else { return None };
        let delay = error.retry_after().unwrap_or_default().max(Duration::from_secs(1));
        (error.code() == Some(429)).then_some(delay)
    }
}

/// The leader lost its Lease, and its work was dropped.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Lost {
    /// No renewal succeeded in time.
    #[error("lost the Lease {lease}: it was not renewed for {term:?}")]
    #[non_exhaustive]
    Expired {
        /// The Lease, as `namespace/name`.
        lease: String,
        /// How long one renewal lasts.
        term: Duration,
        /// The latest failure. There is none if the process was paused or starved.
        source: Option<LeaseError>,
    },
    /// The Lease names another holder.
    #[error("lost the Lease {lease}: it is now held by {holder:?}")]
    #[non_exhaustive]
    Taken {
        /// The Lease, as `namespace/name`.
        lease: String,
        /// The new holder's identity.
        holder: String,
    },
    /// The Lease of a sharded replica was deleted, or lost its labels. A leader never ends so: it
    /// creates its Lease again.
    #[error("lost the Lease {lease}: it was deleted, or its labels were changed")]
    #[non_exhaustive]
    Removed {
        /// The Lease, as `namespace/name`.
        lease: String,
    },
}

use std::sync::Arc;

use kubeloop_core::InvalidSelector;
use kubeloop_informer::{InvalidSetting, SyncError, Undecodable};

/// Why a cache could not answer. An object that is not there is `Ok(None)`, never an error.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No informer is running for the kind and type, and this request may not start one.
    #[error("{kind} is not cached; watch it first, or turn off the cache's strict mode")]
    #[non_exhaustive]
    NotCached {
        /// The kind, as `apps/v1 Deployment`.
        kind: String,
    },
    /// The cache does not watch this namespace.
    #[error(
        "the cache does not hold {kind} in the namespace {namespace:?}; add that namespace to it"
    )]
    #[non_exhaustive]
    OutsideNamespaces {
        /// The kind.
        kind: String,
        /// The namespace that was asked for.
        namespace: String,
    },
    /// A key without a namespace, for a kind whose objects all have one.
    #[error("{kind} is namespaced, so its keys need a namespace")]
    #[non_exhaustive]
    MissingNamespace {
        /// The kind.
        kind: String,
    },
    /// A kind was configured with namespaces of its own, but is cluster-scoped.
    #[error("{kind} is cluster-scoped; remove the namespaces from its cache configuration")]
    #[non_exhaustive]
    ClusterScoped {
        /// The kind.
        kind: String,
    },
    /// The kind could not be found; see [`is_not_served`](Self::is_not_served).
    #[error(transparent)]
    Discovery(#[from] kubeloop_wire::Error),
    /// The informer is not synced; see [`is_forbidden`](Self::is_forbidden).
    #[error(transparent)]
    Sync(#[from] SyncError),
    /// The object exists, but no version of it could be decoded.
    #[error(transparent)]
    Undecodable(Box<Undecodable>),
    /// A malformed selector.
    #[error(transparent)]
    Selector(#[from] InvalidSelector),
    /// A setting that cannot work.
    #[error(transparent)]
    Setting(#[from] InvalidSetting),
    /// A cache answered with an informer for another type than was asked for.
    #[error("asked for an informer of `{expected}`, but the cache gave one of `{found}`")]
    #[non_exhaustive]
    WrongType {
        /// The type in the request.
        expected: &'static str,
        /// The informer's type.
        found: &'static str,
    },
    /// The cache has been stopped.
    #[error("the cache has been stopped")]
    Stopped,
    /// A failure of your own [`Cache`](crate::Cache).
    #[error(transparent)]
    Other(Arc<dyn std::error::Error + Send + Sync>),
}

impl Error {
    /// The server's HTTP status code, if it refused a request.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Discovery(error) => error.code(),
            Self::Sync(SyncError::Refused(error)) => error.code(),
            _ => None,
        }
    }

    /// Whether the server has no such kind.
    pub fn is_not_served(&self) -> bool {
        match self {
            Self::Discovery(error) => error.is_not_served(),
            Self::Sync(SyncError::Refused(error)) => error.is_not_served(),
            _ => false,
        }
    }

    /// Whether RBAC kept the informer from syncing.
    pub fn is_forbidden(&self) -> bool {
        self.code() == Some(403)
    }
}

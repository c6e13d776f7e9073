use std::{sync::Arc, time::Duration};

use kube_core::Status;
use kubeloop_core::{InvalidSelector, ObjectKey};
use kubeloop_wire::DecodeError;

/// Why a read or a write failed. Reading an object that is not there is `Ok(None)`, never an error.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The server refused, could not be reached or did not answer in time.
    #[error(transparent)]
    Request(#[from] kubeloop_wire::Error),
    /// The cache failed.
    #[error(transparent)]
    Cache(#[from] kubeloop_cache::Error),
    /// The client is confined to other namespaces; or the cache is, and the server refused the read.
    #[error("{kind} in the namespace {namespace:?} is outside the configured namespaces")]
    #[non_exhaustive]
    OutsideNamespaces {
        /// The kind, as `apps/v1 Deployment`.
        kind: String,
        /// The namespace that was asked for.
        namespace: String,
        /// The server's refusal, if it was asked.
        source: Option<kubeloop_wire::Error>,
    },
    /// A malformed selector.
    #[error(transparent)]
    Selector(#[from] InvalidSelector),
    /// A selector that the server does not take, usually for a field that it cannot select by.
    #[error("the server does not accept the selector")]
    UnsupportedSelector(#[source] kubeloop_wire::Error),
    /// The server's object does not fit the Rust type. If it answered a write, the write was made.
    #[error("could not decode {kind} {key:?}")]
    #[non_exhaustive]
    Decode {
        /// The kind.
        kind: String,
        /// The object.
        key: ObjectKey,
        /// Where it does not fit.
        source: DecodeError,
    },
    /// The object could not be turned into JSON.
    #[error("could not encode the object")]
    Encode(#[source] Arc<serde_json::Error>),
    /// The object that was to be changed has been deleted, even if another now has its name.
    #[error("{kind} {key:?} has been deleted")]
    #[non_exhaustive]
    Gone {
        /// The kind.
        kind: String,
        /// The object.
        key: ObjectKey,
    },
    /// A page of a list did not arrive in full by its deadline.
    #[error("could not list {kind} within {limit:?}")]
    #[non_exhaustive]
    ListTimedOut {
        /// The kind.
        kind: String,
        /// The deadline for one page.
        limit: Duration,
    },
    /// The server's pages lead nowhere, even when it is asked for no pages.
    #[error("could not list {kind}: the pages of the list do not end")]
    #[non_exhaustive]
    EndlessList {
        /// The kind.
        kind: String,
    },
    /// The kind is served, but has no such subresource.
    #[error("{kind} has no subresource {subresource:?}{}", no_subresource_advice(.kind, .subresource))]
    #[non_exhaustive]
    NoSubresource {
        /// The kind.
        kind: String,
        /// The subresource.
        subresource: String,
        /// The server's 404. It is not the source, since its text blames the kind or the object.
        refusal: kubeloop_wire::Error,
    },
    /// The object has another controller.
    #[error("{key:?} is already controlled by {controller}")]
    #[non_exhaustive]
    AlreadyControlled {
        /// The object.
        key: ObjectKey,
        /// The controller's kind and name.
        controller: String,
    },
    /// The object has no controller, so someone else made it or it was orphaned.
    #[error(
        "the child {}{key:?} exists and has no controller; delete it, or give it an owner reference",
        .kind.as_ref().map(|kind| format!("{kind} ")).unwrap_or_default()
    )]
    #[non_exhaustive]
    NotControlled {
        /// The kind, unless it was chosen at run time.
        kind: Option<String>,
        /// The object.
        key: ObjectKey,
    },
    /// A call or a setting that cannot work. The message says what to change.
    #[error("{0}")]
    #[non_exhaustive]
    Usage(String),
}

fn no_subresource_advice(kind: &str, subresource: &str) -> &'static str {
    // A CRD's group has a dot.
    let may_have_crd = kind.split_once('/').is_some_and(|(group, _)| group.contains('.'));
    match (subresource, may_have_crd) {
        ("status", true) => "; write the object itself, or add the subresource to its CRD",
        ("status", false) => "; write the object itself",
        ("scale", true) => "; if it has a CRD, add the subresource to that",
        ("scale", false) => ", so it cannot be scaled",
        _ => "",
    }
}

impl Error {
    /// The server's HTTP status code, if it refused a request.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Cache(error) => error.code(),
            _ => self.request()?.code(),
        }
    }

    /// The server's refusal.
    pub fn status(&self) -> Option<&Status> {
        self.request()?.status()
    }

    /// Someone else changed the object first, or manages a field of an apply without force (409).
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409) && !self.is_already_exists()
    }

    /// The name to be created is taken (409).
    pub fn is_already_exists(&self) -> bool {
        self.status().is_some_and(Status::is_already_exists)
    }

    /// The object to be changed, or [its namespace](Self::is_missing_namespace), does not exist (404).
    /// An absent kind is [`is_not_served`](Self::is_not_served) instead, and an absent subresource
    /// is [`NoSubresource`](Self::NoSubresource).
    pub fn is_not_found(&self) -> bool {
        match self {
            Self::Gone { .. } => true,
            Self::NoSubresource { .. } => false,
            _ => self.code() == Some(404) && !self.is_not_served() && !self.is_denied(),
        }
    }

    /// The namespace does not exist (404). The object still may, if the namespace was removed by
    /// force. It can then be read and deleted, but not changed until the namespace is created again.
    pub fn is_missing_namespace(&self) -> bool {
        let details = self.status().and_then(|status| status.details.as_ref());
        self.is_not_found()
            && details.is_some_and(|it| it.group.is_empty() && it.kind == "namespaces")
    }

    /// The server has no such kind.
    pub fn is_not_served(&self) -> bool {
        match self {
            Self::Cache(error) => error.is_not_served(),
            Self::NoSubresource { .. } => false,
            _ => self.request().is_some_and(kubeloop_wire::Error::is_not_served),
        }
    }

    /// RBAC or admission forbids the request (403).
    pub fn is_forbidden(&self) -> bool {
        self.code() == Some(403)
    }

    /// The object failed the server's validation (422).
    pub fn is_invalid(&self) -> bool {
        self.code() == Some(422)
    }

    /// The selector is malformed, or the server does not take it.
    pub fn is_bad_selector(&self) -> bool {
        matches!(self, Self::Selector(_) | Self::UnsupportedSelector(_))
    }

    /// See [`OutsideNamespaces`](Self::OutsideNamespaces).
    pub fn is_outside_namespaces(&self) -> bool {
        use kubeloop_cache::Error::OutsideNamespaces;
        matches!(self, Self::OutsideNamespaces { .. } | Self::Cache(OutsideNamespaces { .. }))
    }

    /// The server was still shedding load when the client stopped retrying (429).
    pub fn is_throttled(&self) -> bool {
        self.code() == Some(429) && self.budget_refusal().is_none()
    }

    /// The server's explanation, if a PodDisruptionBudget refused an eviction. That is a 429 too.
    pub(crate) fn budget_refusal(&self) -> Option<&str> {
        let causes = &self.status().filter(|status| status.code == 429)?.details.as_ref()?.causes;
        Some(&causes.iter().find(|cause| cause.reason == "DisruptionBudget")?.message)
    }

    /// Whether it is this very object that was not found. A request for a subresource can also miss
    /// another one, such as a Pod's Node for its log.
    pub(crate) fn misses(&self, plural: &str, key: &ObjectKey) -> bool {
        let details = self.status().and_then(|status| status.details.as_ref());
        self.is_not_found() && details.is_some_and(|it| it.kind == plural && it.name == key.name())
    }

    pub(crate) fn retry_after(&self) -> Option<Duration> {
        self.request()?.retry_after()
    }

    pub(crate) fn is_denied(&self) -> bool {
        self.request().is_some_and(kubeloop_wire::Error::is_denied)
    }

    /// A deadline passed, here or on the server (504). A write may still have been made.
    pub fn is_timeout(&self) -> bool {
        matches!(self, Self::ListTimedOut { .. })
            || self.code() == Some(504)
            || self.request().is_some_and(kubeloop_wire::Error::is_timeout)
    }

    fn request(&self) -> Option<&kubeloop_wire::Error> {
        match self {
            Self::Request(error)
            | Self::UnsupportedSelector(error)
            | Self::NoSubresource { refusal: error, .. }
            | Self::Cache(kubeloop_cache::Error::Discovery(error)) => Some(error),
            Self::OutsideNamespaces { source, .. } => source.as_ref(),
            _ => None,
        }
    }
}

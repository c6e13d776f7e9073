//! Why a request failed.

use crate::{MAX_OBJECT_BYTES, MAX_RESPONSE_BYTES};
use kube_core::{GroupVersionKind, Status};
use std::{error::Error as StdError, fmt, io, sync::Arc, time::Duration};

/// A request that failed, before or during its response.
///
/// The message is one line of bounded length. It includes what the server said; any other cause is
/// reachable through [`source`](StdError::source).
#[derive(Clone, Debug)]
pub struct Error(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    action: Action,
    cause: Cause,
}

/// What was being attempted.
#[derive(Clone, Debug)]
pub(crate) struct Action {
    /// Completes "could not …".
    pub(crate) description: String,
    /// Completes "grant this client …".
    pub(crate) permission: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Cause {
    #[error("the server answered {}: {}", .status.code, one_line(&.status.message))]
    Status { status: Box<Status>, retry_after: Option<Duration> },
    #[error("no connection to the API server could be made")]
    Connect(#[source] Box<kube_client::Error>),
    #[error("the connection to the API server broke")]
    Broken(#[source] Box<kube_client::Error>),
    #[error("the client could not send the request; check its configuration and credentials")]
    Client(#[source] Box<kube_client::Error>),
    #[error("the response ended early")]
    Truncated,
    #[error("timed out after {0:?} waiting for the API server")]
    Timeout(Duration),
    #[error("the response is malformed: {0}")]
    Malformed(&'static str),
    #[error("the response is malformed: {0}")]
    Undecodable(crate::DecodeError),
    #[error("the response has the content type {0:?}, which was not asked for")]
    ContentType(String),
    #[error("{what} is larger than the limit of {}", Size(*.limit))]
    TooLarge { what: &'static str, limit: usize },
    #[error("field {number} of {message} cannot be read from protobuf; ask for JSON instead")]
    UnknownField { message: &'static str, number: u32 },
    #[error("{0}")]
    Invalid(String),
    #[error(
        "the server does not serve the kind {} in {}; check the name, or install its CustomResourceDefinition",
        .0.kind, .0.api_version()
    )]
    NotServed(GroupVersionKind),
    #[error("the server cannot reach the API behind it; check its APIService")]
    Stale,
}

impl Error {
    /// The HTTP status code, or the code of an `ERROR` event in a watch.
    pub fn code(&self) -> Option<u16> {
        self.status().map(|status| status.code)
    }

    /// The server's refusal. One that came as plain text is presented as a `Status` too.
    pub fn status(&self) -> Option<&Status> {
        match &self.0.cause {
            Cause::Status { status, .. } => Some(status),
            _ => None,
        }
    }

    /// How long the server asked the client to wait. This is the server's figure, without a cap.
    pub fn retry_after(&self) -> Option<Duration> {
        let Cause::Status { status, retry_after } = &self.0.cause else { return None };
        let seconds = status.details.as_ref().map_or(0, |details| details.retry_after_seconds);
        retry_after.or((seconds > 0).then(|| Duration::from_secs(seconds.into())))
    }

    /// The resourceVersion or continue token is too old (410): start again with a list.
    pub fn is_expired(&self) -> bool {
        self.code() == Some(410)
    }

    /// The server has not reached the resourceVersion asked for, and may never: list without one.
    pub fn is_too_large_resource_version(&self) -> bool {
        let details = self.status().and_then(|status| status.details.as_ref());
        details.is_some_and(|d| d.causes.iter().any(|c| c.reason == "ResourceVersionTooLarge"))
    }

    /// No connection could be made, so the server never saw the request.
    pub fn is_connect(&self) -> bool {
        matches!(self.0.cause, Cause::Connect(_))
    }

    /// A deadline on this side passed. A write may still have taken effect.
    pub fn is_timeout(&self) -> bool {
        match &self.0.cause {
            Cause::Timeout(_) => true,
            Cause::Connect(error) | Cause::Broken(error) => {
                has_io_error(error, io::ErrorKind::TimedOut)
            }
            _ => false,
        }
    }

    /// The connection broke or the response ended early. A write may still have taken effect.
    pub fn is_transport(&self) -> bool {
        matches!(self.0.cause, Cause::Broken(_) | Cause::Truncated)
    }

    /// The server has no such kind or resource, as opposed to no such object.
    pub fn is_not_served(&self) -> bool {
        match &self.0.cause {
            Cause::NotServed(_) => true,
            Cause::Status { status, .. } => {
                status.code == 404
                    && status.details.as_ref().is_none_or(|d| d.name.is_empty())
                    && !self.is_denied()
            }
            _ => false,
        }
    }

    /// An admission webhook refused the request. The webhook chooses the code, which then says
    /// nothing about the object or the server.
    pub fn is_denied(&self) -> bool {
        self.status().is_some_and(|status| status.message.starts_with("admission webhook "))
    }

    /// The server sent a protobuf field that this version of the crate does not know. Repeat the
    /// request with [`Query::protobuf(false)`](crate::Query::protobuf).
    pub fn needs_json(&self) -> bool {
        matches!(self.0.cause, Cause::UnknownField { .. })
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Inner { action, cause } = &*self.0;
        write!(f, "could not {}: {cause}", one_line(&action.description))?;
        match (self.code(), &action.permission) {
            (Some(401), _) => f.write_str("; check the client's credentials"),
            (Some(403), Some(permission)) => {
                write!(f, "; grant this client {}", one_line(permission))
            }
            (Some(404), _) if self.is_not_served() => {
                f.write_str("; if this is a custom resource, install its CustomResourceDefinition")
            }
            _ => Ok(()),
        }
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.0.cause.source()
    }
}

impl Action {
    pub(crate) fn new(description: String) -> Self {
        Self { description, permission: None }
    }

    pub(crate) fn failed(&self, cause: Cause) -> Error {
        Error(Arc::new(Inner { action: self.clone(), cause }))
    }
}

impl Cause {
    pub(crate) const ENDLESS_OBJECT: Self =
        Self::TooLarge { what: "an object", limit: MAX_RESPONSE_BYTES };
    pub(crate) const OVERSIZED_METADATA: Self =
        Self::TooLarge { what: "an object's metadata", limit: MAX_OBJECT_BYTES };

    /// Classifies a failure that came before the response's headers.
    pub(crate) fn unanswered(error: kube_client::Error) -> Self {
        use hyper_util::client::legacy;
        let error = Box::new(error);
        let on_the_way =
            matches!(*error, kube_client::Error::HyperError(_) | kube_client::Error::Service(_));
        if !on_the_way || chain(&error).any(|e| e.is::<kube_client::client::AuthError>()) {
            Self::Client(error)
        } else if chain(&error).any(|e| e.downcast_ref().is_some_and(legacy::Error::is_connect))
            || has_io_error(&error, io::ErrorKind::ConnectionRefused)
        {
            Self::Connect(error)
        } else {
            Self::Broken(error)
        }
    }

    /// The refusal in an `ERROR` event.
    pub(crate) fn in_stream(status: Status) -> Self {
        Self::Status { status: Box::new(status), retry_after: None }
    }
}

fn chain(error: &kube_client::Error) -> impl Iterator<Item = &(dyn StdError + 'static)> {
    std::iter::successors(error.source(), |&error| error.source())
}

fn has_io_error(error: &kube_client::Error, kind: io::ErrorKind) -> bool {
    chain(error).any(|e| e.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == kind))
}

/// A limit, in the unit in which it was probably given.
pub(crate) struct Size(pub(crate) usize);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            bytes if bytes.is_multiple_of(1 << 20) => write!(f, "{} MiB", bytes >> 20),
            bytes => write!(f, "{bytes} bytes"),
        }
    }
}

/// Makes foreign text safe for a log: one line, no control characters, bounded.
pub(crate) fn one_line(text: &str) -> String {
    const MAX_CHARS: usize = 1024;
    let words = text.split(|c: char| c.is_whitespace() || c.is_control());
    let mut chars =
        words.filter(|word| !word.is_empty()).flat_map(|word| " ".chars().chain(word.chars()));
    let mut line: String = chars.by_ref().skip(1).take(MAX_CHARS).collect();
    if chars.next().is_some() {
        line.push('…');
    }
    line
}

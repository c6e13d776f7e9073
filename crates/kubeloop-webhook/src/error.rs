use std::{io, net::SocketAddr};

use crate::BoxError;

/// Why webhooks could not be set up, served or tried.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A hook, a conversion or a setting makes no sense.
    #[error("{subject} {problem}")]
    #[non_exhaustive]
    Setting {
        /// What is at fault.
        subject: String,
        /// What is wrong with it.
        problem: String,
    },
    /// The port is in use, or the address is not this machine's.
    #[error("could not listen on {addr} for webhooks")]
    #[non_exhaustive]
    Listen {
        /// The address that was asked for.
        addr: SocketAddr,
        /// What the system said.
        source: io::Error,
    },
    /// A certificate or its key cannot be served.
    #[error("the certificate cannot be used")]
    Certificate(#[source] BoxError),
    /// An object could not be converted, or did not survive a round trip.
    #[error("{0}")]
    Conversion(String),
}

/// An error about `subject`, unless `is_valid`.
pub(crate) fn require(is_valid: bool, subject: &str, problem: &str) -> Result<(), Error> {
    let error = || Error::Setting { subject: subject.into(), problem: problem.into() };
    is_valid.then_some(()).ok_or_else(error)
}

/// An error's message, followed by those of its causes.
pub(crate) fn with_causes(error: &dyn std::error::Error) -> String {
    let causes = std::iter::successors(Some(error), |error| error.source());
    Vec::from_iter(causes.map(ToString::to_string)).join(": ")
}

/// As much of a name from a request as a message needs.
pub(crate) fn clip(name: &str) -> &str {
    &name[..name.floor_char_boundary(253)]
}

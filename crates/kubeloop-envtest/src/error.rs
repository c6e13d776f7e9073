use std::{io, path::PathBuf, process::ExitStatus, time::Duration};

pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;
pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Why the test environment could not do what was asked.
///
/// `Debug` prints the message and its causes, because tests mostly meet this type in `unwrap`.
#[derive(thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message shows what its fields mean")]
pub enum Error {
    /// A binary is in none of the places that [`Builder`](crate::Builder) lists.
    #[error("found no {name} in {searched:?}; {advice}")]
    #[non_exhaustive]
    MissingBinary { name: &'static str, searched: Vec<PathBuf>, advice: String },

    /// A server exited before it was ready.
    #[error("{name} ended before it was ready ({status}); its last log lines:\n{log}")]
    #[non_exhaustive]
    Exited { name: &'static str, status: ExitStatus, log: String },

    /// A server kept running but did not become ready.
    #[error(
        "{name} was not ready after {timeout:?} ({last}); on a slow machine, raise \
         KUBEBUILDER_CONTROLPLANE_START_TIMEOUT; its last log lines:\n{log}"
    )]
    #[non_exhaustive]
    NotReady { name: &'static str, timeout: Duration, last: String, log: String },

    /// A setting cannot be used.
    #[error("{setting} {problem}")]
    #[non_exhaustive]
    Setting { setting: &'static str, problem: String },

    /// A file or folder does not hold usable CRDs.
    #[error("could not read CRDs from {}: {problem}", path.display())]
    #[non_exhaustive]
    CrdFile { path: PathBuf, problem: String },

    /// A request, a file operation or a wait failed.
    #[error("could not {action}")]
    #[non_exhaustive]
    Step { action: String, source: BoxError },
}

impl std::fmt::Debug for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&chain(self))
    }
}

/// An error's message, followed by those of its causes.
pub(crate) fn chain(error: &dyn std::error::Error) -> String {
    let causes = std::iter::successors(Some(error), |error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

pub(crate) trait Context<T> {
    /// Names the step that failed, as the words after "could not".
    fn step(self, action: impl std::fmt::Display) -> Result<T>;
}

impl<T, E: Into<BoxError>> Context<T> for Result<T, E> {
    fn step(self, action: impl std::fmt::Display) -> Result<T> {
        self.map_err(|source| Error::Step { action: action.to_string(), source: source.into() })
    }
}

pub(crate) fn timed_out(limit: Duration) -> BoxError {
    io::Error::new(io::ErrorKind::TimedOut, format!("gave up after {limit:?}")).into()
}

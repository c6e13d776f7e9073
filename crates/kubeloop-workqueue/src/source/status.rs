use std::{error::Error, fmt, sync::Arc, time::Duration};

use crate::Trigger;

type SharedError = Arc<dyn Error + Send + Sync>;

/// How the start of a source ended. It is decided once and never changes.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[must_use]
pub enum Started {
    /// Every initial key is in the queue.
    Synced,
    /// The source was stopped first. Its [status](crate::Running::status) keeps the last error, if any.
    Cancelled,
    /// A wait reached its limit first, and the source was stopped.
    TimedOut(SourceError),
    /// The source returned an error, or panicked, first.
    Failed(SourceError),
}

/// A source timed out or failed.
///
/// The message names the source, whose last error is the [`source`](Error::source).
#[derive(Clone, Debug)]
pub struct SourceError {
    name: Trigger,
    limit: Option<Duration>,
    cause: Option<SharedError>,
}

impl SourceError {
    /// The [name](crate::Source::name) of the source.
    pub fn name(&self) -> &str {
        self.name.as_str()
    }

    /// Whether the source ran out of time, as opposed to giving up.
    pub fn is_timeout(&self) -> bool {
        self.limit.is_some()
    }
}

impl fmt::Display for SourceError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.limit {
            Some(limit) => {
                write!(f, "timed out after {limit:?} waiting for {} to sync", self.name)
            }
            None => write!(f, "{} failed", self.name),
        }
    }
}

impl Error for SourceError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.cause.as_deref().map(|cause| cause as _)
    }
}

/// What a source is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SourceState {
    /// It has not yet synced, and reports no failure.
    Starting,
    /// It has synced and is running.
    Synced,
    /// It is failing and keeps trying, before or after it synced.
    Retrying,
    /// It had nothing more to add.
    Finished,
    /// It was stopped, or timed out.
    Stopped,
    /// It returned an error or panicked.
    Failed,
}

impl fmt::Display for SourceState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Starting => "starting",
            Self::Synced => "synced",
            Self::Retrying => "retrying",
            Self::Finished => "finished",
            Self::Stopped => "stopped",
            Self::Failed => "failed",
        })
    }
}

/// A source's condition at one moment. Displays as its name, state and last error.
#[derive(Clone, Debug)]
pub struct SourceStatus {
    name: Trigger,
    state: SourceState,
    is_synced: bool,
    last_error: Option<SharedError>,
    pub(super) store: Option<u64>,
}

impl SourceStatus {
    /// The [name](crate::Source::name) of the source.
    pub fn name(&self) -> &str {
        self.name.as_str()
    }

    /// What the source is doing.
    pub fn state(&self) -> SourceState {
        self.state
    }

    /// Whether the source has ever synced.
    pub fn is_synced(&self) -> bool {
        self.is_synced
    }

    /// Whether the source has synced and is not failing: what a readiness probe wants to know.
    pub fn is_ready(&self) -> bool {
        matches!(self.state, SourceState::Synced | SourceState::Finished)
    }

    /// The error that the source is retrying, or that it ended with. Recovery clears it.
    pub fn last_error(&self) -> Option<&(dyn Error + Send + Sync + 'static)> {
        self.last_error.as_deref()
    }

    // Hidden: as for `Feed::follows`.
    #[doc(hidden)]
    pub fn store(&self) -> Option<u64> {
        self.store
    }
}

impl fmt::Display for SourceStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name, self.state)?;
        self.last_error.iter().try_for_each(|error| write!(f, ": {error}"))
    }
}

/// The state machine of a started source. Each transition returns whether it applied: none does after the end.
#[derive(Debug)]
pub(super) struct Progress {
    pub(super) status: SourceStatus,
    pub(super) outcome: Option<Started>,
    /// The source and its future have been dropped.
    pub(super) gone: bool,
}

impl Progress {
    pub(super) fn new(name: Trigger) -> Self {
        let state = SourceState::Starting;
        let status = SourceStatus { name, state, is_synced: false, last_error: None, store: None };
        Self { status, outcome: None, gone: false }
    }

    pub(super) fn mark_synced(&mut self) -> bool {
        self.enter(SourceState::Synced, None, Some(Started::Synced))
    }

    pub(super) fn retrying(&mut self, error: SharedError) -> bool {
        self.enter(SourceState::Retrying, Some(error), None)
    }

    pub(super) fn recovered(&mut self) -> bool {
        self.enter(
            if self.status.is_synced { SourceState::Synced } else { SourceState::Starting },
            None,
            None,
        )
    }

    pub(super) fn finish(&mut self) -> bool {
        self.enter(SourceState::Finished, None, Some(Started::Synced))
    }

    pub(super) fn fail(&mut self, cause: SharedError) -> bool {
        let error =
            SourceError { name: self.status.name.clone(), limit: None, cause: Some(cause.clone()) };
        self.enter(SourceState::Failed, Some(cause), Some(Started::Failed(error)))
    }

    pub(super) fn cancel(&mut self) -> bool {
        self.enter(SourceState::Stopped, self.status.last_error.clone(), Some(Started::Cancelled))
    }

    pub(super) fn time_out(&mut self, limit: Duration) -> bool {
        let cause = self.status.last_error.clone();
        let error = SourceError {
            name: self.status.name.clone(),
            limit: Some(limit),
            cause: cause.clone(),
        };
        self.outcome.is_none()
            && self.enter(SourceState::Stopped, cause, Some(Started::TimedOut(error)))
    }

    fn enter(
        &mut self,
        state: SourceState,
        error: Option<SharedError>,
        outcome: Option<Started>,
    ) -> bool {
        if matches!(
            self.status.state,
            SourceState::Finished | SourceState::Stopped | SourceState::Failed
        ) {
            return false;
        }
        self.outcome = self.outcome.take().or(outcome);
        self.status.state = state;
        self.status.last_error = error;
        self.status.is_synced = matches!(self.outcome, Some(Started::Synced));
        true
    }
}

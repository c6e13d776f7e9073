use std::{error::Error as StdError, fmt};

use kubeloop_controller::Error;
use kubeloop_workqueue::BoxError;

/// How many failed children or kinds an error names.
pub(super) const MAX_NAMED: usize = 5;

/// Why a child could not be applied, listed or pruned. It names the child and the cause.
///
/// Passed on with `?`, also inside an error of your own, it is retried with backoff, unless retrying
/// cannot help, as when the server finds the child invalid.
#[derive(Debug)]
pub struct ChildError {
    message: String,
    is_foreign: bool,
    client: Option<Box<kubeloop_client::Error>>,
    cause: BoxError,
    /// Whether `cause` is a label, such as "terminal error", around the real one.
    is_labelled: bool,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Cause {
    #[error(transparent)]
    Client(#[from] kubeloop_client::Error),
    #[error("{0}")]
    Foreign(String),
    #[error("{0}")]
    Usage(String),
    #[error("the annotation {annotation} of its owner is damaged: {problem}; correct or remove it")]
    DamagedRecord { annotation: String, problem: String },
    #[error("not every child was applied{0}")]
    Incomplete(String),
    #[error("the owner has changed on the server")]
    Stale,
    #[error("something keeps deleting it")]
    Contested,
    #[error("it kept changing meanwhile")]
    Raced,
    #[error("the owner is being deleted")]
    Deleting,
    #[error("the reconcile has ended, or its object is gone")]
    Over,
}

impl From<kubeloop_cache::Error> for Cause {
    fn from(error: kubeloop_cache::Error) -> Self {
        Self::Client(error.into())
    }
}

impl From<kubeloop_core::InvalidSelector> for Cause {
    fn from(error: kubeloop_core::InvalidSelector) -> Self {
        Self::Client(error.into())
    }
}

impl ChildError {
    pub(super) fn new(step: String, cause: Cause) -> Self {
        let (message, is_foreign) =
            (format!("{step}: {cause}"), matches!(cause, Cause::Foreign(_)));
        let client = if let Cause::Client(it) = &cause { Some(Box::new(it.clone())) } else { None };
        let (cause, is_labelled) = match cause {
            Cause::Client(error) if error.is_invalid() => (Error::terminal(error), true),
            Cause::Client(error) => (error.into(), false),
            Cause::Usage(_) => (Error::terminal(cause), true),
            Cause::Stale | Cause::Raced => (Error::conflict(cause), true),
            Cause::Deleting | Cause::Over => (Error::ignored(cause), true),
            // A predicate may hide the cure of a damaged record, so that is retried too.
            Cause::Foreign(_)
            | Cause::Contested
            | Cause::DamagedRecord { .. }
            | Cause::Incomplete(_) => (cause.into(), false),
        };
        Self { message, is_foreign, client, cause: cause.into_boxed(), is_labelled }
    }

    /// Whether an object has the child's name and does not belong to this owner. It was left alone.
    pub fn is_foreign(&self) -> bool {
        self.is_foreign
    }

    /// The failure of the request, if one failed.
    pub fn client_error(&self) -> Option<&kubeloop_client::Error> {
        self.client.as_deref()
    }
}

/// The steps that failed, and did not keep the others from being tried.
#[derive(Default)]
pub(super) struct Failures {
    named: Vec<ChildError>,
    count: usize,
}

impl Failures {
    pub(super) fn add(&mut self, error: ChildError) {
        self.count += 1;
        self.named.push(error);
        self.named.truncate(MAX_NAMED);
    }

    pub(super) fn into_result(mut self) -> Result<(), ChildError> {
        let Some(mut last) = self.named.pop() else { return Ok(()) };
        if self.count > 1 {
            let others = Vec::from_iter(self.named.iter().map(ChildError::to_string)).join("; ");
            last.message = format!("{} steps failed: {others}; {last}", self.count);
        }
        Err(last)
    }
}

impl fmt::Display for ChildError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl StdError for ChildError {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        // The mark that the controller looks for lies under the label.
        if self.is_labelled { self.cause.source() } else { Some(&*self.cause) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_controller_sees_the_mark_and_prints_the_cause_once() {
        let error = |cause| Error::from(ChildError::new("could not apply Job a".into(), cause));
        let usage = error(Cause::Usage("it has no name".into()));
        assert_eq!(usage.to_string(), "could not apply Job a: it has no name");
        assert!(usage.is_terminal() && !usage.is_ignored());
        assert!(error(Cause::Deleting).is_ignored());
        let foreign = error(Cause::Foreign("it is taken".into()));
        assert_eq!(foreign.to_string(), "could not apply Job a: it is taken");
        assert!(!foreign.is_terminal() && foreign.find::<ChildError>().unwrap().is_foreign());
    }
}

use std::time::Duration;

/// What happens to a key after a reconcile that did not fail. A change runs the key again whatever this says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Action {
    pub(crate) next: Next,
    pub(crate) priority: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Next {
    Done,
    After(Duration),
    Backoff,
}

impl Action {
    /// Nothing more to do. Resets the key's backoff.
    pub const fn done() -> Self {
        Self { next: Next::Done, priority: None }
    }

    /// Run again after `delay`, or at once if it is zero. Resets the key's backoff.
    pub const fn requeue_after(delay: Duration) -> Self {
        Self { next: Next::After(delay), priority: None }
    }

    /// Run again with growing backoff, as after an error, but without reporting one.
    pub const fn requeue() -> Self {
        Self { next: Next::Backoff, priority: None }
    }

    /// Gives the requeue this priority instead of the current run's.
    pub const fn priority(self, priority: i32) -> Self {
        Self { priority: Some(priority), ..self }
    }
}

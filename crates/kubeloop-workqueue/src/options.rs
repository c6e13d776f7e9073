use std::{fmt, sync::Arc, time::Duration};

use crate::Cause;

/// The priority for work that reflects no fresh change, such as an initial list. The default priority is 0.
pub const LOW_PRIORITY: i32 = -100;

/// How [`Queue::add_with`](crate::Queue::add_with) adds a key. The default is at once, at priority 0.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct AddOptions {
    pub(crate) request: Request,
    pub(crate) delay: Duration,
    pub(crate) rate_limited: bool,
}

impl AddOptions {
    /// At once, at priority 0.
    pub fn new() -> Self {
        Self::default()
    }

    /// Higher goes first. Adding a queued key can raise its priority but never lowers it.
    pub fn priority(mut self, priority: i32) -> Self {
        self.request.priority = priority;
        self
    }

    /// Adds the key once `delay` has passed. Zero means no delay.
    pub fn after(mut self, delay: Duration) -> Self {
        self.delay = delay;
        self
    }

    /// Adds the key when the rate limiter allows.
    ///
    /// Together with [`after`](Self::after) the shorter delay applies, and the limiter is charged either way.
    pub fn rate_limited(mut self) -> Self {
        self.rate_limited = true;
        self
    }

    /// Drops an add without a delay if the key is waiting for a retry, or its current run ends in one.
    // Hidden: for the sources' replay after a gap, which must not cut a backoff short.
    #[doc(hidden)]
    pub fn unless_retrying(mut self) -> Self {
        self.request.yields_to_retry = true;
        self
    }

    /// Says what caused the add; see [`Claim::trigger`](crate::Claim::trigger).
    pub fn trigger(mut self, trigger: Trigger) -> Self {
        self.request.trigger = Some(trigger);
        self
    }
}

/// A description of what caused an add, for logs and spans. Make it once: cloning does not allocate.
// The second indirection keeps it to one word in each queued entry.
#[derive(Clone)]
pub struct Trigger(Arc<(Arc<str>, Option<Box<Cause>>)>);

impl Trigger {
    /// A trigger with this description.
    pub fn new(description: impl Into<Box<str>>) -> Self {
        Self(Arc::new((description.into().into(), None)))
    }

    /// The description.
    pub fn as_str(&self) -> &str {
        &self.0.0
    }

    // Hidden: as for `Cause`.
    #[doc(hidden)]
    pub fn cause(&self) -> Option<&Cause> {
        self.0.1.as_deref()
    }

    pub(crate) fn because(&self, cause: Cause) -> Self {
        Self(Arc::new((self.0.0.clone(), Some(cause.into()))))
    }
}

impl PartialEq for Trigger {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

impl Eq for Trigger {}

impl fmt::Debug for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Trigger").field(&self.as_str()).finish()
    }
}

impl fmt::Display for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

/// The part of an add that travels with the key until it is handed out.
#[derive(Clone, Debug, Default)]
pub(crate) struct Request {
    pub(crate) priority: i32,
    pub(crate) trigger: Option<Trigger>,
    /// Set if every add that was merged into this one can wait for a retry.
    pub(crate) yields_to_retry: bool,
}

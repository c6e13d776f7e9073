use std::sync::Arc;

/// One change to one value.
///
/// There will never be a fourth variant, but each may gain fields: match them with `..`.
#[derive(Debug, PartialEq, Eq)]
pub enum Event<T> {
    /// The value appeared.
    #[non_exhaustive]
    Add {
        /// The value.
        new: Arc<T>,
        /// Whether it is part of the state found at the start, rather than a fresh change.
        initial: bool,
    },
    /// The value changed. One update can stand for several changes, or for none (a resync).
    #[non_exhaustive]
    Update {
        /// The value before.
        old: Arc<T>,
        /// The value after.
        new: Arc<T>,
    },
    /// The value went away.
    #[non_exhaustive]
    Delete {
        /// The last known value.
        old: Arc<T>,
        /// Whether the deletion itself was missed, so that `old` may not be the final value.
        final_state_unknown: bool,
        /// Whether it only left what is being watched, as when its namespace leaves a set. It may
        /// still exist, so do not clean up after it.
        out_of_scope: bool,
    },
}

impl<T> Event<T> {
    /// A value that has just appeared.
    pub fn add(new: Arc<T>) -> Self {
        Self::Add { new, initial: false }
    }

    /// A value that was there at the start.
    pub fn initial_add(new: Arc<T>) -> Self {
        Self::Add { new, initial: true }
    }

    /// A change from `old` to `new`.
    pub fn update(old: Arc<T>, new: Arc<T>) -> Self {
        Self::Update { old, new }
    }

    /// A deletion, with the final value.
    pub fn delete(old: Arc<T>) -> Self {
        Self::Delete { old, final_state_unknown: false, out_of_scope: false }
    }

    /// A deletion that was noticed only afterwards, with the last value seen.
    pub fn missed_delete(old: Arc<T>) -> Self {
        Self::Delete { old, final_state_unknown: true, out_of_scope: false }
    }

    /// A value that is no longer watched, with the last value seen.
    pub fn out_of_scope(old: Arc<T>) -> Self {
        Self::Delete { old, final_state_unknown: true, out_of_scope: true }
    }

    /// Whether the value is no longer watched, rather than deleted.
    pub fn is_out_of_scope(&self) -> bool {
        matches!(self, Self::Delete { out_of_scope: true, .. })
    }

    /// The value before the change; `None` for an add.
    pub fn before(&self) -> Option<&Arc<T>> {
        match self {
            Self::Add { .. } => None,
            Self::Update { old, .. } | Self::Delete { old, .. } => Some(old),
        }
    }

    /// The value after the change; `None` for a delete.
    pub fn after(&self) -> Option<&Arc<T>> {
        match self {
            Self::Add { new, .. } | Self::Update { new, .. } => Some(new),
            Self::Delete { .. } => None,
        }
    }

    /// The most recent value in the event.
    pub fn latest(&self) -> &Arc<T> {
        match self {
            Self::Add { new, .. } | Self::Update { new, .. } => new,
            Self::Delete { old, .. } => old,
        }
    }

    /// Whether this adds a value that was there at the start.
    pub fn is_initial(&self) -> bool {
        matches!(self, Self::Add { initial: true, .. })
    }

    /// The event as seen by someone who knows only the values that pass `test`.
    ///
    /// An update that enters the test becomes an add of the new value, and one that leaves it
    /// becomes a delete of the old value.
    pub fn through(self, mut test: impl FnMut(&T) -> bool) -> Option<Self> {
        match self {
            Self::Update { old, new } => match (test(&old), test(&new)) {
                (true, true) => Some(Self::update(old, new)),
                (false, true) => Some(Self::add(new)),
                (true, false) => Some(Self::delete(old)),
                (false, false) => None,
            },
            event => test(event.latest()).then_some(event),
        }
    }
}

impl<T> Clone for Event<T> {
    fn clone(&self) -> Self {
        match self {
            Self::Add { new, initial } => Self::Add { new: new.clone(), initial: *initial },
            Self::Update { old, new } => Self::update(old.clone(), new.clone()),
            Self::Delete { old, final_state_unknown, out_of_scope } => Self::Delete {
                old: old.clone(),
                final_state_unknown: *final_state_unknown,
                out_of_scope: *out_of_scope,
            },
        }
    }
}

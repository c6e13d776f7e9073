use std::{fmt, sync::Arc};

use kubeloop_store::Entry;
use serde::{Serialize, Serializer};

use crate::Value;

/// An input, and the status that [`Builder::with_status`](crate::Builder::with_status) gave it.
pub struct Status<V, S> {
    input: Entry<V>,
    status: S,
}

impl<V: Value, S> Status<V, S> {
    pub(crate) fn new(input: Entry<V>, status: S) -> Self {
        Self { input, status }
    }

    /// The version of the input that the status is for.
    pub fn input(&self) -> Arc<V> {
        self.input.value()
    }

    /// The status.
    pub fn status(&self) -> &S {
        &self.status
    }
}

/// Equal statuses for the same write of the input.
impl<V: Value, S: PartialEq> PartialEq for Status<V, S> {
    fn eq(&self, other: &Self) -> bool {
        self.input.ptr_eq(&other.input) && self.status == other.status
    }
}

/// As the status alone.
impl<V, S: Serialize> Serialize for Status<V, S> {
    fn serialize<Out: Serializer>(&self, serializer: Out) -> Result<Out::Ok, Out::Error> {
        self.status.serialize(serializer)
    }
}

impl<V, S: fmt::Debug> fmt::Debug for Status<V, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Status").field("status", &self.status).finish_non_exhaustive()
    }
}

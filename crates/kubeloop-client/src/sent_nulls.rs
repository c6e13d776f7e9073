//! The nulls that the server has been given.
//!
//! It drops one where the schema has no place for it. The same edit then looks like a change for
//! ever, and only this record shows that sending it again would do nothing.

use std::collections::HashSet;

use kubeloop_core::{ResourceVersion, Summary};
use parking_lot::Mutex;

/// When it is full it starts again, which costs one needless write for each null.
const CAPACITY: usize = 16_384;

/// The UID and version that a write left, and a hash of the field and value that had the null.
#[derive(Default)]
pub(crate) struct SentNulls(Mutex<HashSet<(Box<str>, ResourceVersion, u64)>>);

impl SentNulls {
    pub(crate) fn insert(&self, result: &Summary, null: u64) {
        let mut all = self.0.lock();
        if all.len() == CAPACITY {
            all.clear();
        }
        all.insert((result.uid().into(), result.resource_version().clone(), null));
    }

    pub(crate) fn contains(&self, object: &Summary, null: u64) -> bool {
        !object.resource_version().is_empty()
            && self.0.lock().contains(&(
                object.uid().into(),
                object.resource_version().clone(),
                null,
            ))
    }
}

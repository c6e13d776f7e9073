//! A short memory of objects whose deletion is complete, though the store may not know yet.

use std::{collections::VecDeque, time::Duration};

use foldhash::HashSet;
use parking_lot::Mutex;
use tokio::time::Instant;

const MEMORY: Duration = Duration::from_secs(60);
pub(crate) const RECHECK: Duration = Duration::from_secs(10);

/// Describes an object that is being deleted, for [`Handlers::skip_finalized`](crate::Handlers::skip_finalized).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Deletion {
    uid: String,
    finalizers: usize,
}

impl Deletion {
    /// The object with this UID is being deleted, and has this many finalizers left.
    pub fn new(uid: impl Into<String>, finalizers: usize) -> Self {
        Self { uid: uid.into(), finalizers }
    }
}

type Describe<V> = dyn Fn(&V) -> Option<Deletion> + Send + Sync;

pub(crate) struct Finalized<V> {
    describe: Box<Describe<V>>,
    recent: Mutex<Recent>,
}

#[derive(Default)]
struct Recent {
    uids: HashSet<String>,
    /// The same UIDs, oldest first.
    noted: VecDeque<(Instant, String)>,
}

impl<V> Finalized<V> {
    pub(crate) fn new(describe: impl Fn(&V) -> Option<Deletion> + Send + Sync + 'static) -> Self {
        Self { describe: Box::new(describe), recent: Mutex::default() }
    }

    pub(crate) fn contains(&self, value: &V) -> bool {
        let deletion = (self.describe)(value);
        let Recent { uids, noted } = &mut *self.recent.lock();
        while let Some((_, uid)) = noted.pop_front_if(|(at, _)| at.elapsed() >= MEMORY) {
            uids.remove(&uid);
        }
        deletion.is_some_and(|deletion| uids.contains(&deletion.uid))
    }

    pub(crate) fn remember(&self, value: &V) {
        if let Some(Deletion { uid, finalizers: 0 }) = (self.describe)(value) {
            let mut recent = self.recent.lock();
            if recent.uids.insert(uid.clone()) {
                recent.noted.push_back((Instant::now(), uid));
            }
        }
    }
}

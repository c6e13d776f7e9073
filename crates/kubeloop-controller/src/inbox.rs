//! A controller's queue, and the requests that arrive before it exists.

use std::{
    mem::{self, Discriminant},
    sync::OnceLock,
    time::Duration,
};

use foldhash::HashMap;
use kubeloop_workqueue::{Key, Queue};
use parking_lot::Mutex;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum When {
    Now,
    RateLimited,
    After(Duration),
}

impl When {
    fn apply<K: Key>(self, key: K, queue: &Queue<K>) {
        match self {
            Self::Now => queue.add(key),
            Self::RateLimited => queue.add_rate_limited(key),
            Self::After(delay) => queue.add_after(key, delay),
        }
    }
}

/// One request per key and kind of request, with its place in line.
type Early<K> = HashMap<(K, Discriminant<When>), (usize, When)>;

pub(crate) struct Inbox<K> {
    /// Made at the first start, when the settings are final, and kept across restarts.
    queue: OnceLock<Queue<K>>,
    /// `None` once the queue exists or the controller is gone.
    early: Mutex<Option<Early<K>>>,
}

impl<K: Key> Inbox<K> {
    pub(crate) fn new() -> Self {
        Self { queue: OnceLock::new(), early: Mutex::new(Some(Early::default())) }
    }

    pub(crate) fn queue(&self) -> Option<&Queue<K>> {
        self.queue.get()
    }

    pub(crate) fn add(&self, key: K, when: When) {
        if self.queue().is_none()
            && let Some(early) = &mut *self.early.lock()
        {
            let place = early.len();
            let (_, request) =
                early.entry((key, mem::discriminant(&when))).or_insert((place, when));
            *request = when.min(*request);
        } else if let Some(queue) = self.queue() {
            when.apply(key, queue);
        }
    }

    /// The queue, which is made and given the early requests if it does not exist yet.
    pub(crate) fn open(&self, make: impl FnOnce() -> Queue<K>) -> &Queue<K> {
        // Held until the queue is visible, so that no request falls in between or overtakes.
        let mut early = self.early.lock();
        self.queue.get_or_init(|| {
            let queue = make();
            let mut requests: Vec<_> = early.take().into_iter().flatten().collect();
            requests.sort_unstable_by_key(|(_, (place, _))| *place);
            for ((key, _), (_, when)) in requests {
                when.apply(key, &queue);
            }
            queue
        })
    }

    pub(crate) fn close(&self) {
        *self.early.lock() = None;
        if let Some(queue) = self.queue() {
            queue.shut_down();
        }
    }
}

use std::{any::Any, fmt};

use foldhash::HashSet;
use kubeloop_core::{ObjectKey, Summary};
use kubeloop_workqueue::{AddOptions, Feed, Key, LOW_PRIORITY, Queue};

use crate::Change;

/// Adds the keys for one change; see [`Enqueue::with`](crate::Enqueue::with).
pub struct Keys<'a, K> {
    feed: &'a Feed<K>,
    pub(crate) priority: i32,
    /// Set for a replay after a gap, which leaves a key that is backing off to its retry.
    pub(crate) is_replay: bool,
    /// The key of an object that is out of scope. No key beside it is added.
    left: Option<ObjectKey>,
    /// Apart from the others, so that the usual change with one key allocates nothing.
    first: Option<K>,
    others: HashSet<K>,
}

impl<'a, K: Key> Keys<'a, K> {
    pub(crate) fn new<T: 'static>(
        feed: &'a Feed<K>,
        stored_as: &dyn Any,
        change: &Change<T>,
    ) -> Self {
        let priority = if change.is_initial() || change.is_resync() { LOW_PRIORITY } else { 0 };
        // A collection's output has no summary.
        let key = || change.entries().1.summary().map(Summary::key).or(stored_as.downcast_ref());
        let left = change.is_out_of_scope().then(key).flatten().cloned();
        Self { feed, priority, left, is_replay: false, first: None, others: HashSet::default() }
    }

    /// Adds a key at once, unless this change has already done so.
    pub fn add(&mut self, key: K) {
        let is_new = match &self.first {
            None => self.first.replace(key.clone()).is_none(),
            Some(first) => *first != key && self.others.insert(key.clone()),
        };
        if is_new {
            self.add_with(key, self.options());
        }
    }

    /// Adds a key with other options. Start from [`options`](Self::options) to keep the priority.
    pub fn add_with(&self, key: K, options: AddOptions) {
        if let Some(left) = self.left.as_ref().filter(|left| left.namespace().is_some())
            && let Some(key) = (&key as &dyn Any).downcast_ref::<ObjectKey>()
            && key.namespace() == left.namespace()
        {
            return;
        }
        self.feed.add_with(key, options);
    }

    /// What [`add`](Self::add) uses: low priority for an initial object or a resync, and otherwise 0.
    pub fn options(&self) -> AddOptions {
        let options = AddOptions::new().priority(self.priority);
        if self.is_replay { options.unless_retrying() } else { options }
    }

    /// The queue itself.
    pub fn queue(&self) -> &Queue<K> {
        self.feed.queue()
    }
}

impl<K: Key> Extend<K> for Keys<'_, K> {
    fn extend<I: IntoIterator<Item = K>>(&mut self, keys: I) {
        keys.into_iter().for_each(|key| self.add(key));
    }
}

impl<K> fmt::Debug for Keys<'_, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keys").field("priority", &self.priority).finish_non_exhaustive()
    }
}

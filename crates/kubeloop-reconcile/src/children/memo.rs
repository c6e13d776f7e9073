//! What the last apply of each child came to, so that the next can be skipped. It guesses nothing about
//! the server's defaults: the child is compared with the server's own answer.

use std::{
    hash::{BuildHasher, Hash, RandomState},
    sync::LazyLock,
    time::Duration,
};

use foldhash::{HashMap, HashSet};
use serde::Serialize;
use serde_json::Value;
use tokio::time::Instant;

use super::ChildId;
use crate::tracker::Version;

const MAX_REPAIRS: u8 = 5;
const REPAIR_WINDOW: Duration = Duration::from_secs(60);

/// For the children of one owner, by the hash of their IDs.
#[derive(Default)]
pub(crate) struct Memos(HashMap<u64, Memo>);

#[derive(Clone)]
pub(super) struct Memo {
    pub(super) body: u64,
    /// A version of the child that has this digest.
    pub(super) version: Version,
    pub(super) digest: u64,
    pub(super) repairs: Repairs,
}

/// The applies that undid someone else's change, since the first of them in this window.
#[derive(Clone, Copy, Default)]
pub(super) struct Repairs(Option<(Instant, u8)>);

impl Memos {
    pub(super) fn get(&self, child: &ChildId) -> Option<&Memo> {
        self.0.get(&hash(child))
    }

    pub(super) fn insert(&mut self, child: &ChildId, memo: Memo) {
        self.0.insert(hash(child), memo);
    }

    pub(super) fn keep_only<'a>(&mut self, children: impl Iterator<Item = &'a ChildId>) {
        let wanted = HashSet::from_iter(children.map(hash));
        self.0.retain(|child, _| wanted.contains(child));
        crate::tracker::shrink(&mut self.0);
    }
}

impl Repairs {
    fn current(self) -> Option<(Instant, u8)> {
        self.0.filter(|(since, _)| since.elapsed() < REPAIR_WINDOW)
    }

    pub(super) fn and_one(self) -> Self {
        let (since, count) = self.current().unwrap_or((Instant::now(), 0));
        Self(Some((since, count.saturating_add(1))))
    }

    /// How long repairs must wait, if there have been too many; and whether they had to before.
    pub(super) fn pause(self) -> Option<(Duration, bool)> {
        let (since, count) = self.current().filter(|(_, count)| *count >= MAX_REPAIRS)?;
        Some((REPAIR_WINDOW.saturating_sub(since.elapsed()), count > MAX_REPAIRS))
    }
}

/// With a secret key, so that nobody can make a change that goes unnoticed.
pub(super) fn hash(value: impl Hash) -> u64 {
    static STATE: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    STATE.hash_one(value)
}

/// A hash of all that an apply could change.
pub(super) fn digest(object: &impl Serialize) -> Option<u64> {
    let Value::Object(mut fields) = serde_json::to_value(object).ok()? else { return None };
    // An item of a list may lack its type.
    fields.retain(|field, _| !matches!(field.as_str(), "status" | "apiVersion" | "kind"));
    let metadata = fields.get_mut("metadata")?.as_object_mut()?;
    metadata
        .retain(|it, _| !matches!(it.as_str(), "resourceVersion" | "generation" | "managedFields"));
    Some(hash(fields))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn five_repairs_pause_the_next_until_their_minute_is_over() {
        let four = (0..4).fold(Repairs::default(), |repairs, _| repairs.and_one());
        tokio::time::sleep(Duration::from_secs(20)).await;
        assert_eq!(four.pause(), None);
        assert_eq!(four.and_one().pause(), Some((Duration::from_secs(40), false)));
        let refused = four.and_one().and_one();
        assert_eq!(refused.pause(), Some((Duration::from_secs(40), true)));
        tokio::time::sleep(Duration::from_secs(40)).await;
        assert_eq!((refused.pause(), refused.and_one().pause()), (None, None));
    }
}

//! A list on its way in.

use std::mem;

use kubeloop_core::ObjectKey;
use kubeloop_store::{Pace, discard};

use crate::admit::Verdict;

pub(super) struct Staged<T: Send + Sync + 'static> {
    /// One block rather than a tree, whose freed nodes would stay behind as holes between the entries.
    items: Vec<(ObjectKey, Listed<T>)>,
    /// Whether the items are in key order with no repeat and no deletion, as a list's mostly are.
    is_settled: bool,
    /// How many there may be before repeats are removed.
    limit: usize,
    pace: Pace,
}

pub(super) enum Listed<T> {
    New(Verdict<T>),
    /// It is already stored at that version.
    Unchanged,
    Deleted,
}

impl<T: Send + Sync + 'static> Staged<T> {
    pub(super) fn new() -> Self {
        Self { items: Vec::new(), is_settled: true, limit: 64, pace: Pace::default() }
    }

    /// Replaces what was listed under `key` before.
    pub(super) fn set(&mut self, key: ObjectKey, listed: Listed<T>) {
        self.is_settled = self.is_settled
            && !matches!(listed, Listed::Deleted)
            && self.items.last().is_none_or(|(last, _)| *last < key);
        self.items.push((key, listed));
    }

    /// Goes after each item, to let other tasks run and to keep repeats from piling up.
    pub(super) async fn step(&mut self) {
        self.pace.step().await;
        if self.items.len() >= self.limit {
            self.limit = self.limit.max(2 * self.settle().await.len());
        }
    }

    /// The last word on each object that exists, in key order.
    pub(super) async fn settle(&mut self) -> &mut Vec<(ObjectKey, Listed<T>)> {
        if !mem::replace(&mut self.is_settled, true) {
            let items = mem::take(&mut self.items);
            self.items = self.pace.sort_by(items, |a, b| a.0.cmp(&b.0)).await;
            let mut kept = 0;
            for at in 0..self.items.len() {
                self.pace.light_step().await;
                let (key, listed) = &self.items[at];
                let is_last = self.items.get(at + 1).is_none_or(|(next, _)| next != key);
                if is_last && !matches!(listed, Listed::Deleted) {
                    self.items.swap(kept, at);
                    kept += 1;
                }
            }
            let superseded = self.items.split_off(kept);
            let len = superseded.len();
            discard(superseded, len);
        }
        &mut self.items
    }
}

impl<T: Send + Sync + 'static> Drop for Staged<T> {
    fn drop(&mut self) {
        let len = self.items.len();
        discard(mem::take(&mut self.items), len);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[tokio::test]
    async fn the_last_word_on_a_key_counts_and_repeats_take_no_room() {
        let (mut staged, mut model) = (Staged::<()>::new(), BTreeMap::new());
        let mut rng = fastrand::Rng::with_seed(1);
        for serial in 0..5000 {
            let (key, uid) = (ObjectKey::cluster(&rng.u8(..50).to_string()), serial.to_string());
            if rng.u8(..4) == 0 {
                model.remove(&key);
                staged.set(key, Listed::Deleted);
            } else {
                staged.set(key.clone(), Listed::New(Verdict::Filtered(uid.as_str().into())));
                model.insert(key, uid);
            }
            staged.step().await;
            assert!(staged.items.capacity() <= 200);
        }
        let settled = staged.settle().await.drain(..).map(|(key, listed)| match listed {
            Listed::New(Verdict::Filtered(uid)) => (key, String::from(uid)),
            _ => panic!("{key} was never listed that way"),
        });
        assert!(settled.eq(model));
    }
}

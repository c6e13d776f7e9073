//! A list on its way in.

use kubeloop_core::ObjectKey;

use crate::admit::Verdict;

/// One block rather than a tree, whose freed nodes would stay behind as holes between the entries.
pub(super) struct Staged<T>(Vec<(ObjectKey, Listed<T>)>);

pub(super) enum Listed<T> {
    New(Verdict<T>),
    /// It is already stored at that version.
    Unchanged,
    Deleted,
}

impl<T> Staged<T> {
    pub(super) fn new() -> Self {
        Self(Vec::new())
    }

    /// Replaces what was listed under `key` before.
    pub(super) fn set(&mut self, key: ObjectKey, listed: Listed<T>) {
        if self.0.len() == self.0.capacity() {
            self.settle();
            self.0.reserve(self.0.len());
        }
        self.0.push((key, listed));
    }

    /// The last word on each object that exists, in key order.
    pub(super) fn settle(&mut self) -> &mut Vec<(ObjectKey, Listed<T>)> {
        self.0.sort_by(|a, b| a.0.cmp(&b.0));
        self.0.dedup_by(|later, kept| {
            let same = later.0 == kept.0;
            if same {
                std::mem::swap(later, kept);
            }
            same
        });
        self.0.retain(|(_, listed)| !matches!(listed, Listed::Deleted));
        &mut self.0
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn the_last_word_on_a_key_counts_and_repeats_take_no_room() {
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
            assert!(staged.0.capacity() <= 200);
        }
        let settled = staged.settle().drain(..).map(|(key, listed)| match listed {
            Listed::New(Verdict::Filtered(uid)) => (key, String::from(uid)),
            _ => panic!("{key} was never listed that way"),
        });
        assert!(settled.eq(model));
    }
}

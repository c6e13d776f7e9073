//! Compresses each object against a similar one.
//!
//! Objects with one owner are nearly identical, and objects of one kind are alike. So a dictionary
//! is simply the bytes of an earlier object. It is held only by the objects that were compressed
//! against it, and is freed with the last of them.

use std::{
    hash::BuildHasher,
    sync::{Arc, Weak},
};

use foldhash::HashMap;
use lz4_flex::block;

const MAX_DICTIONARY_BYTES: usize = 32 << 10;
const MAX_SCRATCH_BYTES: usize = 16 << 10;
const MAX_OWNERS: usize = 4096;
/// An object that shrinks to this fraction or less has little to gain from a closer dictionary.
const GOOD_RATIO: usize = 6;

#[derive(Default)]
pub(super) struct Compressor {
    /// For objects whose owner has no dictionary of its own.
    general: Group,
    /// By a hash of the owner's UID. A collision costs only some compression.
    owners: HashMap<u64, Group>,
    /// Output is copied from here at its final size. Shrinking it would leave holes in the heap.
    scratch: Vec<u8>,
}

#[derive(Default)]
struct Group {
    dictionary: Weak<Dictionary>,
    /// Bytes taken by objects that compressed badly, since this group's last dictionary.
    spent: usize,
    dictionaries: u32,
}

struct Dictionary {
    bytes: Box<[u8]>,
}

pub(crate) struct Compressed {
    bytes: Box<[u8]>,
    original_len: usize,
    dictionary: Arc<Dictionary>,
}

impl Compressor {
    pub(super) fn compress(&mut self, bytes: &[u8], owner: Option<&str>) -> Compressed {
        if self.owners.len() >= MAX_OWNERS {
            self.owners.retain(|_, group| group.dictionary.strong_count() > 0);
            if self.owners.len() >= MAX_OWNERS / 2 {
                self.owners.clear();
            }
        }
        let owner = owner.map(|uid| self.owners.hasher().hash_one(uid));
        let owner = owner.map(|hash| self.owners.entry(hash).or_default());
        let own = owner.as_ref().and_then(|group| group.dictionary.upgrade());
        let uses_general = own.is_none();
        let dictionary = own
            .or_else(|| self.general.dictionary.upgrade())
            .unwrap_or_else(|| self.general.renew(bytes));

        let mut compressed = Compressed::new(bytes, dictionary, &mut self.scratch);
        if compressed.bytes.len() > bytes.len() / GOOD_RATIO {
            let groups = owner.into_iter().chain(uses_general.then_some(&mut self.general));
            for group in groups {
                if group.charge(&compressed) {
                    compressed = Compressed::new(bytes, group.renew(bytes), &mut self.scratch);
                    break;
                }
            }
        }
        if self.scratch.len() > MAX_SCRATCH_BYTES {
            self.scratch = Vec::new();
        }
        compressed
    }
}

impl Group {
    /// Returns whether the group has earned a new dictionary. The price starts at twice a
    /// dictionary's size and doubles up to 32 times, so data that no dictionary helps wastes little.
    fn charge(&mut self, compressed: &Compressed) -> bool {
        self.spent = self.spent.saturating_add(compressed.bytes.len());
        self.spent / (2 << self.dictionaries.min(4)) >= compressed.original_len
    }

    fn renew(&mut self, bytes: &[u8]) -> Arc<Dictionary> {
        let bytes = bytes[..bytes.len().min(MAX_DICTIONARY_BYTES)].into();
        let dictionary = Arc::new(Dictionary { bytes });
        let dictionaries = self.dictionaries.saturating_add(1);
        *self = Self { dictionary: Arc::downgrade(&dictionary), spent: 0, dictionaries };
        dictionary
    }
}

impl Compressed {
    fn new(original: &[u8], dictionary: Arc<Dictionary>, scratch: &mut Vec<u8>) -> Self {
        scratch.resize(scratch.len().max(block::get_maximum_output_size(original.len())), 0);
        let length = block::compress_into_with_dict(original, scratch, &dictionary.bytes);
        let bytes = scratch[..length.expect("there is room for the worst case")].into();
        Self { bytes, original_len: original.len(), dictionary }
    }

    pub(super) fn len(&self) -> usize {
        self.bytes.len()
    }

    pub(crate) fn decompress(&self) -> Vec<u8> {
        block::decompress_with_dict(&self.bytes, self.original_len, &self.dictionary.bytes)
            .expect("these bytes were compressed here")
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn random(seed: u64, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        fastrand::Rng::with_seed(seed).fill(&mut bytes);
        bytes
    }

    /// Compresses `(owner, bytes)` pairs, and gives the share of their size that is then held.
    fn held(objects: impl Iterator<Item = (u64, Vec<u8>)>) -> f64 {
        let mut compressor = Compressor::default();
        let mut all = Vec::new();
        for (owner, bytes) in objects {
            let owner = owner.to_string();
            let compressed = compressor.compress(&bytes, Some(&owner));
            assert_eq!(compressed.decompress(), bytes);
            assert!(compressor.owners.len() <= MAX_OWNERS);
            all.push(compressed);
        }
        let mut counted = HashSet::new();
        let held = all.iter().map(|it| {
            let first = counted.insert(Arc::as_ptr(&it.dictionary));
            it.bytes.len() + if first { it.dictionary.bytes.len() } else { 0 }
        });
        let share =
            held.sum::<usize>() as f64 / all.iter().map(|it| it.original_len).sum::<usize>() as f64;
        drop(all);
        let mut groups = compressor.owners.values().chain([&compressor.general]);
        assert!(groups.all(|group| group.dictionary.strong_count() == 0));
        share
    }

    #[test]
    fn siblings_share_a_dictionary_even_when_interleaved() {
        let sibling = |n: u64| (n % 10, [random(n % 10, 950), random(n + 10, 50)].concat());
        assert!(held((0..1000).map(sibling)) < 0.12);
    }

    #[test]
    fn strangers_share_what_their_kind_has_in_common() {
        let stranger = |n: u64| (n, [random(0, 150), random(n + 1, 50)].concat());
        assert!(held((0..5000).map(stranger)) < 0.35);
    }

    #[test]
    fn random_data_of_any_size_barely_grows() {
        let sizes = [0, 1, 3, 2000, 70_000].into_iter().cycle();
        assert!(held((0..100).zip(sizes).map(|(n, len)| (0, random(n, len)))) < 1.02);
    }
}

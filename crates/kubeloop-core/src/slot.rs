//! From keys to slots. The hash is a stored format: replicas of every release must agree on it.

use std::{
    fmt,
    ops::{BitAnd, BitOr, Sub},
};

use crate::ObjectKey;

/// One of the 256 parts into which keys are divided.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Slot(u8);

impl Slot {
    /// The slot of any text. For an object, use [`Layout::slot`].
    ///
    /// Never pass a UID: an object that is created again under its name would have two holders.
    pub fn of(text: &str) -> Self {
        Self::of_parts(&[text])
    }

    fn of_parts(parts: &[&str]) -> Self {
        Self(slot_hash(parts).to_be_bytes()[0])
    }

    /// Its number.
    pub fn number(self) -> u8 {
        self.0
    }
}

impl From<u8> for Slot {
    fn from(number: u8) -> Self {
        Self(number)
    }
}

/// 64-bit FNV-1a of the joined parts, then MurmurHash3's `fmix64`: FNV's high bits alone hardly
/// depend on the last bytes.
// Hidden: for the protocol of `kubeloop-shard`.
#[doc(hidden)]
pub fn slot_hash(parts: &[&str]) -> u64 {
    let bytes = parts.iter().flat_map(|part| part.bytes());
    let mut hash = bytes.fold(0xcbf2_9ce4_8422_2325, |hash: u64, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3)
    });
    for factor in [0xff51_afd7_ed55_8ccd, 0xc4ce_b9fe_1a85_ec53] {
        hash = (hash ^ (hash >> 33)).wrapping_mul(factor);
    }
    hash ^ (hash >> 33)
}

/// Which part of an object's key decides its slot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Layout {
    /// `namespace/name`, or `name` for a cluster-scoped object.
    #[default]
    Key,
    /// The namespace, which keeps its objects together. A cluster-scoped object goes by its name, so
    /// a Namespace is with its contents.
    Namespace,
}

impl Layout {
    /// The slot of the object with this key.
    pub fn slot(self, key: &ObjectKey) -> Slot {
        self.slot_in(key.namespace(), key.name())
    }

    /// Like [`slot`](Self::slot), from the key's parts.
    // Hidden: an informer has only those of an object's owner.
    #[doc(hidden)]
    pub fn slot_in(self, namespace: Option<&str>, name: &str) -> Slot {
        match (self, namespace) {
            (_, None) => Slot::of(name),
            (Self::Key, Some(namespace)) => Slot::of_parts(&[namespace, "/", name]),
            (Self::Namespace, Some(namespace)) => Slot::of(namespace),
        }
    }

    /// Its name in the cluster.
    // Hidden: for the protocol of `kubeloop-shard`.
    #[doc(hidden)]
    pub fn name(self) -> &'static str {
        match self {
            Self::Key => "key",
            Self::Namespace => "namespace",
        }
    }
}

/// A set of slots, with the operators `|`, `&` and `-`. It prints as ranges: `0-63,200`.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Slots([u128; 2]);

impl Slots {
    /// No slot.
    pub const NONE: Self = Self([0; 2]);
    /// Every slot.
    pub const ALL: Self = Self([u128::MAX; 2]);

    /// Whether `slot` is in the set.
    pub fn contains(self, slot: Slot) -> bool {
        self.0[usize::from(slot.0 / 128)] >> (slot.0 % 128) & 1 == 1
    }

    /// The number of slots.
    pub fn len(self) -> usize {
        (self.0[0].count_ones() + self.0[1].count_ones()) as usize
    }

    /// Whether it has no slot.
    pub fn is_empty(self) -> bool {
        self == Self::NONE
    }

    /// The slots, in order.
    pub fn iter(self) -> impl Iterator<Item = Slot> {
        (0..=u8::MAX).map(Slot).filter(move |&slot| self.contains(slot))
    }

    /// The lowest `count` slots.
    // Hidden: for the protocol of `kubeloop-shard`.
    #[doc(hidden)]
    pub fn first(self, count: usize) -> Self {
        if count >= self.len() { self } else { self.iter().take(count).collect() }
    }

    /// The reverse of `Display`.
    // Hidden: for the protocol of `kubeloop-shard`.
    #[doc(hidden)]
    pub fn parse(text: &str) -> Option<Self> {
        text.split(',').try_fold(Self::NONE, |slots, range| {
            let (low, high) = range.split_once('-').unwrap_or((range, range));
            let (low, high) = (low.parse::<u8>().ok()?, high.parse().ok()?);
            (low <= high).then(|| slots | (low..=high).map(Slot).collect())
        })
    }
}

impl FromIterator<Slot> for Slots {
    fn from_iter<I: IntoIterator<Item = Slot>>(slots: I) -> Self {
        let mut set = Self::NONE;
        for Slot(number) in slots {
            set.0[usize::from(number / 128)] |= 1 << (number % 128);
        }
        set
    }
}

impl BitOr for Slots {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self([self.0[0] | other.0[0], self.0[1] | other.0[1]])
    }
}

impl BitAnd for Slots {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self([self.0[0] & other.0[0], self.0[1] & other.0[1]])
    }
}

impl Sub for Slots {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self([self.0[0] & !other.0[0], self.0[1] & !other.0[1]])
    }
}

impl fmt::Display for Slots {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let numbers = Vec::from_iter(self.iter().map(Slot::number));
        for (index, run) in numbers.chunk_by(|a, b| a + 1 == *b).enumerate() {
            write!(f, "{}{}", if index == 0 { "" } else { "," }, run[0])?;
            if let [_, .., last] = run {
                write!(f, "-{last}")?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Slots {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{self}]")
    }
}

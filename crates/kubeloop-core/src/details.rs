use std::{
    hash::BuildHasher,
    sync::{Arc, LazyLock},
};

use foldhash::quality::RandomState;
use kube_core::ObjectMeta;

use crate::labels::{push, take};

/// Seeded anew in each process, so that nobody can prepare two annotations with one digest.
static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);

const GENERATION: char = 'g';
const DELETING: char = 'd';
const OWNER: char = 'o';
const CONTROLLER: char = 'c';
const FINALIZER: char = 'f';

/// The metadata that decides whom a change wakes, kept in a [`Summary`](crate::Summary).
// Hidden: sources read it in place of the object, and what it holds follows their needs.
#[doc(hidden)]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Details {
    /// Items, each a tag and its texts, as in `Labels`. Siblings mostly have the same.
    pub(crate) items: Arc<str>,
    annotations: u64,
}

/// What an owner reference says about which object it means.
// Hidden: a part of `Details`.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner<'a> {
    pub api_version: &'a str,
    pub kind: &'a str,
    pub name: &'a str,
    pub is_controller: bool,
}

/// Collects [`Details`] from metadata that is not decoded.
// Hidden: a part of `Details`.
#[doc(hidden)]
#[derive(Debug)]
pub struct DetailsBuilder {
    items: String,
    annotations: u64,
}

enum Item<'a> {
    Generation(&'a str),
    Deleting,
    Owner(Owner<'a>),
    Finalizer(&'a str),
}

impl Details {
    pub fn builder() -> DetailsBuilder {
        DetailsBuilder { items: String::with_capacity(128), annotations: 0 }
    }

    pub fn of(meta: &ObjectMeta) -> Self {
        let mut details = Self::builder();
        meta.generation.into_iter().for_each(|generation| details.generation(generation));
        meta.deletion_timestamp.iter().for_each(|_| details.deleting());
        meta.annotations.iter().flatten().for_each(|(key, value)| details.annotation(key, value));
        for owner in meta.owner_references.iter().flatten() {
            details.owner(Owner {
                api_version: &owner.api_version,
                kind: &owner.kind,
                name: &owner.name,
                is_controller: owner.controller == Some(true),
            });
        }
        meta.finalizers.iter().flatten().for_each(|name| details.finalizer(name));
        details.build()
    }

    pub fn generation(&self) -> Option<i64> {
        self.items().find_map(|item| match item {
            Item::Generation(digits) => digits.parse().ok(),
            _ => None,
        })
    }

    /// Whether there is a `deletionTimestamp`.
    pub fn is_deleting(&self) -> bool {
        self.items().any(|item| matches!(item, Item::Deleting))
    }

    pub fn owners(&self) -> impl Iterator<Item = Owner<'_>> {
        self.items().filter_map(|item| match item {
            Item::Owner(owner) => Some(owner),
            _ => None,
        })
    }

    pub fn finalizers(&self) -> impl Iterator<Item = &str> {
        self.items().filter_map(|item| match item {
            Item::Finalizer(name) => Some(name),
            _ => None,
        })
    }

    /// Compares digests of 64 bits. No annotations at all equal an empty map.
    pub fn has_same_annotations(&self, other: &Self) -> bool {
        self.annotations == other.annotations
    }

    fn items(&self) -> impl Iterator<Item = Item<'_>> {
        let mut rest = &*self.items;
        std::iter::from_fn(move || {
            let mut chars = rest.chars();
            let tag = chars.next()?;
            rest = chars.as_str();
            Some(match tag {
                GENERATION => Item::Generation(take(&mut rest)?),
                DELETING => Item::Deleting,
                FINALIZER => Item::Finalizer(take(&mut rest)?),
                _ => Item::Owner(Owner {
                    api_version: take(&mut rest)?,
                    kind: take(&mut rest)?,
                    name: take(&mut rest)?,
                    is_controller: tag == CONTROLLER,
                }),
            })
        })
    }
}

impl DetailsBuilder {
    pub fn generation(&mut self, generation: i64) {
        self.item(GENERATION, &[&generation.to_string()]);
    }

    pub fn deleting(&mut self) {
        self.item(DELETING, &[]);
    }

    /// Each key must come once, in any order.
    pub fn annotation(&mut self, key: &str, value: &str) {
        let digest = HASHER.hash_one((key.len(), key, value.len(), value));
        self.annotations = self.annotations.wrapping_add(digest);
    }

    pub fn owner(&mut self, owner: Owner<'_>) {
        let tag = if owner.is_controller { CONTROLLER } else { OWNER };
        self.item(tag, &[owner.api_version, owner.kind, owner.name]);
    }

    pub fn finalizer(&mut self, name: &str) {
        self.item(FINALIZER, &[name]);
    }

    pub fn build(self) -> Details {
        Details { items: self.items.into(), annotations: self.annotations }
    }

    fn item(&mut self, tag: char, texts: &[&str]) {
        self.items.push(tag);
        texts.iter().for_each(|text| push(&mut self.items, text));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_survives() {
        let owner = Owner { api_version: "", kind: "3:c", name: "é", is_controller: true };
        let owners = [Owner { is_controller: false, ..owner }, owner];
        let mut details = Details::builder();
        details.finalizer(&"g".repeat(1234));
        owners.into_iter().for_each(|owner| details.owner(owner));
        details.generation(-7);
        let details = details.build();
        assert_eq!((details.generation(), details.is_deleting()), (Some(-7), false));
        assert_eq!(Vec::from_iter(details.owners()), owners);
        assert_eq!(Vec::from_iter(details.finalizers()), ["g".repeat(1234)]);
    }

    #[test]
    fn annotations_differ_by_any_key_or_value_and_not_by_order() {
        let of = |pairs: &[(&str, &str)]| {
            let mut details = Details::builder();
            pairs.iter().for_each(|(key, value)| details.annotation(key, value));
            details.build()
        };
        let first = of(&[("a", "1"), ("b", "2")]);
        assert!(first.has_same_annotations(&of(&[("b", "2"), ("a", "1")])));
        for other in [&[("a", "2"), ("b", "1")][..], &[("a1", ""), ("b", "2")], &[("a", "1")], &[]]
        {
            assert!(!first.has_same_annotations(&of(other)));
        }
    }
}

//! One index as built over one store.

use std::{
    any::Any,
    borrow::Borrow,
    hash::Hash,
    sync::{Arc, Weak},
};

use foldhash::{HashMap, HashSet};

use super::{Definition, Index, Indexed};
use crate::{Key, shared::release_spare};

pub(crate) struct Table<K, V, I> {
    source: Source<V, I>,
    /// No set is empty.
    keys: HashMap<I, HashSet<K>>,
    /// Remembered so that a removal decodes nothing and trusts no function to repeat itself.
    terms: HashMap<K, Box<[I]>>,
}

enum Source<V, I> {
    /// It can be defined again at any time, so the table stays.
    Stateless(Index<V, I>),
    /// Once its owners have dropped it, nobody can ask for this table.
    Owned(Weak<Definition<V, I>>),
}

/// A [`Table`] with any type of term.
pub(crate) trait AnyTable<K, V>: Any + Send + Sync {
    fn is_abandoned(&self) -> bool;
    /// Runs the user's function. The result goes to `file`, which needs the write lock.
    fn prepare(&self, indexed: &Indexed<'_, V>) -> Box<dyn Any>;
    fn file(&mut self, key: &K, prepared: Box<dyn Any>);
    fn unfile(&mut self, key: &K);
}

impl<K: Key, V: 'static, I: Key> Table<K, V, I> {
    pub(crate) fn new(index: &Index<V, I>) -> Self {
        let source = match index.0.stateless {
            Some(_) => Source::Stateless(index.clone()),
            None => Source::Owned(Arc::downgrade(&index.0)),
        };
        Self { source, keys: HashMap::default(), terms: HashMap::default() }
    }

    pub(crate) fn find<'a>(
        tables: &'a [Box<dyn AnyTable<K, V>>],
        index: &Index<V, I>,
    ) -> Option<&'a Self> {
        let mut typed = tables.iter().filter_map(|table| (&**table as &dyn Any).downcast_ref());
        typed.find(|table: &&Self| match &table.source {
            Source::Stateless(own) => own == index,
            Source::Owned(own) => own.as_ptr() == Arc::as_ptr(&index.0),
        })
    }

    pub(crate) fn keys<Q>(&self, term: &Q) -> impl ExactSizeIterator<Item = &K>
    where
        I: Borrow<Q>,
        Q: Eq + Hash + ?Sized,
    {
        self.keys.get(term).map(|keys| keys.iter()).unwrap_or_default()
    }

    pub(crate) fn set(&mut self, key: &K, terms: Vec<I>) {
        if self.terms.get(key).map_or(&[][..], |old| old) == terms {
            return;
        }
        self.unfile(key);
        for term in &terms {
            self.keys.entry(term.clone()).or_default().insert(key.clone());
        }
        if !terms.is_empty() {
            self.terms.insert(key.clone(), terms.into());
        }
    }
}

impl<K: Key, V: 'static, I: Key> AnyTable<K, V> for Table<K, V, I> {
    fn is_abandoned(&self) -> bool {
        matches!(&self.source, Source::Owned(definition) if definition.strong_count() == 0)
    }

    fn prepare(&self, indexed: &Indexed<'_, V>) -> Box<dyn Any> {
        Box::new(match &self.source {
            Source::Stateless(index) => index.0.terms_of(indexed),
            Source::Owned(weak) => weak.upgrade().map_or_else(Vec::new, |it| it.terms_of(indexed)),
        })
    }

    fn file(&mut self, key: &K, prepared: Box<dyn Any>) {
        self.set(key, *prepared.downcast().expect("`prepare` of this table made it"));
    }

    fn unfile(&mut self, key: &K) {
        for term in self.terms.remove(key).iter().flatten() {
            if let Some(keys) = self.keys.get_mut(term) {
                keys.remove(key);
                if keys.is_empty() {
                    self.keys.remove(term);
                }
            }
        }
        release_spare(&mut self.terms);
        release_spare(&mut self.keys);
    }
}

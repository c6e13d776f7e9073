mod build;
mod filing;
mod table;

use std::{
    any::TypeId,
    cell::OnceCell,
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

pub(crate) use table::{AnyColumn, AnyTable, Table};

use crate::{Entry, Key};

/// Files each value of type `V` under zero or more terms of type `I`.
///
/// Nothing is registered: pass it to [`Store::lookup`](crate::Store::lookup), and that store builds
/// it and then maintains it. The first lookup takes one pass over the store, on the caller's thread;
/// other readers and the writer carry on. To let other tasks run too, first await
/// [`Store::build_index`](crate::Store::build_index), as lists, sources and collections do.
///
/// If the function captures nothing, the same function and name are always the same index, so it
/// can be written where it is used. Otherwise keep the `Index` and clone it: a store discards its
/// table at the next write after the last clone is dropped.
///
/// The function must depend only on its argument and must not use the store. If it panics, that
/// value is logged as unindexed and everything else goes on.
pub struct Index<V, I>(Arc<Definition<V, I>>);

struct Definition<V, I> {
    name: Box<str>,
    /// Set if the function has no state, so that its type says all that it does.
    stateless: Option<TypeId>,
    terms: Box<Terms<V, I>>,
}

type Terms<V, I> = dyn Fn(&str, &Indexed<'_, V>) -> Vec<I> + Send + Sync;

/// An entry on its way into the indexes, decoded at most once for all of them.
pub(crate) struct Indexed<'a, V> {
    entry: &'a Entry<V>,
    value: OnceCell<Arc<V>>,
}

impl<'a, V> Indexed<'a, V> {
    pub(crate) fn new(entry: &'a Entry<V>) -> Self {
        Self { entry, value: OnceCell::new() }
    }
}

impl<V: 'static, I: Key> Index<V, I> {
    /// An index on the terms that `terms` returns: a `Vec`, an `Option` or any other collection.
    pub fn new<F, T>(name: &str, terms: F) -> Self
    where
        F: Fn(&V) -> T + Send + Sync + 'static,
        T: IntoIterator<Item = I>,
    {
        Self::define::<F>(
            name,
            Box::new(move |_, it| Vec::from_iter(terms(it.value.get_or_init(|| it.entry.value())))),
        )
    }

    /// An index that need not decode values, because `terms` gets the [`Entry`].
    ///
    /// It also gets `name`, so one function that captures nothing can define a family of indexes,
    /// such as one per label key.
    pub fn of_entries<F, T>(name: &str, terms: F) -> Self
    where
        F: Fn(&str, &Entry<V>) -> T + Send + Sync + 'static,
        T: IntoIterator<Item = I>,
    {
        Self::define::<F>(name, Box::new(move |name, it| Vec::from_iter(terms(name, it.entry))))
    }

    fn define<F: 'static>(name: &str, terms: Box<Terms<V, I>>) -> Self {
        let stateless = (size_of::<F>() == 0).then(TypeId::of::<F>);
        Self(Arc::new(Definition { name: name.into(), stateless, terms }))
    }

    /// The terms that `entry` is filed under.
    pub fn terms(&self, entry: &Entry<V>) -> Vec<I> {
        self.0.terms_of(&Indexed::new(entry))
    }
}

impl<V, I> Index<V, I> {
    /// The name, as used in logs.
    pub fn name(&self) -> &str {
        &self.0.name
    }
}

impl<V, I> Definition<V, I> {
    fn terms_of(&self, indexed: &Indexed<'_, V>) -> Vec<I> {
        catch_unwind(AssertUnwindSafe(|| (self.terms)(&self.name, indexed))).unwrap_or_else(|_| {
            tracing::error!(
                index = &*self.name,
                "the index function panicked; a value is unindexed"
            );
            Vec::new()
        })
    }
}

/// Equal indexes share one table in a store.
impl<V, I> PartialEq for Index<V, I> {
    fn eq(&self, other: &Self) -> bool {
        let (a, b) = (&self.0, &other.0);
        Arc::ptr_eq(a, b)
            || (a.stateless.is_some() && a.stateless == b.stateless && a.name == b.name)
    }
}

impl<V, I> Eq for Index<V, I> {}

impl<V, I> Clone for Index<V, I> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<V, I> fmt::Debug for Index<V, I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Index").field(&self.name()).finish()
    }
}

use std::{any::Any, fmt, sync::Arc};

/// One stored value, possibly packed. Cheap to clone; holding one decodes nothing.
pub struct Entry<V>(Repr<V>);

enum Repr<V> {
    Plain(Arc<V>),
    Record(Arc<dyn Record<V>>),
}

/// A producer's own way of holding a value, such as compressed bytes.
pub trait Record<V>: Send + Sync + 'static {
    /// The value. Every call must give an equal one. No lock of the store is held meanwhile,
    /// except when an index needs the value.
    fn read(self: Arc<Self>, access: Access) -> Arc<V>;

    /// Facts about the value that need no decoding; see [`Entry::summary`].
    fn summary(&self) -> Option<&dyn Any> {
        None
    }

    /// What the value is made from, for the producer's own use; see [`Entry::source`].
    // Hidden: only the informer needs its bytes back.
    #[doc(hidden)]
    fn source(&self) -> Option<&dyn Any> {
        None
    }

    /// Roughly how many bytes holding it keeps in memory, which bounds the backlogs that it waits in.
    /// It may be asked with the store locked. Zero means unknown, which counts as 1 KiB.
    fn weight(&self) -> usize {
        0
    }
}

/// What a value of unknown weight counts as. By default, the limit on changes is then reached first.
const UNKNOWN_WEIGHT: u32 = 1024;

struct Weighed<V>(Arc<V>, usize);

impl<V: Send + Sync + 'static> Record<V> for Weighed<V> {
    fn read(self: Arc<Self>, _: Access) -> Arc<V> {
        self.0.clone()
    }

    fn weight(&self) -> usize {
        self.1.max(1)
    }
}

/// Why a [`Record`] is being read, so that one pass over a store need not evict its hot values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// It was asked for by key, and may well be again.
    Point,
    /// It is one of many: in a listing, a lookup or an event stream.
    Scan,
}

impl<V: 'static> Entry<V> {
    /// An entry that `record` decodes on demand.
    pub fn from_record(record: Arc<dyn Record<V>>) -> Self {
        Self(Repr::Record(record))
    }

    /// An entry for a value that keeps roughly `bytes` in memory. Use it for big values, which
    /// otherwise count as 1 KiB against a [backlog's limit](crate::SubscribeOptions::backlog_bytes).
    pub fn with_weight(value: V, bytes: usize) -> Self
    where
        V: Send + Sync,
    {
        Self::from_record(Arc::new(Weighed(Arc::new(value), bytes)))
    }

    pub(crate) fn weight(&self) -> u32 {
        let known = match &self.0 {
            Repr::Plain(_) => 0,
            Repr::Record(record) => record.weight(),
        };
        if known == 0 { UNKNOWN_WEIGHT } else { known.try_into().unwrap_or(u32::MAX) }
    }

    /// The value, decoded if need be.
    pub fn value(&self) -> Arc<V> {
        self.clone().read(Access::Scan)
    }

    /// The record's summary, if it has one of type `S`. An informer's entries all have a
    /// `kubeloop_core::Summary`.
    pub fn summary<S: Any>(&self) -> Option<&S> {
        match &self.0 {
            Repr::Plain(_) => None,
            Repr::Record(record) => record.summary()?.downcast_ref(),
        }
    }

    /// The record's source, if it has one of type `S`.
    // Hidden for the reason that `Record::source` is.
    #[doc(hidden)]
    pub fn source<S: Any>(&self) -> Option<&S> {
        match &self.0 {
            Repr::Plain(_) => None,
            Repr::Record(record) => record.source()?.downcast_ref(),
        }
    }

    /// Like [`value`](Self::value), saying why it is read.
    // Hidden: for readers that look at an entry's summary first, and then want what `get` gives.
    #[doc(hidden)]
    pub fn read(self, access: Access) -> Arc<V> {
        match self.0 {
            Repr::Plain(value) => value,
            Repr::Record(record) => record.read(access),
        }
    }
}

impl<V> Entry<V> {
    /// Whether both are clones of one entry. If so their values are equal; if not they may still be.
    pub fn ptr_eq(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            (Repr::Plain(a), Repr::Plain(b)) => Arc::ptr_eq(a, b),
            (Repr::Record(a), Repr::Record(b)) => Arc::ptr_eq(a, b),
            _ => false,
        }
    }
}

impl<V> From<V> for Entry<V> {
    fn from(value: V) -> Self {
        Self(Repr::Plain(Arc::new(value)))
    }
}

impl<V> From<Arc<V>> for Entry<V> {
    fn from(value: Arc<V>) -> Self {
        Self(Repr::Plain(value))
    }
}

impl<V> Clone for Entry<V> {
    fn clone(&self) -> Self {
        Self(match &self.0 {
            Repr::Plain(value) => Repr::Plain(value.clone()),
            Repr::Record(record) => Repr::Record(record.clone()),
        })
    }
}

impl<V> fmt::Debug for Entry<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Entry").finish_non_exhaustive()
    }
}

use std::{
    any::Any,
    borrow::Cow,
    fmt,
    marker::PhantomData,
    sync::{Arc, OnceLock},
};

use foldhash::HashSet;
use kube_core::{DynamicObject, PartialObjectMeta, Resource};
use kubeloop_core::{Details, ObjectKey, Summary};
use kubeloop_store::{Access, Entry, Event, Record};
use kubeloop_workqueue as queue;

/// The metadata of an object of any kind; see [`Predicate::for_kind`](crate::Predicate::for_kind).
pub type Metadata = PartialObjectMeta<DynamicObject>;

/// An [`Event`] whose values are decoded only when they are read, or a generic event.
///
/// To test a predicate, make one from an `Event` or with [`generic`](Self::generic).
pub struct Change<T> {
    cause: Cause,
    /// The value that an update replaced.
    replaced: Option<Arc<Side<T>>>,
    latest: Arc<Side<T>>,
}

/// What happened to a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ChangeType {
    /// It appeared.
    Add,
    /// It changed, or was resynced.
    Update,
    /// It went away.
    Delete,
    /// It was sent through a [`Channel`](crate::Channel).
    Generic,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Cause {
    Add { initial: bool },
    Update { resync: bool },
    Delete { missed: bool, out_of_scope: bool },
    Generic,
}

/// One value of a change.
pub(crate) struct Side<T> {
    entry: Entry<T>,
    value: OnceLock<Arc<T>>,
}

impl<T: 'static> Change<T> {
    /// An event from outside the cluster that concerns `value`.
    pub fn generic(value: Arc<T>) -> Self {
        Self::single(Cause::Generic, value.into())
    }

    pub(crate) fn add(new: Entry<T>, initial: bool) -> Self {
        Self::single(Cause::Add { initial }, new)
    }

    /// A store replaces an entry only for a reason, even at the same version: a CRD's new default, say.
    pub(crate) fn update(old: Entry<T>, new: Entry<T>) -> Self {
        let resync = old.ptr_eq(&new);
        Self { replaced: Some(Side::new(old)), ..Self::single(Cause::Update { resync }, new) }
    }

    /// An update from one view of an object to another, which has entries of its own.
    pub(crate) fn between_views(old: Entry<T>, new: Entry<T>) -> Self {
        let same_version = old
            .summary::<Summary>()
            .zip(new.summary())
            .is_some_and(|(old, new)| old == new && !new.resource_version().is_empty());
        let resync = same_version || old.ptr_eq(&new);
        Self { cause: Cause::Update { resync }, ..Self::update(old, new) }
    }

    pub(crate) fn delete(old: Entry<T>, missed: bool) -> Self {
        Self::single(Cause::Delete { missed, out_of_scope: false }, old)
    }

    pub(crate) fn out_of_scope(old: Entry<T>) -> Self {
        Self::single(Cause::Delete { missed: true, out_of_scope: true }, old)
    }

    fn single(cause: Cause, entry: Entry<T>) -> Self {
        Self { cause, replaced: None, latest: Side::new(entry) }
    }

    /// What happened.
    pub fn change_type(&self) -> ChangeType {
        match self.cause {
            Cause::Add { .. } => ChangeType::Add,
            Cause::Update { .. } => ChangeType::Update,
            Cause::Delete { .. } => ChangeType::Delete,
            Cause::Generic => ChangeType::Generic,
        }
    }

    /// The value before an update or a delete.
    pub fn before(&self) -> Option<&Arc<T>> {
        match self.cause {
            Cause::Delete { .. } => Some(self.latest()),
            _ => self.replaced.as_deref().map(Side::value),
        }
    }

    /// The value afterwards; `None` for a delete.
    pub fn after(&self) -> Option<&Arc<T>> {
        (self.change_type() != ChangeType::Delete).then(|| self.latest())
    }

    /// The most recent value in the change.
    pub fn latest(&self) -> &Arc<T> {
        self.latest.value()
    }

    /// Whether this adds a value that was there when the source began to follow its store,
    /// or repeats one after a [gap](crate::Kind#gaps).
    pub fn is_initial(&self) -> bool {
        self.cause == Cause::Add { initial: true }
    }

    /// Whether this is an update that changes nothing.
    pub fn is_resync(&self) -> bool {
        self.cause == Cause::Update { resync: true }
    }

    /// Whether this is a delete that was noticed only afterwards, so that its value may not be the last.
    pub fn is_final_state_unknown(&self) -> bool {
        matches!(self.cause, Cause::Delete { missed: true, .. })
    }

    /// Whether this is a delete only because the value is no longer watched, as when its namespace
    /// leaves a set. It may still exist. No key in that namespace is enqueued for it.
    pub fn is_out_of_scope(&self) -> bool {
        matches!(self.cause, Cause::Delete { out_of_scope: true, .. })
    }

    /// The entry that an update replaced, and the most recent one.
    // Hidden: for tracked reads, which compare versions and decode nothing.
    #[doc(hidden)]
    pub fn entries(&self) -> (Option<&Entry<T>>, &Entry<T>) {
        (self.replaced.as_ref().map(|old| &old.entry), &self.latest.entry)
    }

    /// The old and the new side of an update.
    pub(crate) fn updated(&self) -> Option<(&Side<T>, &Side<T>)> {
        Some((self.replaced.as_deref()?, &self.latest))
    }

    /// Every distinct value, the older first.
    pub(crate) fn values(&self) -> impl Iterator<Item = &Arc<T>> {
        self.sides().map(Side::value)
    }

    /// Every distinct side, the older first.
    pub(crate) fn sides(&self) -> impl Iterator<Item = &Side<T>> {
        let replaced = self.replaced.iter().filter(|old| !old.entry.ptr_eq(&self.latest.entry));
        replaced.chain([&self.latest]).map(|side| &**side)
    }

    /// For a history. A value that is no object is named only if its key is a name.
    pub(crate) fn as_cause(&self, stored_as: &dyn Any) -> queue::Cause {
        let event = match self.cause {
            Cause::Add { initial: true } => "listed",
            Cause::Add { initial: false } => "added",
            Cause::Update { resync: true } => "resynced",
            Cause::Update { resync: false } => "changed",
            Cause::Delete { .. } => "deleted",
            Cause::Generic => "sent",
        };
        let name = stored_as.downcast_ref().map(ObjectKey::to_string);
        let name = name.or_else(|| stored_as.downcast_ref::<String>().cloned());
        let version = self.latest.entry.summary().map(Summary::resource_version);
        queue::Cause {
            event,
            object: name.or_else(|| self.label()),
            version: version.map(ToString::to_string),
        }
    }

    /// The object's key for a log, if the store knows it.
    pub(crate) fn label(&self) -> Option<String> {
        self.latest.entry.summary::<Summary>().map(|summary| summary.key().to_string())
    }
}

impl<T: Resource + Send + Sync + 'static> Change<T> {
    /// The object's namespace and name. An informer's objects are not decoded for this.
    pub fn key(&self) -> ObjectKey {
        self.summary().key().clone()
    }

    /// The same object as an add, if this is an update that gives it a new finalizer. An informer's
    /// objects are not decoded for this.
    // Hidden: for the manager, whose controllers run for that whatever else has changed.
    #[doc(hidden)]
    pub fn as_add_if_finalizer_added(&self) -> Option<Self> {
        let (old, new) = self.updated()?;
        let (old, new) = (old.details(), new.details());
        // An object may have thousands, and they rarely change.
        if old.finalizers().eq(new.finalizers()) {
            return None;
        }
        let old = HashSet::from_iter(old.finalizers());
        let is_added = new.finalizers().any(|name| !old.contains(name));
        let cause = Cause::Add { initial: false };
        is_added.then(|| Self { cause, replaced: None, latest: self.latest.clone() })
    }

    pub(crate) fn summary(&self) -> Cow<'_, Summary> {
        self.latest.summary()
    }

    pub(crate) fn metadata(&self) -> Change<Metadata> {
        let view = |side: &Arc<Side<T>>| Side::new(Entry::from_record(side.clone()));
        Change {
            cause: self.cause,
            replaced: self.replaced.as_ref().map(view),
            latest: view(&self.latest),
        }
    }
}

impl<T: 'static> Side<T> {
    fn new(entry: Entry<T>) -> Arc<Self> {
        Arc::new(Self { entry, value: OnceLock::new() })
    }

    pub(crate) fn value(&self) -> &Arc<T> {
        self.value.get_or_init(|| self.entry.value())
    }

    pub(crate) fn summary(&self) -> Cow<'_, Summary>
    where
        T: Resource,
    {
        let known = self.entry.summary().map(Cow::Borrowed);
        known.unwrap_or_else(|| Cow::Owned(Summary::of(&**self.value())))
    }

    pub(crate) fn details(&self) -> Cow<'_, Details>
    where
        T: Resource,
    {
        let known = self.entry.summary().and_then(Summary::details).map(Cow::Borrowed);
        known.unwrap_or_else(|| Cow::Owned(Details::of(self.value().meta())))
    }

    pub(crate) fn namespace(&self) -> Option<&str>
    where
        T: Resource,
    {
        match self.entry.summary::<Summary>().filter(|summary| summary.details().is_some()) {
            Some(summary) => summary.key().namespace(),
            None => self.value().meta().namespace.as_deref(),
        }
    }
}

impl<T: Resource + Send + Sync + 'static> Record<Metadata> for Side<T> {
    fn read(self: Arc<Self>, _: Access) -> Arc<Metadata> {
        let from_informer = self.entry.summary().and_then(Summary::details).is_some();
        let metadata = match self.value.get() {
            None if from_informer => kubeloop_informer::metadata_of(&self.entry),
            _ => self.value().meta().clone(),
        };
        Arc::new(Metadata { types: None, metadata, _phantom: PhantomData })
    }

    fn summary(&self) -> Option<&dyn Any> {
        self.entry.summary::<Summary>().map(|summary| summary as _)
    }
}

impl<T: 'static> From<Event<T>> for Change<T> {
    fn from(event: Event<T>) -> Self {
        match event {
            Event::Add { new, initial, .. } => Self::add(new.into(), initial),
            Event::Update { old, new, .. } => Self::update(old.into(), new.into()),
            Event::Delete { old, out_of_scope: true, .. } => Self::out_of_scope(old.into()),
            Event::Delete { old, final_state_unknown, .. } => {
                Self::delete(old.into(), final_state_unknown)
            }
        }
    }
}

impl<T> Clone for Change<T> {
    fn clone(&self) -> Self {
        Self { cause: self.cause, replaced: self.replaced.clone(), latest: self.latest.clone() }
    }
}

impl<T> fmt::Debug for Change<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Change").field(&self.cause).finish()
    }
}

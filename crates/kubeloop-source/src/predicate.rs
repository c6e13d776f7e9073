use std::{fmt, ops::Not, sync::Arc};

use kube_core::Resource;
use kubeloop_core::LabelFilter;

use crate::{Change, ChangeType, Metadata, change::Side};

/// Decides whether a change reaches the enqueuer. Cheap to clone.
///
/// It drops changes and invents none: an object that stops passing a test yields nothing. To see that
/// as a delete, filter the informer instead.
///
/// The `*_changed` predicates judge only updates, and reject resyncs. They never drop a delete.
///
/// ```
/// use k8s_openapi::api::apps::v1::Deployment;
/// use kubeloop_source::Predicate;
///
/// let paused = Predicate::labels("paused=true".parse()?);
/// let edited: Predicate<Deployment> =
///     Predicate::generation_changed().or(Predicate::annotations_changed()).and(!paused);
/// # Ok::<(), kubeloop_core::InvalidSelector>(())
/// ```
#[must_use]
pub struct Predicate<T>(Arc<Test<T>>);

type Test<T> = dyn Fn(&Change<T>) -> bool + Send + Sync;

impl<T: 'static> Predicate<T> {
    /// Passes the changes that `test` accepts.
    pub fn new(test: impl Fn(&Change<T>) -> bool + Send + Sync + 'static) -> Self {
        Self(Arc::new(test))
    }

    /// Passes a change if its most recent value passes `test`.
    pub fn object(test: impl Fn(&T) -> bool + Send + Sync + 'static) -> Self {
        Self::new(move |change| test(change.latest()))
    }

    /// Tests adds, and passes every other change.
    pub fn on_add(test: impl Fn(&T) -> bool + Send + Sync + 'static) -> Self {
        Self::on(ChangeType::Add, test)
    }

    /// Tests updates with `test(old, new)`, and passes every other change.
    pub fn on_update(test: impl Fn(&T, &T) -> bool + Send + Sync + 'static) -> Self {
        Self::new(move |change| change.updated().is_none_or(|(a, b)| test(a.value(), b.value())))
    }

    /// Tests deletes, and passes every other change.
    pub fn on_delete(test: impl Fn(&T) -> bool + Send + Sync + 'static) -> Self {
        Self::on(ChangeType::Delete, test)
    }

    /// Tests generic events, and passes every other change.
    pub fn on_generic(test: impl Fn(&T) -> bool + Send + Sync + 'static) -> Self {
        Self::on(ChangeType::Generic, test)
    }

    /// Passes an update if what `part` picks from the value differs.
    pub fn changed<P: PartialEq>(part: impl Fn(&T) -> P + Send + Sync + 'static) -> Self {
        Self::differs(move |old, new| part(old.value()) != part(new.value()))
    }

    /// Passes if all do, or there are none. It stops at the first that rejects.
    pub fn all(predicates: impl IntoIterator<Item = Self>) -> Self {
        let predicates = Vec::from_iter(predicates);
        Self::new(move |change| predicates.iter().all(|it| it.passes(change)))
    }

    /// Passes if any does. It stops at the first that passes.
    pub fn any(predicates: impl IntoIterator<Item = Self>) -> Self {
        let predicates = Vec::from_iter(predicates);
        Self::new(move |change| predicates.iter().any(|it| it.passes(change)))
    }

    /// Passes if both do.
    pub fn and(self, other: Self) -> Self {
        Self::all([self, other])
    }

    /// Passes if either does.
    pub fn or(self, other: Self) -> Self {
        Self::any([self, other])
    }

    /// Whether `change` passes.
    pub fn passes(&self, change: &Change<T>) -> bool {
        (self.0)(change)
    }

    fn on(only: ChangeType, test: impl Fn(&T) -> bool + Send + Sync + 'static) -> Self {
        Self::new(move |change| change.change_type() != only || test(change.latest()))
    }

    fn differs(test: impl Fn(&Side<T>, &Side<T>) -> bool + Send + Sync + 'static) -> Self {
        Self::new(move |change| {
            !change.is_resync() && change.updated().is_none_or(|(old, new)| test(old, new))
        })
    }
}

impl<T: Resource + Send + Sync + 'static> Predicate<T> {
    /// Passes an update if the resourceVersions differ. It decodes nothing.
    pub fn resource_version_changed() -> Self {
        Self::differs(|old, new| {
            old.summary().resource_version() != new.summary().resource_version()
        })
    }

    /// Passes an update if the generations differ. It decodes nothing.
    ///
    /// That hides changes to the status and to most metadata, and every update of a kind that keeps
    /// no generation, such as ConfigMap.
    pub fn generation_changed() -> Self {
        Self::differs(|old, new| old.details().generation() != new.details().generation())
    }

    /// Passes an update if the labels differ. It decodes nothing.
    pub fn labels_changed() -> Self {
        Self::differs(|old, new| old.summary().labels() != new.summary().labels())
    }

    /// Passes an update if the annotations differ. None at all equals an empty map.
    /// It decodes nothing.
    pub fn annotations_changed() -> Self {
        Self::differs(|old, new| !old.details().has_same_annotations(&new.details()))
    }

    /// Passes a change if its most recent object has these labels. It decodes nothing.
    pub fn labels(filter: LabelFilter) -> Self {
        Self::new(move |change| filter.matches(change.summary().labels()))
    }
}

impl Predicate<Metadata> {
    /// The same test for objects of type `T`, so that one predicate can serve watches of several kinds.
    pub fn for_kind<T: Resource + Send + Sync + 'static>(&self) -> Predicate<T> {
        let inner = self.clone();
        Predicate::new(move |change| inner.passes(&change.metadata()))
    }
}

/// Passes what the predicate rejects, for every type of change.
impl<T: 'static> Not for Predicate<T> {
    type Output = Self;

    fn not(self) -> Self {
        Self::new(move |change| !self.passes(change))
    }
}

impl<T> Clone for Predicate<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> fmt::Debug for Predicate<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Predicate").finish_non_exhaustive()
    }
}

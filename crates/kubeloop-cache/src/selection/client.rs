//! What the client needs to give one answer to a selection, from a cache or from the server.

use std::sync::Arc;

use kubeloop_core::{FieldFilter, LabelFilter, Object, ObjectKey, ResourceInfo};
use kubeloop_informer::WatchHandle;
use kubeloop_store::{Entry, Pace, Store};

use super::Selection;

/// The conditions of a [`Selection`]. The server can check the first three.
// Hidden: as for the methods below.
#[doc(hidden)]
#[derive(Debug)]
pub struct Conditions<'a> {
    pub namespace: Option<&'a str>,
    pub labels: &'a LabelFilter,
    pub fields: &'a FieldFilter,
    pub limit: Option<usize>,
    pub uses_index: bool,
}

// Hidden: only the client has both a cache and the server to ask.
#[doc(hidden)]
impl<T: Object> Selection<T> {
    pub fn conditions(&self) -> Conditions<'_> {
        let Self { namespace, labels, fields, limit, .. } = self;
        let uses_index = !self.index_terms.is_empty();
        Conditions { namespace: namespace.as_deref(), labels, fields, limit: *limit, uses_index }
    }

    /// Undoes [`namespace`](Self::namespace).
    pub fn all_namespaces(self) -> Self {
        Self { namespace: None, ..self }
    }

    /// Whether `object` meets the [`index`](Self::index) conditions, which the server cannot check,
    /// and if `with_fields` also those on fields, as a cache reads them.
    pub fn admits(&self, object: &Arc<T>, with_fields: bool) -> bool {
        let entry = Entry::from(object.clone());
        let mut fields = self.field_terms.iter();
        self.index_terms.iter().all(|term| term.holds(&entry))
            && (!with_fields || fields.all(|(term, wanted)| term.holds(&entry) == *wanted))
    }

    /// Those of an informer's watches that have a part in the answer, or `None` unless they hold
    /// every selected object, unchanged.
    pub fn answering_watches<'a>(&self, all: &'a [WatchHandle]) -> Option<Vec<&'a WatchHandle>> {
        self.seeing_watches(all).filter(|watches| !watches.iter().any(|it| it.is_transformed()))
    }

    /// Like [`answering_watches`](Self::answering_watches), but they may transform what they hold.
    pub fn seeing_watches<'a>(&self, all: &'a [WatchHandle]) -> Option<Vec<&'a WatchHandle>> {
        let (namespace, labels, fields) = (self.namespace.as_deref(), &self.labels, &self.fields);
        let needed = |watch: &&WatchHandle| namespace.is_none_or(|it| watch.covers_namespace(it));
        let watches: Vec<_> = all.iter().filter(needed).collect();
        let covered = watches.iter().any(|it| namespace.is_some() || it.namespace().is_none());
        let holds_all = |watch: &&WatchHandle| {
            let (its_labels, its_fields) = (watch.labels(), watch.fields());
            !watch.is_filtered()
                && its_labels.requirements().iter().all(|it| labels.requirements().contains(it))
                && its_labels.comparisons().all(|it| labels.comparisons().any(|own| own == it))
                && its_fields.equalities().all(|it| fields.equalities().any(|own| own == it))
                && its_fields.inequalities().all(|it| fields.inequalities().any(|own| own == it))
        };
        (covered && watches.iter().all(holds_all)).then_some(watches)
    }

    /// Like [`select`](Self::select), undecoded, but agrees with the server on the fields that it can
    /// select `resource` by. Only it knows those of a custom resource, so `is_selectable` is awaited
    /// if the answer depends on it, and its `None` is passed on.
    pub async fn entries_as_served(
        &self,
        resource: &ResourceInfo,
        store: &Store<ObjectKey, T>,
        is_selectable: impl Future<Output = Option<bool>>,
    ) -> Option<Vec<(ObjectKey, Entry<T>)>> {
        let Some(served) = self.as_served(resource) else { return Some(self.entries(store).await) };
        let found = served.entries(store).await;
        if resource.is_fixed() {
            return Some(found);
        }
        let (own, mut pace) = (self.entries(store).await, Pace::default());
        let mut is_settled = own.len() == found.len();
        for (own, found) in own.iter().zip(&found) {
            pace.light_step().await;
            is_settled &= own.0 == found.0;
        }
        if is_settled {
            return Some(found);
        }
        Some(if is_selectable.await? { &served } else { self }.entries(store).await)
    }

    /// Whether a list may include `entry`, its limit apart, with fields read either as a cache or as
    /// the server reads them. It decodes nothing unless the namespace and the labels match.
    pub fn matches_entry(
        &self,
        resource: &ResourceInfo,
        key: &ObjectKey,
        entry: &Entry<T>,
    ) -> bool {
        let has_fields = |selection: &Self| {
            selection.field_terms.iter().all(|(term, wanted)| term.holds(entry) == *wanted)
        };
        let is_in_namespace = !resource.is_namespaced() || self.is_in_namespace(key);
        is_in_namespace
            && self.has_labels(entry)
            && self.index_terms.iter().all(|term| term.holds(entry))
            && (has_fields(self) || self.as_served(resource).is_some_and(|it| has_fields(&it)))
    }
}

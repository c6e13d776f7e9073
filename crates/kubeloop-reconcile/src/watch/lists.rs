//! Finds the lists that an event concerns, without testing them all.

use std::sync::{Arc, Weak};

use kubeloop_cache::{Conditions, Filing, Selection};
use kubeloop_core::{Object, ObjectKey, ResourceInfo};
use kubeloop_source::Change;
use parking_lot::Mutex;

use super::{AnyWatch, Role, Watch};
use crate::{tracker::List, unwatched::Unwatched};

/// The term that every object has.
const EVERYTHING: u64 = 0;

/// The ways in which the lists of one watch are filed. Each lasts as long as a list has it.
pub(super) struct Filings<T>(Mutex<Vec<Weak<Option<Filing<T>>>>>);

struct Query<T> {
    selection: Selection<T>,
    _filing: Arc<Option<Filing<T>>>,
}

impl<T: Object> Filings<T> {
    pub(super) fn new() -> Self {
        Self(Mutex::default())
    }

    fn share(&self, filing: Option<Filing<T>>) -> Arc<Option<Filing<T>>> {
        let mut all = self.0.lock();
        all.retain(|it| it.strong_count() > 0);
        all.iter().filter_map(Weak::upgrade).find(|known| **known == filing).unwrap_or_else(|| {
            let filing = Arc::new(filing);
            all.push(Arc::downgrade(&filing));
            filing
        })
    }

    fn in_use(&self) -> Vec<Arc<Option<Filing<T>>>> {
        self.0.lock().iter().filter_map(Weak::upgrade).collect()
    }
}

impl<T: Object> Watch<T> {
    /// Without `typed`, the list is of another Rust type, and is followed by its namespace and labels.
    pub(super) fn list(
        &self,
        conditions: &Conditions<'_>,
        typed: Option<&Selection<T>>,
    ) -> Result<List, Unwatched> {
        let informer = self.informer();
        // Metadata alone has no other fields to select by.
        let typed = typed
            .filter(|_| !self.held().kind().is_metadata_only() || conditions.fields.is_empty());
        let selection = typed.cloned().unwrap_or_else(|| {
            let all = Selection::new().labels(conditions.labels.clone());
            conditions.namespace.into_iter().fold(all, Selection::namespace)
        });
        let mut filed = None;
        // If an optional kind appears, that counts as a gap.
        if let Some(informer) = &informer {
            let all = informer.watches();
            let Some(watches) = selection.seeing_watches(&all) else {
                let is_elsewhere = !all.iter().any(|watch| match conditions.namespace {
                    Some(namespace) => watch.covers_namespace(namespace),
                    None => watch.namespace().is_none(),
                });
                return Err(if is_elsewhere {
                    Unwatched::Namespace
                } else {
                    self.hidden_by_selector()
                });
            };
            if watches.iter().any(|watch| watch.is_unlisted()) {
                return Err(Unwatched::Namespace);
            }
            // Ours leaves the labels alone, but the user's may drop what the list selects by.
            if !matches!(self.role, Role::OnDemand) && watches.iter().any(|it| it.is_transformed())
            {
                return Err(Unwatched::Selector);
            }
            let store = informer.store();
            filed = selection.filed_under(&self.resource_or_guess(), Some(&store));
        }
        let (filing, terms) = filed.unzip();
        let query = Query { selection, _filing: self.filings.share(filing) };
        let terms = terms.unwrap_or_else(|| vec![EVERYTHING]).into();
        Ok(List { watch: self.id, terms, query: Box::new(query) })
    }

    /// A store that the user writes has none. The client gives a cluster-scoped kind's lists no namespace.
    fn resource_or_guess(&self) -> ResourceInfo {
        self.resource().unwrap_or_else(|| ResourceInfo::namespaced(self.gvk().clone(), ""))
    }

    /// The lists that select the object, before the change or after it.
    pub(super) fn lists_selecting(
        &self,
        change: &Change<T>,
        key: &ObjectKey,
    ) -> Vec<(ObjectKey, Arc<List>)> {
        let filings = self.filings.in_use();
        if filings.is_empty() {
            return Vec::new();
        }
        let (old, new) = change.entries();
        let entries = || old.into_iter().chain([new]);
        let mut terms = vec![EVERYTHING];
        for filing in filings.iter().filter_map(|it| Option::as_ref(it)) {
            terms.extend(entries().flat_map(|entry| filing.terms_of(entry)));
        }
        terms.sort_unstable();
        terms.dedup();

        let mut lists = self.hub.tracker.lock().lists_under(self.id, &terms);
        if !lists.is_empty() {
            let resource = self.resource_or_guess();
            lists.retain(|(_, list)| {
                entries().any(|entry| selection::<T>(list).matches_entry(&resource, key, entry))
            });
        }
        lists
    }
}

pub(super) fn selection<T: Object>(list: &List) -> &Selection<T> {
    &list.query.downcast_ref::<Query<T>>().expect("a watch gets only its own lists").selection
}

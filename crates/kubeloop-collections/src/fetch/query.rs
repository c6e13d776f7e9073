use std::{collections::BTreeMap, fmt, sync::Arc, vec};

use kubeloop_core::LabelFilter;
use kubeloop_store::{Entry, Store};

use super::{
    Fetch,
    filter::{Condition, Filter},
    strategy::Candidates,
    watch::{Interest, Place},
};
use crate::{
    Key, Labeled, Value,
    labeled::{Accessors, Subject},
};

/// A fetch of several values. Narrow it with conditions, which must all hold, and then iterate it or
/// finish it with [`values`](Self::values), [`keys`](Self::keys), [`project`](Self::project),
/// [`one`](Self::one) or [`exists`](Self::exists). Results come in key order.
///
/// The run is repeated when a value that matches, before or after its change, changes. Keys, an
/// index, a namespace, labels and selectors are all indexed in both directions, so the cost follows
/// the matches. A query with none of them is tested against every change of its collection.
#[must_use = "a query fetches nothing until it is iterated or finished"]
pub struct Query<'a, K, V: 'static> {
    cx: &'a Fetch,
    store: &'a Store<K, V>,
    /// Set if keys or an index have decided the candidates already.
    among: Option<(Place<K, V>, Candidates<K, V>)>,
    /// Not shared until the query is finished. It is set by the first condition.
    filter: Option<Arc<Filter<V>>>,
}

impl<'a, K: Key, V: Value> Query<'a, K, V> {
    pub(super) fn all(cx: &'a Fetch, store: &'a Store<K, V>) -> Self {
        Self { cx, store, among: None, filter: None }
    }

    pub(super) fn among(
        cx: &'a Fetch,
        store: &'a Store<K, V>,
        place: Place<K, V>,
        candidates: Candidates<K, V>,
    ) -> Self {
        Self { cx, store, among: Some((place, candidates)), filter: None }
    }

    /// Only the values that pass `test`, which must be pure. It is kept to judge later changes.
    pub fn filter(self, test: impl Fn(&V) -> bool + Send + Sync + 'static) -> Self {
        self.and(|_| Condition::Test(Box::new(test)))
    }

    /// The values. This holds them all decoded at once, which iterating the query does not.
    pub fn values(self) -> Vec<Arc<V>> {
        self.into_iter().map(|(_, value)| value).collect()
    }

    /// The keys. The run is repeated only when a value starts or stops matching.
    pub fn keys(self) -> Vec<K> {
        let mut matches = self.fetch(Interest::Membership).sorted();
        std::iter::from_fn(|| matches.next_with(|_| ()).map(|(key, ())| key)).collect()
    }

    /// Whether anything matches. The run is repeated only when a value starts or stops matching.
    pub fn exists(self) -> bool {
        self.fetch(Interest::Membership).next_with(|_| ()).is_some()
    }

    /// A part of each value. Updates that leave that part equal do not repeat the run.
    pub fn project<P: PartialEq>(
        self,
        part: impl Fn(&V) -> P + Clone + Send + Sync + 'static,
    ) -> Vec<(K, P)> {
        let kept = part.clone();
        let interest = Interest::Projection(Box::new(move |old, new| kept(old) != kept(new)));
        self.fetch(interest).sorted().map(|(key, value)| (key, part(&value))).collect()
    }

    /// The only value that matches, if any does.
    ///
    /// # Errors
    /// If several do.
    pub fn one(self) -> Result<Option<Arc<V>>, Ambiguous> {
        let store = self.store;
        let mut matches = self.into_iter();
        match (matches.next(), matches.next_with(|_| ())) {
            (first, None) => Ok(first.map(|(_, value)| value)),
            _ => Err(Ambiguous { collection: store.name().to_owned() }),
        }
    }

    fn and(mut self, condition: impl FnOnce(&mut Filter<V>) -> Condition<V>) -> Self {
        let filter = self.filter.get_or_insert_default();
        let filter = Arc::get_mut(filter).expect("the query is not finished");
        let condition = condition(filter);
        filter.push(condition);
        self
    }

    fn fetch(self, interest: Interest<V>) -> Matches<K, V> {
        let Self { cx, store, among, filter } = self;
        let mut tracker = cx.0.borrow_mut();
        let (watch, _) = tracker.watch(store);
        let (place, candidates) = among.unwrap_or_else(|| {
            tracker.typed(watch).search(filter.as_deref(), &mut cx.1.borrow_mut())
        });
        tracker.record(watch, place, filter.clone(), interest, candidates.len());
        Matches { candidates: candidates.into_iter(), filter }
    }
}

impl<K: Key, V: Labeled> Query<'_, K, V> {
    /// Only the values in this namespace. `None` means those that have no namespace.
    pub fn namespace<'n>(self, namespace: impl Into<Option<&'n str>>) -> Self {
        let name = namespace.into().unwrap_or_default();
        self.and(|filter| Condition::Namespace(Accessors::of(), filter.store_text(name)))
    }

    /// Only the values that have all these labels. With none given, every value does.
    pub fn labels(
        self,
        labels: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Self {
        self.and(|filter| Condition::Labels(Accessors::of(), filter.store_pairs(labels)))
    }

    /// Only the values whose labels `selector` matches. It is indexed if it has an `=` or an `in`.
    pub fn matching(self, selector: LabelFilter) -> Self {
        self.and(|_| Condition::Requirements(Accessors::of(), Box::new(selector)))
    }

    /// Only the values whose selector selects these labels. An empty or absent selector selects
    /// everything, as a NetworkPolicy's does.
    ///
    /// `selector` picks the selector out of a value. It identifies an index, so it must capture
    /// nothing; one that does fails to compile.
    pub fn selects<F>(
        self,
        labels: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
        selector: F,
    ) -> Self
    where
        F: Fn(&V) -> Option<&BTreeMap<String, String>> + Copy + Send + Sync + 'static,
    {
        self.selecting(labels, selector, true)
    }

    /// Like [`selects`](Self::selects), but an empty or absent selector selects nothing, as a
    /// Service's does.
    pub fn selects_non_empty<F>(
        self,
        labels: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
        selector: F,
    ) -> Self
    where
        F: Fn(&V) -> Option<&BTreeMap<String, String>> + Copy + Send + Sync + 'static,
    {
        self.selecting(labels, selector, false)
    }

    fn selecting<F>(
        self,
        labels: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
        selector: F,
        if_empty: bool,
    ) -> Self
    where
        F: Fn(&V) -> Option<&BTreeMap<String, String>> + Copy + Send + Sync + 'static,
    {
        let selector = stateless(selector);
        self.and(|filter| Condition::Selects {
            selector,
            labels: filter.store_pairs(labels),
            if_empty,
        })
    }
}

fn stateless<F>(function: F) -> &'static F {
    const { assert!(size_of::<F>() == 0, "a selector function must capture nothing") };
    // It has no size, so nothing is allocated and nothing leaks.
    Box::leak(Box::new(function))
}

impl<K: Key, V: Value> IntoIterator for Query<'_, K, V> {
    type Item = (K, Arc<V>);
    type IntoIter = Matches<K, V>;

    fn into_iter(self) -> Matches<K, V> {
        self.fetch(Interest::Values).sorted()
    }
}

impl<K, V> fmt::Debug for Query<'_, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Query").field("store", &self.store.name()).finish_non_exhaustive()
    }
}

/// The keys and values that a [`Query`] matches, decoded one at a time.
pub struct Matches<K, V: 'static> {
    candidates: vec::IntoIter<(K, Entry<V>)>,
    filter: Option<Arc<Filter<V>>>,
}

impl<K: Key, V: Value> Matches<K, V> {
    /// A fixed order keeps a function that lists its results from giving unequal outputs for equal
    /// state.
    fn sorted(mut self) -> Self {
        if self.candidates.len() > 1 {
            let mut candidates = Vec::from_iter(self.candidates);
            candidates.sort_unstable_by(|a, b| a.0.cmp(&b.0));
            candidates.dedup_by(|a, b| a.0 == b.0);
            self.candidates = candidates.into_iter();
        }
        self
    }

    fn next_with<T>(&mut self, read: impl Fn(Subject<'_, V>) -> T) -> Option<(K, T)> {
        self.candidates.find_map(|(key, entry)| {
            let subject = Subject::new(&entry);
            let matches = self.filter.as_ref().is_none_or(|filter| filter.matches(&subject));
            matches.then(|| (key, read(subject)))
        })
    }
}

impl<K: Key, V: Value> Iterator for Matches<K, V> {
    type Item = (K, Arc<V>);

    fn next(&mut self) -> Option<Self::Item> {
        self.next_with(|subject| subject.into_value())
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (0, Some(self.candidates.len()))
    }
}

impl<K, V> fmt::Debug for Matches<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Matches").finish_non_exhaustive()
    }
}

/// Several values matched where [`Query::one`] expected at most one.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("several values of {collection:?} match, where at most one was expected")]
pub struct Ambiguous {
    collection: String,
}

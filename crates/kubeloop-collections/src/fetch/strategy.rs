//! How a query finds its candidates, and how a change finds the queries that it may concern.
//!
//! Both directions go through terms, which are hashes. Two things that share a hash only add a
//! candidate, which the query's [`Filter`] then refuses, or cause one needless run.

use std::{
    any::{Any, TypeId},
    hash::Hash,
    panic::{AssertUnwindSafe, catch_unwind},
};

use foldhash::HashSet;
use kube_core::Expression;
use kubeloop_store::{Entry, Index, Store};
use smallvec::{SmallVec, smallvec};

use super::filter::{Condition, Filter};
use crate::{
    Key, Labeled, Value,
    labeled::{Accessors, LabelMap, SCOPED, Subject, UNSCOPED, child, hash, root},
};

pub(super) type Terms = SmallVec<[u64; 2]>;

/// What a strategy found, before the query's filter has judged it.
pub(super) type Candidates<K, V> = Vec<(K, Entry<V>)>;

/// One way of filing queries. A `scoped` strategy has the namespace in its terms.
pub(super) enum Strategy<V: 'static> {
    /// Every change is a candidate.
    Scan,
    Key,
    Index(Box<dyn AnyIndex<V>>),
    Namespace(&'static Accessors<V>),
    /// A value is filed under all of its labels, and a query under one that it requires.
    Labels {
        accessors: &'static Accessors<V>,
        scoped: bool,
    },
    /// A query is filed under all of its labels, and a value looks under one that it selects.
    Selects {
        selector: SelectorOf<V>,
        scoped: bool,
    },
}

/// A term under which the queries that a change may concern are filed.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Lead {
    pub(super) term: u64,
    /// The value entered or left an index's term, which no filter can tell.
    pub(super) crossed: bool,
}

impl<V: Value> Strategy<V> {
    /// The most selective strategy for a query over a whole collection.
    pub(super) fn choose(filter: &Filter<V>) -> Self {
        let scoped = namespace_of(filter).is_some();
        let mut best = Self::Scan;
        for condition in filter.conditions() {
            match *condition {
                Condition::Labels(accessors, ref labels) if !labels.is_empty() => {
                    return Self::Labels { accessors, scoped };
                }
                Condition::Requirements(accessors, ref all)
                    if all.requirements().iter().any(|it| alternatives(0, it).is_some()) =>
                {
                    return Self::Labels { accessors, scoped };
                }
                Condition::Namespace(accessors, _) => best = Self::Namespace(accessors),
                // Conditions that decode come last, so no better one follows.
                Condition::Selects { selector, .. } => return Self::Selects { selector, scoped },
                _ => {}
            }
        }
        best
    }

    /// The store's index for this strategy, if it is one that [`choose`](Self::choose) gives.
    pub(super) fn index(&self) -> Option<Index<V, u64>> {
        match *self {
            Self::Scan | Self::Key | Self::Index(_) => None,
            Self::Namespace(accessors) => Some((accessors.namespace_index)()),
            Self::Labels { accessors, scoped } => Some((accessors.label_index)(scoped)),
            Self::Selects { selector, scoped } => Some(selector.index(scoped)),
        }
    }

    /// The terms to file a query under, and its candidates. A value that changes between two
    /// lookups may come twice, or not at all.
    pub(super) fn search<K: Key>(
        &self,
        store: &Store<K, V>,
        index: Option<&Index<V, u64>>,
        filter: &Filter<V>,
    ) -> (Terms, Candidates<K, V>) {
        let Some(index) = index else { return (smallvec![0], store.entries()) };
        let root = root(namespace_of(filter));
        let mut found = Vec::new();
        let mut gather = |term: u64| match store.lookup_entries(index, &term) {
            entries if found.is_empty() => found = entries,
            entries => found.extend(entries),
        };
        let size = |term: &u64| store.count(index, term);
        let terms = match self {
            Self::Selects { selector, .. } => {
                search_selectors(root, *selector, filter, &mut gather, size)
            }
            Self::Labels { .. } => rarest_requirement(root, filter, size),
            _ => smallvec![root],
        };
        if !matches!(self, Self::Selects { .. }) {
            terms.iter().copied().for_each(gather);
        }
        (terms, found)
    }

    /// Where to look for the queries that a change may concern. `queries` counts those under a term.
    pub(super) fn leads(
        &self,
        key: &impl Hash,
        sides: [Option<&Subject<'_, V>>; 2],
        queries: impl Fn(&u64) -> usize,
    ) -> SmallVec<[Lead; 4]> {
        let lead = |term| Lead { term, crossed: false };
        let mut leads = SmallVec::new();
        let mut follow = |subject: &Subject<'_, V>| match *self {
            Self::Scan | Self::Key | Self::Index(_) => {}
            Self::Namespace(accessors) => leads.push(lead(subject.root(accessors, true))),
            Self::Labels { accessors, scoped } => {
                subject.label_terms(accessors, scoped, |term| leads.push(lead(term)));
            }
            Self::Selects { selector, scoped } => {
                let root = subject.root(selector.accessors(), scoped);
                let pairs = selector.of(subject.value()).into_iter().flatten();
                let terms = pairs.map(|(key, value)| child(root, key, value));
                leads.push(lead(terms.min_by_key(&queries).unwrap_or(root)));
            }
        };
        for subject in sides.into_iter().flatten() {
            // A value on which this panics is not in the store's index either.
            _ = catch_unwind(AssertUnwindSafe(|| follow(subject)));
        }
        match self {
            Self::Scan => leads.push(lead(0)),
            Self::Key => leads.push(lead(hash(key))),
            Self::Index(index) => leads = index.leads(sides.map(|side| side.map(|it| it.entry))),
            _ => {}
        }
        leads.sort_unstable();
        leads.dedup();
        leads
    }
}

impl<V: Value> PartialEq for Strategy<V> {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Scan, Self::Scan) | (Self::Key, Self::Key) => true,
            (Self::Index(a), Self::Index(b)) => a.is(&**b),
            (Self::Namespace(_), Self::Namespace(_)) => true,
            (Self::Labels { scoped: a, .. }, Self::Labels { scoped: b, .. }) => a == b,
            (
                Self::Selects { selector: f, scoped: a },
                Self::Selects { selector: g, scoped: b },
            ) => a == b && f.id() == g.id(),
            _ => false,
        }
    }
}

fn namespace_of<V: Value>(filter: &Filter<V>) -> Option<&[u8]> {
    filter.conditions().iter().find_map(|condition| match condition {
        Condition::Namespace(_, name) => Some(filter.text(name)),
        _ => None,
    })
}

/// The labels of which a value needs one to meet `requirement`, if it is of that sort.
fn alternatives(root: u64, requirement: &Expression) -> Option<Terms> {
    match requirement {
        Expression::Equal(key, value) => Some(smallvec![child(root, key, value)]),
        Expression::In(key, set) => Some(set.iter().map(|value| child(root, key, value)).collect()),
        _ => None,
    }
}

/// The terms of the label requirement that the fewest values meet.
fn rarest_requirement<V: Value>(
    root: u64,
    filter: &Filter<V>,
    size: impl Fn(&u64) -> usize,
) -> Terms {
    let mut choices = SmallVec::<[Terms; 4]>::new();
    for condition in filter.conditions() {
        match condition {
            Condition::Labels(_, labels) => {
                let labels = filter.pairs(labels);
                choices.extend(labels.map(|(key, value)| smallvec![child(root, key, value)]));
            }
            Condition::Requirements(_, all) => {
                choices.extend(all.requirements().iter().filter_map(|it| alternatives(root, it)));
            }
            _ => {}
        }
    }
    if choices.len() == 1 {
        return choices.remove(0);
    }
    let rarest = choices.into_iter().min_by_key(|terms| terms.iter().map(&size).sum::<usize>());
    rarest.expect("this strategy is chosen only for a label requirement")
}

/// Gathers the values whose selector is a subset of the query's labels, and returns its terms.
///
/// The index is a trie. A selector's sorted pairs spell a path; the value is filed under each inner
/// node of the path, and under the complement of its last. So the search follows only those of the
/// query's labels that lead somewhere, and meets no selector that merely shares a pair with them.
fn search_selectors<V: Value>(
    root: u64,
    chosen: SelectorOf<V>,
    filter: &Filter<V>,
    mut gather: impl FnMut(u64),
    size: impl Fn(&u64) -> usize,
) -> Terms {
    let condition = filter.conditions().iter().find_map(|condition| match condition {
        Condition::Selects { selector, labels, if_empty } if selector.id() == chosen.id() => {
            Some((labels, *if_empty))
        }
        _ => None,
    });
    let (labels, if_empty) = condition.expect("this strategy is chosen only for its own condition");

    let mut terms = Terms::new();
    if if_empty {
        terms.push(root);
        gather(!root);
    }
    let (mut parent, mut labels, mut at_root) = (root, filter.pairs(labels), true);
    let mut paths = SmallVec::<[_; 4]>::new();
    loop {
        while let Some((key, value)) = labels.next() {
            let node = child(parent, key, value);
            if at_root {
                terms.push(node);
            }
            gather(!node);
            if labels.clone().next().is_some() && size(&node) > 0 {
                paths.push((node, labels.clone()));
            }
        }
        let Some(path) = paths.pop() else { return terms };
        ((parent, labels), at_root) = (path, false);
    }
}

/// An [`Index`] with any type of term.
pub(super) trait AnyIndex<V>: Any + Send + Sync {
    fn name(&self) -> &str;
    fn is(&self, other: &dyn AnyIndex<V>) -> bool;
    fn leads(&self, sides: [Option<&Entry<V>>; 2]) -> SmallVec<[Lead; 4]>;
}

impl<V: Value, I: kubeloop_store::Key> AnyIndex<V> for Index<V, I> {
    fn name(&self) -> &str {
        Index::name(self)
    }

    fn is(&self, other: &dyn AnyIndex<V>) -> bool {
        (other as &dyn Any).downcast_ref() == Some(self)
    }

    fn leads(&self, sides: [Option<&Entry<V>>; 2]) -> SmallVec<[Lead; 4]> {
        let [old, new] = sides.map(|side| side.map(|entry| self.terms(entry)).unwrap_or_default());
        if old == new {
            return new.iter().map(|term| Lead { term: hash(term), crossed: false }).collect();
        }
        let [old, new] = [old, new].map(HashSet::from_iter);
        let crossed = |term| old.contains(term) != new.contains(term);
        old.union(&new).map(|term| Lead { term: hash(term), crossed: crossed(term) }).collect()
    }
}

/// The user's function from a value to its selector.
pub(super) type SelectorOf<V> = &'static dyn Selector<V>;

pub(super) trait Selector<V>: Sync {
    fn id(&self) -> TypeId;
    fn of<'a>(&self, value: &'a V) -> Option<&'a LabelMap>;
    fn accessors(&self) -> &'static Accessors<V>;
    fn index(&self, scoped: bool) -> Index<V, u64>;
}

impl<V: Labeled, F: Fn(&V) -> Option<&LabelMap> + Copy + Send + Sync + 'static> Selector<V> for F {
    fn id(&self) -> TypeId {
        TypeId::of::<F>()
    }

    fn of<'a>(&self, value: &'a V) -> Option<&'a LabelMap> {
        self(value)
    }

    fn accessors(&self) -> &'static Accessors<V> {
        Accessors::of()
    }

    fn index(&self, scoped: bool) -> Index<V, u64> {
        let selector = *self;
        Index::of_entries(if scoped { SCOPED } else { UNSCOPED }, move |name, entry| {
            let subject = Subject::new(entry);
            let mut node = subject.root(Accessors::of(), name == SCOPED);
            let mut path = Vec::new();
            for (key, value) in selector(subject.value()).into_iter().flatten() {
                node = child(node, key, value);
                path.push(node);
            }
            path.pop();
            path.push(!node);
            path
        })
    }
}

//! How a query finds its candidates, and how a change finds the queries that it may concern.
//!
//! Both directions go through terms, which are hashes. Two things that share a hash only add a
//! candidate, which the query's [`Filter`] then refuses, or cause one needless run.

use std::{
    any::{Any, TypeId},
    hash::{BuildHasher, Hash},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::LazyLock,
};

use foldhash::{HashSet, quality::RandomState};
use kube_core::Expression;
use kubeloop_store::{Entry, Index, Store};
use smallvec::{SmallVec, smallvec};

use super::filter::{Condition, Filter};
use crate::{
    Key, Labeled, Value,
    labeled::{Accessors, LabelMap, Subject},
};

pub(super) type Terms = SmallVec<[u64; 2]>;

/// What a route found, before the query's filter has judged it.
pub(super) type Candidates<K, V> = Vec<(K, Entry<V>)>;

pub(super) fn hash(value: impl Hash) -> u64 {
    // One seed for the process, because collections share the indexes of a store.
    static STATE: LazyLock<RandomState> = LazyLock::new(RandomState::default);
    STATE.hash_one(value)
}

/// The term of a namespace, or of the whole collection.
#[inline]
fn root(namespace: Option<&[u8]>) -> u64 {
    namespace.map_or(0, hash)
}

/// The term of a label within `parent`.
fn child(parent: u64, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> u64 {
    hash((parent, key.as_ref(), value.as_ref()))
}

/// One way of filing queries. A `scoped` route has the namespace in its terms.
pub(super) enum Route<V: 'static> {
    /// Every change is a candidate.
    Scan,
    Key,
    Index(Box<dyn AnyIndex<V>>),
    Namespace(Describer<V>),
    /// A value is filed under all of its labels, and a query under one that it requires.
    Labels {
        describer: Describer<V>,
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

impl<V: Value> Route<V> {
    /// The most selective route for a query over a whole collection.
    pub(super) fn choose(filter: &Filter<V>) -> Self {
        let scoped = namespace_of(filter).is_some();
        let mut best = Self::Scan;
        for condition in filter.conditions() {
            match *condition {
                Condition::Labels(describer, ref labels) if !labels.is_empty() => {
                    return Self::Labels { describer, scoped };
                }
                Condition::Requirements(describer, ref all)
                    if all.requirements().iter().any(|it| alternatives(0, it).is_some()) =>
                {
                    return Self::Labels { describer, scoped };
                }
                Condition::Namespace(describer, _) => best = Self::Namespace(describer),
                // Conditions that decode come last, so no better one follows.
                Condition::Selects { selector, .. } => return Self::Selects { selector, scoped },
                _ => {}
            }
        }
        best
    }

    /// The store's index for this route, if it is one that [`choose`](Self::choose) gives.
    pub(super) fn index(&self) -> Option<Index<V, u64>> {
        match *self {
            Self::Scan | Self::Key | Self::Index(_) => None,
            Self::Namespace(describer) => Some(describer.namespace_index()),
            Self::Labels { describer, scoped } => Some(describer.label_index(scoped)),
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

    /// Where to look for the queries that a change may concern. `crowd` counts those under a term.
    pub(super) fn leads(
        &self,
        key: &impl Hash,
        sides: [Option<&Subject<'_, V>>; 2],
        crowd: impl Fn(&u64) -> usize,
    ) -> SmallVec<[Lead; 4]> {
        let lead = |term| Lead { term, crossed: false };
        let mut leads = SmallVec::new();
        let mut follow = |subject: &Subject<'_, V>| match *self {
            Self::Scan | Self::Key | Self::Index(_) => {}
            Self::Namespace(describer) => {
                leads.push(lead(scope(describer.accessors(), subject, true)))
            }
            Self::Labels { describer, scoped } => {
                let root = scope(describer.accessors(), subject, scoped);
                subject.for_each_label(describer.accessors(), |key, value| {
                    leads.push(lead(child(root, key, value)));
                });
            }
            Self::Selects { selector, scoped } => {
                let root = scope(selector.accessors(), subject, scoped);
                let pairs = selector.of(subject.value()).into_iter().flatten();
                let terms = pairs.map(|(key, value)| child(root, key, value));
                leads.push(lead(terms.min_by_key(&crowd).unwrap_or(root)));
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

impl<V: Value> PartialEq for Route<V> {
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

fn scope<V: Value>(accessors: &Accessors<V>, subject: &Subject<'_, V>, scoped: bool) -> u64 {
    root(scoped.then(|| subject.namespace(accessors).as_bytes()))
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
    rarest.expect("this route is chosen only for a label requirement")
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
    let (labels, if_empty) = condition.expect("this route is chosen only for its own condition");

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

/// The indexes of a [`Labeled`] type, for code that also serves types that are not.
pub(super) type Describer<V> = &'static dyn Describe<V>;

pub(super) trait Describe<V>: Sync {
    fn accessors(&self) -> &'static Accessors<V>;
    fn namespace_index(&self) -> Index<V, u64>;
    fn label_index(&self, scoped: bool) -> Index<V, u64>;
}

pub(super) struct ByTrait;

/// The names of a route's two indexes. Their function captures nothing, so that all collections
/// share them, and tells which one it serves by the name.
const SCOPED: &str = "fetches in a namespace";
const UNSCOPED: &str = "fetches in all namespaces";

impl<V: Labeled> Describe<V> for ByTrait {
    fn accessors(&self) -> &'static Accessors<V> {
        Accessors::of()
    }

    fn namespace_index(&self) -> Index<V, u64> {
        Index::of_entries(SCOPED, |_, entry| [scope(Accessors::of(), &Subject::new(entry), true)])
    }

    fn label_index(&self, scoped: bool) -> Index<V, u64> {
        Index::of_entries(if scoped { SCOPED } else { UNSCOPED }, |name, entry| {
            let (accessors, subject) = (Accessors::of(), Subject::new(entry));
            let root = scope(accessors, &subject, name == SCOPED);
            let mut terms = Vec::new();
            subject.for_each_label(accessors, |key, value| terms.push(child(root, key, value)));
            terms
        })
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
            let mut node = scope(Accessors::of(), &subject, name == SCOPED);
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

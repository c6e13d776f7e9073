use std::{collections::BTreeMap, fmt, mem, ops::ControlFlow, sync::Arc, task::Context};

use foldhash::HashMap;
use kubeloop_store::{Changes, Entry, Index};
use rpds::RedBlackTreeMapSync;
use serde::{Serialize, Serializer};

use crate::{
    Key, Value,
    absences::{Absences, Departure, Leaving},
    cursor::{Continuity, Cursor},
    outlet::{Outlet, Writers},
    registry::{Details, Inspect, Sources, key_text},
    task::{Arrivals, Budget, Node, Progress},
};

/// The values that an index files under one term, in key order. It is never empty.
///
/// It holds the source's own entries, so packed values stay packed.
pub struct Group<K, V>(Members<K, V>);

/// A clone shares all that is not then changed.
type Members<K, V> = RedBlackTreeMapSync<K, Entry<V>>;

#[expect(clippy::len_without_is_empty, reason = "a group is never empty")]
impl<K: Key, V: Value> Group<K, V> {
    /// How many members there are.
    pub fn len(&self) -> usize {
        self.0.size()
    }

    /// The members' keys.
    pub fn keys(&self) -> impl ExactSizeIterator<Item = &K> {
        self.0.iter().map(|(key, _)| key)
    }

    /// The members, decoded one at a time.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&K, Arc<V>)> {
        self.0.iter().map(|(key, entry)| (key, entry.value()))
    }
}

impl<K: Key, V: Value> fmt::Debug for Group<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.keys()).finish()
    }
}

/// As the list of its keys.
impl<K: Key, V: Value> Serialize for Group<K, V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.keys().map(key_text))
    }
}

/// Keeps a store of the groups of an index.
///
/// It works from the changes alone. The source may be ahead of them, so groups read from there would
/// be of different moments, and could show a value that is moving in both of them or in neither.
pub(crate) struct Grouping<K, V, I> {
    cursor: Cursor<K, V>,
    index: Index<V, I>,
    /// Changes were lost, and this round has the whole of the source.
    restarted: bool,
    /// The groups that each key was put in. Its old value cannot tell, if that was stored quietly.
    filed: HashMap<K, Box<[I]>>,
    edits: HashMap<I, Edits<K, V>>,
    /// What is left of `edits` while the groups are being made.
    making: Vec<(I, Edits<K, V>)>,
    /// The last of those groups, once an edit has made it differ from the published one.
    draft: Option<Members<K, V>>,
    /// The published groups that a member has left as out of scope.
    leaving: Leaving<I>,
    absences: Absences<I>,
    changes: Changes<I, Group<K, V>>,
}

/// How a group differs from the published one. `None` removes a member.
type Edits<K, V> = BTreeMap<K, Option<Entry<V>>>;

impl<K: Key, V: Value, I: Key> Grouping<K, V, I> {
    pub(crate) fn new(cursor: Cursor<K, V>, index: Index<V, I>, absences: &Absences<I>) -> Self {
        let (filed, edits, making, leaving, changes) = Default::default();
        let absences = absences.clone();
        Self {
            cursor,
            index,
            restarted: false,
            filed,
            edits,
            making,
            draft: None,
            leaving,
            absences,
            changes,
        }
    }

    fn unfile(&mut self, key: &K, departure: Option<&Departure>, outlet: &Outlet<I, Group<K, V>>) {
        for term in self.filed.remove(key).unwrap_or_default() {
            let is_published = outlet.entry(&term).is_some();
            self.leave(term, key, is_published, departure);
        }
    }

    fn leave(&mut self, term: I, key: &K, is_published: bool, departure: Option<&Departure>) {
        if is_published {
            if let Some(departure) = departure {
                self.leaving.note(term.clone(), departure.clone());
            }
            self.edits.entry(term).or_default().insert(key.clone(), None);
        } else if let Some(edits) = self.edits.get_mut(&term) {
            // Nothing is kept of what came and went, since sync may never come.
            edits.remove(key);
            if edits.is_empty() {
                self.edits.remove(&term);
            }
        }
    }
}

impl<K: Key, V: Value, I: Key> Node for Grouping<K, V, I> {
    type Writers = Outlet<I, Group<K, V>>;

    fn take(&mut self, cx: &mut Context<'_>, arrivals: &mut Arrivals) {
        self.restarted = self.cursor.take(cx, arrivals) == Continuity::Restarted;
    }

    fn work(&mut self, budget: &mut Budget, outlet: &Self::Writers) -> ControlFlow<(), Progress> {
        if mem::take(&mut self.restarted) {
            let emptied = |(term, group): (I, Entry<Group<K, V>>)| {
                (term, group.value().keys().map(|key| (key.clone(), None)).collect())
            };
            for (key, departure) in self.cursor.vanished(self.filed.keys()) {
                self.unfile(&key, departure.as_ref(), outlet);
            }
            self.filed.clear();
            self.edits = outlet.entries().into_iter().map(emptied).collect();
        }
        while let Some((key, new, departure)) = self.cursor.next() {
            self.unfile(&key, departure.as_ref(), outlet);
            let terms = new.as_ref().map(|new| self.index.terms(new)).unwrap_or_default();
            for term in terms.iter().cloned() {
                self.edits.entry(term).or_default().insert(key.clone(), new.clone());
            }
            self.filed.extend((!terms.is_empty()).then(|| (key, terms.into())));
            budget.spend(Budget::HEAVY)?;
        }
        if self.cursor.is_behind() {
            return ControlFlow::Continue(Progress::Behind);
        } else if !self.cursor.is_synced() {
            return ControlFlow::Continue(Progress::Waiting);
        }
        self.making.extend(mem::take(&mut self.edits));
        while let Some((term, edits)) = self.making.last_mut() {
            let published = outlet.entry(term).map(|group| group.value());
            let published = published.as_ref().map(|group| &group.0);
            while let Some((key, entry)) = edits.pop_first() {
                let old = published.and_then(|members| members.get(&key));
                let is_same = match (old, &entry) {
                    (Some(old), Some(new)) => old.ptr_eq(new),
                    (old, new) => old.is_none() && new.is_none(),
                };
                if !is_same {
                    let start = || published.cloned().unwrap_or_else(Members::new_sync);
                    let draft = self.draft.get_or_insert_with(start);
                    match entry {
                        Some(entry) => draft.insert_mut(key, entry),
                        None => _ = draft.remove_mut(&key),
                    }
                }
                budget.spend(Budget::HEAVY)?;
            }
            let departure = self.leaving.take(term);
            match self.making.pop().zip(self.draft.take()) {
                Some(((term, _), members)) if members.is_empty() => {
                    self.absences.remove(&mut self.changes, term, departure);
                }
                Some(((term, _), members)) => {
                    self.absences.insert(&mut self.changes, term, Group(members).into());
                }
                None => {}
            }
        }
        self.making = Vec::new();
        outlet.publish(&mut self.changes, Entry::ptr_eq, budget)?;
        outlet.mark_synced();
        ControlFlow::Continue(Progress::Done)
    }
}

impl<K: Key, V: Value, I: Key> Inspect for Grouping<K, V, I> {
    fn sources(&mut self) -> Sources {
        Sources { inputs: vec![self.cursor.any_store()], fetched: Vec::new() }
    }

    fn details(&mut self, _: bool) -> Details {
        Details::default()
    }
}

//! What of a list an informer can be trusted for. An `Err` says why to ask the server for it all.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use kubeloop_cache::Selection;
use kubeloop_core::{Object, ObjectKey, ResourceInfo, Summary};
use kubeloop_informer::{Informer, State, WatchHandle};
use kubeloop_store::{Entry, Pace, Store};
use tokio::time::Instant;

use super::{
    Objects,
    behind::{Lead, are_disjoint},
    cached::{check_slots, has_passed, summary, wait_for_sync},
};
use crate::{
    fallback::Reason,
    ledger::{Expectation, Expectations, Reading, Span, unnamed},
};

/// A request for one key costs about as much as this many objects in a list.
pub(super) const OBJECTS_PER_REQUEST: usize = 50;
/// The fewest and the most keys that are worth asking about one by one, whatever the kind's size.
const KEYS: (usize, usize) = (8, 256);
/// How many times objects are selected, if some turn out to be from before a write.
const ROUNDS: usize = 3;

pub(super) type Listed<T> = Vec<(ObjectKey, Arc<T>)>;

/// The keys that only the server can speak for.
pub(super) type Uncertain = BTreeMap<ObjectKey, Reason>;

impl<T: Object> Objects<T> {
    /// The selected objects in key order, apart from the uncertain ones. There may be more than the
    /// selection's limit.
    pub(super) async fn cached_list(
        &self,
        informer: &Informer<T>,
        resource: &ResourceInfo,
        selection: &Selection<T>,
    ) -> Result<(Listed<T>, Uncertain), Reason> {
        let (shared, store, all) = (self.shared(), informer.store(), informer.watches());
        let (deadline, conditions) = (Instant::now() + shared.cache_wait, selection.conditions());
        let watches = selection.answering_watches(&all);
        let watches = watches.ok_or_else(|| why_none_answers(&all, conditions.namespace))?;
        for watch in &watches {
            wait_for_sync(&store, watch, deadline).await?;
        }
        // The server goes through the whole kind for a list, whatever that selects.
        let costs = || (usize::MAX, store.len());
        let are_in_slots = || {
            watches
                .iter()
                .try_for_each(|it| check_slots(it, it.has_slots_for(conditions.namespace), costs))
        };
        are_in_slots()?;
        let mut check = Check {
            objects: self,
            store: &store,
            watches: &watches,
            deadline,
            reading: shared.read_your_writes.then(|| shared.ledger.read_from(informer)),
            pending: Expectations::new(),
            uncertain: Uncertain::new(),
        };
        check.wait_for_writes(conditions.namespace).await?;
        self.catch_up_with_others(informer, &watches, deadline).await?;

        for round in 0..ROUNDS {
            let selection = match (conditions.limit, check.uncertain.len()) {
                (None, _) | (_, 0) => Cow::Borrowed(selection),
                (Some(limit), more) => {
                    Cow::Owned(selection.clone().limit(limit.saturating_add(more)))
                }
            };
            let is_selectable = self.is_selectable(resource, &selection);
            let entries = selection.entries_as_served(resource, &store, is_selectable).await;
            let entries = entries.ok_or(Reason::Fields)?;
            if watches.iter().any(|watch| watch.has_left()) {
                return Err(Reason::Namespace);
            }
            are_in_slots()?;
            let outdated = check.outdated(&entries);
            if round == 0 && !outdated.is_empty() {
                check.wait_for_each(&outdated).await?;
                continue;
            }
            // Under a limit, others must take the places of those that are left out.
            let is_complete = outdated.is_empty() || conditions.limit.is_none();
            for (key, _) in outdated {
                check.ask_about(key, Reason::OwnWrite)?;
            }
            if is_complete {
                return Ok((decode(entries, &check.uncertain).await, check.uncertain));
            }
        }
        Err(Reason::OwnWrite)
    }

    async fn catch_up_with_others(
        &self,
        informer: &Informer<T>,
        watches: &[&WatchHandle],
        deadline: Instant,
    ) -> Result<(), Reason> {
        if watches.iter().any(|watch| watch.with_status(|it| it.state() == State::Absent)) {
            return Err(Reason::Unsynced);
        }
        for other in self.informers().iter().filter(|other| !other.is_of(informer)) {
            for theirs in other.watches().iter() {
                if let Some(watch) = watches.iter().find(|it| it.namespace() == theirs.namespace())
                    && !are_disjoint(watch, theirs)
                    && let Some(version) = theirs.with_status(|it| it.latest_change().cloned())
                {
                    let lead = Lead { watch: theirs, version, is_selected: false };
                    self.catch_up_with(watch, lead, |_| false, deadline).await?;
                }
            }
        }
        Ok(())
    }
}

/// Holds one list against this client's writes.
struct Check<'a, T> {
    objects: &'a Objects<T>,
    store: &'a Store<ObjectKey, T>,
    watches: &'a [&'a WatchHandle],
    deadline: Instant,
    /// `None` if reads do not wait for writes.
    reading: Option<Reading>,
    /// What the watches' versions did not prove that they had seen.
    pending: Expectations,
    uncertain: Uncertain,
}

impl<T: Object> Check<'_, T> {
    /// A deletion is not waited for here. It matters only if the list finds the object.
    async fn wait_for_writes(&mut self, namespace: Option<&str>) -> Result<(), Reason> {
        let Some(reading) = &self.reading else { return Ok(()) };
        let in_flight = reading.wait_for_writes(Span::Namespace(namespace), self.deadline).await;
        let mut pending = Expectations::new();
        for watch in self.watches {
            let status = watch.status();
            let (unreached, overflow) =
                reading.unreached(namespace, status.applied_version(), |key| watch.covers(key));
            overflow.map_or(Ok(()), |overflow| has_passed(watch, &overflow))?;
            pending.extend(unreached);
            // The watch passes such a version without storing it.
            let skipped = status.undecodable().keys();
            let skipped = skipped.filter(|key| Span::Namespace(namespace).contains(key));
            pending
                .extend(skipped.filter_map(|key| Some((key.clone(), reading.expectation(key).0?))));
        }
        for key in in_flight {
            self.ask_about(key.ok_or(Reason::OwnWrite)?, Reason::OwnWrite)?;
        }
        self.wait_for_each(&pending).await?;
        self.pending = pending;
        Ok(())
    }

    async fn wait_for_each(&mut self, all: &Expectations) -> Result<(), Reason> {
        for (key, expected) in all {
            let Some(watch) = self.watches.iter().find(|it| it.covers(key)) else { continue };
            let seen = self.objects.wait_for_write(self.store, watch, key, expected, self.deadline);
            if let Err(reason) = seen.await {
                self.ask_about(key.clone(), reason)?;
            }
        }
        Ok(())
    }

    /// Fails if neither a name nor labels can find the object, or if one list would be cheaper.
    fn ask_about(&mut self, key: ObjectKey, reason: Reason) -> Result<(), Reason> {
        let can_be_found = unnamed::selector_in(&key) != Some("");
        self.uncertain.insert(key, reason);
        let most = (self.store.len() / OBJECTS_PER_REQUEST).clamp(KEYS.0, KEYS.1);
        if can_be_found && self.uncertain.len() <= most { Ok(()) } else { Err(reason) }
    }

    /// The writes that some of `entries` are from before, unless that is known already.
    fn outdated(&self, entries: &[(ObjectKey, Entry<T>)]) -> Expectations {
        let Some(reading) = &self.reading else { return Expectations::new() };
        let fails = |(key, expected): &(ObjectKey, Arc<Expectation>),
                     test: fn(&Expectation, &Summary) -> bool| {
            let place = entries.binary_search_by(|(found, _)| found.cmp(key));
            place.is_ok_and(|place| test(expected, &summary(&entries[place].1)))
                && !self.uncertain.contains_key(key)
        };
        let mut outdated = reading.deletions_among(entries);
        outdated.retain(|it| fails(it, Expectation::has_deleted));
        outdated.extend(self.pending.iter().filter(|it| fails(it, Expectation::outdates)).cloned());
        outdated
    }
}

async fn decode<T: Object>(entries: Vec<(ObjectKey, Entry<T>)>, apart: &Uncertain) -> Listed<T> {
    let (mut listed, mut pace) = (Vec::with_capacity(entries.len()), Pace::default());
    for (key, entry) in entries {
        if !apart.contains_key(&key) {
            listed.push((key, entry.value()));
        }
        pace.step().await;
    }
    listed
}

fn why_none_answers(watches: &[WatchHandle], namespace: Option<&str>) -> Reason {
    let needed = || watches.iter().filter(|it| namespace.is_none_or(|ns| it.covers_namespace(ns)));
    if !needed().any(|watch| namespace.is_some() || watch.namespace().is_none()) {
        Reason::Namespace
    } else if needed().any(WatchHandle::is_transformed) {
        Reason::Transform
    } else {
        Reason::Selector
    }
}

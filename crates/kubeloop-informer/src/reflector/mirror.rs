//! Turns what the server says into changes to one watch's part of the store, and to its status.
//!
//! The store is always written first, so whoever sees a status finds the store at least as new.

mod orphaning;
mod slots;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use kubeloop_core::{Object, ObjectKey, ResourceInfo, ResourceVersion, Summary};
use kubeloop_store::{Access, Changes, Entry, Pace, Writer, discard};
use kubeloop_wire::RawObject;
use tokio::{
    sync::{Mutex, MutexGuard, Notify, watch},
    time::Instant,
};

use self::slots::Listing;
use super::{
    Task,
    staged::{Listed, Staged},
};
use crate::{
    Error, State, Status, Undecodable,
    admit::{Admitter, Verdict},
    content,
    watch::{Part, Plan},
};

/// How many finalizers a namespace's leave warns of, for each kind.
const MAX_FINALIZERS_NAMED: usize = 10;

pub(super) struct Mirror<'a, T> {
    writer: &'a Writer<ObjectKey, T>,
    /// Set if several watches share the store. A write by one would waste what another has prepared.
    turns: Option<&'a Mutex<()>>,
    /// All the keys that it has stored, if it watches one namespace of several. Its lists then need
    /// not look through the others' objects.
    own_keys: Option<BTreeSet<ObjectKey>>,
    /// How many of the informer's watches have yet to store a list.
    unsynced: &'a AtomicUsize,
    /// Raised when the kind's scope may have changed.
    suspicion: &'a Notify,
    /// As discovery last had it.
    is_namespaced: bool,
    plan: Arc<Plan>,
    status: watch::Sender<Status>,
    transitioned: watch::Sender<()>,
    admitter: Admitter<T>,
    listing: Listing,
}

impl<'a, T: Object> Mirror<'a, T> {
    pub(super) fn new(
        Task { plan, status, transitioned, admitter }: Task<T>,
        writer: &'a Writer<ObjectKey, T>,
        turns: Option<&'a Mutex<()>>,
        unsynced: &'a AtomicUsize,
        suspicion: &'a Notify,
    ) -> Self {
        let is_namespaced = true;
        let own_keys = (turns.is_some() && matches!(plan.part, Part::Only(_))).then(BTreeSet::new);
        Self {
            writer,
            turns,
            own_keys,
            unsynced,
            suspicion,
            is_namespaced,
            plan,
            status,
            transitioned,
            admitter,
            listing: Listing::default(),
        }
    }

    pub(super) fn applied(&self) -> Option<ResourceVersion> {
        self.status.borrow().applied.clone()
    }

    pub(super) fn is_synced(&self) -> bool {
        self.status.borrow().synced
    }

    pub(super) fn last_error(&self) -> Option<Error> {
        self.status.borrow().last_error.clone()
    }

    pub(super) fn stage(&mut self, staged: &mut Staged<T>, raw: &RawObject) {
        let key = raw.summary().key();
        self.check_scope(key);
        if !self.plan.covers(key) || !self.is_to_be_listed(raw) {
            return;
        }
        match self.writer.entry(key) {
            // The stored key, so that a relist holds no second copy of it.
            Some(old) if is_current(&old, raw) => {
                staged.set(summary(&old).key().clone(), Listed::Unchanged)
            }
            _ => staged.set(key.clone(), Listed::New(self.admitter.admit(raw, Access::Scan))),
        }
    }

    /// Makes this watch's part of the store equal to a list, in one step. If this is dropped while
    /// it works that step out, nothing has changed.
    pub(super) async fn commit(&mut self, staged: Staged<T>, version: Option<ResourceVersion>) {
        if self.is_synced() {
            // What ended the last watch may have been the CRD's deletion.
            self.suspicion.notify_one();
        }
        // To a server, `0` is no version in particular.
        self.replace(staged, version.filter(|it| !it.is_empty() && *it != "0".into()), 1).await;
    }

    /// Empties this watch's part of the store, for which no list is needed.
    pub(super) async fn clear(&mut self) {
        self.begin_list(true).await;
        self.replace(Staged::new(), None, 0).await;
    }

    /// Drops the objects of a namespace that has left.
    pub(super) async fn abandon(&mut self) {
        let (mut changes, mut pace) = (Changes::new(), Pace::default());
        let mut finalizers = BTreeMap::<String, usize>::new();
        for key in self.own_keys.take().into_iter().flatten() {
            pace.light_step().await;
            let Some(entry) = self.writer.entry(&key) else { continue };
            let names = summary(&entry).details().into_iter().flat_map(|it| it.finalizers());
            for name in names.filter(|name| !is_built_in_finalizer(name)) {
                *finalizers.entry(name.into()).or_default() += 1;
            }
            changes.remove_out_of_scope(key);
        }
        for (finalizer, objects) in finalizers.into_iter().take(MAX_FINALIZERS_NAMED) {
            tracing::warn!(
                finalizer,
                objects,
                "objects with finalizers have left with their namespace; if this finalizer is the \
                 operator's, it blocks their deletion until the namespace joins again"
            );
        }
        let _turn = self.turn().await;
        self.writer.prepare(&mut changes, &mut pace).await;
        self.writer.apply(changes);
    }

    async fn replace(
        &mut self,
        mut staged: Staged<T>,
        version: Option<ResourceVersion>,
        lists: u64,
    ) {
        let listed = staged.settle().await;
        let (mut changes, mut pace) = (Changes::new(), Pace::default());
        let is_newer = |a: &ResourceVersion, b: &Option<ResourceVersion>| {
            b.as_ref().is_none_or(|b| a.compare(b).is_some_and(|order| order.is_gt()))
        };
        let mut latest = self.status.borrow().latest_change.clone();
        if latest.as_ref().is_some_and(|latest| is_newer(latest, &version)) {
            latest.clone_from(&version);
        }
        for key in self.stored_keys() {
            #[cfg(test)]
            crate::tests::KEYS_SEARCHED.with(|count| count.set(count.get() + 1));
            pace.light_step().await;
            if self.plan.covers(&key)
                && listed.binary_search_by(|it| it.0.cmp(&key)).is_err()
                && self.writer.entry(&key).is_some()
            {
                changes.remove_missed(key);
                latest.clone_from(&version);
            }
        }
        let mut undecodable = BTreeMap::new();
        let mut own_keys = self.own_keys.as_ref().map(|_| BTreeSet::new());
        for (key, listed) in listed.drain(..) {
            pace.step().await;
            if !matches!(listed, Listed::New(Verdict::Filtered(_))) {
                own_keys.iter_mut().for_each(|keys| _ = keys.insert(key.clone()));
            }
            let Listed::New(verdict) = listed else { continue };
            if let Verdict::Store(new) = &verdict
                && is_newer(summary(new).resource_version(), &latest)
            {
                latest = Some(summary(new).resource_version().clone());
            }
            if let Some(problem) = self.record(&mut changes, &key, verdict) {
                undecodable.insert(key, problem);
            }
        }
        let _turn = self.turn().await;
        self.writer.prepare(&mut changes, &mut pace).await;

        if let Some(before) = mem::replace(&mut self.own_keys, own_keys) {
            let len = before.len();
            discard(before, len);
        }
        self.announce(latest);
        self.writer.apply(changes);
        let exists = |key: &_| self.writer.entry(key).is_some() || undecodable.contains_key(key);
        orphaning::keep_only(&self.status, &exists);
        self.transition(|status| {
            // Under the status's lock: whoever these wake must find the list's undecodable objects
            // there, or would take them for absent.
            self.end_list();
            if !status.synced && self.unsynced.fetch_sub(1, Relaxed) == 1 {
                self.writer.mark_synced();
            }
            status.synced = true;
            status.lists += lists;
            status.void &= lists == 0;
            status.last_contact = Some(Instant::now());
            status.applied = version;
            status.undecodable = Arc::new(undecodable);
        });
    }

    /// Waits until no other watch is about to store a list.
    pub(super) async fn turn(&self) -> Option<MutexGuard<'a, ()>> {
        Some(self.turns?.lock().await)
    }

    /// The keys that this watch has stored, and perhaps others.
    fn stored_keys(&self) -> Box<dyn Iterator<Item = ObjectKey> + Send + '_> {
        match &self.own_keys {
            Some(keys) => Box::new(keys.iter().cloned()),
            None if self.is_synced() => Box::new(self.writer.snapshot().map(|(key, _)| key)),
            None => Box::new(std::iter::empty()),
        }
    }

    /// Applies the changes to one key.
    fn apply(&mut self, key: &ObjectKey, changes: Changes<ObjectKey, T>) {
        self.writer.apply(changes);
        if let Some(keys) = &mut self.own_keys {
            match self.writer.entry(key) {
                Some(_) => keys.insert(key.clone()),
                None => keys.remove(key),
            };
        }
    }

    pub(super) fn put(&mut self, raw: &RawObject) {
        let key = raw.summary().key();
        let mut problem = None;
        self.check_scope(key);
        if self.is_replayed(raw) {
            return;
        }
        self.announce(Some(raw.summary().resource_version().clone()));
        if self.plan.covers(key) && !self.is_in_slots(raw) {
            // It may have been ours, under another controller.
            if self.writer.entry(key).is_some() {
                let mut changes = Changes::new();
                changes.remove(key.clone());
                self.apply(key, changes);
            }
        } else if self.plan.covers(key)
            && !self.writer.entry(key).is_some_and(|old| is_current(&old, raw))
        {
            let mut changes = Changes::new();
            let verdict = self.admitter.admit(raw, Access::Point);
            problem = self.record(&mut changes, key, verdict);
            self.apply(key, changes);
        }
        self.applied_change(raw, problem);
    }

    pub(super) fn delete(&mut self, raw: &RawObject) {
        let key = raw.summary().key();
        if self.is_replayed(raw) {
            return;
        }
        self.announce(Some(raw.summary().resource_version().clone()));
        if let Some(old) = self.writer.entry(key).filter(|_| self.plan.covers(key)) {
            let mut changes = Changes::new();
            let same = summary(&old).uid() == raw.summary().uid();
            match same.then(|| self.admitter.admit(raw, Access::Point)) {
                Some(Verdict::Store(last)) => changes.remove_as(key.clone(), last),
                Some(Verdict::Filtered(_)) => changes.remove(key.clone()),
                Some(Verdict::Undecodable(_)) | None => changes.remove_missed(key.clone()),
            }
            self.apply(key, changes);
        }
        orphaning::forget(&self.status, key);
        self.applied_change(raw, None);
    }

    fn check_scope(&self, key: &ObjectKey) {
        if key.namespace().is_some() != self.is_namespaced {
            self.suspicion.notify_one();
        }
    }

    /// A watch that has no version to start from is opened before the list, so it starts behind it.
    fn is_replayed(&self, raw: &RawObject) -> bool {
        let is_older = |stored: Entry<T>| {
            let order =
                raw.summary().resource_version().compare(summary(&stored).resource_version());
            order.is_some_and(|order| order.is_lt())
        };
        self.applied().is_none() && self.writer.entry(raw.summary().key()).is_some_and(is_older)
    }

    /// Adds what `verdict` calls for to `changes`, and returns the problem if it is undecodable.
    fn record(
        &self,
        changes: &mut Changes<ObjectKey, T>,
        key: &ObjectKey,
        verdict: Verdict<T>,
    ) -> Option<Undecodable> {
        match &verdict {
            Verdict::Store(new) => orphaning::note(&self.status, summary(new)),
            Verdict::Undecodable(problem) => orphaning::note(&self.status, &problem.summary),
            Verdict::Filtered(_) => {}
        }
        let uid = match &verdict {
            Verdict::Store(new) => summary(new).uid(),
            Verdict::Undecodable(problem) => problem.summary.uid(),
            Verdict::Filtered(uid) => uid,
        };
        let mut old = self.writer.entry(key);
        if old.take_if(|old| summary(old).uid() != uid).is_some() {
            changes.remove_missed(key.clone());
        }
        match verdict {
            Verdict::Store(new)
                if (self.plan.member.is_some() && !self.is_synced())
                    || self.is_of_new_slot(summary(&new)) =>
            {
                changes.insert_initial(key.clone(), new);
            }
            // The store may never sync, if another of its namespaces is forbidden.
            Verdict::Store(new) if old.is_none() && self.is_synced() => {
                changes.insert_live(key.clone(), new);
            }
            Verdict::Store(new) if old.is_none_or(|old| self.admitter.is_update(&old, &new)) => {
                changes.insert(key.clone(), new);
            }
            Verdict::Store(new) => changes.insert_quietly(key.clone(), new),
            Verdict::Filtered(_) => changes.remove(key.clone()),
            Verdict::Undecodable(problem) => {
                let known = self.status.borrow().undecodable.get(key).map(|it| it.summary.clone());
                if known.as_ref() != Some(&problem.summary) {
                    tracing::warn!(%key, cause = %problem.cause, "skipping an undecodable object");
                }
                return Some(*problem);
            }
        }
        None
    }

    /// The one part of the status that goes ahead of the store, so that whoever hears of a change
    /// finds it there. Nobody is woken for it.
    fn announce(&self, latest_change: Option<ResourceVersion>) {
        self.status.send_if_modified(|status| {
            status.latest_change = latest_change;
            false
        });
    }

    fn applied_change(&self, raw: &RawObject, problem: Option<Undecodable>) {
        let key = raw.summary().key();
        self.status.send_modify(|status| {
            if let Some(problem) = problem {
                Arc::make_mut(&mut status.undecodable).insert(key.clone(), problem);
            } else if status.undecodable.contains_key(key) {
                Arc::make_mut(&mut status.undecodable).remove(key);
            }
            reach(status, raw.summary().resource_version());
        });
    }

    pub(super) fn advance(&self, version: &ResourceVersion) {
        self.status.send_modify(|status| reach(status, version));
    }

    pub(super) fn resolved(&mut self, resource: &ResourceInfo) {
        self.is_namespaced = resource.is_namespaced();
        self.transition(|status| status.resource = Some(resource.clone()));
    }

    pub(super) fn opened(&self) {
        self.transition(|status| {
            status.void = false;
            status.state = State::Watching;
            status.last_contact = Some(Instant::now());
        });
    }

    pub(super) fn recovered(&self) {
        self.transition(|status| status.failures = 0);
    }

    pub(super) fn failed(&self, state: State, error: Error) {
        self.transition(|status| {
            status.state = state;
            status.void |= error.is_not_served();
            status.failures =
                if state == State::Failing { status.failures.saturating_add(1) } else { 0 };
            status.last_error = Some(error);
        });
    }
}

impl<T> Mirror<'_, T> {
    fn transition(&self, change: impl FnOnce(&mut Status)) {
        self.status.send_modify(change);
        self.transitioned.send_replace(());
    }
}

impl<T> Drop for Mirror<'_, T> {
    fn drop(&mut self) {
        self.transition(|status| status.state = State::Stopped);
    }
}

/// A bookmark can lag the list that a watch started from, so the version never moves back here.
/// After a list without a version, no event says that all before it have arrived.
fn reach(status: &mut Status, version: &ResourceVersion) {
    status.last_contact = Some(Instant::now());
    if let Some(applied) = &mut status.applied
        && !version.is_empty()
        && version.compare(applied).is_none_or(|order| order.is_gt())
    {
        applied.clone_from(version);
    }
}

/// Whether Kubernetes itself removes it.
fn is_built_in_finalizer(name: &str) -> bool {
    match name.split_once('/') {
        Some((domain, _)) => domain == "kubernetes.io" || domain.ends_with(".kubernetes.io"),
        None => matches!(name, "orphan" | "foregroundDeletion"),
    }
}

fn summary<T: Object>(entry: &Entry<T>) -> &Summary {
    entry.summary().expect("only `Admitter` makes this store's entries")
}

fn is_current<T: Object>(stored: &Entry<T>, raw: &RawObject) -> bool {
    let (old, new) = (summary(stored), raw.summary());
    (old.uid(), old.resource_version()) == (new.uid(), new.resource_version())
        && content::is_same(stored, raw)
}

//! What each key's reconciles saw, and which keys an event concerns. It does no I/O, and runs no
//! code of the user's.
//!
//! A read is registered before it looks at a store, and a store changes before it emits the event.
//! So each change is either seen by the read, or reported here afterwards.

mod grouped;
mod readers;
mod record;
mod seen;
#[cfg(test)]
mod tests;

use std::{any::Any, hash::Hash, sync::Arc};

use foldhash::HashMap;
use kubeloop_core::{ObjectKey, ResourceVersion};
use tokio::sync::OnceCell;

use self::{
    grouped::{Grouped, group_of},
    readers::Readers,
    record::{Record, Running, Verdict},
};
pub(crate) use self::{
    record::List,
    seen::{News, Seen, Version, uid_hash},
};

/// The number of the primary kind.
pub(crate) const PRIMARY: usize = 0;

/// An object, which need not exist.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Target {
    /// The place of its kind among those of the controller.
    pub(crate) kind: usize,
    pub(crate) key: ObjectKey,
}

/// Names one reconcile. Once that has ended, whatever is done in its name is ignored.
#[derive(Clone, Debug)]
pub(crate) struct RunId {
    pub(crate) key: ObjectKey,
    serial: u64,
}

/// An object of a kind that is read on demand, fetched by the first to need it.
pub(crate) type Body = Arc<OnceCell<Option<Arc<dyn Any + Send + Sync>>>>;

#[derive(Default)]
pub(crate) struct Tracker {
    records: Grouped<ObjectKey, Record>,
    /// It leaves out a key's own object. It also leaves out a key that a change to the target has
    /// already woken, so that further changes cost nothing until that key has run.
    readers: Readers<Target>,
    /// By watch and term.
    listers: Readers<(usize, u64)>,
    /// By the hash of their object's UID.
    owners: HashMap<u64, ObjectKey>,
    /// Only for targets that have readers.
    bodies: HashMap<Target, (Version, Body)>,
    runs: u64,
}

/// What has come of an event, or of the end of a reconcile.
#[derive(Debug, Default)]
#[must_use]
pub(crate) struct Outcome {
    pub(crate) wake: Vec<ObjectKey>,
    /// How many keys it would have woken, had it not been their own write.
    pub(crate) spared: u64,
    /// At the end of a reconcile, the events that came meanwhile and wake the key.
    pub(crate) missed: Vec<(Target, News)>,
}

impl Outcome {
    fn add(&mut self, key: &ObjectKey, verdict: Verdict) {
        match verdict {
            Verdict::Nothing => {}
            Verdict::Spared => self.spared += 1,
            Verdict::Wake => self.wake.push(key.clone()),
        }
    }
}

/// What a reconcile does.
impl Tracker {
    pub(crate) fn begin(&mut self, key: &ObjectKey) -> RunId {
        self.runs += 1;
        let record = self.records.get_or_insert(key.clone(), Record::default);
        record.run = Some(Box::new(Running::default()));
        record.run.iter_mut().for_each(|run| run.id = self.runs);
        for kept in record.gets.iter().filter(|kept| !is_own(&kept.read.0, key)) {
            self.readers.insert(&kept.read.0, key);
        }
        RunId { key: key.clone(), serial: self.runs }
    }

    fn running(&mut self, run: &RunId) -> Option<&mut Running> {
        self.records.get_mut(&run.key)?.run.as_deref_mut().filter(|it| it.id == run.serial)
    }

    pub(crate) fn is_running(&mut self, run: &RunId) -> bool {
        self.running(run).is_some()
    }

    /// From now on the key hears of all objects that are marked as children of this UID.
    pub(crate) fn own(&mut self, run: &RunId, uid: &str) {
        let Some(record) = self.records.get_mut(&run.key) else { return };
        let uid = uid_hash(uid);
        if let Some(earlier) = record.uid.replace(uid) {
            self.owners.remove(&earlier);
        }
        self.owners.insert(uid, run.key.clone());
    }

    pub(crate) fn will_get(&mut self, run: &RunId, target: &Target) {
        let Some(running) = self.running(run) else { return };
        if !running.gets.contains_key(target) {
            running.gets.insert(target.clone(), Seen::Nothing);
            // The read will see all that has been heard so far.
            running.heard.remove(target);
            if !is_own(target, &run.key) {
                self.readers.insert(target, &run.key);
            }
        }
    }

    pub(crate) fn got(&mut self, run: &RunId, target: &Target, seen: Seen) {
        if let Some(known) = self.running(run).and_then(|it| it.gets.get_mut(target)) {
            known.merge(seen);
        }
    }

    pub(crate) fn seen(&mut self, run: &RunId, target: &Target) -> Option<&Seen> {
        self.running(run)?.gets.get(target)
    }

    /// The kinds of which a read has failed.
    pub(crate) fn unanswered(&mut self, run: &RunId) -> Vec<usize> {
        let gets = self.running(run).into_iter().flat_map(|running| &running.gets);
        gets.filter(|(_, seen)| **seen == Seen::Nothing).map(|(target, _)| target.kind).collect()
    }

    pub(crate) fn will_list(&mut self, run: &RunId, list: List) {
        let (Some(running), list) = (self.running(run), Arc::new(list)) else { return };
        running.lists.push(list.clone());
        list.terms.iter().for_each(|&term| self.listers.insert(&(list.watch, term), &run.key));
    }

    /// For a write on condition of the version `from`, or without that, a creation.
    pub(crate) fn wrote(
        &mut self,
        run: &RunId,
        target: Target,
        stored: &Version,
        from: Option<&ResourceVersion>,
    ) {
        let Some(running) = self.running(run) else { return };
        if let Some(seen) = running.gets.get_mut(&target) {
            seen.advance(stored, from);
        }
        // If it changed nothing, the version is the last writer's.
        if from != Some(&stored.number) && !stored.number.is_empty() {
            running.writes.push((target, stored.number.clone()));
        }
    }

    /// Where the readers of this version of `target` share the whole object.
    pub(crate) fn body(&mut self, target: &Target, version: Version) -> Body {
        match self.bodies.get(target) {
            Some((held, body)) if held.includes(&version) => body.clone(),
            _ if !self.readers.contains(target) => Body::default(),
            _ => {
                let body = Body::default();
                self.bodies.insert(target.clone(), (version, body.clone()));
                body
            }
        }
    }

    /// Also returns how many reconciles of the key have now failed in a row.
    pub(crate) fn end(&mut self, run: &RunId, is_good: bool) -> (Outcome, u32) {
        let (key, mut outcome) = (&run.key, Outcome::default());
        let Some(record) = self.records.get_mut(key) else { return (outcome, 0) };
        let terms = Vec::from_iter(terms_of(record));
        let Some(running) = record.run.take_if(|it| it.id == run.serial) else {
            return (outcome, 0);
        };
        let mut dropped = Vec::from_iter(record.gets.iter().map(|kept| kept.read.0.clone()));
        let (verdicts, missed) = record.settle(*running, is_good);
        outcome.missed = missed;
        verdicts.into_iter().for_each(|verdict| outcome.add(key, verdict));
        outcome.wake.truncate(1);

        terms.iter().for_each(|term| self.listers.remove(term, key));
        terms_of(record).for_each(|term| self.listers.insert(&term, key));
        dropped.retain(|target| record.seen(target).is_none());
        let failures = record.failures;
        dropped.iter().for_each(|target| self.stop_reading(target, key));
        (outcome, failures)
    }

    /// For a key whose object is gone. A reconcile of it that is still running records no more.
    pub(crate) fn forget(&mut self, key: &ObjectKey) {
        let Some(record) = self.records.remove(key) else { return };
        let running = record.run.iter().flat_map(|run| run.gets.keys());
        for target in record.gets.iter().map(|kept| &kept.read.0).chain(running) {
            self.stop_reading(target, key);
        }
        terms_of(&record).for_each(|term| self.listers.remove(&term, key));
        record.uid.inspect(|uid| _ = self.owners.remove(uid));
        shrink(&mut self.owners);
    }

    pub(crate) fn clear(&mut self) {
        *self = Self { runs: self.runs, ..Self::default() };
    }

    fn stop_reading(&mut self, target: &Target, key: &ObjectKey) {
        self.readers.remove(target, key);
        if !self.bodies.is_empty() && !self.readers.contains(target) {
            self.bodies.remove(target);
            shrink(&mut self.bodies);
        }
    }
}

/// What a watch reports.
impl Tracker {
    pub(crate) fn owner(&self, uid: &str) -> Option<ObjectKey> {
        self.owners.get(&uid_hash(uid)).cloned()
    }

    /// `owners` hear of it whether or not they have read it.
    pub(crate) fn announce(
        &mut self,
        target: &Target,
        news: &News,
        owners: &[ObjectKey],
    ) -> Outcome {
        let mut outcome = Outcome::default();
        let readers = self.readers.of(target).filter(|reader| !owners.contains(reader));
        for (key, is_own) in readers.map(|it| (it, false)).chain(owners.iter().map(|it| (it, true)))
        {
            let record = self.records.get_mut(key);
            outcome.add(key, record.map_or(Verdict::Wake, |it| it.hear(target, news, is_own)));
        }
        outcome.wake.iter().for_each(|key| self.stop_reading(target, key));
        let is_outdated = |(held, _): &(Version, _)| !Seen::Read(held.clone()).includes(news);
        if self.bodies.get(target).is_some_and(is_outdated) {
            self.bodies.remove(target);
        }
        outcome
    }

    /// The lists that an object with these terms may concern.
    pub(crate) fn lists_under(&self, watch: usize, terms: &[u64]) -> Vec<(ObjectKey, Arc<List>)> {
        let mut found = Vec::new();
        for &term in terms {
            for key in self.listers.of(&(watch, term)) {
                let lists = self.records.get(key).into_iter().flat_map(Record::all_lists);
                let filed = lists.filter(|list| list.watch == watch && list.terms.contains(&term));
                found.extend(filed.map(|list| (key.clone(), list.clone())));
            }
        }
        found
    }

    /// For an event about an object that each of `lists` selects, or did before.
    pub(crate) fn announce_to_lists(
        &mut self,
        target: &Target,
        news: &News,
        lists: &[(ObjectKey, Arc<List>)],
    ) -> Outcome {
        let mut outcome = Outcome::default();
        for (key, list) in lists {
            if let Some(record) = self.records.get_mut(key) {
                outcome.add(key, record.hit(list, target, news));
            }
        }
        outcome
    }

    /// All objects of a kind that anything depends on.
    pub(crate) fn targets(&self, kind: usize) -> Vec<ObjectKey> {
        let others = self.readers.reads().filter(|target| target.kind == kind).map(|it| &it.key);
        others.chain(self.records.keys().take_while(|_| kind == PRIMARY)).cloned().collect()
    }

    /// Those of [`targets`](Self::targets) that are in one namespace, or have none.
    pub(crate) fn targets_in(&self, kind: usize, namespace: Option<&str>) -> Vec<ObjectKey> {
        let group = group_of(kind, namespace);
        let others = self.readers.reads_in(group).filter(|it| it.kind == kind).map(|it| &it.key);
        let all = others.chain(self.records.keys_in(group).take_while(|_| kind == PRIMARY));
        all.filter(|key| key.namespace() == namespace).cloned().collect()
    }

    /// All terms that the lists of a watch are filed under.
    pub(crate) fn terms(&self, watch: usize) -> Vec<u64> {
        self.listers.reads_in(watch as u64).map(|(_, term)| *term).collect()
    }

    /// The keys that are not known to have seen `stored`, which a store holds after a gap.
    pub(crate) fn outdated(&self, target: &Target, stored: Option<&Version>) -> Vec<ObjectKey> {
        let is_outdated = |key: &&ObjectKey| {
            self.records.get(key).is_some_and(|record| {
                record.run.is_some() || record.seen(target).is_some_and(|it| !it.equals(stored))
            })
        };
        let own = (target.kind == PRIMARY).then_some(&target.key);
        self.readers.of(target).chain(own).filter(is_outdated).cloned().collect()
    }
}

fn is_own(target: &Target, key: &ObjectKey) -> bool {
    target.kind == PRIMARY && target.key == *key
}

fn terms_of(record: &Record) -> impl Iterator<Item = (usize, u64)> {
    record.all_lists().flat_map(|list| list.terms.iter().map(|&term| (list.watch, term)))
}

pub(crate) fn shrink<K: Eq + Hash, V>(map: &mut HashMap<K, V>) {
    if map.capacity() > 64 && map.len() < map.capacity() / 8 {
        map.shrink_to(map.len() * 2);
    }
}

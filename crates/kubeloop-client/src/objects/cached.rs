//! When an informer's copy of one object can be trusted. An `Err` says why to ask the server.

use std::{borrow::Cow, sync::Arc};

use kubeloop_core::{Object, ObjectKey, ResourceVersion, Summary};
use kubeloop_informer::{Informer, State, Status, WatchHandle};
use kubeloop_store::{Access, Entry, Store};
use tokio::{
    task::coop::consume_budget,
    time::{Instant, timeout_at},
};

use super::{
    Objects,
    behind::{Lead, are_disjoint},
    cached_list::OBJECTS_PER_REQUEST,
};
use crate::{
    fallback::Reason,
    ledger::{Expectation, Progress, Span, is_older},
};

impl<T: Object> Objects<T> {
    /// The object as the server has it.
    pub(super) async fn cached_get(
        &self,
        informer: &Informer<T>,
        key: &ObjectKey,
    ) -> Result<Option<Arc<T>>, Reason> {
        let all = informer.watches();
        let watch = all.iter().find(|watch| watch.covers(key)).ok_or(Reason::Namespace)?;
        if watch.is_transformed() {
            return Err(Reason::Transform);
        }
        // Before and after, as the object may recover or break in between.
        let check = |status: &Status| match status.state() {
            State::Absent => Err(Reason::Unsynced),
            _ if status.undecodable().contains_key(key) => Err(Reason::Undecodable),
            _ => Ok(()),
        };
        watch.with_status(check)?;
        let found = self.current(informer, watch, key).await?;
        watch.with_status(check)?;
        match found {
            None if !watch.is_within_slots(key) => Err(Reason::Shard),
            None if !watch.selects_all() => Err(Reason::Selector),
            found => Ok(found),
        }
    }

    /// The informer's copy, once neither this client nor another informer knows of a newer one.
    pub(super) async fn current(
        &self,
        informer: &Informer<T>,
        watch: &WatchHandle,
        key: &ObjectKey,
    ) -> Result<Option<Arc<T>>, Reason> {
        // Nothing below need wait, and a loop of reads must not hold its thread.
        consume_budget().await;
        let (shared, store) = (self.shared(), informer.store());
        let deadline = Instant::now() + shared.cache_wait;
        wait_for_sync(&store, watch, deadline).await?;
        let is_in_slots = || {
            check_slots(watch, !watch.is_beyond_slots(key), || (OBJECTS_PER_REQUEST, store.len()))
        };
        is_in_slots()?;
        let mut expected = None;
        if shared.read_your_writes {
            let reading = shared.ledger.read_from(informer);
            if !reading.wait_for_writes(Span::Key(key), deadline).await.is_empty() {
                return Err(Reason::OwnWrite);
            }
            let overflow;
            (expected, overflow) = reading.expectation(key);
            overflow.map_or(Ok(()), |overflow| has_passed(watch, &overflow))?;
        }
        if let Some(expected) = &expected {
            Box::pin(self.wait_for_write(&store, watch, key, expected, deadline)).await?;
        }

        for other in self.informers().iter().filter(|other| !other.is_of(informer)) {
            let theirs = other.watches();
            let theirs = theirs.iter().find(|it| it.covers(key));
            let Some(theirs) = theirs.filter(|it| !are_disjoint(watch, it)) else { continue };
            let object = other.summary(key);
            let is_selected = watch.fields().is_empty()
                && object.as_ref().is_some_and(|it| watch.labels().matches(it.labels()));
            let version = match object {
                Some(_) if watch.with_status(Status::is_void) => return Err(Reason::Behind),
                Some(object) => Some(object.resource_version().clone()),
                None if store.entry(key).is_none() => None,
                // It may have seen a deletion.
                None => theirs.with_status(|status| status.latest_change().cloned()),
            };
            let Some(version) = version else { continue };
            let has = |version: &ResourceVersion| {
                store
                    .entry(key)
                    .is_some_and(|it| !is_older(summary(&it).resource_version(), version))
            };
            let lead = Lead { watch: theirs, version, is_selected };
            Box::pin(self.catch_up_with(watch, lead, has, deadline)).await?;
        }

        let entry = store.entry(key);
        if watch.has_left() {
            return Err(Reason::Namespace);
        }
        is_in_slots()?;
        if expected.zip(entry.as_ref()).is_some_and(|(it, entry)| it.outdates(&summary(entry))) {
            return Err(Reason::OwnWrite);
        }
        Ok(entry.map(|entry| entry.read(Access::Point)))
    }

    /// Waits until `watch` shows the writes to `key`. An object's absence can be enough, and the
    /// watch then bring in an old version, so what is read must still be checked against them.
    pub(super) async fn wait_for_write(
        &self,
        store: &Store<ObjectKey, T>,
        watch: &WatchHandle,
        key: &ObjectKey,
        expected: &Expectation,
        deadline: Instant,
    ) -> Result<(), Reason> {
        let mut progress = Progress::Coming;
        let mut is_settled = |status: &Status| {
            let entry = store.entry(key);
            progress = expected.progress(watch, status, entry.as_ref().map(summary).as_deref());
            progress != Progress::Coming
        };
        // Counted from the write, so that a stalled watch delays one read and not each.
        let deadline = deadline.min(expected.at + self.shared().cache_wait);
        if !watch.with_status(&mut is_settled) && Instant::now() < deadline {
            _ = timeout_at(deadline, watch.wait_for(is_settled)).await;
        }
        if progress == Progress::Seen { Ok(()) } else { Err(reason_for(expected)) }
    }
}

pub(super) async fn wait_for_sync<T: Object>(
    store: &Store<ObjectKey, T>,
    watch: &WatchHandle,
    deadline: Instant,
) -> Result<(), Reason> {
    if !store.is_synced() || (watch.is_of_set() && !watch.with_status(Status::is_synced)) {
        let decided = |it: &Status| it.is_synced() || it.state() == State::Failing;
        let status = Box::pin(timeout_at(deadline, watch.wait_for(decided))).await;
        status.ok().flatten().filter(Status::is_synced).ok_or(Reason::Unsynced)?;
    }
    watch.with_status(|status| match status.state() {
        State::Absent => Ok(()),
        State::Stopped => Err(Reason::Unsynced),
        _ if status.is_void() => Err(Reason::Unsynced),
        _ => Ok(()),
    })
}

/// Goes before and after reading the store, as slots may come or go in between.
/// `costs` are those of asking the server, and of listing the kind, in objects.
pub(super) fn check_slots(
    watch: &WatchHandle,
    is_within: bool,
    costs: impl FnOnce() -> (usize, usize),
) -> Result<(), Reason> {
    match is_within {
        false => Err(Reason::Shard),
        true if watch.is_stale() => {
            let (read, list) = costs();
            watch.note_stale_read(read, list);
            Err(Reason::Handover)
        }
        true => Ok(()),
    }
}

/// For the expectation that stands for forgotten writes.
pub(super) fn has_passed(watch: &WatchHandle, overflow: &Expectation) -> Result<(), Reason> {
    let has_passed = watch.with_status(|status| overflow.is_passed_by(status));
    if has_passed { Ok(()) } else { Err(reason_for(overflow)) }
}

fn reason_for(unmet: &Expectation) -> Reason {
    if unmet.outcome_unknown() { Reason::UnknownOutcome } else { Reason::OwnWrite }
}

/// A store that the user writes has entries without summaries.
pub(super) fn summary<T: Object>(entry: &Entry<T>) -> Cow<'_, Summary> {
    entry.summary().map_or_else(|| Cow::Owned(Summary::of(&*entry.value())), Cow::Borrowed)
}

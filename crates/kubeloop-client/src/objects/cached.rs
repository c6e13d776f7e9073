//! When an informer's answer can be trusted.

use std::sync::Arc;

use kubeloop_cache::Selection;
use kubeloop_core::{Object, ObjectKey, ResourceInfo, ResourceVersion, Summary};
use kubeloop_informer::{Informer, State, Status, WatchHandle};
use kubeloop_store::Entry;
use tokio::time::{Instant, timeout_at};

use super::Objects;
use crate::ledger::{Expectations, Progress, Span, is_older};

pub(super) enum Answer<R> {
    Known(R),
    AskServer,
}

impl<T: Object> Objects<T> {
    /// The object as the server has it, if the informer can tell.
    pub(super) async fn cached_get(
        &self,
        informer: &Informer<T>,
        key: &ObjectKey,
    ) -> Answer<Option<Arc<T>>> {
        let all = informer.watches();
        let watch = all.iter().find(|watch| watch.covers(key));
        let Some(watch) = watch.filter(|watch| !watch.is_transformed()) else {
            return Answer::AskServer;
        };
        let undecodable = || watch.status().undecodable().contains_key(key);
        // Before and after, as the object may recover or break in between.
        let was_undecodable = undecodable();
        match self.current(informer, watch, key).await {
            Answer::Known(None) if !watch.selects_all() => Answer::AskServer,
            _ if was_undecodable || undecodable() => Answer::AskServer,
            _ if watch.status().state() == State::Absent => Answer::AskServer,
            answer => answer,
        }
    }

    /// The informer's copy, unless this client or another informer knows of something newer.
    pub(super) async fn current(
        &self,
        informer: &Informer<T>,
        watch: &WatchHandle,
        key: &ObjectKey,
    ) -> Answer<Option<Arc<T>>> {
        let Some(pending) = self.catch_up(informer, &[watch], Span::Key(key)).await else {
            return Answer::AskServer;
        };
        let status = watch.status();
        let entry = informer.store().entry(key);
        let stored = entry.as_ref().map(summary);
        let outdated = stored.as_ref().is_some_and(|it| pending.iter().any(|n| n.1.outdates(it)));

        let lacks = |version: &ResourceVersion| {
            status.applied_version().is_some_and(|applied| is_older(applied, version))
                && stored.as_ref().is_none_or(|it| is_older(it.resource_version(), version))
        };
        let own = informer.monitor();
        let overtaken = self.informers().iter().filter(|other| **other != own).any(|other| {
            match other.summary(key) {
                Some(theirs) => status.is_void() || lacks(theirs.resource_version()),
                // It may have seen a deletion.
                None => other.watches().iter().filter(|it| it.covers(key)).any(|other| {
                    stored.is_some() && other.status().latest_change().is_some_and(lacks)
                }),
            }
        });
        if outdated || overtaken {
            return Answer::AskServer;
        }
        Answer::Known(entry.map(|entry| entry.value()))
    }

    pub(super) async fn cached_list(
        &self,
        informer: &Informer<T>,
        resource: &ResourceInfo,
        selection: &Selection<T>,
    ) -> Answer<Vec<Arc<T>>> {
        let (all, span) = (informer.watches(), Span::Namespace(selection.conditions().namespace));
        let Some(watches) = selection.answering_watches(&all) else { return Answer::AskServer };
        let Some(pending) = self.catch_up(informer, &watches, span).await else {
            return Answer::AskServer;
        };

        let own = informer.monitor();
        let others: Vec<_> = self.informers().into_iter().filter(|other| *other != own).collect();
        let behind = |watch: &&WatchHandle| {
            let theirs = others.iter().flat_map(|other| other.watches().to_vec());
            let overlapping = theirs.filter(|other| other.namespace() == watch.namespace());
            let changes: Vec<_> = overlapping.map(|it| it.status()).collect();
            let status = watch.status();
            status.state() == State::Absent
                || status.applied_version().is_some_and(|applied| {
                    changes.iter().filter_map(Status::latest_change).any(|it| is_older(applied, it))
                })
        };
        if watches.iter().any(behind) {
            return Answer::AskServer;
        }

        let (store, is_selectable) = (informer.store(), self.is_selectable(resource, selection));
        let Some(found) = selection.select_as_served(resource, &store, is_selectable).await else {
            return Answer::AskServer;
        };
        // An object's absence can meet an expectation, and then the watch bring in an old version.
        let outdated = pending.iter().any(|(key, expected)| {
            let place = found.binary_search_by(|object| ObjectKey::of(&**object).cmp(key));
            place.is_ok_and(|place| expected.outdates(&Summary::of(&*found[place])))
        });
        if outdated { Answer::AskServer } else { Answer::Known(found) }
    }

    /// Waits until `watches` have synced and show this client's writes to `span`, or gives up.
    /// Returns the expectations that the objects then read must still be checked against.
    async fn catch_up(
        &self,
        informer: &Informer<T>,
        watches: &[&WatchHandle],
        span: Span<'_>,
    ) -> Option<Expectations> {
        let (shared, store) = (self.shared(), informer.store());
        let deadline = Instant::now() + shared.cache_wait;
        for watch in watches {
            if !store.is_synced() {
                let decided = |it: &Status| it.is_synced() || it.state() == State::Failing;
                timeout_at(deadline, watch.wait_for(decided))
                    .await
                    .ok()??
                    .is_synced()
                    .then_some(())?;
            }
            let status = watch.status();
            if status.state() == State::Stopped
                || (status.is_void() && status.state() != State::Absent)
            {
                return None;
            }
        }
        if !shared.read_your_writes {
            return Some(Expectations::new());
        }

        timeout_at(deadline, shared.ledger.wait_for_writes(informer.monitor(), span)).await.ok()?;
        let statuses: Vec<_> = watches.iter().map(|watch| watch.status()).collect();
        let place = |key: &ObjectKey| watches.iter().position(|watch| watch.covers(key));
        let (pending, overflow) = shared.ledger.expectations(self.kind.gvk(), span, |key, it| {
            let status = place(key).map(|place| &statuses[place]);
            status.is_some_and(|at| !it.is_passed_by(at) || at.undecodable().contains_key(key))
        });
        if overflow.is_some_and(|it| !statuses.iter().all(|status| it.is_passed_by(status))) {
            return None;
        }
        for (key, expected) in &pending {
            let watch = watches[place(key)?];
            let mut progress = Progress::Coming;
            let settled = watch.wait_for(|status| {
                let stored = store.entry(key).map(|it| summary(&it));
                progress = expected.progress(watch, status, stored.as_ref());
                progress != Progress::Coming
            });
            // Counted from the write, so that a stalled watch delays one read and not each.
            timeout_at(deadline.min(expected.at + shared.cache_wait), settled).await.ok()?;
            (progress == Progress::Seen).then_some(())?;
        }
        Some(pending)
    }
}

/// A store that the user writes has entries without summaries.
fn summary<T: Object>(entry: &Entry<T>) -> Summary {
    entry.summary().cloned().unwrap_or_else(|| Summary::of(&*entry.value()))
}

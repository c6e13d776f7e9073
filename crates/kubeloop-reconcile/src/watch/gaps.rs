//! The changes that come without an event: those in a gap of the watch, and undecodable versions.

use std::{
    convert::Infallible,
    future::pending,
    mem,
    sync::{Arc, Weak},
    time::Duration,
};

use foldhash::{HashMap, HashSet};
use futures::{StreamExt, stream::FuturesUnordered};
use kubeloop_core::{Object, ObjectKey};
use kubeloop_informer::{Status, Undecodable, WatchHandle};
use kubeloop_source::Kind;
use kubeloop_store::Pace;
use kubeloop_workqueue::{AddOptions, BoxError, Cause, Feed, LOW_PRIORITY, Source, async_trait};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{AnyWatch, Role, Watch, lists::selection, summary};
use crate::{
    tracker::{News, Version},
    unwatched::Unwatched,
};

/// Each test goes through all tracked lists, so gaps that come in a burst wait to share one.
const PAUSE: Duration = Duration::from_millis(100);

/// The gaps that have yet to be made good.
pub(super) struct Gaps {
    /// `None` stands for all of them.
    namespaces: Mutex<HashSet<Option<String>>>,
    reported: Notify,
    /// The keys that a reconcile has found undecodable, which may be so too briefly to be sampled.
    refused: Mutex<HashSet<ObjectKey>>,
}

impl Gaps {
    pub(super) fn new() -> Self {
        Self { namespaces: Mutex::default(), reported: Notify::new(), refused: Mutex::default() }
    }

    /// The store must be up to date.
    pub(super) fn report(&self, namespace: Option<&str>) {
        self.namespaces.lock().insert(namespace.map(Into::into));
        self.reported.notify_one();
    }
}

pub(super) struct WithGaps<T> {
    pub(super) watch: Arc<Watch<T>>,
    pub(super) source: Kind<T>,
}

#[async_trait]
impl<T: Object> Source<ObjectKey> for WithGaps<T> {
    async fn run(&self, feed: Feed<ObjectKey>) -> Result<(), BoxError> {
        tokio::select! {
            biased;
            result = self.source.run(feed.clone()) => result,
            never = self.watch.follow_gaps(&feed) => match never {},
        }
    }

    fn name(&self) -> String {
        self.source.name()
    }

    fn waits_without_limit(&self) -> bool {
        self.source.waits_without_limit()
    }
}

impl<T: Object> Watch<T> {
    /// Why the latest version of a primary object is not stored. The key is woken when that ends.
    pub(crate) fn undecodable(&self, watch: &WatchHandle, key: &ObjectKey) -> Option<Undecodable> {
        // Under the status's lock, so that whoever hears of the repair finds the key.
        watch.with_status(|status| {
            let problem = status.undecodable().get(key)?;
            self.gaps.refused.lock().insert(key.clone());
            Some(problem.clone())
        })
    }

    async fn follow_gaps(&self, feed: &Feed<ObjectKey>) -> Infallible {
        let mut undecodable = HashMap::default();
        loop {
            // A new informer begins with a gap, so this is never left waiting for an old one.
            let watches = self.informer().map(|it| it.watches()).unwrap_or_default();
            let statuses = Vec::from_iter(watches.iter().map(WatchHandle::status));
            self.announce_undecodable(&statuses, &mut undecodable, feed).await;
            tokio::select! {
                biased;
                () = self.gaps.reported.notified() => {
                    let namespaces = mem::take(&mut *self.gaps.namespaces.lock());
                    self.wake_outdated(&namespaces, feed).await;
                }
                () = undecodable_changed(&watches, &statuses) => {}
            }
        }
    }

    /// An object that came and went in the gap has no event, though a reconcile may have seen or made it.
    async fn wake_outdated(&self, namespaces: &HashSet<Option<String>>, feed: &Feed<ObjectKey>) {
        let is_everywhere = namespaces.contains(&None);
        let concerns = |namespace: Option<&str>| {
            is_everywhere || namespace.is_none() || namespaces.contains(&namespace.map(Into::into))
        };
        let options = AddOptions::new().priority(LOW_PRIORITY).unless_retrying();
        let caused =
            feed.because(|| Cause { event: "was listed again", object: None, version: None });
        let feed = caused.as_ref().unwrap_or(feed);
        let (tracker, store) = (&self.hub.tracker, self.informer().map(|it| it.store()));
        let mut pace = Pace::default();
        let mut keys = Vec::new();
        if is_everywhere {
            keys = tracker.lock().targets(self.kind);
        } else {
            for namespace in namespaces.iter().map(Option::as_deref).chain([None]) {
                pace.light_step().await;
                keys.extend(tracker.lock().targets_in(self.kind, namespace));
            }
        }
        let terms = tracker.lock().terms(self.id);
        for key in &keys {
            pace.light_step().await;
            let entry = store.as_ref().and_then(|store| store.entry(key));
            // Whoever found nothing there has no event, and must now ask the server.
            let has_left = key.namespace().is_some_and(|it| namespaces.contains(&Some(it.into())))
                && matches!(self.sees(key, None), Err(Unwatched::Namespace));
            if has_left {
                let outcome = tracker.lock().announce(&self.target(key), &News::Changed, &[]);
                self.hub.keys_to_wake(outcome).into_iter().for_each(|key| feed.add(key));
            } else if entry.is_some() || !self.leaves_to_others(key) {
                let stored = entry.map(|entry| Version::of(&summary(&entry)));
                let outdated = tracker.lock().outdated(&self.target(key), stored.as_ref());
                outdated.into_iter().for_each(|key| feed.add_with(key, options.clone()));
            }
        }
        for term in &terms {
            let lists = tracker.lock().lists_under(self.id, &[*term]);
            for (key, list) in lists {
                pace.light_step().await;
                if concerns(selection::<T>(&list).conditions().namespace) {
                    feed.add_with(key, options.clone());
                }
            }
        }
        if !keys.is_empty() || !terms.is_empty() {
            tokio::time::sleep(PAUSE).await;
        }
    }

    /// Whether its lack of an object says nothing, and another watch knows.
    fn leaves_to_others(&self, key: &ObjectKey) -> bool {
        let mut all = self.hub.watches.get().into_iter().flatten().filter_map(Weak::upgrade);
        self.sees(key, None).is_err()
            && all.any(|other| other.kind() == self.kind && other.sees(key, None).is_ok())
    }

    /// `known` are the versions that were undecodable last time.
    async fn announce_undecodable(
        &self,
        statuses: &[Status],
        known: &mut HashMap<ObjectKey, Version>,
        feed: &Feed<ObjectKey>,
    ) {
        let all = statuses.iter().flat_map(Status::undecodable);
        let now = HashMap::from_iter(all.map(|(key, it)| (key.clone(), Version::of(it.summary()))));
        let before = mem::replace(known, now);
        let mut changed =
            HashSet::from_iter(self.gaps.refused.lock().extract_if(|key| !known.contains_key(key)));
        let all = before.keys().chain(known.keys());
        changed.extend(all.filter(|key| before.get(key) != known.get(key)).cloned());

        let store = self.informer().map(|it| it.store());
        let is_primary = matches!(self.role, Role::Primary(_));
        let mut pace = Pace::default();
        for key in &changed {
            pace.light_step().await;
            let version = known.get(key);
            let is_stored = store.as_ref().is_some_and(|store| store.entry(key).is_some());
            let (event, has_event) = match (version, is_stored) {
                (Some(_), _) => ("does not fit its type", false),
                (None, true) => ("fits its type again", true),
                (None, false) => ("deleted", false),
            };
            if is_primary && version.is_none() && !is_stored {
                self.hub.forget(key);
                self.hub.deletions.forget(key);
            }
            let mut keys = Vec::new();
            if !has_event {
                let target = self.target(key);
                let outcome = self.hub.tracker.lock().announce(&target, &News::Changed, &[]);
                keys = self.hub.keys_to_wake(outcome);
            }
            // Even if it has an event: a predicate may reject that, or the refusal has seen its version.
            keys.extend(is_primary.then(|| key.clone()));
            let caused = feed.because(|| {
                let version = version.map(|it| it.number.to_string());
                Cause { event, object: Some(key.to_string()), version }
            });
            let feed = caused.as_ref().unwrap_or(feed);
            keys.into_iter().for_each(|key| feed.add(key));
        }
    }
}

async fn undecodable_changed(watches: &[WatchHandle], statuses: &[Status]) {
    let mut changes = FuturesUnordered::new();
    for (watch, before) in watches.iter().zip(statuses) {
        // While `before` shares the map, any change to it is made to a copy.
        changes.push(watch.wait_for(|now| !std::ptr::eq(now.undecodable(), before.undecodable())));
    }
    while let Some(status) = changes.next().await {
        if status.is_some() {
            return;
        }
    }
    pending().await
}

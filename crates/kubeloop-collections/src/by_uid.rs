use std::{
    any::Any,
    collections::{BTreeMap, HashMap},
    fmt, mem,
    sync::Arc,
    time::Duration,
};

use futures::future::OptionFuture;
use kube_core::Resource;
use kubeloop_core::Summary;
use kubeloop_store::{
    Batch, Changes, Ended, Entry, EntryChange, Pace, Store, Subscription, Writer,
};
use tokio::time::{Instant, sleep_until};

use crate::{
    Key, Value,
    absences::{Absences, Departure, Departures, Leaving},
};

const EVICTIONS_METRIC: &str = "kubeloop_deleted_objects_evicted_total";

type Uid = Arc<str>;

/// A view of a store by UID, in which a deleted object stays for a grace period. It is for node
/// agents, whose log lines and flows outlive their Pods.
///
/// - An object is there without a break from its add until the grace period after its deletion, with
///   the last state that the source announced. The view announces the delete only then.
/// - An object that takes over a name has another UID, so both are there.
/// - One that comes back with its UID, as when it matches a selector again, is no longer deleted.
/// - One that leaves the source's scope stays as long, and is then removed as out of scope.
/// - It shares the source's entries, and decodes none of an informer's.
///
/// ```
/// # use std::time::Duration;
/// # use kube_core::DynamicObject as Pod;
/// # use kubeloop_collections::ByUid;
/// # fn example(pods: kubeloop_store::Store<kubeloop_core::ObjectKey, Pod>) {
/// let recent = ByUid::new(&pods).grace_period(Duration::from_secs(300)).start();
/// let pod = recent.get("6f1c0a52-8d3e-4b7a-9c14-0e5f2a7b9d63");
/// # }
/// ```
#[must_use = "finish with `start`"]
pub struct ByUid<K, T> {
    source: Store<K, T>,
    grace_period: Duration,
    max_deleted: usize,
}

impl<K: Key, T: Resource + Value> ByUid<K, T> {
    /// A view of `source`. Objects without a UID are left out, with a warning.
    pub fn new(source: &Store<K, T>) -> Self {
        Self { source: source.clone(), grace_period: Duration::from_secs(60), max_deleted: 10_000 }
    }

    /// How long a deleted object stays, from when the view hears of that; a minute by default.
    pub fn grace_period(self, grace_period: Duration) -> Self {
        Self { grace_period, ..self }
    }

    /// How many deleted objects it keeps; 10,000 by default. Past that, those that were deleted first
    /// go early, which is logged and counted.
    pub fn max_deleted(self, max_deleted: usize) -> Self {
        Self { max_deleted, ..self }
    }

    /// Starts the view. It syncs and ends when its source does, and stops with its last handle.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn start(self) -> Store<Arc<str>, T> {
        let (writer, store) = Store::new(&format!("{} by UID", self.source.name()));
        // Now, so that an object that is deleted before the task first runs is kept too.
        let first = self.source.subscribe();
        let (departures, absences) = (Departures::new(&self.source), Absences::new());
        absences.show_in(&writer, store.name());
        tokio::spawn(async move {
            let state = State::default();
            let mut view = View { settings: &self, writer: &writer, departures, absences, state };
            let reason = tokio::select! {
                biased;
                () = writer.unused() => Ended::Stopped,
                reason = view.follow(first) => reason,
            };
            drop(self);
            writer.end(reason);
        });
        store
    }
}

struct View<'a, K, T> {
    settings: &'a ByUid<K, T>,
    writer: &'a Writer<Uid, T>,
    departures: Departures<K, T>,
    absences: Absences<Uid>,
    state: State,
}

/// Between two batches, each UID of the view is either live or deleted.
#[derive(Default)]
struct State {
    /// Under how many keys the source has each.
    live: HashMap<Uid, usize>,
    /// In order of deletion, each with the end of its grace period unless that is out of reach.
    deleted: BTreeMap<u64, (Uid, Option<Instant>)>,
    /// The place of each in `deleted`.
    places: HashMap<Uid, u64>,
    next_place: u64,
    /// Those in `deleted` that have only left the source's scope.
    leaving: Leaving<Uid>,
    /// Whether early removals have been logged since there were last no deleted objects.
    has_warned_of_limit: bool,
    has_warned_of_uid: bool,
    pace: Pace,
}

impl<K: Key, T: Resource + Value> View<'_, K, T> {
    async fn follow(&mut self, mut subscription: Subscription<K, T>) -> Ended {
        // A rate misses the first increase of a series that did not exist before it.
        count_evictions(self.settings.source.name(), 0);
        // What was live when a backlog was discarded.
        let mut unconfirmed = HashMap::new();
        loop {
            let due = self.state.deleted.first_key_value().and_then(|(_, (_, until))| *until);
            let batch = tokio::select! {
                biased;
                batch = self.state.pace.wait(subscription.next_batch()) => Some(batch),
                Some(()) = OptionFuture::from(due.map(sleep_until)) => None,
            };
            let (mut changes, mut is_synced) = (Changes::new(), false);
            match batch {
                Some(Ok(batch)) => {
                    is_synced = batch.is_synced();
                    self.take(batch, &mut changes).await;
                    for uid in mem::take(&mut unconfirmed).into_keys() {
                        self.state.pace.light_step().await;
                        let departure = self.lost_departure(&uid);
                        self.delete_unless_live(uid, departure);
                    }
                }
                Some(Err(reason @ Ended::Lagged { .. })) => {
                    let store = self.settings.source.name();
                    tracing::warn!(store, %reason, "objects that came and went meanwhile are not kept");
                    unconfirmed.extend(self.state.live.drain());
                    subscription = self.settings.source.subscribe();
                    continue;
                }
                Some(Err(reason)) => return reason,
                None => {}
            }
            self.expire(&mut changes).await;
            self.writer.prepare(&mut changes, &mut self.state.pace).await;
            self.writer.apply(changes);
            if is_synced {
                self.writer.mark_synced();
            }
        }
    }

    async fn take(&mut self, mut batch: Batch<K, T>, changes: &mut Changes<Uid, T>) {
        while let Some(change) = batch.next_undecoded() {
            let EntryChange { key, old, new, superseded, out_of_scope, .. } = change;
            self.state.pace.light_step().await;
            if let Some((uid, new)) = new.and_then(|new| Some((self.uid(&new)?, new))) {
                *self.state.live.entry(uid.clone()).or_default() += 1;
                if let Some(place) = self.state.places.remove(&uid) {
                    self.state.deleted.remove(&place);
                    self.state.leaving.take(&uid);
                }
                self.absences.insert(changes, uid, new);
            }
            let Some((uid, old)) = old.and_then(|old| Some((self.uid(&old)?, old))) else {
                continue;
            };
            match self.state.live.get_mut(&uid) {
                Some(count @ 2..) => *count -= 1,
                _ => {
                    self.state.live.remove(&uid);
                    if superseded.is_some() {
                        changes.insert(uid.clone(), old);
                    }
                    self.delete_unless_live(uid, out_of_scope.then(|| self.departures.of(&key)));
                }
            }
        }
    }

    /// After a discarded backlog, an object's key is known only from its summary.
    fn lost_departure(&self, uid: &Uid) -> Option<Departure> {
        let entry = self.writer.entry(uid)?;
        let key = (entry.summary::<Summary>()?.key() as &dyn Any).downcast_ref()?;
        self.settings.source.is_out_of_scope(key).then(|| self.departures.of(key))
    }

    fn delete_unless_live(&mut self, uid: Uid, departure: Option<Departure>) {
        let State { live, deleted, places, next_place, leaving, .. } = &mut self.state;
        if !live.contains_key(&uid) && !places.contains_key(&uid) {
            if let Some(departure) = departure {
                leaving.note(uid.clone(), departure);
            }
            places.insert(uid.clone(), *next_place);
            deleted
                .insert(*next_place, (uid, Instant::now().checked_add(self.settings.grace_period)));
            *next_place += 1;
        }
    }

    async fn expire(&mut self, changes: &mut Changes<Uid, T>) {
        let (state, max_deleted) = (&mut self.state, self.settings.max_deleted);
        let (now, mut evicted) = (Instant::now(), 0);
        while let Some(first) = state.deleted.first_entry() {
            let is_due = first.get().1.is_some_and(|until| until <= now);
            if !is_due && state.places.len() <= max_deleted {
                break;
            }
            evicted += u64::from(!is_due);
            let (uid, _) = first.remove();
            state.places.remove(&uid);
            let departure = state.leaving.take(&uid);
            self.absences.remove(changes, uid, departure);
            state.pace.light_step().await;
        }
        if evicted > 0 {
            let store = self.settings.source.name();
            count_evictions(store, evicted);
            if !mem::replace(&mut state.has_warned_of_limit, true) {
                tracing::warn!(
                    store,
                    max_deleted,
                    "forgetting deleted objects early; raise `max_deleted`"
                );
            }
        } else if state.deleted.is_empty() {
            state.has_warned_of_limit = false;
        }
    }

    fn uid(&mut self, entry: &Entry<T>) -> Option<Uid> {
        let uid = match entry.summary::<Summary>() {
            Some(summary) => Some(Uid::from(summary.uid())),
            None => entry.value().meta().uid.as_deref().map(Uid::from),
        };
        let uid = uid.filter(|uid| !uid.is_empty());
        if uid.is_none() && !mem::replace(&mut self.state.has_warned_of_uid, true) {
            tracing::warn!(
                store = self.settings.source.name(),
                "leaving out objects without a UID"
            );
        }
        uid
    }
}

fn count_evictions(store: &str, evicted: u64) {
    metrics::describe_counter!(EVICTIONS_METRIC, "Deleted objects that were forgotten early");
    metrics::counter!(EVICTIONS_METRIC, "store" => store.to_owned()).increment(evicted);
}

impl<K, T> fmt::Debug for ByUid<K, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut debug = f.debug_struct("ByUid");
        debug.field("source", &self.source).field("grace_period", &self.grace_period);
        debug.field("max_deleted", &self.max_deleted).finish()
    }
}

#[cfg(test)]
mod tests;

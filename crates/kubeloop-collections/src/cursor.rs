use std::{
    mem, ptr,
    sync::Arc,
    task::{Context, Poll, Waker},
};

use foldhash::HashSet;
use kubeloop_store::{Batch, Ended, Entry, Store, SubscribeOptions, Subscription};

use crate::{
    Key, Value,
    absences::{Departure, Departures},
    graph::{Port, Scope},
    registry::AnyStore,
    task::Arrivals,
};

/// How a collection reads stores.
#[derive(Clone, Debug)]
pub(crate) struct Intake {
    pub(crate) options: SubscribeOptions,
    pub(crate) graph: Option<Arc<Scope>>,
}

/// A store's changes, read a round at a time. It starts over if it falls too far behind.
pub(crate) struct Cursor<K, V> {
    store: Store<K, V>,
    departures: Departures<K, V>,
    line: Line<K, V>,
    options: SubscribeOptions,
    /// What is left of this round's changes.
    batch: Option<Batch<K, V>>,
    synced: bool,
    /// Changes were lost, and the batch that follows the loss has not come yet.
    lost: bool,
    ended: Option<Ended>,
}

enum Line<K, V> {
    Own(Subscription<K, V>),
    Graph(Port<K, V>),
}

/// A key, and its new entry unless it is deleted.
pub(crate) type Update<K, V> = (K, Option<Entry<V>>);

/// An [`Update`], and the departure if it is a removal and no deletion.
pub(crate) type Change<K, V> = (K, Option<Entry<V>>, Option<Departure>);

/// A change, with the entry that it replaces.
pub(crate) struct Difference<K, V> {
    pub(crate) key: K,
    pub(crate) old: Option<Entry<V>>,
    pub(crate) new: Option<Entry<V>>,
    /// It is a removal as out of scope.
    pub(crate) has_left: bool,
}

/// How a batch relates to those before it.
#[derive(PartialEq)]
pub(crate) enum Continuity {
    Unbroken,
    /// Changes were lost. If the cursor replays, this batch has everything that the store holds.
    Restarted,
}

impl<K: Key, V: Value> Cursor<K, V> {
    pub(crate) fn new(store: &Store<K, V>, intake: &Intake) -> Self {
        let (store, options) = (store.clone(), intake.options.clone());
        let line = match &intake.graph {
            None => Line::Own(store.subscribe_with(options.clone())),
            Some(scope) => Line::Graph(Port::new(scope, &store, options.clone())),
        };
        let departures = Departures::new(&store);
        Self {
            store,
            departures,
            line,
            options,
            batch: None,
            synced: false,
            lost: false,
            ended: None,
        }
    }

    pub(crate) fn store(&self) -> &Store<K, V> {
        &self.store
    }

    pub(crate) fn any_store(&self) -> Box<dyn AnyStore> {
        Box::new(self.store().clone())
    }

    /// Whether the batches taken so far reach the store's first complete state.
    pub(crate) fn is_synced(&self) -> bool {
        self.synced
    }

    pub(crate) fn departures(&self) -> &Departures<K, V> {
        &self.departures
    }

    /// How many of the store's [departures](Store::departures) the batches taken so far reach. Only
    /// a cursor outside a graph can say.
    pub(crate) fn departures_taken(&self) -> u64 {
        match &self.line {
            Line::Own(subscription) => subscription.departures_taken(),
            Line::Graph(_) => 0,
        }
    }

    /// How many of this round's changes are left, not counting the replay of a graph's member.
    pub(crate) fn left(&self) -> usize {
        let unpublished = if let Line::Graph(port) = &self.line { port.unpublished() } else { 0 };
        self.batch.as_ref().map_or(unpublished, Batch::len)
    }

    /// Whether changes were lost, and the batch that makes up for them has yet to be taken.
    pub(crate) fn is_lost(&self) -> bool {
        self.lost
    }

    /// Whether it is in a graph, and what it has given stops short of this round.
    pub(crate) fn is_behind(&self) -> bool {
        matches!(&self.line, Line::Graph(port) if port.is_behind())
    }

    /// Whether it follows a collection of its own graph, and so gets changes before they are published.
    pub(crate) fn is_within_graph(&self) -> bool {
        matches!(&self.line, Line::Graph(port) if port.is_member())
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.ended.is_some()
    }

    pub(crate) fn end_reason(&self) -> Option<&Ended> {
        self.ended.as_ref()
    }

    /// Lets a new cursor into its graph's current round, if no source has changed since that began.
    pub(crate) fn join_late(&mut self) {
        if let Line::Graph(port) = &mut self.line {
            port.join_late();
        }
    }

    /// For a cursor that is made after its collection has taken, and has its replay still to come.
    pub(crate) fn start_amid_round(&mut self) {
        match &self.line {
            Line::Own(_) => self.lost = true,
            // It is then behind, or has the store's contents at hand.
            Line::Graph(_) => {
                self.join_late();
                self.take(&mut Context::from_waker(Waker::noop()), &mut Arrivals::default());
            }
        }
    }

    /// Whether the next take will bring all of a synced store, or the news that it has synced. A
    /// graph's cursor is behind instead.
    pub(crate) fn awaits_synced_state(&self) -> bool {
        (self.lost || !self.synced) && matches!(self.line, Line::Own(_)) && self.store.is_synced()
    }

    pub(crate) fn take(&mut self, cx: &mut Context<'_>, arrivals: &mut Arrivals) -> Continuity {
        let mut continuity = None;
        while continuity.is_none() && self.ended.is_none() {
            let taken = match &mut self.line {
                Line::Own(subscription) => ready(subscription.poll_batch(cx)),
                Line::Graph(port) => {
                    let taken = port.take();
                    self.synced |= port.is_synced_member();
                    taken
                }
            };
            let Some(taken) = taken else { break };
            continuity = self.accept(taken, arrivals);
        }
        self.report_end(arrivals);
        continuity.unwrap_or(Continuity::Unbroken)
    }

    /// Takes from all of `cursors` at one instant, except for any that is left [lost](Self::is_lost).
    pub(crate) fn take_all<'a>(
        cursors: impl IntoIterator<Item = &'a mut Self>,
        cx: &mut Context<'_>,
        arrivals: &mut Arrivals,
    ) -> Vec<Continuity> {
        let mut cursors = cursors.into_iter().peekable();
        if let Some(Self { line: Line::Graph(_), .. }) = cursors.peek() {
            return cursors.map(|cursor| cursor.take(cx, arrivals)).collect();
        }
        let mut cursors = Vec::from_iter(cursors);
        let subscriptions = cursors.iter_mut().filter_map(|cursor| match cursor {
            Self { line: Line::Own(subscription), ended: None, .. } => Some(subscription),
            _ => None,
        });
        let mut taken = Subscription::poll_batches(subscriptions, cx).into_iter();
        let accept = |cursor: &mut Self| {
            let taken = cursor.ended.is_none().then(|| ready(taken.next()?)).flatten();
            let continuity = taken.and_then(|taken| {
                // Also after a loss, so that another round follows to poll the new subscription.
                arrivals.changes = true;
                cursor.accept(taken, arrivals)
            });
            cursor.report_end(arrivals);
            continuity.unwrap_or(Continuity::Unbroken)
        };
        cursors.into_iter().map(accept).collect()
    }

    fn report_end(&self, arrivals: &mut Arrivals) {
        if let Some(reason) = &self.ended {
            arrivals.ended.get_or_insert_with(|| reason.clone());
        }
    }

    /// `None` if it had to subscribe again.
    fn accept(
        &mut self,
        taken: Result<Batch<K, V>, Ended>,
        arrivals: &mut Arrivals,
    ) -> Option<Continuity> {
        match taken {
            Ok(batch) => {
                self.synced = batch.is_synced();
                self.batch = Some(batch);
                arrivals.changes = true;
                if mem::take(&mut self.lost) {
                    return Some(Continuity::Restarted);
                }
            }
            // A store can itself end for this reason, and then there is nothing to go back to.
            Err(reason @ Ended::Lagged { .. })
                if !self.is_within_graph()
                    && self.store().end_reason().as_ref() != Some(&reason) =>
            {
                let (store, options) = (self.store.name(), self.options.clone());
                tracing::warn!(store, %reason, "a collection is reading its source afresh");
                match &mut self.line {
                    Line::Own(subscription) => *subscription = self.store.subscribe_with(options),
                    Line::Graph(port) => port.subscribe_again(options),
                }
                self.lost = true;
                return None;
            }
            Err(reason) => self.ended = Some(reason),
        }
        Some(Continuity::Unbroken)
    }

    /// The next of this round's changes.
    pub(crate) fn next(&mut self) -> Option<Change<K, V>> {
        match (self.batch.as_mut().and_then(Batch::next_undecoded), &mut self.line) {
            (Some(change), _) => {
                let departure = change.out_of_scope.then(|| self.departures.of(&change.key));
                Some((change.key, change.new, departure))
            }
            (None, line) => {
                self.batch = None;
                if let Line::Graph(port) = line { port.next() } else { None }
            }
        }
    }

    /// Like [`next`](Self::next), with the old entry too. Only a cursor outside a graph has those.
    pub(crate) fn next_with_old(&mut self) -> Option<Difference<K, V>> {
        let Some(change) = self.batch.as_mut()?.next_undecoded() else {
            self.batch = None;
            return None;
        };
        // What was derived came from the stored value, whatever a delete gives as the final one.
        let old = change.superseded.or(change.old);
        Some(Difference { key: change.key, old, new: change.new, has_left: change.out_of_scope })
    }

    /// Drops what is left of this round's changes.
    pub(crate) fn skip(&mut self) {
        self.batch = None;
    }

    /// After a restart, those of the `known` keys whose removal was lost, and the departure of each
    /// that is out of scope.
    pub(crate) fn vanished<'a>(
        &self,
        known: impl Iterator<Item = &'a K>,
    ) -> Vec<(K, Option<Departure>)> {
        let present: HashSet<_> =
            self.batch.iter().flat_map(Batch::entries).map(|(key, ..)| key).collect();
        let departure = |key| self.store.is_out_of_scope(key).then(|| self.departures.of(key));
        known
            .filter(|key| !present.contains(key))
            .map(|key| (key.clone(), departure(key)))
            .collect()
    }
}

fn ready<T>(poll: Poll<T>) -> Option<T> {
    if let Poll::Ready(it) = poll { Some(it) } else { None }
}

/// Whether a cursor over one will do for the other: they are one store, and end together.
pub(crate) fn is_same_view<K, V>(a: &Store<K, V>, b: &Store<K, V>) -> bool {
    let (ours, theirs) = (a.revocations(), b.revocations());
    a.id() == b.id() && (ptr::eq(ours, theirs) || (ours.is_empty() && theirs.is_empty()))
}

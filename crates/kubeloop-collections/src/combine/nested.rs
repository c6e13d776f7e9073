//! A merge whose members come from a collection.

use std::{
    collections::{BTreeMap, hash_map, hash_set},
    future::poll_fn,
    mem,
    ops::ControlFlow,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    task::{Context, Poll},
};

use foldhash::{HashMap, HashSet};
use futures::FutureExt;
use kubeloop_store::{Entry, Snapshot, Store};
use tokio::task::coop::unconstrained;

use super::Table;
use crate::{
    Key, Value,
    absences::Departure,
    cursor::{Change, Continuity, Cursor, Intake, is_same_view},
    outlet::Outlet,
    registry::{Details, Inspect, Sources},
    task::{Arrivals, Budget, MANY_ROUNDS, Node, Progress, release_spare},
};

/// Members are ranked by their key `M` in the list, whose values are of type `L`.
pub(crate) struct Nested<M, L, K, V, Out> {
    intake: Intake,
    list: Cursor<M, L>,
    pick: Pick<L, K, V>,
    members: BTreeMap<Arc<M>, Member<K, V>>,
    /// Former members, with the keys that the table still has from them, and the departure of one
    /// that has left the list's scope.
    leaving: Vec<(Arc<M>, hash_set::IntoIter<K>, Option<Departure>)>,
    table: Table<Arc<M>, K, V, Out>,
    /// How many rounds in a row have left something behind.
    put_off: usize,
    has_warned: bool,
}

type Pick<L, K, V> = Box<dyn Fn(&L) -> Store<K, V> + Send>;

struct Member<K, V> {
    cursor: Cursor<K, V>,
    /// What it holds until it has synced, which does not count yet.
    early: HashMap<K, Entry<V>>,
    /// What is left of `early` while that goes into the table.
    joining: hash_map::IntoIter<K, Entry<V>>,
    /// What is left of its store's contents, while those replace what it gave before it ended.
    last: Option<Snapshot<K, V>>,
    /// What the table has from it.
    keys: HashSet<K>,
    has_reported_end: bool,
}

impl<M: Key, L: Value, K: Key, V: Value, Out: Value> Nested<M, L, K, V, Out> {
    pub(crate) fn new(
        intake: Intake,
        list: &Store<M, L>,
        pick: Pick<L, K, V>,
        table: Table<Arc<M>, K, V, Out>,
    ) -> Self {
        let (list, members, leaving) = (Cursor::new(list, &intake), BTreeMap::new(), Vec::new());
        Self { intake, list, pick, members, leaving, table, put_off: 0, has_warned: false }
    }

    fn set_member(&mut self, rank: M, entry: &Entry<L>) {
        let Ok(store) = catch_unwind(AssertUnwindSafe(|| (self.pick)(&entry.value()))) else {
            let collection = &*self.table.name;
            tracing::error!(collection, member = ?rank, "picking a member's store panicked; it stays as it was");
            return;
        };
        if self.members.get(&rank).is_some_and(|it| is_same_view(it.cursor.store(), &store)) {
            return;
        }
        self.remove_member(&rank, None);
        let mut cursor = Cursor::new(&store, &self.intake);
        cursor.start_amid_round();
        let (early, joining, keys) = Default::default();
        let member = Member { cursor, early, joining, last: None, keys, has_reported_end: false };
        self.members.insert(Arc::new(rank), member);
    }

    fn remove_member(&mut self, rank: &M, departure: Option<Departure>) {
        if let Some((rank, member)) = self.members.remove_entry(rank) {
            self.leaving.push((rank, member.keys.into_iter(), departure));
        }
    }
}

impl<K: Key, V: Value> Member<K, V> {
    /// The next of this round's changes to what it counts as holding.
    fn next(&mut self, budget: &mut Budget) -> ControlFlow<(), Option<Change<K, V>>> {
        if !self.cursor.is_synced() {
            while let Some((key, entry, _)) = self.cursor.next() {
                match entry {
                    Some(entry) => self.early.insert(key, entry),
                    None => self.early.remove(&key),
                };
                budget.spend(Budget::LIGHT)?;
            }
            return ControlFlow::Continue(None);
        }
        if self.early.capacity() > 0 {
            self.joining = mem::take(&mut self.early).into_iter();
        }
        let joined = self.joining.next().or_else(|| self.last.as_mut()?.next());
        let change = joined.map(|(key, entry)| (key, Some(entry), None)).or_else(|| {
            (self.joining, self.last) = Default::default();
            self.cursor.next()
        });
        match &change {
            Some((key, Some(_), _)) if self.keys.contains(key) => {}
            Some((key, Some(_), _)) => _ = self.keys.insert(key.clone()),
            Some((key, None, _)) => _ = self.keys.remove(key),
            None => release_spare!(self.keys),
        }
        ControlFlow::Continue(change)
    }

    /// Whether it has contents that another take will bring. One that has ended never has.
    fn is_behind(&self) -> bool {
        let Self { cursor, .. } = self;
        !cursor.has_ended() && (cursor.is_behind() || cursor.awaits_synced_state())
    }
}

impl<M: Key, L: Value, K: Key, V: Value, Out: Value> Node for Nested<M, L, K, V, Out> {
    type Writers = Outlet<K, Out>;

    fn take(&mut self, cx: &mut Context<'_>, arrivals: &mut Arrivals) {
        let cursors = self.members.values_mut().map(|member| &mut member.cursor);
        let taken = Cursor::take_all(cursors, cx, arrivals);
        // The end of a member is not the end of the merge.
        arrivals.ended = None;
        for ((rank, member), continuity) in self.members.iter_mut().zip(taken) {
            if continuity == Continuity::Restarted {
                member.early.clear();
                for (key, departure) in member.cursor.vanished(member.keys.iter()) {
                    member.keys.remove(&key);
                    self.table.set(rank, (key, None, departure));
                }
            }
            // What it gave beyond its store's contents may be half of a round.
            let Member { cursor, keys, last, has_reported_end, .. } = member;
            if cursor.has_ended() && !*has_reported_end && cursor.is_within_graph() {
                self.leaving.push((rank.clone(), mem::take(keys).into_iter(), None));
                *last = cursor.is_synced().then(|| cursor.store().snapshot());
            }
        }
        // The list may have another new member every time. It waits for a round, so that this one can
        // publish. A graph takes all of its sources in every round.
        let is_starved = self.put_off > 0 && self.put_off.is_multiple_of(MANY_ROUNDS);
        if is_starved && arrivals.changes && self.intake.graph.is_none() {
            if !mem::replace(&mut self.has_warned, true) {
                tracing::warn!(
                    collection = &*self.table.name,
                    "members keep changing, so the merge publishes without the newest; a key that moves to one of those can be missing briefly"
                );
            }
            return;
        }
        // After the members and whatever tokio's budget says, so that a key which was deleted from
        // one member once another had been listed is never seen in neither.
        let take = poll_fn(|_| Poll::Ready(self.list.take(cx, arrivals)));
        if unconstrained(take).now_or_never() == Some(Continuity::Restarted) {
            for (rank, departure) in self.list.vanished(self.members.keys().map(|rank| &**rank)) {
                self.remove_member(&rank, departure);
            }
        }
    }

    fn work(&mut self, budget: &mut Budget, outlet: &Outlet<K, Out>) -> ControlFlow<(), Progress> {
        while let Some((rank, entry, departure)) = self.list.next() {
            match entry {
                Some(entry) => self.set_member(rank, &entry),
                None => self.remove_member(&rank, departure),
            }
            budget.spend(Budget::HEAVY)?;
        }
        // Before any member that has taken their rank.
        while let Some((rank, keys, departure)) = self.leaving.last_mut() {
            match keys.next() {
                Some(key) => self.table.set(rank, (key, None, departure.clone())),
                None => _ = self.leaving.pop(),
            }
            budget.spend(Budget::LIGHT)?;
        }
        for (rank, member) in &mut self.members {
            while let Some(change) = member.next(budget)? {
                self.table.set(rank, change);
                budget.spend(Budget::LIGHT)?;
            }
            if let Some(reason) = member.cursor.end_reason()
                && !mem::replace(&mut member.has_reported_end, true)
            {
                tracing::warn!(
                    collection = &*self.table.name,
                    member = ?rank,
                    %reason,
                    "a member has ended; its last values count until it is replaced or removed"
                );
            }
        }

        if self.list.is_behind() || self.members.values().any(Member::is_behind) {
            self.put_off += 1;
            return ControlFlow::Continue(Progress::Behind);
        }
        self.put_off = 0;
        let is_awaited = |it: &Member<K, V>| !it.cursor.is_synced() && !it.cursor.has_ended();
        if !self.list.is_synced()
            || (!self.table.is_synced() && self.members.values().any(is_awaited))
        {
            return ControlFlow::Continue(Progress::Waiting);
        }
        self.table.publish(outlet, budget)?;
        ControlFlow::Continue(Progress::Done)
    }
}

impl<M: Key, L: Value, K: Key, V: Value, Out: Value> Inspect for Nested<M, L, K, V, Out> {
    fn sources(&mut self) -> Sources {
        let members = self.members.values().map(|member| member.cursor.any_store());
        let inputs = [self.list.any_store()].into_iter().chain(members).collect();
        Sources { inputs, fetched: Vec::new() }
    }

    fn details(&mut self, _: bool) -> Details {
        self.table.details()
    }
}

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
use kubeloop_store::{Entry, Store};
use tokio::task::coop::unconstrained;

use super::Table;
use crate::{
    Key, Value,
    cursor::{Continuity, Cursor, Intake, Update, is_same_view},
    outlet::Outlet,
    registry::{Details, Inspect, Sources},
    task::{Arrivals, Budget, Node, Progress, release_spare},
};

/// Members are ranked by their key `M` in the list, whose values are of type `L`.
pub(crate) struct Nested<M, L, K, V, Out> {
    intake: Intake,
    list: Cursor<M, L>,
    pick: Pick<L, K, V>,
    members: BTreeMap<Arc<M>, Member<K, V>>,
    /// Former members, with the keys that the table still has from them.
    leaving: Vec<(Arc<M>, hash_set::IntoIter<K>)>,
    table: Table<Arc<M>, K, V, Out>,
}

type Pick<L, K, V> = Box<dyn Fn(&L) -> Store<K, V> + Send>;

struct Member<K, V> {
    cursor: Cursor<K, V>,
    /// What it holds until it has synced, which does not count yet.
    early: HashMap<K, Entry<V>>,
    /// What is left of `early` while that goes into the table.
    joining: hash_map::IntoIter<K, Entry<V>>,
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
        Self { intake, list, pick, members, leaving, table }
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
        self.remove_member(&rank);
        let mut cursor = Cursor::new(&store, &self.intake);
        cursor.start_amid_round();
        let (early, joining, keys) = Default::default();
        let member = Member { cursor, early, joining, keys, has_reported_end: false };
        self.members.insert(Arc::new(rank), member);
    }

    fn remove_member(&mut self, rank: &M) {
        if let Some((rank, member)) = self.members.remove_entry(rank) {
            self.leaving.push((rank, member.keys.into_iter()));
        }
    }
}

impl<K: Key, V: Value> Member<K, V> {
    /// The next of this round's changes to what it counts as holding.
    fn next(&mut self, budget: &mut Budget) -> ControlFlow<(), Option<Update<K, V>>> {
        if !self.cursor.is_synced() {
            while let Some((key, entry)) = self.cursor.next() {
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
        let joined = self.joining.next().map(|(key, entry)| (key, Some(entry)));
        let change = joined.or_else(|| {
            self.joining = hash_map::IntoIter::default();
            self.cursor.next()
        });
        match &change {
            Some((key, Some(_))) if self.keys.contains(key) => {}
            Some((key, Some(_))) => _ = self.keys.insert(key.clone()),
            Some((key, None)) => _ = self.keys.remove(key),
            None => release_spare!(self.keys),
        }
        ControlFlow::Continue(change)
    }

    /// Whether it has contents that another take will bring. One that has ended never has.
    fn is_behind(&self) -> bool {
        let Self { cursor, .. } = self;
        !cursor.has_ended() && (cursor.is_behind() || cursor.awaits_synced_replay())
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
                for key in member.cursor.vanished(member.keys.iter()) {
                    member.keys.remove(&key);
                    self.table.set(rank, key, None);
                }
            }
        }
        // After the members and whatever tokio's budget says, so that a key which was deleted from
        // one member once another had been listed is never seen in neither.
        let take = poll_fn(|_| Poll::Ready(self.list.take(cx, arrivals)));
        if unconstrained(take).now_or_never() == Some(Continuity::Restarted) {
            for rank in self.list.vanished(self.members.keys().map(|rank| &**rank)) {
                self.remove_member(&rank);
            }
        }
    }

    fn work(&mut self, budget: &mut Budget, outlet: &Outlet<K, Out>) -> ControlFlow<(), Progress> {
        while let Some((rank, entry)) = self.list.next() {
            match entry {
                Some(entry) => self.set_member(rank, &entry),
                None => self.remove_member(&rank),
            }
            budget.spend(Budget::HEAVY)?;
        }
        // Before any member that has taken their rank.
        while let Some((rank, keys)) = self.leaving.last_mut() {
            match keys.next() {
                Some(key) => self.table.set(rank, key, None),
                None => _ = self.leaving.pop(),
            }
            budget.spend(Budget::LIGHT)?;
        }
        for (rank, member) in &mut self.members {
            while let Some((key, entry)) = member.next(budget)? {
                self.table.set(rank, key, entry);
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
            return ControlFlow::Continue(Progress::Behind);
        }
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

//! Joins and merges: one output per key, from what the members hold under it.

mod nested;
mod table;

use std::{mem, ops::ControlFlow, task::Context};

pub(crate) use nested::Nested;
pub(crate) use table::Table;

use crate::{
    Key, Value,
    cursor::{Continuity, Cursor},
    outlet::Outlet,
    registry::{Details, Inspect, Sources},
    task::{Arrivals, Budget, Node, Progress},
};

/// A join or a merge whose members are fixed, and ranked by their position.
pub(crate) struct Combine<K, V, Out> {
    members: Vec<Cursor<K, V>>,
    table: Table<usize, K, V, Out>,
    started: bool,
}

impl<K, V, Out> Combine<K, V, Out> {
    pub(crate) fn new(members: Vec<Cursor<K, V>>, table: Table<usize, K, V, Out>) -> Self {
        Self { members, table, started: false }
    }
}

impl<K: Key, V: Value, Out: Value> Node for Combine<K, V, Out> {
    type Writers = Outlet<K, Out>;

    fn take(&mut self, cx: &mut Context<'_>, arrivals: &mut Arrivals) {
        // Without members nothing ever arrives, but one round is needed to sync.
        arrivals.changes |= !mem::replace(&mut self.started, true);
        // At one instant, or a key that is on its way between two members could be seen in neither.
        let taken = Cursor::take_all(&mut self.members, cx, arrivals);
        let is_catching_up = |member: &Cursor<K, V>| member.is_lost() && !member.has_ended();
        if self.table.is_synced() && self.members.iter().any(is_catching_up) {
            // This round publishes nothing, and the next hears of the end again.
            arrivals.ended = None;
        }
        for (member, continuity) in taken.into_iter().enumerate() {
            if continuity == Continuity::Restarted {
                for (key, departure) in self.members[member].vanished(self.table.keys()) {
                    self.table.set(&member, (key, None, departure));
                }
            }
        }
    }

    fn work(&mut self, budget: &mut Budget, outlet: &Outlet<K, Out>) -> ControlFlow<(), Progress> {
        for (member, cursor) in self.members.iter_mut().enumerate() {
            while let Some(change) = cursor.next() {
                self.table.set(&member, change);
                budget.spend(Budget::LIGHT)?;
            }
        }
        if self.members.iter().any(Cursor::is_behind) {
            return ControlFlow::Continue(Progress::Behind);
        }
        if self.members.iter().any(|member| member.is_lost() || !member.is_synced()) {
            return ControlFlow::Continue(Progress::Waiting);
        }
        self.table.publish(outlet, budget)?;
        ControlFlow::Continue(Progress::Done)
    }
}

impl<K: Key, V: Value, Out: Value> Inspect for Combine<K, V, Out> {
    fn sources(&mut self) -> Sources {
        Sources {
            inputs: self.members.iter().map(Cursor::any_store).collect(),
            fetched: Vec::new(),
        }
    }

    fn details(&mut self, _: bool) -> Details {
        self.table.details()
    }
}

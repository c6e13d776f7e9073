//! The task of a graph.

use std::{
    future::poll_fn,
    ops::ControlFlow,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    task::{Context, Poll},
};

use futures::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use kubeloop_store::Ended;
use tokio::{
    sync::mpsc::UnboundedReceiver,
    task::{coop::unconstrained, yield_now},
};

use super::{Member, Scope, cycle};
use crate::task::{Budget, MANY_ROUNDS, Progress};

struct Rounds {
    scope: Arc<Scope>,
    newcomers: UnboundedReceiver<Member>,
    /// In the order that they finished the last round in, which nearly always suits the next.
    members: Vec<Member>,
    stops: FuturesUnordered<BoxFuture<'static, u64>>,
    budget: Budget,
    /// It has said that it waits for a store to sync, and has not published since.
    has_warned: bool,
    /// How many rounds in a row have left a member behind, with no sync to wait for.
    put_off: usize,
}

/// Runs until the graph has no collection left.
pub(super) async fn run(scope: Arc<Scope>, newcomers: UnboundedReceiver<Member>) {
    let (members, stops, budget) = (Vec::new(), FuturesUnordered::new(), Budget::full());
    let mut rounds =
        Rounds { scope, newcomers, members, stops, budget, has_warned: false, put_off: 0 };
    // tokio's budget would make a source look idle in the middle of a cut. Ours gives way instead.
    unconstrained(async {
        while poll_fn(|cx| rounds.poll_begin(cx)).await {
            if !rounds.evaluate().await {
                rounds.explain_delay();
            }
            rounds.count_delay();
            rounds.conclude().await;
            if rounds.budget.spend(Budget::HEAVY * rounds.members.len()).is_break() {
                give_way(&mut rounds.budget).await;
            }
        }
    })
    .await;
}

impl Rounds {
    /// Waits for a reason to have a round, and cuts. Gives `false` if there will be no more.
    fn poll_begin(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        self.scope.at_work.set(true);
        loop {
            while let Poll::Ready(Some(mut member)) = self.newcomers.poll_recv(cx) {
                self.stops.extend(member.stop.take());
                self.members.push(member);
                self.scope.ask_for_round();
            }
            while let Poll::Ready(Some(id)) = self.stops.poll_next_unpin(cx) {
                self.end(id, Ended::Stopped);
            }
            if !self.members.is_empty() {
                break;
            } else if self.scope.dismiss(&self.newcomers) {
                return Poll::Ready(false);
            }
        }
        if self.scope.taps.cut(cx) || self.scope.is_round_due() {
            self.scope.begin_round();
            return Poll::Ready(true);
        }
        self.budget = Budget::full();
        self.scope.at_work.set(false);
        Poll::Pending
    }

    /// Tries each member until none gets further, and says whether all are done.
    async fn evaluate(&mut self) -> bool {
        self.members.iter_mut().for_each(|member| member.set_progress(Progress::Behind));
        // The members before this one are not behind.
        let mut settled = 0;
        loop {
            let (left, mut at) = (self.members.len() - settled, settled);
            while let Some(member) = self.members.get_mut(at) {
                match attempt(member, &mut self.budget).await {
                    Ok(Progress::Behind) => at += 1,
                    Ok(progress) => {
                        member.set_progress(progress);
                        self.members[settled..=at].rotate_right(1);
                        (settled, at) = (settled + 1, at + 1);
                    }
                    Err(reason) => self.members.remove(at).end(&self.scope, reason),
                }
            }
            if [0, left].contains(&(self.members.len() - settled)) {
                return self.members.iter().all(|member| member.progress == Progress::Done);
            }
        }
    }

    /// Ends the members of a cycle, or says which one keeps the graph from publishing.
    fn explain_delay(&mut self) {
        let graph = &*self.scope.name;
        if let Some(cycle) = cycle::find(&self.members) {
            let names = cycle.iter().chain(&cycle[..1]).map(|at| &*self.members[*at].name);
            let reason = Ended::Cycle(Vec::from_iter(names).join(" -> ").into());
            tracing::error!(graph, %reason, "collections end");
            for id in Vec::from_iter(cycle.iter().map(|at| self.members[*at].id())) {
                self.end(id, reason.clone());
            }
        } else if !self.has_warned
            && self.is_held()
            && let Some(member) = self.stalled()
        {
            tracing::warn!(
                graph,
                collection = &*member.name,
                unsynced = member.node.unsynced().join(", "),
                "the graph publishes no changes until a store that this collection now fetches from has synced"
            );
            self.has_warned = true;
        }
    }

    /// Warns if round after round finds something new to read, and so needs another.
    fn count_delay(&mut self) {
        let behind = self.members.iter().find(|it| it.progress == Progress::Behind);
        let Some(member) = behind.filter(|_| self.stalled().is_none()) else {
            self.put_off = 0;
            return;
        };
        self.put_off += 1;
        if self.put_off == MANY_ROUNDS {
            tracing::warn!(
                graph = &*self.scope.name,
                collection = &*member.name,
                "publication is put off round after round, because the stores to be read keep changing"
            );
        }
    }

    /// A synced member that waits for a store to sync, which may take any time.
    fn stalled(&self) -> Option<&Member> {
        self.members.iter().find(|it| it.is_synced && it.progress == Progress::Waiting)
    }

    /// Whether a commit would leave a published collection at an earlier round than the others.
    fn is_held(&self) -> bool {
        self.members.iter().any(|it| it.is_published && it.progress != Progress::Done)
    }

    /// Publishes the round if it can be, and otherwise keeps its changes for a later one.
    async fn conclude(&mut self) {
        let is_held = self.is_held();
        // The store that is awaited may be derived, outside the graph, from a member that has yet to
        // be published. Any other hold ends by itself.
        let is_stalled = is_held && self.stalled().is_some();
        let is_due = |member: &Member| {
            member.progress == Progress::Done && (!is_held || (is_stalled && !member.is_published))
        };
        let (mut has_changes, mut panicked) = (false, Vec::new());
        for at in 0..self.members.len() {
            let (is_due, feeds) = (is_due(&self.members[at]), &self.members[at].feeds);
            for feed in feeds {
                let step = |budget: &mut Budget| match is_due {
                    true => feed.prepare(budget),
                    false => feed.hold(budget).map_continue(|()| false),
                };
                match in_steps(&mut self.budget, step).await {
                    Some(any) => has_changes |= any,
                    None => panicked.push(feeds[0].id()),
                }
            }
        }
        if has_changes {
            let _gate = self.scope.gate.write();
            for member in self.members.iter_mut().filter(|member| is_due(member)) {
                // The outputs go before their statuses, as they do outside a graph.
                let commit = || member.feeds.iter().rev().for_each(|feed| feed.commit());
                if panicked.contains(&member.id()) {
                    continue;
                } else if catch_unwind(AssertUnwindSafe(commit)).is_err() {
                    panicked.push(member.id());
                }
                member.is_published = true;
            }
        }
        self.has_warned &= is_held;
        panicked.into_iter().for_each(|id| self.end(id, Ended::Panicked));
    }

    /// Does nothing if that member has ended already.
    fn end(&mut self, id: u64, reason: Ended) {
        if let Some(at) = self.members.iter().position(|member| member.id() == id) {
            self.members.remove(at).end(&self.scope, reason);
        }
    }
}

/// Takes `member` as far as it can go in this round, or says why it ends.
///
/// The end of a store comes a round after its last changes. By then the other sources may have moved
/// on, so a member that hears of one publishes nothing more.
async fn attempt(member: &mut Member, budget: &mut Budget) -> Result<Progress, Ended> {
    let node = &mut member.node;
    let taken = catch_unwind(AssertUnwindSafe(|| node.take()));
    if let Some(reason) = taken.map_err(|_| Ended::Panicked)? {
        tracing::info!(collection = &*member.name, %reason, "a source ended, so the collection ends");
        return Err(reason);
    }
    in_steps(budget, move |budget| node.work(budget)).await.ok_or(Ended::Panicked)
}

/// Calls `step` until it is through, giving way whenever it breaks off. `None` if it panics.
async fn in_steps<T>(
    budget: &mut Budget,
    mut step: impl FnMut(&mut Budget) -> ControlFlow<(), T>,
) -> Option<T> {
    loop {
        if let ControlFlow::Continue(it) = catch_unwind(AssertUnwindSafe(|| step(budget))).ok()? {
            return Some(it);
        }
        give_way(budget).await;
    }
}

async fn give_way(budget: &mut Budget) {
    yield_now().await;
    *budget = Budget::full();
}

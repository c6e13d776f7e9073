//! One collection, as its graph's task sees it.

use std::{
    ops::ControlFlow,
    sync::Arc,
    task::{Context, Waker},
};

use futures::{FutureExt, future::BoxFuture};
use kubeloop_store::Ended;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{AnyFeed, Scope};
use crate::{
    outlet::Writers,
    task::{Arrivals, Budget, Node, Progress, Running},
};

pub(crate) struct Member {
    pub(super) name: Arc<str>,
    pub(super) node: Box<dyn AnyNode>,
    /// One, or two with a status.
    pub(super) feeds: Vec<Arc<dyn AnyFeed>>,
    /// In this round.
    pub(super) progress: Progress,
    /// It has been [`Progress::Done`] in some round.
    pub(super) is_synced: bool,
    pub(super) is_published: bool,
    /// Gives its [`id`](Self::id) when it is to stop, or is gone. The task takes it.
    pub(super) stop: Option<BoxFuture<'static, u64>>,
    _gone: DropGuard,
}

impl Member {
    pub(crate) fn new<N: Node>(
        name: Arc<str>,
        node: Running<N>,
        writers: N::Writers,
        stop: CancellationToken,
    ) -> Self {
        let (feeds, unused, stop) = (writers.feeds(), writers.unused(), stop.child_token());
        let (id, gone) = (feeds[0].id(), stop.clone().drop_guard());
        let stop = async move {
            stop.run_until_cancelled(unused).await;
            id
        };
        Self {
            name,
            node: Box::new((node, writers)),
            feeds,
            progress: Progress::Behind,
            is_synced: false,
            is_published: false,
            stop: Some(stop.boxed()),
            _gone: gone,
        }
    }

    pub(super) fn id(&self) -> u64 {
        self.feeds[0].id()
    }

    pub(super) fn set_progress(&mut self, progress: Progress) {
        self.progress = progress;
        self.is_synced |= progress == Progress::Done;
        // To be unsynced is a state that others can go by. To be half-way from one to another is not.
        let is_behind = match progress {
            Progress::Behind => true,
            Progress::Waiting => self.is_synced,
            Progress::Done => false,
        };
        self.feeds.iter().for_each(|feed| feed.set_behind(is_behind));
    }

    pub(super) fn end(self, scope: &Scope, reason: Ended) {
        if reason == Ended::Panicked {
            tracing::error!(collection = &*self.name, "the collection ends after a panic");
        }
        self.feeds.iter().for_each(|feed| scope.remove_feed(feed.id()));
        self.node.end(reason);
        // For those that read it to hear of this.
        scope.ask_for_round();
    }
}

/// A [`Node`] of any kind, and its writers.
pub(super) trait AnyNode: Send {
    /// Takes this round's changes, and says if something that it reads has ended.
    fn take(&self) -> Option<Ended>;
    fn work(&self, budget: &mut Budget) -> ControlFlow<(), Progress>;
    /// The IDs of the stores that it reads.
    fn reads(&self) -> Vec<u64>;
    /// The names of the stores that it fetches from and that have not synced.
    fn unsynced(&self) -> Vec<String>;
    fn end(self: Box<Self>, reason: Ended);
}

impl<N: Node> AnyNode for (Running<N>, N::Writers) {
    fn take(&self) -> Option<Ended> {
        let mut arrivals = Arrivals::default();
        // The cut is what waits for changes.
        self.0.lock().take(&mut Context::from_waker(Waker::noop()), &mut arrivals);
        arrivals.ended
    }

    fn work(&self, budget: &mut Budget) -> ControlFlow<(), Progress> {
        self.0.lock().work(budget, &self.1)
    }

    fn reads(&self) -> Vec<u64> {
        let sources = self.0.lock().sources();
        sources.inputs.iter().chain(&sources.fetched).map(|store| store.id()).collect()
    }

    fn unsynced(&self) -> Vec<String> {
        let fetched = self.0.lock().sources().fetched;
        fetched.iter().filter(|it| !it.is_synced()).map(|it| it.name().to_owned()).collect()
    }

    fn end(self: Box<Self>, reason: Ended) {
        let (node, writers) = *self;
        // Whoever awaits the end may count on the subscriptions being gone.
        drop(node);
        writers.end(reason);
    }
}

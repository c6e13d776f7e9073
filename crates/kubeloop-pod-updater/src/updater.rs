use std::{fmt, future::poll_fn, iter, panic::AssertUnwindSafe, task::Poll};

use futures::FutureExt;
use kube_core::Resource;
use kubeloop_core::ObjectKey;
use kubeloop_store::{Changes, Ended, EntryChange, Store, Writer};
use tokio::task::coop::consume_budget;

use crate::{
    Scheduled,
    children::Children,
    cursor::{AnyCursor, Cursor, Parents, is_same_object},
};

/// Follows a store of Pods, and their Namespaces, their Nodes or both.
///
/// Pods and parents may be in any form: typed, dynamic, metadata-only or a slim struct.
#[must_use = "nothing happens until `start` is called"]
pub struct PodUpdater<P> {
    name: String,
    pods: Cursor<P>,
    followed: Vec<Followed<P>>,
}

/// One kind of parent.
struct Followed<P> {
    relation: Relation<P>,
    parents: Box<dyn Parents>,
    children: Children,
}

enum Relation<P> {
    Namespace,
    Node(fn(&P) -> Option<&str>),
}

impl<P: Send + Sync + 'static> PodUpdater<P> {
    /// An updater that follows no parent yet.
    pub fn new(pods: &Store<ObjectKey, P>) -> Self {
        let name = format!("{} (updated)", pods.name());
        Self { name, pods: Cursor::new(pods.subscribe()), followed: Vec::new() }
    }

    /// Announces the Pods in a Namespace when it arrives, or its labels or annotations change.
    pub fn namespaces(
        self,
        namespaces: &Store<ObjectKey, impl Resource + Send + Sync + 'static>,
    ) -> Self {
        self.follow(Relation::Namespace, Cursor::new(namespaces.subscribe()))
    }

    /// Announces the Pods on a Node when it arrives, or its labels or annotations change.
    pub fn nodes(self, nodes: &Store<ObjectKey, impl Resource + Send + Sync + 'static>) -> Self
    where
        P: Scheduled,
    {
        self.follow(Relation::Node(P::node_name), Cursor::new(nodes.subscribe()))
    }

    /// Starts the task, and returns the store to subscribe to.
    ///
    /// Pods are not held back for their parents, but the store is synced only once the Pods and the
    /// parents are. It ends, for the same reason, when one of them does, or with [`Ended::Lagged`] if
    /// the task falls too far behind, which [`Store::with_backlog_bytes`] sets for each of them.
    /// Dropping its last handle or subscription stops the task.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    #[must_use = "dropping the store stops the updater"]
    pub fn start(mut self) -> Store<ObjectKey, P> {
        let (writer, store) = Store::new(&self.name);
        if let Some(is_outside) = self.pods.store().scope() {
            let pods = self.pods.store().downgrade();
            writer.limit_scope(move |key| is_outside(key));
            writer.await_keys(move |key| {
                // The Pods' store may be a copy too.
                pods.upgrade().is_some_and(|it| it.is_out_of_scope(key) || it.entry(key).is_some())
            });
        }
        tokio::spawn(async move {
            let reason = tokio::select! {
                biased;
                () = writer.unused() => Ended::Stopped,
                outcome = AssertUnwindSafe(self.run(&writer)).catch_unwind() => {
                    outcome.unwrap_or(Ended::Panicked)
                }
            };
            if matches!(reason, Ended::Lagged { .. } | Ended::Panicked) {
                tracing::error!(store = self.name, %reason, "a Pod updater has ended");
            }
            // Whoever awaits the end may count on the subscriptions being gone.
            drop(self);
            writer.end(reason);
        });
        store
    }

    fn follow(mut self, relation: Relation<P>, parents: impl Parents + 'static) -> Self {
        let (parents, children) = (Box::new(parents), Children::default());
        self.followed.push(Followed { relation, parents, children });
        self
    }

    async fn run(&mut self, writer: &Writer<ObjectKey, P>) -> Ended {
        let mut synced = false;
        loop {
            let ended = self.take().await;
            // Parents go first: a Pod delivered after its parent's change needs no announcement.
            for Followed { parents, children, .. } in &mut self.followed {
                while let Some(pods) = parents.next_announcements(children) {
                    let mut changes = Changes::new();
                    pods.into_iter().for_each(|pod| changes.touch(pod));
                    writer.apply(changes);
                    consume_budget().await;
                }
            }
            while let Some(change) = self.pods.next() {
                writer.apply(self.deliver(change));
                consume_budget().await;
            }
            if !synced && self.cursors().all(|it| it.is_synced()) {
                synced = true;
                writer.mark_synced();
            }
            if let Some(reason) = ended {
                return reason;
            }
        }
    }

    /// Waits for any source, and takes what all of them have. Says so if one has ended.
    async fn take(&mut self) -> Option<Ended> {
        poll_fn(|cx| {
            let mut outcome = Poll::Pending;
            for cursor in self.cursors() {
                match cursor.poll_take(cx) {
                    Poll::Ready(Err(reason)) => outcome = Poll::Ready(Some(reason)),
                    Poll::Ready(Ok(())) if outcome.is_pending() => outcome = Poll::Ready(None),
                    _ => {}
                }
            }
            outcome
        })
        .await
    }

    fn cursors(&mut self) -> impl Iterator<Item = &mut (dyn AnyCursor + 'static)> {
        let parents = self.followed.iter_mut().map(|it| &mut *it.parents as &mut dyn AnyCursor);
        // The Pods are taken first, so that the parents' batches are at least as recent.
        iter::once(&mut self.pods as &mut dyn AnyCursor).chain(parents)
    }

    fn deliver(&mut self, change: EntryChange<ObjectKey, P>) -> Changes<ObjectKey, P> {
        let EntryChange { key, old, new, final_state_unknown, out_of_scope, .. } = change;
        for Followed { relation, children, .. } in &mut self.followed {
            match (relation, &old, &new) {
                (_, _, None) => children.set(&key, None),
                (Relation::Namespace, ..) => children.set(&key, key.namespace()),
                // A Pod never leaves its Node, so most updates need no decoding.
                (_, Some(old), Some(new))
                    if children.contains(&key) && is_same_object(old, new) => {}
                (Relation::Node(node_of), _, Some(new)) => {
                    children.set(&key, node_of(&new.value()))
                }
            }
        }
        let mut changes = Changes::new();
        match (old, new) {
            (_, Some(new)) => changes.insert(key, new),
            (Some(last), None) if !final_state_unknown => changes.remove_as(key, last),
            _ if out_of_scope => changes.remove_out_of_scope(key),
            _ => changes.remove_missed(key),
        }
        changes
    }
}

impl<P> fmt::Debug for PodUpdater<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PodUpdater").field("name", &self.name).finish_non_exhaustive()
    }
}

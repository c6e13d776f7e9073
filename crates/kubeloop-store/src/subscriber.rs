use std::{fmt, panic::AssertUnwindSafe, sync::Arc};

use futures::{FutureExt, StreamExt};
use kubeloop_handler::Handler;
use tokio::{sync::watch, task::JoinHandle};

use crate::{Batch, Ended, Key, Notice, Pace, Subscription, shared::Phase};

/// A handler running on its own task. Dropping this stops it.
#[must_use = "dropping a subscriber stops its handler"]
pub struct Subscriber {
    task: JoinHandle<()>,
    phase: watch::Receiver<Phase>,
    backlog: Box<dyn Fn() -> usize + Send + Sync>,
}

impl<K: Key, V: Send + Sync + 'static> Subscription<K, V> {
    /// Gives each event to `handler`, on a new task.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn spawn(self, mut handler: impl Handler<V>) -> Subscriber {
        self.drive(|mut notices, phase| async move {
            let mut pace = Pace::default();
            loop {
                pace.give_way_if_due().await;
                match pace.wait(notices.next()).await {
                    Some(Notice::Change(_, event)) => handler.handle(event),
                    Some(Notice::Synced) => phase.send_modify(|phase| phase.synced = true),
                    Some(Notice::Ended(reason)) => return reason,
                    None => return Ended::Stopped,
                }
            }
        })
    }

    /// Gives `handler` all the changes that are waiting each time, on a new task.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn spawn_batched(
        self,
        mut handler: impl FnMut(Batch<K, V>) + Send + 'static,
    ) -> Subscriber {
        self.drive(|mut batches, phase| async move {
            let mut pace = Pace::default();
            loop {
                pace.give_way_if_due().await;
                let batch = match pace.wait(batches.next_batch()).await {
                    Ok(batch) => batch,
                    Err(reason) => return reason,
                };
                let synced = batch.is_synced();
                handler(batch);
                phase.send_if_modified(|phase| {
                    std::mem::replace(&mut phase.synced, synced) != synced
                });
            }
        })
    }

    fn drive<Run>(self, run: impl FnOnce(Self, watch::Sender<Phase>) -> Run) -> Subscriber
    where
        Run: Future<Output = Ended> + Send + 'static,
    {
        let synced = self.mailbox.has_delivered_sync();
        let (progress, phase) = watch::channel(Phase { synced, ended: None });
        let store = self.store().name().to_owned();
        let mailbox = Arc::downgrade(&self.mailbox);
        let run = AssertUnwindSafe(run(self, progress.clone())).catch_unwind();
        let task = tokio::spawn(async move {
            let reason = run.await.unwrap_or(Ended::Panicked);
            if matches!(reason, Ended::Panicked | Ended::Lagged { .. }) {
                tracing::error!(store, %reason, "a subscriber gets no more events");
            }
            progress.send_modify(|phase| phase.ended = Some(reason));
        });
        let backlog = Box::new(move || mailbox.upgrade().map_or(0, |mailbox| mailbox.backlog()));
        Subscriber { task, phase, backlog }
    }
}

impl Subscriber {
    /// Whether the store has synced and the handler has finished every event up to that point.
    pub fn is_synced(&self) -> bool {
        self.phase.borrow().synced
    }

    /// Waits until [`is_synced`](Self::is_synced).
    ///
    /// # Errors
    /// If the subscriber ends first.
    pub async fn synced(&self) -> Result<(), Ended> {
        let phase = self.wait_for(|phase| phase.synced || phase.ended.is_some()).await;
        if phase.synced { Ok(()) } else { Err(phase.ended.unwrap_or(Ended::Stopped)) }
    }

    /// Waits until the handler has had its last event, and says why there are no more.
    pub async fn ended(&self) -> Ended {
        self.wait_for(|phase| phase.ended.is_some()).await.ended.unwrap_or(Ended::Stopped)
    }

    /// How many changes are waiting for the handler.
    pub fn backlog(&self) -> usize {
        (self.backlog)()
    }

    /// Stops the handler, and waits until it has returned and been dropped.
    pub async fn stop(mut self) {
        self.task.abort();
        _ = (&mut self.task).await;
    }

    async fn wait_for(&self, done: impl FnMut(&Phase) -> bool) -> Phase {
        let mut phase = self.phase.clone();
        // An error means that the runtime dropped the task; the last phase is then the answer.
        _ = phase.wait_for(done).await;
        phase.borrow().clone()
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl fmt::Debug for Subscriber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut debug = f.debug_struct("Subscriber");
        debug.field("synced", &self.is_synced()).field("backlog", &self.backlog()).finish()
    }
}

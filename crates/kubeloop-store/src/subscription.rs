use std::{
    fmt,
    future::poll_fn,
    num::NonZeroUsize,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use futures::{Stream, stream::FusedStream};
use tokio::task::coop;
use tokio_util::sync::WaitForCancellationFutureOwned;

use crate::{
    Batch, Ended, Key, Notice, Store,
    backlog::Backlog,
    mailbox::{Mailbox, Taken},
};

/// How many changes may wait for one subscriber, on top of the largest single replay, write or
/// resync that it has been sent.
pub const DEFAULT_BACKLOG_LIMIT: usize = 1_000_000;

const DEFAULT_BACKLOG_BYTES: usize = 1 << 30;

/// Settings for [`Store::subscribe_with`].
#[derive(Clone, Debug)]
#[must_use]
pub struct SubscribeOptions {
    replay: bool,
    backlog_limit: Option<usize>,
    backlog_bytes: Option<usize>,
    /// Applies only if neither limit is given.
    default_bytes: usize,
    pub(crate) keys_only: bool,
    batch_limit: NonZeroUsize,
}

impl SubscribeOptions {
    /// Whether the current contents arrive first, as initial adds. On by default.
    pub fn replay(self, replay: bool) -> Self {
        Self { replay, ..self }
    }

    /// Replaces [`DEFAULT_BACKLOG_LIMIT`].
    pub fn backlog_limit(self, backlog_limit: usize) -> Self {
        Self { backlog_limit: Some(backlog_limit), ..self }
    }

    /// How many bytes of replaced and deleted values may wait for the subscriber, on top of the most
    /// that the store itself has held. It goes by each [`Record::weight`](crate::Record::weight).
    ///
    /// The default is 1 GiB, or no limit if a [`backlog_limit`](Self::backlog_limit) is given.
    /// [`Store::with_backlog_bytes`] replaces both defaults.
    pub fn backlog_bytes(self, backlog_bytes: usize) -> Self {
        Self { backlog_bytes: Some(backlog_bytes), ..self }
    }

    /// The options for a subscriber that catches up by itself after [`Ended::Lagged`].
    // Hidden: so that sources and collections share one default.
    #[doc(hidden)]
    pub fn recovering() -> Self {
        Self { default_bytes: 32 << 20, ..Self::default() }
    }

    /// Keeps no entry for a small write, and a waiting key only once. Read with [`Batch::next_key`].
    // Hidden: only a controller's own source has no use for the values.
    #[doc(hidden)]
    pub fn keys_only(self) -> Self {
        Self { keys_only: true, ..self }
    }

    pub(crate) fn or_backlog_bytes(self, bytes: Option<usize>) -> Self {
        Self { backlog_bytes: self.backlog_bytes.or(bytes), ..self }
    }

    /// In changes, and in bytes.
    pub(crate) fn limits(&self) -> (usize, u64) {
        let default = if self.backlog_limit.is_some() { usize::MAX } else { self.default_bytes };
        let bytes = self.backlog_bytes.unwrap_or(default);
        (self.backlog_limit.unwrap_or(DEFAULT_BACKLOG_LIMIT), bytes as u64)
    }

    /// The most changes that one [`Batch`] may have; with 1, each change is a batch of its own. By
    /// default there is no limit.
    pub fn batch_limit(self, batch_limit: NonZeroUsize) -> Self {
        Self { batch_limit, ..self }
    }
}

impl Default for SubscribeOptions {
    fn default() -> Self {
        Self {
            replay: true,
            backlog_limit: None,
            backlog_bytes: None,
            default_bytes: DEFAULT_BACKLOG_BYTES,
            keys_only: false,
            batch_limit: NonZeroUsize::MAX,
        }
    }
}

/// Every change to a store from the moment of subscribing, in order. Drop it to unsubscribe.
///
/// Read it as a [`Stream`] of [`Notice`]s, which closes after [`Notice::Ended`], or a [`Batch`] at a
/// time; both are cancel-safe. Or hand it to a handler with [`spawn`](Self::spawn).
#[must_use = "dropping a subscription ends it"]
pub struct Subscription<K, V> {
    store: Store<K, V>,
    pub(crate) mailbox: Arc<Mailbox<K, V>>,
    revocations: Vec<Pin<Box<WaitForCancellationFutureOwned>>>,
    batch_limit: NonZeroUsize,
    finished: bool,
}

impl<K: Key, V: Send + Sync + 'static> Subscription<K, V> {
    pub(crate) fn open(store: Store<K, V>, options: SubscribeOptions) -> Self {
        let shared = &store.0.shared;
        let data = shared.data.read();
        let replay = if options.replay { Backlog::replaying(&data.rows) } else { Backlog::new() };
        let mailbox = Arc::new(Mailbox::new(replay, &options, store.departures()));
        if store.is_synced() {
            mailbox.mark_synced();
        }
        match store.end_reason() {
            Some(reason) => mailbox.end(reason),
            None => shared.mailboxes.lock().push(mailbox.clone()),
        }
        drop(data);

        let tokens = store.0.revocations.iter().cloned();
        let revocations = tokens.map(|token| Box::pin(token.cancelled_owned())).collect();
        Self { store, mailbox, revocations, batch_limit: options.batch_limit, finished: false }
    }
}

impl<K, V> Subscription<K, V> {
    /// The store, which may be ahead of this subscription.
    pub fn store(&self) -> &Store<K, V> {
        &self.store
    }

    /// How many changes are waiting.
    pub fn backlog(&self) -> usize {
        self.mailbox.backlog()
    }

    /// [`Store::departures`] as of the last batch that left nothing waiting.
    // Hidden: as for that.
    #[doc(hidden)]
    pub fn departures_taken(&self) -> u64 {
        self.mailbox.departures_taken()
    }

    /// Waits for a change or for sync, and takes everything that is waiting, up to any
    /// [`batch_limit`](SubscribeOptions::batch_limit).
    ///
    /// # Errors
    /// Once the subscription has ended and every earlier change has been taken.
    pub async fn next_batch(&mut self) -> Result<Batch<K, V>, Ended> {
        poll_fn(|cx| self.poll_batch(cx)).await
    }

    /// The polling form of [`next_batch`](Self::next_batch).
    pub fn poll_batch(&mut self, cx: &mut Context<'_>) -> Poll<Result<Batch<K, V>, Ended>> {
        let budget = ready!(coop::poll_proceed(cx));
        self.poll_revoked(cx);
        let batch = ready!(self.mailbox.take_batch(self.batch_limit, Some(cx.waker())));
        budget.made_progress();
        Poll::Ready(batch)
    }

    /// [`poll_batch`](Self::poll_batch) for several subscriptions at one instant: if a change is in
    /// one batch, no change that was made before it is left waiting in another subscription (unless
    /// that has a [`batch_limit`](SubscribeOptions::batch_limit)). The results are in the same order.
    // Hidden: only the joins of collections need it.
    #[doc(hidden)]
    pub fn poll_batches<'a>(
        subscriptions: impl IntoIterator<Item = &'a mut Self>,
        cx: &mut Context<'_>,
    ) -> Vec<Poll<Result<Batch<K, V>, Ended>>>
    where
        Self: 'a,
    {
        let mut subscriptions = Vec::from_iter(subscriptions);
        let Poll::Ready(budget) = coop::poll_proceed(cx) else {
            return subscriptions.iter().map(|_| Poll::Pending).collect();
        };
        subscriptions.iter_mut().for_each(|subscription| subscription.poll_revoked(cx));
        let mailboxes = subscriptions.iter().map(|it| (&*it.mailbox, it.batch_limit));
        let batches = Mailbox::take_batches(mailboxes, cx.waker());
        if batches.iter().any(Poll::is_ready) {
            budget.made_progress();
        }
        batches
    }

    /// What [`next_batch`](Self::next_batch) would give, or `None` if it would wait.
    pub fn try_batch(&mut self) -> Option<Result<Batch<K, V>, Ended>> {
        if self.store.is_revoked() {
            self.revoke();
        }
        match self.mailbox.take_batch(self.batch_limit, None) {
            Poll::Ready(batch) => Some(batch),
            Poll::Pending => None,
        }
    }

    fn poll_revoked(&mut self, cx: &mut Context<'_>) {
        if self.revocations.iter_mut().any(|revoked| revoked.as_mut().poll(cx).is_ready()) {
            self.revoke();
        }
    }

    fn revoke(&mut self) {
        self.revocations.clear();
        self.mailbox.end(Ended::Revoked);
        self.detach();
    }

    fn detach(&self) {
        self.store.0.shared.mailboxes.lock().retain(|other| !Arc::ptr_eq(other, &self.mailbox));
    }
}

impl<K, V: 'static> Stream for Subscription<K, V> {
    type Item = Notice<K, V>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.finished {
            return Poll::Ready(None);
        }
        // A long backlog is always ready, and would otherwise keep other tasks off this thread.
        let budget = ready!(coop::poll_proceed(cx));
        self.poll_revoked(cx);
        let taken = ready!(self.mailbox.take_one(cx.waker()));
        budget.made_progress();
        Poll::Ready(Some(match taken {
            Taken::Change(key, delta) => Notice::Change(key, delta.decode()),
            Taken::Synced => Notice::Synced,
            Taken::Ended(reason) => {
                self.finished = true;
                Notice::Ended(reason)
            }
        }))
    }
}

impl<K, V: 'static> FusedStream for Subscription<K, V> {
    fn is_terminated(&self) -> bool {
        self.finished
    }
}

impl<K, V> Drop for Subscription<K, V> {
    fn drop(&mut self) {
        self.detach();
    }
}

impl<K, V> fmt::Debug for Subscription<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut debug = f.debug_struct("Subscription");
        debug.field("store", &self.store.name()).field("backlog", &self.backlog()).finish()
    }
}

//! Lets concurrent reads that need the same request share one.
//!
//! A read never takes the answer to a request that was sent before it began: that could miss a
//! write of this client's, or the very change that a reconcile was started for. So those that come
//! while one request is in flight wait for it, and then share the next.

use std::{
    any::{Any, TypeId},
    collections::HashMap,
    future::poll_fn,
    mem,
    pin::pin,
    sync::Arc,
    time::Duration,
};

use futures::future::{Either, select};
use parking_lot::Mutex;
use tokio::{
    sync::oneshot,
    time::{Instant, timeout, timeout_at},
};

use crate::Error;

/// How long the next request waits for a slow one.
const MAX_WAIT: Duration = Duration::from_secs(1);

/// It holds only the requests that some read is waiting for.
pub(crate) struct Batches {
    queues: Mutex<HashMap<Name, Arc<dyn Any + Send + Sync>>>,
    /// Each request has a deadline, so a read that has not been polled for this long never may be.
    /// A list of many pages can take far longer in all.
    max_delay: Duration,
}

type Name = (TypeId, String);

/// The reads that need one request. Each has a question `Q` about its response, and gets an `A`.
struct Queue<Q, A> {
    waiting: Mutex<Batch<Q, A>>,
    /// Held by the read that is making the request.
    turn: tokio::sync::Mutex<()>,
}

/// The reads that one request is to answer.
struct Batch<Q, A> {
    reads: Vec<(Arc<Q>, Reply<A>)>,
    /// When the read that asks for them all was last polled.
    pulse: Arc<Mutex<Instant>>,
}

type Reply<A> = oneshot::Sender<Result<A, Error>>;

/// Removes a queue that no read holds any longer.
struct Tidy<'a>(&'a Batches, Name);

impl Batches {
    pub(crate) fn new(request_timeout: Duration) -> Self {
        Self { queues: Mutex::default(), max_delay: request_timeout.saturating_add(MAX_WAIT) }
    }

    /// Answers `question`. Of the reads that name the same `request`, one runs its `ask`, which
    /// answers the questions of them all, in order.
    pub(crate) async fn share<Q, A, F>(
        &self,
        request: String,
        question: Q,
        ask: impl Fn(Vec<Arc<Q>>) -> F,
    ) -> Result<A, Error>
    where
        Q: Send + Sync + 'static,
        A: Send + 'static,
        F: Future<Output = Result<Vec<A>, Error>>,
    {
        // Declared first, so that it is dropped after `queue`.
        let tidy = Tidy(self, (TypeId::of::<Queue<Q, A>>(), request));
        let new = || Arc::new(Queue::<Q, A> { waiting: Mutex::default(), turn: ().into() }) as _;
        let queue = self.queues.lock().entry(tidy.1.clone()).or_insert_with(new).clone();
        let queue = queue.downcast::<Queue<Q, A>>().expect("its type is part of its name");
        let question = Arc::new(question);
        loop {
            let (reply, mut answer) = oneshot::channel();
            let pulse = queue.join(question.clone(), reply);
            let turn = match select(&mut answer, pin!(timeout(MAX_WAIT, queue.turn.lock()))).await {
                Either::Left((Ok(answer), _)) => return answer,
                // The read that was asking has been cancelled.
                Either::Left((Err(_), _)) => continue,
                Either::Right((turn, _)) => turn.ok(),
            };
            let (questions, replies) = queue.take_with(&question);
            if !questions.is_empty() {
                let mut asking = pin!(ask(questions));
                let asking = poll_fn(|cx| {
                    *pulse.lock() = Instant::now();
                    asking.as_mut().poll(cx)
                });
                match asking.await {
                    Ok(all) => {
                        replies.into_iter().zip(all).for_each(|(to, it)| _ = to.send(Ok(it)))
                    }
                    Err(error) => {
                        replies.into_iter().for_each(|to| _ = to.send(Err(error.clone())))
                    }
                }
            }
            drop(turn);
            if let Some(answer) = self.while_polled(&pulse, answer).await {
                return answer;
            }
        }
    }

    /// `None` if the read that is asking has been cancelled, or left alone.
    async fn while_polled<T>(
        &self,
        pulse: &Mutex<Instant>,
        mut answer: oneshot::Receiver<T>,
    ) -> Option<T> {
        loop {
            let last = *pulse.lock();
            match timeout_at(last + self.max_delay, &mut answer).await {
                Ok(answer) => return answer.ok(),
                Err(_) if *pulse.lock() == last => return None,
                Err(_) => {}
            }
        }
    }

    #[cfg(test)]
    pub(crate) fn is_empty(&self) -> bool {
        self.queues.lock().is_empty()
    }
}

impl<Q, A> Default for Batch<Q, A> {
    fn default() -> Self {
        Self { reads: Vec::new(), pulse: Arc::new(Mutex::new(Instant::now())) }
    }
}

impl<Q, A> Queue<Q, A> {
    /// Adds a read to the next batch, and returns that batch's pulse.
    fn join(&self, question: Arc<Q>, reply: Reply<A>) -> Arc<Mutex<Instant>> {
        let mut waiting = self.waiting.lock();
        waiting.reads.push((question, reply));
        waiting.pulse.clone()
    }

    /// All who are waiting, unless another read has taken `own` and is asking for it already.
    fn take_with(&self, own: &Arc<Q>) -> (Vec<Arc<Q>>, Vec<Reply<A>>) {
        let mut waiting = self.waiting.lock();
        if !waiting.reads.iter().any(|(question, _)| Arc::ptr_eq(question, own)) {
            return Default::default();
        }
        let Batch { reads, pulse } = mem::take(&mut *waiting);
        *pulse.lock() = Instant::now();
        reads.into_iter().filter(|(_, reply)| !reply.is_closed()).unzip()
    }
}

impl Drop for Tidy<'_> {
    fn drop(&mut self) {
        let mut all = self.0.queues.lock();
        if all.get(&self.1).is_some_and(|queue| Arc::strong_count(queue) == 1) {
            all.remove(&self.1);
        }
    }
}

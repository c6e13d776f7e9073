//! Lets concurrent reads that need the same request share one.
//!
//! A read never takes the answer to a request that was sent before it began: that could miss a
//! write of this client's, or the very change that a reconcile was started for. So those that come
//! while one request is in flight wait for it, and then share the next.

use std::{
    any::{Any, TypeId},
    collections::HashMap,
    pin::pin,
    sync::Arc,
    time::Duration,
};

use futures::future::{Either, select};
use parking_lot::Mutex;
use tokio::{sync::oneshot, time::timeout};

use crate::Error;

/// How long the next request waits for a slow one.
const MAX_WAIT: Duration = Duration::from_secs(1);

/// It holds only the requests that some read is waiting for.
pub(crate) struct Batches {
    queues: Mutex<HashMap<Name, Arc<dyn Any + Send + Sync>>>,
    /// How long a read waits for another's request, whose future may no longer be polled.
    max_delay: Duration,
}

type Name = (TypeId, String);

/// The reads that need one request. Each has a question `Q` about its response, and gets an `A`.
struct Queue<Q, A> {
    waiting: Mutex<Vec<(Arc<Q>, Reply<A>)>>,
    /// Held by the read that is making the request.
    turn: tokio::sync::Mutex<()>,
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
            queue.waiting.lock().push((question.clone(), reply));
            let turn = match select(&mut answer, pin!(timeout(MAX_WAIT, queue.turn.lock()))).await {
                Either::Left((Ok(answer), _)) => return answer,
                // The read that was asking has been cancelled.
                Either::Left((Err(_), _)) => continue,
                Either::Right((turn, _)) => turn.ok(),
            };
            let (questions, replies) = queue.take_with(&question);
            if !questions.is_empty() {
                match ask(questions).await {
                    Ok(all) => {
                        replies.into_iter().zip(all).for_each(|(to, it)| _ = to.send(Ok(it)))
                    }
                    Err(error) => {
                        replies.into_iter().for_each(|to| _ = to.send(Err(error.clone())))
                    }
                }
            }
            drop(turn);
            match timeout(self.max_delay, answer).await {
                Ok(Ok(answer)) => return answer,
                Ok(Err(_)) => {}
                Err(_) => return Ok(ask(vec![question]).await?.remove(0)),
            }
        }
    }

    #[cfg(test)]
    pub(crate) fn is_empty(&self) -> bool {
        self.queues.lock().is_empty()
    }
}

impl<Q, A> Queue<Q, A> {
    /// All who are waiting, unless another read has taken `own` and is asking for it already.
    fn take_with(&self, own: &Arc<Q>) -> (Vec<Arc<Q>>, Vec<Reply<A>>) {
        let mut waiting = self.waiting.lock();
        if !waiting.iter().any(|(question, _)| Arc::ptr_eq(question, own)) {
            return Default::default();
        }
        waiting.drain(..).filter(|(_, reply)| !reply.is_closed()).unzip()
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

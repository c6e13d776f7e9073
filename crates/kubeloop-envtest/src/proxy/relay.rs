//! Carries a response's events to the client, as the rules allow.

use std::{collections::VecDeque, future::pending};

use bytes::Bytes;
use futures::Stream;
use http_body_util::BodyExt;
use hyper::body::Frame;
use kube_client::client::Body;
use tokio::time::Instant;

use super::{
    Cut,
    fault::Action,
    framing::{Framing, Splitter},
    state::{Orders, Ticket},
};
use crate::error::BoxError;

/// Past this much undelivered, the server is made to wait.
const READ_AHEAD: usize = 16 << 20;

pub(super) struct Relay {
    ticket: Ticket,
    action: Option<Action>,
    framing: Framing,
    upstream: Upstream,
    splitter: Splitter,
    /// Whole events, with when they arrived.
    queue: VecDeque<(Instant, Bytes)>,
    queued_bytes: usize,
    delivered: usize,
}

enum Upstream {
    Open(Body),
    /// The server has ended the response in this way, which is passed on after the queue.
    Ended(Cut),
}

enum Step {
    Event(Bytes),
    /// The response ends cleanly, after these bytes if any.
    End(Option<Bytes>),
    Abort,
}

impl Relay {
    pub(super) fn new(
        ticket: Ticket,
        action: Option<Action>,
        framing: Framing,
        body: Body,
    ) -> Self {
        let (upstream, splitter) = (Upstream::Open(body), Splitter::new(framing));
        Self {
            ticket,
            action,
            framing,
            upstream,
            splitter,
            queue: VecDeque::new(),
            queued_bytes: 0,
            delivered: 0,
        }
    }

    pub(super) fn into_stream(self) -> impl Stream<Item = Result<Frame<Bytes>, BoxError>> {
        futures::stream::unfold(Some(self), |relay| async {
            let mut relay = relay?;
            match relay.step().await {
                Step::Event(bytes) => Some((Ok(Frame::data(bytes)), Some(relay))),
                Step::End(last) => Some((Ok(Frame::data(last?)), None)),
                Step::Abort => {
                    // hyper discards what it has not flushed when a body fails, and flushes when one waits.
                    tokio::task::yield_now().await;
                    Some((Err("cut".into()), None))
                }
            }
        })
    }

    async fn step(&mut self) -> Step {
        loop {
            let Orders { cut, held, delay } = self.ticket.orders();
            let drained = match &self.upstream {
                Upstream::Ended(how) if self.queue.is_empty() && !held => Some(how),
                _ => None,
            };
            match cut.as_ref().or(self.planned_cut()).or(drained) {
                Some(Cut::Clean) => return Step::End(None),
                Some(Cut::Abrupt) => return Step::Abort,
                Some(Cut::Error(failure)) => {
                    return Step::End(Some(self.framing.error_event(failure)));
                }
                Some(Cut::Truncated) => return Step::End(self.truncated().await),
                Some(Cut::Silent) => {
                    self.upstream = Upstream::Ended(Cut::Silent);
                    self.ticket.changed().await;
                    continue;
                }
                None => {}
            }

            let due = self
                .queue
                .front()
                .filter(|_| !held)
                .and_then(|(arrived, _)| arrived.checked_add(delay));
            if let Some((_, event)) =
                self.queue.pop_front_if(|_| due.is_some_and(|due| due <= Instant::now()))
            {
                self.queued_bytes -= event.len();
                self.delivered += 1;
                return Step::Event(event);
            }
            let reading = self.queued_bytes < READ_AHEAD;
            tokio::select! {
                () = self.ticket.changed() => {}
                () = tokio::time::sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
                chunk = self.upstream.read(), if reading => self.enqueue(chunk),
            }
        }
    }

    fn planned_cut(&self) -> Option<&Cut> {
        match &self.action {
            Some(Action::CutAfter(events, cut)) if self.delivered >= *events => Some(cut),
            _ => None,
        }
    }

    async fn truncated(&mut self) -> Option<Bytes> {
        if self.framing != Framing::Chunks {
            return Some(self.framing.partial_event());
        }
        while self.queue.is_empty() && matches!(self.upstream, Upstream::Open(_)) {
            let chunk = self.upstream.read().await;
            self.enqueue(chunk);
        }
        self.queue.pop_front().map(|(_, chunk)| chunk.slice(..chunk.len() / 2))
    }

    fn enqueue(&mut self, chunk: Option<Bytes>) {
        let (now, ended) = (Instant::now(), chunk.is_none());
        self.splitter.push(&chunk.unwrap_or_default());
        while let Some(event) =
            self.splitter.next_event().or_else(|| ended.then(|| self.splitter.rest())?)
        {
            if !(matches!(self.action, Some(Action::DropBookmarks))
                && self.framing.is_bookmark(&event))
            {
                self.queued_bytes += event.len();
                self.queue.push_back((now, event));
            }
        }
    }
}

impl Upstream {
    /// The next bytes, or `None` once, at the end. Cancel-safe.
    async fn read(&mut self) -> Option<Bytes> {
        let Self::Open(body) = self else { return pending().await };
        *self = match body.frame().await {
            Some(Ok(frame)) => return Some(frame.into_data().unwrap_or_default()),
            Some(Err(_)) => Self::Ended(Cut::Abrupt),
            None => Self::Ended(Cut::Clean),
        };
        None
    }
}

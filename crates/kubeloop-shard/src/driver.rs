//! Connects the state machine to the clock, the watch, the server and the work.

use std::{future::pending, pin::pin, sync::Arc, time::Duration};

use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};
use tokio_util::sync::CancellationToken;

use crate::{
    Blocked, Error, Shard, Slots,
    machine::{Answer, Machine, Request, Settings},
    shard::Activity,
    table::duration,
    view::View,
};

pub(crate) struct Driver {
    machine: Machine,
    shard: Shard,
    views: watch::Receiver<Arc<View>>,
    /// A member's own renewals come through the watch, so this much silence means that it is broken.
    max_silence: Option<Duration>,
    lease_duration: Duration,
    /// What the shard was last told.
    granted: Slots,
    problem: Option<Blocked>,
    has_had_slots: bool,
    /// When a problem that a new group has too will have lasted too long for that.
    overdue: Option<Instant>,
}

impl Driver {
    /// `views` must hold a view from the server.
    pub(crate) fn new(
        settings: Settings,
        me: Option<String>,
        shard: Shard,
        mut views: watch::Receiver<Arc<View>>,
    ) -> Self {
        let lease_duration = duration(settings.lease_seconds);
        let max_silence = me.is_some().then_some(2 * lease_duration);
        let machine = Machine::new(settings, me, views.borrow_and_update().clone());
        let (granted, problem, has_had_slots, overdue) = Default::default();
        Self {
            machine,
            shard,
            views,
            max_silence,
            lease_duration,
            granted,
            problem,
            has_had_slots,
            overdue,
        }
    }

    /// Runs until the machine has finished. After `stop`, once the work has drained, it tries to tell
    /// the table for at most `stop_deadline`.
    pub(crate) async fn run<Fut: Future<Output = Answer>>(
        mut self,
        stop: &CancellationToken,
        stop_deadline: Duration,
        send: impl Fn(Request) -> Fut,
    ) -> Result<(), Error> {
        let mut in_flight = pin!(None);
        let mut now = Instant::now();
        let (mut heard, mut next_audit) = (now, now + self.lease_duration);
        // Set when leaving begins.
        let mut outcome = None;
        let mut give_up = None;
        loop {
            let settles = self.publish();
            if self.machine.is_finished() {
                break;
            }
            if outcome.is_some() && self.machine.draining().is_empty() {
                let give_up = *give_up.get_or_insert(now + stop_deadline);
                if now >= give_up {
                    tracing::warn!("could not release the slots in time; they will expire");
                    break;
                }
            }
            if let Some(request) = self.machine.request() {
                in_flight.set(Some(send(request)));
            } else if !self.machine.is_between_requests() {
                // A request that failed is no longer needed, so no success would clear its error.
                self.shard.set_error(Activity::Request, None);
            }

            let timer = self.machine.next_timer().map(|left| now + left);
            let deaf = self.max_silence.filter(|_| outcome.is_none()).map(|limit| heard + limit);
            let wake =
                [timer, settles, give_up, deaf].into_iter().flatten().fold(next_audit, Ord::min);
            let answer = async {
                match in_flight.as_mut().as_pin_mut() {
                    Some(request) => request.await,
                    None => pending().await,
                }
            };
            let (mut answered, mut view) = (None, None);
            tokio::select! {
                biased;
                () = stop.cancelled(), if outcome.is_none() => outcome = Some(Ok(())),
                answer = answer => answered = Some(answer),
                Ok(()) = self.views.changed() => view = Some(self.views.borrow_and_update().clone()),
                () = self.shard.0.idle.notified() => {}
                () = sleep_until(wake) => {}
            }

            // The clock is read after the view, so no wait starts before what it waits on was seen.
            let before = std::mem::replace(&mut now, Instant::now());
            self.machine.elapse(now - before);
            if let Some(view) = view {
                heard = now;
                self.machine.observe(view);
            }
            if let Some(answer) = answered {
                in_flight.set(None);
                self.machine.answer(answer);
            }
            if let Some(silence) = self.max_silence.filter(|&limit| now >= heard + limit) {
                let source = self.shard.last_error();
                outcome.get_or_insert(Err(Error::Unwatched { silence, source }));
            }
            if outcome.is_some() {
                self.machine.leave();
            }
            if now >= next_audit {
                next_audit = now + self.lease_duration;
                self.audit();
            }
        }
        outcome.unwrap_or(Ok(()))
    }

    /// Tells the work what the machine has decided, and the machine what has drained. Returns when
    /// to look again.
    fn publish(&mut self) -> Option<Instant> {
        let granted = self.machine.granted();
        if granted != self.granted {
            let (claimed, releasing) = (granted - self.granted, self.granted - granted);
            tracing::info!(?claimed, ?releasing, "the slots of this replica changed");
            self.shard.grant(granted);
            (self.granted, self.has_had_slots) = (granted, true);
        }
        if let Some(table) = self.machine.view().table() {
            self.shard.metrics().free.set(table.free().len() as f64);
        }
        let problem = self.machine.problem();
        if problem != self.problem && !self.machine.is_finished() {
            let is_starting =
                !self.has_had_slots && problem.as_ref().is_some_and(is_usual_at_first);
            self.overdue = is_starting.then(|| Instant::now() + 2 * self.lease_duration);
            match &problem {
                Some(step) if is_starting => {
                    tracing::info!(%step, "waiting for the group to start")
                }
                Some(problem) => tracing::warn!(%problem, "this replica can hold no slots for now"),
                None => tracing::info!("this replica can hold slots"),
            }
            self.shard.set_problem(problem.clone());
            self.problem = problem;
        }
        if self.machine.draining().is_empty() {
            return None;
        }
        let (drained, settles) = self.shard.take_drained();
        // A slot that was granted and revoked between two calls has never reached the shard.
        self.machine.drained(drained | (self.machine.draining() - self.shard.held()));
        settles
    }

    fn audit(&mut self) {
        if self.overdue.take_if(|it| *it <= Instant::now()).is_some()
            && let Some(problem) = &self.problem
        {
            tracing::warn!(%problem, "this replica can hold no slots for now");
        }
        let stalled = self.shard.stalled();
        if !(stalled & self.granted).is_empty() {
            tracing::warn!(slots = %(stalled & self.granted), "slots are idle: their claim has not been started");
        }
        if !(stalled - self.granted).is_empty() {
            tracing::warn!(slots = %(stalled - self.granted), "slots cannot be released: their work has not ended");
        }
    }
}

/// Whether every new group passes through it.
fn is_usual_at_first(problem: &Blocked) -> bool {
    matches!(problem, Blocked::MissingTable | Blocked::RebuiltTable | Blocked::UnknownLeader)
}

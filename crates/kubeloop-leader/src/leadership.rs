//! What the rest of a program can see of its elector.

use std::{
    fmt,
    sync::{Arc, OnceLock},
};

use tokio::{sync::watch, time::Instant};

use crate::LeaseError;

/// A view of one [`Elector`](crate::Elector), for workers, probes and metrics. Cheap to clone.
#[derive(Clone)]
pub struct Leadership(Arc<Shared>);

struct Shared {
    identity: String,
    lease_uid: OnceLock<String>,
    status: watch::Sender<Status>,
}

struct Status {
    phase: Phase,
    holder: Option<String>,
    last_error: Option<LeaseError>,
    terms_since_sharded: Option<u32>,
}

#[derive(Clone, Copy)]
enum Phase {
    Candidate,
    Leading { until: Instant },
    Stopped,
    Lost,
}

/// Where an elector stands. It only ever moves down this list, and ends in one of the last two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum State {
    /// It has not led yet.
    Candidate,
    /// It holds the Lease.
    Leading,
    /// It was stopped or dropped, or its work returned.
    Stopped,
    /// Its term ran out, or another holder appeared.
    Lost,
}

impl Status {
    /// Callers hold the lock while this reads the clock, so a term that anyone has seen expired
    /// is never extended.
    fn state(&self) -> State {
        match self.phase {
            Phase::Candidate => State::Candidate,
            Phase::Leading { until } if Instant::now() < until => State::Leading,
            Phase::Leading { .. } | Phase::Lost => State::Lost,
            Phase::Stopped => State::Stopped,
        }
    }

    fn is_over(&self) -> bool {
        matches!(self.state(), State::Stopped | State::Lost)
    }
}

impl Leadership {
    pub(crate) fn new(identity: String) -> Self {
        let status = Status {
            phase: Phase::Candidate,
            holder: None,
            last_error: None,
            terms_since_sharded: None,
        };
        Self(Arc::new(Shared {
            identity,
            lease_uid: OnceLock::new(),
            status: watch::Sender::new(status),
        }))
    }

    /// Whether this replica leads at this instant. It costs a read lock and a clock reading.
    ///
    /// The answer comes from the clock, so it is right even if the elector's task has not run
    /// since the process woke from a pause. Ask before each piece of work on another task.
    pub fn is_leading(&self) -> bool {
        self.state() == State::Leading
    }

    /// Where the elector stands at this instant.
    pub fn state(&self) -> State {
        self.0.status.borrow().state()
    }

    /// This replica's name in the Lease.
    pub fn identity(&self) -> &str {
        &self.0.identity
    }

    /// The UID that the Lease had when the term began. It is known before the work starts.
    // Hidden: `kubeloop-shard` knows its members by this.
    #[doc(hidden)]
    pub fn lease_uid(&self) -> Option<&str> {
        self.0.lease_uid.get().map(String::as_str)
    }

    pub(crate) fn set_lease_uid(&self, uid: &str) {
        self.0.lease_uid.get_or_init(|| uid.to_owned());
    }

    /// How many terms have begun since the last of a sharded replica, if there has been one.
    // Hidden: an unsharded manager looks for slots to recall only then, since it may lack the permission.
    #[doc(hidden)]
    pub fn terms_since_sharded(&self) -> Option<u32> {
        self.0.status.borrow().terms_since_sharded
    }

    /// Waits until the Lease shows that there has been such a term.
    // Hidden: a sharded manager starts no slot before.
    #[doc(hidden)]
    pub async fn shows_sharding(&self) {
        self.wait_for(|status| status.terms_since_sharded.is_some()).await;
    }

    pub(crate) fn set_terms_since_sharded(&self, terms: Option<u32>) {
        self.0
            .status
            .send_if_modified(|it| std::mem::replace(&mut it.terms_since_sharded, terms) != terms);
    }

    /// The holder that the Lease named when it was last read or written, if any.
    pub fn holder(&self) -> Option<String> {
        self.0.status.borrow().holder.clone()
    }

    /// Why the latest attempt failed, if it did. Losing a race for the Lease is not a failure.
    ///
    /// A candidate never gives up, so this is where a missing permission or namespace shows.
    pub fn last_error(&self) -> Option<LeaseError> {
        self.0.status.borrow().last_error.clone()
    }

    /// Waits until the elector is no longer a candidate, and says whether it leads.
    pub async fn elected(&self) -> bool {
        self.wait_for(|status| status.state() != State::Candidate).await;
        self.is_leading()
    }

    /// Waits until the elector has [stopped](State::Stopped) or [lost](State::Lost).
    pub async fn ended(&self) {
        self.wait_for(Status::is_over).await;
    }

    async fn wait_for(&self, condition: impl FnMut(&Status) -> bool) {
        // `self` holds the sender, so the channel cannot close.
        _ = self.0.status.subscribe().wait_for(condition).await;
    }

    /// Starts or extends the term. Refuses if the elector has ended or `until` has passed.
    pub(crate) fn lead_until(&self, until: Instant) -> bool {
        self.0.status.send_if_modified(|status| {
            let in_time = !status.is_over() && Instant::now() < until;
            if in_time {
                status.phase = Phase::Leading { until };
            }
            in_time
        })
    }

    pub(crate) fn lose(&self) {
        self.0.status.send_modify(|status| {
            if matches!(status.phase, Phase::Leading { .. }) {
                status.phase = Phase::Lost;
            }
        });
    }

    pub(crate) fn stop(&self) {
        self.0.status.send_modify(|status| {
            status.phase = if status.state() == State::Lost { Phase::Lost } else { Phase::Stopped };
        });
    }

    /// Returns whether the holder changed.
    pub(crate) fn set_holder(&self, holder: Option<&str>) -> bool {
        self.0.status.send_if_modified(|status| {
            std::mem::replace(&mut status.holder, holder.map(str::to_owned)).as_deref() != holder
        })
    }

    pub(crate) fn set_error(&self, error: Option<LeaseError>) {
        self.0.status.send_modify(|status| status.last_error = error);
    }
}

impl fmt::Debug for Leadership {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Leadership")
            .field("identity", &self.identity())
            .field("state", &self.state())
            .field("holder", &self.holder())
            .finish_non_exhaustive()
    }
}

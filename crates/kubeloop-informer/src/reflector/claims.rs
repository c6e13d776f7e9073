//! What a running watch does when its replica's slots change.

use std::{future::pending, sync::Arc, time::Duration};

use kubeloop_core::{Object, ResourceVersion};
use kubeloop_wire::Query;
use tokio::time::{Instant, sleep_until};

use super::Reflector;
use crate::{Error, watch::Plan};

/// How long a watch has to catch up before it lists instead. A quiet one needs a bookmark, which
/// comes once a minute if at all.
const CATCH_UP: Duration = Duration::from_secs(75);

/// The server's version after a claim.
pub(super) struct Goal {
    claim: u64,
    version: ResourceVersion,
    deadline: Instant,
}

pub(super) enum Call {
    Release,
    Claim(u64),
    Overdue,
}

impl<T: Object> Reflector<'_, T> {
    pub(super) fn next_call(&self) -> impl Future<Output = Call> + use<T> {
        next_call(self.plan.clone(), self.goal.as_ref().map(|it| (it.claim, it.deadline)))
    }

    /// Says whether the watch can go on. If not, it must list the server's current state.
    pub(super) async fn answer(&mut self, call: Call, query: &Query) -> Result<bool, Error> {
        match call {
            Call::Release => self.mirror.release().await,
            Call::Claim(claim) => {
                // A kind without versions cannot be caught up with.
                let version = self.server_version(query).await?.filter(|_| !self.unversioned);
                let deadline = Instant::now() + CATCH_UP;
                self.goal = version.map(|version| Goal { claim, version, deadline });
                return Ok(self.goal.is_some());
            }
            Call::Overdue => return Ok(self.goal.take().is_none()),
        }
        Ok(true)
    }

    pub(super) fn check_goal(&mut self) {
        let is_reached = |goal: &mut Goal| {
            let order = self.mirror.applied().and_then(|applied| applied.compare(&goal.version));
            order.is_some_and(|order| order.is_ge())
        };
        if let Some(goal) = self.goal.take_if(is_reached) {
            self.plan.freshness.meet(goal.claim);
        }
    }
}

async fn next_call(plan: Arc<Plan>, goal: Option<(u64, Instant)>) -> Call {
    let (known, deadline) = goal.unzip();
    let claimed = plan
        .freshness
        .until(|it| it.latest > it.met.max(known.unwrap_or(0)) && it.needs_list <= it.met);
    let other = async {
        match (&plan.stored, deadline) {
            (Some(stored), _) => {
                stored.has_surplus().await;
                Call::Release
            }
            (None, Some(deadline)) => {
                sleep_until(deadline).await;
                Call::Overdue
            }
            (None, None) => pending().await,
        }
    };
    tokio::select! {
        claims = claimed => Call::Claim(claims.latest),
        call = other => call,
    }
}

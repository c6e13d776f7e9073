//! This replica's time as a member of its shard group.

use std::{
    convert::Infallible,
    future::{pending, ready},
};

use futures::{StreamExt, future::join, stream::FuturesUnordered};
use kubeloop_shard::Member;

use crate::{error::Error, manager::Core, placement::Placement, sharding::Sharding};

/// Holds slots until the sharded work is told to stop. After an error that work must be aborted.
pub(crate) async fn take_part(
    member: Member,
    sharding: &Sharding,
    core: &Core,
) -> Result<(), Error> {
    let supervisor = &core.supervisor;
    if supervisor.stopping.run_until_cancelled(can_work(core)).await.is_none() {
        return Ok(());
    }
    let follow = async {
        let claims = supervisor.stopping.run_until_cancelled(start_claims(sharding, core));
        join(claims, sharding.follow_releases()).await;
        pending::<Infallible>().await
    };
    let outcome = tokio::select! {
        biased;
        outcome = member.run(supervisor.stop_token(Placement::Sharded)) => outcome,
        never = follow => match never {},
    };
    match outcome {
        Err(error @ kubeloop_shard::Error::Lost(_)) => return Err(Error::Shard(error.into())),
        // It has left in order.
        Err(error) => supervisor.fail(Error::Shard(error.into())),
        Ok(()) => {}
    }
    Ok(())
}

/// A replica that can run nothing must take no slots from those that can. It waits for only one of its
/// controllers, since another may be waiting for its kind on every replica.
async fn can_work(core: &Core) {
    let mut additions = core.supervisor.additions.subscribe();
    loop {
        let controllers = core.supervisor.sharded();
        let starts = FuturesUnordered::from_iter(controllers.iter().map(|it| it.started()));
        tokio::select! {
            true = starts.any(ready) => return,
            // The supervisor has the sender, so this cannot fail.
            _ = additions.changed() => {}
        }
    }
}

async fn start_claims(sharding: &Sharding, core: &Core) {
    // Otherwise an unsharded replica could win the Lease, and not know to recall the slots.
    core.leadership.as_ref().expect("sharding has an election").shows_sharding().await;
    let (informers, limit) = (|| core.public_informers(), core.settings.sync_timeout);
    while let Some(claim) = sharding.shard.next_claim().await {
        if let Err(error) = sharding.start(claim, informers, &core.informers, limit).await {
            let cause = &error as &dyn std::error::Error;
            tracing::error!(error = cause, "could not list afresh; releasing all slots");
            return core.supervisor.fail(Error::Handover(error.into()));
        }
    }
}

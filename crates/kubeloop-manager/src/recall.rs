//! Keeps an unsharded leader from working beside sharded replicas.

use std::time::Duration;

use kubeloop_shard::{Builder, LeaseError};
use tokio::time::sleep;

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Returns once no member of the group is working. `terms` have begun since a sharded replica's last.
pub(crate) async fn recall(group: Builder, terms: u32, lease_duration: Duration) {
    // No group can have a name that is refused.
    let Ok(member) = group.build() else { return };
    tracing::info!("waiting until no sharded replica has slots");
    let shard = member.shard();
    let is_forbidden =
        || matches!(shard.last_error(), Some(LeaseError::Request(it)) if it.code() == Some(403));
    let forbidden = async {
        while !is_forbidden() {
            sleep(POLL_INTERVAL).await;
        }
    };
    tokio::select! {
        biased;
        () = member.recall() => {}
        // Members have the same Role, so they can no longer renew. An earlier leader has waited for that.
        () = forbidden => if terms <= 1 {
            tracing::warn!(?lease_duration, "may not recall the slots; waiting until their holders' terms are over");
            sleep(lease_duration).await;
        },
    }
    tracing::info!("no sharded replica is working any more");
}

//! Notices a CRD that came back with the other scope.
//!
//! No request need fail for that: the URL for all namespaces is also that of a cluster-scoped kind.

use std::time::Duration;

use kubeloop_wire::Discovery;
use tokio::{
    sync::{Notify, watch},
    time::sleep,
};

use super::DISCOVERY_INTERVAL;
use crate::Status;

/// Asks discovery whenever `suspicion` is raised, and returns once the scope has changed.
pub(super) async fn changed(
    discovery: &Discovery,
    status: &watch::Receiver<Status>,
    suspicion: &Notify,
) {
    loop {
        suspicion.notified().await;
        let Some(used) = status.borrow().resource.clone() else { continue };
        let served = discovery.revalidate(&used, Duration::ZERO).await;
        if served.is_ok_and(|served| served.is_namespaced() != used.is_namespaced()) {
            return;
        }
        sleep(DISCOVERY_INTERVAL).await;
    }
}

//! Faults of the control plane.

use fastrand::Rng;
use kube::CustomResourceExt;
use kubeloop_envtest::proxy::{Cut, Select};

use super::{Injected, linger};
use crate::{kinds::Gadget, run::World};

pub(super) async fn inject(world: &World, rng: &mut Rng) -> Injected {
    let (plane, user) = (&world.plane, &world.fleet.user);
    let reconnect = || {
        for proxy in world.fleet.proxies() {
            proxy.cut_watches(&Select::all(), Cut::Abrupt);
        }
    };
    let choice = rng.u8(0..5);
    // Only a compaction and a missing CRD leave the server within the replicas' reach.
    let _unreachable = matches!(choice, 0 | 1 | 3).then(|| world.disturb(None, choice == 1));
    Ok(Some(match choice {
        0 => {
            plane.api_server().kill().await;
            plane.ready().await?;
            "API server restarted"
        }
        1 => {
            plane.etcd().kill().await;
            linger(rng, 0..2_000).await;
            plane.ready().await?;
            "etcd restarted"
        }
        2 => {
            // So that the watches resume from before the compaction.
            let proxies = world.fleet.proxies();
            let _held = Vec::from_iter(proxies.iter().map(|it| it.hold_events(&Select::watches())));
            linger(rng, 200..1_500).await;
            plane.compact_etcd().await?;
            reconnect();
            "etcd compacted"
        }
        3 => {
            user.revoke().await?;
            // The server checks a watch only when it opens.
            reconnect();
            linger(rng, 500..4_000).await;
            user.restore().await?;
            "RBAC revoked and restored"
        }
        _ => {
            plane.uninstall_crd(Gadget::crd_name()).await?;
            linger(rng, 0..3_000).await;
            plane.install_crds([Gadget::crd()]).await?;
            "CRD deleted and recreated"
        }
    }))
}

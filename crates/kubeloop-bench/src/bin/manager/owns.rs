//! A controller for ReplicaSets that owns Pods.

use std::{future::ready, sync::Arc};

use anyhow::Result;
use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::Pod};
use kubeloop::prelude::*;
use kubeloop_harness::probe::{PROBE_TIMEOUT, owns::Progress};

pub(super) async fn queue(client: kube_client::Client, progress: Arc<Progress>) -> Result<usize> {
    let manager = start(client, progress.clone())?;
    progress.queued.wait().await;
    Ok(manager.cache().informer(&KindOf::<Pod>::new()).await?.store().len())
}

/// A controller starts once its sources have queued their first lists.
pub(super) fn start(client: kube_client::Client, progress: Arc<Progress>) -> Result<Manager> {
    // A million Pods, or a profiler, can take longer than the default allows.
    let manager = Manager::builder("owns", client).sync_timeout(PROBE_TIMEOUT).build()?;
    manager.add(manager.controller::<ReplicaSet>().owns::<Pod>().reconcile(move |set, _| {
        _ = progress.queued.set(());
        progress.reconciled(&set);
        ready(Ok(Action::done()))
    }))?;
    super::start(&manager);
    Ok(manager)
}

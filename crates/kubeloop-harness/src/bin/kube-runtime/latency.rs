//! A controller with nothing to do.

use std::{convert::Infallible, sync::Arc};

use anyhow::Result;
use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube_runtime::{applier, controller, reflector, reflector::ObjectRef, watcher::Event};
use kubeloop_harness::probe::{latency::Trigger, names};
use tokio::{sync::mpsc::UnboundedSender, time::Instant};

/// The trigger goes straight to the applier, which is the loop inside kube-runtime's `Controller`.
pub(super) async fn start(started: UnboundedSender<Instant>) -> Result<Trigger> {
    let mut object = ConfigMap::default();
    object.metadata.name = Some(names(0).1);
    let reference = ObjectRef::from_obj(&object);
    let (store, mut writer) = reflector::store();
    writer.apply_watcher_event(&Event::InitApply(object));
    writer.apply_watcher_event(&Event::InitDone);

    let (trigger, triggers) = futures::channel::mpsc::unbounded();
    let results = applier(
        move |_, _| {
            let sent = started.send(Instant::now());
            std::future::ready(sent.map(|()| controller::Action::await_change()))
        },
        |_, _, _| controller::Action::await_change(),
        Arc::new(writer),
        store,
        triggers.map(Ok::<_, Infallible>),
        controller::Config::default(),
    );
    tokio::spawn(results.count());
    Ok(Box::new(move || _ = trigger.unbounded_send(reference.clone())))
}

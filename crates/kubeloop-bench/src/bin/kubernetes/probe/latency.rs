//! The time from a trigger to the start of its reconcile, in a controller with nothing else to do.

use std::{convert::Infallible, sync::Arc, thread, time::Duration};

use anyhow::{Context, Result};
use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube_runtime::{applier, controller, reflector, reflector::ObjectRef, watcher::Event};
use kubeloop_controller::{Action, Controller};
use kubeloop_store::Store;
use tokio::{
    sync::mpsc::{self, UnboundedSender},
    time::Instant,
};

use super::{Figures, Library, figures, median, queue::key};

const TRIGGERS: u64 = 200;

type Trigger = Box<dyn Fn() + Send>;

pub(super) async fn run(library: Library) -> Result<Figures> {
    let (started, mut starts) = mpsc::unbounded_channel();
    let trigger = match library {
        Library::Kubeloop => kubeloop(started).await?,
        Library::KubeRuntime => kube_runtime(started),
    };
    // A thread stands in for the network, whose events do not line up with tokio's timer ticks.
    let (tick, mut ticks) = mpsc::channel(1);
    thread::spawn(move || {
        (0..TRIGGERS).try_for_each(|n| {
            thread::sleep(Duration::from_micros(3000 + n * 37 % 1000));
            tick.blocking_send(())
        })
    });
    let mut delays = Vec::new();
    while ticks.recv().await.is_some() {
        let triggered = Instant::now();
        trigger();
        let start: Instant = starts.recv().await.context("the controller has stopped")?;
        delays.push((start - triggered).as_secs_f64());
    }
    Ok(figures([("median", median(delays))]))
}

/// The trigger is a write to the controller's store.
async fn kubeloop(started: UnboundedSender<Instant>) -> Result<Trigger> {
    let (writer, store) = Store::new("objects");
    writer.mark_synced();
    let controller = Controller::for_store("idle", store, move |_, _, _| {
        let sent = started.send(Instant::now());
        async move { Ok(sent.map(|()| Action::done())?) }
    });
    controller.start().await?;
    let key = key(0);
    Ok(Box::new(move || {
        let _running = &controller;
        writer.insert(key.clone(), ());
    }))
}

/// The trigger goes straight to the applier, which is the loop inside kube-runtime's `Controller`.
fn kube_runtime(started: UnboundedSender<Instant>) -> Trigger {
    let mut object = ConfigMap::default();
    object.metadata.name = Some(key(0).name().into());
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
    Box::new(move || _ = trigger.unbounded_send(reference.clone()))
}

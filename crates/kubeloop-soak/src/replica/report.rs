//! The reconciler with tracked reads and children. It never asks to run again, so only the library
//! can wake it.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Secret;
use kubeloop::{controller::Error, prelude::*};
use tokio::time::sleep;

use super::WOKE;
use crate::{
    journal::{Contents, Entry, Outcome, State, Step},
    kinds::{Input, Output, OutputSpec, Report, ReportSpec, ReportStatus},
    layout::{self, GROUP_LABEL},
};

/// Journals the end of a run, however it ends.
struct Running(usize, Outcome);

impl Drop for Running {
    fn drop(&mut self) {
        Entry::Report(self.0, Step::Finished(self.1)).record();
    }
}

/// What a run has read.
struct Reading {
    saw: Contents,
    sum: u64,
    has_input: bool,
    has_members: bool,
}

pub(super) async fn reconcile(report: Arc<Report>, client: Client) -> Result<Action, Error> {
    let number = layout::report_of(&report.name_any()).ok_or("a Report without a number")?;
    Entry::Report(number, Step::Started { woke: WOKE.get() }).record();
    let mut running = Running(number, Outcome::Dropped);
    let outcome = converge(number, &report, &client).await;
    running.1 = if outcome.is_ok() { Outcome::Succeeded } else { Outcome::Failed };
    outcome.map(|()| Action::done())
}

async fn converge(number: usize, report: &Arc<Report>, client: &Client) -> Result<(), Error> {
    let (spec, owner) = (&report.spec, report.uid().unwrap_or_default());
    let Reading { mut saw, sum, has_input, has_members } = read(spec, client).await?;
    saw.insert(layout::report_key(number), State::of_report(&**report));
    if spec.work_ms > 0 {
        Entry::Report(number, Step::Working).record();
        sleep(Duration::from_millis(spec.work_ms)).await;
    }

    let children = client.children(report);
    let applied = layout::wanted(number, spec, has_input, has_members);
    for key in &applied {
        let (namespace, name) = layout::split(key);
        let mut output = Output::new(name, OutputSpec { sum });
        output.metadata.namespace = Some(namespace.into());
        let output = children.apply(output).await?;
        if output.was_created() {
            let (key, uid, owner) = (key.clone(), output.uid().unwrap_or_default(), owner.clone());
            Entry::Report(number, Step::Created { key, uid, owner }).record();
        }
        saw.insert(key.clone(), State::of(&**output));
    }
    Entry::Report(number, Step::Pruning { owner, applied }).record();
    children.prune().await?;

    let status = ReportStatus { observed_generation: report.meta().generation };
    client.modify_status(report, |it| it.status = Some(status.clone())).await?;
    // Without its permit, a later run of another replica's may be over already.
    if client.context().is_some_and(|cx| cx.is_permitted()) {
        Entry::Report(number, Step::Saw(saw)).record();
    }
    Ok(())
}

async fn read(spec: &ReportSpec, client: &Client) -> Result<Reading, Error> {
    let object_key = |key: &str| {
        let (namespace, name) = layout::split(key);
        ObjectKey::namespaced(namespace, name)
    };
    let input = client.get::<Input>(&object_key(&layout::input_key(spec.group))).await?;
    let mut members = Vec::new();
    if spec.lists {
        let labels = format!("{GROUP_LABEL}={}", layout::group_name(spec.group)).parse()?;
        let selection = Selection::new().labels(labels).namespace(layout::namespace(spec.group));
        members = client.list::<Input>(&selection).await?;
    }
    let (mut saw, mut sum) = (Contents::new(), u64::from(spec.value));
    for input in input.iter().chain(&members) {
        saw.insert(ObjectKey::of(input).to_string(), State::of(&**input));
        sum += input.spec.value;
    }
    let key = layout::secret_key(spec.group);
    if spec.secret
        && let Some(secret) = client.get::<Secret>(&object_key(&key)).await?
    {
        sum += secret.data.iter().flatten().map(|(_, it)| it.0.len() as u64).sum::<u64>();
        saw.insert(key, State::of(&*secret));
    }
    Ok(Reading { saw, sum, has_input: input.is_some(), has_members: !members.is_empty() })
}

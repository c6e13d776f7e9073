//! From the history's record of a run to its report.

use kubeloop_controller::history::{Ending, Record, Role, Step, Wake};

use crate::inspection::{ChildReport, ReadReport, RunOutcome, RunReport, TriggerReport};

#[inline]
pub(super) fn report(run: &Record) -> RunReport {
    let (children, reads): (Vec<_>, Vec<_>) =
        run.steps.kept.iter().cloned().partition(|step| step.role == Role::Child);
    RunReport {
        id: run.id,
        attempt: run.attempt,
        started_ago: run.started.elapsed(),
        duration: run.took,
        outcome: match run.ending {
            None => RunOutcome::Running,
            Some(Ending::Done) => RunOutcome::Done,
            Some(Ending::RequeueAfter) => RunOutcome::RequeueAfter,
            Some(Ending::Requeue) => RunOutcome::Requeue,
            Some(Ending::Conflict) => RunOutcome::Conflict,
            Some(Ending::Failed) => RunOutcome::Failed,
            Some(Ending::Panicked) => RunOutcome::Panicked,
            Some(Ending::Terminal) => RunOutcome::Terminal,
        },
        error: run.error.clone(),
        triggers: run.wakes.iter().cloned().map(trigger).collect(),
        more_triggers: run.more_wakes,
        reads: reads.into_iter().map(read).collect(),
        more_reads: run.steps.more_reads,
        children: children.into_iter().map(child).collect(),
        more_children: run.steps.more_children,
    }
}

fn trigger(Wake { trigger, event, object, version }: Wake) -> TriggerReport {
    TriggerReport { trigger, event, object, resource_version: version }
}

fn read(step: Step) -> ReadReport {
    let Step { role, kind, name, result, version, server_reason, is_unwatched } = step;
    let verb = if role == Role::List { "list" } else { "get" };
    ReadReport {
        verb,
        kind,
        target: name,
        result,
        resource_version: version,
        server_reason,
        is_unwatched,
    }
}

fn child(Step { kind, name, result, version, .. }: Step) -> ChildReport {
    ChildReport { kind, key: name, result, resource_version: version }
}

//! One run of a scenario.

use std::{collections::BTreeSet, future::pending, panic::AssertUnwindSafe, time::Duration};

use futures::FutureExt;
use kubeloop_core::ResourceInfo;
use kubeloop_envtest::proxy::{Failure, Fault, Request, Rule, Select};
use serde_json::Value;

use super::{
    Explorer, Step,
    case::{Case, Mishap},
    snapshot::Snapshot,
};
use crate::{DelayedKey, Error, Test, idle::own_writes, test::State};

/// How often the keys that are backing off are retried at once, before they count as stuck.
const MAX_RETRIES: usize = 5;

#[derive(Default)]
pub(super) struct Attempt {
    /// One for each step, except while the operator is down.
    pub(super) snapshots: Vec<Option<Snapshot>>,
    /// The number of writes so far.
    pub(super) writes_after_step: Vec<usize>,
    /// Each watched resource, with each step that changed an object of it.
    pub(super) changes: BTreeSet<(String, usize)>,
    /// What the operator wrote that no snapshot shows, such as `secrets in default`.
    pub(super) uncompared: BTreeSet<String>,
    /// The write that the fault hit.
    pub(super) hit: Option<String>,
    pub(super) ending: Ending,
}

#[derive(Default)]
pub(super) enum Ending {
    #[default]
    Finished,
    Failed(Error),
    Untested(String),
}

impl Attempt {
    /// How `other` first differs from this clean run.
    pub(super) fn difference(&self, other: &Self) -> Option<String> {
        let steps = self.snapshots.iter().zip(&other.snapshots).zip(1..);
        steps.into_iter().find_map(|((clean, other), step)| {
            Some(format!(" after step {step}:{}", clean.as_ref()?.difference(other.as_ref()?)?))
        })
    }

    /// The fields of that first difference, in objects that both runs have.
    pub(super) fn differing_paths(&self, other: &Self) -> BTreeSet<String> {
        let steps = self.snapshots.iter().zip(&other.snapshots);
        let mut both = steps.filter_map(|(clean, other)| clean.as_ref().zip(other.as_ref()));
        let first = both.find(|(clean, other)| clean.difference(other).is_some());
        first.into_iter().flat_map(|(clean, other)| clean.differing_paths(other)).cloned().collect()
    }
}

impl Explorer {
    /// The error is for a run that could not even begin.
    pub(super) async fn attempt(&self, case: Option<&Case>) -> Result<Attempt, Error> {
        let (test, mut attempt) = (self.builder.clone().start().await?, Attempt::default());
        let watched = || {
            let watches = test.proxy().requests(&Select::watches());
            BTreeSet::from_iter(watches.iter().filter_map(|it| it.resource().map(String::from)))
        };
        let from_the_start = watched();
        test.proxy().clear_requests();

        let fault = async {
            if let Some(&Case::AtWrite(mishap, write)) = case {
                inflict(&test, mishap, write).await?;
            }
            pending().await
        };
        let ending = tokio::select! {
            biased;
            failed = fault => failed,
            ending = self.play(&test, case, &mut attempt) => ending,
        };
        attempt.ending = ending.unwrap_or_else(Ending::Failed);
        test.kill().await;
        if let Err(refusal) = test.check_permitted().await {
            attempt.ending = Ending::Failed(refusal);
        }
        attempt.uncompared = uncompared(&test).await?;
        let watched = &from_the_start | &watched();
        attempt.changes.retain(|(resource, _)| watched.contains(resource));
        if let Some(&Case::AtWrite(_, write)) = case {
            let describe = |it: Request| {
                format!("{} {}", it.method(), it.path().replace(test.namespace(), "…"))
            };
            attempt.hit = nth_write(&test, write).map(describe);
            if attempt.hit.is_none() && matches!(attempt.ending, Ending::Finished) {
                attempt.ending = Ending::Untested("this run had fewer writes".into());
            }
        }
        Ok(attempt)
    }

    async fn play(
        &self,
        test: &Test,
        case: Option<&Case>,
        attempt: &mut Attempt,
    ) -> Result<Ending, Error> {
        let is_down = || matches!(*test.state.lock(), State::Stopped);
        let has_crashed = || match case {
            Some(&Case::AtWrite(Mishap::Crash | Mishap::Outage, write)) => {
                nth_write(test, write).is_some()
            }
            _ => false,
        };
        let mut versions = versions_of(&test.objects().await?);
        for (step, number) in self.steps.iter().zip(1..) {
            let stale = match case {
                Some(Case::Stale { resource, step }) if *step == number => Some(resource),
                _ => None,
            };
            let watches = stale.map(|resource| Select::watches().resource(resource));
            let hold = watches.as_ref().map(|watches| test.proxy().hold_events(watches));

            let (was_down, had_crashed) = (is_down(), has_crashed());
            match call(step, test).await {
                // It may have needed a child, or a webhook.
                Err(error) if was_down || has_crashed() != had_crashed => {
                    return Ok(Ending::Untested(format!(
                        "step {number} needs the operator: {error}"
                    )));
                }
                outcome => outcome.map_err(|error| format!("step {number} failed: {error}"))?,
            }
            if was_down {
                test.restart().await?;
            }
            if let Some(watches) = &watches {
                test.idle_but_for(stale.map(|it| &**it)).await?;
                if !test.is_behind().await? {
                    return Ok(Ending::Untested("the watch had no event to miss".into()));
                }
                test.proxy().force_relist(watches);
            }
            drop(hold);
            let mut delayed = settle(test).await?;
            if is_down() && number == self.steps.len() {
                test.restart().await?;
                delayed = settle(test).await?;
            }

            let objects = test.objects().await?;
            let before = std::mem::replace(&mut versions, versions_of(&objects));
            attempt
                .changes
                .extend(before.symmetric_difference(&versions).map(|it| (it.0.clone(), number)));
            let snapshot = Snapshot::new(objects, test.namespace(), &self.masks);
            attempt
                .snapshots
                .push((!is_down()).then(|| snapshot.with_retries(&delayed, test.namespace())));
            attempt.writes_after_step.push(test.proxy().requests(&own_writes()).len());
        }
        for check in &self.checks {
            call(check, test).await.map_err(|error| format!("a check failed: {error}"))?;
        }
        Ok(Ending::Finished)
    }
}

/// Its rules are in place after the first poll.
async fn inflict(test: &Test, mishap: Mishap, write: usize) -> Result<(), Error> {
    let inject = |fault: Fault| test.proxy().inject(&own_writes(), fault);
    // The oldest rule that has uses left applies.
    let earlier =
        (write > 1).then(|| inject(Fault::delay_request(Duration::ZERO).times(write - 1)));
    let rules: Vec<Rule> = match mishap {
        Mishap::Refuse => vec![inject(Fault::fail(Failure::new(500)).times(1))],
        Mishap::Lose => vec![inject(Fault::lose_response().times(1))],
        Mishap::Crash | Mishap::Outage => {
            vec![inject(Fault::hold_response().times(1)), inject(Fault::silence())]
        }
    };
    if matches!(mishap, Mishap::Refuse | Mishap::Lose) {
        return pending().await;
    }
    while nth_write(test, write).is_none_or(|it| it.status().is_none()) {
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    test.abort(State::Restarting).await;
    drop((earlier, rules));
    if mishap == Mishap::Crash {
        return test.restart().await;
    }
    test.kill().await;
    Ok(())
}

async fn uncompared(test: &Test) -> Result<BTreeSet<String>, Error> {
    let (compared, mut writes) = (test.resources().await?, test.proxy().requests(&own_writes()));
    writes.retain(|write| {
        let is_about = |it: &ResourceInfo| {
            (write.group(), write.resource()) == (Some(&it.gvk().group), Some(it.plural()))
        };
        write.namespace().is_some_and(|it| it != test.namespace()) || !compared.iter().any(is_about)
    });
    let describe = |write: &Request| {
        let place =
            write.namespace().map(|it| format!(" in {}", it.replace(test.namespace(), "…")));
        format!("{}{}", write.resource().unwrap_or(write.path()), place.unwrap_or_default())
    };
    Ok(writes.iter().map(describe).collect())
}

fn nth_write(test: &Test, write: usize) -> Option<Request> {
    test.proxy().requests(&own_writes()).into_iter().nth(write - 1)
}

/// Each object's resource and version.
fn versions_of(objects: &[(ResourceInfo, Value)]) -> BTreeSet<(String, String)> {
    let version = |object: &Value| object["metadata"]["resourceVersion"].to_string();
    objects.iter().map(|(resource, object)| (resource.plural().into(), version(object))).collect()
}

async fn settle(test: &Test) -> Result<Vec<DelayedKey>, Error> {
    for _ in 0..MAX_RETRIES {
        let delayed = test.idle().await?;
        if !delayed.iter().any(|key| key.is_retry) {
            return Ok(delayed);
        }
        test.skip(true);
    }
    test.idle().await
}

async fn call(step: &Step, test: &Test) -> Result<(), Error> {
    AssertUnwindSafe(step(test)).catch_unwind().await.unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(|it| &**it).or(panic.downcast_ref().copied());
        Err(text.unwrap_or("it panicked").into())
    })
}

mod attempt;
mod case;
mod snapshot;
mod summary;

use std::{
    collections::BTreeSet,
    fmt,
    io::{self, Write},
    rc::Rc,
};

use futures::{FutureExt, future::LocalBoxFuture};

use self::{
    attempt::{Attempt, Ending},
    case::Case,
    summary::Summary,
};
use crate::{Builder, Error, Test};

/// After this many it stops, since one bug often fails most cases.
const MAX_FAILURES: usize = 5;

type Step = Box<dyn Fn(&Test) -> LocalBoxFuture<'_, Result<(), Error>>>;

/// Reruns a scenario with one fault at a time, and compares the objects with those of a clean run.
///
/// A scenario is a list of steps, after each of which the operator may work until it is idle. Each
/// run has a new [`Test`]. For the operator's Nth write after the first step has begun, Events and
/// Leases apart, the cases are:
///
/// | Case | What happens |
/// |---|---|
/// | `refuse@N` | The write gets a 500, and is not made. |
/// | `lose@N` | It is made, and its answer is lost. |
/// | `crash@N` | It is made, the operator is killed, and a new one starts. |
/// | `outage@N` | The same, but the new one starts only after the next step. |
/// | `stale:RESOURCE@S` | A watch gets no events during step S, and then has to list again. |
///
/// After each step it compares the objects of the kinds that the operator declares: those in the
/// namespace, and cluster-scoped ones if each run has [its own control plane](Builder::start). It
/// masks UIDs, versions, generations, times, `managedFields`, the namespace, generated names and
/// allocated addresses. Check anything else, such as a mock of an outside system, with
/// [`check`](Self::check). An operator that writes any other object must have one.
#[must_use = "nothing happens until `run` is awaited"]
pub struct Explorer {
    builder: Builder,
    steps: Vec<Step>,
    checks: Vec<Step>,
    masks: Vec<String>,
    only: Option<String>,
}

/// What an [`Explorer`] tried, when no case failed.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// The cases whose fault fired, and changed nothing in the end.
    pub passed: Vec<String>,
    /// The cases that prove nothing, each with the reason: the write never came, or a step cannot be
    /// taken while the operator is down. Then the written objects that were left to the checks. A
    /// summary of them is printed.
    pub untested: Vec<String>,
}

impl Explorer {
    /// Takes an operator, or a [`Test::builder`] for other settings than a test's defaults.
    pub fn new(operator: impl Into<Builder>) -> Self {
        let builder = operator.into();
        let only = std::env::var("KUBELOOP_FAULT").ok().filter(|it| !it.is_empty());
        Self { builder, steps: Vec::new(), checks: Vec::new(), masks: Vec::new(), only }
    }

    /// Adds a step, which changes objects as a user would. It should not wait for the operator, nor
    /// assert what that has done, since the operator may be down. Nor may it clear the proxy's requests.
    pub fn step(mut self, step: impl AsyncFn(&Test) -> Result<(), Error> + 'static) -> Self {
        self.steps.push(boxed(step));
        self
    }

    /// Adds a check of your own, for the end of every run. It may return an error or panic.
    pub fn check(mut self, check: impl AsyncFn(&Test) -> Result<(), Error> + 'static) -> Self {
        self.checks.push(boxed(check));
        self
    }

    /// Leaves a field of every object out of the comparison, with all below it. Write it as a
    /// difference shows it, such as `.status.token` or `.spec.ports[0].name`. It has no wildcards, and
    /// applies to every kind.
    pub fn mask(mut self, path: &str) -> Self {
        self.masks.push(path.into());
        self
    }

    /// Runs just one case, such as `crash@3`. So does `KUBELOOP_FAULT` in the environment.
    pub fn only(self, case: &str) -> Self {
        Self { only: Some(case.into()), ..self }
    }

    /// Makes two clean runs, and then one for each case.
    ///
    /// # Errors
    /// If the clean runs fail or differ, if the operator writes what is neither compared nor checked,
    /// or with the first five cases that fail: each with its write and what differed.
    pub async fn run(self) -> Result<Report, Error> {
        if self.builder.selects_among_other_tests() {
            let problem =
                "with --namespace-selector, each case would see the namespaces of earlier ones";
            return Err(
                format!("{problem}; leave out `control_plane`, and each gets its own").into()
            );
        }
        let (clean, again) = (self.clean().await?, self.clean().await?);
        let mut uncompared = &clean.uncompared | &again.uncompared;
        self.require_check(&uncompared)?;
        if let Some(difference) = clean.difference(&again) {
            let advice = mask_advice(&clean.differing_paths(&again));
            return Err(format!("two runs without a fault differ{difference}\n{advice}").into());
        }
        let mut cases = Case::all([&clean, &again]);
        if cases.iter().all(|case| matches!(case, Case::Stale { .. })) {
            return Err("the operator wrote nothing in this scenario".into());
        }
        if let Some(only) = &self.only {
            let names = Vec::from_iter(cases.iter().map(Case::to_string)).join(", ");
            cases.retain(|case| case.to_string() == *only);
            cases.first().ok_or(format!("there is no case {only:?}, only {names}"))?;
        }

        let (mut report, mut failures) = (Report::default(), Vec::new());
        let mut summary = Summary::default();
        for case in cases {
            let attempt = self.attempt(Some(&case)).await?;
            uncompared.extend(attempt.uncompared.iter().cloned());
            let name = format!(
                "{case}{}",
                attempt.hit.as_ref().map(|it| format!(" ({it})")).unwrap_or_default()
            );
            match (&attempt.ending, clean.difference(&attempt)) {
                (Ending::Untested(why), _) => {
                    summary.untested(&case, why);
                    report.untested.push(format!("{name}: {why}"));
                }
                (Ending::Failed(error), _) => failures.push(format!("{name}: {error}")),
                (Ending::Finished, Some(difference)) => {
                    failures.push(format!("{name} differs{difference}"))
                }
                (Ending::Finished, None) => report.passed.push(case.to_string()),
            }
            if failures.len() == MAX_FAILURES {
                break;
            }
        }
        if failures.is_empty() {
            self.require_check(&uncompared)?;
        }
        report
            .untested
            .extend(uncompared.iter().map(|it| format!("{it}: written, and not compared")));
        if failures.is_empty() && report.passed.is_empty() {
            return Err(format!("no case could be tested: {}", report.untested.join("; ")).into());
        }
        if failures.is_empty() {
            // Unlike `eprintln!`, this shows for a test that passes.
            _ = io::stderr().write_all(summary.text(report.passed.len(), &uncompared).as_bytes());
            return Ok(report);
        }
        let failures = failures.join("\n\n");
        Err(format!("the operator did not recover. To run a case alone, set KUBELOOP_FAULT to its name.\n\n{failures}").into())
    }

    fn require_check(&self, uncompared: &BTreeSet<String>) -> Result<(), Error> {
        if uncompared.is_empty() || !self.checks.is_empty() {
            return Ok(());
        }
        let written = Vec::from_iter(uncompared.iter().cloned()).join(", ");
        Err(format!("the operator writes {written}, which cannot be compared; add a `check`")
            .into())
    }

    async fn clean(&self) -> Result<Attempt, Error> {
        match self.attempt(None).await? {
            Attempt { ending: Ending::Failed(error), .. } => {
                Err(format!("a clean run failed: {error}").into())
            }
            attempt => Ok(attempt),
        }
    }
}

/// What to do about two clean runs that differ at `paths`.
fn mask_advice(paths: &BTreeSet<String>) -> String {
    if paths.is_empty() {
        return "Each run must make the same objects. For a random name, use `generateName`."
            .into();
    }
    let masks = paths.iter().take(snapshot::MAX_LINES).map(|path| format!(".mask({path:?})"));
    format!("If that is intended, add `{}` to the explorer.", String::from_iter(masks))
}

fn boxed(step: impl AsyncFn(&Test) -> Result<(), Error> + 'static) -> Step {
    let step = Rc::new(step);
    Box::new(move |test| {
        let step = step.clone();
        async move { step(test).await }.boxed_local()
    })
}

impl fmt::Debug for Explorer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Explorer").field("steps", &self.steps.len()).finish_non_exhaustive()
    }
}

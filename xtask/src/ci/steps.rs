//! Runs named steps, from any thread, and sums them up.

use std::{
    sync::{Mutex, OnceLock},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};

pub(super) struct Steps {
    start: Instant,
    /// Each with how long it took and whether it passed.
    done: Mutex<Vec<(String, Duration, bool)>>,
    skipped: Mutex<Vec<String>>,
    /// The failure after which no step begins.
    failure: OnceLock<String>,
}

impl Steps {
    pub(super) fn new() -> Self {
        Self {
            start: now(),
            done: Mutex::default(),
            skipped: Mutex::default(),
            failure: OnceLock::new(),
        }
    }

    /// If it fails, so does each later step, at once and with the same message.
    pub(super) fn run(&self, name: &str, step: impl FnOnce() -> Result<()>) -> Result<()> {
        let outcome = self.run_and_go_on(name, step);
        outcome.inspect_err(|error| _ = self.failure.set(format!("{error:#}")))
    }

    /// Its failure stops no other step.
    pub(super) fn run_and_go_on(
        &self,
        name: &str,
        step: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        if let Some(failure) = self.failure.get() {
            return Err(anyhow!("{failure}"));
        }
        eprintln!("\n==> {name}");
        let start = now();
        let outcome = step().with_context(|| format!("{name} failed"));
        let (took, passed) = (now() - start, outcome.is_ok());
        eprintln!("<== {name}: {:.1} s{}", took.as_secs_f64(), verdict(passed));
        self.done.lock().expect("a push does not panic").push((name.into(), took, passed));
        outcome
    }

    /// Says so now, and again at the end.
    pub(super) fn skip(&self, name: &str, why: &str) {
        let warning = format!("warning: the {name} was NOT run: {why}");
        eprintln!("\n{warning}");
        self.skipped.lock().expect("a push does not panic").push(warning);
    }

    pub(super) fn summarise(self) {
        eprintln!();
        for (name, took, passed) in self.done.into_inner().expect("a push does not panic") {
            eprintln!("{:>8.1} s  {name}{}", took.as_secs_f64(), verdict(passed));
        }
        eprintln!("{:>8.1} s  in all, with some side by side", (now() - self.start).as_secs_f64());
        for warning in self.skipped.into_inner().expect("a push does not panic") {
            eprintln!("{warning}");
        }
    }
}

fn verdict(passed: bool) -> &'static str {
    if passed { "" } else { " (FAILED)" }
}

#[expect(clippy::disallowed_methods, reason = "there is no tokio clock here")]
fn now() -> Instant {
    Instant::now()
}

#[cfg(test)]
mod tests {
    use anyhow::bail;

    use super::*;

    #[test]
    fn no_step_begins_or_passes_after_a_failure_unless_that_was_put_off() {
        let steps = Steps::new();
        steps.run_and_go_on("Go", || bail!("no conda")).unwrap_err();
        steps.run("rustfmt", || Ok(())).unwrap();
        steps.run("clippy", || bail!("a warning")).unwrap_err();
        let error = steps.run("tests", || unreachable!()).unwrap_err();
        assert_eq!(error.to_string(), "clippy failed: a warning");
    }
}

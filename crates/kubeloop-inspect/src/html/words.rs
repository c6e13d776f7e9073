//! States, numbers and times, as people say them.

use std::{fmt::Debug, time::Duration};

use kubeloop_controller::Phase;
use kubeloop_informer::State;
use kubeloop_manager::inspection::{ControllerReport, KeyReport, KeyState};
use kubeloop_workqueue::SourceState;
use maud::{Markup, html};

/// From the mildest to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Tone {
    Good,
    Plain,
    Busy,
    Warn,
    Bad,
}

/// The name of a variant, which for a tone is its CSS class.
pub(crate) fn word(variant: impl Debug) -> String {
    format!("{variant:?}").to_lowercase()
}

pub(crate) fn badge(tone: Tone, label: &str) -> Markup {
    html! { span class={ "badge " (word(tone)) } { (label) } }
}

pub(crate) fn watch_tone(state: State) -> Tone {
    match state {
        State::Watching => Tone::Good,
        State::Starting => Tone::Busy,
        State::Failing => Tone::Bad,
        _ => Tone::Plain,
    }
}

pub(crate) fn source_tone(state: SourceState) -> Tone {
    match state {
        SourceState::Synced => Tone::Good,
        SourceState::Starting => Tone::Busy,
        SourceState::Retrying | SourceState::Failed => Tone::Bad,
        _ => Tone::Plain,
    }
}

pub(crate) fn phase(controller: &ControllerReport) -> (Tone, String) {
    match controller.phase {
        Phase::NotStarted => (Tone::Plain, "not started".into()),
        Phase::Running => (Tone::Good, "running".into()),
        Phase::Syncing => (Tone::Busy, "syncing".into()),
        other => (Tone::Plain, word(other)),
    }
}

/// A tone, a label, and what happens next.
pub(crate) fn key_state(key: &KeyReport) -> (Tone, &'static str, String) {
    let delay = key.next_run_in.map(time).unwrap_or_default();
    let (tone, label, next) = match (key.state, key.running_for) {
        (KeyState::Running, Some(so_far)) => {
            (Tone::Busy, "running", format!("running for {}", time(so_far)))
        }
        (KeyState::Running, None) => (Tone::Busy, "running", "a worker has taken it".into()),
        (KeyState::Waiting, _) => (Tone::Busy, "waiting", "waiting for a worker".into()),
        (KeyState::Delayed, _) if key.is_retry => {
            (Tone::Plain, "delayed", format!("retry in {delay}"))
        }
        (KeyState::Delayed, _) => (Tone::Plain, "delayed", format!("next reconcile in {delay}")),
        _ if key.failures > 0 => (Tone::Bad, "idle", "no retry until something changes".into()),
        _ => (Tone::Good, "idle", "reconciles when something changes".into()),
    };
    match key.failures as usize {
        0 if key.is_slow => (Tone::Warn, "slow", next),
        0 => (tone, label, next),
        failures if key.is_slow => {
            (Tone::Bad, "slow", format!("{next}, after {}", count(failures, "failed attempt")))
        }
        failures => {
            let lost = if key.error.is_none() { " · error not kept" } else { "" };
            (Tone::Bad, "failing", format!("{} · {next}{lost}", count(failures, "attempt")))
        }
    }
}

/// The start of a key's error, for a list. The key's own view has all of it.
pub(crate) fn brief(error: &str) -> String {
    shortened(error, 320)
}

pub(crate) fn shortened(text: &str, chars: usize) -> String {
    match text.chars().nth(chars) {
        Some(_) => text.chars().take(chars - 1).chain(['…']).collect(),
        None => text.into(),
    }
}

/// A source's name without its sort, where the rest says enough.
pub(crate) fn source_name(name: &str) -> &str {
    let sorts = ["kind source: ", "store source: "];
    sorts.iter().find_map(|sort| name.strip_prefix(sort)).unwrap_or(name)
}

pub(crate) fn number(value: impl ToString) -> String {
    let mut digits = value.to_string();
    for place in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(place, ',');
    }
    digits
}

pub(crate) fn count(how_many: usize, noun: &str) -> String {
    format!("{} {noun}{}", number(how_many), if how_many == 1 { "" } else { "s" })
}

pub(crate) fn time(duration: Duration) -> String {
    let (micros, seconds) = (duration.as_micros(), duration.as_secs());
    let text = match seconds {
        0 if micros < 1_000 => format!("{micros} µs"),
        0 => format!("{} ms", micros / 1_000),
        1..10 => format!("{seconds}.{} s", duration.subsec_millis() / 100),
        10..120 => format!("{seconds} s"),
        120..7_200 => format!("{} min", seconds / 60),
        7_200..172_800 => format!("{} h", seconds / 3_600),
        _ => format!("{} days", seconds / 86_400),
    };
    text.replace(' ', "\u{a0}")
}

pub(crate) fn ago(duration: Duration) -> String {
    match duration.as_secs() {
        0 => "just now".into(),
        seconds @ 1..10 => format!("{seconds}\u{a0}s ago"),
        _ => format!("{} ago", time(duration)),
    }
}

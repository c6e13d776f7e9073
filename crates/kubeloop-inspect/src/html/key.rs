//! The view of one key: each reconcile, with what triggered it and what it did.

use kubeloop_manager::inspection::{
    ChildReport, KeyHistory, KeyState, ReadReport, RunOutcome, RunReport, TriggerReport,
};
use maud::{Markup, html};

use super::words::{Tone, ago, badge, key_state, number, source_name, time, word};
use crate::view::controller_link;

pub(super) fn render(history: &KeyHistory) -> Markup {
    let (key, runs) = (&history.now, &history.runs);
    let (tone, label, remark) = key_state(key);
    let is_unknown = runs.is_empty() && key.state == KeyState::Idle && key.failures == 0;
    html! {
        nav { a href="?" { "Overview" } a href=(controller_link(&key.controller)) { (key.controller) } }
        div.title {
            h1 { (key.key) }
            @if !is_unknown { p { (badge(tone, label)) " " span.quiet { (remark) } } }
        }
        @if runs.is_empty() {
            p.card.empty {
                "No reconcile of this key is known. It has had none on this replica, or the history is off or has made room for other keys. "
                "An object's key is " code { "namespace/name" } "."
            }
        }
        ol.runs { @for it in runs { (run(it)) } }
    }
}

fn run(run: &RunReport) -> Markup {
    let (tone, label) = match run.outcome {
        RunOutcome::Running => (Tone::Busy, "running".into()),
        RunOutcome::RequeueAfter => (Tone::Good, "done, for now".into()),
        RunOutcome::Requeue => (Tone::Plain, "asked for a retry".into()),
        RunOutcome::Conflict => (Tone::Warn, "conflict".into()),
        RunOutcome::Terminal => (Tone::Bad, "failed, with no retry".into()),
        other => (if run.error.is_some() { Tone::Bad } else { Tone::Good }, word(other)),
    };
    html! {
        li class=(word(tone)) { div.card {
            div.title {
                span {
                    @let is_running = run.outcome == RunOutcome::Running;
                    (badge(tone, &label)) " "
                    b { @if is_running { "for " (time(run.duration)) } @else { (ago(run.started_ago)) } }
                    span.quiet {
                        @if !is_running { " · took " (time(run.duration)) }
                        @if run.attempt > 1 { " · attempt " (run.attempt) }
                    }
                }
                code.quiet title="As in the log" { "id=" (run.id) }
            }
            @if let Some(error) = &run.error { p.error { (error) } }
            dl {
                (group("Triggered by", &run.triggers, run.more_triggers, trigger))
                (group("Read", &run.reads, run.more_reads, read))
                (group("Children", &run.children, run.more_children, child))
            }
        } }
    }
}

fn group<T>(title: &str, items: &[T], more: u32, render: fn(&T) -> Markup) -> Markup {
    html! {
        @if !items.is_empty() {
            dt { (title) }
            dd {
                @for item in items { div { (render(item)) } }
                @if more > 0 { div.quiet { "and " (number(more)) " more" } }
            }
        }
    }
}

fn version(version: Option<&String>) -> Markup {
    html! { @if let Some(version) = version { " " span.quiet.version { "at version " (version) } } }
}

fn trigger(it: &TriggerReport) -> Markup {
    html! {
        @match (&*it.trigger, it.event) {
            ("retry", None) => "a retry",
            ("requeue", None) => "the delay that an earlier reconcile asked for",
            ("enqueue", None) => "a call to enqueue",
            // The object then comes with its kind.
            (crate::flow::TRACKED_READS, Some(_)) => {}
            (source, _) => (source_name(source)),
        }
        @if let Some(object) = &it.object { " " code { (object) } }
        @if let Some(event) = it.event { " " (badge(Tone::Busy, event)) }
        // A watch says the same of both.
        @if it.event == Some("deleted") && it.resource_version.is_some() { " " span.quiet { "or no longer selected," } }
        (version(it.resource_version.as_ref()))
    }
}

fn read(it: &ReadReport) -> Markup {
    html! {
        @if it.verb == "list" { "Each " (it.kind) " " (it.target) } @else {
            (it.kind) " " code { (it.target) }
            @match it.result {
                None => { " " (badge(Tone::Warn, "no answer")) }
                Some("found") => (version(it.resource_version.as_ref())),
                Some(result) => { " " (badge(Tone::Plain, result)) (version(it.resource_version.as_ref())) }
            }
        }
        @if let Some(reason) = it.server_reason { " " (badge(Tone::Plain, &format!("from the server: {reason}"))) }
        @if it.is_unwatched { " " (badge(Tone::Warn, "no watch sees it")) }
    }
}

fn child(it: &ChildReport) -> Markup {
    let result = it.result.unwrap_or("no answer");
    let tone = match result {
        "no answer" => Tone::Warn,
        "unchanged" | "kept" => Tone::Plain,
        _ if result.starts_with("not ") => Tone::Bad,
        _ => Tone::Good,
    };
    html! { (it.kind) " " code { (it.key) } " " (badge(tone, result)) (version(it.resource_version.as_ref())) }
}

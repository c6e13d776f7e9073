//! The first view: problems, and then everything else.

use kubeloop_leader::State;
use kubeloop_manager::inspection::{ControllerReport, Inspection};
use maud::{Markup, html};

use super::{
    drawing, keys,
    tables::{self, ROWS, left_out},
    words::{Tone, badge, count, number, phase, word},
};
use crate::{
    flow::Flow,
    problems::{self, Problem},
    view::controller_link,
};

pub(super) fn render(state: &Inspection) -> Markup {
    let problems = problems::find(state);
    let total = problems.iter().map(|it| it.count).sum();
    let tone = problems.first().map_or(Tone::Good, |it| it.tone);
    let mut controllers = Vec::from_iter(&state.controllers);
    controllers.sort_by_key(|it| it.failing + it.slow == 0);
    html! {
        div.title {
            h1 class={ "verdict " (word(tone)) } {
                @match total {
                    0 => "Nothing is failing",
                    1 => "1 thing needs attention",
                    _ => { (count(total, "thing")) " need attention" }
                }
            }
            (standing(state))
        }
        @if !problems.is_empty() {
            ul #problems.card { @for it in problems.iter().take(ROWS) { (problem(it)) } }
            (left_out(problems.len()))
        }
        h2 { "Controllers" }
        @if controllers.is_empty() { p.quiet { "There are none." } }
        div.cards { @for it in controllers.iter().take(ROWS) { (controller(it)) } }
        (left_out(controllers.len()))
        (drawing::flow(Flow::of(state, None)))
        (tables::namespaces(&state.namespaces))
        (tables::watches(&state.watches))
        (tables::collections(state))
        @if let Some(webhooks) = &state.webhooks { (tables::webhooks(webhooks)) }
        (tables::server_reads(&state.server_reads))
        p.quiet {
            @match &state.history {
                Some(it) => { "The history of reconciles uses " (number(it.bytes.div_ceil(1024))) " of " (number(it.limit.div_ceil(1024))) " KiB." }
                None => { "Past reconciles and their errors are not kept. Set " code { "history_bytes" } " on the manager's builder." }
            }
        }
    }
}

fn standing(state: &Inspection) -> Markup {
    html! {
        p.quiet {
            @if state.is_stopping { (badge(Tone::Warn, "stopping")) " " }
            @if let Some(it) = &state.shard {
                (badge(if it.slots > 0 { Tone::Good } else { Tone::Warn }, "shard"))
                " " span title=(it.ranges) { (it.slots) " of 256 slots" } ", by " (word(it.layout)) " · "
            }
            @match &state.leadership {
                None => "No leader election",
                Some(it) if it.state == State::Leading => { (badge(Tone::Good, "leader")) " as " code { (it.identity) } }
                Some(it) => {
                    @if it.state == State::Candidate && state.shard.is_some() {
                        (badge(Tone::Plain, "not the leader"))
                    } @else if it.state == State::Candidate { (badge(Tone::Warn, "standby")) } @else { (badge(Tone::Warn, &word(it.state))) }
                    @match &it.holder {
                        Some(holder) => { " The Lease is held by " code { (holder) } }
                        None => " No leader is known",
                    }
                }
            }
        }
    }
}

fn problem(it: &Problem) -> Markup {
    html! {
        li {
            (badge(it.tone, it.label))
            div {
                @match &it.link {
                    Some(link) => a.name href=(link) { (it.subject) },
                    None => span.name { (it.subject) },
                }
                " " span.quiet { (it.remark) }
                @if let Some(error) = &it.error { p.error { (error) } }
            }
        }
    }
}

fn controller(it: &ControllerReport) -> Markup {
    let (tone, label) = phase(it);
    html! {
        section.card.controller {
            div.title {
                h3 { a href=(controller_link(&it.name)) { (it.name) } " " (badge(tone, &label)) }
                span.quiet { @if it.is_sharded { "sharded · " } (count(it.workers, "worker")) }
            }
            div.gauges { (keys::counts(it, None)) (drawing::pulse(&it.recent_runs)) }
        }
    }
}

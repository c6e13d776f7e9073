//! The overview's tables. On a narrow screen each row becomes a block, labelled by `data-label`.

use std::cmp::Reverse;

use kubeloop_manager::inspection::{
    Inspection, NamespaceReport, NamespaceState, ServerReads, WatchReport, WebhooksReport,
};
use maud::{Markup, html};

use super::words::{Tone, ago, badge, number, watch_tone, word};

/// The most of anything that the overview lists.
pub(super) const ROWS: usize = 100;

pub(super) fn left_out(total: usize) -> Markup {
    html! { @if total > ROWS { p.quiet { "And " (number(total - ROWS)) " more, which the JSON has." } } }
}

/// A heading that begins with `#` is that of a column of numbers.
pub(super) fn table<T, const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = T>,
    cells: impl Fn(T) -> [Markup; N],
) -> Markup {
    let columns = headings.map(|it| (it.trim_start_matches('#'), it.starts_with('#')));
    html! {
        div.card { table {
            thead { tr { @for (heading, is_number) in columns { th.number[is_number] { (heading) } } } }
            tbody { @for row in rows { tr {
                @for (cell, (heading, is_number)) in cells(row).into_iter().zip(columns) {
                    td.number[is_number] data-label=(heading) { (cell) }
                }
            } } }
        } }
    }
}

fn section<T, const N: usize>(
    title: &str,
    headings: [&str; N],
    rows: &[T],
    cells: impl Fn(&T) -> [Markup; N],
) -> Markup {
    html! {
        @if !rows.is_empty() {
            h2 { (title) }
            (table(headings, rows.iter().take(ROWS), cells))
            (left_out(rows.len()))
        }
    }
}

fn figure(value: impl ToString) -> Markup {
    html! { (number(value)) }
}

pub(super) fn namespaces(namespaces: &[NamespaceReport]) -> Markup {
    let mut rows = Vec::from_iter(namespaces);
    rows.sort_by_key(|it| Reverse(it.state));
    section("Namespaces", ["Name", "State", "Waiting for"], &rows, |it| {
        let tone = match it.state {
            NamespaceState::Active => Tone::Good,
            NamespaceState::Forbidden => Tone::Bad,
            _ => Tone::Busy,
        };
        let kinds = html! { (it.waiting_for.join(", ")) };
        [html! { span.name { (it.name) } }, badge(tone, &word(it.state)), kinds]
    })
}

pub(super) fn watches(watches: &[WatchReport]) -> Markup {
    let mut rows = Vec::from_iter(watches);
    rows.sort_by_key(|it| Reverse(watch_tone(it.state)));
    let headings =
        ["Kind", "State", "Namespace", "#Objects", "#Backlog", "#Lists", "#Version", "#Last heard"];
    section("Watches", headings, &rows, |it| {
        [
            html! {
                span.name title=(it.rust_type) { (it.kind) }
                @if it.cache != "shared" { " " span.quiet { "in the cache " (it.cache) } }
                @if it.is_sharded { " " span.quiet { "this replica's share" } }
                @if it.is_stale { " " (badge(Tone::Busy, "catching up")) }
                @if !it.selector.is_empty() { div.quiet { code { (it.selector) } } }
            },
            badge(watch_tone(it.state), &word(it.state)),
            html! { (it.namespace.as_deref().unwrap_or("all")) },
            figure(it.objects),
            figure(it.backlog),
            figure(it.lists),
            html! { (it.resource_version.as_deref().unwrap_or_default()) },
            html! { (it.quiet_for.map_or("never".into(), ago)) },
        ]
    })
}

pub(super) fn collections(state: &Inspection) -> Markup {
    let is_watch = |store| state.watches.iter().any(|it| it.store == store);
    let rows = Vec::from_iter(state.collections.iter().filter(|it| !is_watch(it.store)));
    section("Collections", ["Name", "State", "#Values"], &rows, |it| {
        let state =
            if it.is_synced { badge(Tone::Good, "synced") } else { badge(Tone::Busy, "syncing") };
        [html! { span.name { (it.name) } }, state, figure(it.values)]
    })
}

pub(super) fn webhooks(webhooks: &WebhooksReport) -> Markup {
    section("Webhooks", ["Path", "#Accepted", "#Denied", "#Failed"], &webhooks.paths, |it| {
        let failed = if it.failed > 0 { badge(Tone::Bad, &number(it.failed)) } else { figure(0) };
        [html! { span.name { (it.path) } }, figure(it.accepted), figure(it.denied), failed]
    })
}

pub(super) fn server_reads(reads: &[ServerReads]) -> Markup {
    section("Reads that went to the server", ["Read", "Why", "#Times"], reads, |it| {
        let why = html! {
            (badge(if it.advice.is_some() { Tone::Warn } else { Tone::Plain }, it.reason)) " "
            span.quiet {
                @match (it.advice.as_deref(), it.reason) {
                    (Some(advice), _) => (advice),
                    (None, "live") => "it was asked for, is read on demand, or checks a child or its owner before a write",
                    (None, _) => "nothing watches the kind",
                }
            }
        };
        [html! { span.quiet { (it.verb) } " " span.name { (it.kind) } }, why, figure(it.count)]
    })
}

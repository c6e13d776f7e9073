//! The view of one controller, and the results of a search.

use kubeloop_manager::inspection::{ControllerReport, Inspection, KeyPage};
use maud::{Markup, html};

use super::{
    drawing,
    tables::{ROWS, table},
    words::{ago, badge, brief, count, key_state, number, phase, source_name, source_tone, word},
};
use crate::{
    flow::{Flow, TRACKED_READS},
    view::{Filter, KeyList, PAGE_SIZE, controller_link, key_link},
};

/// `None` if there is no such controller.
pub(super) fn render(state: &Inspection, list: &KeyList, page: &KeyPage) -> Option<Markup> {
    let Some(name) = &list.controller else { return Some(search(state, list, page)) };
    let controller = state.controllers.iter().find(|it| it.name == *name)?;
    let (tone, label) = phase(controller);
    let sources = controller.sources.iter().filter(|it| it.name != TRACKED_READS);
    let sources = table(["Source", "State"], sources.take(ROWS), |it| {
        let state = html! {
            (badge(source_tone(it.state), &word(it.state)))
            @if let Some(error) = &it.error { p.error { (error) } }
        };
        [html! { span.name { (source_name(&it.name)) } }, state]
    });
    Some(html! {
        nav { a href="?" { "Overview" } }
        div.title {
            h1 { (name) " " (badge(tone, &label)) }
            span.quiet { (count(controller.workers, "worker")) }
        }
        div.card.controller { div.gauges { (counts(controller, list.filter)) (drawing::pulse(&controller.recent_runs)) } }
        h2 { "Keys" @if let Some(filter) = list.filter { " that are " (filter.name()) } }
        (keys(list, page))
        @if !controller.sources.is_empty() { h2 { "Sources" } (sources) }
        (drawing::flow(Flow::of(state, Some(name))))
    })
}

fn search(state: &Inspection, list: &KeyList, page: &KeyPage) -> Markup {
    let text = list.search.to_lowercase();
    let named = state.controllers.iter().filter(|it| it.name.to_lowercase().contains(&text));
    let named = Vec::from_iter(named.take(ROWS));
    html! {
        nav { a href="?" { "Overview" } }
        div.title { h1 { @if text.is_empty() { "All keys" } @else { "Keys with “" (list.search) "”" } } }
        (keys(list, page))
        @if !named.is_empty() {
            h2 { "Controllers" }
            p { @for it in named { a.name href=(controller_link(&it.name)) { (it.name) } " " } }
        }
    }
}

/// Each leads to the keys that it counts, and the chosen one back to all.
pub(super) fn counts(controller: &ControllerReport, chosen: Option<Filter>) -> Markup {
    let all = [
        (Filter::Failing, controller.failing),
        (Filter::Running, controller.running),
        (Filter::Waiting, controller.waiting),
        (Filter::Delayed, controller.delayed),
    ];
    html! {
        div.counts { @for (filter, keys) in all {
            @let is_chosen = chosen == Some(filter);
            @let link = KeyList::of(&controller.name, (!is_chosen).then_some(filter)).link();
            a.bad[filter == Filter::Failing && keys > 0].zero[keys == 0].chosen[is_chosen] href=(link) {
                b { (number(keys)) } (filter.name())
            }
        } }
    }
}

fn keys(list: &KeyList, page: &KeyPage) -> Markup {
    let rows = table(["Key", "State", "#Last reconcile"], &page.keys, |key| {
        let (tone, label, remark) = key_state(key);
        [
            html! {
                a.name href=(key_link(&key.controller, &key.key)) { (key.key) }
                @if list.controller.is_none() { " " span.quiet { "in " (key.controller) } }
            },
            html! {
                (badge(tone, label)) " " span.quiet { (remark) }
                @if let Some(error) = &key.error { p.error { (brief(error)) } }
            },
            html! { (key.last_run_ago.map(ago).unwrap_or_default()) },
        ]
    });
    let link = |page| KeyList { page, ..list.clone() }.link();
    let last_page = page.total.saturating_sub(1) / PAGE_SIZE;
    html! {
        @if page.total == 0 {
            p.card.empty { "No such key is queued, running or failing, or has a reconcile in the history." }
        } @else if page.keys.is_empty() {
            p.card.empty { "There are not that many. " a href=(link(last_page)) { "Go to the last page." } }
        } @else {
            (rows)
            @if last_page > 0 { p.pages {
                span.quiet { (number(list.skipped() + 1)) " to " (number(list.skipped() + page.keys.len())) " of " (number(page.total)) }
                @if list.page > 0 { a rel="prev" href=(link(list.page - 1)) { "Previous" } }
                @if list.page < last_page { a rel="next" href=(link(list.page + 1)) { "Next" } }
            } }
        }
    }
}

//! The frame around every view. `maud` escapes all that is spliced into its templates.

mod drawing;
mod key;
mod keys;
mod overview;
mod tables;
pub(crate) mod words;

use kubeloop_manager::Manager;
use kubeloop_serve::http::StatusCode;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use self::words::{Tone, badge};
use crate::view::View;

const STYLE: PreEscaped<&str> = PreEscaped(include_str!("html/page.css"));
const SCRIPT: PreEscaped<&str> = PreEscaped(include_str!("html/refresh.js"));

pub(crate) fn document(manager: &Manager, view: &View, nonce: &str) -> (StatusCode, Markup) {
    let (title, search, content) = match view {
        View::Overview => ("Overview", "", Some(overview::render(&manager.inspect()))),
        View::Keys(list) => {
            let content =
                keys::render(&manager.inspect(), list, &manager.inspect_keys(&list.query()));
            (list.controller.as_deref().unwrap_or("Search"), &*list.search, content)
        }
        View::Key { controller, key } => {
            (&**key, "", manager.inspect_key(controller, key).map(|it| key::render(&it)))
        }
    };
    let status = if content.is_some() { StatusCode::OK } else { StatusCode::NOT_FOUND };
    let markup = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · " (manager.name()) }
                link rel="icon" href="data:,";
                style { (STYLE) }
            }
            body {
                header { div {
                    a.brand href="?" { (drawing::logo()) (manager.name()) }
                    form role="search" {
                        input type="search" name="q" value=(search) placeholder="Find a key by name" aria-label="Find a key by name";
                    }
                    button #live type="button" title="Pause or resume" hidden {}
                } }
                main {
                    @if !matches!(view, View::Overview) { (elsewhere(manager)) }
                    @match content {
                        Some(content) => (content),
                        None => {
                            h1 { "No such controller" }
                            p.quiet { "It may have been stopped, or have failed. " a href="?" { "See the overview." } }
                        }
                    }
                }
                footer { "kubeloop · " a href={ "state.json" (view.link()) } { "This view as JSON" } }
                script type="module" nonce=(nonce) { (SCRIPT) }
            }
        }
    };
    (status, markup)
}

/// Says so if keys may be running on other replicas.
fn elsewhere(manager: &Manager) -> Markup {
    html! {
        @if let Some(slots) = manager.slots() {
            p.notice {
                (badge(Tone::Plain, "shard")) " This replica holds " (slots.len()) " of 256 slots. "
                @if slots.len() < 256 { "Other replicas reconcile the other keys. " }
                "The leader runs the controllers that are not sharded."
            }
        } @else if manager.leadership().is_some_and(|it| !it.is_leading()) {
            p.notice { (badge(Tone::Warn, "standby")) " This replica does not lead. " a href="?" { "See which does." } }
        }
    }
}

//! The SVG parts.

use kubeloop_manager::inspection::RunCount;
use maud::{Markup, html};

use super::words::{count, number, shortened, word};
use crate::{
    flow::{Flow, HEIGHT, Layout, Node, Point, Sort, WIDTH},
    view::controller_link,
};

/// A drawing of more is of no use, and would take long to lay out.
const MAX_NODES: usize = 150;
const MAX_NAME_CHARS: usize = 20;
/// Around the flow, for the outlines.
const MARGIN: usize = 2;

pub(super) fn logo() -> Markup {
    html! {
        svg viewBox="0 0 24 24" width="22" height="22" aria-hidden="true" {
            path d="M20 12a8 8 0 1 1-2.6-5.9M18.2 2.2v4.6h-4.6" {}
            circle cx="12" cy="12" r="1.6" {}
        }
    }
}

/// A bar for each period, with the failed runs at its foot.
pub(super) fn pulse(periods: &[RunCount]) -> Markup {
    const TALL: u64 = 40;
    let all = |it: &RunCount| u64::from(it.good) + u64::from(it.failed);
    let most = periods.iter().map(all).max().unwrap_or(0).max(1);
    let bar = |runs: u64| (runs * TALL).div_ceil(most).max(if runs > 0 { 3 } else { 0 });
    let (total, failed) =
        periods.iter().fold((0, 0), |sum, it| (sum.0 + all(it), sum.1 + u64::from(it.failed)));
    html! {
        @if !periods.is_empty() { figure.pulse {
            svg viewBox={ "0 0 " (periods.len() * 4) " " (TALL) } preserveAspectRatio="none" aria-hidden="true" {
                @for (at, period) in periods.iter().enumerate() {
                    @for (class, height) in [("none", 1), ("all", bar(all(period))), ("failed", bar(period.failed.into()))] {
                        @if height > 0 { rect class=(class) x=(at * 4) y=(TALL - height) width="3" height=(height) {} }
                    }
                }
            }
            figcaption.quiet {
                (count(total as usize, "reconcile")) " in 5 min" @if failed > 0 { ", " (number(failed)) " failed" }
            }
        } }
    }
}

pub(super) fn flow(flow: Flow) -> Markup {
    html! {
        @if flow.nodes.len() > MAX_NODES {
            h2 { "Flow" }
            p.quiet { "It has " (number(flow.nodes.len())) " parts, and at most " (MAX_NODES) " are drawn. Each controller's page has its own." }
        } @else if !flow.edges.is_empty() {
            h2 { "Flow" }
            div.card.flow {
                div.scroll { (graph(&flow, &flow.layout())) }
                @if flow.edges.iter().any(|it| it.is_fetch) { p.quiet { "A dashed line is a fetch." } }
            }
        }
    }
}

fn graph(flow: &Flow, layout: &Layout) -> Markup {
    let (width, height) = (layout.size.0 + 2 * MARGIN, layout.size.1);
    html! {
        svg viewBox={ "-" (MARGIN) " 0 " (width) " " (height) } width=(width) height=(height) role="group" aria-label="What feeds what" {
            @for (edge, points) in &layout.edges {
                path class={ "edge " (word(flow.nodes[edge.from].tone)) @if edge.is_fetch { " fetch" } } d=(curve(points)) {}
            }
            @for (it, &place) in flow.nodes.iter().zip(&layout.nodes) {
                @if it.sort == Sort::Controller { a href=(controller_link(&it.name)) { (node(it, place)) } } @else { (node(it, place)) }
            }
        }
    }
}

/// From the right side of the first point's node, along each lane, to the last point.
fn curve(points: &[Point]) -> String {
    let steps = points.windows(2).enumerate().map(|(step, ends)| {
        let ((x0, y0), (x1, y1)) = ((ends[0].0 + WIDTH, ends[0].1), ends[1]);
        let (start, bend) = (if step == 0 { 'M' } else { 'L' }, x0.midpoint(x1));
        format!("{start}{x0} {y0}C{bend} {y0} {bend} {y1} {x1} {y1}")
    });
    steps.collect::<String>() + "m-6 -4l6 4l-6 4"
}

fn node(node: &Node, (x, middle): Point) -> Markup {
    html! {
        g class={ "node is-" (word(node.sort)) " " (word(node.tone)) } transform={ "translate(" (x) " " (middle - HEIGHT / 2) ")" } {
            title { (node.name) }
            rect width=(WIDTH) height=(HEIGHT) rx="9" {}
            circle cx="16" cy="18" r="4" {}
            text x="28" y="23" { (shortened(&node.name, MAX_NAME_CHARS)) }
            text.remark x="28" y="40" { (word(node.sort)) " · " (node.remark) }
        }
    }
}

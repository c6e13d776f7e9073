//! Puts the nodes in columns. An edge that spans several gets a lane through each one between, so
//! that it crosses no node.

use std::collections::BTreeMap;

use super::{Edge, Flow, Sort};

pub(crate) const WIDTH: usize = 188;
pub(crate) const HEIGHT: usize = 52;
const COLUMN_GAP: usize = 72;
const ROW_GAP: usize = 14;

pub(crate) type Point = (usize, usize);

pub(crate) struct Layout {
    pub(crate) size: Point,
    /// The middle of each node's left side.
    pub(crate) nodes: Vec<Point>,
    /// Each edge, with the same point of its ends and of its lanes.
    pub(crate) edges: Vec<(Edge, Vec<Point>)>,
}

/// A node, or a lane.
#[derive(Default)]
struct Cell {
    column: usize,
    height: usize,
    middle: usize,
    fed_by: Vec<usize>,
    feeds: Vec<usize>,
}

impl Flow {
    pub(crate) fn layout(&self) -> Layout {
        let columns = self.columns();
        let node = |&column: &usize| Cell { column, height: HEIGHT, ..Cell::default() };
        let (mut cells, mut lanes) = (Vec::from_iter(columns.iter().map(node)), BTreeMap::new());
        let mut paths = Vec::new();
        for &edge in &self.edges {
            let mut path = vec![edge.from];
            for column in columns[edge.from] + 1..columns[edge.to] {
                path.push(*lanes.entry((edge.from, edge.is_fetch, column)).or_insert_with(|| {
                    cells.push(Cell { column, ..Cell::default() });
                    cells.len() - 1
                }));
            }
            path.push(edge.to);
            for step in path.windows(2) {
                cells[step[0]].feeds.push(step[1]);
                cells[step[1]].fed_by.push(step[0]);
            }
            paths.push((edge, path));
        }

        let mut stacks = vec![Vec::new(); columns.iter().max().map_or(0, |last| last + 1)];
        cells.iter().enumerate().for_each(|(at, cell)| stacks[cell.column].push(at));
        let tallest = stacks.iter().map(|stack| height(stack, &cells)).max().unwrap_or(0);
        // Each pass orders a column by where its neighbours on one side are, which untangles most edges.
        for is_forward in [true, false, true] {
            for step in 0..stacks.len() {
                let column = if is_forward { step } else { stacks.len() - 1 - step };
                stack(&mut stacks[column], &mut cells, tallest, is_forward);
            }
        }

        let point = |at: usize| (cells[at].column * (WIDTH + COLUMN_GAP), cells[at].middle);
        let edges =
            paths.into_iter().map(|(edge, path)| (edge, path.into_iter().map(point).collect()));
        Layout {
            size: ((stacks.len() * (WIDTH + COLUMN_GAP)).saturating_sub(COLUMN_GAP), tallest),
            nodes: (0..self.nodes.len()).map(point).collect(),
            edges: edges.collect(),
        }
    }

    /// Each node goes to the right of all that feed it, and the controllers go last.
    fn columns(&self) -> Vec<usize> {
        let (mut columns, count) = (vec![0; self.nodes.len()], self.nodes.len());
        // Bounded, since collections can fetch from each other in a circle.
        for _ in 0..count {
            for edge in &self.edges {
                columns[edge.to] = columns[edge.to].max(columns[edge.from] + 1).min(count);
            }
        }
        let is_controller = |at: usize| self.nodes[at].sort == Sort::Controller;
        let mut used =
            Vec::from_iter((0..count).filter(|&at| !is_controller(at)).map(|at| columns[at]));
        used.sort_unstable();
        used.dedup();
        let place = |at| {
            if is_controller(at) {
                used.len()
            } else {
                used.partition_point(|it| *it < columns[at])
            }
        };
        (0..count).map(place).collect()
    }
}

fn height(stack: &[usize], cells: &[Cell]) -> usize {
    stack.iter().map(|&at| cells[at].height + ROW_GAP).sum()
}

fn stack(stack: &mut [usize], cells: &mut [Cell], tallest: usize, by_feeders: bool) {
    stack.sort_by_cached_key(|&at| {
        let others = if by_feeders { &cells[at].fed_by } else { &cells[at].feeds };
        let sum: usize = others.iter().map(|&other| cells[other].middle).sum();
        sum.checked_div(others.len()).unwrap_or(cells[at].middle)
    });
    let mut top = (tallest - height(stack, cells)) / 2;
    for &mut at in stack {
        let room = cells[at].height + ROW_GAP;
        cells[at].middle = top + room / 2;
        top += room;
    }
}

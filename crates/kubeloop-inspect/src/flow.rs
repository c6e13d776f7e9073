//! What feeds what, from watches through collections to controllers, and where to draw each.

mod layout;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use kubeloop_manager::inspection::{ControllerReport, Inspection};

pub(crate) use self::layout::{HEIGHT, Layout, Point, WIDTH};
use crate::html::words::{Tone, count, number, phase, source_name, source_tone, watch_tone, word};

/// A source that only carries on what the controller's watches have told it.
pub(crate) const TRACKED_READS: &str = "tracked reads";

#[derive(Default)]
pub(crate) struct Flow {
    pub(crate) nodes: Vec<Node>,
    pub(crate) edges: BTreeSet<Edge>,
}

#[derive(Clone)]
pub(crate) struct Node {
    pub(crate) sort: Sort,
    pub(crate) name: String,
    pub(crate) remark: String,
    pub(crate) tone: Tone,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Sort {
    Watch,
    Collection,
    Source,
    Controller,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Edge {
    pub(crate) from: usize,
    pub(crate) to: usize,
    pub(crate) is_fetch: bool,
}

impl Flow {
    /// Everything, or what feeds one controller.
    pub(crate) fn of(state: &Inspection, only: Option<&str>) -> Self {
        let (mut flow, mut stores) = (Self::default(), HashMap::new());
        for it in &state.watches {
            let (tone, name) =
                (watch_tone(it.state), it.kind.rsplit(' ').next().unwrap_or_default());
            let remark =
                if tone == Tone::Good { count(it.objects, "object") } else { word(it.state) };
            let node = Node { sort: Sort::Watch, name: name.into(), remark, tone };
            let at = *stores.entry(it.store).or_insert_with(|| flow.add(node.clone()));
            // Of several namespaces, it shows the worst.
            if flow.nodes[at].tone < tone {
                flow.nodes[at] = node;
            }
        }
        for it in &state.collections {
            let (tone, remark) = match it.is_synced {
                true => (Tone::Good, count(it.values, "value")),
                false => (Tone::Busy, "syncing".into()),
            };
            let node = Node { sort: Sort::Collection, name: it.name.clone(), remark, tone };
            stores.entry(it.store).or_insert_with(|| flow.add(node));
        }
        for it in &state.collections {
            for (sources, is_fetch) in [(&it.inputs, false), (&it.fetches, true)] {
                let (all, to) = (sources.iter().filter_map(|it| stores.get(it)), stores[&it.store]);
                flow.edges.extend(all.map(|&from| Edge { from, to, is_fetch }));
            }
        }
        for it in state.controllers.iter().filter(|it| only.is_none_or(|name| name == it.name)) {
            flow.add_controller(it, &mut stores);
        }
        if only.is_some() { flow.upstream() } else { flow }
    }

    fn add(&mut self, node: Node) -> usize {
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    fn add_controller(&mut self, controller: &ControllerReport, stores: &mut HashMap<u64, usize>) {
        let (tone, remark) = match controller.failing {
            0 => phase(controller),
            failing => (Tone::Bad, format!("{} failing", number(failing))),
        };
        let to =
            self.add(Node { sort: Sort::Controller, name: controller.name.clone(), remark, tone });
        for it in controller.sources.iter().filter(|it| it.name != TRACKED_READS) {
            let (name, remark, tone) =
                (source_name(&it.name).into(), word(it.state), source_tone(it.state));
            let add = || self.add(Node { sort: Sort::Source, name, remark, tone });
            let from = match it.store {
                Some(store) => *stores.entry(store).or_insert_with(add),
                None => add(),
            };
            self.edges.insert(Edge { from, to, is_fetch: false });
        }
    }

    /// The controllers, and whatever leads to them.
    fn upstream(self) -> Self {
        let (mut flow, mut places) = (Self::default(), BTreeMap::new());
        let all = 0..self.nodes.len();
        let mut open = Vec::from_iter(all.filter(|&at| self.nodes[at].sort == Sort::Controller));
        while let Some(at) = open.pop() {
            places.entry(at).or_insert_with(|| {
                open.extend(self.edges.iter().rev().filter(|it| it.to == at).map(|it| it.from));
                flow.add(self.nodes[at].clone())
            });
        }
        let kept =
            |it: &Edge| Some(Edge { to: *places.get(&it.to)?, from: places[&it.from], ..*it });
        flow.edges = self.edges.iter().filter_map(kept).collect();
        flow
    }
}

//! Visits every state of a [`Model`], breadth first.

use std::{collections::hash_map::Entry, hash::Hash, ops::Index};

use foldhash::HashMap;

use super::model::{Model, Step, World};

#[derive(Debug)]
#[expect(dead_code, reason = "the steps are for the failure's message")]
pub(super) enum Violation {
    /// These steps give one key two holders.
    Overlap(Vec<Step>),
    /// After these steps the group never gets, and keeps, a fair holder for every slot.
    Stuck(Vec<Step>),
}

/// Numbers values, so that a state is small and a transition is computed once.
pub(super) struct Interner<T> {
    ids: HashMap<T, u32>,
    values: Vec<T>,
}

impl<T: Clone + Eq + Hash> Interner<T> {
    pub(super) fn id(&mut self, value: T) -> u32 {
        match self.ids.entry(value) {
            Entry::Occupied(entry) => *entry.get(),
            Entry::Vacant(entry) => {
                self.values.push(entry.key().clone());
                *entry.insert(self.values.len() as u32 - 1)
            }
        }
    }
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self { ids: HashMap::default(), values: Vec::new() }
    }
}

impl<T> Index<u32> for Interner<T> {
    type Output = T;

    fn index(&self, id: u32) -> &T {
        &self.values[id as usize]
    }
}

/// Returns the number of states.
pub(super) fn check(mut model: Model) -> Result<usize, Violation> {
    let (mut worlds, mut replicas) = (Interner::<World<u32>>::default(), Interner::default());
    worlds.id(model.start().map(|replica| replicas.id(replica)));
    let mut parents: Vec<(u32, Step)> = vec![(0, Step::Tick)];
    // For each state, what follows if nothing more goes wrong.
    let mut healed = Vec::new();
    while healed.len() < worlds.values.len() {
        let id = healed.len() as u32;
        let world = worlds[id].map(|id| replicas[id]);
        if model.has_overlap(&world) {
            return Err(Violation::Overlap(trace(&parents, id)));
        } else if world.is_runaway() {
            return Err(Violation::Stuck(trace(&parents, id)));
        }
        for (index, step) in model.steps(&world).into_iter().enumerate() {
            let next = worlds.id(model.apply(world, step).map(|replica| replicas.id(replica)));
            if next as usize == parents.len() {
                parents.push((id, step));
            }
            if index == 0 {
                healed.push(next as usize);
            }
        }
    }

    // Each such path ends in a cycle, all of whose states must be good.
    let mut visitor = vec![usize::MAX; healed.len()];
    for start in 0..healed.len() {
        let mut at = start;
        while visitor[at] == usize::MAX {
            visitor[at] = start;
            at = healed[at];
        }
        if visitor[at] == start {
            let rest =
                std::iter::successors(Some(healed[at]), |&id| (id != at).then(|| healed[id]));
            if !rest.map(|id| worlds[id as u32].map(|id| replicas[id])).all(|it| model.is_good(&it))
            {
                return Err(Violation::Stuck(trace(&parents, at as u32)));
            }
        }
    }
    Ok(healed.len())
}

fn trace(parents: &[(u32, Step)], mut id: u32) -> Vec<Step> {
    let mut steps = Vec::new();
    while id != 0 {
        steps.insert(0, parents[id as usize].1);
        id = parents[id as usize].0;
    }
    steps
}

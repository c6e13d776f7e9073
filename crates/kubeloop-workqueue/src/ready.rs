//! The order in which ready keys are handed out.

use std::collections::BTreeMap;

use crate::Slot;

pub(crate) const NONE: Slot = Slot::MAX;

/// Ready slots, each on two linked lists: its priority's lane, and the list of all by age.
///
/// Linking makes promotion and ageing constant-time and leaves no stale entries behind.
pub(crate) struct Ready {
    /// Indexed by slot; meaningful only for slots that are ready.
    nodes: Vec<Node>,
    /// Holds no empty lane.
    lanes: BTreeMap<i32, List<LANE>>,
    by_age: List<AGE>,
    len: usize,
    /// Hand-outs since the oldest key last went first.
    passes: u32,
    max_passes: u32,
}

impl Ready {
    pub(crate) fn new(max_passes: u32) -> Self {
        Self {
            nodes: Vec::new(),
            lanes: BTreeMap::new(),
            by_age: List::EMPTY,
            len: 0,
            passes: 0,
            max_passes,
        }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(crate) fn push(&mut self, slot: Slot, priority: i32) {
        if self.nodes.len() <= slot as usize {
            self.nodes.resize(slot as usize + 1, Node::default());
        }
        self.by_age.push(&mut self.nodes, slot);
        self.join_lane(slot, priority);
        self.len += 1;
    }

    /// Moves a ready slot to the back of another lane. It keeps its age, or promotion could break the ageing bound.
    pub(crate) fn promote(&mut self, slot: Slot, priority: i32) {
        self.leave_lane(slot);
        self.join_lane(slot, priority);
    }

    #[inline]
    pub(crate) fn pop(&mut self) -> Option<Slot> {
        let urgent = self.lanes.last_key_value()?.1.head;
        let oldest = self.by_age.head;
        let slot = if self.passes < self.max_passes { urgent } else { oldest };
        self.passes = if slot == oldest { 0 } else { self.passes + 1 };
        self.by_age.remove(&mut self.nodes, slot);
        self.leave_lane(slot);
        self.len -= 1;
        Some(slot)
    }

    /// Frees memory. Nothing may be ready.
    pub(crate) fn shrink(&mut self) {
        self.nodes = Vec::new();
    }

    #[inline]
    fn join_lane(&mut self, slot: Slot, priority: i32) {
        self.nodes[slot as usize].priority = priority;
        self.lanes.entry(priority).or_insert(List::EMPTY).push(&mut self.nodes, slot);
    }

    #[inline]
    fn leave_lane(&mut self, slot: Slot) {
        let priority = self.nodes[slot as usize].priority;
        let lane = self.lanes.get_mut(&priority).expect("a ready slot is in its lane");
        lane.remove(&mut self.nodes, slot);
        if lane.head == NONE {
            self.lanes.remove(&priority);
        }
    }
}

pub(crate) const LANE: usize = 0;
pub(crate) const AGE: usize = 1;

#[derive(Clone, Default)]
pub(crate) struct Node {
    links: [Link; 2],
    pub(crate) priority: i32,
}

#[derive(Clone, Copy, Default)]
struct Link {
    prev: Slot,
    next: Slot,
}

/// A doubly linked list through `Node::links[L]`.
pub(crate) struct List<const L: usize> {
    pub(crate) head: Slot,
    tail: Slot,
}

impl<const L: usize> List<L> {
    pub(crate) const EMPTY: Self = Self { head: NONE, tail: NONE };

    #[inline]
    pub(crate) fn push(&mut self, nodes: &mut [Node], slot: Slot) {
        nodes[slot as usize].links[L] = Link { prev: self.tail, next: NONE };
        match self.tail {
            NONE => self.head = slot,
            tail => nodes[tail as usize].links[L].next = slot,
        }
        self.tail = slot;
    }

    #[inline]
    pub(crate) fn remove(&mut self, nodes: &mut [Node], slot: Slot) {
        let Link { prev, next } = nodes[slot as usize].links[L];
        match prev {
            NONE => self.head = next,
            prev => nodes[prev as usize].links[L].next = next,
        }
        match next {
            NONE => self.tail = prev,
            next => nodes[next as usize].links[L].prev = prev,
        }
    }
}

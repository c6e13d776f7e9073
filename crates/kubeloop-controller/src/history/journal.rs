//! What a run has done so far.

use std::panic::RefUnwindSafe;

use kubeloop_workqueue::Causes;
use parking_lot::Mutex;

use super::Wake;

/// For each role.
const MAX_STEPS: usize = 50;

#[derive(Debug)]
pub struct Journal {
    pub(crate) wakes: Box<[Wake]>,
    pub(crate) more_wakes: u32,
    pub(crate) steps: Mutex<Steps>,
}

// A `Context` must be, and a panic leaves at worst one step unfinished.
impl RefUnwindSafe for Journal {}

#[derive(Clone, Debug, Default)]
pub struct Steps {
    pub kept: Vec<Step>,
    pub more_reads: u32,
    pub more_children: u32,
    /// Its place, if it was kept.
    latest_list: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Get,
    List,
    Child,
}

/// A read, or what was done with a child. Its texts come from [`name`](super::name).
#[derive(Clone, Debug)]
pub struct Step {
    pub role: Role,
    pub kind: String,
    pub name: String,
    /// `None` until it has one.
    pub result: Option<&'static str>,
    pub version: Option<String>,
    /// Why the cache did not answer.
    pub server_reason: Option<&'static str>,
    pub is_unwatched: bool,
}

impl Journal {
    pub(crate) fn new(causes: &Causes) -> Self {
        Self { wakes: Wake::all(causes), more_wakes: causes.more, steps: Mutex::default() }
    }

    /// Adds a step, unless the run has taken it before.
    pub fn add(&self, role: Role, kind: String, name: String) {
        let steps = &mut *self.steps.lock();
        let is_same = |it: &Step| (it.role, &it.kind, &it.name) == (role, &kind, &name);
        let earlier = steps.kept.iter().position(is_same);
        let is_child = role == Role::Child;
        let taken = steps.kept.iter().filter(|it| (it.role == Role::Child) == is_child).count();
        if role == Role::List {
            steps.latest_list = earlier.or((taken < MAX_STEPS).then_some(steps.kept.len()));
        }
        if earlier.is_some() {
            return;
        }
        if taken < MAX_STEPS {
            let (result, version, server_reason, is_unwatched) = Default::default();
            steps.kept.push(Step {
                role,
                kind,
                name,
                result,
                version,
                server_reason,
                is_unwatched,
            });
        } else {
            let more = if is_child { &mut steps.more_children } else { &mut steps.more_reads };
            *more = more.saturating_add(1);
        }
    }

    /// Changes the step that `is_meant` picks, if that was kept.
    pub fn amend(&self, is_meant: impl Fn(&Step) -> bool, change: impl FnOnce(&mut Step)) {
        self.steps.lock().kept.iter_mut().find(|step| is_meant(step)).map(change);
    }

    /// Changes the list that was made last, if that was kept and is of this kind.
    pub fn amend_list(&self, kind: &str, change: impl FnOnce(&mut Step)) {
        let steps = &mut *self.steps.lock();
        steps.latest_list.map(|at| &mut steps.kept[at]).filter(|it| it.kind == kind).map(change);
    }
}

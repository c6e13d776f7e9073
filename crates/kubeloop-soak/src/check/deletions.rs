//! Nothing that is wanted or foreign is ever deleted, and nothing foreign is changed.
//!
//! A replica's deletion of an Output names a UID that is not foreign, and has one of two reasons:
//!
//! - **Pruning.** A run of the child's own Report on that replica has begun to prune and has not
//!   applied the child. And the child was really unwanted: by a spec that the server held at some
//!   moment between the start of the pruning and the deletion, with Inputs as the server held them
//!   at some moment since the last rest. The library confirms the owner, but reads the rest from a cache.
//! - **Finalizing.** The child is in another namespace, and the driver has set out to delete its Report.
//!
//! So a child may be deleted although it is wanted again by then. Each UID that is gone at a rest
//! must have been deleted in one of these ways, or by the driver.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};

use super::timeline::Timelines;
use crate::{
    clock::Time,
    kinds::ReportSpec,
    layout::{self, SHARED},
};

/// For a proxy that is slow to read the last request of a run that was dropped.
const LAG: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Deletions {
    pub(crate) specs: Timelines<usize, ReportSpec>,
    /// Whether the get or the list that is meant for each finds it.
    pub(crate) inputs: Timelines<String, ()>,
    /// By UID.
    outputs: HashMap<String, Known>,
    /// When the driver set out to delete each Report, by UID.
    deleted_owners: HashMap<String, Time>,
    /// The UIDs that are accounted for if they vanish, and since when.
    explained: HashMap<String, Time>,
    /// By replica and Report, oldest first.
    prunings: HashMap<(usize, usize), Vec<Pruning>>,
    last_rest: Time,
    pub(super) judged: u64,
    pub(super) foreign: u64,
    pub(super) left_behind: u64,
}

/// The server, once everything has converged.
#[derive(Default)]
pub(crate) struct Rest {
    /// When the driver began to read it.
    pub(crate) began: Time,
    pub(crate) specs: HashMap<usize, ReportSpec>,
    /// Those that are found.
    pub(crate) inputs: HashSet<String>,
    /// By UID.
    pub(crate) outputs: HashMap<String, Found>,
}

pub(crate) struct Found {
    pub(crate) key: String,
    pub(crate) version: u64,
    /// The UID of its Report, unless it is foreign.
    pub(crate) owner: Option<String>,
}

struct Known {
    key: String,
    /// It existed before this.
    since: Time,
    whose: Whose,
}

enum Whose {
    Child { owner: String, was_at_rest: bool },
    Foreign { version: u64 },
}

struct Pruning {
    owner: String,
    applied: Vec<String>,
    from: Time,
    /// The end of its run.
    to: Time,
}

/// What the driver does.
impl Deletions {
    pub(crate) fn deleting_owner(&mut self, report: usize, uid: String, at: Time) {
        // Never acknowledged, since a finalizer can keep it.
        self.specs.send(report, None, at);
        self.deleted_owners.entry(uid).or_insert(at);
    }

    pub(crate) fn made_foreign(&mut self, key: String, uid: String, version: u64, since: Time) {
        self.foreign += 1;
        self.outputs.insert(uid, Known { key, since, whose: Whose::Foreign { version } });
    }

    /// It is about to delete an Output, which it has read at `version`.
    pub(crate) fn deleting(&mut self, uid: &str, version: u64, at: Time) -> Result<()> {
        self.explained.insert(uid.into(), at);
        self.outputs.get(uid).map_or(Ok(()), |known| known.check_unchanged(version))
    }

    /// The finalizer can miss only a child that was made while its Report was on its way out.
    pub(crate) fn outlived_owner(&mut self, uid: &str) -> Result<()> {
        let Some(Known { key, whose, .. }) = self.outputs.get(uid) else { return Ok(()) };
        if let (Whose::Child { was_at_rest, .. }, SHARED) = (whose, layout::split(key).0) {
            ensure!(!was_at_rest, "{key} has outlived its Report, in spite of the finalizer");
            self.left_behind += 1;
        }
        Ok(())
    }
}

/// What the replicas do.
impl Deletions {
    pub(super) fn created(&mut self, key: String, uid: String, owner: String, since: Time) {
        let whose = Whose::Child { owner, was_at_rest: false };
        self.outputs.entry(uid).or_insert(Known { key, since, whose });
    }

    pub(super) fn pruning(
        &mut self,
        run: (usize, usize),
        owner: String,
        applied: Vec<String>,
        from: Time,
    ) {
        self.prunings.entry(run).or_default().push(Pruning { owner, applied, from, to: Time::MAX });
    }

    pub(super) fn finished(&mut self, run: (usize, usize), at: Time) {
        if let Some(last) = self.prunings.get_mut(&run).and_then(|all| all.last_mut()) {
            last.to = last.to.min(at);
        }
    }

    /// Judges a request of the run's replica. One whose outcome is unknown breaks no rule by itself,
    /// but explains the loss of its object only if it keeps them.
    pub(super) fn requested(
        &mut self,
        run: (usize, usize),
        key: &str,
        uid: Option<&str>,
        at: Time,
        status: Option<u16>,
    ) -> Result<()> {
        let uid =
            uid.with_context(|| format!("it deleted whatever is called {key}, without a UID"))?;
        let verdict = match status {
            Some(400..500) => return Ok(()),
            _ => self.check_reason(run, key, uid, at),
        };
        let is_done = matches!(status, Some(200..300));
        if is_done || verdict.is_ok() {
            self.explained.insert(uid.into(), at);
        }
        self.judged += u64::from(is_done);
        if is_done { verdict.with_context(|| format!("it deleted {key}")) } else { Ok(()) }
    }

    fn check_reason(&self, run: (usize, usize), key: &str, uid: &str, at: Time) -> Result<()> {
        let report = run.1;
        // Unknown if the answer to its creation was lost.
        let owner = match self.outputs.get(uid).map(|known| &known.whose) {
            Some(Whose::Foreign { .. }) => bail!("that is foreign"),
            Some(Whose::Child { owner, .. }) => Some(owner),
            None => None,
        };
        let is_owner_going = match owner {
            Some(owner) => self.deleted_owners.get(owner).is_some_and(|&since| since <= at),
            None => self.specs.between(&report, Time::ZERO, at).iter().any(Option::is_none),
        };
        if is_owner_going && layout::split(key).0 == SHARED {
            return Ok(());
        }

        let prunings = self.prunings.get(&run).into_iter().flatten();
        let pruning =
            prunings.rev().find(|it| it.from <= at).filter(|it| it.to >= at.saturating_sub(LAG));
        let pruning = pruning.context("no run of its Report was pruning")?;
        ensure!(owner.is_none_or(|it| *it == pruning.owner), "that is an earlier Report's child");
        ensure!(pruning.applied.iter().all(|it| it != key), "the same run had applied that");
        let was_always_found =
            |key: &String| !self.inputs.between(key, Time::ZERO, at).contains(&None);
        let is_unwanted = |spec: ReportSpec| {
            let has_input = was_always_found(&layout::input_key(spec.group));
            let has_members = layout::member_keys(spec.group).iter().any(was_always_found);
            layout::wanted(report, &spec, has_input, has_members).iter().all(|it| it != key)
        };
        let specs = self.specs.between(&report, pruning.from, at);
        ensure!(specs.into_iter().flatten().any(is_unwanted), "that was wanted all the time");
        Ok(())
    }

    /// Accounts for each Output that has gone or changed, and starts again from `rest`.
    pub(super) fn at_rest(&mut self, rest: &Rest) -> Vec<String> {
        let mut found = Vec::new();
        self.outputs.retain(|uid, known| match rest.outputs.get(uid) {
            Some(now) => {
                found.extend(known.check_unchanged(now.version).err().map(|it| it.to_string()));
                true
            }
            None if known.since >= rest.began => true,
            None => {
                let unexplained = !self.explained.contains_key(uid);
                found.extend(
                    unexplained.then(|| format!("{} has vanished for no good reason", known.key)),
                );
                false
            }
        });
        for (uid, Found { key, owner, .. }) in &rest.outputs {
            let Some(owner) = owner.clone() else { continue };
            let whose = Whose::Child { owner, was_at_rest: true };
            self.outputs.insert(uid.clone(), Known { key: key.clone(), since: rest.began, whose });
        }

        let last_rest = std::mem::replace(&mut self.last_rest, rest.began);
        self.explained.retain(|_, at| *at >= last_rest);
        let owners = HashSet::<&String>::from_iter(rest.outputs.values().flat_map(|it| &it.owner));
        self.deleted_owners.retain(|uid, at| *at >= last_rest || owners.contains(uid));
        self.prunings.retain(|_, all| {
            all.retain(|it| it.to >= rest.began.saturating_sub(LAG) && it.from >= last_rest);
            !all.is_empty()
        });
        self.specs.reset(rest.began, |report| rest.specs.get(report).copied());
        self.inputs.reset(rest.began, |key| rest.inputs.contains(key).then_some(()));
        found
    }
}

impl Known {
    fn check_unchanged(&self, now: u64) -> Result<()> {
        let is_changed = matches!(self.whose, Whose::Foreign { version } if version != now);
        ensure!(!is_changed, "{} is foreign, and has been changed", self.key);
        Ok(())
    }
}

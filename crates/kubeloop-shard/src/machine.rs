//! The protocol, as a state machine with no I/O and no clock. The driver and the model checker both
//! run it.
//!
//! Its one rule: a member's entry in the table covers everything that the member may be working on.
//! So work starts only after a write that added the slots has succeeded, and a member takes slots
//! out only when they have drained. Others remove an entry only when its member's term is over.

use std::{collections::BTreeMap, iter, num::NonZeroU32, sync::Arc, time::Duration};

use kubeloop_core::slot_hash;

use crate::{
    Blocked, Slots,
    table::{Entry, Table, UNKNOWN, duration},
    view::{TableLease, View},
};

/// How often the pause after a conflict can double.
const MAX_DOUBLINGS: u32 = 4;

/// One replica's part in the protocol. Every duration in it is the time that remains.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Machine {
    settings: Settings,
    /// The UID of our Lease. An unsharded leader has none, and only empties the table.
    me: Option<String>,
    view: Arc<View>,
    /// The server has a later table than the view.
    is_outdated: bool,
    pending: Option<Pending>,
    is_leaving: bool,
    gate: Gate,

    /// Ours in the table, and waiting for a look at the leader's Lease.
    claimed: Slots,
    granted: Slots,
    /// No longer granted, and perhaps still worked on.
    draining: Slots,

    /// The members that have a share, in order.
    peers: Vec<String>,
    /// Until the peers have stood still for long enough to release slots to them.
    settling: Duration,
    /// For each member of the view, in its order: until it counts as dead.
    silences: Vec<Duration>,
    /// For entries whose Lease is gone: until their term is certainly over.
    absences: BTreeMap<String, Duration>,
    /// Until the next request.
    pause: Duration,
    /// Until the leader's Lease is read again.
    recheck: Duration,
    /// In a row.
    conflicts: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Settings {
    pub(crate) layout: &'static str,
    pub(crate) lease_seconds: NonZeroU32,
    pub(crate) retry_period: Duration,
    pub(crate) settle_period: Duration,
    /// After a conflict, writers spread themselves over this much for each member.
    pub(crate) spacing: Duration,
    pub(crate) has_leader_lease: bool,
}

/// Whether an unsharded leader keeps us from holding slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Gate {
    Open,
    Unknown,
    Barred,
    /// The leader's Lease does not say.
    Vacant,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Request {
    /// Creates the table's Lease, with no table on it.
    Create,
    /// Refused unless the Lease is still `base`.
    Write { base: Arc<TableLease>, table: Table },
    /// Deletes a member's Lease. Refused unless it still has this version.
    Evict { name: String, uid: String, version: String },
    /// Reads the leader's Lease. Refused if an unsharded replica holds it.
    CheckLeader,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Answer {
    Done,
    Refused,
    /// The leader's Lease is missing, or has lost its holder without a release.
    Vacant,
    /// It may have taken effect, or may yet.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Pending {
    Create,
    Write { base: String, claim: Slots },
    Evict { uid: String },
    CheckLeader,
}

impl Machine {
    pub(crate) fn new(settings: Settings, me: Option<String>, view: Arc<View>) -> Self {
        let mut machine = Self {
            gate: if settings.has_leader_lease && me.is_some() {
                Gate::Unknown
            } else {
                Gate::Open
            },
            settings,
            me,
            view: Arc::default(),
            is_outdated: false,
            pending: None,
            is_leaving: false,
            claimed: Slots::NONE,
            granted: Slots::NONE,
            draining: Slots::NONE,
            peers: Vec::new(),
            settling: Duration::ZERO,
            silences: Vec::new(),
            absences: BTreeMap::new(),
            pause: Duration::ZERO,
            recheck: Duration::ZERO,
            conflicts: 0,
        };
        machine.observe(view);
        machine
    }

    /// The slots on which work may start.
    pub(crate) fn granted(&self) -> Slots {
        self.granted
    }

    /// The slots whose work must end, which [`Self::drained`] then reports.
    pub(crate) fn draining(&self) -> Slots {
        self.draining
    }

    pub(crate) fn view(&self) -> &View {
        &self.view
    }

    pub(crate) fn problem(&self) -> Option<Blocked> {
        if self.gate == Gate::Barred {
            return Some(Blocked::UnshardedLeader);
        }
        match self.view.table.as_ref().map(|lease| &lease.content) {
            None => Some(Blocked::MissingTable),
            Some(Err(problem)) => Some(problem.clone()),
            Some(Ok(table)) if table.is_rebuilding() => Some(Blocked::RebuiltTable),
            Some(Ok(table)) if self.me.is_some() && table.layout != self.settings.layout => {
                Some(Blocked::OtherLayout { layout: table.layout.chars().take(63).collect() })
            }
            Some(Ok(_)) => (self.gate == Gate::Vacant).then_some(Blocked::UnknownLeader),
        }
    }

    /// A member has left, and may delete its Lease. An unsharded leader may start its work.
    pub(crate) fn is_finished(&self) -> bool {
        let Some(me) = &self.me else {
            let is_unused = self.view.table.is_none() && self.view.members.is_empty();
            return is_unused || self.view.table().is_some_and(|table| table.free() == Slots::ALL);
        };
        let entry = self.view.table().and_then(|table| table.members.get(me));
        self.is_leaving
            && self.held().is_empty()
            && self.pending.is_none()
            && !self.is_outdated
            && entry.is_none_or(|entry| entry.slots.is_empty())
    }

    /// How long until time alone can change something.
    pub(crate) fn next_timer(&self) -> Option<Duration> {
        let timers = [&self.settling, &self.pause, &self.recheck].into_iter();
        let timers = timers.chain(&self.silences).chain(self.absences.values());
        timers.copied().filter(|timer| !timer.is_zero()).min()
    }

    /// Call it before any other input, so that a wait which that begins is not cut short.
    pub(crate) fn elapse(&mut self, time: Duration) {
        let was_settling = !self.settling.is_zero();
        let timers = [&mut self.settling, &mut self.pause, &mut self.recheck].into_iter();
        for timer in timers.chain(&mut self.silences).chain(self.absences.values_mut()) {
            *timer = timer.saturating_sub(time);
        }
        if was_settling && self.settling.is_zero() {
            self.review();
        }
    }

    pub(crate) fn observe(&mut self, view: Arc<View>) {
        let old = std::mem::replace(&mut self.view, view.clone());
        if !Arc::ptr_eq(&old.members, &view.members) {
            self.time_members(&old);
        }
        if old.table_version() != view.table_version() {
            self.is_outdated = false;
            if old.table.is_none() {
                self.pause = Duration::ZERO;
            }
            let is_recalled = view.table().is_some_and(|table| table.recalled);
            if is_recalled && self.settings.has_leader_lease && self.gate == Gate::Open {
                self.gate = Gate::Unknown;
            }
        }
        self.time_absences();
        self.find_peers();
        self.review();
    }

    pub(crate) fn drained(&mut self, slots: Slots) {
        self.draining = self.draining - slots;
    }

    pub(crate) fn leave(&mut self) {
        self.is_leaving = true;
        self.review();
    }

    /// Whether it waits for an answer, or for the end of a pause, before it looks for something to send.
    pub(crate) fn is_between_requests(&self) -> bool {
        self.pending.is_some() || !self.pause.is_zero()
    }

    /// What to send now. There is one request at a time, and each needs an [`answer`](Self::answer).
    pub(crate) fn request(&mut self) -> Option<Request> {
        if self.is_between_requests() || !self.is_listed() || self.is_finished() {
            return None;
        }
        let (pending, request) = self.choose()?;
        self.pending = Some(pending);
        Some(request)
    }

    pub(crate) fn answer(&mut self, answer: Answer) {
        match (self.pending.take().expect("an answer follows a request"), answer) {
            (_, Answer::Unknown) => self.pause = self.settings.retry_period,
            (Pending::Create, _) if self.view.table.is_some() => {}
            (Pending::Create, _) => self.pause = self.settings.retry_period,
            (Pending::Write { base, claim }, _) => {
                self.is_outdated = self.view.table_version() == Some(&base);
                if answer == Answer::Refused {
                    self.back_off(&base);
                } else if self.settings.has_leader_lease {
                    (self.claimed, self.conflicts) = (claim, 0);
                } else {
                    (self.granted, self.conflicts) = (self.granted | claim, 0);
                }
            }
            (Pending::Evict { uid }, _) => {
                let mut members = self.view.members.iter().zip(&mut self.silences);
                if let Some(((_, lease), silence)) = members.find(|((id, _), _)| **id == uid) {
                    *silence = duration(lease.seconds);
                }
                if answer == Answer::Done {
                    // The server has confirmed that it stood still, which a late watch cannot.
                    self.absences.insert(uid, Duration::ZERO);
                }
            }
            (Pending::CheckLeader, Answer::Done) => {
                self.gate = Gate::Open;
                self.granted = self.granted | std::mem::take(&mut self.claimed);
            }
            (Pending::CheckLeader, Answer::Refused) => {
                (self.gate, self.recheck) = (Gate::Barred, self.settings.retry_period);
            }
            (Pending::CheckLeader, Answer::Vacant) => {
                (self.gate, self.recheck) = (Gate::Vacant, self.settings.retry_period);
            }
        }
        self.review();
    }

    fn held(&self) -> Slots {
        self.claimed | self.granted | self.draining
    }

    /// False until the view has caught up with our joining, and once our Lease is gone.
    fn is_listed(&self) -> bool {
        self.me.as_ref().is_none_or(|me| self.view.members.contains_key(me))
    }

    fn share(&self) -> usize {
        let rank = self.me.as_ref().and_then(|me| self.peers.binary_search(me).ok());
        let (slots, peers) = (Slots::ALL.len(), self.peers.len());
        rank.map_or(0, |rank| slots / peers + usize::from(rank < slots % peers))
    }

    /// Starts the count again for each Lease that has changed.
    fn time_members(&mut self, old: &View) {
        let mut before = old.members.iter().zip(std::mem::take(&mut self.silences)).peekable();
        for (id, lease) in self.view.members.iter() {
            while before.next_if(|((old_id, _), _)| *old_id < id).is_some() {}
            self.silences.push(match before.peek() {
                Some(((old_id, old), left)) if *old_id == id && old.version == lease.version => {
                    *left
                }
                _ => {
                    self.absences.remove(id);
                    duration(lease.seconds)
                }
            });
        }
    }

    /// A member has a Lease before it has an entry, and never gets it back. So if a view shows only
    /// the entry, the term ends within the Lease's duration.
    fn time_absences(&mut self) {
        let Some(table) = self.view.table() else { return self.absences.clear() };
        self.absences.retain(|id, _| table.members.contains_key(id));
        let mut leases = self.view.members.keys().peekable();
        for (id, entry) in &table.members {
            while leases.next_if(|lease| *lease < id).is_some() {}
            if leases.next_if_eq(&id).is_none() && !entry.slots.is_empty() {
                self.absences.entry(id.clone()).or_insert(duration(entry.seconds));
            }
        }
    }

    fn find_peers(&mut self) {
        let entries = self.view.table().into_iter().flat_map(|table| &table.members);
        let leavers = Vec::from_iter(entries.filter(|(_, entry)| entry.leaving).map(|(id, _)| id));
        let peers = self.view.members.iter().filter_map(|(id, lease)| {
            let has_layout = lease.layout.as_deref() == Some(self.settings.layout);
            (has_layout && !leavers.contains(&id)).then_some(id)
        });
        if !peers.clone().eq(&self.peers) {
            self.peers = peers.cloned().collect();
            self.settling = self.settings.settle_period;
        }
    }

    /// Revokes what we may not keep.
    fn review(&mut self) {
        let mut keep = self.granted | self.claimed;
        if self.is_leaving || self.gate != Gate::Open || !self.is_listed() {
            keep = Slots::NONE;
        } else if !self.is_outdated {
            let entry =
                self.view.table().zip(self.me.as_ref()).filter(|_| self.problem().is_none());
            let entry = entry.and_then(|(table, me)| table.members.get(me));
            keep = keep & entry.map_or(Slots::NONE, |entry| entry.slots);
            if self.settling.is_zero() {
                keep = keep.first(self.share());
            }
        }
        self.draining = self.draining | (self.granted - keep);
        (self.granted, self.claimed) = (self.granted & keep, self.claimed & keep);
    }

    /// Members that retried at once would need a number of writes that grows with their square.
    fn back_off(&mut self, base: &str) {
        let members = u32::try_from(self.view.members.len()).unwrap_or(u32::MAX);
        let window = self.settings.spacing.saturating_mul(members);
        let window = window.saturating_mul(1 << self.conflicts);
        let draw =
            slot_hash(&[self.me.as_deref().unwrap_or_default(), base]) as f64 / u64::MAX as f64;
        self.pause = window.min(duration(self.settings.lease_seconds)).mul_f64(draw);
        if !self.pause.is_zero() {
            self.conflicts = (self.conflicts + 1).min(MAX_DOUBLINGS);
        }
    }

    fn choose(&mut self) -> Option<(Pending, Request)> {
        // An unsharded leader takes its Lease and then reads the table. We do it the other way
        // round, so at least one sees the other.
        if !self.claimed.is_empty() {
            return Some((Pending::CheckLeader, Request::CheckLeader));
        }
        let Some(base) = self.view.table.clone() else {
            return (!self.is_leaving).then_some((Pending::Create, Request::Create));
        };
        let change = match &base.content {
            Err(Blocked::NewerTable { .. }) => return None,
            _ if self.is_outdated => None,
            Err(_) => Some((self.rebuild(&base), Slots::NONE)),
            Ok(table) => self.change(table),
        };
        if let Some((table, claim)) = change {
            let pending = Pending::Write { base: base.version.clone(), claim };
            return Some((pending, Request::Write { base, table }));
        }
        if !self.is_outdated {
            self.conflicts = 0;
        }
        if self.is_leaving {
            return None;
        }
        let mut members = self.view.members.iter().zip(&self.silences);
        let dead = members.find(|((id, _), left)| left.is_zero() && self.me.as_ref() != Some(id));
        if let Some(((uid, lease), _)) = dead {
            let (name, version) = (lease.name.clone(), lease.version.clone());
            let request = Request::Evict { name, uid: uid.clone(), version };
            return Some((Pending::Evict { uid: uid.clone() }, request));
        }
        (self.me.is_some() && self.gate != Gate::Open && self.recheck.is_zero())
            .then_some((Pending::CheckLeader, Request::CheckLeader))
    }

    /// A member with a late watch may still work under the lost table, for any length of time. So each
    /// is given every slot, until it says otherwise or dies. One more entry, which has no Lease and
    /// so lasts one duration, covers members that have lost theirs.
    fn rebuild(&self, base: &TableLease) -> Table {
        let everything = |seconds| Entry { slots: Slots::ALL, seconds, leaving: false };
        let known = self.view.members.iter().map(|(id, lease)| (id.clone(), lease.seconds));
        let durations = self.view.members.values().map(|lease| lease.seconds);
        let longest = durations.fold(self.settings.lease_seconds, Ord::max);
        let all = known.chain(iter::once((format!("{UNKNOWN}{}", base.version), longest)));
        let members = all.map(|(id, seconds)| (id, everything(seconds))).collect();
        Table::new(&base.uid, self.settings.layout, members)
    }

    /// The table as we want it, if that differs, and the slots that we would gain.
    fn change(&self, table: &Table) -> Option<(Table, Slots)> {
        let has_layout = table.layout == self.settings.layout;
        if !has_layout && !self.held().is_empty() {
            // Our slots' numbers would mean other keys.
            return None;
        }
        let is_over = |id: &String| self.absences.get(id).is_some_and(Duration::is_zero);
        let claim = self.claim(table, is_over);
        let slots = self.held() | claim;
        let entry = Entry { slots, seconds: self.settings.lease_seconds, leaving: self.is_leaving };
        let stored = self.me.as_ref().and_then(|me| table.members.get(me));
        // A leaver's mark outlasts its slots, or its Lease would give it a share again.
        let entry = (!slots.is_empty() || (self.is_leaving && stored.is_some())).then_some(entry);
        let recalled = self.me.is_none() || (table.recalled && claim.is_empty());
        if claim.is_empty()
            && recalled == table.recalled
            && stored == entry.as_ref()
            && !self.absences.keys().any(|id| is_over(id) && table.members.contains_key(id))
        {
            return None;
        }

        let mut next = table.clone();
        next.members.retain(|id, _| !is_over(id) && self.me.as_ref() != Some(id));
        // The mark of one that has gone is worth no write of its own.
        next.members.retain(|id, it| !it.slots.is_empty() || self.view.members.contains_key(id));
        next.members.extend(self.me.clone().zip(entry));
        (next.serial, next.recalled) = (table.serial.wrapping_add(1), recalled);
        if !claim.is_empty() {
            next.layout = self.settings.layout.into();
        }
        Some((next, claim))
    }

    fn claim(&self, table: &Table, is_over: impl Fn(&String) -> bool) -> Slots {
        let wanted = self.share().saturating_sub(self.granted.len());
        if wanted == 0 || self.is_leaving || self.gate != Gate::Open {
            return Slots::NONE;
        }
        let others = table.members.iter().filter(|(id, _)| self.me.as_ref() != Some(id));
        let others = others.filter(|(id, _)| !is_over(id));
        let free = others.fold(Slots::ALL, |free, (_, entry)| free - entry.slots);
        let is_in_use = || {
            let mut layouts = self.view.members.values().map(|lease| lease.layout.as_ref());
            free != Slots::ALL || layouts.any(|layout| layout == Some(&table.layout))
        };
        if table.layout != self.settings.layout && is_in_use() {
            return Slots::NONE;
        }
        (free - self.held()).first(wanted)
    }
}

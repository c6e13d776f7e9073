//! Up to three [`Machine`]s, their work and their server, with everything that can go wrong.
//!
//! Time moves in ticks, and a Lease lasts two. So does a term, which leaves no margin at all. Between
//! ticks the healthy replicas' steps happen in every order. A fault can begin at any point, and last
//! for any number of ticks.

use std::num::NonZeroU32;

use foldhash::HashMap;

use super::{checker::Interner, *};
use crate::{
    machine::{Answer, Machine, Request, Settings},
    table::{Table, UNKNOWN},
    view::{MemberLease, TableLease, View},
};

const REPLICAS: usize = 3;
const LEASE: NonZeroU32 = NonZeroU32::new(2).unwrap();

#[derive(Clone, Copy, Debug)]
pub(super) struct Scenario {
    pub(super) roles: &'static [Role],
    /// So many are at rest when it begins. The others may join at any time.
    pub(super) settled: usize,
    pub(super) kinds: &'static [Kind],
    /// How many faults may happen.
    pub(super) faults: u8,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Role {
    Sharded(Layout),
    /// It joins by winning the leader's Lease, and loses that when it crashes.
    Unsharded,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Pause,
    /// The watch falls behind. It may deliver one old view, or none, before it catches up.
    Lag,
    SlowWork,
    LostAnswer,
    /// A request times out, and reaches the server at any later time, or never.
    LateRequest,
    Crash,
    Leave,
    DeleteLease,
    DeleteTable,
    DamageTable,
    /// Until somebody deletes it.
    NewerTable,
    /// The unsharded leader's Lease is deleted. It puts that back, or after its term another does.
    DeleteLeader,
}

/// A mistake in the protocol. It is planted between the machine and its surroundings.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Bug {
    UnconditionalWrite,
    UnconditionalEviction,
    ReleaseWithoutAwaiting,
    NoAnswerMeansDone,
    NoSerial,
    ShortWaitForVanishedLease,
    MemberRecreatesLease,
    RebuildOnlyWaits,
    RebuildTrustsLeases,
    NoLookAtLeader,
    MissingLeaderIsClear,
    NoEviction,
    NoRecall,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Step {
    Tick,
    Join(usize),
    Send(usize),
    Answer(usize),
    Observe(usize),
    ObserveOld(usize),
    Drain(usize),
    Finish(usize),
    Arrive(usize),
    Recover(usize, Kind),
    Fault(usize, Kind),
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct World<R = Replica> {
    stored: Stored,
    /// Of the table.
    version: u8,
    faults: u8,
    is_leader_deleted: bool,
    replicas: [R; REPLICAS],
    late: [Option<u32>; REPLICAS],
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Stored {
    table: Option<u32>,
    /// Their versions, or 0.
    leases: [u8; REPLICAS],
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Replica {
    has_joined: bool,
    /// The ticks that remain. At 0 the replica is gone.
    term: u8,
    machine: u32,
    seen: Stored,
    old_view: Option<Stored>,
    answer: Option<Answer>,
    /// A bit for each [`Kind`] that lasts.
    troubles: u8,
    /// What it really works on, whatever its machine believes.
    working: Slots,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Input {
    Elapse,
    Observe(Stored),
    Request,
    Answer(Answer),
    Drained,
    Leave,
}

pub(super) struct Model {
    scenario: Scenario,
    bug: Option<Bug>,
    machines: Interner<Machine>,
    tables: Interner<Arc<TableLease>>,
    requests: Interner<Request>,
    transitions: HashMap<(u32, Input), (u32, Option<u32>)>,
    /// The table that a request stores, by the request and the new version.
    writes: HashMap<(u32, u8), u32>,
}

impl<R> World<R> {
    /// Far more writes than any scenario needs: the members keep undoing each other's.
    pub(super) fn is_runaway(&self) -> bool {
        self.version > 100
    }

    pub(super) fn map<T>(self, convert: impl FnMut(R) -> T) -> World<T> {
        let Self { stored, version, faults, is_leader_deleted, replicas, late } = self;
        World { stored, version, faults, is_leader_deleted, replicas: replicas.map(convert), late }
    }
}

impl Replica {
    fn has(&self, kind: Kind) -> bool {
        self.troubles & 1 << kind as u8 != 0
    }
}

impl Model {
    pub(super) fn new(scenario: Scenario, bug: Option<Bug>) -> Self {
        let (machines, tables, requests, transitions, writes) = Default::default();
        Self { scenario, bug, machines, tables, requests, transitions, writes }
    }

    pub(super) fn start(&mut self) -> World {
        let joins = (0..self.scenario.settled).map(Step::Join);
        let mut world = joins.fold(World::default(), |world, step| self.apply(world, step));
        for _ in 0..200 {
            let step = self.steps(&world)[0];
            world = self.apply(world, step);
        }
        World { faults: self.scenario.faults, ..world }
    }

    pub(super) fn has_overlap(&self, world: &World) -> bool {
        let roles = self.scenario.roles;
        (0..roles.len()).any(|a| {
            (0..a).any(|b| {
                let (ours, theirs) = (world.replicas[a].working, world.replicas[b].working);
                !ours.is_empty()
                    && !theirs.is_empty()
                    && (roles[a] != roles[b] || !(ours & theirs).is_empty())
            })
        })
    }

    /// The replicas of one role share all slots evenly, and an unsharded leader goes first.
    pub(super) fn is_good(&self, world: &World) -> bool {
        let live = world.replicas.iter().zip(self.scenario.roles).filter(|(it, _)| it.term > 0);
        let live = Vec::from_iter(live);
        let is_even = |role: &Role| {
            let team = live.iter().filter(|it| it.1 == role);
            let shares = Vec::from_iter(team.map(|it| it.0.working.len()));
            shares.iter().sum::<usize>() == 256 && shares.iter().all(|&it| it >= 256 / shares.len())
        };
        if self.is_led_unsharded(world) {
            return is_even(&Role::Unsharded);
        }
        live.is_empty() || live.iter().any(|it| is_even(it.1))
    }

    /// What can happen next. The first step is never a new fault, and ends an old one if it can.
    pub(super) fn steps(&mut self, world: &World) -> Vec<Step> {
        let (mut recoveries, mut prompt, mut others) = (Vec::new(), Vec::new(), Vec::new());
        for (i, &role) in self.scenario.roles.iter().enumerate() {
            let replica = &world.replicas[i];
            if world.late[i].is_some() {
                others.push(Step::Arrive(i));
            }
            if !replica.has_joined {
                others.push(Step::Join(i));
            }
            if replica.term == 0 {
                continue;
            }
            let is_unsharded = role == Role::Unsharded;
            let is_done = is_unsharded && !replica.working.is_empty();
            let is_awake = !replica.has(Kind::Pause) && !is_done;
            let can_send = is_awake && self.feed(replica.machine, Input::Request).1.is_some();
            let machine = &self.machines[replica.machine];
            if is_awake {
                prompt.extend(replica.answer.map(|_| Step::Answer(i)));
                if replica.seen != world.stored && !replica.has(Kind::Lag) {
                    prompt.push(Step::Observe(i));
                }
                others.extend(replica.old_view.map(|_| Step::ObserveOld(i)));
                if !machine.draining().is_empty() && !replica.has(Kind::SlowWork) {
                    prompt.push(Step::Drain(i));
                }
                prompt.extend(machine.is_finished().then_some(Step::Finish(i)));
                prompt.extend(can_send.then_some(Step::Send(i)));
            }
            for &kind in self.scenario.kinds {
                let lasts = matches!(kind, Kind::Pause | Kind::Lag | Kind::SlowWork);
                if lasts && replica.has(kind) {
                    recoveries.push(Step::Recover(i, kind));
                    continue;
                }
                // A fault that would change nothing yet can as well begin later.
                let applies = match kind {
                    Kind::Pause => !is_done,
                    Kind::Lag => !is_done && replica.seen != world.stored,
                    Kind::SlowWork => !machine.draining().is_empty(),
                    Kind::LostAnswer | Kind::LateRequest => can_send,
                    Kind::Crash => true,
                    Kind::Leave => is_awake && !is_unsharded,
                    Kind::DeleteLease => world.stored.leases[i] != 0,
                    Kind::DeleteLeader => is_unsharded && !world.is_leader_deleted,
                    Kind::DeleteTable | Kind::DamageTable | Kind::NewerTable => false,
                };
                others.extend((applies && world.faults > 0).then_some(Step::Fault(i, kind)));
            }
        }
        recoveries.extend(world.is_leader_deleted.then_some(Step::Recover(0, Kind::DeleteLeader)));
        if let Some(table) = world.stored.table {
            if matches!(self.tables[table].content, Err(Blocked::NewerTable { .. })) {
                recoveries.push(Step::Recover(0, Kind::NewerTable));
            }
            for &kind in self.scenario.kinds.iter().filter(|_| world.faults > 0) {
                if matches!(kind, Kind::DeleteTable | Kind::DamageTable | Kind::NewerTable) {
                    others.push(Step::Fault(0, kind));
                }
            }
        }
        if prompt.is_empty() {
            prompt.push(Step::Tick);
        }
        recoveries.append(&mut prompt);
        recoveries.append(&mut others);
        recoveries
    }

    pub(super) fn apply(&mut self, mut world: World, step: Step) -> World {
        let w = &mut world;
        match step {
            Step::Tick => (0..REPLICAS).for_each(|i| self.tick(w, i)),
            Step::Join(i) => self.join(w, i),
            Step::Send(i) => {
                let request = self.input(w, i, Input::Request).unwrap();
                w.replicas[i].answer = Some(self.serve(w, request));
            }
            Step::Answer(i) => {
                let answer = match w.replicas[i].answer.take().unwrap() {
                    Answer::Unknown if self.bug == Some(Bug::NoAnswerMeansDone) => Answer::Done,
                    answer => answer,
                };
                self.input(w, i, Input::Answer(answer));
            }
            Step::Observe(i) | Step::ObserveOld(i) => {
                let view = w.replicas[i].old_view.take().unwrap_or(w.stored);
                w.replicas[i].seen = view;
                self.input(w, i, Input::Observe(view));
            }
            Step::Drain(i) => {
                let replica = &mut w.replicas[i];
                replica.working = replica.working - self.machines[replica.machine].draining();
                self.input(w, i, Input::Drained);
            }
            Step::Finish(i) if self.scenario.roles[i] == Role::Unsharded => {
                w.replicas[i] = Replica {
                    has_joined: true,
                    term: 1,
                    working: Slots::ALL,
                    ..Replica::default()
                };
            }
            Step::Finish(i) => {
                assert!(self.bug.is_some() || w.replicas[i].working.is_empty());
                w.stored.leases[i] = 0;
                end(w, i);
            }
            Step::Arrive(i) => {
                let request = w.late[i].take().unwrap();
                self.serve(w, request);
            }
            Step::Recover(_, Kind::NewerTable) => w.stored.table = None,
            Step::Recover(_, Kind::DeleteLeader) => w.is_leader_deleted = false,
            Step::Recover(i, kind) => {
                w.replicas[i].troubles &= !(1 << kind as u8);
                w.replicas[i].old_view.take_if(|_| kind == Kind::Lag);
            }
            Step::Fault(i, kind) => self.fault(w, i, kind),
        }
        // Forgetting what can no longer succeed saves states.
        let stored = world.stored;
        for late in &mut world.late {
            late.take_if(|request| !self.is_current(stored, &self.requests[*request]));
        }
        world
    }

    fn fault(&mut self, w: &mut World, i: usize, kind: Kind) {
        w.faults -= 1;
        match kind {
            Kind::Pause | Kind::SlowWork => w.replicas[i].troubles |= 1 << kind as u8,
            Kind::Lag => {
                w.replicas[i].troubles |= 1 << kind as u8;
                w.replicas[i].old_view = Some(w.stored);
            }
            Kind::LostAnswer | Kind::LateRequest => {
                let request = self.input(w, i, Input::Request).unwrap();
                w.replicas[i].answer = Some(Answer::Unknown);
                if kind == Kind::LostAnswer {
                    self.serve(w, request);
                } else {
                    w.late[i] = Some(request);
                }
            }
            Kind::Crash => end(w, i),
            Kind::Leave => _ = self.input(w, i, Input::Leave),
            Kind::DeleteLease => w.stored.leases[i] = 0,
            Kind::DeleteLeader => w.is_leader_deleted = true,
            Kind::DeleteTable => w.stored.table = None,
            Kind::DamageTable | Kind::NewerTable => {
                let text = if kind == Kind::NewerTable { r#"{"v":2}"# } else { "" };
                w.version += 1;
                w.stored.table = Some(self.table(w.version, Table::parse(text, "")));
            }
        }
    }

    fn join(&mut self, w: &mut World, i: usize) {
        let (me, layout) = match self.scenario.roles[i] {
            Role::Sharded(layout) => (Some(i.to_string()), layout),
            Role::Unsharded => (None, Layout::Key),
        };
        let settings = Settings {
            layout: layout.name(),
            lease_seconds: LEASE,
            retry_period: secs(1),
            settle_period: secs(1),
            spacing: Duration::ZERO,
            has_leader_lease: self.scenario.roles.contains(&Role::Unsharded),
        };
        // It lists before it has a Lease.
        let seen = w.stored;
        w.stored.leases[i] = me.is_some().into();
        let machine = Machine::new(settings, me, self.view(seen));
        let machine = self.machines.id(machine);
        w.replicas[i] = Replica { has_joined: true, term: 2, machine, seen, ..Replica::default() };
    }

    fn tick(&mut self, w: &mut World, i: usize) {
        if w.replicas[i].term == 0 {
            return;
        }
        if self.scenario.roles[i] == Role::Unsharded {
            if w.replicas[i].working.is_empty() {
                self.input(w, i, Input::Elapse);
            }
            return;
        }
        self.input(w, i, Input::Elapse);
        w.replicas[i].term -= 1;
        let is_renewing = !w.replicas[i].has(Kind::Pause);
        let has_lease = w.stored.leases[i] != 0 || self.bug == Some(Bug::MemberRecreatesLease);
        if w.replicas[i].term == 0 || (is_renewing && !has_lease) {
            end(w, i);
        } else if is_renewing {
            // Versions are only compared for equality, so one that nobody remembers is as good as new.
            let mut used = 1_u32 | 1 << w.stored.leases[i];
            for (replica, late) in w.replicas.iter().zip(&w.late) {
                used |= 1 << replica.seen.leases[i];
                used |= replica.old_view.map_or(0, |view| 1 << view.leases[i]);
                if let Some(Request::Evict { version, .. }) = late.map(|id| &self.requests[id]) {
                    used |= 1 << version.parse::<u8>().unwrap();
                }
            }
            w.stored.leases[i] = used.trailing_ones() as u8;
            w.replicas[i].term = 2;
        }
    }

    fn input(&mut self, w: &mut World, i: usize, input: Input) -> Option<u32> {
        let replica = &mut w.replicas[i];
        let (machine, request) = self.feed(replica.machine, input);
        replica.machine = machine;
        replica.working = replica.working | self.machines[machine].granted();
        if self.bug == Some(Bug::ReleaseWithoutAwaiting) {
            replica.machine = self.feed(machine, Input::Drained).0;
        }
        request
    }

    fn feed(&mut self, id: u32, input: Input) -> (u32, Option<u32>) {
        if let Some(&known) = self.transitions.get(&(id, input)) {
            return known;
        }
        let (mut machine, mut request) = (self.machines[id].clone(), None);
        match input {
            Input::Elapse => machine.elapse(secs(1)),
            Input::Observe(stored) => machine.observe(self.view(stored)),
            Input::Request => request = machine.request(),
            Input::Answer(answer) => machine.answer(answer),
            Input::Drained => machine.drained(Slots::ALL),
            Input::Leave => machine.leave(),
        }
        let next = (self.machines.id(machine), request.map(|request| self.requests.id(request)));
        self.transitions.insert((id, input), next);
        next
    }

    fn view(&self, stored: Stored) -> Arc<View> {
        let leases = self.scenario.roles.iter().zip(stored.leases).enumerate();
        let members = leases.filter_map(|(i, (role, version))| {
            let (Role::Sharded(layout), 1..) = (role, version) else { return None };
            let (version, layout) = (version.to_string(), Some(layout.name().into()));
            Some((
                i.to_string(),
                MemberLease { name: String::new(), version, seconds: LEASE, layout },
            ))
        });
        let members = Arc::new(BTreeMap::from_iter(members));
        let mut table = stored.table.map(|id| self.tables[id].clone());
        if let Some(lease) =
            table.as_mut().filter(|_| self.bug == Some(Bug::ShortWaitForVanishedLease))
        {
            let entries = Arc::make_mut(lease).content.iter_mut().flat_map(|it| &mut it.members);
            entries
                .filter(|it| !members.contains_key(it.0))
                .for_each(|it| it.1.seconds = NonZeroU32::MIN);
        }
        Arc::new(View { table, members })
    }

    fn table(&mut self, version: u8, content: Result<Table, Blocked>) -> u32 {
        let (uid, json) = Default::default();
        self.tables.id(Arc::new(TableLease { uid, version: version.to_string(), content, json }))
    }

    fn is_led_unsharded(&self, w: &World) -> bool {
        let mut replicas = w.replicas.iter().zip(self.scenario.roles);
        replicas.any(|(replica, role)| *role == Role::Unsharded && replica.term > 0)
    }

    fn is_current(&self, stored: Stored, request: &Request) -> bool {
        match request {
            Request::Create => true,
            Request::CheckLeader => false,
            Request::Write { base, .. } => stored.table.is_some_and(|table| {
                self.tables[table].version == base.version
                    || self.bug == Some(Bug::UnconditionalWrite)
            }),
            Request::Evict { uid, version, .. } => {
                match stored.leases[uid.parse::<usize>().unwrap()] {
                    0 => false,
                    _ if self.bug == Some(Bug::UnconditionalEviction) => true,
                    current => version.parse() == Ok(current) && self.bug != Some(Bug::NoEviction),
                }
            }
        }
    }

    fn serve(&mut self, w: &mut World, id: u32) -> Answer {
        match &self.requests[id] {
            Request::CheckLeader if self.bug == Some(Bug::NoLookAtLeader) => {}
            Request::CheckLeader if w.is_leader_deleted => {
                if self.bug != Some(Bug::MissingLeaderIsClear) {
                    return Answer::Vacant;
                }
            }
            Request::CheckLeader if self.is_led_unsharded(w) => return Answer::Refused,
            Request::CheckLeader => {}
            Request::Create if w.stored.table.is_some() => return Answer::Refused,
            request if !self.is_current(w.stored, request) => return Answer::Refused,
            Request::Create => {
                w.version += 1;
                w.stored.table = Some(self.table(w.version, Err(Blocked::MissingTable)));
            }
            Request::Evict { uid, .. } => w.stored.leases[uid.parse::<usize>().unwrap()] = 0,
            Request::Write { table, .. } => {
                let version = w.version + 1;
                let written = self.writes.get(&(id, version)).copied();
                let table = written.ok_or_else(|| self.spoil(table.clone()));
                let written = table.unwrap_or_else(|table| self.table(version, Ok(table)));
                self.writes.insert((id, version), written);
                // A write that changes nothing keeps the version.
                if self.tables[written].content != self.tables[w.stored.table.unwrap()].content {
                    (w.version, w.stored.table) = (version, Some(written));
                }
            }
        }
        Answer::Done
    }

    fn spoil(&self, mut table: Table) -> Table {
        match self.bug {
            Some(Bug::NoSerial) => table.serial = 0,
            Some(Bug::NoRecall) => (table.serial, table.recalled) = (0, false),
            Some(Bug::RebuildOnlyWaits) if table.serial == 0 => {
                table.members.retain(|id, _| id.starts_with(UNKNOWN));
            }
            Some(Bug::RebuildTrustsLeases) => {
                table.members.retain(|id, _| !id.starts_with(UNKNOWN))
            }
            _ => {}
        }
        table
    }
}

/// Its term is over, so whatever it still runs is beyond what a Lease can fence.
fn end(w: &mut World, i: usize) {
    w.replicas[i] = Replica { has_joined: true, ..Replica::default() };
}

//! Interleaves reconciles, foreign writes, delayed events, lost responses and relists at random. Once all
//! is quiet, each key's last reconcile must have seen the final state of all that it read.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use fastrand::Rng;

use super::*;

const OBJECTS: u8 = 4;
const KEYS: u8 = 3;
const LABELS: u64 = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
struct Object {
    uid: u32,
    number: u32,
    label: u64,
}

type Objects = BTreeMap<u8, Object>;
type Event = (u8, Option<Object>, Option<Object>);

/// What a reconcile believes, given its reads and the writes that it knows to follow them.
#[derive(Debug, Default)]
struct View {
    gets: Vec<(u8, Option<Object>)>,
    lists: Vec<(u64, Objects)>,
}

/// The second half of a step, which other things may come before.
enum Pending {
    Get(u8),
    Got(u8, Option<Object>),
    List(u64),
    Response(u8, Option<Object>, Object),
}

struct World {
    rng: Rng,
    tracker: Tracker,
    server: Objects,
    revision: u32,
    /// Sent by the server, and not yet in the store.
    in_flight: VecDeque<Event>,
    store: Objects,
    /// In the store, and not yet announced. `None` is a gap.
    unannounced: VecDeque<Option<Event>>,
    queue: BTreeSet<ObjectKey>,
    running: BTreeMap<ObjectKey, (RunId, View, Option<Pending>)>,
    last: BTreeMap<ObjectKey, View>,
    is_quiet: bool,
    spared: u64,
}

impl Object {
    fn version(self) -> Version {
        Version::new(&self.uid.to_string(), self.number.to_string().as_str().into())
    }
}

fn selected(objects: &Objects, label: u64) -> Objects {
    objects.iter().filter(|(_, it)| it.label == label).map(|(name, it)| (*name, *it)).collect()
}

impl World {
    fn write(&mut self, name: u8, deletes: bool) -> Option<Object> {
        self.revision += 1;
        let (old, number) = (self.server.remove(&name), self.revision);
        let uid = old.map_or(number, |old| old.uid);
        let new = (!deletes).then(|| Object { uid, number, label: self.rng.u64(..LABELS) });
        self.server.extend(new.map(|new| (name, new)));
        self.in_flight.extend(old.or(new).map(|_| (name, old, new)));
        new
    }

    fn deliver(&mut self) {
        let Some((name, old, new)) = self.in_flight.pop_front() else { return };
        self.store.remove(&name);
        self.store.extend(new.map(|new| (name, new)));
        self.unannounced.push_back(Some((name, old, new)));
    }

    fn relist(&mut self) {
        self.in_flight.clear();
        for name in 0..OBJECTS {
            match (self.store.get(&name).copied(), self.server.get(&name).copied()) {
                (old, new) if old == new => {}
                (Some(old), Some(new)) if old.uid != new.uid => {
                    self.in_flight.extend([(name, Some(old), None), (name, None, Some(new))]);
                }
                (old, new) => self.in_flight.push_back((name, old, new)),
            }
        }
        (0..self.in_flight.len()).for_each(|_| self.deliver());
        self.unannounced.push_back(None);
    }

    fn wake(&mut self, outcome: Outcome) {
        self.spared += outcome.spared;
        self.queue.extend(outcome.wake);
    }

    fn announce(&mut self) {
        match self.unannounced.pop_front() {
            None => {}
            Some(Some((name, old, new))) => {
                let target = target(&name.to_string());
                let news = new.map_or(News::Changed, |new| News::Stored(new.version()));
                let outcome = self.tracker.announce(&target, &news, &[]);
                self.wake(outcome);
                let terms = Vec::from_iter(old.iter().chain(&new).map(|it| it.label));
                let lists = self.tracker.lists_under(0, &terms);
                let outcome = self.tracker.announce_to_lists(&target, &news, &lists);
                self.wake(outcome);
            }
            Some(None) => {
                for key in self.tracker.targets(1) {
                    let stored =
                        self.store.get(&key.name().parse().unwrap()).map(|it| it.version());
                    self.queue.extend(self.tracker.outdated(&target(key.name()), stored.as_ref()));
                }
                let lists = self.tracker.lists_under(0, &self.tracker.terms(0));
                self.queue.extend(lists.into_iter().map(|(key, _)| key));
            }
        }
    }

    fn work(&mut self, key: ObjectKey) {
        let Some((run, mut view, pending)) = self.running.remove(&key) else {
            if self.queue.remove(&key) {
                self.running.insert(key.clone(), (self.tracker.begin(&key), View::default(), None));
            }
            return;
        };
        let pending = match pending {
            Some(pending) => self.complete(&run, &mut view, pending),
            None if self.rng.u8(..5) == 0 => {
                let is_good = self.is_quiet || self.rng.u8(..4) > 0;
                // Some failures are terminal.
                self.queue.extend((!is_good && self.rng.bool()).then(|| key.clone()));
                let (outcome, _) = self.tracker.end(&run, is_good);
                self.wake(outcome);
                self.last.insert(key, view);
                return;
            }
            None => self.start(&run, &view),
        };
        self.running.insert(key, (run, view, pending));
    }

    fn start(&mut self, run: &RunId, view: &View) -> Option<Pending> {
        let name = self.rng.u8(..OBJECTS);
        let before = self.server.get(&name).copied();
        match self.rng.u8(..if self.is_quiet { 4 } else { 9 }) {
            0..3 => {
                self.tracker.will_get(run, &target(&name.to_string()));
                Some(Pending::Get(name))
            }
            3 => {
                let label = self.rng.u64(..LABELS);
                self.tracker
                    .will_list(run, List { watch: 0, terms: [label].into(), query: Box::new(()) });
                Some(Pending::List(label))
            }
            // Without a precondition, or with a response that is lost.
            4 => {
                let deletes = self.rng.bool();
                self.write(name, deletes);
                None
            }
            // A conflict, after which the write is not tried again.
            5 if view.gets.iter().any(|read| read.0 == name && read.1 != before) => None,
            // It changes nothing.
            6 => Some(Pending::Response(name, before, before?)),
            _ => Some(Pending::Response(name, before, self.write(name, false)?)),
        }
    }

    fn complete(&mut self, run: &RunId, view: &mut View, pending: Pending) -> Option<Pending> {
        let objects = if self.rng.bool() { &self.server } else { &self.store };
        match pending {
            Pending::Get(name) => return Some(Pending::Got(name, objects.get(&name).copied())),
            Pending::Got(name, found) => {
                let seen = Seen::of(found.map(Object::version));
                self.tracker.got(run, &target(&name.to_string()), seen);
                view.gets.push((name, found));
            }
            Pending::List(label) => view.lists.push((label, selected(objects, label))),
            Pending::Response(name, before, after) => {
                let from = before.map(|it| it.version().number);
                self.tracker.wrote(run, target(&name.to_string()), &after.version(), from.as_ref());
                let followed = view.gets.iter_mut().filter(|read| **read == (name, before));
                followed.for_each(|read| read.1 = Some(after));
                for (label, listed) in &mut view.lists {
                    if listed.get(&name).copied() == before.filter(|it| it.label == *label) {
                        listed.remove(&name);
                        listed.extend((after.label == *label).then_some((name, after)));
                    }
                }
                // Its later reads wait for this.
                (0..self.in_flight.len()).for_each(|_| self.deliver());
            }
        }
        None
    }

    fn step(&mut self) {
        let (name, key) = (self.rng.u8(..OBJECTS), key(&self.rng.u8(..KEYS).to_string()));
        match self.rng.u8(..40) {
            0..3 if !self.is_quiet => _ = self.write(name, self.revision.is_multiple_of(3)),
            3 if !self.is_quiet => self.relist(),
            4..9 => self.deliver(),
            9..15 => self.announce(),
            _ => self.work(key),
        }
    }

    fn is_at_rest(&self) -> bool {
        self.in_flight.len() + self.unannounced.len() + self.queue.len() + self.running.len() == 0
    }
}

#[test]
fn every_keys_last_reconcile_saw_the_final_state_of_all_that_it_read() {
    let mut spared = 0;
    for seed in 0..4_000 {
        let mut world = World {
            rng: Rng::with_seed(seed),
            tracker: Tracker::default(),
            server: Objects::new(),
            revision: 0,
            in_flight: VecDeque::new(),
            store: Objects::new(),
            unannounced: VecDeque::new(),
            queue: (0..KEYS).map(|n| key(&n.to_string())).collect(),
            running: BTreeMap::new(),
            last: BTreeMap::new(),
            is_quiet: false,
            spared: 0,
        };
        (0..seed % 150).for_each(|_| world.step());
        world.is_quiet = true;
        let mut steps = 0..100_000;
        while !world.is_at_rest() {
            assert!(steps.next().is_some(), "seed {seed} never comes to rest");
            world.step();
        }
        for (key, view) in &world.last {
            for (name, seen) in &view.gets {
                assert_eq!(seen.as_ref(), world.server.get(name), "seed {seed}: {key} got {name}");
            }
            for (label, listed) in &view.lists {
                assert_eq!(*listed, selected(&world.server, *label), "seed {seed}: {key} listed");
            }
            world.tracker.forget(key);
        }
        assert!(world.tracker.is_empty(), "seed {seed} leaves entries behind");
        spared += world.spared;
    }
    assert!(spared > 100, "only {spared} events were spared, which proves little");
}

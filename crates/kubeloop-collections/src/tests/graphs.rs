//! Random graphs under random changes, compared with an evaluation from scratch.

mod published;

use fastrand::Rng;
use kubeloop_store::Writer;
use parking_lot::Mutex;

use super::*;

const KEYS: u32 = 8;
const SOURCES: usize = 3;

type Items = Store<u32, Item>;
type Model = BTreeMap<u32, Item>;

/// An item whose every field follows from `seed`, out of few enough that fetches often match.
fn item(seed: u64) -> Item {
    let mut rng = Rng::with_seed(seed);
    let mut map = || {
        let pairs = ["a", "b", "c"].map(|key| (key.to_owned(), rng.u8(..4)));
        let kept = pairs.into_iter().filter(|(_, n)| *n < 2).map(|(key, n)| (key, n.to_string()));
        let map = Map::from_iter(kept);
        (!map.is_empty() || rng.bool()).then_some(map)
    };
    let (labels, selector) = (map(), map());
    let namespace = [None, Some("x"), Some("y")][rng.usize(..3)].map(String::from);
    Item { namespace, labels, selector, number: rng.u32(..64) }
}

fn digest(value: impl Debug) -> Item {
    let fold = |sum: u64, byte| sum.wrapping_mul(31).wrapping_add(u64::from(byte));
    item(format!("{value:?}").bytes().fold(0, fold))
}

fn is_subset(part: &Option<Map>, whole: &Option<Map>) -> bool {
    part.iter().flatten().all(|pair| whole.iter().flatten().any(|other| other == pair))
}

fn residues(item: &Item) -> [u32; 2] {
    [item.number % 3, 3 + item.number % 2]
}

/// The two ways to answer a question that an item asks of an earlier collection.
enum Reader<'a> {
    Live(&'a Fetch, &'a [Items]),
    Scratch(&'a [Model]),
}

impl Reader<'_> {
    /// `asker` decides which collection is asked and what, so dependencies change with the data.
    fn ask(&self, salt: u64, asker: &Item) -> String {
        let mut rng = Rng::with_seed(salt ^ u64::from(asker.number));
        let (from, start, finish) = (rng.usize(..1000), rng.u8(..8), rng.u8(..4));
        let [scoped, labeled, selects, matching, tested] =
            [2, 3, 3, 5, 4].map(|n| rng.u8(..n) == 0);
        let (key, if_empty) = (asker.number % KEYS, rng.bool());
        let found: Vec<(u32, Item)> = match self {
            Self::Live(cx, stores) => {
                let store = &stores[from % stores.len()];
                let mut query = match start {
                    0 => return format!("{:?}", cx.get(store, &key)),
                    1 => cx.keys(store, key..key + 3),
                    2 => cx.lookup(store, &Index::new("residues", residues), &(key % 5)),
                    _ => cx.all(store),
                };
                let labels = asker.labels.iter().flatten();
                if scoped {
                    query = query.namespace(asker.namespace.as_deref());
                }
                if labeled {
                    query = query.labels(asker.selector.iter().flatten());
                }
                if selects {
                    query = match if_empty {
                        true => query.selects(labels, selector),
                        false => query.selects_non_empty(labels, selector),
                    };
                }
                if matching {
                    query = query.matching("a in (0,1), b != 1".parse().unwrap());
                }
                if tested {
                    query = query.filter(move |item| item.number % KEYS >= key);
                }
                match finish {
                    0 => return format!("{:?}", query.keys()),
                    1 => return format!("{:?}", query.exists()),
                    2 => return format!("{:?}", query.project(|item| item.number % 2)),
                    _ => query.into_iter().map(|(key, item)| (key, (*item).clone())).collect(),
                }
            }
            Self::Scratch(models) => {
                let model = &models[from % models.len()];
                if start == 0 {
                    return format!("{:?}", model.get(&key));
                }
                let matches = |(at, it): &(u32, Item)| {
                    let label = |name| it.labels.as_ref()?.get(name).map(String::as_str);
                    let has_selector = it.selector.as_ref().is_some_and(|map| !map.is_empty());
                    (start != 1 || (key..key + 3).contains(at))
                        && (start != 2 || residues(it).contains(&(key % 5)))
                        && (!scoped || it.namespace == asker.namespace)
                        && (!labeled || is_subset(&asker.selector, &it.labels))
                        && (!selects || is_subset(&it.selector, &asker.labels))
                        && (!selects || if_empty || has_selector)
                        && (!matching || (label("a").is_some() && label("b") != Some("1")))
                        && (!tested || it.number % KEYS >= key)
                };
                model.clone().into_iter().filter(matches).collect()
            }
        };
        match finish {
            0 => format!("{:?}", Vec::from_iter(found.iter().map(|it| it.0))),
            1 => format!("{:?}", !found.is_empty()),
            2 => format!("{:?}", Vec::from_iter(found.iter().map(|it| (it.0, it.1.number % 2)))),
            _ => format!("{found:?}"),
        }
    }

    fn one(&self, salt: u64, input: &Item) -> Option<Item> {
        let first = digest((input.number / 2, self.ask(salt, input)));
        let second = (first.number < 24).then(|| self.ask(salt + 1, &first));
        Some(digest((first, second))).filter(|item| item.number > 12)
    }

    /// Inputs often give the same key, but then with the same value, so any of them may own it.
    fn shared(&self, salt: u64, input: &Item) -> Vec<(u32, Item)> {
        let keys = (0..input.number % 3).map(|n| (input.number / 3 + n) % KEYS);
        keys.filter_map(|key| Some((key, self.one(salt, &item(key.into()))?))).collect()
    }

    /// When the answer changes, every key moves to another input.
    fn rotated(&self, salt: u64, key: u32, input: &Item) -> Vec<(u32, Item)> {
        let shift = digest(self.ask(salt, &item(salt))).number;
        vec![((key + shift) % KEYS, input.clone())]
    }
}

fn merged(values: &[&Item]) -> Option<Item> {
    Some(digest(values)).filter(|item| item.number > 12)
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    Map,
    Filter,
    Shared,
    Rotated,
    Singleton,
    Statuses,
    Join,
    Merge,
    Groups,
    Nested,
}

#[derive(Clone, Copy, Debug)]
struct Plan {
    kind: Kind,
    members: [usize; 3],
    salt: u64,
}

impl Plan {
    fn random(rng: &mut Rng, earlier: usize) -> Self {
        use Kind::*;
        let kinds =
            [Map, Map, Filter, Shared, Rotated, Singleton, Statuses, Join, Merge, Groups, Nested];
        let members = [(); 3].map(|()| rng.usize(..earlier));
        Self { kind: kinds[rng.usize(..kinds.len())], members, salt: rng.u64(..1 << 32) }
    }

    fn start(self, place: &Place, limit: usize, stores: Vec<Items>, world: Arc<World>) -> Items {
        let (builder, listed) = (place.collection("node").backlog_limit(limit), stores.clone());
        let (members, salt) = (self.members.map(|at| stores[at].clone()), self.salt);
        let input = &members[0];
        // Sources change just before and after fetches, as they do when there are several threads.
        let read = move |cx: &Fetch, f: &mut dyn FnMut(Reader<'_>)| {
            world.meddle();
            f(Reader::Live(cx, &stores));
            world.meddle();
        };
        macro_rules! read {
            ($cx:ident, |$reader:ident| $answer:expr) => {{
                let mut answer = None;
                read($cx, &mut |$reader| answer = Some($answer));
                answer.unwrap()
            }};
        }
        match self.kind {
            Kind::Map => builder.map(input, move |cx, _, it| read!(cx, |r| r.one(salt, it))),
            Kind::Filter => {
                builder.filter(input, move |cx, _, it| read!(cx, |r| r.one(salt, it)).is_some())
            }
            Kind::Shared => {
                builder.flat_map(input, move |cx, _, it| read!(cx, |r| r.shared(salt, it)))
            }
            Kind::Rotated => {
                builder.flat_map(input, move |cx, key, it| read!(cx, |r| r.rotated(salt, *key, it)))
            }
            Kind::Singleton => {
                builder.flat_singleton(move |cx| read!(cx, |r| r.shared(salt, &pod("", "", 2))))
            }
            Kind::Statuses => {
                let (statuses, _) = builder.with_status(input, move |cx, _, it| {
                    (read!(cx, |r| r.one(salt, it)), Vec::<((), ())>::new())
                });
                place
                    .collection("typed")
                    .map(&statuses, |_, _, it| Some(digest((it.input(), it.status()))))
            }
            Kind::Join => builder.join(&members),
            Kind::Merge => builder.merge(&members, |_, values| {
                merged(&Vec::from_iter(values.iter().map(|value| &**value)))
            }),
            Kind::Nested => builder.nested_merge(
                input,
                move |it| listed[it.number as usize % listed.len()].clone(),
                |_, values| merged(&Vec::from_iter(values.iter().map(|value| &**value))),
            ),
            Kind::Groups => {
                let groups = builder.group_by(input, &Index::new("residues", residues));
                place
                    .collection("typed")
                    .map(&groups, |_, _, it| Some(digest(Vec::from_iter(it.iter()))))
            }
        }
    }

    fn evaluate(self, models: &[Model]) -> Model {
        let (reader, salt) = (Reader::Scratch(models), self.salt);
        let members = self.members.map(|at| &models[at]);
        let input = members[0].iter();
        let held = |key| Vec::from_iter(members.iter().filter_map(|member| member.get(&key)));
        let each_key = |f: &dyn Fn(u32) -> Option<Item>| {
            (0..KEYS).filter_map(|key| Some((key, f(key)?))).collect()
        };
        let own = |key| members[0].get(&key);
        match self.kind {
            Kind::Map => each_key(&|key| reader.one(salt, own(key)?)),
            Kind::Filter => each_key(&|key| reader.one(salt, own(key)?).and(own(key).cloned())),
            Kind::Shared => input.flat_map(|(_, it)| reader.shared(salt, it)).collect(),
            Kind::Rotated => input.flat_map(|(key, it)| reader.rotated(salt, *key, it)).collect(),
            Kind::Singleton => reader.shared(salt, &pod("", "", 2)).into_iter().collect(),
            Kind::Statuses => {
                each_key(&|key| Some(digest((own(key)?, reader.one(salt, own(key)?)?))))
            }
            Kind::Join => each_key(&|key| held(key).first().copied().cloned()),
            Kind::Merge => each_key(&|key| {
                Some(held(key)).filter(|it| !it.is_empty()).and_then(|it| merged(&it))
            }),
            Kind::Nested => each_key(&|key| {
                let listed =
                    input.clone().map(|(_, it)| &models[it.number as usize % models.len()]);
                let held = Vec::from_iter(listed.filter_map(|member| member.get(&key)));
                Some(held).filter(|it| !it.is_empty()).and_then(|it| merged(&it))
            }),
            Kind::Groups => each_key(&|term| {
                let group =
                    Vec::from_iter(input.clone().filter(|it| residues(it.1).contains(&term)));
                (!group.is_empty()).then(|| digest(group))
            }),
        }
    }
}

/// The sources, and the dice that change them.
struct World {
    writers: Vec<Writer<u32, Item>>,
    rng: Mutex<Rng>,
    /// How many more changes runs may make. It is limited so that the graph settles.
    meddling: AtomicUsize,
    /// Every state that the sources have been in.
    history: Mutex<Vec<Vec<Model>>>,
}

impl World {
    fn new(rng: Rng) -> (Arc<Self>, Vec<Items>) {
        let (writers, stores) = (0..SOURCES).map(|_| Store::new("source")).unzip();
        let history = Mutex::new(vec![vec![Model::new(); SOURCES]]);
        (Arc::new(Self { writers, rng: Mutex::new(rng), meddling: 0.into(), history }), stores)
    }

    fn change(&self) {
        let mut rng = self.rng.lock();
        let (source, key) = (rng.usize(..SOURCES), rng.u32(..KEYS));
        // Few values per key, so that changes are often undone.
        let item = item(u64::from(key * 10 + rng.u32(..4)));
        match rng.u8(..4) {
            0 => self.writers[source].remove(key),
            _ if source == 0 => self.writers[0].apply(packed(key, "", item, &Counter::default())),
            _ => self.writers[source].insert(key, item),
        }
        let model = |writer: &Writer<u32, Item>| {
            writer.entries().into_iter().map(|(key, it)| (key, (*it.value()).clone())).collect()
        };
        self.history.lock().push(self.writers.iter().map(model).collect());
    }

    fn meddle(&self) {
        let left = self.meddling.load(Ordering::Relaxed);
        if left > 0 && self.rng.lock().bool() {
            self.meddling.store(left - 1, Ordering::Relaxed);
            self.change();
        }
    }
}

/// Returns how many values the derived collections were found to hold.
async fn check_graph(seed: u64, place: Place) -> usize {
    let mut rng = Rng::with_seed(seed);
    let (world, mut stores) = World::new(rng.fork());
    let (mut plans, mut replicas, mut compared) = (Vec::new(), Vec::new(), 0);
    for (round, additions) in [5, 2, 0, 2, 0, 0, 0, 0].into_iter().enumerate() {
        // The graph grows while it runs, and its sources sync at different times.
        for _ in 0..additions {
            let plan = Plan::random(&mut rng, stores.len());
            let limit = [0, 3, 1000, 1000][rng.usize(..4)];
            let store = plan.start(&place, limit, stores.clone(), world.clone());
            replicas.push((store.subscribe(), Model::new()));
            stores.push(store);
            plans.push(plan);
        }
        world.meddling.store(rng.usize(..6), Ordering::Relaxed);
        for _ in 0..if round == 0 { 30 } else { rng.usize(1..8) } {
            world.change();
            match rng.u8(..12) {
                0 => world.writers[rng.usize(..SOURCES)].mark_synced(),
                1..5 => tokio::task::yield_now().await,
                _ => {}
            }
        }
        world.writers.iter().for_each(Writer::mark_synced);
        settle().await;

        let mut models =
            Vec::from_iter(stores[..SOURCES].iter().map(|it| Model::from_iter(contents(it))));
        for (plan, (events, replica)) in plans.iter().zip(&mut replicas) {
            let (expected, store) = (plan.evaluate(&models), events.store());
            let context = format!("seed {seed}, round {round}, node {} {plan:?}", models.len());
            assert!(store.is_synced(), "{context}");
            assert_eq!(Model::from_iter(contents(store)), expected, "{context}");
            for (key, event) in events.try_batch().into_iter().flatten().flatten() {
                let before = match event.after() {
                    Some(new) => replica.insert(key, (**new).clone()),
                    None => replica.remove(&key),
                };
                assert_eq!(before.as_ref(), event.before().map(|old| &**old), "{context}");
                let passes_entries_on = matches!(plan.kind, Kind::Filter | Kind::Join);
                assert!(passes_entries_on || event.before() != event.after(), "{context}");
            }
            assert_eq!(*replica, expected, "{context}");
            compared += expected.len();
            models.push(expected);
        }
    }
    compared
}

fn seeds(default: u64) -> u64 {
    std::env::var("KUBELOOP_SEEDS").map_or(default, |seeds| seeds.parse().unwrap())
}

#[tokio::test(start_paused = true)]
async fn every_collection_settles_on_what_its_function_gives() {
    check_graphs(seeds(100), || Place(None)).await;
}

#[tokio::test(start_paused = true)]
async fn so_does_every_collection_in_a_graph() {
    check_graphs(seeds(40), || Place(Some(Graph::new("graph")))).await;
}

async fn check_graphs(seeds: u64, place: fn() -> Place) {
    let mut compared = 0;
    for seed in 0..seeds {
        compared += check_graph(seed, place()).await;
    }
    assert!(compared as u64 > seeds * 100, "the graphs were nearly empty");
    settle().await;
    assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
}

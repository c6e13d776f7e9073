//! Every state that a random graph publishes, on several threads, compared with the sources' history.

use std::{
    sync::atomic::AtomicBool,
    task::{Context, Poll, Wake, Waker},
    thread,
};

use futures::FutureExt;
use tokio::task::coop::unconstrained;

use super::*;

/// Sees each write to a store on its own, because it takes the changes in the writer's wake-up call.
struct Witness(Mutex<Seen>);

struct Seen {
    changes: Option<Subscription<u32, Item>>,
    state: Model,
    states: Vec<Model>,
}

impl Witness {
    fn of(store: &Items) -> Arc<Self> {
        let seen = Seen { changes: Some(store.subscribe()), state: Model::new(), states: vec![] };
        let witness = Arc::new(Self(Mutex::new(seen)));
        witness.clone().wake();
        witness
    }

    fn finish(&self) -> Vec<Model> {
        let mut seen = self.0.lock();
        let (changes, states) = (seen.changes.take(), std::mem::take(&mut seen.states));
        drop(seen);
        drop(changes);
        states
    }
}

impl Wake for Witness {
    fn wake(self: Arc<Self>) {
        let (waker, Seen { changes, state, states }) =
            (Waker::from(self.clone()), &mut *self.0.lock());
        let take = async {
            let cx = &mut Context::from_waker(&waker);
            while let Some(Poll::Ready(Ok(batch))) = changes.as_mut().map(|it| it.poll_batch(cx)) {
                for (key, event) in batch {
                    match event.after() {
                        Some(new) => state.insert(key, (**new).clone()),
                        None => state.remove(&key),
                    };
                }
                states.push(state.clone());
            }
        };
        unconstrained(take).now_or_never().unwrap();
    }
}

/// What each collection holds, if it has synced.
type Reading = Vec<Option<Model>>;

fn read(graph: &Graph, stores: &[Items]) -> Reading {
    let state = |store: &Items| store.is_synced().then(|| Model::from_iter(contents(store)));
    graph.read(|| stores[SOURCES..].iter().map(state).collect())
}

fn evaluate(plans: &[Plan], sources: &[Model]) -> Vec<Model> {
    let mut models = sources.to_vec();
    plans.iter().for_each(|plan| models.push(plan.evaluate(&models)));
    models.split_off(SOURCES)
}

/// Checks that each of `seen` fits a state of `history`, and none an earlier one than the last did.
fn check_order<T: Debug>(
    seen: &[T],
    history: &[Vec<Model>],
    fits: impl Fn(&T, &[Model]) -> bool,
    context: &str,
) {
    let mut at = 0;
    for (n, state) in seen.iter().enumerate() {
        let found = history[at..].iter().position(|models| fits(state, models));
        at += found.unwrap_or_else(|| panic!("{context}: state {n} never was: {state:?}"));
    }
}

/// Returns how many published states it checked.
fn check_history(seed: u64) -> usize {
    let (mut rng, graph) = (Rng::with_seed(seed), Graph::new("graph"));
    let (world, stores) = World::new(rng.fork());
    let (stores, is_over) = (Mutex::new(stores), AtomicBool::new(false));
    let (mut plans, mut witnesses) = (Vec::new(), Vec::new());
    let readings = thread::scope(|scope| {
        let reader = scope.spawn(|| {
            let mut readings = Vec::new();
            while !is_over.load(Ordering::Relaxed) {
                let stores = stores.lock().clone();
                readings.push(read(&graph, &stores));
                readings.dedup();
                thread::yield_now();
            }
            readings
        });
        let over = OnDrop(&is_over);
        for (phase, additions) in [5, 2, 2, 0, 0, 0].into_iter().enumerate() {
            for _ in 0..additions {
                let earlier = stores.lock().clone();
                // What an unsynced member counts as is not in the history.
                let plan = std::iter::repeat_with(|| Plan::random(&mut rng, earlier.len()))
                    .find(|plan| phase > 0 || !matches!(plan.kind, Kind::Nested))
                    .unwrap();
                let limit = [0, 3, 1000, 1000][rng.usize(..4)];
                let store = plan.start(&Place(Some(graph.clone())), limit, earlier, world.clone());
                witnesses.push(Witness::of(&store));
                stores.lock().push(store);
                plans.push(plan);
            }
            // Sources change from this thread, and from inside functions.
            world.meddling.store(rng.usize(..6), Ordering::Relaxed);
            for _ in 0..if phase == 0 { 20 } else { 6 } {
                world.change();
                match rng.u8(..8) {
                    0 => world.writers[rng.usize(..SOURCES)].mark_synced(),
                    1..5 => thread::sleep(Duration::from_micros(rng.u64(..2000))),
                    _ => {}
                }
            }
            world.writers.iter().for_each(Writer::mark_synced);
            if phase == 5 || rng.bool() {
                await_latest(&graph, &stores.lock().clone(), &plans, &world, seed);
            }
        }
        drop(over);
        reader.join().unwrap()
    });

    let states = Vec::from_iter(witnesses.iter().map(|witness| witness.finish()));
    // A change is in the history by the time that the dice are free again.
    let history = (world.rng.lock(), world.history.lock().clone()).1;
    let history = Vec::from_iter(history.iter().map(|sources| evaluate(&plans, sources)));
    for (node, states) in states.iter().enumerate() {
        let context = format!("seed {seed}, node {node} {:?}", plans[node]);
        check_order(states, &history, |state, models| *state == models[node], &context);
    }
    let fits = |reading: &Reading, models: &[Model]| {
        reading.iter().zip(models).all(|(read, model)| read.as_ref().is_none_or(|it| it == model))
    };
    check_order(&readings, &history, fits, &format!("seed {seed}, read together"));
    states.iter().map(Vec::len).sum()
}

fn await_latest(graph: &Graph, stores: &[Items], plans: &[Plan], world: &World, seed: u64) {
    let (mut known, mut expected) = (0, Reading::new());
    for _ in 0..60_000 {
        let history = world.history.lock();
        let (len, latest) = (history.len(), history[history.len() - 1].clone());
        drop(history);
        if std::mem::replace(&mut known, len) != len {
            expected = evaluate(plans, &latest).into_iter().map(Some).collect();
        }
        if read(graph, stores) == expected {
            return;
        }
        thread::sleep(Duration::from_millis(1));
    }
    panic!("seed {seed}: the graph never reached the latest state");
}

struct OnDrop<'a>(&'a AtomicBool);

impl Drop for OnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
fn every_published_state_is_that_of_one_instant() {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(4).build().unwrap();
    let (_entered, seeds) = (runtime.enter(), seeds(20));
    let checked: usize = (0..seeds).map(check_history).sum();
    assert!(checked as u64 > seeds * 20, "the graphs published next to nothing");
}

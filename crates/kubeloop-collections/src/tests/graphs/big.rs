//! Random graphs over stores that are too big to be copied or indexed within a run.

use super::*;
use crate::fetch::FEW;

const LEN: u32 = FEW as u32 + 64;
const TERMS: u32 = 128;

type Numbers = Store<u32, u32>;
type Table = BTreeMap<u32, u32>;
/// How often the function has run for each key.
type Runs = Arc<Mutex<BTreeMap<u32, usize>>>;

fn mix(numbers: impl IntoIterator<Item = u32>) -> u32 {
    numbers.into_iter().fold(1, |sum, n| (sum * 31 + n) % 10_007)
}

/// A kind of collection, and the two earlier ones that it reads.
#[derive(Clone, Copy, Debug)]
struct Step(u8, [usize; 2]);

impl Step {
    fn start(self, graph: &Graph, stores: &[Numbers], runs: Runs) -> Numbers {
        let ([a, b], builder) = (self.1.map(|at| stores[at].clone()), graph.collection("node"));
        let index = Index::new("term", |n: &u32| [n % TERMS]);
        let counted = move |key: &u32, n| {
            *runs.lock().entry(*key).or_default() += 1;
            Some(n)
        };
        match self.0 {
            0 => builder.map(&a, move |cx, key, n| {
                counted(key, mix([*n, cx.get(&b, &(n % LEN)).map_or(0, |it| *it)]))
            }),
            1 => builder.map(&a, move |cx, key, n| {
                counted(key, mix(cx.lookup(&b, &index, &(n % TERMS)).keys()))
            }),
            2 => {
                builder.merge([&a, &b], move |key, all| counted(key, mix(all.iter().map(|n| **n))))
            }
            _ => builder.nested_merge(
                &set_of([(0, a), (1, b)]).store(),
                Store::clone,
                move |key, all| counted(key, mix(all.iter().map(|n| **n))),
            ),
        }
    }

    fn evaluate(self, tables: &[Table]) -> Table {
        let [a, b] = self.1.map(|at| &tables[at]);
        let mut filed = vec![Vec::new(); TERMS as usize];
        b.iter().for_each(|(key, n)| filed[(n % TERMS) as usize].push(*key));
        let output = |key, n: u32| match self.0 {
            0 => mix([n, b[&(n % LEN)]]),
            1 => mix(filed[(n % TERMS) as usize].iter().copied()),
            _ => mix([n, b[&key]]),
        };
        a.iter().map(|(key, n)| (*key, output(*key, *n))).collect()
    }
}

async fn check(seed: u64) {
    let (mut rng, graph) = (Rng::with_seed(seed), Graph::new("graph"));
    let source = set_of((0..LEN).map(|n| (n, n)));
    let (mut stores, mut steps) = (vec![source.store()], Vec::<(Step, Runs)>::new());
    let mut before = Vec::new();
    for (round, additions) in [4, 0, 2, 0, 0].into_iter().enumerate() {
        for _ in 0..additions {
            let step = Step(rng.u8(..4), [(); 2].map(|()| rng.usize(..stores.len())));
            let runs = Runs::default();
            stores.push(step.start(&graph, &stores, runs.clone()));
            steps.push((step, runs));
        }
        let changed = if rng.bool() { LEN } else { 3 };
        (0..changed).for_each(|key| source.insert(key, rng.u32(..10_000)));
        let mut after = vec![Table::from_iter(contents(&source.store()))];
        steps.iter().for_each(|(step, _)| after.push(step.evaluate(&after)));
        let (after, context) = (after.split_off(1), format!("seed {seed}, round {round}"));

        for turn in 0.. {
            let synced = stores[1..].iter().map(|it| it.is_synced().then(|| contents(it)));
            let seen = Vec::from_iter(synced.map(|it| it.map(Table::from_iter)));
            let fits = |tables: &[Table]| {
                (0..).zip(&seen).all(|(at, it)| it.is_none() || it.as_ref() == tables.get(at))
            };
            if fits(&after) && seen.iter().all(Option::is_some) {
                break;
            }
            assert!(fits(&before) || fits(&after), "{context}: a mix was published");
            assert!(turn < 10_000, "{context}: the round was never published");
            tokio::task::yield_now().await;
        }
        settle().await;
        for (at, (step, runs)) in steps.iter().enumerate() {
            let repeats: usize = std::mem::take(&mut *runs.lock()).values().map(|n| n - 1).sum();
            // A newcomer repeats one run for a store's copy, and one for its index.
            let allowed = if at < before.len() { 0 } else { 2 };
            assert!(repeats <= allowed, "{context}: {step:?} repeated {repeats} runs");
        }
        before = after;
    }
}

#[tokio::test(start_paused = true)]
async fn each_input_runs_once_in_a_round_and_the_round_is_published_whole() {
    for seed in 0..seeds(6) {
        check(seed).await;
    }
}

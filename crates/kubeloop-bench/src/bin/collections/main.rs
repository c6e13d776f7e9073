//! Derived collections beside a hand-written controller, in a graph and outside one, and the cost of a
//! change as a cluster grows. `docs/reference/performance.md` has the method and the figures.

mod by_hand;
mod cluster;
mod derived;

use std::{collections::BTreeMap, fmt::Debug, num::NonZeroUsize};

use anyhow::{Result, ensure};
use clap::Parser;
use cluster::{Change, Cluster};
use kubeloop_collections::Graph;
use kubeloop_core::ObjectKey;
use kubeloop_harness::{
    probe::{self, Figures},
    process::thread_cpu,
};
use kubeloop_store::{Key, Store, Subscription};

#[derive(Parser)]
struct Args {
    /// How many times each side of a comparison is measured.
    #[arg(long, default_value = "101")]
    samples: NonZeroUsize,
    /// Measure only the rows whose name contains this.
    #[arg(long, default_value = "")]
    only: String,
    /// Print the times as one line of JSON, for the suite, and leave out the large clusters.
    #[arg(long)]
    json: bool,
}

/// What both controllers make of a Pod that has an address.
#[derive(Debug, PartialEq)]
struct Workload {
    ip: String,
    /// The Services that select the Pod, in key order.
    services: Vec<ObjectKey>,
}

/// How many changes are written before their events are awaited.
#[derive(Clone, Copy)]
enum Pace {
    /// One for every object of the kind.
    Burst,
    Single,
}

/// How many outputs one sample alters, whatever the change.
const OUTPUTS: usize = 1_000;

fn main() -> Result<()> {
    // One thread and no I/O driver, so that no CPU time goes to handing over or to system calls.
    tokio::runtime::Builder::new_current_thread().build()?.block_on(run(Args::parse()))
}

async fn run(args: Args) -> Result<()> {
    let mut bench = Bench { args, head: None, figures: Figures::new() };
    let changes = [
        ("Every Pod's address at once", Change::Address, Pace::Burst),
        ("One Pod's address", Change::Address, Pace::Single),
        ("Every Service's selector at once", Change::Selector, Pace::Burst),
        ("One Service's selector", Change::Selector, Pace::Single),
    ];
    let graph = Graph::new("graph");
    for (side, suffix, graph) in
        [("Derived", "", None), ("In a graph", ", in a graph", Some(&graph))]
    {
        bench.head = Some(["Hand-written", side]);
        for (name, change, pace) in changes {
            let derived = |cluster: &Cluster| derived::workloads(cluster, graph);
            bench
                .pair(&format!("{name}{suffix}"), [&by_hand::workloads, &derived], change, pace)
                .await?;
        }
    }

    bench.head = Some(["Outside a graph", "In a graph"]);
    for (shape, diamond) in [
        ("Fetch diamond", derived::fetch_diamond as fn(&Cluster, Option<&Graph>) -> _),
        ("Merge diamond", derived::merge_diamond),
    ] {
        for (what, pace) in [("every address at once", Pace::Burst), ("one address", Pace::Single)]
        {
            let [outside, inside] =
                [None, Some(&graph)].map(|graph| move |it: &Cluster| diamond(it, graph));
            bench
                .pair(&format!("{shape}: {what}"), [&outside, &inside], Change::Address, pace)
                .await?;
        }
    }
    if bench.args.json {
        return probe::finish(&bench.figures);
    }

    bench.head = Some(["10,000 Pods", "100,000 Pods"]);
    bench.grow("Pods fetch Services", &|cluster| derived::workloads(cluster, None)).await?;
    bench.grow("Services fetch Pods", &|cluster| derived::endpoints(cluster, None)).await?;
    bench.grow("Hand-written", &by_hand::workloads).await
}

type Controller<'a, K, V> = &'a dyn Fn(&Cluster) -> Store<K, V>;

struct Bench {
    args: Args,
    /// What the next table calls its two sides, until its first row is printed.
    head: Option<[&'static str; 2]>,
    /// The seconds for one change: under a row's name, and under that and ", reference".
    figures: Figures,
}

impl Bench {
    /// Compares two controllers that must give the same outputs.
    async fn pair<V: Debug + Send + Sync + 'static>(
        &mut self,
        name: &str,
        [reference, other]: [Controller<'_, ObjectKey, V>; 2],
        change: Change,
        pace: Pace,
    ) -> Result<()> {
        if name.contains(&self.args.only) {
            let mut reference = Subject::start(1_000, reference).await?;
            let mut other = Subject::start(1_000, other).await?;
            self.compare(name, [&mut reference, &mut other], change, pace).await?;
            ensure!(reference.contents() == other.contents(), "the two controllers disagree");
        }
        Ok(())
    }

    async fn grow<K: Key, V: Send + Sync + 'static>(
        &mut self,
        name: &str,
        controller: Controller<'_, K, V>,
    ) -> Result<()> {
        if name.contains(&self.args.only) {
            let mut small = Subject::start(10_000, controller).await?;
            let mut large = Subject::start(100_000, controller).await?;
            for (what, change) in [("address", Change::Address), ("selector", Change::Selector)] {
                let name = format!("{name}: one {what}");
                self.compare(&name, [&mut small, &mut large], change, Pace::Single).await?;
            }
        }
        Ok(())
    }

    /// Measures two subjects in turns, so that whatever else the machine does falls on both.
    async fn compare<K: Key, V: Send + Sync + 'static>(
        &mut self,
        name: &str,
        mut subjects: [&mut Subject<K, V>; 2],
        change: Change,
        pace: Pace,
    ) -> Result<()> {
        for subject in &mut subjects {
            subject.sample(change, pace).await?;
        }
        let mut times = [Vec::new(), Vec::new()];
        for round in 0..self.args.samples.get() {
            for side in [round % 2, 1 - round % 2] {
                times[side].push(subjects[side].sample(change, pace).await?);
            }
        }
        let [low, ratio, high] =
            quartiles(times[0].iter().zip(&times[1]).map(|(a, b)| b / a).collect());
        let [first, second] = times.map(|times| quartiles(times)[1]);
        if self.args.json {
            self.figures
                .extend([(format!("{name}, reference"), first / 1e6), (name.into(), second / 1e6)]);
            return Ok(());
        }
        if let Some([first, second]) = self.head.take() {
            println!(
                "\n| CPU time per change | {first} | {second} | Ratio (quartiles) |\n|---|---|---|---|"
            );
        }
        println!("| {name} | {first:.2} µs | {second:.2} µs | {ratio:.2} ({low:.2}–{high:.2}) |");
        Ok(())
    }
}

fn quartiles(mut values: Vec<f64>) -> [f64; 3] {
    values.sort_by(f64::total_cmp);
    [1, 2, 3].map(|quarter| values[(values.len() - 1) * quarter / 4])
}

/// A controller with a cluster of its own, and a subscriber to its output.
struct Subject<K, V> {
    cluster: Cluster,
    events: Subscription<K, V>,
}

impl<K: Key, V: Send + Sync + 'static> Subject<K, V> {
    async fn start(pods: usize, controller: Controller<'_, K, V>) -> Result<Self> {
        let cluster = Cluster::new(pods);
        let output = controller(&cluster);
        output.synced().await?;
        let mut this = Self { cluster, events: output.subscribe() };
        this.receive(pods).await?;
        Ok(this)
    }

    /// The microseconds of CPU time from the write of a change to the receipt of its events.
    async fn sample(&mut self, change: Change, pace: Pace) -> Result<f64> {
        let step = match pace {
            Pace::Burst => self.cluster.population(change),
            Pace::Single => 1,
        };
        let mut writes = self.cluster.prepare(change, OUTPUTS / change.fan_out()).into_iter();
        let count = writes.len();
        let start = thread_cpu()?;
        for _ in 0..count / step {
            writes.by_ref().take(step).for_each(|write| self.cluster.write(write));
            self.receive(step * change.fan_out()).await?;
        }
        let spent = thread_cpu()? - start;
        self.cluster.tidy();
        Ok(spent.as_secs_f64() * 1e6 / count as f64)
    }

    async fn receive(&mut self, expected: usize) -> Result<()> {
        let mut received = 0;
        while received < expected {
            received += self.events.next_batch().await?.map(std::hint::black_box).count();
        }
        ensure!(received == expected, "got {received} events instead of {expected}");
        Ok(())
    }

    fn contents(&self) -> BTreeMap<K, String>
    where
        K: Ord,
        V: Debug,
    {
        let entries = self.events.store().entries().into_iter();
        entries.map(|(key, entry)| (key, format!("{:?}", entry.value()))).collect()
    }
}

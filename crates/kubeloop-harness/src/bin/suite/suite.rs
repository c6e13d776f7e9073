//! Runs the probes, round after round, and prints the report.

use std::{collections::BTreeMap, path::PathBuf, process::Stdio};

use anyhow::{Context, Result, anyhow, ensure};
use kubeloop_harness::probe::{Figures, PROBE_TIMEOUT};
use tokio::{
    process::Command,
    time::{Instant, timeout},
};

use crate::{
    cases::{self, Case},
    driver::{Driver, Phase},
    report::Report,
    servers::{self, Servers},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    servers: servers::Args,
    /// How many WebApps an operator reconciles
    #[arg(long, default_value_t = 2_000, value_parser = clap::value_parser!(u16).range(1..))]
    webapps: u16,
    /// The program in `go/`; without it client-go is not measured
    #[arg(long, value_name = "PATH")]
    client_go: Option<PathBuf>,
    /// How often each timed probe runs
    #[arg(long, default_value_t = cases::ROUNDS, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Limits the rounds of the slowest probes: the scaled replay's, and kube-runtime's on Pods
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    slow_rounds: Option<u16>,
    /// Runs only the probes whose name contains this; can be repeated
    #[arg(long, value_name = "TEXT")]
    only: Vec<String>,
    /// Leaves out the probes whose name contains this; can be repeated
    #[arg(long, value_name = "TEXT")]
    skip: Vec<String>,
    /// Prints JSON, with the figures of every round
    #[arg(long)]
    json: bool,
    /// Also writes that JSON to this file
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
}

struct Suite<'a> {
    args: &'a Args,
    servers: Servers,
    /// The figures of each round, by the name of the probe.
    runs: BTreeMap<String, Vec<Figures>>,
    failed: Vec<String>,
}

pub(crate) async fn run(args: &Args) -> Result<()> {
    let mut cases = cases::all(args.servers.pods);
    let names = |case: &Case, texts: &[String]| texts.iter().any(|it| case.name.contains(it));
    cases.retain(|it| (args.only.is_empty() || names(it, &args.only)) && !names(it, &args.skip));
    cases.retain(|it| args.client_go.is_some() || !it.is_go());
    ensure!(!cases.is_empty(), "--only and --skip leave no probe that can run");

    let servers = Servers::new(&args.servers);
    let mut suite = Suite { args, servers, runs: BTreeMap::new(), failed: Vec::new() };
    let (operators, probes): (Vec<_>, Vec<_>) = cases.into_iter().partition(Case::is_operator);
    let began = Instant::now();
    suite.probes(&probes).await?;
    suite.operators(&operators).await?;
    eprintln!("The run took {} s", began.elapsed().as_secs());

    let Suite { servers, runs, failed, .. } = suite;
    let server = servers.version().await?;
    let report = Report::new(server.as_deref(), args.servers.pods, args.client_go.is_some(), runs)?;
    let json = serde_json::to_string_pretty(&report)? + "\n";
    print!("{}", if args.json { json.clone() } else { report.to_string() });
    if let Some(path) = &args.save {
        std::fs::write(path, json)
            .with_context(|| format!("could not write {}", path.display()))?;
    }
    ensure!(failed.is_empty(), "these probes failed: {}", failed.join("; "));
    Ok(())
}

impl Suite<'_> {
    async fn probes(&mut self, cases: &[Case]) -> Result<()> {
        for round in 0..usize::from(self.args.rounds) {
            let with_slow = self.args.slow_rounds.is_none_or(|limit| round < usize::from(limit));
            for case in cases.iter().filter(|it| with_slow || !it.is_slow()) {
                let words = if round == 0 { Some(&case.first) } else { case.later.as_ref() };
                let Some(words) = words else { continue };
                let mut command = self.command(case, words).await?;
                let measure = async {
                    let output = command.spawn()?.wait_with_output().await?;
                    ensure!(output.status.success(), "it ended with {}", output.status);
                    Ok(serde_json::from_slice(&output.stdout)?)
                };
                self.record(case, round, measure).await;
            }
        }
        Ok(())
    }

    /// All of them run from the first round to the last, and one at a time has work.
    async fn operators(&mut self, cases: &[Case]) -> Result<()> {
        let (objects, rounds) = (self.args.webapps.into(), self.args.rounds.into());
        let mut drivers = Vec::new();
        for case in cases {
            let command = self.command(case, &case.first).await?;
            let client = self.servers.operators().await?.client();
            drivers.push(Driver::start(client, command, objects, rounds).await);
        }
        for phase in [Phase::First, Phase::Edit, Phase::Restart] {
            for round in 0..rounds {
                for (case, driver) in cases.iter().zip(&mut drivers) {
                    let measure = async {
                        let driver = driver.as_mut().map_err(|error| anyhow!("{error:#}"))?;
                        driver.run(phase, round).await
                    };
                    self.record(case, round, measure).await;
                }
            }
        }
        Ok(())
    }

    async fn command(&self, case: &Case, words: &str) -> Result<Command> {
        let go = self.args.client_go.clone().filter(|_| case.is_go());
        let beside = std::env::current_exe()?.with_file_name(case.program());
        let mut command = Command::new(go.unwrap_or(beside));
        // No proxy, allocator or garbage collector setting reaches a probe.
        command.env_clear().args(words.split_whitespace());
        command.stdout(Stdio::piped()).kill_on_drop(true);
        if let Some(server) = case.server {
            command.env("KUBECONFIG", self.servers.kubeconfig(server).await?);
        }
        Ok(command)
    }

    /// Adds to the figures of `round`. A probe that fails loses its own figures, and is not run again.
    async fn record(
        &mut self,
        Case { name, .. }: &Case,
        round: usize,
        measure: impl Future<Output = Result<Figures>>,
    ) {
        if self.failed.contains(name) {
            return;
        }
        eprint!("Round {} of {}: {name} ... ", round + 1, self.args.rounds);
        let started = Instant::now();
        match timeout(PROBE_TIMEOUT, measure).await.context("it did not finish").flatten() {
            Ok(figures) => {
                eprintln!("{:.1} s", started.elapsed().as_secs_f64());
                let rounds = self.runs.entry(name.clone()).or_default();
                rounds.resize_with(rounds.len().max(round + 1), Figures::new);
                rounds[round].extend(figures);
            }
            Err(error) => {
                eprintln!("FAILED: {error:#}");
                self.runs.remove(name);
                self.failed.push(name.clone());
            }
        }
    }
}

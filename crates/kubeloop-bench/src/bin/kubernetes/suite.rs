//! Which probes run, and in what order.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use tokio::{process::Command, time::timeout};

use crate::{
    probe::Figures,
    report::Report,
    servers::{self, SCALE, Server, Servers},
};

const PROBE_TIMEOUT: Duration = Duration::from_secs(300);
const QUEUE_KEYS: u64 = 1_000_000;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    servers: servers::Args,
    /// The program in `go/`; without it client-go is not measured
    #[arg(long, value_name = "PATH")]
    client_go: Option<PathBuf>,
    /// How often each probe runs
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Runs only the probes whose name contains this
    #[arg(long, value_name = "TEXT", default_value = "")]
    only: String,
    /// Prints JSON, with the figures of every round
    #[arg(long)]
    json: bool,
}

struct Case {
    /// What is measured, a slash, and who.
    name: String,
    server: Server,
    args: String,
}

fn cases(pods: u64) -> Vec<Case> {
    let mut cases = Vec::new();
    let mut add = |name: &str, server, args: &str| {
        cases.push(Case { name: name.into(), server, args: args.into() });
    };
    add("pods/floor", Server::Real, "floor");
    let updates = format!("pods --updates {pods}");
    for (name, server, args) in [
        ("pods", Server::Real, "pods --relist"),
        ("metadata", Server::Real, "metadata"),
        ("widgets", Server::Real, "widgets"),
        ("secrets", Server::Real, "secrets"),
        ("replay", Server::Replay, &updates),
    ] {
        add(&format!("{name}/kubeloop"), server, &format!("sync kubeloop {args}"));
        add(&format!("{name}/client-go"), server, &format!("sync {args} --strip"));
        if name == "pods" {
            add("pods/client-go, unstripped", server, "sync pods");
            add("pods/kubeloop, unpacked", server, "sync kubeloop pods --unpacked");
        }
        add(&format!("{name}/kube-runtime"), server, &format!("sync kube-runtime {args}"));
    }
    add("scaled replay/kubeloop", Server::ScaledReplay, "sync kubeloop pods");
    add("get/kubeloop", Server::Replay, "get");
    for workers in [1, 8] {
        let args = format!("queue --keys {QUEUE_KEYS} --workers {workers}");
        add(&format!("queue {workers}/kubeloop"), Server::Real, &args);
        add(&format!("queue {workers}/client-go"), Server::Real, &args);
    }
    for (name, keys) in
        [("full queue", QUEUE_KEYS / u64::from(SCALE)), ("scaled queue", QUEUE_KEYS)]
    {
        add(&format!("{name}/kubeloop"), Server::Real, &format!("queue --keys {keys} --prefill"));
    }
    add("latency/kubeloop", Server::Real, "latency kubeloop");
    add("latency/kube-runtime", Server::Real, "latency kube-runtime");
    cases
}

pub(crate) async fn run(args: &Args) -> Result<()> {
    let mut cases = cases(args.servers.pods);
    cases.retain(|case| case.name.contains(&args.only));
    ensure!(!cases.is_empty(), "no probe's name contains {:?}", args.only);
    let servers = Servers::start(&args.servers).await?;
    let this = std::env::current_exe()?;

    let mut runs = BTreeMap::<_, Vec<_>>::new();
    for round in 1..=args.rounds {
        for case in &cases {
            let program = match &args.client_go {
                _ if !case.name.contains("/client-go") => &this,
                Some(program) => program,
                None => continue,
            };
            eprintln!("Round {round} of {}: {}", args.rounds, case.name);
            let figures = probe(program, &case.args, servers.kubeconfig(case.server)).await;
            let figures = figures.with_context(|| format!("the probe {} failed", case.name))?;
            runs.entry(case.name.clone()).or_default().push(figures);
        }
    }

    let server = servers.plane.client().apiserver_version().await?.git_version;
    let report = Report::new(&server, args.client_go.is_some(), runs)?;
    if args.json {
        println!("{}", serde_json::to_string_pretty(&report)?);
    } else {
        print!("{report}");
    }
    Ok(())
}

async fn probe(program: &Path, args: &str, kubeconfig: &Path) -> Result<Figures> {
    let mut command = Command::new(program);
    // No proxy, allocator or garbage collector setting reaches a probe.
    command.env_clear().env("KUBECONFIG", kubeconfig).args(args.split(' '));
    let child = command.stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    let output = timeout(PROBE_TIMEOUT, child.wait_with_output()).await??;
    ensure!(output.status.success(), "it ended with {}", output.status);
    Ok(serde_json::from_slice(&output.stdout)?)
}

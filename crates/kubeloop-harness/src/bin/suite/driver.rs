//! Gives an operator its work, and reads what that took. The operator is another process, so none of
//! this counts towards its figures.

mod work;

use std::{fmt, process::Stdio, time::Duration};

use anyhow::{Context, Result};
use kube_client::Client;
use kubeloop_harness::probe::Figures;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdin, ChildStdout, Command},
    time::sleep,
};
use work::Work;

/// An operator is at rest when its counts have not moved for this long.
const REST: Duration = Duration::from_millis(250);

pub(crate) struct Driver {
    work: Work,
    command: Command,
    operator: Operator,
}

/// All rounds of one phase come before the next phase.
///
/// The server's writes take most of the time. So each round creates or edits only its share of the
/// WebApps, and more rounds cost no more writes.
#[derive(Clone, Copy)]
pub(crate) enum Phase {
    First,
    Edit,
    Restart,
}

struct Operator {
    process: Child,
    input: ChildStdin,
    output: Lines<BufReader<ChildStdout>>,
}

impl Driver {
    /// Starts the operator on a namespace that has no WebApps yet.
    pub(crate) async fn start(
        client: Client,
        mut command: Command,
        objects: usize,
        rounds: usize,
    ) -> Result<Self> {
        let work = Work::prepare(client, objects, rounds).await?;
        command.args(["--namespace", &work.namespace]).stdin(Stdio::piped());
        let mut operator = Operator::start(&mut command)?;
        operator.rest().await?;
        Ok(Self { work, command, operator })
    }

    /// Figures for each object, such as `edit_cpu`. Rounds count from 0, and the last adds the peak.
    pub(crate) async fn run(&mut self, phase: Phase, round: usize) -> Result<Figures> {
        let Self { work, command, operator } = self;
        let mut before = operator.used().await?;
        let objects = match phase {
            Phase::First => work.create(round).await?,
            Phase::Edit => work.edit(round).await?,
            Phase::Restart => {
                operator.process.kill().await?;
                *operator = Operator::start(command)?;
                before.values_mut().for_each(|it| *it = 0.0);
                work.objects
            }
        } as f64;

        let used = loop {
            let used = operator.rest().await?;
            if used["reconciles"] - before["reconciles"] >= objects && work.is_done(round).await? {
                // A slow server can pass for a rest, and then the operator has gone on since.
                if counts(&operator.used().await?) == counts(&used) {
                    break used;
                }
            }
        };
        let each = |name| (format!("{phase}_{name}"), (used[name] - before[name]) / objects);
        let mut out = Figures::from(["reconciles", "requests", "cpu"].map(each));
        out.insert("objects".into(), work.objects as f64);
        if round + 1 == work.rounds {
            work.check().await?;
            out.insert(format!("{phase}_peak"), used["peak"]);
        }
        Ok(out)
    }
}

impl Operator {
    fn start(command: &mut Command) -> Result<Self> {
        let mut process = command.spawn()?;
        let input = process.stdin.take().context("the operator has no input")?;
        let output = process.stdout.take().context("the operator has no output")?;
        Ok(Self { process, input, output: BufReader::new(output).lines() })
    }

    /// Waits until it is at rest, and returns what it has used.
    async fn rest(&mut self) -> Result<Figures> {
        let mut earlier = counts(&self.used().await?);
        loop {
            sleep(REST).await;
            let used = self.used().await?;
            if std::mem::replace(&mut earlier, counts(&used)) == earlier {
                return Ok(used);
            }
        }
    }

    /// Since it started.
    async fn used(&mut self) -> Result<Figures> {
        self.input.write_all(b"\n").await.context("the operator has ended")?;
        let line = self.output.next_line().await?.context("the operator has ended")?;
        Ok(serde_json::from_str(&line)?)
    }
}

fn counts(used: &Figures) -> (f64, f64) {
    (used["reconciles"], used["requests"])
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::First => "first",
            Self::Edit => "edit",
            Self::Restart => "restart",
        })
    }
}

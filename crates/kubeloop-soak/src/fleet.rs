//! The replicas' processes, each behind a proxy of its own.

mod requests;

use std::{
    fs::File,
    io::{BufRead, BufReader},
    path::PathBuf,
    process::{Command, Stdio},
    rc::Rc,
    sync::Arc,
    thread::JoinHandle,
    time::Duration,
};

use anyhow::{Context, Result};
use kubeloop_envtest::{Process, Signal, User, proxy::Proxy};
use parking_lot::Mutex;

pub(crate) use self::requests::Patience;
use self::requests::Requests;
use crate::{check::Checker, clock, options::Options};

pub(crate) struct Fleet {
    pub(crate) user: User,
    options: Options,
    logs: PathBuf,
    checker: Arc<Mutex<Checker>>,
    running: Mutex<Vec<Replica>>,
}

struct Replica {
    number: usize,
    process: Process,
    proxy: Rc<Proxy>,
    reader: JoinHandle<()>,
    requests: Requests,
}

impl Fleet {
    pub(crate) fn new(
        user: User,
        options: Options,
        logs: PathBuf,
        checker: Arc<Mutex<Checker>>,
    ) -> Self {
        Self { user, options, logs, checker, running: Mutex::default() }
    }

    pub(crate) fn spawn(&self) -> Result<()> {
        let number = self.checker.lock().add_replica();
        let proxy = self.user.proxy()?;
        let mut command = Command::new(std::env::current_exe()?);
        command.env_clear().env("KUBECONFIG", proxy.kubeconfig());
        command.envs(std::env::var_os("RUST_LOG").map(|filter| ("RUST_LOG", filter)));
        command.args(self.options.to_string().split(' '));
        command.arg(format!("--replica={number}")).stdout(Stdio::piped());
        command.stderr(File::create(self.logs.join(format!("replica-{number}.log")))?);
        let mut process = Process::spawn(&mut command)?;

        let mut journal = BufReader::new(process.take_stdout().context("no standard output")?);
        let checker = self.checker.clone();
        let reader = std::thread::spawn(move || {
            let mut line = Vec::new();
            // A kill can leave half a line.
            while journal.read_until(b'\n', &mut line).is_ok() && line.ends_with(b"\n") {
                match serde_json::from_slice(&line) {
                    Ok((at, entry)) => checker.lock().take(number, at, entry),
                    Err(error) => checker.lock().violated(format!("replica {number}: {error}")),
                }
                line.clear();
            }
        });
        let replica = Replica {
            number,
            process,
            proxy: proxy.into(),
            reader,
            requests: Requests::new(number, self.options.sharded),
        };
        self.running.lock().push(replica);
        Ok(())
    }

    pub(crate) fn numbers(&self) -> Vec<usize> {
        self.running.lock().iter().map(|replica| replica.number).collect()
    }

    pub(crate) fn proxy(&self, number: usize) -> Option<Rc<Proxy>> {
        self.with(number, |replica| replica.proxy.clone())
    }

    pub(crate) fn proxies(&self) -> Vec<Rc<Proxy>> {
        self.running.lock().iter().map(|replica| replica.proxy.clone()).collect()
    }

    pub(crate) fn signal(&self, number: usize, signal: Signal) -> Result<()> {
        Ok(self.with(number, |it| it.process.signal(signal)).context("no such replica")??)
    }

    /// Collects the proxies' newest requests, and reports any replica that has exited by itself.
    pub(crate) fn tend(&self, patience: Patience) -> Result<()> {
        for replica in self.running.lock().iter_mut() {
            let exchanges = replica.requests.take(&replica.proxy, patience);
            self.checker.lock().requested(replica.number, exchanges);
            if let Some(status) = replica.process.try_wait()? {
                anyhow::bail!("replica {} exited by itself, with {status}", replica.number);
            }
        }
        Ok(())
    }

    /// Ends a replica by SIGKILL, or else by SIGTERM, after which it must exit cleanly.
    pub(crate) async fn end(&self, number: usize, kill: bool) -> Result<()> {
        let replica = self.running.lock().extract_if(.., |it| it.number == number).next();
        let mut replica = replica.context("no such replica")?;
        if kill {
            replica.process.signal(Signal::Kill)?;
        }
        let status = replica.process.stop(Duration::from_secs(45)).await?;
        let ended = clock::now();
        replica.reader.join().ok().context("the journal's reader panicked")?;

        let mut checker = self.checker.lock();
        if !kill && !status.success() {
            checker.violated(format!("replica {number} answered SIGTERM with {status}"));
        }
        checker.requested(number, replica.requests.take(&replica.proxy, Patience::None));
        checker.replica_ended(number, ended);
        Ok(())
    }

    fn with<T>(&self, number: usize, work: impl FnOnce(&mut Replica) -> T) -> Option<T> {
        self.running.lock().iter_mut().find(|replica| replica.number == number).map(work)
    }
}

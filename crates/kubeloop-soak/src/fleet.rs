//! The replicas' processes, each behind a proxy of its own.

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
use kubeloop_envtest::{
    Process, Signal, User,
    proxy::{Proxy, Request, Select, Verb},
};
use parking_lot::Mutex;

use crate::{
    check::{Checker, Exchange, Purpose},
    clock,
    kinds::LEASE,
};

pub(crate) struct Fleet {
    pub(crate) user: User,
    logs: PathBuf,
    checker: Arc<Mutex<Checker>>,
    running: Mutex<Vec<Replica>>,
}

struct Replica {
    number: usize,
    process: Process,
    proxy: Rc<Proxy>,
    reader: JoinHandle<()>,
    /// Kept until the replica ends, because a request's status is filled in later.
    requests: Vec<Request>,
}

impl Fleet {
    pub(crate) fn new(user: User, logs: PathBuf, checker: Arc<Mutex<Checker>>) -> Self {
        Self { user, logs, checker, running: Mutex::default() }
    }

    pub(crate) fn spawn(&self) -> Result<()> {
        let number = self.checker.lock().add_replica();
        let proxy = self.user.proxy()?;
        let mut command = Command::new(std::env::current_exe()?);
        command.env_clear().env("KUBECONFIG", proxy.kubeconfig());
        command.envs(std::env::var_os("RUST_LOG").map(|filter| ("RUST_LOG", filter)));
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
        let replica =
            Replica { number, process, proxy: proxy.into(), reader, requests: Vec::new() };
        self.running.lock().push(replica);
        Ok(())
    }

    pub(crate) fn numbers(&self) -> Vec<usize> {
        self.running.lock().iter().map(|replica| replica.number).collect()
    }

    pub(crate) fn proxy(&self, number: usize) -> Option<Rc<Proxy>> {
        self.with(number, |replica| replica.proxy.clone())
    }

    pub(crate) fn signal(&self, number: usize, signal: Signal) -> Result<()> {
        Ok(self.with(number, |it| it.process.signal(signal)).context("no such replica")??)
    }

    /// Collects the proxies' newest requests, and reports any replica that has exited by itself.
    pub(crate) fn tend(&self) -> Result<()> {
        for replica in self.running.lock().iter_mut() {
            replica.collect();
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
        replica.collect();
        replica.reader.join().ok().context("the journal's reader panicked")?;

        let mut checker = self.checker.lock();
        if !kill && !status.success() {
            checker.violated(format!("replica {number} answered SIGTERM with {status}"));
        }
        let time = clock::converter();
        let exchanges = replica.requests.iter().filter_map(|request| {
            let status = request.status().map(|status| status.as_u16());
            let purpose = purpose(request, number)?;
            Some(Exchange { purpose, at: time(request.received()), status })
        });
        checker.replica_ended(number, ended, exchanges.collect());
        Ok(())
    }

    fn with<T>(&self, number: usize, work: impl FnOnce(&mut Replica) -> T) -> Option<T> {
        self.running.lock().iter_mut().find(|replica| replica.number == number).map(work)
    }
}

impl Replica {
    fn collect(&mut self) {
        let (last, number) = (self.requests.last().map(Request::received), self.number);
        let new = Select::all().when(move |request| {
            Some(request.received()) > last && purpose(request, number).is_some()
        });
        self.requests.extend(self.proxy.requests(&new));
    }
}

fn purpose(request: &Request, number: usize) -> Option<Purpose> {
    let resource = request.resource()?;
    match request.verb() {
        Verb::Write if resource == "leases" => {
            let lease: serde_json::Value = serde_json::from_slice(request.body()).ok()?;
            let claims = lease["spec"]["holderIdentity"] == format!("replica-{number}");
            (claims && lease["metadata"]["name"] == LEASE).then_some(Purpose::Renewal)
        }
        // The informers have no selector, and the client's own lists always have one.
        _ if request.query("labelSelector").or(request.query("fieldSelector")).is_some() => None,
        Verb::StreamingList => Some(Purpose::Sync { resource: resource.into(), streaming: true }),
        Verb::List | Verb::Watch => {
            Some(Purpose::Sync { resource: resource.into(), streaming: false })
        }
        _ => None,
    }
}

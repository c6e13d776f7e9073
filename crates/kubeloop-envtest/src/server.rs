use std::{
    fmt,
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
    time::Duration,
};

use kube_client::Config;
use tokio::sync::Mutex;
use tracing::{instrument::WithSubscriber, subscriber::NoSubscriber};

use crate::{
    api::Api,
    error::{Context, Error, Result, chain},
    folder::Folder,
    port::Port,
    process::{Process, Signal},
};

const LOG_LINES: usize = 25;
const LOG_BYTES: u64 = 16 * 1024;

/// etcd, kube-apiserver or kube-controller-manager.
///
/// It keeps its ports, credentials and data when stopped, so clients work again after a restart.
/// Dropping it kills the process. Stopping or signalling that of a [shared](crate::Builder::shared)
/// control plane panics.
pub struct Server {
    // Declared first, so that the process ends before its folder goes.
    process: Mutex<Option<Process>>,
    spec: Spec,
    log: PathBuf,
    /// Whether other processes use it, so that this one must leave it running.
    is_shared: bool,
}

pub(crate) struct Spec {
    pub(crate) name: &'static str,
    pub(crate) binary: PathBuf,
    pub(crate) args: Vec<String>,
    /// The server is ready when all of `ready_paths` succeed through `probe`.
    pub(crate) probe: Config,
    pub(crate) ready_paths: &'static [&'static str],
    pub(crate) timeouts: Timeouts,
    pub(crate) folder: Arc<Folder>,
    pub(crate) _ports: Vec<Port>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Timeouts {
    pub(crate) start: Duration,
    pub(crate) stop: Duration,
}

impl Server {
    pub(crate) async fn launch(spec: Spec) -> Result<Self> {
        let log = spec.folder.fresh(&format!("{}.log", spec.name));
        let server = Self { process: Mutex::new(None), spec, log, is_shared: false };
        server.start().await?;
        Ok(server)
    }

    /// One that another process may have started.
    pub(crate) fn attached(spec: Spec, log: PathBuf) -> Self {
        Self { process: Mutex::new(None), spec, log, is_shared: true }
    }

    pub(crate) async fn outlive(&self, life: &io::PipeReader) -> io::Result<()> {
        self.process.lock().await.iter().try_for_each(|process| process.watchdog().outlive(life))
    }

    pub(crate) fn url(&self) -> String {
        self.spec.probe.cluster_url.to_string()
    }

    #[track_caller]
    fn assert_own(&self) {
        let name = self.spec.name;
        assert!(
            !self.is_shared,
            "other tests use this {name}; start a control plane that is not `shared`"
        );
    }

    /// Starts the server unless it is running, and waits until it is ready.
    pub async fn start(&self) -> Result<()> {
        if self.is_shared {
            return Ok(());
        }
        let mut slot = self.process.lock().await;
        slot.take_if(|process| !matches!(process.try_wait(), Ok(None)));
        let process = match &mut *slot {
            Some(process) => process,
            empty => {
                empty.insert(self.spawn().step(format_args!("run {}", self.spec.binary.display()))?)
            }
        };

        let Spec { name, timeouts: Timeouts { start: timeout, .. }, .. } = self.spec;
        let api = Api::new(self.spec.probe.clone(), timeout)?;
        let mut last = "it gave no answer".to_owned();
        tokio::select! {
            () = self.ready(&api, &mut last) => Ok(()),
            status = process.wait() => {
                let status = status.step(format_args!("wait for {name}"))?;
                Err(Error::Exited { name, status, log: self.last_log_lines() })
            }
            () = tokio::time::sleep(timeout) => {
                Err(Error::NotReady { name, timeout, last, log: self.last_log_lines() })
            }
        }
    }

    /// Stops the server with SIGTERM, and with SIGKILL after the stop timeout.
    pub async fn stop(&self) -> Result<()> {
        self.assert_own();
        let mut slot = self.process.lock().await;
        if let Some(mut process) = slot.take() {
            process
                .stop(self.spec.timeouts.stop)
                .await
                .step(format_args!("stop {}", self.spec.name))?;
        }
        Ok(())
    }

    /// Ends the server at once, as a crash would.
    pub async fn kill(&self) {
        self.assert_own();
        self.process.lock().await.take();
    }

    /// [`stop`](Self::stop), then [`start`](Self::start).
    pub async fn restart(&self) -> Result<()> {
        self.stop().await?;
        self.start().await
    }

    /// Signals the server, for example to pause it. Does nothing while it is stopped.
    pub async fn signal(&self, signal: Signal) -> Result<()> {
        self.assert_own();
        let mut slot = self.process.lock().await;
        slot.as_mut()
            .map_or(Ok(()), |process| process.signal(signal))
            .step(format_args!("signal {}", self.spec.name))
    }

    /// The server's process id, unless it is stopped.
    pub async fn id(&self) -> Option<u32> {
        self.process.lock().await.as_ref().map(Process::id)
    }

    /// The file with everything that the server has printed, over all its runs.
    pub fn log_file(&self) -> &Path {
        &self.log
    }

    pub(crate) fn api(&self) -> Result<Api> {
        Api::new(self.spec.probe.clone(), self.spec.timeouts.start)
    }

    fn spawn(&self) -> io::Result<Process> {
        let log = File::options().create(true).append(true).open(&self.log)?;
        let mut command = Command::new(&self.spec.binary);
        command.args(&self.spec.args).stdout(log.try_clone()?).stderr(log);
        for (name, _) in std::env::vars_os().filter(|(name, _)| is_ambient(&name.to_string_lossy()))
        {
            command.env_remove(name);
        }
        Process::spawn(&mut command)
    }

    async fn ready(&self, api: &Api, last: &mut String) {
        // `kube` logs each failed request as an error, and these are expected to fail for a while.
        let get = |path| api.get(path).with_subscriber(NoSubscriber::default());
        for &path in self.spec.ready_paths {
            while let Err(error) = get(path).await.and_then(|answer| answer.success()) {
                // A failing /readyz also lists its dozens of passing checks.
                let text = chain(&*error);
                let failing: Vec<_> =
                    text.lines().filter(|line| !line.starts_with("[+]")).collect();
                *last = format!("GET {path}: {}", failing.join("; "));
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }

    fn last_log_lines(&self) -> String {
        let read = || -> io::Result<Vec<u8>> {
            let mut file = File::open(&self.log)?;
            file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(LOG_BYTES)))?;
            let mut bytes = Vec::new();
            file.take(LOG_BYTES).read_to_end(&mut bytes)?;
            Ok(bytes)
        };
        match read() {
            Ok(bytes) => {
                let text = String::from_utf8_lossy(&bytes);
                let lines: Vec<_> = text.lines().collect();
                // etcd follows a mistake in its flags with pages of usage, so keep that line too.
                let tail = lines.len().saturating_sub(LOG_LINES);
                let mistake = lines[..tail].iter().filter(|line| {
                    line.starts_with("flag provided") || line.starts_with("invalid value")
                });
                mistake.chain(&lines[tail..]).copied().collect::<Vec<_>>().join("\n")
            }
            Err(error) => format!("(could not read {}: {error})", self.log.display()),
        }
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server")
            .field("name", &self.spec.name)
            .field("log", &self.log)
            .finish_non_exhaustive()
    }
}

/// Whether a variable would point a server at something outside the control plane.
fn is_ambient(name: &str) -> bool {
    let name = name.to_uppercase();
    name == "KUBECONFIG"
        || name.ends_with("_PROXY")
        || name.starts_with("KUBERNETES_")
        || (name.starts_with("ETCD_") && name != "ETCD_UNSUPPORTED_ARCH")
}

/// `extra`, after those of `defaults` whose flag it does not set.
pub(crate) fn merge_args(defaults: Vec<String>, extra: &[String]) -> Vec<String> {
    fn flag(arg: &str) -> &str {
        arg.split_once('=').map_or(arg, |(flag, _)| flag)
    }
    let kept =
        defaults.into_iter().filter(|default| !extra.iter().any(|arg| flag(arg) == flag(default)));
    kept.chain(extra.iter().cloned()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_given_flag_replaces_the_default_of_that_name() {
        let owned = |args: &[&str]| args.iter().map(ToString::to_string).collect::<Vec<_>>();
        let merged =
            merge_args(owned(&["--a=1", "--ab=2", "--c=3"]), &owned(&["--a=x=y", "--c", "4"]));
        assert_eq!(merged, ["--ab=2", "--a=x=y", "--c", "4"]);
    }
}

use std::{
    io::{BufRead, BufReader, Read},
    path::Path,
    process::{Command, ExitStatus, Stdio},
    sync::Arc,
};

use kubeloop_envtest::{Process, Signal};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::mpsc;

use super::{PATIENCE, eventually, within};

/// One of the facade's examples, running as a child process. A failing test shows its log.
pub(crate) struct Example {
    name: String,
    process: Process,
    lines: mpsc::UnboundedReceiver<String>,
    log: Arc<Mutex<String>>,
}

impl Example {
    pub(crate) fn start(name: &str, kubeconfig: &Path, args: &[&str]) -> Self {
        // Tests run from `target/PROFILE/deps`, and examples are in `target/PROFILE/examples`.
        let tests = std::env::current_exe().unwrap();
        let binary = tests.ancestors().nth(2).unwrap().join("examples").join(name);
        assert!(binary.is_file(), "{binary:?} is missing; run `cargo build --examples` first");
        Self::spawn(name, Command::new(binary).args(args).env("KUBECONFIG", kubeconfig))
    }

    pub(crate) fn spawn(name: &str, command: &mut Command) -> Self {
        for variable in [
            "HTTPS_PROXY",
            "HTTP_PROXY",
            "ALL_PROXY",
            "KUBE_RS_DEBUG_OVERRIDE_URL",
            "KUBERNETES_SERVICE_HOST",
        ] {
            command.env_remove(variable).env_remove(variable.to_lowercase());
        }
        let mut process =
            Process::spawn(command.stdout(Stdio::piped()).stderr(Stdio::piped())).unwrap();
        let (sender, lines) = mpsc::unbounded_channel();
        for_each_line(process.take_stdout().unwrap(), move |line| drop(sender.send(line)));
        let log = Arc::new(Mutex::new(String::new()));
        let sink = log.clone();
        for_each_line(process.take_stderr().unwrap(), move |line| {
            sink.lock().push_str(&(line + "\n"))
        });
        Self { name: name.into(), process, lines, log }
    }

    /// The next line of standard output, or `None` at its end.
    pub(crate) async fn next_line(&mut self) -> Option<String> {
        within(&format!("output from {}", self.name), self.lines.recv()).await
    }

    /// The next line, as JSON.
    pub(crate) async fn next(&mut self) -> Value {
        let line = self.next_line().await.unwrap_or_else(|| panic!("{} ended early", self.name));
        serde_json::from_str(&line).unwrap_or_else(|error| panic!("{line:?} is not JSON: {error}"))
    }

    /// Reads up to the first line that has all the fields of `pattern`, and returns every line read,
    /// that one last.
    pub(crate) async fn until(&mut self, pattern: Value) -> Vec<Value> {
        let fields = pattern.as_object().expect("a pattern is an object");
        let mut seen = Vec::<Value>::new();
        let read = async {
            while !seen
                .last()
                .is_some_and(|line| fields.iter().all(|(key, value)| line[key] == *value))
            {
                seen.push(self.next().await);
            }
        };
        let outcome = tokio::time::timeout(PATIENCE, read).await;
        assert!(outcome.is_ok(), "{} never printed {pattern}, only {seen:#?}", self.name);
        seen
    }

    /// Standard error so far.
    pub(crate) fn log(&self) -> String {
        self.log.lock().clone()
    }

    pub(crate) async fn logged(&self, text: &str) {
        eventually(&format!("{} to log {text:?}", self.name), async || self.log().contains(text))
            .await;
    }

    pub(crate) fn signal(&mut self, signal: Signal) {
        self.process.signal(signal).unwrap();
    }

    pub(crate) async fn exited(&mut self) -> ExitStatus {
        within(&format!("{} to exit", self.name), self.process.wait()).await.unwrap()
    }

    /// Sends SIGTERM and asserts a clean exit. Unread output can still be read.
    pub(crate) async fn terminate(&mut self) {
        self.signal(Signal::Terminate);
        let status = self.exited().await;
        assert!(status.success(), "{} ended with {status}", self.name);
    }
}

impl Drop for Example {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- log of {} ---\n{}", self.name, self.log());
        }
    }
}

fn for_each_line(pipe: impl Read + Send + 'static, handle: impl FnMut(String) + Send + 'static) {
    std::thread::spawn(move || BufReader::new(pipe).lines().map_while(Result::ok).for_each(handle));
}

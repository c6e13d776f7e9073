use std::{
    io::{self, PipeReader},
    os::{fd::AsFd, unix::process::CommandExt},
    process::{Child, ChildStderr, ChildStdout, Command, ExitStatus, Stdio},
    time::Duration,
};

use rustix::process::{self, Pid};

/// A child process that cannot outlive this one. Use it to run your operator's binary in a test.
///
/// Dropping it kills the child and the child's descendants. So does the death of this process,
/// even by SIGKILL: the child shares a process group with a small shell that waits for a pipe to
/// close and then kills the group.
#[derive(Debug)]
pub struct Process {
    child: Child,
    group: Watchdog,
}

/// What [`Process::signal`] sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Signal {
    /// SIGTERM.
    Terminate,
    /// SIGINT.
    Interrupt,
    /// SIGKILL.
    Kill,
    /// SIGSTOP.
    Pause,
    /// SIGCONT.
    Resume,
}

impl Process {
    /// Starts `command`, with nothing on its standard input.
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        // The watchdog comes first, so there is no moment at which the child is unguarded.
        let group = Watchdog::spawn("kill -KILL 0", None)?;
        let leader = Pid::from_child(&group.0).as_raw_nonzero().get();
        let child = command.process_group(leader).stdin(Stdio::null()).spawn()?;
        Ok(Self { child, group })
    }

    pub(crate) fn watchdog(&self) -> &Watchdog {
        &self.group
    }

    /// The child's process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Takes the child's standard output, if the command piped it.
    pub fn take_stdout(&mut self) -> Option<ChildStdout> {
        self.child.stdout.take()
    }

    /// Takes the child's standard error, if the command piped it.
    pub fn take_stderr(&mut self) -> Option<ChildStderr> {
        self.child.stderr.take()
    }

    /// Signals the child. Does nothing once it has exited.
    pub fn signal(&mut self, signal: Signal) -> io::Result<()> {
        let signal = match signal {
            Signal::Terminate => process::Signal::TERM,
            Signal::Interrupt => process::Signal::INT,
            Signal::Kill => process::Signal::KILL,
            Signal::Pause => process::Signal::STOP,
            Signal::Resume => process::Signal::CONT,
        };
        // The id of a child that has been waited for may be someone else's by now.
        if self.try_wait()?.is_none() {
            process::kill_process(Pid::from_child(&self.child), signal)?;
        }
        Ok(())
    }

    /// The child's exit status, if it has exited.
    pub fn try_wait(&mut self) -> io::Result<Option<ExitStatus>> {
        self.child.try_wait()
    }

    /// Waits for the child to exit. Cancel-safe.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        // Polling, unlike tokio's `Child`, works from whichever runtime asks.
        loop {
            if let Some(status) = self.try_wait()? {
                return Ok(status);
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    /// Sends SIGTERM, then SIGKILL if the child is still running after `grace`.
    pub async fn stop(&mut self, grace: Duration) -> io::Result<ExitStatus> {
        self.signal(Signal::Terminate)?;
        self.signal(Signal::Resume)?;
        if let Ok(status) = tokio::time::timeout(grace, self.wait()).await {
            return status;
        }
        self.signal(Signal::Kill)?;
        self.wait().await
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A shell, leading a process group of its own, that runs a script when this value is dropped or
/// this process dies.
#[derive(Debug)]
pub(crate) struct Watchdog(Child);

impl Watchdog {
    /// `argument` is the script's `$1`.
    pub(crate) fn spawn(
        script: &'static str,
        argument: Option<&std::path::Path>,
    ) -> io::Result<Self> {
        Command::new("/bin/sh")
            .args(["-c", &format!("trap '' HUP INT TERM; read -r _; {script}"), "envtest-watchdog"])
            .args(argument)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .map(Self)
    }

    /// Makes it also wait for the end of `life`, through a `cat` that holds its pipe open.
    pub(crate) fn outlive(&self, life: &PipeReader) -> io::Result<()> {
        let pipe =
            self.0.stdin.as_ref().ok_or(io::ErrorKind::BrokenPipe)?.as_fd().try_clone_to_owned()?;
        let mut relay = Command::new("cat");
        relay.process_group(0).stdin(life.try_clone()?).stdout(pipe).stderr(Stdio::null());
        relay.spawn().map(drop)
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        // `wait` closes the pipe first.
        let _ = self.0.wait();
    }
}

//! Runs cargo-deny, installing it if need be.

use std::{
    path::Path,
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use anyhow::Result;

use crate::{
    shell,
    tool::{Origin, Tool},
};

const TOOL: Tool = Tool { name: "cargo-deny", version: "0.19.0", origin: Origin::Either };
const FETCH_SECONDS: u32 = 90;

pub(crate) fn run() -> Result<()> {
    check(&TOOL.path()?)
}

fn check(binary: &Path) -> Result<()> {
    let deny = |args: &str| {
        let mut command = Command::new(binary);
        command.current_dir(shell::root()).args(args.split(' '));
        command
    };
    if succeeds_in_time(deny("fetch db").env("GIT_TERMINAL_PROMPT", "0"))? {
        return shell::run(&mut deny("check --disable-fetch"));
    }
    eprintln!("warning: the advisory database is out of reach, so advisories are NOT checked");
    shell::run(&mut deny("check bans licenses sources"))
}

fn succeeds_in_time(command: &mut Command) -> Result<bool> {
    let mut child = command.stdin(Stdio::null()).spawn()?;
    for _ in 0..FETCH_SECONDS * 10 {
        if let Some(status) = child.try_wait()? {
            return Ok(status.success());
        }
        thread::sleep(Duration::from_millis(100));
    }
    child.kill()?;
    child.wait()?;
    Ok(false)
}

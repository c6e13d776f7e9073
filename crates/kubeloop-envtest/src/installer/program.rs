//! Runs other programs, and tells the user what is going on.

use std::{
    fmt,
    io::{self, Write},
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};

/// Runs `command` to its end. Its output goes to standard error, since scripts read ours.
///
/// The error leaves out the arguments: a mirror's URL may hold a password.
pub(super) fn run(command: &mut Command) -> Result<()> {
    let program = Path::new(command.get_program()).display().to_string();
    let status = command.stdin(Stdio::null()).stdout(io::stderr()).status();
    let status = status.with_context(|| format!("could not run {program}"))?;
    ensure!(status.success(), "{program} ended with {status}");
    Ok(())
}

/// Unlike `eprintln!`, this is seen from within a passing test too.
pub(super) fn say(line: fmt::Arguments<'_>) {
    let _ = writeln!(io::stderr(), "{line}");
}

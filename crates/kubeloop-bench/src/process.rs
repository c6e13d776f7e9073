//! What this process has used, as Linux reports it.

use std::{fs, time::Duration};

use anyhow::{Context, Result};

/// The CPU time of all running threads, in user and system mode.
pub fn cpu() -> Result<Duration> {
    let mut nanos = 0;
    for thread in fs::read_dir("/proc/self/task").context("the benchmarks need Linux")? {
        // A thread may end between the listing and the reading.
        let Ok(line) = fs::read_to_string(thread?.path().join("schedstat")) else { continue };
        nanos += line.split(' ').next().unwrap_or_default().parse::<u64>()?;
    }
    Ok(Duration::from_nanos(nanos))
}

/// The resident set, in bytes.
pub fn rss() -> Result<u64> {
    status_bytes("VmRSS:")
}

/// The largest resident set since the start or the last [`reset_peak`], in bytes.
pub fn peak_rss() -> Result<u64> {
    status_bytes("VmHWM:")
}

/// Makes [`peak_rss`] start again from the present resident set.
pub fn reset_peak() -> Result<()> {
    fs::write("/proc/self/clear_refs", "5").context("could not reset the peak resident set")
}

fn status_bytes(name: &str) -> Result<u64> {
    let status = fs::read_to_string("/proc/self/status").context("the benchmarks need Linux")?;
    let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_suffix("kB"));
    Ok(value.with_context(|| format!("Linux reports no {name}"))?.trim().parse::<u64>()? * 1024)
}

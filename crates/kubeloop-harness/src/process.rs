//! What this process has used, as Linux reports it.

use std::{fs, time::Duration};

use anyhow::{Context, Result};
use rustix::time::{ClockId, clock_gettime};

/// The CPU time of all threads, in user and system mode.
pub fn cpu() -> Result<Duration> {
    Ok(clock_gettime(ClockId::ProcessCPUTime).try_into()?)
}

/// The CPU time of the calling thread.
pub fn thread_cpu() -> Result<Duration> {
    Ok(clock_gettime(ClockId::ThreadCPUTime).try_into()?)
}

/// How long the calling thread has been ready to run while others had the processors.
pub fn thread_descheduled() -> Result<Duration> {
    let times = fs::read_to_string("/proc/thread-self/schedstat")
        .context("Linux reports no scheduler statistics")?;
    let waited = times.split(' ').nth(1).context("unexpected scheduler statistics")?;
    Ok(Duration::from_nanos(waited.parse()?))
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

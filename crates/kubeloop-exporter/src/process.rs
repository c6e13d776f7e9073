//! The `process_*` metrics that Prometheus's client libraries have in common.

/// Each metric's name, help and value. Those that `/proc` does not give are left out.
#[cfg(all(feature = "process-metrics", target_os = "linux"))]
pub(crate) fn collect() -> Vec<(&'static str, &'static str, f64)> {
    use procfs::process::{Limit, LimitValue, Process};

    let Ok(process) = Process::myself() else { return Vec::new() };
    let (stat, limits) = (process.stat().ok(), process.limits().ok());
    let (stat, limits) = (stat.as_ref(), limits.as_ref());
    let seconds = |ticks: u64| ticks as f64 / procfs::ticks_per_second() as f64;
    let limit = |limit: Limit| match limit.soft_limit {
        LimitValue::Value(value) => value as f64,
        LimitValue::Unlimited => u64::MAX as f64,
    };
    let started = stat.zip(procfs::boot_time_secs().ok());
    let all = [
        (
            "process_cpu_seconds_total",
            "User and system CPU time",
            stat.map(|it| seconds(it.utime + it.stime)),
        ),
        (
            "process_max_fds",
            "The limit on open file descriptors",
            limits.map(|it| limit(it.max_open_files)),
        ),
        ("process_open_fds", "Open file descriptors", process.fd_count().ok().map(|it| it as f64)),
        (
            "process_resident_memory_bytes",
            "Resident memory",
            stat.map(|it| (it.rss * procfs::page_size()) as f64),
        ),
        (
            "process_start_time_seconds",
            "When the process started, since 1970",
            started.map(|(it, boot)| boot as f64 + seconds(it.starttime)),
        ),
        ("process_threads", "Threads", stat.map(|it| it.num_threads as f64)),
        ("process_virtual_memory_bytes", "Virtual memory", stat.map(|it| it.vsize as f64)),
        (
            "process_virtual_memory_max_bytes",
            "The limit on virtual memory",
            limits.map(|it| limit(it.max_address_space)),
        ),
    ];
    all.into_iter().filter_map(|(name, help, value)| Some((name, help, value?))).collect()
}

#[cfg(not(all(feature = "process-metrics", target_os = "linux")))]
pub(crate) fn collect() -> Vec<(&'static str, &'static str, f64)> {
    Vec::new()
}

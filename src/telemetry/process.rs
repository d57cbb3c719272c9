//! The usual `process_*` series, from /proc.

use std::fs;

use rustix::process::{Resource, getrlimit};

use super::metric;

/// `None` where there is no /proc.
pub(super) fn record() -> Option<()> {
    let stat = fs::read_to_string("/proc/self/stat").ok()?;
    // The command's name, which may hold spaces, is field 2.
    let after_name: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
    let field = |number: usize| after_name.get(number - 3)?.parse::<f64>().ok();
    let system = fs::read_to_string("/proc/stat").ok()?;
    let boot_time: f64 = system.lines().find_map(|line| line.strip_prefix("btime "))?.parse().ok()?;
    let ticks = rustix::param::clock_ticks_per_second() as f64;
    let page = rustix::param::page_size() as f64;
    let open_fds = fs::read_dir("/proc/self/fd").ok()?.count() as f64;
    let max_fds = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) as f64;

    for (name, value) in [
        (metric::PROCESS_CPU_SECONDS_TOTAL, (field(14)? + field(15)?) / ticks),
        (metric::PROCESS_RESIDENT_MEMORY_BYTES, field(24)? * page),
        (metric::PROCESS_VIRTUAL_MEMORY_BYTES, field(23)?),
        (metric::PROCESS_START_TIME_SECONDS, boot_time + field(22)? / ticks),
        (metric::PROCESS_THREADS, field(20)?),
        (metric::PROCESS_OPEN_FDS, open_fds),
        (metric::PROCESS_MAX_FDS, max_fds),
    ] {
        metrics::gauge!(name).set(value);
    }
    Some(())
}

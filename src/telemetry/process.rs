//! The usual `process_*` series, from /proc. CPU, memory and threads include the supervisor's. The start time is the
//! worker's, as its counters start with it, and so are the descriptors, as each process has its own limit.

use std::fs;

use rustix::process::{Resource, getrlimit};

use super::metric;

/// `None` where there is no /proc.
pub(super) fn record() -> Option<()> {
    let worker = read_stat("self")?;
    let field = |number: usize| worker.get(number).copied();
    let parent = field(4)?.to_string();
    let supervisor = read_stat(&parent)?;
    // The supervisor's other pages are code that the worker has too.
    let status = fs::read_to_string(format!("/proc/{parent}/status")).ok()?;
    let own_kib: f64 = status.split_once("RssAnon:")?.1.split_whitespace().next()?.parse().ok()?;
    let both = |number: usize| Some(field(number)? + supervisor.get(number)?);
    let system = fs::read_to_string("/proc/stat").ok()?;
    let boot_time: f64 = system.lines().find_map(|line| line.strip_prefix("btime "))?.parse().ok()?;
    let ticks = rustix::param::clock_ticks_per_second() as f64;
    let page = rustix::param::page_size() as f64;
    let open_fds = fs::read_dir("/proc/self/fd").ok()?.count() as f64;
    let max_fds = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) as f64;

    for (name, value) in [
        (metric::PROCESS_CPU_SECONDS_TOTAL, (both(14)? + both(15)?) / ticks),
        (metric::PROCESS_RESIDENT_MEMORY_BYTES, field(24)? * page + own_kib * 1024.),
        (metric::PROCESS_VIRTUAL_MEMORY_BYTES, both(23)?),
        (metric::PROCESS_START_TIME_SECONDS, boot_time + field(22)? / ticks),
        (metric::PROCESS_THREADS, both(20)?),
        (metric::PROCESS_OPEN_FDS, open_fds),
        (metric::PROCESS_MAX_FDS, max_fds),
    ] {
        metrics::gauge!(name).set(value);
    }
    Some(())
}

/// The fields of /proc/PID/stat, at the numbers that proc(5) gives them.
fn read_stat(process: &str) -> Option<Vec<f64>> {
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
    // The command's name, which may hold spaces, is field 2.
    let after_name = stat.rsplit_once(") ")?.1.split(' ').map(|field| field.parse().unwrap_or_default());
    Some([0.; 3].into_iter().chain(after_name).collect())
}

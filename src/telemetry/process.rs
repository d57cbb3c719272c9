//! The usual `process_*` series, from /proc.

use std::fmt::Write;
use std::fs;

use rustix::process::{Resource, getrlimit};

/// `None` where there is no /proc.
pub(super) fn render() -> Option<String> {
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

    let mut out = String::new();
    for (name, kind, help, value) in [
        ("process_cpu_seconds_total", "counter", "User and system CPU time.", (field(14)? + field(15)?) / ticks),
        ("process_resident_memory_bytes", "gauge", "Resident memory.", field(24)? * page),
        ("process_virtual_memory_bytes", "gauge", "Virtual memory.", field(23)?),
        ("process_start_time_seconds", "gauge", "Start time, since the Unix epoch.", boot_time + field(22)? / ticks),
        ("process_threads", "gauge", "Threads.", field(20)?),
        ("process_open_fds", "gauge", "Open file descriptors.", open_fds),
        ("process_max_fds", "gauge", "The limit on open file descriptors.", max_fds),
    ] {
        writeln!(out, "# HELP {name} {help}\n# TYPE {name} {kind}\n{name} {value}").ok()?;
    }
    Some(out)
}

//! The process that does the work, and answers to the supervisor.

use std::io;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, Signal, getrlimit, set_parent_process_death_signal, setrlimit};
use tracing::level_filters::LevelFilter;

use super::error::Error;
use super::reload::Reloader;
use super::supervisor::{BEGIN, PING, Restarts};
use super::tasks::Tasks;
use super::wiring;
use crate::config::LogLevel;
use crate::config::loader::Loader;
use crate::net::handover;
use crate::telemetry::log::Log;

const TIME_FOR_LOG: Duration = Duration::from_millis(100);

pub(super) fn run(loader: Loader, history: bool) -> Result<(), Error> {
    let tasks = Tasks::start()?;
    let restarts = join_supervisor(tasks.clone())?;
    let reloader = Reloader::load(loader).map_err(Error::settings)?;
    let log = Log::install(match reloader.live().borrow().log_level {
        LogLevel::Error => LevelFilter::ERROR,
        LogLevel::Warn => LevelFilter::WARN,
        LogLevel::Info => LevelFilter::INFO,
        LogLevel::Debug => LevelFilter::DEBUG,
    })?;
    let lines = log.clone();
    tasks.thread("log", move |pulse| lines.run(pulse))?;
    // Two descriptors a connection, and a connection for every CRD.
    let hard = getrlimit(Resource::Nofile).maximum;
    _ = setrlimit(Resource::Nofile, Rlimit { current: hard, maximum: hard });

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    // Replaying again would repeat the first worker's records.
    let history = history && restarts.cause.is_none();
    let result = tokio::task::LocalSet::new().block_on(&runtime, wiring::run(&tasks, reloader, restarts, history));
    runtime.shutdown_background();
    log.flush(TIME_FOR_LOG);
    result
}

fn join_supervisor(tasks: Tasks) -> io::Result<Restarts> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    // `ps` would otherwise show the name of the link that it was started by.
    _ = std::fs::write("/proc/self/comm", "levee");
    let (mut supervisor, restarts) = handover::inherit(BEGIN)?;
    std::thread::Builder::new().name("pings".into()).spawn(move || {
        loop {
            match supervisor.receive() {
                Ok(_) if tasks.forwarding_has_advanced() => handover::keep(PING, "", None),
                // The supervisor died before the kernel was asked to kill this process with it.
                Err(error) if error.kind() != io::ErrorKind::Interrupted => std::process::exit(1),
                _ => {}
            }
        }
    })?;
    Ok(serde_json::from_str(&restarts)?)
}

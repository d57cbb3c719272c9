//! The process that levee starts as. It keeps the worker's sockets open, and replaces a worker that dies or hangs.
//!
//! It reads no file and no client's bytes, so that little can go wrong in it and it needs little memory.

mod policy;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitOptions, kill_process};
use serde::{Deserialize, Serialize};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use tracing::level_filters::LevelFilter;

use self::policy::RestartPolicy;
use crate::net::handover::{self, Parcel, ParcelReader};
use crate::telemetry::Pulse;
use crate::telemetry::log::Log;

/// Set for a worker, whose standard input is then a socket to the supervisor.
pub(super) const WORKER_VARIABLE: &str = "_LEVEE_WORKER";
/// The name of the last parcel that a new worker is given. It holds [`Restarts`].
pub(super) const BEGIN: &str = "begin";
/// From a worker that has passed the checks at start, and handles signals.
pub(super) const STARTED: &str = "started";
/// Sent back by a worker whose forwarding threads all run.
pub(super) const PING: &str = "ping";

const PING_INTERVAL: Duration = Duration::from_millis(500);
/// Unanswered pings. Counting pings, not time, keeps a pause of the whole machine from being a hang.
const HUNG_AFTER: u32 = 14;
/// After a worker that could not even start.
const RETRY_AFTER: Duration = Duration::from_millis(500);
/// More than a worker's shutdown takes, and less than the 5 s that levee promises.
const STOP_TIMEOUT: Duration = Duration::from_millis(4700);
const STOP_POLL: Duration = Duration::from_millis(50);

/// What a new worker is told of those before it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Restarts {
    pub(super) crashes: u64,
    pub(super) hangs: u64,
    /// What became of the last worker. `None` for the first.
    pub(super) cause: Option<String>,
    /// For how long to forward without analysis or rules.
    pub(super) bypass: Duration,
}

#[derive(Default)]
struct Supervisor {
    stop: Arc<AtomicBool>,
    reload: Arc<AtomicBool>,
    kept: BTreeMap<String, Parcel>,
    restarts: Restarts,
    /// Whether the present worker has said [`STARTED`].
    started: bool,
}

/// Gives levee's exit code.
pub(super) fn run() -> io::Result<i32> {
    let mut supervisor = Supervisor::default();
    for (signal, flag) in [(SIGTERM, &supervisor.stop), (SIGINT, &supervisor.stop), (SIGHUP, &supervisor.reload)] {
        signal_hook::flag::register(signal, flag.clone())?;
    }
    let log = Log::install(LevelFilter::ERROR)?;
    let lines = log.clone();
    std::thread::Builder::new().name("log".into()).spawn(move || lines.run(&Pulse::default()))?;
    let code = supervisor.run();
    log.flush(STOP_POLL);
    code
}

impl Supervisor {
    fn run(&mut self) -> io::Result<i32> {
        let mut policy = RestartPolicy::default();
        while !self.stop.load(Ordering::Relaxed) {
            self.started = false;
            let ended = self.spawn().and_then(|(worker, reader)| self.watch(worker, reader));
            let is_stopping = self.stop.load(Ordering::Relaxed);
            // The first worker has said what is wrong with the settings, and another would say the same.
            if is_stopping || !self.started && self.restarts.cause.is_none() {
                return Ok(match ended? {
                    None => {
                        tracing::error!("levee's worker hung, and was killed");
                        1
                    }
                    Some(status) if is_stopping && matches!(status.signal(), Some(SIGTERM | SIGINT)) => 0,
                    Some(status) => status.code().unwrap_or(128 + status.signal().unwrap_or(0)),
                });
            }
            let (count, cause) = match ended {
                Ok(None) => (&mut self.restarts.hangs, "levee's worker hung".into()),
                Ok(Some(status)) => (&mut self.restarts.crashes, format!("levee's worker died ({status})")),
                Err(error) => (&mut self.restarts.crashes, format!("levee's worker could not be run ({error})")),
            };
            *count += 1;
            tracing::error!("{cause}; starting another");
            // With these pauses, a worker that dies whatever it does cannot use up a core.
            if !self.started || !self.restarts.bypass.is_zero() {
                std::thread::sleep(RETRY_AFTER);
            }
            (self.restarts.cause, self.restarts.bypass) = (Some(cause), policy.died(Instant::now()));
        }
        Ok(0)
    }

    fn spawn(&self) -> io::Result<(Pid, ParcelReader)> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(PING_INTERVAL))?;
        ours.set_write_timeout(Some(PING_INTERVAL * HUNG_AFTER))?;
        let mut args = std::env::args_os();
        // This link leads to the running program, even if its file has since been replaced or removed.
        let mut command = Command::new("/proc/self/exe");
        command.arg0(args.next().unwrap_or_default()).args(args).env(WORKER_VARIABLE, "1");
        let worker = Pid::from_child(&command.stdin(OwnedFd::from(theirs)).spawn()?);
        drop(command);
        let give = |(name, kept): (&String, &Parcel)| {
            handover::send(&ours, name, &kept.text, kept.socket.as_ref().map(AsFd::as_fd))
        };
        let begin = || handover::send(&ours, BEGIN, &serde_json::to_string(&self.restarts)?, None);
        if self.kept.iter().try_for_each(give).and_then(|()| begin()).is_err() {
            _ = kill_process(worker, Signal::KILL);
        }
        Ok((worker, ParcelReader::new(ours)))
    }

    /// Follows a worker to its end, and gives its status, or `None` if it hung.
    fn watch(&mut self, worker: Pid, mut reader: ParcelReader) -> io::Result<Option<ExitStatus>> {
        let (mut unanswered, mut next_ping, mut stop_by, mut status) = (0, Instant::now(), None, None);
        loop {
            // Once the worker has been waited for, its id may be someone else's.
            let signal = |signal| _ = status.is_none().then(|| kill_process(worker, signal));
            if stop_by.is_none() && self.stop.load(Ordering::Relaxed) {
                stop_by = Some(Instant::now() + STOP_TIMEOUT);
                // The supervisor's copies would keep a socket open after the worker has closed it.
                self.kept.clear();
                signal(Signal::TERM);
                _ = reader.stream.set_read_timeout(Some(STOP_POLL));
            }
            if self.started && self.reload.swap(false, Ordering::Relaxed) {
                signal(Signal::HUP);
            }
            if Instant::now() >= next_ping {
                (unanswered, next_ping) = (unanswered + 1, Instant::now() + PING_INTERVAL);
                _ = handover::send(&reader.stream, PING, "", None);
            }
            if stop_by.map_or(unanswered > HUNG_AFTER, |deadline| Instant::now() >= deadline) {
                signal(Signal::KILL);
                // A thread that is stuck on a dead disk can keep the process from ending, so this wait is short.
                _ = reader.receive();
                return Ok(None);
            }
            match reader.receive() {
                Ok((name, _)) if name == PING => unanswered = 0,
                Ok((name, _)) if name == STARTED => self.started = true,
                Ok((name, parcel)) => self.kept.extend(stop_by.is_none().then_some((name, parcel))),
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                Err(_) => {
                    signal(Signal::KILL);
                    let status =
                        status.or_else(|| Some(rustix::process::waitpid(Some(worker), WaitOptions::empty()).ok()??.1));
                    return Ok(status.map(|status| ExitStatus::from_raw(status.as_raw())));
                }
            }
            // Also collects hung workers, and as PID 1 the container's orphans.
            while let Ok(Some((child, ended))) = rustix::process::wait(WaitOptions::NOHANG) {
                status = status.or((child == worker).then_some(ended));
            }
        }
    }
}

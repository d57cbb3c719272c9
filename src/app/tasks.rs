//! The registry of background tasks. Each has a thread. One that dies or hangs is reported and started again.

use std::cell::Cell;
use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;

use crate::telemetry::{self, Pulse};

/// Checks in a row without a beat. Counting checks, not time, keeps a pause of the whole process from being a hang.
const HUNG_AFTER: u32 = 10;
/// A restarted task stays degraded for this many checks, so that a scrape sees even one failure.
const RECOVERED_AFTER: u32 = 60;
/// A thread cannot be killed, so a hung one is left behind, up to this many for each task.
const MAX_LEFT_BEHIND: usize = 2;

thread_local!(static PANICKED: Cell<bool> = const { Cell::new(false) });

#[derive(Clone, Default)]
pub(super) struct Tasks {
    background: Arc<Mutex<Vec<Task>>>,
    /// The threads that accept and carry connections, and whether each has beaten lately.
    forwarding: Arc<Mutex<Vec<(Pulse, bool)>>>,
}

struct Task {
    name: &'static str,
    run: Arc<dyn Fn(&Pulse) + Send + Sync>,
    pulse: Pulse,
    missed_beats: u32,
    /// Hung threads that were left behind, and then the present one.
    threads: Vec<JoinHandle<()>>,
    degraded_for: u32,
}

impl Tasks {
    pub(super) fn start() -> io::Result<Self> {
        std::panic::set_hook(Box::new(|panic| {
            PANICKED.set(true);
            // The message may quote a stored value, so only the place is logged.
            let place = panic.location().map(ToString::to_string).unwrap_or_default();
            tracing::error!("levee panicked at {place}; please report this");
        }));
        let tasks = Self::default();
        let checked = tasks.clone();
        thread::Builder::new().name("tasks".into()).spawn(move || {
            loop {
                thread::sleep(Pulse::INTERVAL);
                checked.check();
            }
        })?;
        Ok(tasks)
    }

    /// `run` beats for as long as it runs, and is called anew at each restart.
    pub(super) fn thread(&self, name: &'static str, run: impl Fn(&Pulse) + Send + Sync + 'static) -> io::Result<()> {
        let (pulse, threads) = Default::default();
        let mut task = Task { name, run: Arc::new(run), pulse, missed_beats: 0, threads, degraded_for: 0 };
        task.spawn()?;
        telemetry::degraded(name, None);
        self.background.lock().push(task);
        Ok(())
    }

    /// Runs a future on a runtime of its own. A panic in anything that it spawns restarts all of it.
    pub(super) fn future<F: Future>(
        &self,
        name: &'static str,
        run: impl Fn() -> F + Send + Sync + 'static,
    ) -> io::Result<()> {
        self.thread(name, move |pulse| {
            let Ok(runtime) = tokio::runtime::Builder::new_current_thread().enable_all().build() else { return };
            tokio::task::LocalSet::new().block_on(&runtime, async {
                let beat = async {
                    while pulse.beat() && !PANICKED.get() {
                        tokio::time::sleep(Pulse::INTERVAL).await;
                    }
                };
                tokio::select! {
                    biased;
                    () = beat => {}
                    _ = run() => {}
                }
            });
            runtime.shutdown_background();
        })
    }

    /// For each thread that forwards. Those are not restarted: the supervisor replaces the whole worker instead.
    pub(super) fn forwarding_pulse(&self) -> Pulse {
        let pulse = Pulse::default();
        self.forwarding.lock().push((pulse.clone(), true));
        pulse
    }

    /// Whether every forwarding thread has beaten since the last time that this returned true.
    pub(super) fn forwarding_has_advanced(&self) -> bool {
        let mut threads = self.forwarding.lock();
        threads.iter_mut().for_each(|(pulse, beaten)| *beaten |= pulse.take_beat());
        let all = threads.iter().all(|(_, beaten)| *beaten);
        threads.iter_mut().for_each(|(_, beaten)| *beaten &= !all);
        all
    }

    /// For shutdown, in which tasks end on purpose.
    pub(super) fn stop_restarting(&self) {
        self.background.lock().clear();
    }

    fn check(&self) {
        self.background.lock().iter_mut().for_each(Task::check);
    }
}

impl Task {
    fn check(&mut self) {
        self.missed_beats = if self.pulse.take_beat() { 0 } else { self.missed_beats + 1 };
        let died = self.threads.last().is_none_or(JoinHandle::is_finished);
        if died || self.missed_beats >= HUNG_AFTER {
            let failure = format!("levee's {} task {}", self.name, if died { "died" } else { "hung" });
            self.degraded_for = RECOVERED_AFTER;
            self.threads.retain(|thread| !thread.is_finished());
            let restarted = (died || self.threads.len() <= MAX_LEFT_BEHIND) && self.spawn().is_ok();
            let reason =
                failure + if restarted { ", and was started again." } else { ", and cannot be started again." };
            tracing::error!("{reason}");
            telemetry::degraded(self.name, Some(reason));
        } else if self.degraded_for > 0 && self.missed_beats == 0 {
            self.degraded_for -= 1;
            if self.degraded_for == 0 {
                telemetry::degraded(self.name, None);
            }
        }
    }

    fn spawn(&mut self) -> io::Result<()> {
        std::mem::take(&mut self.pulse).replace();
        let (run, pulse) = (self.run.clone(), self.pulse.clone());
        self.threads.push(thread::Builder::new().name(self.name.into()).spawn(move || run(&pulse))?);
        self.missed_beats = 0;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    fn reason(name: &str) -> Option<String> {
        telemetry::blind_spots().into_iter().find(|spot| spot.part == name).map(|spot| spot.reason)
    }

    #[test]
    fn a_task_that_dies_is_reported_and_started_again() {
        let (tasks, (started, starts)) = (Tasks::default(), mpsc::channel());
        tasks.thread("dying", move |_| panic!("{:?}", started.send(()))).unwrap();
        for _ in 0..3 {
            starts.recv().unwrap();
            while !tasks.background.lock()[0].threads.iter().all(JoinHandle::is_finished) {
                thread::yield_now();
            }
            tasks.check();
            assert_eq!(reason("dying").unwrap(), "levee's dying task died, and was started again.");
        }
    }

    #[test]
    fn a_task_that_hangs_is_replaced_a_few_times_and_recovers_when_it_beats() {
        let (tasks, (started, starts)) = (Tasks::default(), mpsc::channel());
        let hang = move |pulse: &Pulse| {
            std::iter::repeat_n(started.send(pulse.clone()), usize::MAX).for_each(|_| thread::park())
        };
        tasks.thread("hanging", hang).unwrap();
        (1..HUNG_AFTER).for_each(|_| tasks.check());
        assert_eq!(reason("hanging"), None);
        (0..HUNG_AFTER * 5).for_each(|_| tasks.check());
        assert_eq!(reason("hanging").unwrap(), "levee's hanging task hung, and cannot be started again.");
        let current: Vec<_> = starts.iter().take(MAX_LEFT_BEHIND + 1).filter(Pulse::beat).collect();
        assert_eq!(current.len(), 1);
        (0..RECOVERED_AFTER).for_each(|_| _ = (current[0].beat(), tasks.check()));
        assert_eq!(reason("hanging"), None);
    }

    #[test]
    fn forwarding_advances_only_once_every_thread_has_beaten() {
        let tasks = Tasks::default();
        let (quick, slow) = (tasks.forwarding_pulse(), tasks.forwarding_pulse());
        assert!(tasks.forwarding_has_advanced());
        assert!((0..100).all(|_| quick.beat() && !tasks.forwarding_has_advanced()));
        assert!(slow.beat() && tasks.forwarding_has_advanced() && !tasks.forwarding_has_advanced());
    }
}

//! The analysis thread. It feeds the analyst, publishes a snapshot each second, and alone adds to the audit log.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::watch;

use super::analyst::{Analyst, Surroundings};
use super::commits::ClientWatch;
use super::handle::Analysis;
use super::meter::Moment;
use crate::audit::Audit;
use crate::audit::apiserver::Callers;
use crate::config::Live;
use crate::kube::key::shown;
use crate::limit::Gate;
use crate::model::{EtcdStatus, Record, Snapshot, Source};
use crate::queue::{Watcher, WatcherState};
use crate::telemetry::{self, Pulse, TrafficCounters};

/// Short enough that a record reaches the audit log within a second, long enough to cost nothing when idle.
const MAX_SLEEP: Duration = Duration::from_millis(250);
/// A client that has taken no bytes for this long has stopped reading.
const STALLED: Duration = Duration::from_secs(1);
/// A batch this long has waited for the analysis, since a shorter one would have woken it.
const BACKLOG: usize = 4096;
/// Room for more than this is given back after a backlog.
const USUAL_BATCH: usize = 4096;
/// In a long batch, records and other writers' commits wait for no more than this many observations.
const HAND_ON_AFTER: usize = 32;

pub(crate) struct Worker {
    pub(crate) analysis: Analysis,
    pub(crate) audit: Audit,
    pub(crate) config: Live,
    pub(crate) source: Source,
    pub(crate) etcd: watch::Receiver<EtcdStatus>,
    pub(crate) callers: Callers,
    /// Other writers' commits are charged to a proxy's budgets, and counted by a watch.
    pub(crate) gate: Arc<Gate>,
    pub(crate) counters: TrafficCounters,
    pub(crate) has_run: AtomicBool,
}

impl Worker {
    /// Each run starts with nothing known.
    pub(crate) fn run(&self, pulse: &Pulse) {
        let (mailbox, started) = (&self.analysis.0, Instant::now());
        let now = || Moment::new(started, Instant::now(), SystemTime::now());
        let mut analyst = Analyst::new(now(), self.source, self.config.borrow().clone());
        if cfg!(debug_assertions) {
            analyst.panic_on_key = std::env::var("LEVEE_PANIC_ON_KEY").ok().map(String::into_bytes);
        }
        if self.has_run.swap(true, Ordering::Relaxed) {
            analyst.record(Record::gap(now().time, 0, "the analysis failed, and forgot all keys and open findings"));
            telemetry::dropped("analysis", 1);
        }
        let (mut batch, mut next_tick, mut next_advance) = (Vec::new(), 0, Duration::ZERO);
        let mut covered_by: Vec<Weak<Watcher>> = Vec::new();
        while pulse.beat() {
            let until_tick = Duration::from_secs(next_tick).saturating_sub(now().elapsed);
            mailbox.observations.wait(until_tick.min(MAX_SLEEP));
            // Taken before the batch and run after it, a job follows all that its sender had queued.
            let jobs = std::mem::take(&mut *mailbox.jobs.lock());
            let (taken, at) = (mailbox.observations.take(&mut batch), now());
            analyst.configure(&self.config.borrow());
            if batch.len() >= BACKLOG {
                analyst.commits.behind(at);
            }
            let watchers = mailbox.observations.watchers.open();
            let covering = || watchers.iter().filter(|watcher| is_covering(watcher, at));
            if !covering().map(Arc::as_ptr).eq(covered_by.iter().map(Weak::as_ptr)) {
                covered_by = covering().map(Arc::downgrade).collect();
                let open = covered_by.iter().filter_map(Weak::upgrade);
                let watch = |watcher: Arc<Watcher>| ClientWatch { range: watcher.range.clone(), since: watcher.since };
                analyst.commits.set_client_watches(open.map(watch).collect());
            }
            for (count, observation) in (1_usize..).zip(batch.drain(..)).take_while(|_| pulse.beat()) {
                analyst.observe(observation);
                if count.is_multiple_of(HAND_ON_AFTER) {
                    self.hand_on(&mut analyst);
                }
            }
            batch.shrink_to(USUAL_BATCH);
            analyst.lost(at, taken.lost);
            let is_due = !jobs.is_empty() || at.elapsed >= next_advance;
            jobs.into_iter().for_each(|job| job(&mut analyst, at));
            analyst.take_commits(at, taken.closed);
            if is_due {
                next_advance = at.elapsed + MAX_SLEEP / 2;
                analyst.advance(at);
                if *mailbox.plan.borrow() != *analyst.commits.plan() {
                    mailbox.plan.send_replace(analyst.commits.plan().clone());
                }
                mailbox.range_load.send_if_modified(|at| std::mem::replace(at, analyst.ranges.wanted_load()) != *at);
            }
            if at.elapsed.as_secs() >= next_tick || taken.closed {
                next_tick = at.elapsed.as_secs() + 1;
                for watcher in &watchers {
                    let [events, bytes] =
                        [&watcher.events, &watcher.bytes].map(|count| count.swap(0, Ordering::Relaxed));
                    analyst.watched(at, &watcher.range.start, events, bytes);
                }
                self.publish(&mut analyst, at, pulse);
            }
            if taken.closed {
                analyst.stop(at);
                self.hand_on(&mut analyst);
                *mailbox.finished.0.lock() = true;
                mailbox.finished.1.notify_all();
                return;
            }
            self.hand_on(&mut analyst);
        }
    }

    fn publish(&self, analyst: &mut Analyst, at: Moment, pulse: &Pulse) {
        let (mailbox, etcd) = (&self.analysis.0, self.etcd.borrow().clone());
        let snapshot =
            analyst.tick(at, &Surroundings { etcd: &etcd, callers: &self.callers, blind: &telemetry::blind_spots() });
        if pulse.beat() {
            let (rules, in_force) = (telemetry::rule_effects(), telemetry::in_force());
            mailbox.snapshot.store(Arc::new(Snapshot { rules, in_force, ..snapshot }));
        }
        let resting: Vec<_> = analyst.commits.resting().map(|range| shown(&range.start)).collect();
        let reason = || {
            format!(
                "levee has stopped watching {}, so as not to add to a storm there. Other writers' commits to those keys are unknown.",
                resting.join(", ")
            )
        };
        telemetry::blind("own_watch", (!resting.is_empty()).then(reason));
    }

    fn hand_on(&self, analyst: &mut Analyst) {
        analyst.take_records().for_each(|record| self.audit.record(record));
        for commit in analyst.others.drain(..) {
            if self.source == Source::Watch {
                self.counters.write(&commit);
            } else if self.gate.has_rules() {
                let quota_share = self.etcd.borrow().quota_share();
                self.gate.charge_other(commit, quota_share);
            }
        }
    }
}

/// Whether the watcher can be relied on to bring every commit in its range.
fn is_covering(watcher: &Watcher, at: Moment) -> bool {
    match *watcher.state.lock() {
        WatcherState::Complete => true,
        WatcherState::Blocked(since) => at.instant < since + STALLED,
        WatcherState::Partial => false,
    }
}

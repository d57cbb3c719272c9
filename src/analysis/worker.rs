//! The analysis thread. It feeds the analyst, publishes a snapshot each second, and alone adds to the audit log.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::watch;

use super::analyst::{Analyst, Surroundings};
use super::handle::Analysis;
use super::meter::Moment;
use crate::audit::Audit;
use crate::audit::apiserver::Callers;
use crate::config::Live;
use crate::model::{EtcdStatus, Record, Snapshot, Source};
use crate::telemetry::{self, Pulse};

/// Short enough that a record reaches the audit log within a second, long enough to cost nothing when idle.
const MAX_SLEEP: Duration = Duration::from_millis(250);
/// Room for more than this is given back after a backlog.
const USUAL_BATCH: usize = 4096;

pub(crate) struct Worker {
    pub(crate) analysis: Analysis,
    pub(crate) audit: Audit,
    pub(crate) config: Live,
    pub(crate) source: Source,
    pub(crate) etcd: watch::Receiver<EtcdStatus>,
    pub(crate) callers: Callers,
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
        let write_records = |analyst: &mut Analyst| analyst.take_records().for_each(|record| self.audit.record(record));
        let (mut batch, mut next_tick) = (Vec::new(), 0);
        while pulse.beat() {
            let until_tick = Duration::from_secs(next_tick).saturating_sub(now().elapsed);
            mailbox.observations.wait(until_tick.min(MAX_SLEEP));
            // Taken before the batch and run after it, a job follows all that its sender had queued.
            let jobs = std::mem::take(&mut *mailbox.jobs.lock());
            let (taken, at) = (mailbox.observations.take(&mut batch), now());
            analyst.configure(&self.config.borrow());
            for observation in batch.drain(..).take_while(|_| pulse.beat()) {
                analyst.observe(&observation);
                write_records(&mut analyst);
            }
            batch.shrink_to(USUAL_BATCH);
            analyst.lost(taken.lost);
            jobs.into_iter().for_each(|job| job(&mut analyst, at));
            if at.elapsed.as_secs() >= next_tick || taken.closed {
                next_tick = at.elapsed.as_secs() + 1;
                self.publish(&mut analyst, at, pulse);
            }
            if taken.closed {
                analyst.flush(at);
                write_records(&mut analyst);
                *mailbox.finished.0.lock() = true;
                mailbox.finished.1.notify_all();
                return;
            }
            write_records(&mut analyst);
        }
    }

    fn publish(&self, analyst: &mut Analyst, at: Moment, pulse: &Pulse) {
        let (mailbox, etcd) = (&self.analysis.0, self.etcd.borrow().clone());
        let snapshot =
            analyst.tick(at, &Surroundings { etcd: &etcd, callers: &self.callers, blind: &telemetry::blind_spots() });
        if pulse.beat() {
            mailbox.snapshot.store(Arc::new(Snapshot { rules: telemetry::rule_effects(), ..snapshot }));
        }
        if self.source == Source::Proxy {
            let keys = analyst.keys_to_follow(at);
            if *mailbox.followed.borrow() != keys {
                mailbox.followed.send_replace(keys);
            }
        }
    }
}

//! How other threads reach the analysis: they read its snapshot, and queue requests for it to run.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arc_swap::ArcSwap;

use parking_lot::{Condvar, Mutex};
use tokio::sync::{oneshot, watch};

use super::analyst::Analyst;
use super::commits::{LastPut, WatchPlan};
use super::meter::Moment;
use super::notice::Notice;
use super::ranges::LoadedRanges;
use crate::model::{Finding, Record, Snapshot, Source};
use crate::queue::ObservationQueue;
use crate::telemetry;

type Job = Box<dyn FnOnce(&mut Analyst, Moment) + Send>;

/// Outlives a restart of the thread.
#[derive(Clone)]
pub(crate) struct Analysis(pub(super) Arc<Mailbox>);

pub(super) struct Mailbox {
    pub(super) observations: ObservationQueue,
    pub(super) jobs: Mutex<Vec<Job>>,
    pub(super) snapshot: ArcSwap<Snapshot>,
    pub(super) plan: watch::Sender<WatchPlan>,
    pub(super) range_load: watch::Sender<Option<i64>>,
    pub(super) finished: (Mutex<bool>, Condvar),
    watching: AtomicBool,
}

impl Analysis {
    pub(crate) fn new(observations: ObservationQueue, source: Source) -> Self {
        let snapshot = ArcSwap::from_pointee(Snapshot::empty(source, jiff::Timestamp::now()));
        let (jobs, plan, range_load, finished, watching) = Default::default();
        Self(Arc::new(Mailbox { observations, jobs, snapshot, plan, range_load, finished, watching }))
    }

    /// Its blind spots are those of this moment, so that it owns up to an analysis that has stopped.
    pub(crate) fn snapshot(&self) -> Arc<Snapshot> {
        let (mut snapshot, blind) = (self.0.snapshot.load_full(), telemetry::blind_spots());
        if snapshot.status.blind != blind {
            Arc::make_mut(&mut snapshot).status.blind = blind;
        }
        snapshot
    }

    /// Queues `job` at once, to run after the observations queued so far. Gives nothing if it panics.
    fn ask<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Analyst, Moment) -> T + Send + 'static,
    ) -> oneshot::Receiver<T> {
        let (reply, replied) = oneshot::channel();
        self.0.jobs.lock().push(Box::new(|analyst, moment| _ = reply.send(job(analyst, moment))));
        self.0.observations.wake();
        replied
    }

    pub(crate) async fn notify(&self, notice: Notice) {
        _ = self.ask(|analyst, moment| analyst.notice(notice, moment)).await;
    }

    /// Adds a record to the audit log, which only the analysis thread writes to.
    pub(crate) fn record(&self, record: Record) {
        drop(self.ask(|analyst, _| analyst.record(record)));
    }

    /// Brings back the findings of earlier runs, each with whether it is still open in the audit log.
    pub(crate) fn recall(&self, earlier: Vec<(Finding, bool)>) {
        drop(self.ask(|analyst, moment| analyst.tracker.recall(moment, earlier)));
    }

    /// What levee's own watch is to bring.
    pub(crate) fn plans(&self) -> watch::Receiver<WatchPlan> {
        self.0.plan.subscribe()
    }

    /// The highest revision that the stream has heard of, and its last put.
    pub(crate) async fn position(&self) -> (i64, Option<LastPut>) {
        self.ask(|analyst, _| analyst.commits.position()).await.unwrap_or_default()
    }

    /// The revision at which the ranges are to be read from etcd, while they are.
    pub(crate) fn range_loads(&self) -> watch::Receiver<Option<i64>> {
        self.0.range_load.subscribe()
    }

    pub(crate) async fn ranges_loaded(&self, asked: i64, loaded: Vec<LoadedRanges>) {
        _ = self.ask(move |analyst, moment| analyst.ranges_loaded(asked, loaded, moment)).await;
    }

    pub(crate) fn set_watching(&self) {
        self.0.watching.store(true, Ordering::Relaxed);
    }

    /// Whether the stream of commits has its start.
    pub(crate) fn is_watching(&self) -> bool {
        self.0.watching.load(Ordering::Relaxed)
    }

    /// Waits for the thread to finish what is queued, and says whether it did.
    pub(crate) fn close(&self, timeout: Duration) -> bool {
        self.0.observations.close();
        let (finished, changed) = &self.0.finished;
        !changed.wait_while_for(&mut finished.lock(), |finished| !*finished, timeout).timed_out()
    }
}

//! How other threads reach the analysis: they read its snapshot, and queue requests for it to run.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use bytes::Bytes;
use parking_lot::{Condvar, Mutex};
use tokio::sync::{oneshot, watch};

use super::analyst::{Analyst, Notice};
use super::meter::Moment;
use super::ranges::Ranges;
use crate::model::{Record, Snapshot, Source};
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
    pub(super) followed: watch::Sender<Vec<Bytes>>,
    pub(super) finished: (Mutex<bool>, Condvar),
    watching: AtomicBool,
}

/// The ranges of one run of the analysis. A restart forgets them, and then this handle gives nothing more.
#[derive(Clone)]
pub(crate) struct RangesHandle {
    analysis: Analysis,
    started: Option<Instant>,
}

impl Analysis {
    pub(crate) fn new(observations: ObservationQueue, source: Source) -> Self {
        let snapshot = ArcSwap::from_pointee(Snapshot::empty(source, jiff::Timestamp::now()));
        let (jobs, followed, finished, watching) = Default::default();
        Self(Arc::new(Mailbox { observations, jobs, snapshot, followed, finished, watching }))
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

    pub(crate) async fn ranges(&self) -> RangesHandle {
        RangesHandle { analysis: self.clone(), started: self.ask(|analyst, _| analyst.started.instant).await.ok() }
    }

    /// Keys that another apiserver seems to write too, in order.
    pub(crate) fn keys_to_follow(&self) -> watch::Receiver<Vec<Bytes>> {
        self.0.followed.subscribe()
    }

    pub(crate) fn set_watching(&self) {
        self.0.watching.store(true, Ordering::Relaxed);
    }

    /// Whether `levee watch` has fixed the revision from which it sees every write.
    pub(crate) fn is_watching(&self) -> bool {
        self.0.watching.load(Ordering::Relaxed)
    }

    /// Waits for the thread to finish what is queued.
    pub(crate) fn close(&self, timeout: Duration) {
        self.0.observations.close();
        let (finished, changed) = &self.0.finished;
        changed.wait_while_for(&mut finished.lock(), |finished| !*finished, timeout);
    }
}

impl RangesHandle {
    /// Queues `job` at once, whether or not the answer is awaited.
    pub(crate) fn ask<T: Send + 'static, F: FnOnce(&mut Ranges, Moment) -> T + Send + 'static>(
        &self,
        job: F,
    ) -> impl Future<Output = Option<T>> + use<T, F> {
        let started = self.started;
        let replied = self.analysis.ask(move |analyst, moment| {
            (started == Some(analyst.started.instant)).then(|| job(&mut analyst.ranges, moment))
        });
        async { replied.await.ok().flatten() }
    }
}

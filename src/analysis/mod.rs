//! The analysis thread: turns observations into findings, audit records and a [`Snapshot`].

mod analyst;
mod auditing;
mod book;
mod detect;
mod effects;
mod meter;
mod metrics;
mod publish;
pub(crate) mod ranges;
mod table;
#[cfg(test)]
mod tests;
mod traffic;
mod worker;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

use arc_swap::ArcSwap;
use bytes::Bytes;
use parking_lot::{Condvar, Mutex};
use tokio::sync::{oneshot, watch};

use self::analyst::Analyst;
use self::worker::Worker;
use crate::audit::Audit;
use crate::audit::apiserver::Callers;
use crate::config::Live;
use crate::model::{EtcdStatus, Snapshot, Source};
use crate::queue::ObservationQueue;

pub(crate) struct Inputs {
    pub(crate) observations: ObservationQueue,
    pub(crate) audit: Audit,
    pub(crate) config: Live,
    pub(crate) source: Source,
    pub(crate) cluster: watch::Receiver<EtcdStatus>,
    pub(crate) callers: Callers,
}

/// What a watch on etcd has to say besides its events.
#[derive(Clone, Debug)]
pub(crate) enum Notice {
    /// Revisions were missed: this many, or zero if that is not known.
    Gap {
        revisions: u64,
        reason: String,
    },
    /// The next writes happened while the watch was away.
    CatchingUp {
        last_revision: i64,
    },
    ReplayBegins {
        first_revision: i64,
        last_revision: i64,
    },
    ReplayEnds,
    /// The watches on [`Analysis::keys_to_follow`] have ended.
    FollowingStopped,
}

/// A handle on the thread.
#[derive(Clone)]
pub(crate) struct Analysis(Arc<Shared>);

struct Shared {
    snapshot: ArcSwap<Snapshot>,
    config: Live,
    ranges: ranges::Feed,
    /// Each sender is dropped once its notice has been handled.
    notices: Mutex<Vec<(Notice, oneshot::Sender<()>)>>,
    followed: watch::Sender<Vec<Bytes>>,
    watching: AtomicBool,
    finished: (Mutex<bool>, Condvar),
}

pub(crate) fn start(Inputs { observations, audit, config, source, cluster, callers }: Inputs) -> Analysis {
    let started = Instant::now();
    let mut analyst = Analyst::new((started, SystemTime::now()), source, &config, audit, callers);
    if cfg!(debug_assertions) {
        analyst.panic_on_key = std::env::var("LEVEE_PANIC_ON_KEY").ok().map(String::into_bytes);
    }
    let shared = Arc::new(Shared {
        snapshot: ArcSwap::from_pointee(Snapshot::empty(source, jiff::Timestamp::now())),
        config,
        ranges: analyst.ranges.feed(),
        notices: Mutex::default(),
        followed: watch::Sender::default(),
        watching: AtomicBool::new(false),
        finished: Default::default(),
    });
    let worker = Worker { analyst, started, source, observations, cluster, shared: shared.clone() };
    // Forwarding does not need the analysis, and what the queue sheds is counted.
    if let Err(error) = std::thread::Builder::new().name("analysis".into()).spawn(|| worker.run()) {
        tracing::error!("cannot start the analysis thread: {error}");
    }
    Analysis(shared)
}

impl Analysis {
    pub(crate) fn snapshot(&self) -> Arc<Snapshot> {
        self.0.snapshot.load_full()
    }

    /// The hot-key, finding and range series, in Prometheus' text format.
    pub(crate) fn metrics(&self) -> String {
        let (snapshot, key_labels) = (self.snapshot(), self.0.config.borrow().key_labels);
        metrics::render(&snapshot, key_labels) + &ranges::metrics(&snapshot.ranges)
    }

    pub(crate) fn ranges_feed(&self) -> ranges::Feed {
        self.0.ranges.clone()
    }

    /// Keys that another apiserver seems to write too, in order.
    pub(crate) fn keys_to_follow(&self) -> watch::Receiver<Vec<Bytes>> {
        self.0.followed.subscribe()
    }

    /// Returns once the analysis has taken the notice, after all observations queued before it.
    pub(crate) async fn notify(&self, notice: Notice) {
        let (handled, wait) = oneshot::channel();
        self.0.notices.lock().push((notice, handled));
        _ = wait.await;
    }

    pub(crate) fn set_watching(&self) {
        self.0.watching.store(true, Ordering::Relaxed);
    }

    /// Whether `levee watch` has fixed the revision from which it sees every write.
    pub(crate) fn is_watching(&self) -> bool {
        self.0.watching.load(Ordering::Relaxed)
    }

    /// Waits for the thread to finish what was queued when the observations were closed.
    pub(crate) fn join(&self, timeout: Duration) {
        let (finished, changed) = &self.0.finished;
        changed.wait_while_for(&mut finished.lock(), |finished| !*finished, timeout);
    }
}

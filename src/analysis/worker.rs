//! The thread: feeds the analyst from the queue, and publishes a snapshot each second.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::watch;

use super::Shared;
use super::analyst::Analyst;
use crate::model::{EtcdStatus, Source};
use crate::queue::ObservationQueue;

/// Short enough that a record reaches the audit log within a second, long enough to cost nothing when idle.
const PATIENCE: Duration = Duration::from_millis(250);
/// Room for more than this is given back after a backlog.
const USUAL_BATCH: usize = 4096;

pub(super) struct Worker {
    pub(super) analyst: Analyst,
    pub(super) started: Instant,
    pub(super) source: Source,
    pub(super) observations: ObservationQueue,
    pub(super) cluster: watch::Receiver<EtcdStatus>,
    pub(super) shared: Arc<Shared>,
}

impl Worker {
    pub(super) fn run(mut self) {
        let mut batch = Vec::new();
        let mut next_tick = self.started;
        loop {
            // Taken before the batch and handled after it, a notice follows all that its sender had queued.
            let notices = std::mem::take(&mut *self.shared.notices.lock());
            let until_tick = next_tick.saturating_duration_since(Instant::now());
            let patience = if notices.is_empty() { until_tick.min(PATIENCE) } else { Duration::ZERO };
            let taken = self.observations.take(&mut batch, patience);
            let (now, time) = (Instant::now(), SystemTime::now());

            let config = self.shared.config.borrow().clone();
            self.analyst.configure(&config);
            batch.drain(..).for_each(|observation| self.analyst.observe(&observation));
            batch.shrink_to(USUAL_BATCH);
            let rest = AssertUnwindSafe(|| {
                self.analyst.lost(taken.lost);
                for (notice, _handled) in notices {
                    self.analyst.notice(notice, now, time);
                }
                if now >= next_tick || taken.closed {
                    next_tick = self.started + Duration::from_secs((now - self.started).as_secs() + 1);
                    self.publish(now, time);
                }
            });
            if catch_unwind(rest).is_err() {
                self.analyst.start_afresh(time);
            }
            if taken.closed {
                break;
            }
        }
        // Its ranges write their last records as they are dropped.
        drop(self.analyst);
        *self.shared.finished.0.lock() = true;
        self.shared.finished.1.notify_all();
    }

    fn publish(&mut self, now: Instant, time: SystemTime) {
        let cluster = self.cluster.borrow().clone();
        self.shared.snapshot.store(Arc::new(self.analyst.tick(now, time, &cluster)));
        if self.source == Source::Proxy {
            let keys = self.analyst.keys_to_follow(now);
            if *self.shared.followed.borrow() != keys {
                self.shared.followed.send_replace(keys);
            }
        }
    }
}

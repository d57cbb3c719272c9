//! The bounded queue that takes observations to the analysis thread.

mod watchers;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::{Condvar, Mutex};

pub(crate) use self::watchers::{Watcher, WatcherState, Watchers};
use crate::model::{Event, Observation};

/// Past this, values are shed.
const VALUES_BYTES: usize = 6 << 20;
/// Past this, events are shed.
const QUEUE_BYTES: usize = 8 << 20;
/// And past this: tiny events take more memory than they weigh, and the batch in hand takes as much again.
const QUEUE_LENGTH: usize = 8192;
/// Waking the analysis thread costs more than most writes do, so it sleeps until this much waits.
const WAKE_BYTES: usize = 512 << 10;

#[derive(Default)]
struct Queued {
    observations: Vec<Observation>,
    bytes: usize,
    lost: u64,
    woken: bool,
    closed: bool,
}

/// The queue. Pushing never waits for the analysis.
#[derive(Clone, Default)]
pub(crate) struct ObservationQueue {
    queued: Arc<(Mutex<Queued>, Condvar)>,
    /// Where [`Event::Tapped`] comes from.
    pub(crate) watchers: Watchers,
}

/// What [`ObservationQueue::take`] found besides observations.
pub(crate) struct Taken {
    /// Observations shed since the last call.
    pub(crate) lost: u64,
    /// levee is stopping and this was the last batch.
    pub(crate) closed: bool,
}

impl ObservationQueue {
    pub(crate) fn push(&self, mut observation: Observation) {
        let (waiting, wake) = &*self.queued;
        let mut waiting = waiting.lock();
        let before = waiting.bytes;
        if before > 0 && before + observation.weight() > VALUES_BYTES && observation.shed_value() {
            crate::telemetry::dropped("value", 1);
        }
        if before > QUEUE_BYTES || waiting.observations.len() >= QUEUE_LENGTH {
            waiting.lost += 1;
            crate::telemetry::dropped("event", 1);
            return;
        }
        waiting.bytes += observation.weight();
        waiting.observations.push(observation);
        if before < WAKE_BYTES && waiting.bytes >= WAKE_BYTES {
            wake.notify_one();
        }
    }

    /// True while a source that can wait (a watch, unlike the proxy) should.
    pub(crate) fn is_backed_up(&self) -> bool {
        let waiting = self.queued.0.lock();
        waiting.bytes > 2 * WAKE_BYTES || waiting.observations.len() > QUEUE_LENGTH / 2
    }

    /// Returns once much is queued, or on [`Self::wake`], or after `timeout`.
    pub(crate) fn wait(&self, timeout: Duration) {
        let mut waiting = self.queued.0.lock();
        if waiting.bytes < WAKE_BYTES && !waiting.woken {
            self.queued.1.wait_for(&mut waiting, timeout);
        }
        waiting.woken = false;
    }

    pub(crate) fn wake(&self) {
        self.queued.0.lock().woken = true;
        self.queued.1.notify_one();
    }

    /// Replaces the contents of `batch` with all that is queued.
    pub(crate) fn take(&self, batch: &mut Vec<Observation>) -> Taken {
        batch.clear();
        let mut waiting = self.queued.0.lock();
        std::mem::swap(batch, &mut waiting.observations);
        waiting.bytes = 0;
        Taken { lost: std::mem::take(&mut waiting.lost), closed: waiting.closed }
    }

    pub(crate) fn close(&self) {
        self.queued.0.lock().closed = true;
        self.wake();
    }
}

impl Observation {
    fn weight(&self) -> usize {
        size_of::<Self>()
            + match &self.event {
                Event::Write(write) | Event::Tapped(write) => write.memory() - size_of_val(write),
                Event::Read(read) => read.key.len() + read.range_end.len(),
                Event::Lease { .. } | Event::Revoked(_) | Event::Unparsed | Event::Slow { .. } => 0,
            }
    }

    /// Lets go of the value, and of the request buffer that the keys would pin.
    fn shed_value(&mut self) -> bool {
        let (Event::Write(write) | Event::Tapped(write)) = &mut self.event else { return false };
        write.previous_value = None;
        write.key = Bytes::copy_from_slice(&write.key);
        write.range_end = Bytes::copy_from_slice(&write.range_end);
        write.value.take().is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Operation, Write};

    #[test]
    fn a_full_queue_sheds_values_first_and_counts_lost_events() {
        let queue = ObservationQueue::default();
        let value = Bytes::from(vec![0; 1 << 20]);
        for revision in 0..100_000 {
            let write = Write::committed("k".into(), Operation::Put, Some(value.clone()), revision);
            queue.push(Observation::now(Event::Write(write)));
        }
        let mut batch = Vec::new();
        let taken = queue.take(&mut batch);
        let with_value = batch.iter().filter(|o| matches!(&o.event, Event::Write(w) if w.value.is_some())).count();
        assert_eq!(with_value, 5);
        assert!(batch.len() > 1000 && taken.lost > 0);
        assert_eq!(batch.len() as u64 + taken.lost, 100_000);
    }
}

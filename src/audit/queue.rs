//! The bounded buffer between those who make records and the thread that writes them.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::model::Record;

/// Past this, records are shed.
const MAX_BYTES: usize = 2 << 20;
/// The writer lets records gather for `LINGER`, or until this much waits.
const BATCH_BYTES: usize = 128 << 10;
const LINGER: Duration = Duration::from_millis(200);

/// Where records go. Recording never waits for the disk. The default discards them.
#[derive(Clone, Default)]
pub(crate) struct Audit(Option<Arc<Queue>>);

#[derive(Default)]
pub(super) struct Queue {
    waiting: Mutex<Waiting>,
    work: Condvar,
    done: Condvar,
    instance: Option<Arc<str>>,
}

#[derive(Default)]
struct Waiting {
    batch: Batch,
    finished: bool,
}

#[derive(Default)]
pub(super) struct Batch {
    pub(super) lines: Vec<u8>,
    /// Records shed after the last of `lines`.
    pub(super) shed: u64,
    pub(super) last: bool,
}

impl Audit {
    pub(super) fn new(queue: Arc<Queue>) -> Self {
        Self(Some(queue))
    }

    pub(crate) fn record(&self, mut record: Record) {
        let Some(queue) = &self.0 else { return };
        record.instance.clone_from(&queue.instance);
        let batch = &mut queue.waiting.lock().batch;
        let before = batch.lines.len();
        if before >= MAX_BYTES {
            batch.shed += 1;
            crate::telemetry::dropped("audit", 1);
            return;
        }
        record.append_to(&mut batch.lines);
        if before == 0 || (before < BATCH_BYTES && batch.lines.len() >= BATCH_BYTES) {
            queue.work.notify_one();
        }
    }

    /// Writes what is queued, but gives up on a stalled disk after `timeout`.
    pub(crate) fn close(&self, timeout: Duration) {
        let Some(queue) = &self.0 else { return };
        let mut waiting = queue.waiting.lock();
        waiting.batch.last = true;
        queue.work.notify_one();
        if queue.done.wait_while_for(&mut waiting, |waiting| !waiting.finished, timeout).timed_out() {
            tracing::warn!("the audit log is stalled, so its last records are lost");
        }
    }
}

impl Queue {
    pub(super) fn new(instance: Option<Arc<str>>) -> Self {
        Self { instance, ..Self::default() }
    }

    /// Waits up to `timeout` for records.
    pub(super) fn take(&self, timeout: Duration) -> Batch {
        let mut waiting = self.waiting.lock();
        let idle = |waiting: &mut Waiting| waiting.batch.lines.is_empty() && !waiting.batch.last;
        if self.work.wait_while_for(&mut waiting, idle, timeout).timed_out() {
            return Batch::default();
        }
        let small = |waiting: &mut Waiting| waiting.batch.lines.len() < BATCH_BYTES && !waiting.batch.last;
        self.work.wait_while_for(&mut waiting, small, LINGER);
        std::mem::take(&mut waiting.batch)
    }

    pub(super) fn finish(&self) {
        self.waiting.lock().finished = true;
        self.done.notify_all();
    }
}

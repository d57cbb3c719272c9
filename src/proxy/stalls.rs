//! One bound on the memory that all stalled calls hold: replies that a client is not reading, and requests that it
//! has stopped sending. Past the bound, the calls that have been stalled the longest are ended.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

/// Enough for 1,000 stalled watches, and half of the chart's memory limit.
pub(super) const MAX_STALLED_BYTES: usize = 256 << 20;
/// Connections whose watches get a wider window. Sockets absorb so much that a frozen client can look busy at first.
const MAX_BUSY_CONNECTIONS: usize = 64;

pub(super) struct Stalls {
    busy_slots: Arc<Semaphore>,
    calls: Mutex<StalledCalls>,
    /// Changed only under the lock.
    bytes: AtomicUsize,
}

#[derive(Default)]
struct StalledCalls {
    last_id: u64,
    /// Oldest first. Dropping a sender ends its call.
    by_id: BTreeMap<u64, (usize, oneshot::Sender<()>)>,
}

/// One call's entry. Drop it when the call moves again.
pub(super) struct Stall {
    stalls: Arc<Stalls>,
    id: u64,
    /// Completes when the call must end.
    pub(super) evicted: oneshot::Receiver<()>,
}

impl Default for Stalls {
    fn default() -> Self {
        Self { busy_slots: Semaphore::new(MAX_BUSY_CONNECTIONS).into(), calls: Mutex::default(), bytes: 0.into() }
    }
}

impl Stalls {
    pub(super) fn busy_slot(&self) -> Option<OwnedSemaphorePermit> {
        self.busy_slots.clone().try_acquire_owned().ok()
    }

    pub(super) fn enter(self: &Arc<Self>) -> Stall {
        let ((sender, evicted), calls) = (oneshot::channel(), &mut *self.calls.lock());
        calls.last_id += 1;
        calls.by_id.insert(calls.last_id, (0, sender));
        Stall { stalls: self.clone(), id: calls.last_id, evicted }
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes.load(Ordering::Relaxed)
    }
}

impl Stall {
    /// Records how much the call holds now.
    pub(super) fn set_bytes(&self, bytes: usize) {
        let (total, mut calls) = (&self.stalls.bytes, self.stalls.calls.lock());
        let Some((held, _)) = calls.by_id.get_mut(&self.id) else { return };
        let mut sum = total.load(Ordering::Relaxed) + bytes - std::mem::replace(held, bytes);
        while sum > MAX_STALLED_BYTES
            && let Some((_, (held, _))) = calls.by_id.pop_first()
        {
            sum -= held;
        }
        total.store(sum, Ordering::Relaxed);
    }
}

impl Drop for Stall {
    fn drop(&mut self) {
        let mut calls = self.stalls.calls.lock();
        self.stalls.bytes.fetch_sub(calls.by_id.remove(&self.id).map_or(0, |(held, _)| held), Ordering::Relaxed);
    }
}

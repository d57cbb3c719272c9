//! The shield's state, which all connections share. Keys that share a slot cost at worst a wasted read.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use foldhash::fast::RandomState;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::limit::shield::{KeySwaps, SwapOutlook, etcd_would_accept};
use crate::model::EtcdStatus;

/// The longest that a swap waits for a rival in flight.
const WAIT_FOR_RIVAL: Duration = Duration::from_millis(100);
const SLOTS: usize = 4096;
const WAKERS: usize = 64;

pub(crate) struct SwapTracker {
    hasher: RandomState,
    /// With the hash of the key that last used each.
    slots: Vec<Mutex<(u64, KeySwaps)>>,
    landed: [Notify; WAKERS],
    /// etcd does not say what its size limit is, only that it took a request this large.
    largest_taken: AtomicUsize,
    /// The last write got an error. The next might get it too, and a read in its place would hide that.
    failing: AtomicBool,
}

pub(crate) enum Plan<'a> {
    /// Forward it. Rivals wait until this is dropped.
    Lead { _turn: Lead<'a> },
    /// It has lost already, or will if the rival in flight commits.
    Doomed,
}

pub(crate) struct Lead<'a> {
    shield: &'a SwapTracker,
    hash: u64,
    expected: i64,
}

impl Default for SwapTracker {
    fn default() -> Self {
        Self {
            hasher: RandomState::default(),
            slots: (0..SLOTS).map(|_| Mutex::default()).collect(),
            landed: std::array::from_fn(|_| Notify::new()),
            largest_taken: AtomicUsize::new(0),
            failing: AtomicBool::new(false),
        }
    }
}

impl SwapTracker {
    /// Whether etcd would take this request, so that answering it with a read hides no error.
    pub(crate) fn may_act(&self, request_bytes: usize, cluster: &EtcdStatus) -> bool {
        request_bytes <= self.largest_taken.load(Ordering::Relaxed)
            && !self.failing.load(Ordering::Relaxed)
            && etcd_would_accept(request_bytes, cluster)
    }

    /// Decides at once.
    pub(crate) fn plan(&self, key: &[u8], expected: i64) -> Plan<'_> {
        self.try_plan(self.hasher.hash_one(key), expected).unwrap_or(Plan::Doomed)
    }

    /// First waits for a swap in flight that expects the same revision.
    pub(crate) async fn plan_in_turn(&self, key: &[u8], expected: i64) -> Plan<'_> {
        let hash = self.hasher.hash_one(key);
        let in_turn = async {
            loop {
                let landed = self.waker(hash).notified();
                match self.try_plan(hash, expected) {
                    Some(plan) => return plan,
                    None => landed.await,
                }
            }
        };
        tokio::time::timeout(WAIT_FOR_RIVAL, in_turn).await.unwrap_or(Plan::Doomed)
    }

    /// Notes that no swap which expects an earlier revision can win.
    pub(crate) fn reached(&self, key: &[u8], revision: i64) {
        self.with(self.hasher.hash_one(key), |slot| slot.reached = slot.reached.max(revision));
    }

    /// Notes that a compare held after all, as it can after a restore.
    pub(crate) fn still_at(&self, key: &[u8], revision: i64) {
        self.with(self.hasher.hash_one(key), |slot| slot.reached = revision);
    }

    pub(crate) fn etcd_took(&self, request_bytes: usize) {
        self.largest_taken.fetch_max(request_bytes, Ordering::Relaxed);
        self.failing.store(false, Ordering::Relaxed);
    }

    /// Turns the shield off until etcd takes a write again.
    pub(crate) fn etcd_failed(&self) {
        self.failing.store(true, Ordering::Relaxed);
    }

    /// A member that restarted may have another size limit.
    pub(crate) fn forget_size_limit(&self) {
        self.largest_taken.store(0, Ordering::Relaxed);
    }

    /// `None` while a rival is in flight.
    fn try_plan(&self, hash: u64, expected: i64) -> Option<Plan<'_>> {
        match self.with(hash, |slot| slot.begin(expected)) {
            SwapOutlook::First => Some(Plan::Lead { _turn: Lead { shield: self, hash, expected } }),
            SwapOutlook::Contested => None,
            SwapOutlook::Doomed => Some(Plan::Doomed),
        }
    }

    fn with<T>(&self, hash: u64, act: impl FnOnce(&mut KeySwaps) -> T) -> T {
        let mut slot = self.slots[hash as usize % SLOTS].lock();
        if slot.0 != hash {
            *slot = (hash, KeySwaps::default());
        }
        act(&mut slot.1)
    }

    fn waker(&self, hash: u64) -> &Notify {
        &self.landed[hash as usize % WAKERS]
    }
}

impl Drop for Lead<'_> {
    fn drop(&mut self) {
        self.shield.with(self.hash, |slot| slot.end(self.expected));
        self.shield.waker(self.hash).notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_rival_waits_for_the_leader_but_not_for_long() {
        let shield = SwapTracker::default();
        let started = tokio::time::Instant::now();
        let leader = shield.plan(b"k", 5);
        assert!(matches!(shield.plan_in_turn(b"k", 5).await, Plan::Doomed));
        assert_eq!(started.elapsed(), WAIT_FOR_RIVAL);

        let (next, ()) = tokio::join!(shield.plan_in_turn(b"k", 5), async { drop(leader) });
        assert!(matches!(next, Plan::Lead { .. }), "the first leader changed nothing");
        let wins = async {
            shield.reached(b"k", 6);
            drop(next);
        };
        assert!(matches!(tokio::join!(shield.plan_in_turn(b"k", 5), wins).0, Plan::Doomed));
        assert_eq!(started.elapsed(), WAIT_FOR_RIVAL);
    }

    #[test]
    fn it_stands_down_where_a_read_could_hide_an_error() {
        let (shield, calm) = (SwapTracker::default(), EtcdStatus::default());
        shield.etcd_took(1000);
        assert!(shield.may_act(1000, &calm));
        assert!(!shield.may_act(1001, &calm));
        assert!(!shield.may_act(10, &EtcdStatus { troubled: true, ..calm.clone() }));
        assert!(!shield.may_act(10, &EtcdStatus { auth_enabled: Some(true), ..calm.clone() }));
        assert!(!shield.may_act(10, &EtcdStatus { db_bytes: 99_999, quota_bytes: Some(100_000), ..calm.clone() }));
        shield.etcd_failed();
        assert!(!shield.may_act(10, &calm));
    }
}

//! The budgets in use, by exact key, namespace or resource, within a cap on memory.

use std::time::{Duration, Instant};

use hashbrown::HashMap;

use super::bucket::{Bucket, Cost};
use super::others::{CommitCounter, KeyVersion};
use super::rules::{BucketId, BudgetClaim, Rules};
use crate::model::{Operation, Per};

const MAX_BYTES: usize = 4 << 20;
/// Keys whose other writers are counted; fewer than the 128 operations that etcd allows in a Txn.
const MAX_SHARED: usize = 64;
/// A key is busy after this many writes in a row that come faster than this instance's guaranteed share.
const BUSY_AFTER: u8 = 3;
pub(super) const SHORTEST_POLL: Duration = Duration::from_millis(200);
const LONGEST_POLL: Duration = Duration::from_secs(5);

pub(super) struct Budget {
    pub(super) bucket: Bucket,
    pub(super) commits: CommitCounter,
    /// See [`BUSY_AFTER`].
    quick_writes: u8,
}

/// A busy key whose version is read from etcd, to charge the commits of other writers.
struct SharedKey {
    /// Others' commits are taken to be as large as our latest write.
    cost: Cost,
    next_poll: Instant,
    until: Instant,
}

#[derive(Default)]
pub(super) struct BudgetTable {
    entries: HashMap<BucketId, Budget>,
    shared: HashMap<BucketId, SharedKey>,
    bytes: usize,
    /// Budgets that were forgotten while not full, and that the gate has yet to report.
    pub(super) forgotten: u64,
}

impl BudgetTable {
    /// Refilled up to `now`.
    pub(super) fn entry(&mut self, id: &BucketId, now: Instant) -> &mut Budget {
        if self.bytes > MAX_BYTES {
            self.forget_fullest(now);
        }
        let new = || {
            self.bytes += weight(id);
            let bucket = Bucket::full(&id.rule.settings, now);
            (id.clone(), Budget { bucket, commits: CommitCounter::default(), quick_writes: 0 })
        };
        let (_, entry) = self.entries.raw_entry_mut().from_key(id).or_insert_with(new);
        entry.bucket.refill(now);
        entry
    }

    /// Notes a write's arrival, to find the keys that are busy enough for other writers to matter.
    pub(super) fn arrived(&mut self, claim: &BudgetClaim, now: Instant) {
        let BudgetClaim { bucket: id, cost, .. } = claim;
        if id.rule.settings.per != Per::Key || id.deleting || !id.rule.settings.covers(Operation::Update) {
            return;
        }
        let entry = self.entry(id, now);
        entry.quick_writes = if entry.bucket.is_past_own_share() { entry.quick_writes.saturating_add(1) } else { 0 };
        let busy = entry.quick_writes >= BUSY_AFTER;
        // Twice the time between writes at the guaranteed share, so that a key held to that share stays busy.
        let until = now + LONGEST_POLL.max(entry.bucket.interval(*cost) * 20);
        if let Some(shared) = self.shared.get_mut(id) {
            (shared.cost, shared.until) = (*cost, until);
        } else if busy && self.shared.len() < MAX_SHARED {
            self.shared.insert(id.clone(), SharedKey { cost: *cost, next_poll: now, until });
        }
    }

    /// The budgets whose keys are due to be read from etcd. Pass each version to [`BudgetTable::answered`].
    pub(super) fn due(&mut self, now: Instant) -> Vec<BucketId> {
        let mut due = Vec::new();
        self.shared.retain(|id, shared| {
            let Some(entry) = self.entries.get_mut(id) else { return false };
            if now > shared.until {
                entry.commits.forget();
                return false;
            }
            if now >= shared.next_poll {
                shared.next_poll = now + entry.bucket.interval(shared.cost).min(LONGEST_POLL);
                entry.commits.asking();
                due.push(id.clone());
            }
            true
        });
        due
    }

    pub(super) fn answered(&mut self, id: &BucketId, version: KeyVersion, now: Instant) {
        let (Some(entry), Some(shared)) = (self.entries.get_mut(id), self.shared.get(id)) else { return };
        let commits = entry.commits.answered(version) as f64;
        if commits > 0.0 {
            entry.bucket.refill(now);
            entry.bucket.charge_for_others(Cost { writes: commits, bytes: commits * shared.cost.bytes });
        }
    }

    pub(super) fn keep_only(&mut self, rules: &Rules) {
        self.entries.retain(|id, _| rules.has(&id.rule));
        self.bytes = self.entries.keys().map(weight).sum();
    }

    /// Halves the table. A forgotten budget comes back full, so the emptiest are kept.
    fn forget_fullest(&mut self, now: Instant) {
        let mut ranked = Vec::with_capacity(self.entries.len());
        for (id, mut entry) in self.entries.drain() {
            entry.bucket.refill(now);
            let busy = self.shared.contains_key(&id);
            ranked.push((entry.bucket.fullness() - f64::from(busy), id, entry));
        }
        ranked.retain(|(rank, ..)| *rank < 1.0);
        ranked.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        self.bytes = 0;
        for (_, id, entry) in ranked {
            if self.bytes + weight(&id) > MAX_BYTES / 2 {
                self.forgotten += 1;
                continue;
            }
            self.bytes += weight(&id);
            self.entries.insert(id, entry);
        }
    }
}

/// The memory that a budget takes, doubled for the map's empty slots.
fn weight(id: &BucketId) -> usize {
    2 * size_of::<(BucketId, Budget)>() + id.scope.len()
}

//! The budgets in use, by exact key, namespace or resource, within a cap on memory.

use std::time::Instant;

use hashbrown::HashMap;

use super::bucket::Bucket;
use super::rules::{BucketId, Rules};

const MAX_BYTES: usize = 4 << 20;

#[derive(Default)]
pub(super) struct BudgetTable {
    entries: HashMap<BucketId, Bucket>,
    bytes: usize,
    /// Budgets that were forgotten while not full, and that the gate has yet to report.
    pub(super) forgotten: u64,
}

impl BudgetTable {
    /// Refilled up to `now`.
    pub(super) fn entry(&mut self, id: &BucketId, now: Instant) -> &mut Bucket {
        if self.bytes > MAX_BYTES {
            self.forget_fullest(now);
        }
        let new = || {
            self.bytes += weight(id);
            (id.clone(), Bucket::full(&id.rule.settings, now))
        };
        let (_, entry) = self.entries.raw_entry_mut().from_key(id).or_insert_with(new);
        entry.refill(now);
        entry
    }

    pub(super) fn keep_only(&mut self, rules: &Rules) {
        self.entries.retain(|id, _| rules.has(&id.rule));
        self.bytes = self.entries.keys().map(weight).sum();
    }

    /// Halves the table. A forgotten budget comes back full, so the emptiest are kept.
    fn forget_fullest(&mut self, now: Instant) {
        self.entries.values_mut().for_each(|entry| entry.refill(now));
        let mut ranked: Vec<_> = self.entries.drain().map(|(id, entry)| (entry.fullness(), id, entry)).collect();
        ranked.retain(|(fullness, ..)| *fullness < 1.0);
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
    2 * size_of::<(BucketId, Bucket)>() + id.scope.len()
}

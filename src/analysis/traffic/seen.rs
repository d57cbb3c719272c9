//! Which keys were updated or deleted in the last half hour or more. That tells one pass over many keys from a loop.

use crate::analysis::table::Id;

const WORDS: usize = 1 << 14;
/// With this many keys in a filter, one in thirty new ones is taken for seen.
const MAX_KEYS: u32 = 100_000;
const MAX_SECONDS: u32 = 1800;

/// Two Bloom filters of 128 KiB. New keys go into the first, which in time replaces the second.
#[derive(Default)]
pub(super) struct SeenKeys {
    filters: [Vec<u64>; 2],
    keys: u32,
    since: u32,
}

impl SeenKeys {
    pub(super) fn contains(&self, id: Id) -> bool {
        self.filters.iter().any(|filter| holds(filter, id))
    }

    pub(super) fn insert(&mut self, id: Id, now: u32) {
        if self.keys >= MAX_KEYS || now >= self.since + MAX_SECONDS {
            *self = Self { filters: [Vec::new(), std::mem::take(&mut self.filters[0])], keys: 0, since: now };
        }
        let filter = &mut self.filters[0];
        self.keys += u32::from(!holds(filter, id));
        filter.resize(WORDS, 0);
        for (word, bit) in bits(id) {
            filter[word] |= bit;
        }
    }
}

fn holds(filter: &[u64], id: Id) -> bool {
    bits(id).iter().all(|(word, bit)| filter.get(*word).is_some_and(|word| word & bit != 0))
}

fn bits(id: Id) -> [(usize, u64); 2] {
    [id, id >> 32].map(|hash| ((hash / 64) as usize % WORDS, 1 << (hash % 64)))
}

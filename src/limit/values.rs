//! The latest values of a few keys, to tell what a write changes. They are never logged or shown.

use std::collections::VecDeque;

use bytes::Bytes;
use hashbrown::HashMap;

const MAX_BYTES: usize = 6 << 20;
/// Another writer's commit is heard of late, so what it replaced may no longer be the latest.
const REVISIONS: usize = 3;
/// What a key costs beyond its name and its values.
const OVERHEAD: usize = 256;

/// A key's revision and its value then: zero and empty if it does not exist.
pub(crate) type StoredValue = (i64, Bytes);

#[derive(Default)]
pub(super) struct RecentValues {
    /// The highest revision first.
    keys: HashMap<Vec<u8>, VecDeque<StoredValue>>,
    bytes: usize,
}

impl RecentValues {
    pub(super) fn has(&self, key: &[u8]) -> bool {
        self.keys.contains_key(key)
    }

    /// The last value that is known from before `revision`.
    pub(super) fn before(&self, key: &[u8], revision: i64) -> Option<StoredValue> {
        self.keys.get(key)?.iter().find(|(at, _)| *at < revision).cloned()
    }

    /// `is_latest` if etcd has just said so. Higher revisions are then from before a restore.
    pub(super) fn add(&mut self, key: &[u8], revision: i64, value: &[u8], is_latest: bool) {
        if self.bytes + value.len() > MAX_BYTES {
            *self = Self::default();
        }
        let size = |values: &VecDeque<StoredValue>| {
            values.iter().map(|(_, value)| key.len() + value.len() + OVERHEAD).sum::<usize>()
        };
        let values = self.keys.entry_ref(key).or_default();
        self.bytes -= size(values);
        values.retain(|(at, _)| *at < revision || (*at > revision && !is_latest));
        values.insert(values.partition_point(|(at, _)| *at > revision), (revision, Bytes::copy_from_slice(value)));
        values.truncate(REVISIONS);
        self.bytes += size(values);
    }
}

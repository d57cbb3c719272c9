//! How the part of etcd's database that is in use changes. Free pages are filled before the file grows.

use super::meter::{Meter, Moment};
use crate::model::EtcdStatus;

/// A database that shrinks by this much in ten seconds has been compacted.
const COMPACTION_BYTES: u64 = 1 << 20;

#[derive(Debug, Default)]
pub(crate) struct Space {
    pub(crate) etcd: EtcdStatus,
    pub(crate) grown: Meter,
    pub(crate) shrunk: Meter,
    /// The second of the last compaction.
    pub(crate) compacted: Option<u32>,
}

impl Space {
    pub(crate) fn sample(&mut self, at: Moment, etcd: &EtcdStatus) {
        let (before, after) = (self.etcd.db_bytes_in_use, etcd.db_bytes_in_use);
        if etcd.id != self.etcd.id || before == 0 {
            *self = Self::default();
        } else if after > before {
            self.grown.add(at, after - before);
        } else if after < before {
            self.shrunk.add(at, before - after);
        }
        let now = at.second();
        if self.shrunk.so_far(now, 10) >= self.grown.so_far(now, 10) + COMPACTION_BYTES {
            self.compacted = Some(now);
        }
        self.etcd = etcd.clone();
    }
}

//! Decides which swaps are bound to fail. The answer is only a hint, because etcd judges every compare.

use crate::model::EtcdStatus;

/// What is known of the swaps on one key.
#[derive(Clone, Copy, Default)]
pub(crate) struct KeySwaps {
    /// The key has reached this revision.
    pub(crate) reached: i64,
    /// The revision that a swap in flight expects.
    in_flight: i64,
}

pub(crate) enum SwapOutlook {
    /// It is the first to expect this revision. Call [`KeySwaps::end`] when it ends.
    First,
    /// Another swap that expects the same revision is in flight.
    Contested,
    Doomed,
}

impl KeySwaps {
    pub(crate) fn begin(&mut self, expected: i64) -> SwapOutlook {
        if self.reached > expected {
            return SwapOutlook::Doomed;
        }
        let is_first = std::mem::replace(&mut self.in_flight, expected) != expected;
        if is_first { SwapOutlook::First } else { SwapOutlook::Contested }
    }

    pub(crate) fn end(&mut self, expected: i64) {
        if self.in_flight == expected {
            self.in_flight = 0;
        }
    }
}

/// Whether etcd's state gives it no reason to reject a write of this size.
pub(crate) fn etcd_would_accept(request_bytes: usize, etcd: &EtcdStatus) -> bool {
    // etcd counts a little more than the request against its quota.
    let fits = etcd.quota_bytes.is_none_or(|quota| etcd.db_bytes + 2 * request_bytes as u64 + 4096 < quota);
    fits && !etcd.troubled && etcd.auth_enabled != Some(true)
}

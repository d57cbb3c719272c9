//! What the analysis may spend on values, so that its cost does not follow the storm's size.

use std::time::Duration;

use crate::analysis::meter::Moment;

/// Bytes a second to divide among the keys that are being written. Shares overlap, and come to twice this at most.
const SHARED_RATE: f64 = (2 << 20) as f64;
const KEY_RATE: f64 = (1 << 20) as f64;
/// A diff of a tiny value still costs something.
const MIN_COST: usize = 4 << 10;
const MIN_INTERVAL: f64 = 1.0 / 32.0;
/// How far ahead of its rate a spender may be.
const BURST: Duration = Duration::from_secs(1);
/// Of values kept to compare with their successors.
pub(super) const KEPT_BYTES: usize = 6 << 20;

#[derive(Debug, Default)]
pub(super) struct DiffBudget {
    paid_until: Duration,
    /// Never less than the truth, and made exact at each tick.
    pub(super) kept_bytes: usize,
}

/// One key's part of the budget.
#[derive(Debug)]
pub(super) struct DiffShare {
    paid_until: Duration,
    rate: f64,
}

impl Default for DiffShare {
    fn default() -> Self {
        Self { paid_until: Duration::ZERO, rate: KEY_RATE / 8.0 }
    }
}

impl DiffShare {
    pub(super) fn set(&mut self, fraction: f64) {
        self.rate = (SHARED_RATE * fraction).min(KEY_RATE);
    }
}

impl DiffBudget {
    /// Whether a value of this size may be looked into now. Replayed writes have no rate to keep up with.
    pub(super) fn spend(&mut self, at: Moment, share: &mut DiffShare, bytes: usize) -> bool {
        if at.untimed {
            return true;
        }
        if self.paid_until.max(share.paid_until) > at.elapsed + BURST {
            return false;
        }
        let cost = bytes.max(MIN_COST) as f64;
        let later = |paid: Duration, seconds: f64| paid.max(at.elapsed) + Duration::from_secs_f64(seconds.min(10.0));
        share.paid_until = later(share.paid_until, (cost / share.rate).max(MIN_INTERVAL));
        self.paid_until = later(self.paid_until, cost / (2.0 * SHARED_RATE));
        true
    }
}

//! What the shield has saved, or would have.

use super::meter::{Meter, Moment};
use crate::model::{Mode, Savings, ShieldEffect, Write};

#[derive(Debug, Default)]
pub(super) struct Effects {
    saved: Swaps,
    would_save: Swaps,
}

#[derive(Debug, Default)]
struct Swaps {
    writes: Meter,
    bytes: Meter,
}

impl Effects {
    pub(super) fn write(&mut self, at: Moment, write: &Write) {
        if let Some(mode) = write.shielded {
            let swaps = if mode == Mode::Enforce { &mut self.saved } else { &mut self.would_save };
            swaps.writes.add(at, 1);
            swaps.bytes.add(at, write.value_bytes as u64);
        }
    }

    pub(super) fn shield(&self, now: u32) -> ShieldEffect {
        let savings = |Swaps { writes, bytes }: &Swaps| Savings {
            writes: writes.total,
            bytes: bytes.total,
            writes_per_second: writes.rate(now),
            bytes_per_second: bytes.rate(now),
        };
        ShieldEffect { saved: savings(&self.saved), would_save: savings(&self.would_save) }
    }
}

//! What each rule and the shield have done, or would have.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::meter::{Meter, Moment};
use crate::config::limits::LimitSettings;
use crate::kube::key::{printable, printable_cut};
use crate::model::{Decision, Mode, RuleEffect, Savings, ShieldEffect, Write};

const MAX_KEY_BYTES: usize = 512;

#[derive(Debug, Default)]
pub(super) struct Effects {
    rules: BTreeMap<Arc<str>, Rule>,
    saved: Swaps,
    would_save: Swaps,
}

#[derive(Debug, Default)]
struct Rule {
    mode: Mode,
    delayed: Meter,
    refused: Meter,
    held: Duration,
    last_key: Vec<u8>,
}

#[derive(Debug, Default)]
struct Swaps {
    writes: Meter,
    bytes: Meter,
}

impl Effects {
    pub(super) fn write(&mut self, at: Moment, write: &Write) {
        if let Some(limited) = write.limited.first() {
            let rule = self.rules.entry(limited.rule.clone()).or_default();
            rule.mode = limited.mode;
            rule.held = rule.held.saturating_add(limited.delay);
            match limited.decision {
                Decision::Delayed => rule.delayed.add(at, 1),
                Decision::Refused => rule.refused.add(at, 1),
            }
            rule.last_key.clear();
            rule.last_key.extend(write.key.iter().take(MAX_KEY_BYTES + 1));
        }
        if let Some(mode) = write.shielded {
            let swaps = if mode == Mode::Enforce { &mut self.saved } else { &mut self.would_save };
            swaps.writes.add(at, 1);
            swaps.bytes.add(at, write.value_bytes as u64);
        }
    }

    /// Forgets the rules that a reload has taken away, which keeps the table as small as the configuration.
    pub(super) fn keep_only(&mut self, limits: &LimitSettings) {
        self.rules.retain(|name, _| limits.rule.iter().any(|rule| *rule.name == **name));
    }

    pub(super) fn rules(&self, now: u32) -> Vec<RuleEffect> {
        let effect = |(name, rule): (&Arc<str>, &Rule)| RuleEffect {
            rule: printable(name.as_bytes()).into_owned(),
            mode: rule.mode,
            delayed: rule.delayed.total,
            refused: rule.refused.total,
            delayed_per_second: rule.delayed.rate(now),
            refused_per_second: rule.refused.rate(now),
            held_seconds: rule.held.as_secs_f64(),
            last_key: printable_cut(&rule.last_key, MAX_KEY_BYTES).into_owned(),
        };
        self.rules.iter().map(effect).collect()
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

//! What each rule has done in each mode. The metric and the API are counted together, so they always agree.
//! Like the metric's series, a row lasts as long as the process, whatever becomes of its rule.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use metrics::{Counter, counter, histogram};
use parking_lot::Mutex;

use super::metric;
use crate::kube::key::{MAX_KEY_BYTES, shown};
use crate::model::{Decision, Limited, Mode, RATE_SECONDS, RuleEffect};

static COUNTS: Mutex<BTreeMap<(Arc<str>, Mode), RuleCounts>> = Mutex::new(BTreeMap::new());
static STARTED: LazyLock<Instant> = LazyLock::new(Instant::now);

#[derive(Default)]
struct RuleCounts {
    delayed: RecentCount,
    refused: RecentCount,
    held: Duration,
    last_key: Vec<u8>,
}

/// A total, and the count for each of the last seconds that had one.
#[derive(Default)]
struct RecentCount {
    total: u64,
    seconds: VecDeque<(u64, u32)>,
}

/// Makes the rule's series exist at zero, because `increase` misses the first step of a new counter.
pub(crate) fn declare_rule(rule: &Arc<str>, mode: Mode) {
    [Decision::Delayed, Decision::Refused].into_iter().for_each(|decision| series(rule, mode, decision).increment(0));
}

/// Counts one rule's decision on one request. `key` is the one that was over the rule's budget.
pub(crate) fn count_decision(Limited { rule, mode, decision, delay }: &Limited, key: &[u8]) {
    series(rule, *mode, *decision).increment(1);
    if *mode == Mode::Enforce && !delay.is_zero() {
        histogram!(metric::HELD_SECONDS, "rule" => rule.clone()).record(*delay);
    }
    let mut all = COUNTS.lock();
    let counts = all.entry((rule.clone(), *mode)).or_default();
    let count = if *decision == Decision::Delayed { &mut counts.delayed } else { &mut counts.refused };
    count.add(STARTED.elapsed().as_secs());
    counts.held = counts.held.saturating_add(*delay);
    key.get(..=MAX_KEY_BYTES).unwrap_or(key).clone_into(&mut counts.last_key);
}

pub(crate) fn rule_effects() -> Vec<RuleEffect> {
    let now = STARTED.elapsed().as_secs();
    let effect = |((rule, mode), counts): (&(Arc<str>, Mode), &RuleCounts)| RuleEffect {
        rule: rule.to_string(),
        mode: *mode,
        delayed: counts.delayed.total,
        refused: counts.refused.total,
        delayed_per_second: counts.delayed.rate(now),
        refused_per_second: counts.refused.rate(now),
        held_seconds: counts.held.as_secs_f64(),
        last_key: shown(&counts.last_key),
    };
    COUNTS.lock().iter().map(effect).collect()
}

fn series(rule: &Arc<str>, mode: Mode, decision: Decision) -> Counter {
    let (decision, mode): (&str, &str) = (decision.into(), mode.into());
    counter!(metric::LIMIT_DECISIONS_TOTAL, "rule" => rule.clone(), "decision" => decision, "mode" => mode)
}

impl RecentCount {
    fn add(&mut self, now: u64) {
        self.total += 1;
        match self.seconds.front_mut() {
            Some((second, count)) if *second == now => *count += 1,
            _ => self.seconds.push_front((now, 1)),
        }
        self.seconds.truncate(RATE_SECONDS as usize + 1);
    }

    /// Over the whole seconds before `now`.
    fn rate(&self, now: u64) -> f64 {
        let window = now.saturating_sub(RATE_SECONDS.into())..now;
        let counts = self.seconds.iter().filter(|(second, _)| window.contains(second));
        f64::from(counts.map(|(_, count)| count).sum::<u32>()) / f64::from(RATE_SECONDS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_covers_the_last_whole_seconds() {
        let mut count = RecentCount::default();
        (0..=40).for_each(|half| count.add(half / 2));
        assert_eq!((count.total, [20, 26, 31].map(|now| count.rate(now))), (41, [2.0, 0.9, 0.0]));
    }
}

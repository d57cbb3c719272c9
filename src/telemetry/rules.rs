//! What each rule has done in each mode. The metric and the API are counted together, so they always agree.
//! A row and its series go when its rule does.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use metrics::{counter, histogram};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};
use parking_lot::Mutex;

use super::metric;
use crate::kube::key::{MAX_KEY_BYTES, shown};
use crate::model::{Decision, FieldCount, InForce, Limited, Mode, RATE_SECONDS, RuleEffect};

pub(super) const TIME_BUCKETS: [f64; 12] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1., 2.5, 10.];
const MAX_AFFECTED: usize = 16;

static COUNTS: Mutex<BTreeMap<(Arc<str>, Mode), RuleCounts>> = Mutex::new(BTreeMap::new());
static IN_FORCE: LazyLock<Mutex<InForce>> = LazyLock::new(Mutex::default);
static STARTED: LazyLock<Instant> = LazyLock::new(Instant::now);

#[derive(Default)]
struct RuleCounts {
    delayed: RecentCount,
    refused: RecentCount,
    held: Duration,
    last_key: Vec<u8>,
    affected: Vec<FieldCount>,
    /// The exporter cannot drop a series, so each rule's histogram has a recorder of its own.
    histogram: Option<PrometheusRecorder>,
}

/// A total, and the count for each of the last seconds that had one.
#[derive(Default)]
struct RecentCount {
    total: u64,
    seconds: VecDeque<(u64, u32)>,
}

/// Forgets all other rules, and makes these exist at zero, because `increase` misses the first step of a new counter.
pub(crate) fn declare_rules(rules: BTreeMap<Arc<str>, Mode>) {
    let mut all = COUNTS.lock();
    all.retain(|(name, _), _| rules.contains_key(name));
    rules.into_iter().for_each(|rule| _ = all.entry(rule).or_default());
}

pub(crate) fn set_in_force(in_force: InForce) {
    *IN_FORCE.lock() = in_force;
}

pub(crate) fn in_force() -> InForce {
    IN_FORCE.lock().clone()
}

/// Counts one rule's decision on one request. `key` is the one that was over the rule's budget.
pub(crate) fn count_decision(Limited { rule, mode, decision, delay }: &Limited, key: &[u8], owner: Option<String>) {
    let key = key.get(..=MAX_KEY_BYTES).unwrap_or(key);
    let name = owner.unwrap_or_else(|| shown(key));
    let mut all = COUNTS.lock();
    let Some(counts) = all.get_mut(&(rule.clone(), *mode)) else { return };
    if *mode == Mode::Enforce && !delay.is_zero() {
        let recorder = counts.histogram.get_or_insert_with(|| {
            let recorder = PrometheusBuilder::new().set_buckets(&TIME_BUCKETS).unwrap_or_default().build_recorder();
            metrics::with_local_recorder(&recorder, metric::describe);
            recorder
        });
        metrics::with_local_recorder(recorder, || {
            histogram!(metric::HELD_SECONDS, "rule" => rule.clone()).record(*delay)
        });
        recorder.handle().run_upkeep();
    }
    let count = if *decision == Decision::Delayed { &mut counts.delayed } else { &mut counts.refused };
    count.add(STARTED.elapsed().as_secs());
    counts.held = counts.held.saturating_add(*delay);
    key.clone_into(&mut counts.last_key);
    // The rarest name makes way for a new one, so a count is never too high.
    match counts.affected.iter_mut().find(|known| known.name == name) {
        Some(known) => known.count = known.count.saturating_add(1),
        None => {
            counts.affected.truncate(MAX_AFFECTED - 1);
            counts.affected.push(FieldCount { name, count: 1 });
        }
    }
    counts.affected.sort_by_key(|known| Reverse(known.count));
}

/// Sets each rule's counters on the current recorder, and gives the text of their histograms.
pub(super) fn record() -> String {
    let mut histograms = String::new();
    for ((rule, mode), counts) in COUNTS.lock().iter() {
        for (decision, count) in [(Decision::Delayed, &counts.delayed), (Decision::Refused, &counts.refused)] {
            let (decision, mode): (&str, &str) = (decision.into(), (*mode).into());
            counter!(metric::LIMIT_DECISIONS_TOTAL, "rule" => rule.clone(), "decision" => decision, "mode" => mode)
                .absolute(count.total);
        }
        histograms.extend(counts.histogram.iter().map(|recorder| recorder.handle().render()));
    }
    // Each recorder repeats the help and the type.
    let mut seen = BTreeSet::new();
    histograms.split_inclusive('\n').filter(|line| *line != "\n" && seen.insert(*line)).collect()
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
        affected: counts.affected.clone(),
    };
    COUNTS.lock().iter().filter(|(_, counts)| !counts.affected.is_empty()).map(effect).collect()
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

//! A token bucket for writes and for bytes, with refunds.

use std::time::{Duration, Instant};

use crate::model::{Demand, Rule};

/// The share of a rule's rate that each instance is guaranteed, whatever other writers do.
const OWN_SHARE: f64 = 0.1;
/// How late another instance's commit may be charged.
const CHARGE_LAG_SECONDS: f64 = 1.0;
/// Keeps rounding from making a waiter miss the token that it woke for.
const EPSILON: f64 = 1e-6;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Cost {
    pub(super) writes: f64,
    pub(super) bytes: f64,
}

#[derive(Debug)]
struct Tokens {
    rate: f64,
    burst: f64,
    /// Negative when in debt.
    level: f64,
    /// The cost of the last write, paid off at [`OWN_SHARE`] of the rate. At zero, a write passes whatever the level.
    own_debt: f64,
    /// What has been spent beyond the rate, with no cap: the burst that it would have taken.
    backlog: f64,
    /// Spent in the second that began at `Bucket::second`.
    this_second: f64,
}

#[derive(Debug)]
pub(super) struct Bucket {
    /// For writes, and for bytes.
    meters: [Option<Tokens>; 2],
    refilled: Instant,
    second: Instant,
    /// Other writers' commits are charged to it, so the own share applies.
    shared: bool,
}

impl Tokens {
    /// Debt is capped, so that writes are soon free again after a storm.
    fn pay(&mut self, cost: f64, shared: bool) {
        // Two other instances may each spend a burst, and their share of the rate, before this one hears of it.
        let max_debt =
            if shared { 2.0 * (self.burst.max(cost) + self.rate * CHARGE_LAG_SECONDS) } else { self.burst.max(cost) };
        self.level = (self.level - cost).max(self.level.min(-max_debt));
    }
}

impl Bucket {
    pub(super) fn full(rule: &Rule, now: Instant) -> Self {
        let meter = |rate: f64, burst: Option<f64>| {
            let burst = burst.unwrap_or(rate.max(1.0));
            Tokens { rate, burst, level: burst, own_debt: 0.0, backlog: 0.0, this_second: 0.0 }
        };
        let writes = rule.writes_per_second.map(|rate| meter(rate, rule.burst));
        let bytes = rule.bytes_per_second.map(|rate| meter(rate.0 as f64, rule.burst_bytes.map(|size| size.0 as f64)));
        Self { meters: [writes, bytes], refilled: now, second: now, shared: false }
    }

    pub(super) fn refill(&mut self, now: Instant) {
        let seconds = now.saturating_duration_since(self.refilled).as_secs_f64();
        self.refilled = self.refilled.max(now);
        for meter in self.meters.iter_mut().flatten() {
            meter.backlog = (meter.backlog - meter.rate * seconds).max(0.0);
            meter.level = (meter.level + meter.rate * seconds).min(meter.burst);
            meter.own_debt = (meter.own_debt - meter.rate * OWN_SHARE * seconds).max(0.0);
        }
    }

    /// Notes what a write really cost, and raises the rule's `peaks` if that makes new ones.
    pub(super) fn measure(&mut self, cost: Cost, peaks: &mut Demand) {
        if self.refilled >= self.second + Duration::from_secs(1) {
            self.second = self.refilled;
            self.meters.iter_mut().flatten().for_each(|meter| meter.this_second = 0.0);
        }
        self.each(cost, |meter, cost| {
            (meter.backlog, meter.this_second) = (meter.backlog + cost, meter.this_second + cost)
        });
        let Demand { peak_writes_per_second, peak_bytes_per_second, peak_burst, peak_burst_bytes } = peaks;
        let peaks = [(peak_writes_per_second, peak_burst), (peak_bytes_per_second, peak_burst_bytes)];
        for (meter, (rate, burst)) in self.meters.iter().zip(peaks) {
            if let Some(meter) = meter {
                (*rate, *burst) = (rate.max(meter.this_second), burst.max((meter.backlog - EPSILON).ceil()));
            }
        }
    }

    /// How long until `cost` can be paid.
    pub(super) fn wait(&self, cost: Cost) -> Duration {
        self.longest(cost, |meter, cost| {
            if meter.rate == 0.0 {
                return f64::INFINITY;
            }
            // A cost above the burst could never be saved up. It passes when there is no debt, and leaves one.
            let needed = if cost > meter.burst { 0.0 } else { cost };
            let by_level = (needed - meter.level - EPSILON) / meter.rate;
            let by_own_share = (meter.own_debt - EPSILON) / (meter.rate * OWN_SHARE);
            if self.shared { by_level.min(by_own_share) } else { by_level }
        })
    }

    /// How long it takes to earn `cost`.
    pub(super) fn interval(&self, cost: Cost) -> Duration {
        self.longest(cost, |meter, cost| cost / meter.rate)
    }

    /// Pays, now or by going into debt.
    pub(super) fn take(&mut self, cost: Cost) {
        let shared = self.shared;
        self.each(cost, |meter, cost| {
            meter.pay(cost, shared);
            meter.own_debt = cost;
        });
    }

    /// Pays with no cap on the debt. In observe mode, the debt stands for the writes that would be waiting.
    pub(super) fn reserve(&mut self, cost: Cost) {
        self.each(cost, |meter, cost| (meter.level, meter.own_debt) = (meter.level - cost, cost));
    }

    pub(super) fn give_back(&mut self, cost: Cost) {
        self.each(cost, |meter, cost| (meter.level, meter.own_debt) = ((meter.level + cost).min(meter.burst), 0.0));
    }

    pub(super) fn charge_for_others(&mut self, cost: Cost) {
        self.shared = true;
        self.each(cost, |meter, cost| meter.pay(cost, true));
    }

    /// The level of writes or bytes, whichever is emptier, as a share of the burst: 1 when full, and negative in debt.
    pub(super) fn fullness(&self) -> f64 {
        self.meters.iter().flatten().map(|meter| meter.level / meter.burst).fold(1.0, f64::min)
    }

    fn longest(&self, cost: Cost, seconds: impl Fn(&Tokens, f64) -> f64) -> Duration {
        let costs = self.meters.iter().zip([cost.writes, cost.bytes]).filter(|(_, cost)| *cost > 0.0);
        let longest = costs.filter_map(|(meter, cost)| Some(seconds(meter.as_ref()?, cost))).fold(0.0, f64::max);
        Duration::from_secs_f64(longest.min(1e8))
    }

    fn each(&mut self, cost: Cost, change: impl Fn(&mut Tokens, f64)) {
        for (meter, cost) in self.meters.iter_mut().zip([cost.writes, cost.bytes]) {
            if let Some(meter) = meter.as_mut().filter(|_| cost > 0.0) {
                change(meter, cost);
            }
        }
    }
}

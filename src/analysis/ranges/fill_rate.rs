//! How fast a range fills, for as long as it does.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::capped::push_capped;

/// The rate is that of the last 30 minutes, or of the last minute if that is faster.
const SAMPLES: usize = 180;
const SAMPLE_STEP: Duration = Duration::from_secs(10);
const SURGE_WINDOW: Duration = Duration::from_secs(60);
/// A shorter pause never counts as a stop.
const MIN_PAUSE: Duration = Duration::from_secs(10);
/// How many of the latest rises tell what pause is usual.
const RISES: usize = 5;
/// Creates that fail take and give back this many at a time, which is no growth.
const IN_FLIGHT: i64 = 4;

#[derive(Default)]
pub(super) struct FillRate {
    /// Allocations less releases.
    net: i64,
    samples: VecDeque<(Instant, i64)>,
    /// What `net` must pass to count as a rise.
    peak: i64,
    rises: VecDeque<Instant>,
}

impl FillRate {
    pub(super) fn add(&mut self, change: i64, now: Instant) {
        if self.samples.is_empty() {
            self.samples.push_back((now, self.net));
        }
        self.net += change;
        if self.net > self.peak {
            push_capped(&mut self.rises, now, RISES);
        }
        self.peak = self.peak.clamp(self.net, self.net + IN_FLIGHT);
    }

    pub(super) fn tick(&mut self, now: Instant) {
        if self.samples.back().is_some_and(|(at, _)| now.saturating_duration_since(*at) >= SAMPLE_STEP) {
            push_capped(&mut self.samples, (now, self.net), SAMPLES);
        }
    }

    /// Absent once growth has stopped: it has paused for three times as long as usual, or for longer than it would
    /// have needed to take all that is `free`.
    pub(super) fn per_second(&self, free: u64, now: Instant) -> Option<f64> {
        let age = |since: &Instant| now.saturating_duration_since(*since).max(Duration::from_secs(1));
        let rate = |(since, before): &(Instant, i64)| {
            // One more may be nothing but an allocation in flight.
            let more = self.net - before;
            (more > 1).then(|| more as f64 / age(since).as_secs_f64())
        };
        let surge = self.samples.iter().rfind(|(since, _)| age(since) >= SURGE_WINDOW);
        let rate = self.samples.front().into_iter().chain(surge).filter_map(rate).reduce(f64::max)?;

        let mut pauses: Vec<_> = self.rises.iter().zip(self.rises.iter().skip(1)).map(|(a, b)| *b - *a).collect();
        pauses.sort();
        let (pause, usual) = (age(self.rises.back()?), pauses.get(pauses.len() / 2).copied().unwrap_or_default());
        (pause <= MIN_PAUSE || pause <= 3 * usual && pause.as_secs_f64() * rate <= free as f64).then_some(rate)
    }
}

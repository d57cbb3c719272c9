//! Counts by the second, and the test of whether a rate has lasted.

use std::collections::VecDeque;
use std::time::{Duration, Instant, SystemTime};

use crate::model::{HISTORY_STEP_SECONDS, HISTORY_STEPS, RATE_SECONDS};

/// When something happened.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Moment {
    pub(crate) instant: Instant,
    /// Since the analysis started.
    pub(crate) elapsed: Duration,
    pub(crate) time: SystemTime,
    /// It happened at some unknown time before this one, so it is part of no rate.
    pub(crate) untimed: bool,
}

impl Moment {
    pub(crate) fn new(started: Instant, instant: Instant, time: SystemTime) -> Self {
        Self { instant, elapsed: instant.saturating_duration_since(started), time, untimed: false }
    }

    pub(crate) fn second(self) -> u32 {
        self.elapsed.as_secs() as u32
    }
}

/// The last `N` of a series of numbered counts. Takes no memory until something is counted.
#[derive(Clone, Debug, Default)]
struct Ring<const N: usize> {
    counts: Option<Box<[u32; N]>>,
    latest: u32,
}

impl<const N: usize> Ring<N> {
    fn slot(&mut self, number: u32) -> Option<&mut u32> {
        let counts = self.counts.get_or_insert_with(|| Box::new([0; N]));
        for stale in (self.latest..number).rev().take(N) {
            counts[(stale as usize + 1) % N] = 0;
        }
        self.latest = self.latest.max(number);
        (((self.latest - number) as usize) < N).then(|| &mut counts[number as usize % N])
    }

    fn add(&mut self, number: u32, amount: u64) {
        if let Some(count) = self.slot(number) {
            *count = count.saturating_add(amount.try_into().unwrap_or(u32::MAX));
        }
    }

    /// The counts from `from` up to but not including `to`, as far as they are held.
    fn between(&self, from: u32, to: u32) -> impl Iterator<Item = u64> {
        let end = if self.counts.is_some() { to.min(self.latest + 1) } else { 0 };
        (from.max((self.latest + 1).saturating_sub(N as u32))..end).map(|number| self.get(number).into())
    }

    /// Zero unless it is held.
    fn get(&self, number: u32) -> u32 {
        let is_held = self.latest.checked_sub(number).is_some_and(|age| (age as usize) < N);
        self.counts.as_ref().filter(|_| is_held).map_or(0, |counts| counts[number as usize % N])
    }
}

/// An amount for each second of the last minute.
#[derive(Clone, Debug, Default)]
pub(crate) struct Meter {
    seconds: Ring<64>,
    pub(crate) total: u64,
    pub(crate) untimed: u64,
}

impl Meter {
    pub(crate) fn add(&mut self, at: Moment, amount: u64) {
        self.total += amount;
        if at.untimed {
            self.untimed += amount;
        } else {
            self.seconds.add(at.second(), amount);
        }
    }

    /// Over the whole `seconds` that ended when `now` began.
    pub(crate) fn sum(&self, now: u32, seconds: u32) -> u64 {
        self.seconds.between(now.saturating_sub(seconds), now).sum()
    }

    /// As [`Self::sum`], with what there is of the second `now`.
    pub(crate) fn so_far(&self, now: u32, seconds: u32) -> u64 {
        self.sum(now + 1, seconds + 1)
    }

    /// How many seconds ago the earliest amount of the last `seconds` was; zero if there was none.
    pub(crate) fn age(&self, now: u32, seconds: u32) -> u32 {
        (1..=seconds.min(now)).rev().find(|age| self.sum(now - age + 1, 1) > 0).unwrap_or(0)
    }

    /// For how many seconds of the last minute about `rate` has lasted. Far less than that is background.
    pub(crate) fn lasted(&self, now: u32, rate: f64) -> u32 {
        let mut lasted = 0;
        for age in 1..=now.min(62) {
            if self.sum(now - age + 1, 1) as f64 >= rate / 4.0 {
                lasted = age;
            } else if f64::from(age - lasted) > 3.0 + 3.0 / rate {
                break;
            }
        }
        lasted
    }

    /// The last second in which anything was counted.
    pub(crate) fn latest(&self) -> u32 {
        self.seconds.latest
    }

    pub(crate) fn rate(&self, now: u32) -> f64 {
        self.sum(now, RATE_SECONDS) as f64 / f64::from(RATE_SECONDS)
    }

    pub(crate) fn slices(&self, now: u32, window: Window) -> Slices {
        let slice = |back| self.sum(now.saturating_sub(back * window.slice_seconds), window.slice_seconds);
        (0..window.slices).map(slice).collect()
    }
}

/// A run of like events at any speed, from many a second to one an hour. It keeps their totals and the last few.
#[derive(Clone, Debug, Default)]
pub(crate) struct Streak {
    pub(crate) count: u64,
    pub(crate) bytes: u64,
    /// In seconds since the analysis started.
    pub(crate) since: f64,
    /// Times and sizes, the latest first.
    recent: VecDeque<(f64, u64)>,
}

impl Streak {
    pub(crate) const MAX_GAP_SECONDS: u32 = 4000;
    const GAPS: usize = 12;

    pub(crate) fn add(&mut self, at: Moment, bytes: u64) {
        if at.untimed {
            return;
        }
        let now = at.elapsed.as_secs_f64();
        // Events often come in bunches, so it takes several to know what a long pause is.
        let pause = if self.recent.len() > Self::GAPS { self.longest_gap().max(4.0) * 8.0 } else { f64::MAX };
        if self.count == 0 || now - self.last() > pause.min(Self::MAX_GAP_SECONDS.into()) {
            *self = Self { since: now, ..Self::default() };
        }
        self.count += 1;
        self.bytes += bytes;
        self.recent.truncate(Self::GAPS);
        self.recent.push_front((now, bytes));
    }

    pub(crate) fn last(&self) -> f64 {
        self.recent.front().map_or(0.0, |(time, _)| *time)
    }

    pub(crate) fn longest_gap(&self) -> f64 {
        self.recent
            .iter()
            .zip(self.recent.iter().skip(1))
            .map(|(later, earlier)| later.0 - earlier.0)
            .fold(0.0, f64::max)
    }

    /// Whether it has had `count` events over at least `seconds`, and the next is not overdue.
    pub(crate) fn holds(&self, at: Moment, count: u64, seconds: u32) -> bool {
        self.count >= count
            && self.last() - self.since >= f64::from(seconds)
            && at.elapsed.as_secs_f64() - self.last() <= self.longest_gap() * 2.5 + 3.0
    }

    /// Events and bytes a second. An even number of gaps is measured, since a write and its undoing come as a pair.
    pub(crate) fn rates(&self) -> (f64, f64) {
        let gaps = self.recent.len().saturating_sub(1);
        let gaps = if gaps == 1 { 1 } else { gaps & !1 };
        let seconds = self.recent.get(gaps).map_or(0.0, |(time, _)| self.last() - time).max(1.0);
        (gaps as f64 / seconds, self.recent.iter().take(gaps).map(|(_, bytes)| *bytes as f64).sum::<f64>() / seconds)
    }
}

/// The largest amount in the last minute or so.
#[derive(Clone, Debug, Default)]
pub(crate) struct Peak(Ring<8>);

impl Peak {
    pub(crate) fn add(&mut self, at: Moment, amount: u64) {
        if let Some(peak) = self.0.slot(at.second() / 10) {
            *peak = (*peak).max(amount.try_into().unwrap_or(u32::MAX));
        }
    }

    pub(crate) fn get(&self, now: u32) -> u64 {
        self.0.between((now / 10).saturating_sub(6), now / 10 + 1).max().unwrap_or(0)
    }
}

/// Fifteen minutes of a rate.
#[derive(Clone, Debug, Default)]
pub(crate) struct History {
    steps: Ring<{ HISTORY_STEPS + 1 }>,
    first: Option<u32>,
}

impl History {
    pub(crate) fn add(&mut self, at: Moment) {
        if !at.untimed {
            let step = at.second() / HISTORY_STEP_SECONDS;
            self.first.get_or_insert(step);
            self.steps.add(step, 1);
        }
    }

    /// Oldest first. The last step may be unfinished, and is then a mean over the seconds that it has had.
    pub(crate) fn rates(&self, now: u32) -> Vec<f32> {
        let Some(first) = self.first else { return Vec::new() };
        let end = now.div_ceil(HISTORY_STEP_SECONDS);
        let rate = |step: u32| {
            let seconds = (now - step * HISTORY_STEP_SECONDS).min(HISTORY_STEP_SECONDS);
            self.steps.get(step) as f32 / seconds as f32
        };
        (first.max(end.saturating_sub(HISTORY_STEPS as u32))..end).map(rate).collect()
    }
}

/// The sums over a window's slices, the latest first.
pub(crate) type Slices = Vec<u64>;

pub(crate) fn subtract(slices: &mut [u64], less: &[u64]) {
    slices.iter_mut().zip(less).for_each(|(slice, less)| *slice = slice.saturating_sub(*less));
}

/// How long a rate must last. A burst can fill only the slices that it touches, however hard it is.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Window {
    slices: u32,
    pub(crate) slice_seconds: u32,
    /// History has no times, so it must hold what this long at the rate would have left.
    pub(crate) replayed_seconds: u32,
}

impl Window {
    /// For one key at several writes a second: opens in 9 to 12 s.
    pub(crate) const FAST: Self = Self { slices: 3, slice_seconds: 4, replayed_seconds: 30 };
    /// For lists, which are few and large.
    pub(crate) const LISTS: Self = Self { slices: 3, slice_seconds: 8, replayed_seconds: 30 };
    /// For a slow loop. A slice is longer than the 10 s after which many clients try again.
    pub(crate) const SLOW: Self = Self { slices: 4, slice_seconds: 12, replayed_seconds: 48 };
    /// For many keys. It takes more than 40 s to touch every slice, which a rollout does not.
    /// In history only its size tells a flood from a rollout, so it must fill the five minutes that etcd holds.
    pub(crate) const FLOOD: Self = Self { slices: 6, slice_seconds: 10, replayed_seconds: 300 };

    pub(crate) const fn seconds(self) -> u32 {
        self.slices * self.slice_seconds
    }

    /// Every slice has half of `rate`, and most have all of it.
    pub(crate) fn is_filled(self, slices: &[u64], rate: f64) -> bool {
        let share = rate * f64::from(self.slice_seconds);
        let with = |least: f64| slices.iter().filter(|sum| **sum as f64 >= least).count();
        with(share / 2.0) == slices.len() && with(share) * 2 > slices.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: u32) -> Moment {
        Moment {
            instant: Instant::now(),
            elapsed: Duration::from_secs(second.into()),
            time: SystemTime::UNIX_EPOCH,
            untimed: false,
        }
    }

    #[test]
    fn a_meter_forgets_old_seconds_and_takes_late_ones() {
        let mut meter = Meter::default();
        meter.add(at(3), 100);
        meter.add(at(68), 5);
        meter.add(at(66), 2);
        meter.add(at(4), 1000);
        meter.add(Moment { untimed: true, ..at(68) }, 7);
        assert_eq!((meter.sum(68, 60), meter.so_far(68, 60), meter.sum(1000, 60)), (2, 7, 0));
        assert_eq!((meter.total, meter.untimed), (1114, 7));
    }

    #[test]
    fn history_covers_fifteen_minutes_and_does_not_dip_at_its_end() {
        let mut history = History::default();
        (20..2003).for_each(|second| history.add(at(second)));
        assert_eq!(history.rates(2003), [1.0; HISTORY_STEPS]);
        assert_eq!(history.rates(2030)[HISTORY_STEPS - 4..], [1.0, 0.3, 0.0, 0.0]);
    }

    #[test]
    fn no_burst_of_forty_seconds_fills_the_flood_window() {
        for (length, expected) in [(40, false), (45, true)] {
            let mut meter = Meter::default();
            let filled = (0..200).any(|second| {
                meter.add(at(second), if (70..70 + length).contains(&second) { 1000 } else { 1 });
                Window::FLOOD.is_filled(&meter.slices(second + 1, Window::FLOOD), 10.0)
            });
            assert_eq!(filled, expected, "{length} s");
        }
    }
}

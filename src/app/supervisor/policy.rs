//! What follows a worker's death.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

const MAX_DEATHS: usize = 10;
const WINDOW: Duration = Duration::from_secs(5 * 60);
/// The first bypass lasts one `WINDOW`. Each failed try doubles that, up to this.
const MAX_BYPASS: Duration = Duration::from_secs(60 * 60);

#[derive(Default)]
pub(super) struct RestartPolicy {
    deaths: VecDeque<Instant>,
    /// When the last bypass ends, and its length.
    bypass: Option<(Instant, Duration)>,
}

impl RestartPolicy {
    /// For how long the next worker must forward without analysis or rules.
    pub(super) fn died(&mut self, now: Instant) -> Duration {
        self.deaths.retain(|death| now - *death < WINDOW);
        self.deaths.push_back(now);
        let length = match self.bypass {
            Some((end, _)) if now < end => return end - now,
            // Every death fails the writes in flight, so one death soon after a bypass starts the next.
            Some((end, length)) if now < end + WINDOW => (length * 2).min(MAX_BYPASS),
            _ if self.deaths.len() >= MAX_DEATHS => WINDOW,
            _ => return Duration::ZERO,
        };
        self.bypass = Some((now + length, length));
        length
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds of bypass after deaths at these seconds.
    fn bypasses(deaths: impl IntoIterator<Item = u64>) -> Vec<u64> {
        let (mut policy, start) = (RestartPolicy::default(), Instant::now());
        deaths.into_iter().map(|at| policy.died(start + Duration::from_secs(at)).as_secs()).collect()
    }

    #[test]
    fn only_ten_deaths_within_five_minutes_start_a_bypass() {
        assert_eq!(bypasses((0..10).map(|n| n * 33)), [0, 0, 0, 0, 0, 0, 0, 0, 0, 300]);
        assert_eq!(bypasses((0..1000).map(|n| n * 34)), [0; 1000]);
    }

    #[test]
    fn each_failed_try_doubles_the_bypass_up_to_an_hour_and_a_good_one_clears_it() {
        let later = [100, 301, 902, 2103, 4504, 8105, 8105 + 3600 + 300];
        assert_eq!(bypasses([0; 10].into_iter().chain(later))[9..], [300, 200, 600, 1200, 2400, 3600, 3600, 0]);
    }
}

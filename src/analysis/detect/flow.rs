//! How much traffic a trouble makes, what that costs, and so how severe it is.

use super::context::DetectContext;
use super::words::Pace;
use crate::analysis::meter::{Meter, Streak};
use crate::analysis::traffic::Activity;
use crate::config::findings::FindingSettings;
use crate::model::{DailyCost, Severity};

const DAY: f64 = 86_400.0;
/// A meter with fewer events than this in half a minute gives no steady rate.
const STEADY: u64 = 12;

/// Events and their bytes, both measured over one window.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Flow {
    pub(crate) pace: Pace,
    pub(crate) bytes: Pace,
    /// What happens to the subject, as in "was written". Only writes and creates have a [`DailyCost`].
    pub(crate) verb: &'static str,
    /// The share of the writes that leave one more object.
    pub(crate) kept: f64,
    /// How long it has gone on, and the events and bytes of that time.
    pub(crate) age: f64,
    pub(crate) so_far: (u64, u64),
    /// The events and bytes since the last tick.
    pub(crate) latest: (u64, u64),
}

impl Flow {
    pub(super) fn of(context: &DetectContext<'_>, events: &Meter, bytes: &Meter, verb: &'static str) -> Self {
        let (now, window) = (context.at.second(), context.window(events));
        let pace = context.pace_over(events, window);
        let sums = |seconds| (events.sum(now, seconds), bytes.sum(now, seconds));
        let age = events.lasted(now, pace.amount().max(0.01));
        let (so_far, latest) = (sums(age), sums(now.saturating_sub(context.last_run)));
        Self { pace, bytes: context.pace_over(bytes, window), verb, kept: 0.0, age: age.into(), so_far, latest }
    }

    pub(super) fn of_writes(context: &DetectContext<'_>, activity: &Activity) -> Self {
        Self::of(context, &activity.writes, &activity.bytes, "written")
    }

    /// Takes its figures from `streak` if `events`, which it was made from, are too few for the meter.
    /// An event of the streak stands for `each` of them.
    pub(super) fn or_slow(self, context: &DetectContext<'_>, events: &Meter, streak: &Streak, each: u32) -> Self {
        if context.replayed || streak.count < 2 || context.count(events, 30) >= STEADY {
            return self;
        }
        let (pace, bytes) = streak.rates();
        let (age, so_far) =
            (context.at.elapsed.as_secs_f64() - streak.since, (streak.count * u64::from(each), streak.bytes));
        Self { pace: Pace::PerSecond(pace * f64::from(each)), bytes: Pace::PerSecond(bytes), age, so_far, ..self }
    }

    pub(super) fn plus(self, other: Self) -> Self {
        let add = |a: (u64, u64), b: (u64, u64)| (a.0 + b.0, a.1 + b.1);
        Self {
            pace: self.pace.plus(other.pace),
            bytes: self.bytes.plus(other.bytes),
            age: self.age.max(other.age),
            so_far: add(self.so_far, other.so_far),
            latest: add(self.latest, other.latest),
            ..self
        }
    }

    pub(crate) fn cost(&self) -> Option<DailyCost> {
        let (Pace::PerSecond(writes), Pace::PerSecond(bytes)) = (self.pace, self.bytes) else { return None };
        let a_day = |rate: f64| (rate * DAY).round() as u64;
        matches!(self.verb, "written" | "created").then(|| DailyCost {
            writes_per_day: a_day(writes),
            history_bytes_per_day: a_day(bytes * (1.0 - self.kept)),
            objects_per_day: a_day(writes * self.kept),
        })
    }
}

/// A finding keeps the severity that it `had` down to half of that level's cost, so that it does not flap.
pub(super) fn severity(cost: DailyCost, had: Severity, settings: &FindingSettings) -> Severity {
    let times = (cost.writes_per_day as f64 / settings.warning_writes_per_day)
        .max(cost.history_bytes_per_day as f64 / settings.warning_history_bytes_per_day.0 as f64)
        .max(cost.objects_per_day as f64 / settings.warning_objects_per_day);
    let level = |times: f64| match times {
        ..1.0 => Severity::Info,
        ..100.0 => Severity::Warning,
        _ => Severity::Critical,
    };
    level(times).max(level(times * 2.0).min(had))
}

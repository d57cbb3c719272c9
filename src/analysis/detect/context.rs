//! What the detectors look at, and the questions that they share.

use hashbrown::{HashMap, HashSet};

use super::blame::{named, users};
use super::words::Pace;
use crate::analysis::meter::{Meter, Moment, Window};
use crate::analysis::ranges::Ranges;
use crate::analysis::space::Space;
use crate::analysis::table::Id;
use crate::analysis::tracker::FindingTracker;
use crate::analysis::traffic::{Group, Key, Names, Traffic};
use crate::audit::apiserver::{Action, Callers};
use crate::config::Config;
use crate::config::findings::FindingSettings;
use crate::model::{Change, RATE_SECONDS};

pub(crate) struct DetectContext<'a> {
    pub(crate) at: Moment,
    /// Judge the replayed writes, by their number, and not the live ones, by their rate.
    pub(crate) replayed: bool,
    pub(crate) traffic: &'a Traffic,
    pub(crate) ranges: &'a Ranges,
    pub(crate) space: &'a Space,
    pub(crate) config: &'a Config,
    pub(crate) callers: &'a Callers,
    pub(crate) tracker: &'a FindingTracker,
    /// The kind being detected. [`super::run`] sets this and the fields below.
    pub(crate) kind: &'static str,
    /// `range_churn` explains the allocators' writes.
    pub(crate) churning: bool,
    pub(crate) loops: Loops<'a>,
}

/// The keys that are written too often, each with one explanation.
#[derive(Default)]
pub(crate) struct Loops<'a> {
    pub(super) keys: Vec<(&'a Key, Loop)>,
    /// Keys that lose most of their swaps.
    pub(super) contended: Vec<&'a Key>,
    /// The keys in either list.
    pub(super) explained: HashSet<Id>,
    /// Resources in which too many keys have the same trouble to report each, and whether one of those keys is hot.
    pub(super) crowds: HashMap<Id, bool>,
}

#[derive(Clone)]
pub(super) struct Loop {
    pub(super) pattern: Pattern,
    pub(super) fields: Vec<String>,
    /// How far back the evidence goes.
    pub(super) seconds: u32,
    pub(super) hot: bool,
}

/// Each is named as its kind of finding is.
#[derive(Clone, Copy, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(super) enum Pattern {
    OrderOnly,
    TimestampOnly,
    Fight,
    /// None of the others.
    HotKey,
}

impl<'a> DetectContext<'a> {
    pub(super) fn settings(&self) -> &FindingSettings {
        &self.config.findings
    }

    pub(super) fn count(&self, meter: &Meter, seconds: u32) -> u64 {
        if self.replayed { meter.untimed } else { meter.sum(self.at.second(), seconds) }
    }

    /// The seconds to measure a rate over. A slow loop needs longer, and a new one has not had all of that time.
    pub(super) fn window(&self, meter: &Meter) -> u32 {
        let age = meter.age(self.at.second(), 3 * RATE_SECONDS);
        let slow = meter.sum(self.at.second(), RATE_SECONDS) < 20 && age > 2 * RATE_SECONDS;
        if slow { 3 * RATE_SECONDS } else { age.clamp(1, RATE_SECONDS) }
    }

    pub(super) fn pace(&self, meter: &Meter) -> Pace {
        self.pace_over(meter, self.window(meter))
    }

    pub(super) fn pace_over(&self, meter: &Meter, seconds: u32) -> Pace {
        if self.replayed {
            return Pace::Replayed(meter.untimed);
        }
        Pace::PerSecond(meter.sum(self.at.second(), seconds) as f64 / f64::from(seconds))
    }

    pub(super) fn slices(&self, meter: &Meter, window: Window) -> Vec<u64> {
        if self.replayed { vec![meter.untimed] } else { meter.slices(self.at.second(), window) }
    }

    /// Whether `rate` has lasted through the window. What is `open` already needs only half of it, lately.
    pub(super) fn lasts(&self, slices: &[u64], window: Window, rate: f64, open: bool) -> bool {
        let latest = RATE_SECONDS.div_ceil(window.slice_seconds);
        let sum = slices.iter().take(latest as usize).sum::<u64>() as f64;
        if self.replayed {
            sum >= rate * f64::from(window.replayed_seconds)
        } else if open {
            sum >= rate / 2.0 * f64::from(latest * window.slice_seconds)
        } else {
            window.is_filled(slices, rate)
        }
    }

    pub(super) fn meter_lasts(&self, meter: &Meter, window: Window, rate: f64, open: bool) -> bool {
        self.count(meter, window.seconds()) > 0 && self.lasts(&self.slices(meter, window), window, rate, open)
    }

    /// Whether a finding of the kind being detected is open for this subject.
    pub(super) fn is_open(&self, names: &Names, key: Option<&str>) -> bool {
        !self.replayed
            && self
                .tracker
                .open()
                .any(|open| open.finding.is(self.kind, &names.resource, names.namespace.as_deref(), key))
    }

    /// Whether a write to the key in `second` was within the last `seconds`, or in the history being judged.
    pub(super) fn is_recent(&self, key: &Key, second: u32, seconds: u32) -> bool {
        let Meter { total, untimed, .. } = key.activity.writes;
        if self.replayed { untimed > 0 } else { second + seconds > self.at.second() && total > untimed }
    }

    /// The resource's part in each namespace.
    pub(super) fn scopes(&self, resource: &'a Names) -> impl Iterator<Item = &'a Group> {
        self.traffic.scopes.values().filter(|scope| scope.names.resource_id == resource.resource_id)
    }

    /// The namespace that has four fifths of a resource's `amount`, or else the whole resource.
    pub(super) fn main_scope(&self, whole: &'a Group, amount: impl Fn(&Group) -> f64) -> &'a Group {
        self.scopes(&whole.names).find(|scope| amount(scope) >= amount(whole) * 0.8).unwrap_or(whole)
    }

    /// The key's changes in the last `seconds`.
    pub(super) fn changes<'k>(&self, key: &'k Key, seconds: u32) -> impl Iterator<Item = &'k Change> + Clone + use<'k> {
        let (replayed, since) = (self.replayed, self.at.second().saturating_sub(seconds));
        let wanted = move |second: u32, change: &Change| if replayed { change.time.is_none() } else { second >= since };
        key.changes.recent.iter().filter(move |(second, change)| wanted(*second, change)).map(|(_, change)| &**change)
    }

    /// Who the apiserver's audit log shows doing this lately, which says nothing about replayed history.
    pub(super) fn users(&self, action: Action, names: &Names) -> Vec<String> {
        if self.replayed { Vec::new() } else { users(self.callers, action, names, self.at.time) }
    }

    pub(super) fn writers<'k>(&self, changes: impl Iterator<Item = &'k Change>, names: &Names) -> Vec<String> {
        named(changes.map(|change| change.writer.as_deref()), self.users(Action::Write, names))
    }
}

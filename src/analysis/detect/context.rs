//! What the detectors look at, and the questions that they share.

use hashbrown::{HashMap, HashSet};

use super::blame::named;
use super::open::StillOpen;
use super::words::Pace;
use crate::analysis::meter::{Meter, Moment, Streak, Window};
use crate::analysis::ranges::Ranges;
use crate::analysis::space::Space;
use crate::analysis::table::Id;
use crate::analysis::traffic::{Deed, Deeds, Group, Key, Names, ResourceTraffic, Traffic, field_bits};
use crate::audit::apiserver::{Action, Callers};
use crate::config::Config;
use crate::config::findings::FindingSettings;
use crate::kube::key::Resource;
use crate::kube::policy::Role;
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
    pub(crate) open: Vec<StillOpen<'a>>,
    /// The second in which the detectors last ran.
    pub(crate) last_run: u32,
    /// The kind being detected. [`super::run`] sets this and the fields below.
    pub(crate) kind: &'static str,
    /// `range_churn` explains the allocators' writes.
    pub(crate) churning: bool,
    pub(crate) loops: Loops<'a>,
}

/// The keys that are written too often, each with one explanation.
#[derive(Default)]
pub(crate) struct Loops<'a> {
    /// A key by itself, or several of one resource with the same waste.
    pub(super) groups: Vec<Vec<Loop<'a>>>,
    /// Keys that lose most of their swaps.
    pub(super) contended: Vec<&'a Key>,
    /// The keys in either list.
    pub(super) explained: HashSet<Id>,
    /// Resources in which too many keys have the same trouble to report each, and whether one of those keys is hot.
    pub(super) crowds: HashMap<Id, bool>,
}

#[derive(Clone)]
pub(super) struct Loop<'a> {
    pub(super) key: &'a Key,
    pub(super) pattern: Pattern,
    pub(super) fields: Vec<String>,
    /// How far back the evidence goes.
    pub(super) seconds: u32,
    pub(super) hot: bool,
    /// The wasted writes, if they are too slow for their rate to be evidence.
    pub(super) streak: Option<&'a Streak>,
    /// If not, it only adds to the finding of another key with the same waste.
    pub(super) is_proven: bool,
}

/// Each is named as its kind of finding is.
#[derive(Clone, Copy, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(super) enum Pattern {
    OrderOnly,
    TimestampOnly,
    IdenticalWrites,
    Fight,
    Recreated,
    /// None of the others.
    HotKey,
}

impl Loop<'_> {
    /// Scripts and silences know a hot key that is rewritten unchanged as `hot_key`.
    pub(super) fn kind(&self) -> &'static str {
        if self.hot && self.pattern == Pattern::IdenticalWrites { Pattern::HotKey } else { self.pattern }.into()
    }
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
            && self.open.iter().any(|open| open.finding.is(self.kind, &names.resource, names.namespace.as_deref(), key))
    }

    /// Whether any finding of the kind being detected is open.
    pub(super) fn is_kind_open(&self) -> bool {
        self.open.iter().any(|open| open.finding.kind == self.kind)
    }

    /// For how many seconds a finding of the kind being detected has been open for this group.
    pub(super) fn open_for(&self, names: &Names) -> i64 {
        let open =
            self.open.iter().find(|open| open.finding.is(self.kind, &names.resource, names.namespace.as_deref(), None));
        let since = open.and_then(|open| open.finding.since).zip(jiff::Timestamp::try_from(self.at.time).ok());
        since.map_or(0, |(since, now)| now.as_second() - since.as_second())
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

    /// The calls of the last `seconds` that were joined to the apiserver's log, which says nothing of replayed history.
    pub(super) fn deeds<'k>(
        &self,
        deeds: &'k Deeds,
        action: Action,
        seconds: u32,
    ) -> impl Iterator<Item = &'k Deed> + use<'k> {
        let since = if self.replayed { u32::MAX } else { self.at.second().saturating_sub(seconds) };
        let is_asked = move |deed: &Deed| deed.action == action || (action == Action::Write && deed.action.is_write());
        deeds.0.iter().filter(move |deed| deed.second >= since && is_asked(deed))
    }

    /// Who did this to the objects of a resource, or of its part in one namespace, in the last minute.
    pub(super) fn users<'k>(&self, action: Action, group: &'k Group) -> impl Iterator<Item = &'k Deed> + use<'k> {
        self.deeds(&group.deeds, action, 60)
    }

    /// Who wrote these keys in the last `seconds`; if `fields` are given, only those who changed one of them.
    pub(super) fn writers(&self, keys: &[&Key], seconds: u32, fields: &[String]) -> Vec<String> {
        let changes = keys.iter().flat_map(|key| self.changes(key, seconds));
        let changes =
            changes.filter(|change| fields.is_empty() || change.fields.iter().any(|it| fields.contains(&it.path)));
        let wanted: Vec<_> = fields.iter().map(|field| field_bits([field.as_str()])).collect();
        let deeds = keys.iter().flat_map(|key| self.deeds(&key.deeds, Action::Write, seconds));
        let deeds = deeds.filter(|deed| fields.is_empty() || wanted.iter().any(|bits| deed.fields & bits == *bits));
        named(changes.map(|change| change.writer.as_deref()), deeds)
    }

    /// Whether the resource's objects show this writer as a field manager. A user's name can look just like one.
    pub(super) fn is_manager(&self, resource: &str, writer: &str) -> bool {
        let keys = self.traffic.keys.values().filter(|key| key.names.resource == resource);
        let changers = keys.flat_map(|key| &key.changes.recent).map(|(_, change)| change.writer.as_deref());
        let whole = self.traffic.resources.values().filter(|it| it.group.names.resource == resource);
        let creators = whole.flat_map(|it| &it.origins).map(|origin| origin.creator.as_deref());
        creators.chain(changers).any(|manager| manager == Some(writer))
    }

    /// Whether the resource's objects are lately each written once, as by a migration, and not again and again.
    pub(super) fn is_single_pass(&self, resource: &ResourceTraffic) -> bool {
        let (activity, count) = (&resource.group.activity, |meter| self.count(meter, RATE_SECONDS));
        let loops = self.loops.explained.iter().filter_map(|id| self.traffic.keys.get(*id));
        let loops = loops.filter(|key| key.names.resource_id == resource.group.names.resource_id);
        let explained: u64 = loops.map(|key| count(&key.activity.attempts)).sum();
        let updates =
            count(&activity.attempts).saturating_sub(explained + count(&activity.creates) + count(&activity.deletes));
        resource.group.names.role != Role::Heartbeat && count(&resource.repeats).saturating_sub(explained) * 4 < updates
    }

    /// The row of an object's owner, which is given as `Kind/name`.
    pub(super) fn owner_row(&self, names: &Names, owner: &str) -> Option<&'a Key> {
        let (kind, name) = owner.split_once('/')?;
        self.traffic.keys.values().find(|key| {
            key.names.name.as_deref() == Some(name)
                && (key.names.namespace.is_none() || key.names.namespace == names.namespace)
                && is_of_kind(&key.names.resource, kind)
        })
    }
}

/// `policies.example.io` holds the kind `Policy`.
pub(super) fn is_of_kind(resource: &str, kind: &str) -> bool {
    let (plural, kind) = (Resource::named(resource).plural, kind.to_ascii_lowercase());
    plural
        .strip_prefix(kind.trim_end_matches('y'))
        .is_some_and(|ending| matches!(ending, "" | "s" | "es" | "ies" | "ys"))
}

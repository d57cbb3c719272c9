//! Decides what levee's own watch must bring: nothing while all commits are this proxy's own, and otherwise the keys
//! that no client's watch covers.

use std::collections::VecDeque;
use std::time::Duration;

use super::ledger::Ledger;
use crate::analysis::meter::Moment;
use crate::model::{KeyRange, KeySet, Source};

/// A hole this old is another writer's commit, not a slow reply.
const HOLE_IS_FOREIGN: Duration = Duration::from_millis(500);
/// Events that are on their way arrive within this. A watch starts this far back, and repeats are dropped.
const SETTLE: Duration = Duration::from_secs(2);
/// The watch goes on for this long after another writer's commit. Each apiserver renews a key every 10 s.
const KEEP_WATCHING: Duration = Duration::from_secs(15);
/// After a client's watch has left a hole, none is relied on for this long.
const DISTRUST: Duration = Duration::from_secs(20);
/// How long keys that were too heavy are left out.
const REST: Duration = Duration::from_secs(60);
/// Each change of plan repeats [`SETTLE`] of events, so the watch gives keys up to clients' watches no more often.
const NARROW_AFTER: Duration = Duration::from_secs(10);
const OVERLOAD: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct WatchPlan {
    pub(crate) keys: KeySet,
    pub(crate) from_revision: i64,
}

/// A client's watch that is bringing every event in its range.
pub(crate) struct ClientWatch {
    pub(crate) range: KeyRange,
    pub(crate) since: i64,
}

/// How things stood at one time.
#[derive(Clone, Copy)]
struct Sample {
    elapsed: Duration,
    highest: i64,
    frontier: i64,
    polled: i64,
}

/// Times are since the analysis started.
#[derive(Default)]
pub(super) struct Planner {
    /// `levee watch` has no other source.
    always_on: bool,
    /// The keys that etcd lets levee watch. Empty while levee has no connection of its own.
    scope: KeySet,
    /// The scope, less the ranges that are resting.
    pub(super) watchable: KeySet,
    pub(super) resting: Vec<(KeyRange, Duration)>,
    pub(super) client_watches: Vec<ClientWatch>,
    tapped: KeySet,
    /// The part of `tapped` whose watchers began early enough to stand in for levee's own watch.
    covered: KeySet,
    /// How many watchers those are, unless the watchers have changed since.
    covering: Option<usize>,
    pub(super) plan: WatchPlan,
    on_since: Option<Duration>,
    /// The latest first.
    samples: VecDeque<Sample>,
    polled: i64,
    last_event: (Duration, i64),
    last_other_writer: Option<Duration>,
    distrust_until: Duration,
    overloaded_until: Duration,
    skipped_in_overload: bool,
    /// Until then a hole is more likely a slow reply, and a watch would only add to the backlog.
    behind_until: Duration,
    last_change: Duration,
}

impl Planner {
    pub(super) fn new(role: Source) -> Self {
        Self { always_on: role == Source::Watch, ..Self::default() }
    }

    pub(super) fn polled(&mut self, scope: KeySet, revision: i64) {
        (self.scope, self.polled) = (scope, revision);
        self.find_watchable();
    }

    pub(super) fn disconnected(&mut self) {
        (self.scope, self.watchable, self.plan, self.on_since) = Default::default();
    }

    pub(super) fn saw_event(&mut self, at: Moment, revision: i64) {
        self.last_event = (at.elapsed, revision);
    }

    pub(super) fn saw_other_writer(&mut self, at: Moment) {
        self.last_other_writer = Some(at.elapsed);
    }

    pub(super) fn overloaded(&mut self, at: Moment) {
        self.overloaded_until = at.elapsed + OVERLOAD;
    }

    pub(super) fn behind(&mut self, at: Moment) {
        self.behind_until = at.elapsed + SETTLE;
    }

    pub(super) fn too_heavy(&mut self, at: Moment, range: KeyRange, has_unmatched: bool) -> bool {
        // With no other writer lately, the watch is only repeating this proxy's own writes, and can simply stop.
        if self.scope.is_all() && !has_unmatched && self.last_other_writer.is_none_or(|last| at.elapsed > last + SETTLE)
        {
            self.last_other_writer = None;
            return false;
        }
        self.resting.push((range, at.elapsed + REST));
        self.find_watchable();
        true
    }

    fn find_watchable(&mut self) {
        self.watchable = self.scope.without(&self.resting.iter().map(|(range, _)| range.clone()).collect());
    }

    pub(super) fn set_client_watches(&mut self, watches: Vec<ClientWatch>) {
        self.tapped = watches.iter().map(|watch| watch.range.clone()).collect();
        (self.client_watches, self.covering) = (watches, None);
    }

    pub(super) fn is_tapped(&self, key: &[u8]) -> bool {
        self.tapped.contains(key)
    }

    pub(super) fn sees(&self, key: &[u8]) -> bool {
        self.watchable.contains(key) || self.is_tapped(key)
    }

    pub(super) fn relies_on_own_watch(&self, key: &[u8]) -> bool {
        self.watchable.contains(key) && !self.covered.contains(key)
    }

    /// `has_unmatched`: some event may yet turn out to be another writer's.
    pub(super) fn update(&mut self, at: Moment, ledger: &mut Ledger, has_unmatched: bool) {
        let now = at.elapsed;
        let Some(frontier) = ledger.frontier.filter(|_| !self.scope.ranges().is_empty()) else { return };
        self.samples.push_front(Sample { elapsed: now, highest: ledger.highest, frontier, polled: self.polled });
        let older_than = |age| self.samples.iter().position(|sample| sample.elapsed + age <= now);
        let (recent, old) = (older_than(HOLE_IS_FOREIGN), older_than(SETTLE));
        self.samples.truncate(old.map_or(usize::MAX, |old| old + 1));
        let has_hole = |index: Option<usize>| index.is_some_and(|index| frontier < self.samples[index].highest);
        let has_old_hole = has_hole(old);
        let has_hole = has_hole(recent) && (self.on_since.is_some() || now >= self.behind_until);
        let Some(&settled) = self.samples.back() else { return };

        // Where some keys cannot be watched, holes are to be expected, and only time shows that nothing is still due.
        let complete = self.watchable.is_all();
        let is_catching_up = now < self.last_event.0 + SETTLE && self.last_event.1 < settled.polled;
        let has_been_on = self.on_since.is_some_and(|since| now >= since + SETTLE);
        if now < self.overloaded_until {
            self.skipped_in_overload |= ledger.skip_to(ledger.highest) > 0;
        } else if std::mem::take(&mut self.skipped_in_overload) {
            // The queue has counted those that it shed, and levee cannot tell them from other writers'.
            ledger.lost.get_or_insert(0);
        } else if !complete && has_been_on && !is_catching_up {
            ledger.skip_to(settled.polled);
        } else if complete && has_been_on && has_old_hole && !is_catching_up {
            self.distrust_until = now + DISTRUST;
        }
        // Rested keys come back from the present: their gap is recorded already.
        if self.resting.extract_if(.., |(_, until)| now >= *until).count() > 0 {
            self.find_watchable();
        }

        let from_revision = settled.frontier.max(ledger.earliest());
        let trusted = self
            .client_watches
            .iter()
            .filter(|watch| watch.since <= settled.frontier + 1 && now >= self.distrust_until);
        let count = trusted.clone().count();
        if self.covering.replace(count) != Some(count) {
            self.covered = trusted.map(|watch| watch.range.clone()).collect();
        }
        let others_write = self.last_other_writer.is_some_and(|last| now < last + KEEP_WATCHING)
            || has_unmatched && self.on_since.is_some();
        // In an overload its events would only be shed, or make this proxy's own shed writes look like another's.
        let on = self.always_on || (!complete || others_write || has_hole) && now >= self.overloaded_until;
        self.on_since = on.then(|| self.on_since.unwrap_or(now));
        let keys = match on {
            false => KeySet::default(),
            true if now < self.last_change + NARROW_AFTER => {
                self.watchable.without(&self.covered.without(&self.plan.keys))
            }
            true => self.watchable.without(&self.covered),
        };
        if keys != self.plan.keys {
            (self.plan, self.last_change) = (WatchPlan { keys, from_revision }, now);
        }
    }
}

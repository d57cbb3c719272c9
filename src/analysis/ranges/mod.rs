//! What is allocated in each range of Service IPs, node ports and UIDs.
//!
//! Writes that levee saw come through [`Ranges::on_write`], and what its own reads find through [`Feed`].
//! Whichever brings a revision first accounts for it.

mod addresses;
mod allocator;
mod capped;
mod chain;
mod churn;
mod feed;
mod journal;
mod objects;
mod pool;
mod replay;
mod services;
mod set;
#[cfg(test)]
mod tests;
mod tracked;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

pub(super) use self::allocator::Allocator;
use self::chain::Follows;
pub(super) use self::churn::WINDOW as CHURN_WINDOW;
pub(crate) use self::feed::{BitmapPosition, Collection, CollectionList, Feed};
pub(crate) use self::objects::StoredObject;
pub(super) use self::pool::{MAX_SUSPECTS, Pool};
use self::replay::ReplayedBitmaps;
pub(super) use self::set::RangeSet;
use self::tracked::Tracked;
use super::meter::Moment;
use crate::kube::key::KeyParts;
use crate::model::{Outcome, RangeView, Record, Write};

/// Where bitmaps are stored below a prefix: by Kubernetes, by OpenShift, and by OpenShift as custom resources.
pub(crate) const BITMAP_PATHS: [&str; 3] =
    ["ranges/", "rangeallocations/", "security.internal.openshift.io/rangeallocations/"];
/// How long a write waits for the revision before it while levee's own reads work, and while they do not.
const WAIT_WHILE_POLLED: Duration = Duration::from_secs(20);
const WAIT_WITHOUT_POLLS: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(crate) struct Ranges {
    /// By etcd prefix, and so no more than are configured.
    sets: BTreeMap<String, RangeSet>,
    last_poll: Option<Instant>,
    /// Every revision from the first to the second has come by, in order.
    unbroken: (i64, i64),
    replayed: ReplayedBitmaps,
    records: Vec<Record>,
}

impl Ranges {
    pub(crate) fn feed<'a>(&'a mut self, prefix: &'a str, moment: Moment) -> Feed<'a> {
        Feed { set: self.sets.entry(prefix.to_owned()).or_default(), prefix, moment }
    }

    pub(super) fn sets(&self) -> impl Iterator<Item = &RangeSet> {
        self.sets.values()
    }

    /// The highest revision that anything here is known at.
    pub(crate) fn revision(&self) -> i64 {
        let bitmaps = self.sets().flat_map(|set| set.allocators.values()).map(|allocator| allocator.chain.through);
        bitmaps.chain(self.sets().map(|set| set.addresses.through.max(set.services.through))).max().unwrap_or(0)
    }

    /// A poll of these prefixes was answered. Any others are no longer configured.
    pub(crate) fn polled(&mut self, prefixes: &[String], moment: Moment) {
        self.last_poll = Some(moment.instant);
        self.sets.retain(|prefix, _| prefixes.contains(prefix));
    }

    /// etcd holds another history now.
    pub(crate) fn restored(&mut self, moment: Moment) {
        self.flush(moment.instant);
        self.records = self.take_records().collect();
        if std::mem::take(&mut self.sets).values().any(|set| !set.allocators.is_empty()) {
            self.records.push(Record::gap(
                moment.time,
                0,
                "etcd was restored or replaced, so the ranges were read again",
            ));
        }
    }

    /// Takes every write. True if its audit record is made here, now or once the revision before it is known.
    pub(super) fn on_write(&mut self, moment: Moment, write: &Write, parts: &KeyParts<'_>) -> bool {
        let Some(revision) = write.revision.filter(|_| write.outcome == Outcome::Committed) else { return false };
        let (first, last) = self.unbroken;
        if !write.range_end.is_empty() {
            self.unbroken = (revision + 1, revision);
            return false;
        }
        self.unbroken = (if revision == last || revision == last + 1 { first } else { revision }, revision);

        let unbroken_since = self.unbroken.0 - 1;
        let Some(tracked) = Tracked::of(write, parts) else { return false };

        let set = self.feed(parts.prefix, moment).set;
        match tracked {
            Tracked::Bitmap => {
                let follows = write.previous_revision.map_or(Follows::Quiet(unbroken_since), Follows::Revision);
                set.on_bitmap(write, parts.resource, follows, moment)
            }
            Tracked::Address(ip) => {
                set.audit_address(ip, write, moment, false);
                true
            }
            Tracked::Service => {
                set.services.passed_by(revision);
                false
            }
        }
    }

    /// As [`Self::on_write`], for history, which has no times.
    pub(super) fn on_replayed(&mut self, write: &Write, parts: &KeyParts<'_>) -> bool {
        self.replayed.take(write, parts).map(|record| self.records.push(Record::write(None, record))).is_some()
    }

    pub(super) fn tick(&mut self, now: Instant) {
        let polled = self.last_poll.is_some_and(|at| now.saturating_duration_since(at) < WAIT_WHILE_POLLED);
        let timeout = if polled { WAIT_WHILE_POLLED } else { WAIT_WITHOUT_POLLS };
        self.sets.values_mut().for_each(|set| set.tick(now, timeout));
    }

    /// Makes the records of all writes that are still waiting.
    pub(super) fn flush(&mut self, now: Instant) {
        self.sets.values_mut().for_each(|set| set.flush(now));
    }

    pub(super) fn take_records(&mut self) -> impl Iterator<Item = Record> {
        self.records.drain(..).chain(self.sets.values_mut().flat_map(|set| set.journal.records.drain(..)))
    }

    pub(super) fn views(&self, grace: Duration, now: Instant) -> Vec<RangeView> {
        let mut views: Vec<RangeView> = Vec::new();
        for mut view in self.sets().flat_map(|set| set.views(grace, now)) {
            // Name and range identify a series, also where several clusters share one etcd.
            if views.iter().any(|other| (&other.name, &other.range) == (&view.name, &view.range)) {
                view.name = view.key.clone();
            }
            views.push(view);
        }
        views
    }
}

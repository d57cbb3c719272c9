//! What is allocated in each range of Service IPs, node ports and UIDs.
//!
//! They are read from etcd at the start and after each gap, and otherwise follow the stream of commits.

mod addresses;
mod allocator;
mod capped;
mod chain;
mod churn;
mod fill_rate;
mod journal;
mod load;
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
pub(crate) use self::load::LoadedRanges;
pub(crate) use self::objects::StoredObject;
pub(super) use self::pool::{MAX_SUSPECTS, Pool};
use self::replay::ReplayedBitmaps;
pub(super) use self::set::RangeSet;
use self::tracked::Tracked;
pub(crate) use self::tracked::{BITMAP_PATHS, paths};
use super::meter::Moment;
use crate::kube::key::KeyParts;
use crate::model::{Operation, RangeView, Record, Write};

/// How long a write waits for the revision before it while a read of etcd is under way, and otherwise.
const WAIT_FOR_LOAD: Duration = Duration::from_secs(20);
const WAIT_ALONE: Duration = Duration::from_secs(3);
/// Of the commits that come during a read. Past this, it begins again.
const MAX_PENDING_BYTES: usize = 4 << 20;

#[derive(Default)]
pub(crate) struct Ranges {
    /// By etcd prefix, and so no more than are configured.
    sets: BTreeMap<String, RangeSet>,
    /// False until they have been read, and again after a gap.
    is_loaded: bool,
    /// The revision to read them at, once it is known.
    load_at: Option<i64>,
    /// The commits that have come meanwhile, to apply again on top of what is read.
    pending: Vec<(String, Tracked, Write)>,
    pending_bytes: usize,
    /// Every revision from the first to the second has come by, in order.
    unbroken: (i64, i64),
    replayed: ReplayedBitmaps,
    records: Vec<Record>,
}

impl Ranges {
    pub(super) fn follows(key: &KeyParts<'_>) -> bool {
        Tracked::of(key).is_some()
    }

    pub(super) fn sets(&self) -> impl Iterator<Item = &RangeSet> {
        self.sets.values()
    }

    pub(super) fn wanted_load(&self) -> Option<i64> {
        self.load_at
    }

    /// Commits were missed. Without a revision to read at, the stream's own will do.
    pub(super) fn reload(&mut self, at: Option<i64>) {
        (self.is_loaded, self.load_at, self.pending, self.pending_bytes) = (false, at, Vec::new(), 0);
        self.sets.values_mut().for_each(|set| set.services.followed = false);
    }

    /// Takes the read that was wanted at revision `asked`, unless another is wanted by now.
    pub(super) fn loaded(&mut self, asked: i64, all: Vec<LoadedRanges>, moment: Moment) {
        if self.load_at.take_if(|at| *at == asked).is_none() {
            return;
        }
        all.into_iter().for_each(|loaded| self.sets.entry(loaded.prefix.clone()).or_default().load(loaded, moment));
        for (prefix, tracked, commit) in std::mem::take(&mut self.pending) {
            self.sets.entry(prefix).or_default().apply(tracked, &commit);
        }
        self.sets.values_mut().for_each(|set| set.addresses.recount());
        (self.is_loaded, self.pending_bytes) = (true, 0);
    }

    /// The stream has brought every commit up to `through` of the keys that it `sees`.
    pub(super) fn progress(&mut self, through: i64, sees: impl Fn(&[u8]) -> bool) {
        if self.is_loaded {
            return self.sets.iter_mut().for_each(|(prefix, set)| set.progress(prefix, through, &sees));
        }
        // From before the commits that wait, so that those can be explained.
        let before_pending = self.pending.iter().filter_map(|(.., commit)| Some(commit.revision? - 1));
        self.load_at.get_or_insert_with(|| before_pending.fold(through, i64::min));
    }

    /// etcd holds another history now.
    pub(crate) fn restored(&mut self, moment: Moment) {
        self.flush(moment.instant);
        self.reload(None);
        self.records = self.take_records().collect();
        if std::mem::take(&mut self.sets).values().any(|set| !set.allocators.is_empty()) {
            self.records.push(Record::gap(
                moment.time,
                0,
                "etcd was restored or replaced, so the ranges were read again",
            ));
        }
    }

    /// True if the commit's audit record is made here, now or once the revision before it is known. `is_followed`
    /// says that the stream has every commit to its key.
    pub(super) fn on_commit(
        &mut self,
        moment: Moment,
        commit: &Write,
        parts: &KeyParts<'_>,
        is_followed: bool,
    ) -> bool {
        let Some(revision) = commit.revision else { return false };
        let (first, last) = self.unbroken;
        if !commit.range_end.is_empty() {
            self.unbroken = (revision + 1, revision);
            return false;
        }
        self.unbroken = (if revision == last || revision == last + 1 { first } else { revision }, revision);
        let Some(tracked) = Tracked::of(parts) else { return false };
        if commit.value.is_none() && commit.operation != Operation::Delete || self.pending_bytes > MAX_PENDING_BYTES {
            self.reload(None);
        } else if !self.is_loaded {
            // A bitmap's value waits in its chain.
            let value = commit.value.clone().filter(|_| !matches!(tracked, Tracked::Bitmap));
            let kept = Write::committed(commit.key.to_vec().into(), commit.operation, value, revision);
            self.pending_bytes += kept.memory();
            self.pending.push((parts.prefix.into(), tracked, kept));
        }
        let set = self.sets.entry(parts.prefix.into()).or_default();
        match tracked {
            Tracked::Bitmap => {
                let quiet_since = if is_followed && self.is_loaded { 0 } else { self.unbroken.0 - 1 };
                let follows = commit.previous_revision.map_or(Follows::Quiet(quiet_since), Follows::Revision);
                set.on_bitmap(commit, parts.resource, follows, moment)
            }
            Tracked::Address(ip) => set.on_address(ip, commit, moment),
            _ => {
                set.apply(tracked, commit);
                false
            }
        }
    }

    /// As [`Self::on_commit`], for history, which has no times.
    pub(super) fn on_replayed(&mut self, write: &Write, parts: &KeyParts<'_>) -> bool {
        self.replayed.take(write, parts).map(|record| self.records.push(Record::write(None, record))).is_some()
    }

    pub(super) fn tick(&mut self, now: Instant) {
        let timeout = if self.load_at.is_some() { WAIT_FOR_LOAD } else { WAIT_ALONE };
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

//! How the part of etcd's database that is in use changes, and whether anything compacts it.

use std::collections::VecDeque;

use super::meter::{Meter, Moment};
use crate::model::{EtcdStatus, SpaceSurvey, SpaceView};

/// A database that shrinks by this much in ten seconds has been compacted.
const COMPACTION_BYTES: u64 = 1 << 20;
/// kube-apiserver compacts every five minutes, up to the revision of the time before.
const HISTORY_SECONDS: u32 = 600;
const MARK_SECONDS: u32 = 10;
/// Half an hour.
const MAX_MARKS: usize = 180;

#[derive(Debug, Default)]
pub(crate) struct Space {
    /// Its sizes are zero while etcd does not give them.
    pub(crate) etcd: EtcdStatus,
    pub(crate) grown: Meter,
    pub(crate) shrunk: Meter,
    /// The second of the last compaction that levee saw, and the time from the one before.
    compacted: Option<u32>,
    interval: u32,
    /// The last of `etcd.compacted()` that was known.
    compacted_revision: Option<i64>,
    /// The second since which levee has had etcd's figures without a break, and etcd has taken writes.
    watched_since: u32,
    /// The oldest first.
    marks: VecDeque<GrowthMark>,
    /// The largest that the file has been under the present alarm.
    pub(crate) bytes_at_alarm: u64,
}

#[derive(Clone, Copy, Debug)]
struct GrowthMark {
    second: u32,
    revision: i64,
    grown: u64,
}

impl Space {
    pub(crate) fn sample(&mut self, at: Moment, etcd: &EtcdStatus) {
        let (now, before, after) = (at.second(), self.etcd.db_bytes_in_use, etcd.db_bytes_in_use);
        if after > 0 && (etcd.id != self.etcd.id || before == 0) {
            *self = Self {
                watched_since: now,
                interval: self.interval,
                bytes_at_alarm: self.bytes_at_alarm,
                ..Self::default()
            };
        } else if after > before {
            self.grown.add(at, after - before);
        } else if after > 0 && after < before {
            self.shrunk.add(at, before - after);
        }
        self.etcd = etcd.clone();
        if after == 0 {
            return;
        }
        let has_compacted = match (self.compacted_revision, etcd.compacted()) {
            (Some(before), Some(after)) => after > before,
            _ => self.shrunk.so_far(now, 10) >= self.grown.so_far(now, 10) + COMPACTION_BYTES,
        };
        self.compacted_revision = etcd.compacted().or(self.compacted_revision);
        if has_compacted {
            self.interval = self.compacted.replace(now).map_or(self.interval, |last| now - last);
        }
        // An alarm stops the apiservers' compaction too, and is the thing to report.
        (self.watched_since, self.bytes_at_alarm) = match etcd.alarms.is_empty() {
            true => (self.watched_since, 0),
            false => (now, self.bytes_at_alarm.max(etcd.db_bytes)),
        };
        if self.marks.back().is_none_or(|mark| now >= mark.second + MARK_SECONDS) {
            self.marks.drain(..self.marks.len().saturating_sub(MAX_MARKS));
            self.marks.push_back(GrowthMark { second: now, revision: etcd.revision, grown: self.grown.total });
        }
    }

    /// How much history compaction leaves, at most.
    fn history_seconds(&self) -> u32 {
        HISTORY_SECONDS.max(self.interval * 2)
    }

    /// For how long levee has watched without seeing a compaction, if that is longer than it should be.
    fn overdue(&self, now: u32) -> Option<u32> {
        let seconds = now - self.compacted.unwrap_or(0).max(self.watched_since);
        (seconds >= self.history_seconds() * 3 / 2).then_some(seconds)
    }

    /// As [`Self::overdue`], if etcd's state confirms it and there was history to compact.
    pub(crate) fn compaction_stopped_for(&self, now: u32) -> Option<u32> {
        let old = self.marks.iter().rev().find(|mark| mark.second + HISTORY_SECONDS <= now)?;
        self.overdue(now)
            .filter(|_| self.etcd.db_bytes > 0 && self.etcd.compacted().is_some_and(|done| old.revision > done + 100))
    }

    /// For how long history can grow at `rate` before compaction takes it as fast as it comes. Absent if nothing compacts.
    pub(crate) fn history_grows_for(&self, now: u32, rate: u64) -> Option<f64> {
        let (kept, most) =
            (self.uncompacted_bytes().unwrap_or(0.0) / rate.max(1) as f64, f64::from(self.history_seconds()));
        // Until levee has seen a compaction, it goes by how much the last one has left.
        let compacts = self.compacted.is_some() || self.etcd.compacted() > Some(0) && kept < most * 2.0;
        (compacts && self.overdue(now).is_none()).then_some((most - kept).max(0.0))
    }

    /// Growth since the compacted revision. Revisions from before the first mark are taken to be like those since.
    fn uncompacted_bytes(&self) -> Option<f64> {
        let compacted = self.etcd.compacted()?;
        let mark = self.marks.iter().find(|mark| mark.revision >= compacted)?;
        let (bytes, revisions) = ((self.grown.total - mark.grown) as f64, (self.etcd.revision - mark.revision).max(1));
        Some((bytes * (self.etcd.revision - compacted) as f64 / revisions as f64).min(self.etcd.db_bytes_in_use as f64))
    }

    /// The survey, unless much of what it found has been freed or compacted since.
    pub(crate) fn survey(&self) -> Option<&SpaceSurvey> {
        let survey @ SpaceSurvey { pages, revision, .. } = self.etcd.survey.as_deref()?;
        let history_is_gone = !pages.is_mostly_live() && self.etcd.compacted() >= Some(*revision);
        (!history_is_gone && self.etcd.db_bytes_in_use >= (pages.live + pages.history) / 10 * 9).then_some(survey)
    }

    pub(crate) fn view(&self) -> SpaceView {
        SpaceView {
            alarms: (self.etcd.db_bytes > 0).then(|| self.etcd.alarms.clone()),
            survey: self.etcd.survey.clone(),
        }
    }
}

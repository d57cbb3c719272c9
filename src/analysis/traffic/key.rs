//! All that is known of one of the busiest keys.

use std::sync::Arc;

use bytes::Bytes;

use super::activity::Activity;
use super::changes::{Before, Changes};
use super::following::Following;
use super::ration::Ration;
use super::{Names, Subject};
use crate::analysis::auditing::Quota;
use crate::analysis::meter::{History, Meter, Moment};
use crate::analysis::table::Id;
use crate::kube::key::printable_cut;
use crate::model::{Change, Mode, Operation, Outcome, Source, Write};

/// Kubernetes' own keys are shorter; etcd takes a megabyte.
pub(in crate::analysis) const MAX_KEY_BYTES: usize = 1024;

#[derive(Debug)]
pub(in crate::analysis) struct Key {
    pub(in crate::analysis) id: Id,
    /// Absent if it is too long to keep.
    pub(in crate::analysis) exact: Option<Bytes>,
    pub(in crate::analysis) shown: String,
    pub(in crate::analysis) names: Names,
    pub(in crate::analysis) activity: Activity,
    pub(in crate::analysis) history: History,
    /// Zero once deleted.
    pub(in crate::analysis) value_bytes: u64,
    pub(in crate::analysis) revision: Option<i64>,
    /// The second of the last commit.
    pub(in crate::analysis) written: Option<u32>,
    /// The last get found nothing, and nothing has been put since.
    pub(in crate::analysis) missing: bool,
    pub(in crate::analysis) growth: Growth,
    pub(in crate::analysis) wasted: Wasted,
    pub(in crate::analysis) changes: Changes,
    pub(in crate::analysis) following: Following,
    pub(in crate::analysis) audit: Quota,
    /// A finding about its writes is open.
    pub(in crate::analysis) reported: bool,
}

/// A run of writes in which the value has not shrunk to speak of.
#[derive(Debug, Default)]
pub(in crate::analysis) struct Growth {
    pub(in crate::analysis) from_bytes: u64,
    /// The writes that made it larger, and the second of the last.
    pub(in crate::analysis) steps: u64,
    pub(in crate::analysis) last_step: u32,
}

/// The bytes of swaps that lost.
#[derive(Debug, Default)]
pub(in crate::analysis) struct Wasted {
    pub(in crate::analysis) bytes: Meter,
    pub(in crate::analysis) shield_saved: Meter,
    pub(in crate::analysis) shield_would_save: Meter,
}

impl Key {
    pub(super) fn new(subject: &Subject<'_>) -> Self {
        Self {
            id: subject.id,
            exact: (subject.key.len() <= MAX_KEY_BYTES).then(|| Bytes::copy_from_slice(subject.key)),
            shown: printable_cut(subject.key, MAX_KEY_BYTES).into_owned(),
            names: Names::new(subject),
            activity: Activity::default(),
            history: History::default(),
            value_bytes: 0,
            revision: None,
            written: None,
            missing: false,
            growth: Growth::default(),
            wasted: Wasted::default(),
            changes: Changes::default(),
            following: Following::default(),
            audit: Quota::default(),
            reported: false,
        }
    }

    /// Takes a write from the proxy, or from the watch of everything.
    pub(super) fn write(&mut self, at: Moment, write: &Write, ration: &mut Ration) -> Option<Arc<Change>> {
        self.activity.uncommitted(at, write);
        if write.outcome == Outcome::Conflict {
            self.wasted.add(at, write);
        }
        if write.outcome != Outcome::Committed {
            return None;
        }
        if write.source == Source::Proxy {
            let after_another = write.previous_revision.zip(self.revision).is_some_and(|(was, seen)| was > seen);
            self.following.own_commit(at, after_another);
        }
        if self.following.is_live() {
            // The watch brings this commit too, and in order with the others'.
            let mut changes = self.changes.recent.iter().map(|(_, change)| change);
            return changes.find(|change| Some(change.revision) == write.revision).cloned();
        }
        self.commit(at, write, ration)
    }

    /// Takes a commit from the watch of this key alone.
    pub(super) fn followed_write(&mut self, at: Moment, write: &Write, ration: &mut Ration) {
        if self.following.watched_commit(at) && write.revision > self.revision {
            self.commit(at, write, ration);
        }
    }

    fn commit(&mut self, at: Moment, write: &Write, ration: &mut Ration) -> Option<Arc<Change>> {
        let before = match (self.revision, write.previous_revision) {
            (None, _) => Before::Unseen,
            (Some(seen), Some(replaced)) if seen == replaced => Before::Seen,
            (Some(seen), None) if write.source == Source::Watch || write.revision == Some(seen + 1) => Before::Seen,
            (Some(seen), None) if write.revision > Some(seen) => Before::Likely,
            _ => Before::Unseen,
        };
        let bytes = write.value_bytes as u64;
        self.activity.commit(at, write);
        self.history.add(at);
        self.growth.step(at, self.value_bytes, bytes);
        (self.value_bytes, self.revision, self.written) = (bytes, write.revision, Some(at.second()));
        self.missing &= write.operation == Operation::Delete;
        self.changes.commit(at, write, before, ration)
    }

    /// The next write will not be compared with the last one seen.
    pub(super) fn lose_track(&mut self, ration: &mut Ration) {
        self.revision = None;
        self.changes.forget_value(ration);
    }
}

impl Growth {
    fn step(&mut self, at: Moment, before: u64, after: u64) {
        // Counters and timestamps make a value wobble by a few bytes.
        if before == 0 || after < before - before / 50 {
            *self = Self { from_bytes: after, ..Self::default() };
        } else if after > before + before / 2000 {
            self.steps += 1;
            self.last_step = at.second();
        }
    }
}

impl Wasted {
    fn add(&mut self, at: Moment, write: &Write) {
        let bytes = write.value_bytes as u64;
        self.bytes.add(at, bytes);
        match write.shielded {
            Some(Mode::Enforce) => self.shield_saved.add(at, bytes),
            Some(Mode::Observe) => self.shield_would_save.add(at, bytes),
            None => {}
        }
    }
}

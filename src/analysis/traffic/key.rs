//! All that is known of one of the busiest keys.

use std::cell::OnceCell;
use std::sync::Arc;

use bytes::Bytes;

use super::activity::{Activity, Rejections};
use super::authors::Deeds;
use super::budget::DiffBudget;
use super::changes::{Before, KeyChanges};
use super::names::{Names, Subject};
use crate::analysis::meter::{History, Meter, Moment, Streak};
use crate::analysis::table::Id;
use crate::kube::key::{MAX_KEY_BYTES, shown};
use crate::kube::policy::{LEADER_ANNOTATION, Role};
use crate::model::{Change, FieldCount, Mode, Operation, Outcome, Source, Write};

type FieldsAndWriters = (Arc<[FieldCount]>, Arc<[String]>);

#[derive(Debug)]
pub(crate) struct Key {
    pub(crate) id: Id,
    /// Absent if it is too long to keep, or holds a credential.
    pub(crate) exact: Option<Bytes>,
    pub(crate) shown: String,
    pub(crate) names: Names,
    pub(crate) activity: Activity,
    pub(crate) history: History,
    /// Zero once deleted.
    pub(crate) value_bytes: u64,
    /// Of the last value, deleted or not.
    pub(crate) stored_bytes: u64,
    pub(crate) revision: Option<i64>,
    /// The second of the last commit.
    pub(crate) written: Option<u32>,
    /// The last get found nothing, and nothing has been put since.
    pub(crate) missing: bool,
    is_deleted: bool,
    pub(crate) growth: Growth,
    pub(crate) wasted: Wasted,
    pub(crate) changes: KeyChanges,
    /// Creates of the key after a delete.
    pub(crate) recreated: Streak,
    pub(crate) rejections: Rejections,
    pub(crate) deeds: Deeds,
    /// As last published. Cleared when `changes` or `deeds` grow.
    pub(crate) blame: OnceCell<FieldsAndWriters>,
    /// Until this second it keeps its row however slow it is, to see whether its writes are waste.
    pub(super) trial_until: u32,
}

/// A run of writes in which the value has not shrunk to speak of.
#[derive(Debug, Default)]
pub(crate) struct Growth {
    pub(crate) from_bytes: u64,
    /// The writes that made it larger, and the second of the last.
    pub(crate) steps: u64,
    pub(crate) last_step: u32,
}

/// The bytes of swaps that lost.
#[derive(Debug, Default)]
pub(crate) struct Wasted {
    pub(crate) bytes: Meter,
    pub(crate) shield_saved: Meter,
    pub(crate) shield_would_save: Meter,
}

impl Key {
    pub(super) fn new(subject: &Subject<'_>) -> Self {
        Self {
            id: subject.id,
            exact: (subject.key.len() <= MAX_KEY_BYTES && !subject.is_redacted())
                .then(|| Bytes::copy_from_slice(subject.key)),
            shown: shown(subject.key),
            names: Names::new(subject),
            activity: Activity::default(),
            history: History::default(),
            value_bytes: 0,
            stored_bytes: 0,
            revision: None,
            written: None,
            missing: false,
            is_deleted: false,
            growth: Growth::default(),
            wasted: Wasted::default(),
            changes: KeyChanges::default(),
            recreated: Streak::default(),
            rejections: Rejections::default(),
            deeds: Deeds::default(),
            blame: OnceCell::new(),
            trial_until: 0,
        }
    }

    /// Takes a commit, or a write of this proxy's that did not commit.
    pub(super) fn write(&mut self, at: Moment, write: &Write, budget: &mut DiffBudget) -> Option<Arc<Change>> {
        self.activity.uncommitted(at, write);
        self.rejections.add(at, write);
        if write.outcome == Outcome::Conflict {
            self.wasted.add(at, write);
        }
        if write.outcome != Outcome::Committed {
            return None;
        }
        self.commit(at, write, budget)
    }

    fn commit(&mut self, at: Moment, write: &Write, budget: &mut DiffBudget) -> Option<Arc<Change>> {
        let before = match (self.revision, write.previous_revision) {
            _ if write.previous_value.is_some() => Before::Seen,
            (Some(seen), _) if write.revision <= Some(seen) => Before::Unseen,
            (None, _) => Before::Unseen,
            (Some(seen), Some(replaced)) if seen == replaced => Before::Seen,
            (Some(seen), None) if write.source == Source::Watch || write.revision == Some(seen + 1) => Before::Seen,
            (Some(seen), None) if write.revision > Some(seen) => Before::Likely,
            _ => Before::Unseen,
        };
        let bytes = write.value_bytes as u64;
        self.activity.commit(at, write);
        self.history.add(at);
        if write.operation != Operation::Delete && self.written.is_some() && self.is_deleted {
            self.recreated.add(at, bytes);
        }
        self.is_deleted = write.operation == Operation::Delete;
        self.stored_bytes = if self.is_deleted { self.stored_bytes } else { bytes };
        self.growth.step(at, self.value_bytes, bytes);
        (self.value_bytes, self.revision, self.written) = (bytes, write.revision, Some(at.second()));
        self.missing &= write.operation == Operation::Delete;
        self.blame.take();
        self.changes.commit(at, write, before, budget)
    }

    /// It is renewed on a timer by design, so only a high rate on this one key is a problem.
    pub(crate) fn is_heartbeat(&self) -> bool {
        let old_leader_lock = || self.changes.places.iter().any(|place| place.path.contains(LEADER_ANNOTATION));
        self.names.role == Role::Heartbeat || self.changes.holds_lease || old_leader_lock()
    }

    /// A kubelet reports its Node's status on a timer, every 10 s in old releases.
    pub(crate) fn is_node_heartbeat(&self) -> bool {
        let fields = self.changes.recent.front().map_or(&[][..], |(_, change)| &change.fields);
        self.names.resource == "nodes"
            && !fields.is_empty()
            && fields.iter().all(|it| it.path.ends_with("lastHeartbeatTime"))
    }

    /// Whether it deserves a row although it may be slow.
    pub(super) fn is_suspect(&self, at: Moment) -> bool {
        let goes_on = |streak: &Streak| streak.holds(at, 2, 0);
        let cleared = self.changes.progress >= 4
            || (self.is_deleted && self.activity.creates.total == 0)
            || self.is_node_heartbeat();
        let is_wasteful = (goes_on(&self.changes.idle) && !cleared)
            || goes_on(&self.recreated)
            || self.changes.places.iter().any(|place| place.has_returned() && goes_on(&place.streak));
        goes_on(&self.rejections.streak)
            || ((is_wasteful || (self.trial_until > at.second() && !cleared)) && !self.is_heartbeat())
    }

    /// The next write will not be compared with the last one seen.
    pub(super) fn lose_track(&mut self, budget: &mut DiffBudget) {
        self.revision = None;
        self.changes.forget_value(budget);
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

//! Puts one key's writes in order, so that only consecutive revisions are compared .

use std::collections::BTreeMap;
use std::time::Instant;

use bytes::Bytes;

use crate::analysis::meter::Moment;
use crate::model::WriteRecord;

const MAX_WAITING: usize = 4096;
/// Past this, a write waits without its value.
const MAX_WAITING_BYTES: usize = 3 << 20;

/// What is known to come before a write.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Follows {
    /// It replaced this revision of the key; zero if it created it.
    Revision(i64),
    /// Since this revision, no write to the key has gone unseen.
    Quiet(i64),
}

pub(crate) enum Content {
    Value(Bytes),
    Deleted,
    Shed,
}

impl Content {
    fn bytes(&self) -> usize {
        if let Self::Value(value) = self { value.len() } else { 0 }
    }
}

pub(crate) struct ChainedWrite {
    pub(crate) revision: i64,
    pub(crate) follows: Follows,
    pub(crate) content: Content,
    pub(crate) record: WriteRecord,
    pub(crate) moment: Moment,
}

#[derive(Default)]
pub(crate) struct Chain {
    /// Of the last write taken; zero while the key is absent.
    pub(crate) revision: i64,
    /// The key is known up to this revision of etcd; zero while it is not known at all.
    pub(crate) through: i64,
    waiting: BTreeMap<i64, ChainedWrite>,
    waiting_bytes: usize,
}

impl Chain {
    /// Queues `step`, or gives it back if it is older than what is known, and so cannot be compared.
    pub(crate) fn offer(&mut self, mut step: ChainedWrite) -> Option<ChainedWrite> {
        if step.revision <= self.through.max(self.revision) {
            return Some(step);
        }
        if self.waiting_bytes + step.content.bytes() > MAX_WAITING_BYTES && !self.is_next(&step) {
            step.content = Content::Shed;
        }
        self.waiting_bytes += step.content.bytes();
        self.waiting.insert(step.revision, step);
        None
    }

    /// The next write, and whether it follows the last one taken. It need not if it was made by `give_up_on`.
    pub(crate) fn next(&mut self, give_up_on: Option<Instant>) -> Option<(ChainedWrite, bool)> {
        let (&revision, step) = self.waiting.first_key_value()?;
        let consecutive = self.is_next(step);
        let overdue = give_up_on.is_some_and(|limit| step.moment.instant <= limit) || self.waiting.len() > MAX_WAITING;
        if !consecutive && !overdue {
            return None;
        }
        let step = self.remove(revision)?;
        (self.revision, self.through) = match step.content {
            Content::Value(_) => (revision, revision),
            Content::Deleted => (0, revision),
            Content::Shed => (revision, 0),
        };
        Some((step, consecutive))
    }

    /// Starts again from what a read found, giving back the writes that this passes over.
    pub(crate) fn restart(&mut self, revision: i64, through: i64) -> Vec<ChainedWrite> {
        (self.revision, self.through) = (revision, through);
        let passed: Vec<i64> = self.waiting.range(..=through).map(|(revision, _)| *revision).collect();
        passed.into_iter().filter_map(|revision| self.remove(revision)).collect()
    }

    /// Every write up to revision `through` has been offered.
    pub(crate) fn confirm(&mut self, through: i64) {
        let before_waiting = self.first_waiting().map_or(through, |revision| through.min(revision - 1));
        self.through = self.through.max(before_waiting);
    }

    pub(crate) fn first_waiting(&self) -> Option<i64> {
        self.waiting.keys().next().copied()
    }

    fn is_next(&self, step: &ChainedWrite) -> bool {
        let follows = match step.follows {
            Follows::Revision(previous) => previous == self.revision && (self.through > 0 || previous == 0),
            Follows::Quiet(since) => self.through > 0 && since <= self.through,
        };
        follows && !matches!(step.content, Content::Shed) && self.first_waiting().is_none_or(|r| step.revision <= r)
    }

    fn remove(&mut self, revision: i64) -> Option<ChainedWrite> {
        self.waiting.remove(&revision).inspect(|step| self.waiting_bytes -= step.content.bytes())
    }
}

//! The counts that a key, a namespace and a resource all have.

use std::sync::Arc;

use crate::analysis::meter::{Meter, Moment, Streak};
use crate::model::{Mode, Operation, Outcome, Rates, Read, Write};

#[derive(Debug, Default)]
pub(crate) struct Activity {
    /// Committed.
    pub(crate) writes: Meter,
    pub(crate) bytes: Meter,
    pub(crate) creates: Meter,
    pub(crate) deletes: Meter,
    /// Commits and refusals: a loop that a rule refuses has not stopped.
    pub(crate) attempts: Meter,
    pub(crate) conflicts: Meter,
    pub(crate) limited: Meter,
    /// Those of `limited` that were really held or refused.
    pub(crate) enforced: Meter,
    pub(crate) reads: Meter,
    pub(crate) misses: Meter,
}

impl Activity {
    pub(super) fn write(&mut self, at: Moment, write: &Write) {
        self.uncommitted(at, write);
        if write.outcome == Outcome::Committed {
            self.commit(at, write);
        }
    }

    pub(super) fn commit(&mut self, at: Moment, write: &Write) {
        self.writes.add(at, 1);
        self.attempts.add(at, 1);
        self.bytes.add(at, write.value_bytes as u64);
        match write.operation {
            Operation::Create => self.creates.add(at, 1),
            Operation::Delete => self.deletes.add(at, 1),
            Operation::Update | Operation::Put => {}
        }
    }

    /// Counts all that only the proxy knows of a write.
    pub(super) fn uncommitted(&mut self, at: Moment, write: &Write) {
        match write.outcome {
            Outcome::Conflict => self.conflicts.add(at, 1),
            Outcome::Refused => self.attempts.add(at, 1),
            Outcome::Committed | Outcome::Failed | Outcome::Unknown => {}
        }
        if let Some(limited) = write.limited.first() {
            self.limited.add(at, 1);
            if limited.mode == Mode::Enforce {
                self.enforced.add(at, 1);
            }
        }
    }

    pub(super) fn read(&mut self, at: Moment, read: &Read) {
        self.reads.add(at, 1);
        if read.missed {
            self.misses.add(at, 1);
        }
    }

    pub(crate) fn rates(&self, now: u32) -> Rates {
        Rates {
            writes_per_second: self.writes.rate(now),
            bytes_per_second: self.bytes.rate(now),
            conflicts_per_second: self.conflicts.rate(now),
            limited_per_second: self.limited.rate(now),
            reads_per_second: self.reads.rate(now),
            misses_per_second: self.misses.rate(now),
        }
    }
}

/// Writes that etcd answered with an error.
#[derive(Debug, Default)]
pub(crate) struct Rejections {
    pub(crate) writes: Meter,
    pub(crate) bytes: Meter,
    pub(crate) streak: Streak,
    /// etcd's words for the last one, and the size of its value.
    pub(crate) last: Option<(Arc<str>, u64)>,
}

impl Rejections {
    pub(super) fn add(&mut self, at: Moment, write: &Write) {
        if let Some(error) = write.error.as_ref().filter(|_| write.outcome == Outcome::Failed) {
            let bytes = write.value_bytes as u64;
            self.writes.add(at, 1);
            self.bytes.add(at, bytes);
            self.streak.add(at, bytes);
            self.last = Some((error.clone(), bytes));
        }
    }
}

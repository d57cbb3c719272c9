//! How far the watch has come, so that it resumes with no event lost or repeated.

use std::hash::BuildHasher;

use crate::model::Write;

#[derive(Clone, Copy, Debug)]
pub(super) struct Position {
    pub(super) cluster_id: u64,
    /// Every earlier revision has been delivered, and so have `delivered` events of this one.
    pub(super) revision: i64,
    delivered: usize,
    /// Events of `revision` that the present stream has brought.
    received: usize,
    /// Stands for the first event of `revision`.
    mark: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Arrival {
    New,
    Repeated,
    /// The revision is not what it was: etcd was restored, and has been written past this point again.
    Rewritten,
}

impl Position {
    pub(super) fn at(cluster_id: u64, revision: i64) -> Self {
        Self { cluster_id, revision, delivered: 0, received: 0, mark: 0 }
    }

    /// The last revision of which anything has been delivered.
    pub(super) fn reached(&self) -> i64 {
        self.revision - i64::from(self.delivered == 0)
    }

    /// Gives the revision to watch from. That is the last one seen, not the next: a large one comes in parts.
    pub(super) fn resume(&mut self) -> i64 {
        self.received = 0;
        self.revision
    }

    pub(super) fn arrive(&mut self, write: &Write) -> Arrival {
        let revision = write.revision.unwrap_or_default();
        if revision != self.revision {
            *self = Self::at(self.cluster_id, revision);
        }
        self.received += 1;
        if self.received == 1 {
            let start = write.value.as_ref().map(|value| value.get(..4096).unwrap_or(value));
            let mark = foldhash::fast::FixedState::default().hash_one((&write.key, write.value_bytes, start));
            if std::mem::replace(&mut self.mark, mark) != mark && self.delivered > 0 {
                self.delivered = 1;
                return Arrival::Rewritten;
            }
        }
        if self.received <= self.delivered {
            return Arrival::Repeated;
        }
        self.delivered = self.received;
        Arrival::New
    }
}

#[cfg(test)]
mod tests {
    use super::Arrival::{New, Repeated, Rewritten};
    use super::*;
    use crate::model::Operation;

    fn arrive<const N: usize>(position: &mut Position, events: [(&'static str, i64); N]) -> [Arrival; N] {
        events.map(|(key, revision)| position.arrive(&Write::committed(key.into(), Operation::Delete, None, revision)))
    }

    #[test]
    fn a_revision_that_was_cut_off_is_finished_and_not_repeated() {
        let mut position = Position::at(1, 5);
        assert_eq!(position.reached(), 4);
        assert_eq!(arrive(&mut position, [("a", 5), ("b", 6), ("c", 6)]), [New, New, New]);
        assert_eq!((position.resume(), position.reached()), (6, 6));
        assert_eq!(arrive(&mut position, [("b", 6), ("c", 6), ("d", 6), ("b", 7)]), [Repeated, Repeated, New, New]);
    }

    #[test]
    fn a_revision_that_comes_back_changed_shows_a_restore() {
        let mut position = Position::at(1, 5);
        arrive(&mut position, [("a", 5), ("b", 5)]);
        position.resume();
        assert_eq!(arrive(&mut position, [("x", 5), ("y", 5)]), [Rewritten, New]);
    }
}
